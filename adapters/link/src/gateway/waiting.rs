//! CONNECT, SUBSCRIBE and UNSUBSCRIBE, which the host finishes later, as it does a fetch.
//! Meanwhile the frames behind them are held, so that each is handled in the state that its sender expects.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;

use pith_wire::{Binding, Body, Code, Connect, Control, Frame, Kind};

use super::batch::{Framing, Reply};
use super::node::Turn;
use super::session::{Outcome, Session};
use super::status::GapCounter;
use super::{Fault, Host, Login, Peer, Request, Sealed};
use crate::codec::{Codec, Sealer};
use crate::record::{fingerprint, hash};

/// Limits on held datagram frames. A stream is not read instead.
const HELD_FOR_NODE: usize = 64 * 1024;
const HELD_IN_ALL: usize = 16 * 1024 * 1024;
const MAX_DATAGRAM_PEERS: usize = 8;

#[derive(Clone, Copy, Debug)]
enum Work {
    Login {
        clean_start: bool,
        keep_alive_s: u32,
        credentials: u64,
        frame_len: usize,
        long_messages: bool,
        sleeps: bool,
        all_outcomes: bool,
        publishes_only: bool,
    },
    Subscribe,
    Unsubscribe,
    Fetch {
        after_clean_start: bool,
    },
}

#[derive(Clone, Copy, Debug)]
struct Task<P> {
    peer: P,
    seq: u16,
    framing: Framing,
    fingerprint: u64,
    work: Work,
}

#[derive(Debug)]
pub(super) struct Waiting<P> {
    task: Option<Task<P>>,
    held: VecDeque<(P, Box<[u8]>)>,
    held_bytes: usize,
    is_full: bool,
    /// A publish ahead of the held ones was answered 0x97.
    pub refusing: bool,
    /// Those whose further frames must queue behind their earlier ones.
    peers: Vec<P>,
    /// The host dismissed the session, perhaps only to make way for this login.
    dismissal: Option<Code>,
}

impl<P> Default for Waiting<P> {
    fn default() -> Self {
        Self {
            task: None,
            held: VecDeque::new(),
            held_bytes: 0,
            is_full: false,
            refusing: false,
            peers: Vec::new(),
            dismissal: None,
        }
    }
}

impl<P: Peer> Waiting<P> {
    pub fn is_for(&self, peer: P) -> bool {
        self.peers.contains(&peer)
    }

    pub fn is_login(&self) -> bool {
        matches!(
            self.task,
            Some(Task {
                work: Work::Login { .. },
                ..
            })
        )
    }

    pub fn is_request(&self) -> bool {
        (self.task).is_some_and(|task| matches!(task.work, Work::Subscribe | Work::Unsubscribe))
    }

    fn is_fetch(&self) -> bool {
        (self.task).is_some_and(|task| matches!(task.work, Work::Fetch { .. }))
    }

    pub fn dismiss_later(&mut self, code: Code) {
        self.dismissal = Some(code);
    }
}

impl<P: Peer, H: Host<P>> Turn<'_, P, H> {
    /// A stranger's slow login does not hold up the node's publishes from elsewhere.
    #[inline]
    pub fn must_hold(&self, peer: P, frame: Frame) -> bool {
        let starts_task = || {
            matches!(
                frame.kind(),
                Kind::Control(Control::Connect | Control::Subscribe | Control::Unsubscribe)
            )
        };
        self.node
            .waiting
            .as_ref()
            .is_some_and(|waiting| waiting.is_for(peer) || starts_task())
    }

    pub fn hold(&mut self, peer: P, frame: Frame) {
        let waiting = self.node.waiting.get_or_insert_default();
        let len = frame.as_bytes().len();
        if let Some(connection) = self.shared.connection(peer) {
            connection.held_bytes += len;
        } else if !waiting.is_full
            && waiting.held_bytes + len <= HELD_FOR_NODE
            && self.shared.held_datagram_bytes + len <= HELD_IN_ALL
            && (waiting.is_for(peer) || waiting.peers.len() < MAX_DATAGRAM_PEERS)
        {
            self.shared.held_datagram_bytes += len;
        } else {
            // The rest of the datagram must not be taken without it.
            waiting.is_full |= waiting.is_for(peer);
            return self.reject(Fault::TooManyHeld, None);
        }
        if !waiting.is_for(peer) {
            waiting.peers.push(peer);
        }
        waiting.held_bytes += len;
        waiting.held.push_back((peer, frame.as_bytes().into()));
    }

    /// Has the node's records fetched, and takes the frame again then.
    pub fn hold_for_records(&mut self, peer: P, frame: Frame, sealed: Option<Sealed>) {
        let len = frame.as_bytes().len();
        let is_new = match &self.node.waiting {
            Some(waiting) if waiting.task.is_some() => return self.hold(peer, frame),
            waiting => waiting.is_none(),
        };
        if let Some(connection) = self.shared.connection(peer) {
            connection.held_bytes += len;
        } else if is_new && self.shared.held_datagram_bytes + len > HELD_IN_ALL {
            return self.reject(Fault::TooManyHeld, None);
        } else {
            self.shared.held_datagram_bytes += len;
        }
        // If others are held, it came before them.
        let waiting = self.node.waiting.get_or_insert_default();
        waiting.held_bytes += len;
        waiting.held.push_front((peer, frame.as_bytes().into()));
        self.fetch(peer, false, sealed);
    }

    fn fetch(&mut self, peer: P, after_clean_start: bool, sealed: Option<Sealed>) {
        self.start(Task {
            peer,
            seq: 0,
            framing: self.framing,
            fingerprint: 0,
            work: Work::Fetch { after_clean_start },
        });
        self.host.fetch(self.id, sealed);
    }

    pub fn finish_fetch(&mut self, has_failed: bool) {
        let Some(task) = self.take_task(Waiting::is_fetch) else {
            return;
        };
        if let (
            Work::Fetch {
                after_clean_start: true,
            },
            Some(duplicates),
        ) = (task.work, &mut self.node.duplicates)
        {
            duplicates.release_all(self.now, &mut self.shared.ledger);
        }
        self.replay(has_failed);
    }

    pub fn handle_connect(&mut self, peer: P, frame: Frame, connect: Connect) {
        let (seq, frame_len) = (frame.seq(), frame.as_bytes().len());
        if self.id == 0 {
            self.reject(Fault::NoNode, None);
            return self.refuse_connect(peer, seq, Some(Code::CLIENT_ID_INVALID));
        }
        if self.repeat_connack(peer, frame) {
            return;
        }
        let fingerprint = fingerprint(frame);
        let Connect {
            clean_start,
            keep_alive_s,
            ..
        } = connect;
        let work = Work::Login {
            clean_start,
            keep_alive_s,
            credentials: credentials(connect),
            frame_len,
            long_messages: connect.long_messages,
            sleeps: connect.sleeps,
            all_outcomes: connect.all_outcomes,
            publishes_only: connect.publishes_only,
        };
        self.start(Task {
            peer,
            seq,
            framing: self.framing,
            fingerprint,
            work,
        });
        self.host.login(self.id, peer, connect);
    }

    /// Answers a copy of a CONNECT of the present session, and returns whether it is one.
    pub fn repeat_connack(&mut self, peer: P, frame: Frame) -> bool {
        let (timing, framing) = (&self.shared.ledger.timing, self.framing);
        // Anyone can send the copy of a sealed one, so it moves nothing and keeps nothing alive.
        let is_sealed = framing.key().is_some();
        let outcome = (self.node.session.as_mut())
            .filter(|session| session.peer.link() == peer.link() && session.framing == framing)
            .filter(|session| !is_sealed || session.peer == peer)
            .and_then(|session| session.recall(self.now, timing, fingerprint(frame)));
        let Some(Outcome::Connected { session_present }) = outcome else {
            return false;
        };
        if is_sealed {
            self.send_connack(peer, frame.seq(), session_present);
        } else {
            self.move_session(peer);
            self.accept_connect(peer, frame.seq(), frame.as_bytes().len(), session_present);
        }
        true
    }

    pub fn refuse_connect(&mut self, peer: P, seq: u16, code: Option<Code>) {
        if let Some(code) = code {
            self.answer(
                peer,
                seq,
                Body::ConnAck {
                    code,
                    session_present: false,
                    long_messages: false,
                },
            );
        }
        if self.shared.close_if_unused(peer)
            && let Some(connection) = self.shared.connection(peer)
        {
            connection.refused = true;
        }
    }

    fn accept_connect(&mut self, peer: P, seq: u16, frame_len: usize, session_present: bool) {
        if let Some(session) = &mut self.node.session {
            session.heard(self.now, frame_len);
            session.after_batch = self.shared.batches.current();
        }
        self.wake();
        self.send_connack(peer, seq, session_present);
    }

    fn send_connack(&mut self, peer: P, seq: u16, session_present: bool) {
        let long_messages = (self.node.session.as_ref()).is_some_and(|it| it.takes_long);
        self.answer(
            peer,
            seq,
            Body::ConnAck {
                code: Code::SUCCESS,
                session_present,
                long_messages,
            },
        );
    }

    pub fn finish_login(&mut self, result: Result<Login, Code>) {
        let Some(task) = self.take_task(Waiting::is_login) else {
            return;
        };
        let dismissal = self
            .node
            .waiting
            .as_mut()
            .and_then(|waiting| waiting.dismissal.take());
        match result {
            Ok(login) => self.open_session(task, login),
            Err(code) => {
                self.node.status.rejects += 1;
                self.mark_changed();
                self.refuse_connect(task.peer, task.seq, Some(code));
                if dismissal.is_some() {
                    self.dismiss(dismissal);
                }
            }
        }
        self.replay(false);
    }

    fn open_session(&mut self, task: Task<P>, login: Login) {
        let Work::Login {
            clean_start,
            keep_alive_s,
            credentials,
            frame_len,
            long_messages,
            sleeps,
            all_outcomes,
            publishes_only,
        } = task.work
        else {
            return;
        };
        let (now, timing) = (self.now, self.shared.ledger.timing);
        let codec = match task.framing {
            Framing::Plain => Codec::Plain,
            Framing::Short => Codec::Short,
            Framing::Sealed { key, counter } => {
                let Some(keys) = self.node.guard().counters(key).keys() else {
                    return;
                };
                let salt = core::array::from_fn(|_| self.host.random() as u8);
                Codec::Sealed(Sealer::new(keys.down, Some(Binding::new(counter, salt))))
            }
        };
        self.spend(None);
        let mut session = Box::new(Session::new(
            self.id,
            task.peer,
            task.framing,
            codec,
            self.host,
        ));
        session.anonymous = login.anonymous;
        session.credentials = credentials;
        session.keep_alive_s = keep_alive_s;
        session.takes_long = long_messages;
        session.sleeps = sleeps;
        session.all_outcomes = all_outcomes;
        session.publishes_only = publishes_only;
        session.takes_earlier_answers = self.shared.takes_turns;
        let left_behind = self
            .node
            .session
            .as_ref()
            .map(|old| old.peer)
            .filter(|&old| old != task.peer && old.link().ordered);
        if let Some(old) = self.take_session(left_behind.map(|_| Code::TAKEN_OVER)) {
            let continues = login.session_present && old.publishes_only == publishes_only;
            session.inherit(*old, continues);
        }
        if let Some(old) = left_behind {
            self.shared.close_if_unused(old);
        }
        session.remember(
            now,
            &timing,
            task.fingerprint,
            Outcome::Connected {
                session_present: login.session_present,
            },
        );
        if let Some(connection) = self.shared.connection(task.peer) {
            connection.sessions.insert(self.id);
        }
        self.node.session = Some(session);
        self.node.status.online = true;
        self.mark_changed();
        if clean_start {
            self.node.gaps = GapCounter::default();
            if let Some(duplicates) = &mut self.node.duplicates {
                duplicates.release_all(now, &mut self.shared.ledger);
            }
        }
        self.count_number(task.seq);
        self.accept_connect(task.peer, task.seq, frame_len, login.session_present);
        self.host.wants_deliveries(self.id);
        // What the node left unreleased before its boot would swallow a new publish like it.
        if clean_start && self.lacks_records() && task.framing.key().is_none() {
            self.fetch(task.peer, true, None);
        }
    }

    /// A copy gets the first answer. Applied again, it could undo a later request.
    pub fn handle_request(&mut self, peer: P, frame: Frame, request: Request) {
        let (seq, fingerprint) = (frame.seq(), fingerprint(frame));
        self.count_number(seq);
        let work = match request {
            Request::Subscribe(_) => Work::Subscribe,
            Request::Unsubscribe(_) => Work::Unsubscribe,
        };
        let task = Task {
            peer,
            seq,
            framing: self.framing,
            fingerprint,
            work,
        };
        match self.recall_codes(frame) {
            Some(codes) => self.answer_request(task, codes),
            None => {
                self.start(task);
                self.host.request(self.id, request);
            }
        }
    }

    pub fn recall_codes(&mut self, frame: Frame) -> Option<Vec<u8>> {
        let timing = &self.shared.ledger.timing;
        match (self.node.session.as_mut()?).recall(self.now, timing, fingerprint(frame))? {
            Outcome::Codes(codes) => Some(codes),
            Outcome::Connected { .. } => None,
        }
    }

    pub fn finish_request(&mut self, codes: Vec<u8>) {
        let Some(task) = self.take_task(Waiting::is_request) else {
            return;
        };
        self.node.status.rejects += codes
            .iter()
            .filter(|&&code| Code(code).is_failure())
            .count() as u64;
        self.mark_changed();
        if let Some(session) = &mut self.node.session {
            let outcome = Outcome::Codes(codes.clone());
            session.remember(
                self.now,
                &self.shared.ledger.timing,
                task.fingerprint,
                outcome,
            );
            session.after_batch = self.shared.batches.current();
            self.answer_request(task, codes);
        }
        self.replay(false);
    }

    fn answer_request(&mut self, task: Task<P>, codes: Vec<u8>) {
        let reply = match task.work {
            Work::Unsubscribe => Reply::UnsubAck(codes),
            _ => Reply::SubAck(codes),
        };
        self.reply(task.peer, task.seq, reply);
    }

    fn start(&mut self, task: Task<P>) {
        let waiting = self.node.waiting.get_or_insert_default();
        waiting.task = Some(task);
        waiting.refusing |= self.shared.refusing;
        if !waiting.is_for(task.peer) {
            waiting.peers.push(task.peer);
        }
        if let Some(connection) = self.shared.connection(task.peer) {
            connection.tasks += 1;
        }
    }

    fn take_task(&mut self, expected: fn(&Waiting<P>) -> bool) -> Option<Task<P>> {
        let task = self
            .node
            .waiting
            .as_mut()
            .filter(|waiting| expected(waiting))?
            .task
            .take()?;
        if let Some(connection) = self.shared.connection(task.peer) {
            connection.tasks -= 1;
        }
        self.framing = task.framing;
        Some(task)
    }

    /// Handles the held frames, up to one that starts another task. Or refuses them all.
    fn replay(&mut self, lacks_records: bool) {
        self.shared.start_read();
        self.shared.refusing = self
            .node
            .waiting
            .as_ref()
            .is_some_and(|waiting| waiting.refusing);
        while let Some(waiting) = self
            .node
            .waiting
            .as_mut()
            .filter(|waiting| waiting.task.is_none())
        {
            let Some((peer, bytes)) = waiting.held.pop_front() else {
                self.node.waiting = None;
                break;
            };
            waiting.held_bytes -= bytes.len();
            let mut refused = false;
            match self.shared.connection(peer) {
                Some(connection) => {
                    connection.held_bytes -= bytes.len();
                    refused = connection.refused;
                }
                None => self.shared.held_datagram_bytes -= bytes.len(),
            }
            match Frame::parse(&bytes) {
                // A stream's frames are repeated only on the next connection.
                _ if lacks_records => {
                    self.reject(Fault::NoRecords, None);
                    self.shared.close(peer);
                }
                Ok(frame) if !refused => drop(self.take(peer, frame, false)),
                _ => self.reject(Fault::NoSession, None),
            }
        }
    }
}

fn credentials(connect: Connect) -> u64 {
    let parts = [connect.client_id, connect.user, connect.password];
    parts
        .iter()
        .fold(0, |all: u64, part| all.rotate_left(21) ^ hash(part.bytes()))
}
