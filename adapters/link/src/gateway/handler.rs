//! The steps that the handling of any frame or timer may take: answering, reporting a refusal, and
//! moving or ending the node's session.

use alloc::boxed::Box;

use pith_wire::{Body, Code, Frame};

use super::batch::{Framing, Reply};
use super::duplicates::Id;
use super::node::{Node, Shared};
use super::session::Session;
use super::{Fault, Host, Peer};
use crate::Millis;

/// All that is needed to act on one node. The [`Gateway`](super::Gateway) makes one for each frame,
/// timer and call. Its other methods are in the modules of the frames that they handle.
pub(super) struct Handler<'a, P, H> {
    pub now: Millis,
    pub id: u16,
    /// The framing of the frame that is being handled, which its answer takes.
    pub framing: Framing,
    pub node: &'a mut Node<P>,
    pub shared: &'a mut Shared<P>,
    pub host: &'a mut H,
}

impl<P: Peer, H: Host<P>> Handler<'_, P, H> {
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
        // A sealed device ignores a DISCONNECT whose counter is older than its CONNECT, and the
        // frame that we answer may be that old. With no session to protect, we can name the highest
        // counter instead.
        let mut framing = self.framing;
        if let (Framing::Sealed { key, counter }, Reply::Plain(Body::Disconnect(_)), None) =
            (&mut framing, &reply, &self.node.session)
        {
            let highest = self.node.guard().counters(*key).highest();
            *counter = highest.unwrap_or(*counter);
        }
        self.shared.batches.push(peer, self.id, seq, framing, reply);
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

    /// Takes an answer's bytes from the credit of an unproven address, which leaves less for
    /// deliveries.
    pub fn charge(&mut self, peer: P, bytes: usize) {
        if let Some(session) = self.node.session_at(peer) {
            session.charge(bytes);
        }
    }

    pub fn reject(&mut self, fault: Fault, bytes: Option<&[u8]>) {
        self.node.status.rejects += 1;
        self.mark_changed();
        self.host
            .reject((self.id != 0).then_some(self.id), fault, bytes);
    }

    pub fn reject_frame(&mut self, fault: Fault, frame: Frame) {
        self.reject(fault, Some(frame.as_bytes()));
    }

    /// Removes the session without telling the host. With a `reason`, the device is sent a
    /// DISCONNECT.
    pub fn take_session(&mut self, reason: Option<Code>) -> Option<Box<Session<P>>> {
        let mut session = self.node.session.take()?;
        if let Some(code) = reason.filter(|_| session.may_send_disconnect(self.id)) {
            let seq = session.outbox.numbers.take();
            let reply = Reply::Plain(Body::Disconnect(code));
            (self.shared.batches).push(session.peer, self.id, seq, session.framing, reply);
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
    pub fn end_session(&mut self, reason: Option<Code>) -> Option<P> {
        let session = self.take_session(reason)?;
        self.host.session_ended(self.id);
        Some(session.peer)
    }

    /// Ends the session, and a connection that carried nothing else.
    pub fn disconnect(&mut self, reason: Option<Code>) {
        if let Some(peer) = self.end_session(reason) {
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
        let Some(session) = self.node.session.as_mut().filter(|it| it.peer != peer) else {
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
            // The device is not silent if we are holding its frames, so its keep-alive must not
            // lapse.
            if (self.node.waiting.as_ref()).is_some_and(|it| it.is_for(session.peer)) {
                session.last_heard = now;
            }
            if session.lapses_at().is_some_and(|at| at <= now) {
                self.disconnect(None);
            }
        }
        if let Some(duplicates) = &mut self.node.duplicates {
            let (ledger, batches) = (&mut self.shared.ledger, &mut self.shared.batches);
            let unsettled = batches.unsettled;
            duplicates.remind(now, unsettled, &ledger.timing, |(peer, framing), seq| {
                let reply = Reply::Plain(Body::PubRec(Code::SUCCESS));
                batches.push(peer, self.id, seq, framing, reply);
            });
            duplicates.sweep(now, ledger);
        }
        self.node.duplicates.take_if(|it| it.is_empty());
        if (self.node.goes_quiet_at(self.shared)).is_some_and(|at| at <= now) {
            self.node.status.online = false;
            self.mark_changed();
        }
    }
}
