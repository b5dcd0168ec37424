//! The state of one node, and the state that all share.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use pith_wire::{Body, Class, Code, Envelope, Packet, Spelling};

use super::batch::{Answer, Batches, Framing, Reply};
use super::duplicates::{Duplicates, Id, Ledger};
use super::long::{Bodies, Incoming};
use super::session::Session;
use super::spent::Guard;
use super::status::{GapCounter, Status};
use super::tenure::{Departure, Tenure};
use super::waiting::Waiting;
use super::{Fault, Host, Peer};
use crate::retry::Deadline;
use crate::{Millis, earliest};

/// The parts that an idle node does without are boxed.
#[derive(Debug)]
pub(super) struct Node<P> {
    pub status: Status,
    pub gaps: GapCounter,
    pub session: Option<Box<Session<P>>>,
    pub duplicates: Option<Box<Duplicates<P>>>,
    pub waiting: Option<Box<Waiting<P>>>,
    pub guard: Option<Box<Guard>>,
    pub incoming: Option<Box<Incoming>>,
    /// The number last refused with 0x97 on a stream, and until when later ones share its fate.
    pub refused: (u16, Millis),
    /// Its entry in [`Shared::timers`].
    pub wake_at: Deadline,
    pub tenure: Tenure,
    /// It is listed in [`Shared::ready`].
    pub is_ready: bool,
    /// It is listed in [`Shared::changed`].
    pub has_changed: bool,
}

impl<P> Default for Node<P> {
    fn default() -> Self {
        Self {
            status: Status::default(),
            gaps: GapCounter::default(),
            session: None,
            duplicates: None,
            waiting: None,
            guard: None,
            incoming: None,
            refused: (0, 0),
            wake_at: Deadline::default(),
            tenure: Tenure::Away,
            is_ready: false,
            has_changed: false,
        }
    }
}

/// A stream that has sessions on it, or frames waiting.
#[derive(Debug, Default)]
pub(super) struct Connection {
    pub sessions: BTreeSet<u16>,
    /// Logins and requests under way.
    pub tasks: usize,
    /// The size of the frames that wait behind a login or request.
    pub held_bytes: usize,
    /// Nothing more is read from it, and it closes once nothing waits.
    pub closing: bool,
    /// Its CONNECT was refused, so what was sent behind that is dropped.
    pub refused: bool,
}

#[derive(Debug)]
pub(super) struct Shared<P> {
    pub ledger: Ledger,
    pub batches: Batches<P>,
    pub connections: BTreeMap<P, Connection>,
    pub closing: Vec<P>,
    /// At most one entry for each node, which may be early.
    pub timers: BTreeSet<(Millis, u16)>,
    /// Nodes that may have something to send.
    pub ready: Vec<u16>,
    /// Nodes whose status has changed.
    pub changed: Vec<u16>,
    /// Nodes and keys whose spent counters have changed.
    pub spent: Vec<(u16, u64)>,
    /// The records of posts under a key, each with its batch, until that has settled.
    pub unsettled_posts: Vec<(u64, Id)>,
    /// Where sealed frames are decrypted.
    pub plaintext: Vec<u8>,
    pub held_datagram_bytes: usize,
    /// The size of all buffers for long messages from nodes.
    pub incoming_bytes: usize,
    pub bodies: Bodies,
    /// Each node's unused LEFT: its address, its number and the deadline.
    pub left: BTreeMap<u16, (P, u16, Millis)>,
    /// Other gateways use the same store, so a node's [`Tenure`] counts.
    pub takes_turns: bool,
    pub departures: Vec<Departure>,
    /// A publish in the current datagram was answered 0x97.
    pub refusing: bool,
    /// The node last told, in the current read, that it has no session.
    pub told: Option<u16>,
}

impl<P: Peer> Shared<P> {
    pub fn start_read(&mut self) {
        self.refusing = false;
        self.told = None;
    }

    /// `None` for a datagram address.
    pub fn connection(&mut self, peer: P) -> Option<&mut Connection> {
        peer.link()
            .ordered
            .then(|| self.connections.entry(peer).or_default())
    }

    /// Stops reading a stream, and closes it once nothing from it waits.
    pub fn close(&mut self, peer: P) {
        if let Some(connection) = self.connection(peer)
            && !core::mem::replace(&mut connection.closing, true)
        {
            self.closing.push(peer);
        }
    }

    pub fn is_closing(&self, peer: P) -> bool {
        self.connections
            .get(&peer)
            .is_some_and(|connection| connection.closing)
    }

    /// Closes a stream, unless a session or a login depends on it. Returns whether it will close.
    pub fn close_if_unused(&mut self, peer: P) -> bool {
        let unused = self
            .connection(peer)
            .is_some_and(|it| it.sessions.is_empty() && it.tasks == 0);
        if unused {
            self.close(peer);
        }
        unused
    }
}

impl<P: Peer> Node<P> {
    #[inline]
    pub fn mark_ready(&mut self, id: u16, shared: &mut Shared<P>) {
        if !core::mem::replace(&mut self.is_ready, true) {
            shared.ready.push(id);
        }
    }

    pub fn guard(&mut self) -> &mut Guard {
        self.guard.get_or_insert_default()
    }

    /// Called as the answer leaves, so that session numbers leave in order.
    pub fn spell(&mut self, framing: Framing, packet: &Packet) -> Option<Spelling> {
        let (key, counter) = match framing {
            Framing::Plain => return Some(Spelling::Plain),
            Framing::Short => return Some(Spelling::Short),
            Framing::Sealed { key, counter } => (key, counter),
        };
        let down = self.guard().counters(key).keys()?.down;
        let session = (self.session.as_mut()).filter(|session| session.framing.key() == Some(key));
        let envelope = match packet.body {
            Body::ConnAck { code, .. } if !code.is_failure() => {
                let binding = session?.outbox.codec.sealer()?.binding;
                Envelope::Accept(binding.filter(|binding| binding.counter() == counter)?)
            }
            body if down.class_of(body.kind()) == Class::Echo => Envelope::Echo(counter),
            _ => return session?.outbox.codec.spell(packet, counter),
        };
        Some(Spelling::Sealed(down, envelope))
    }

    /// When a node without a session stops counting as online.
    pub fn goes_quiet_at(&self, shared: &Shared<P>) -> Option<Millis> {
        let window = Millis::from(shared.ledger.timing.duplicate_window_ms);
        (self.status.online && self.session.is_none()).then(|| self.status.last_seen + window)
    }

    /// Brings the node's timer forward if need be. One that turns out early does no harm.
    pub fn schedule(&mut self, id: u16, shared: &mut Shared<P>) {
        let due = earliest([
            self.session
                .as_ref()
                .and_then(|session| session.poll_timeout()),
            self.duplicates
                .as_ref()
                .and_then(|duplicates| duplicates.poll_timeout()),
            self.goes_quiet_at(shared),
            self.incoming.as_ref().map(|it| it.reassembly.expires()),
        ]);
        if let Some(due) = due.filter(|&due| self.wake_at.get().is_none_or(|set| due < set)) {
            if let Some(set) = self.wake_at.get() {
                shared.timers.remove(&(set, id));
            }
            self.wake_at.set(due);
            shared.timers.insert((due, id));
        }
    }
}

/// One node's turn: all that is needed to act on it.
pub(super) struct Turn<'a, P, H> {
    pub now: Millis,
    pub id: u16,
    /// That of the frame at hand.
    pub framing: Framing,
    pub node: &'a mut Node<P>,
    pub shared: &'a mut Shared<P>,
    pub host: &'a mut H,
}

impl<P: Peer, H: Host<P>> Turn<'_, P, H> {
    #[inline]
    pub fn mark_changed(&mut self) {
        if self.id != 0 && !core::mem::replace(&mut self.node.has_changed, true) {
            self.shared.changed.push(self.id);
        }
    }

    pub fn reply(&mut self, peer: P, seq: u16, reply: Reply) {
        if let Some(body) = reply.body() {
            // A failed write adds a code.
            let code = usize::from(matches!(reply, Reply::IfStored { .. }));
            self.charge(peer, self.framing.cost(self.id, body) + code);
        }
        // A sealed device heeds no DISCONNECT from before its CONNECT, and the frame at hand may
        // be that old. With no session to protect, the highest counter can be named.
        let mut framing = self.framing;
        if let (Framing::Sealed { key, counter }, Reply::Plain(Body::Disconnect(_)), None) =
            (&mut framing, &reply, &self.node.session)
        {
            *counter = self
                .node
                .guard()
                .counters(*key)
                .highest()
                .unwrap_or(*counter);
        }
        self.shared.batches.push(Answer {
            peer,
            node: self.id,
            seq,
            framing,
            reply,
        });
    }

    pub fn answer(&mut self, peer: P, seq: u16, body: Body<'static>) {
        self.reply(peer, seq, Reply::Plain(body));
    }

    /// Acknowledges the publish that `record` names, unless `batch` fails to be stored.
    pub fn answer_if_stored(&mut self, peer: P, body: Body<'static>, record: Id, batch: u64) {
        let reply = Reply::IfStored {
            body,
            record,
            batch,
        };
        self.reply(peer, record.seq, reply);
    }

    /// Answers are paid for by their questions, and leave that much less for deliveries.
    pub fn charge(&mut self, peer: P, bytes: usize) {
        if let Some(session) = self
            .node
            .session
            .as_mut()
            .filter(|session| session.peer == peer)
        {
            session.charge(bytes);
        }
    }

    pub fn reject(&mut self, fault: Fault, bytes: Option<&[u8]>) {
        self.node.status.rejects += 1;
        self.mark_changed();
        self.host
            .reject((self.id != 0).then_some(self.id), fault, bytes);
    }

    /// Takes the session away, with a DISCONNECT if there is a `goodbye`.
    pub fn take_session(&mut self, goodbye: Option<Code>) -> Option<Box<Session<P>>> {
        let mut session = self.node.session.take()?;
        if let Some(code) = goodbye.filter(|_| session.may_say_goodbye(self.id)) {
            self.shared.batches.push(Answer {
                peer: session.peer,
                node: self.id,
                seq: session.outbox.numbers.take(),
                framing: session.framing,
                reply: Reply::Plain(Body::Disconnect(code)),
            });
        }
        if let Some(connection) = self.shared.connection(session.peer) {
            connection.sessions.remove(&self.id);
        }
        self.host.dropped(session.unsent_qos0());
        self.node.status.online = false;
        self.mark_changed();
        Some(session)
    }

    /// Ends the session, and returns where it was.
    pub fn end_session(&mut self, goodbye: Option<Code>) -> Option<P> {
        let session = self.take_session(goodbye)?;
        self.host.session_ended(self.id);
        Some(session.peer)
    }

    /// Ends the session, and a connection that carried nothing else.
    pub fn dismiss(&mut self, goodbye: Option<Code>) {
        if let Some(peer) = self.end_session(goodbye) {
            self.shared.close_if_unused(peer);
        }
    }

    /// The node has spoken in its session, so what waits for it may leave.
    #[inline]
    pub fn wake(&mut self) {
        if (self.node.session.as_mut()).is_some_and(|it| core::mem::take(&mut it.is_asleep)) {
            self.host.wants_deliveries(self.id);
        }
    }

    pub fn move_session(&mut self, peer: P) {
        let Some(session) = self
            .node
            .session
            .as_mut()
            .filter(|session| session.peer != peer)
        else {
            return;
        };
        if let Some(old) = self.shared.connection(session.peer) {
            old.sessions.remove(&self.id);
        }
        if let Some(new) = self.shared.connection(peer) {
            new.sessions.insert(self.id);
        }
        session.move_to(peer, self.host);
    }

    pub fn handle_timeout(&mut self) {
        let now = self.now;
        self.expire_deliveries();
        self.drop_incoming_if(|it| it.expires() <= now);
        if let Some(session) = &mut self.node.session {
            session.handle_timeout(now);
            // Its frames are held for the moment, which is not its silence.
            if self
                .node
                .waiting
                .as_ref()
                .is_some_and(|waiting| waiting.is_for(session.peer))
            {
                session.last_heard = now;
            }
            if session.lapses_at().is_some_and(|at| at <= now) {
                self.dismiss(None);
            }
        }
        if let Some(duplicates) = &mut self.node.duplicates {
            let Shared {
                ledger, batches, ..
            } = &mut *self.shared;
            duplicates.remind(
                now,
                batches.unsettled,
                &ledger.timing,
                |(peer, framing), seq| {
                    batches.push(Answer {
                        peer,
                        node: self.id,
                        seq,
                        framing,
                        reply: Reply::Plain(Body::PubRec(Code::SUCCESS)),
                    });
                },
            );
            duplicates.sweep(now, ledger);
        }
        self.node
            .duplicates
            .take_if(|duplicates| duplicates.is_empty());
        if self
            .node
            .goes_quiet_at(self.shared)
            .is_some_and(|at| at <= now)
        {
            self.node.status.online = false;
            self.mark_changed();
        }
    }
}
