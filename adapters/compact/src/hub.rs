//! The task that runs the protocol. Each round takes all that is waiting as one batch.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use metrics::Counter;
use pith_link::Millis;
use pith_link::gateway::{Gateway, Host as _};
use pith_plugin::{Change, Receipt};
use pith_wire::Code;
use tokio::net::UdpSocket;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use crate::delivery::Checkpoint;
use crate::host::{Filters, Host};
use crate::login::Opened;
use crate::peer::{Peer, StreamId};
use crate::status::Announcer;
use crate::stream::{Read, Stream};
use crate::tenancy::Outcome;
use crate::{FrameLimit, frames_received, records};

/// A round takes no more from a transport once it has this much, so that all get their turn.
const ROUND_BYTES: usize = 128 * 1024;
/// What an input or a datagram counts for besides its bytes.
const INPUT_COST: usize = 256;
/// With this many batches in the store, nothing is read.
const MAX_UNSETTLED: usize = 64;
const MAX_DATAGRAM: usize = 1 << 16;
const IDLE_MS: Millis = 3_600_000;

/// Unbounded in type only: a connection or a node has one input of each kind under way.
pub(crate) type Inbox = mpsc::UnboundedSender<Input>;

pub(crate) enum Input {
    Bound(UdpSocket, FrameLimit),
    Opened(StreamId, Stream),
    Read(Read),
    Writable(StreamId),
    /// With the bytes of an unfinished frame.
    Ended(StreamId, Vec<u8>),
    /// Asks to be told when all that a line has brought is answered.
    Awaited(StreamId, oneshot::Sender<()>),
    /// Asks whether deliveries for a node are still on their way from the store.
    Probed(u16, oneshot::Sender<bool>),
    Fetched(u16, Box<Outcome>),
    /// Another gateway wants the node.
    Plea(u16),
    CaughtUp(u16, Filters),
    LoggedIn(u16, Result<Box<Opened>, Code>),
    Requested(u16, Vec<u8>),
    /// The broker has deliveries for the node, or dismisses it.
    News(u16),
    Checkpointed(u16, Checkpoint),
}

/// The steady clock, which stored records need, in terms of the runtime's timers.
struct Clock {
    started: Instant,
    started_ms: Millis,
}

impl Clock {
    fn now(&self) -> Millis {
        self.started_ms + self.started.elapsed().as_millis() as Millis
    }

    fn instant(&self, at: Millis) -> Instant {
        self.started + Duration::from_millis(at.saturating_sub(self.started_ms))
    }
}

pub(crate) struct Hub {
    gateway: Gateway<Peer>,
    host: Host,
    inputs: mpsc::UnboundedReceiver<Input>,
    datagram: Vec<u8>,
    /// One for each sealed batch, oldest first.
    receipts: VecDeque<Receipt>,
    /// Reads that are given back only when the protocol takes more from their connection.
    parked: Vec<Read>,
    /// How many batches have settled.
    settled: u64,
    /// Those who await this round; then those who await that `settled` reaches a number.
    awaiting: Vec<(StreamId, oneshot::Sender<()>)>,
    awaiting_batch: VecDeque<(u64, oneshot::Sender<()>)>,
    announcer: Announcer,
    clock: Clock,
    udp_frames: Counter,
}

impl Hub {
    pub fn new(gateway: Gateway<Peer>, host: Host, inputs: mpsc::UnboundedReceiver<Input>) -> Self {
        Self {
            gateway,
            announcer: Announcer::default(),
            host,
            inputs,
            datagram: Vec::new(),
            receipts: VecDeque::new(),
            parked: Vec::new(),
            settled: 0,
            awaiting: Vec::new(),
            awaiting_batch: VecDeque::new(),
            clock: Clock {
                started: Instant::now(),
                started_ms: pith_clock::steady_ms(),
            },
            udp_frames: frames_received("udp"),
        }
    }

    pub async fn run(mut self, mut stop: watch::Receiver<()>) {
        let mut stop = pin!(stop.changed());
        let mut timer = pin!(sleep_until(self.clock.started));
        loop {
            let has_room = self.receipts.len() < MAX_UNSETTLED;
            let mut first = None;
            tokio::select! {
                _ = &mut stop => break,
                stored = oldest(&mut self.receipts) => self.settle(stored),
                input = self.inputs.recv(), if has_room => first = input,
                () = self.host.sockets.readable(), if has_room => {}
                () = &mut timer, if has_room => {}
                () = tokio::task::yield_now(), if !self.host.to_serve.is_empty() => {}
            }
            let now = self.clock.now();
            if self.receipts.len() < MAX_UNSETTLED {
                self.host.refresh_policy();
                self.take_inputs(now, first);
                (0..self.host.sockets.count()).for_each(|socket| self.take_datagrams(now, socket));
                self.gateway.handle_timeout(now, &mut self.host);
            }
            self.finish_round(now).await;
            let due = [
                self.gateway.poll_timeout(),
                self.announcer.due_at(&self.gateway),
                self.host.tenancy.due_at(),
            ];
            let due = self
                .clock
                .instant(due.into_iter().flatten().min().unwrap_or(now + IDLE_MS));
            if due < timer.deadline() || timer.is_elapsed() {
                timer.as_mut().reset(due);
            }
            // A flood of datagrams is always ready, and must not keep the thread to itself.
            tokio::task::coop::consume_budget().await;
        }
        self.shut_down().await;
    }

    fn take_inputs(&mut self, now: Millis, mut first: Option<Input>) {
        let mut taken = 0;
        while taken < ROUND_BYTES
            && let Some(input) = first.take().or_else(|| self.inputs.try_recv().ok())
        {
            taken += INPUT_COST
                + if let Input::Read(read) = &input {
                    read.bytes.len()
                } else {
                    0
                };
            self.handle(now, input);
        }
    }

    fn take_datagrams(&mut self, now: Millis, socket: u16) {
        let mut taken = 0;
        while taken < ROUND_BYTES
            && let Some((len, remote)) = self.host.sockets.receive(socket, &mut self.datagram)
        {
            taken += INPUT_COST + len;
            self.host.savings.note_received(len);
            let frames = self.gateway.handle_datagram(
                now,
                Peer::Udp(remote),
                &self.datagram[..len],
                &mut self.host,
            );
            self.udp_frames.increment(frames);
        }
    }

    fn handle(&mut self, now: Millis, input: Input) {
        let Self { gateway, host, .. } = self;
        match input {
            Input::Bound(socket, max_frame) => {
                self.datagram.resize(MAX_DATAGRAM, 0);
                host.sockets.add(socket, max_frame);
            }
            Input::Opened(id, stream) => drop(host.streams.insert(id, stream)),
            Input::Read(Read { id, .. }) | Input::Ended(id, _)
                if !host.streams.contains_key(&id) => {}
            Input::Read(read) => self.take_read(now, read),
            Input::Ended(id, unread) => gateway.handle_end(Peer::Tcp(id), &unread, host),
            Input::Writable(id) => gateway.handle_writable(Peer::Tcp(id)),
            Input::Awaited(id, done) => self.awaiting.push((id, done)),
            Input::Probed(node, answer) => drop(answer.send(host.has_deliveries(node))),
            Input::Fetched(node, outcome) => host.finish_fetch(now, node, *outcome, gateway),
            Input::Plea(node) => host.hear_plea(node, gateway),
            Input::CaughtUp(node, filters) => {
                host.subscribe(node, filters.iter().map(|(filter, qos)| (&**filter, *qos)))
            }
            Input::LoggedIn(node, opened) => {
                let login = opened.map(|opened| host.attach(node, *opened));
                gateway.finish_login(now, node, login, host);
            }
            Input::Requested(node, codes) => {
                gateway.finish_request(now, node, codes, host);
                host.to_serve.push(node);
            }
            Input::News(node) => host.to_serve.push(node),
            Input::Checkpointed(node, checkpoint) => host.finish_checkpoint(node, &checkpoint),
        }
    }

    async fn finish_round(&mut self, now: Millis) {
        self.release_parked();
        let Self { gateway, host, .. } = self;
        host.savings.finish_round(now);
        host.serve(now, gateway);
        self.announcer.announce(now, gateway, host);
        self.flush(now).await;
        while self.receipts.front().is_some_and(Receipt::is_done) {
            self.settle(true);
        }
        self.gateway.transmit(self.clock.now(), &mut self.host);
        self.host.release_nodes(now, &mut self.gateway);
        // Settling may have closed a line.
        self.release_parked();
        self.release_awaiting();
    }

    fn release_awaiting(&mut self) {
        let last = self.settled + self.receipts.len() as u64;
        let is_taken = |(id, _): &mut (StreamId, _)| !self.gateway.holds_frames_of(Peer::Tcp(*id));
        let taken = self.awaiting.extract_if(.., is_taken);
        (self.awaiting_batch).extend(taken.map(|(_, done)| (last, done)));
        let is_due = |(batch, _): &mut (u64, _)| *batch <= self.settled;
        while let Some((_, done)) = self.awaiting_batch.pop_front_if(is_due) {
            done.send(()).ok();
        }
    }

    fn take_read(&mut self, now: Millis, mut read: Read) {
        let Self { gateway, host, .. } = self;
        let peer = Peer::Tcp(read.id);
        let mut unread = &read.bytes[..];
        let frames = match read.is_packet {
            false => gateway.handle_stream(now, peer, &mut unread, host),
            true if gateway.may_read(peer) => {
                gateway.handle_datagram(now, peer, std::mem::take(&mut unread), host)
            }
            true => 0,
        };
        if let Some(stream) = host.streams.get(&read.id) {
            stream.frames.increment(frames);
        }
        let taken = read.bytes.len() - unread.len();
        host.savings.note_received(taken);
        read.bytes.drain(..taken);
        // Its transport must know that a packet was taken, even if that closes the line.
        if read.is_packet && read.bytes.is_empty() {
            read.give_back.send(read.bytes).ok();
        } else {
            self.parked.push(read);
        }
    }

    fn release_parked(&mut self) {
        let Self { gateway, host, .. } = self;
        self.parked
            .retain(|read| host.streams.contains_key(&read.id));
        for read in self
            .parked
            .extract_if(.., |read| gateway.may_read(Peer::Tcp(read.id)))
        {
            read.give_back.send(read.bytes).ok();
        }
    }

    async fn flush(&mut self, now: Millis) {
        let is_awaited = self.gateway.needs_seal();
        if is_awaited {
            let network = self.host.network;
            let key = |name: &[u8]| records::key(network, name);
            let mut changes = Vec::new();
            self.gateway.seal(now, &mut self.host, |name, value| {
                changes.push(match value {
                    Some(value) => Change::Put(key(&name), value.to_vec().into()),
                    None => Change::Delete(key(&name)),
                });
            });
            // A new record comes with a QoS 1 or 2 message, and so shares its sync.
            changes
                .into_iter()
                .for_each(|change| self.host.publisher.record_behind(change));
        }
        let receipt = self.host.publisher.flush().await;
        if is_awaited {
            self.receipts.push_back(receipt);
        }
    }

    fn settle(&mut self, stored: bool) {
        self.receipts.pop_front();
        self.settled += 1;
        self.gateway
            .settle(self.clock.now(), stored, &mut self.host);
    }

    async fn shut_down(mut self) {
        let now = self.clock.now();
        self.finish_round(now).await;
        let nodes: Vec<u16> = self.host.attached.keys().copied().collect();
        for node in nodes {
            self.gateway
                .dismiss(now, node, Code::SHUTTING_DOWN, &mut self.host);
        }
        self.flush(now).await;
        while !self.receipts.is_empty() {
            let stored = oldest(&mut self.receipts).await;
            self.settle(stored);
        }
    }
}

/// Whether the oldest batch was stored. With none, it never resolves.
async fn oldest(receipts: &mut VecDeque<Receipt>) -> bool {
    match receipts.front_mut() {
        Some(receipt) => receipt.await.is_ok(),
        None => std::future::pending().await,
    }
}
