//! One device's line, and what was sent on it that no post has taken away yet.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use metrics::Counter;
use pith_access::{Denied, Identity};
use pith_link::gateway::IdempotencyKey;
use pith_plugin::{ConnectionSlot, Dropped};
use pith_wire::{Body, Connect, Control, Datagram, Form, Frame, Kind, Packet, QoS};
use tokio::time::timeout;

use super::{Post, PostError};
use crate::stream::PostTerms;
use crate::{Closed, FrameLimit, Gate, Line, Terms, vouch};

/// How long a CONNECT, SUBSCRIBE or UNSUBSCRIBE may take. A forged one is never answered.
const REQUEST_TIME: Duration = Duration::from_secs(10);
/// The wait for deliveries that the store must first read or write. Later ones take the next post.
const STORE_TIME: Duration = Duration::from_millis(100);
/// A cluster's store is further away, and the next post may go to another gateway.
const STORE_TIMES_IN_A_CLUSTER: u32 = 30;
/// Answers that fit no post wait, up to this many. The device asks again for older ones.
const KEPT_ANSWERS: usize = 256;

struct Letter {
    /// Without a length prefix.
    bytes: Vec<u8>,
    form: Form,
    kind: Kind,
    seq: u16,
}

impl Letter {
    /// `None` unless it is a delivery.
    fn qos(&self) -> Option<QoS> {
        match self.kind {
            Kind::Publish { qos, .. } => Some(qos),
            Kind::Control(_) | Kind::Extension(_) => None,
        }
    }
}

pub(super) struct Mailbox {
    node: u16,
    /// In whose name the device is connected. `None` if it has a key, and connects by itself.
    identity: Option<Identity>,
    line: Line,
    letters: VecDeque<Letter>,
    is_connected: bool,
    /// Deliveries may be on their way through the store.
    expects_more: bool,
    /// How often, at most, a post waits for them.
    store_times: u32,
    _slot: ConnectionSlot,
}

impl From<Closed> for PostError {
    fn from(_: Closed) -> Self {
        Self::Unfinished
    }
}

impl Mailbox {
    pub fn open(
        gate: &Gate,
        node: u16,
        identity: Option<Identity>,
        from: IpAddr,
    ) -> Result<Self, PostError> {
        let terms = Terms {
            // Posts count their frames themselves, and leave out those that are added here.
            frames: Counter::noop(),
            from,
            max_frame: FrameLimit::default(),
            wrap: Some(|frame, out| out.extend(frame)),
            room: 0,
        };
        Ok(Self {
            _slot: gate.context().connection("compact")?,
            node,
            identity,
            line: gate.open(terms),
            letters: VecDeque::new(),
            is_connected: false,
            expects_more: false,
            store_times: (gate.context().cluster()).map_or(1, |_| STORE_TIMES_IN_A_CLUSTER),
        })
    }

    pub fn is_open(&self) -> bool {
        !self.line.is_closed() && (self.is_connected || self.identity.is_none())
    }

    /// Whether the last post left a delivery waiting that is larger than its `max_bytes`.
    pub fn has_passed_over(&self, max_bytes: usize) -> bool {
        let is_too_large =
            |letter: &Letter| letter.qos().is_some() && letter.bytes.len() > max_bytes;
        self.line.has_passed_over() || max_bytes > 0 && self.letters.iter().any(is_too_large)
    }

    pub fn serves(&self, identity: &Option<Identity>) -> bool {
        self.is_open() && self.identity == *identity
    }

    pub async fn exchange(
        &mut self,
        post: &Post<'_>,
        frames: &[Frame<'_>],
        key: Option<IdempotencyKey>,
    ) -> Result<Vec<u8>, PostError> {
        self.line.begin_post(PostTerms {
            largest_frame: Some(post.max_bytes),
            key,
        });
        let first = frames.first().copied();
        if self.identity.is_some()
            && !self.is_connected
            && first.and_then(vouch::as_connect).is_none()
        {
            self.connect(post, first).await?;
        }
        // Each request ends a packet, so that all is answered once the last packet has settled.
        for run in frames.split_inclusive(|frame| answer_to(frame).is_some()) {
            let packet: Vec<_> = run
                .iter()
                .flat_map(|frame| self.pass_on(post, *frame))
                .collect();
            self.line.pass_packet(&packet).await?;
            if let Some(answer) = run.last().and_then(answer_to)
                && !self.await_answer(answer).await
            {
                break;
            }
        }
        self.line.settled().await?;
        self.collect(&self.line.take_output());
        let answer = self.fill(post.max_bytes).await?;
        self.forget_old_answers();
        Ok(answer)
    }

    /// Connects for a device that has not, and resumes its session if it has one.
    async fn connect(
        &mut self,
        post: &Post<'_>,
        first: Option<Frame<'_>>,
    ) -> Result<(), PostError> {
        let connect = Connect {
            user: post.user,
            password: post.password,
            ..Connect::default()
        };
        // Under a number of the device's, it opens no gap in them.
        let (seq, form) = first.map_or((0, Form::Plain), |frame| (frame.seq(), frame.form()));
        let packet = Packet {
            seq,
            node: self.node,
            body: Body::Connect(connect),
        };
        let frame = vouch::spell(packet, form).ok_or(Denied::BadCredentials)?;
        self.line.pass_packet(&frame).await?;
        self.await_answer(Control::ConnAck).await;
        self.letters.clear();
        self.is_connected.then_some(()).ok_or(PostError::Unfinished)
    }

    /// The device's own CONNECT gets the post's login, and no keep-alive.
    fn pass_on(&mut self, post: &Post, frame: Frame) -> Vec<u8> {
        self.is_connected &= frame.kind() != Kind::Control(Control::Disconnect);
        self.expects_more |= frame.kind() == Kind::Control(Control::PubRec);
        match vouch::as_connect(frame) {
            Some(connect) => {
                let (user, password) = (post.user, post.password);
                let connect = Connect {
                    user,
                    password,
                    keep_alive_s: 0,
                    ..connect
                };
                vouch::respell(frame, Body::Connect(connect)).unwrap_or_default()
            }
            None => vouch::delimited(frame.as_bytes(), frame.form() != Form::Plain),
        }
    }

    /// Returns whether the line can take more.
    async fn await_answer(&mut self, answer: Control) -> bool {
        self.expects_more = true;
        let endings = [answer, Control::Disconnect].map(Kind::Control);
        let answered = async {
            while let Ok(bytes) = self.line.output().await {
                self.collect(&bytes);
                if Datagram::new(&bytes)
                    .flatten()
                    .any(|frame| endings.contains(&frame.kind()))
                {
                    return self.line.settled().await.is_ok() && !self.line.is_closed();
                }
            }
            false
        };
        timeout(REQUEST_TIME, answered).await.unwrap_or(false)
    }

    fn collect(&mut self, output: &[u8]) {
        for frame in Datagram::new(output).flatten() {
            match frame.packet().map(|packet| packet.body) {
                Ok(Body::ConnAck { code, .. }) => self.is_connected = !code.is_failure(),
                Ok(Body::Disconnect(_)) => self.is_connected = false,
                _ => {}
            }
            self.letters.push_back(Letter {
                bytes: frame.as_bytes().to_vec(),
                form: frame.form(),
                kind: frame.kind(),
                seq: frame.seq(),
            });
        }
    }

    /// Takes letters in their order while they fit, and lets deliveries in as there is room.
    async fn fill(&mut self, max_bytes: usize) -> Result<Vec<u8>, PostError> {
        if max_bytes == 0 {
            return Ok(Vec::new());
        }
        // All but the last, which needs no length prefix.
        let mut answer = Vec::new();
        let mut last: Option<Letter> = None;
        // A delivery that waited here may be due for a repeat, which it does not need.
        let mut taken = foldhash::HashSet::default();
        // Fetched for an earlier post that allowed more, these wait for another such post.
        let mut too_large = VecDeque::new();
        let delimited =
            |letter: &Letter| vouch::delimited(&letter.bytes, letter.form != Form::Plain);
        loop {
            let before = last.as_ref().map(delimited).unwrap_or_default();
            let room = max_bytes.saturating_sub(answer.len() + before.len());
            if self.letters.is_empty() && room > 0 {
                self.fetch(room).await?;
            }
            let Some(letter) = self.letters.pop_front() else {
                break;
            };
            if letter.qos().is_some_and(|qos| qos != QoS::AtMostOnce) && !taken.insert(letter.seq) {
                continue;
            }
            if letter.bytes.len() > max_bytes {
                too_large.push_back(letter);
            } else if letter.bytes.len() > room {
                self.letters.push_front(letter);
                break;
            } else {
                answer.extend(before);
                last = Some(letter);
            }
        }
        too_large.append(&mut self.letters);
        self.letters = too_large;
        answer.extend(last.into_iter().flat_map(|letter| letter.bytes));
        Ok(answer)
    }

    async fn fetch(&mut self, room: usize) -> Result<(), Closed> {
        self.line.set_room(room);
        self.line.settled().await?;
        if std::mem::take(&mut self.expects_more) {
            for left in (0..self.store_times).rev() {
                tokio::time::sleep(STORE_TIME).await;
                if left > 0 && !self.line.awaits_store(self.node).await? {
                    break;
                }
            }
        }
        self.line.set_room(0);
        // A delivery that had found room may still be being written.
        self.line.settled().await?;
        self.collect(&self.line.take_output());
        Ok(())
    }

    fn forget_old_answers(&mut self) {
        let mut excess = self.letters.len().saturating_sub(KEPT_ANSWERS);
        self.letters.retain(|letter| {
            let goes = excess > 0 && letter.qos().is_none();
            excess -= usize::from(goes);
            !goes
        });
        self.letters.shrink_to_fit();
    }
}

/// The broker still has the deliveries above QoS 0.
impl Drop for Mailbox {
    fn drop(&mut self) {
        let is_lost = |letter: &&Letter| letter.qos() == Some(QoS::AtMostOnce);
        Dropped::Offline.count(self.letters.iter().filter(is_lost).count() as u64);
    }
}

/// The answer to a frame that the gateway finishes later.
fn answer_to(frame: &Frame) -> Option<Control> {
    match frame.kind() {
        _ if frame.form() != Form::Sealed && frame.packet().is_err() => None,
        Kind::Control(Control::Connect) => Some(Control::ConnAck),
        Kind::Control(Control::Subscribe) => Some(Control::SubAck),
        Kind::Control(Control::Unsubscribe) => Some(Control::UnsubAck),
        _ => None,
    }
}
