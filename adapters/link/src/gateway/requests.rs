//! Handles what the host finishes later: CONNECT, SUBSCRIBE, UNSUBSCRIBE and the fetch of a node's
//! records. Meanwhile the node's further frames are held, so that each is handled in the state that
//! its sender expects.

use alloc::boxed::Box;
use alloc::vec::Vec;

use pith_wire::{Binding, Body, Code, Connect, Control, Frame, Kind};

use super::batch::{Framing, Reply};
use super::handler::Handler;
use super::session::{Outcome, Session};
use super::status::GapCounter;
use super::waiting::{Connecting, Task, Waiting, Work};
use super::{Fault, Host, Login, Peer, Request, Sealed};
use crate::codec::{Codec, Sealer};
use crate::record::{fingerprint, hash};

/// The limits on frames held from datagrams. A stream needs none, since reading it pauses instead.
const HELD_FOR_NODE: usize = 64 * 1024;
const HELD_IN_ALL: usize = 16 * 1024 * 1024;
const MAX_DATAGRAM_PEERS: usize = 8;

impl<P: Peer, H: Host<P>> Handler<'_, P, H> {
    /// Only the peers that have something waiting are held, so that a slow login from another
    /// address cannot hold up the node's publishes.
    #[inline]
    pub fn must_hold(&self, peer: P, frame: Frame) -> bool {
        let starts_task = || {
            matches!(
                frame.kind(),
                Kind::Control(Control::Connect | Control::Subscribe | Control::Unsubscribe)
            )
        };
        (self.node.waiting.as_ref()).is_some_and(|waiting| waiting.is_for(peer) || starts_task())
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
            // The later frames of this datagram are refused too, or they would overtake this one.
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
        // Any frames that are held already came after this one.
        let waiting = self.node.waiting.get_or_insert_default();
        waiting.held_bytes += len;
        waiting.held.push_front((peer, frame.as_bytes().into()));
        self.fetch(peer, false, sealed);
    }

    fn fetch(&mut self, peer: P, after_clean_start: bool, sealed: Option<Sealed>) {
        self.start(peer, 0, 0, Work::Fetch { after_clean_start });
        self.host.fetch(self.id, sealed);
    }

    pub fn finish_fetch(&mut self, has_failed: bool) {
        let Some(task) = self.take_task(Waiting::is_fetch) else {
            return;
        };
        if matches!(task.work, Work::Fetch { after_clean_start } if after_clean_start)
            && let Some(duplicates) = &mut self.node.duplicates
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
        let (client_id, user, password) = ("", "", "");
        let work = Work::Login(Connecting {
            connect: Connect {
                client_id,
                user,
                password,
                ..connect
            },
            credentials: credentials(connect),
            frame_len,
        });
        self.start(peer, seq, fingerprint(frame), work);
        self.host.login(self.id, peer, connect);
    }

    /// Answers a copy of a CONNECT of the present session, and returns whether it is one.
    pub fn repeat_connack(&mut self, peer: P, frame: Frame) -> bool {
        let (timing, framing) = (&self.shared.ledger.timing, self.framing);
        // Anyone can replay a sealed CONNECT, so a copy neither moves the session nor keeps it
        // alive.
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
            self.reply(peer, seq, Reply::refusing_connect(code));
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
        let connack = Body::ConnAck {
            code: Code::SUCCESS,
            session_present,
            long_messages,
        };
        self.answer(peer, seq, connack);
    }

    pub fn finish_login(&mut self, result: Result<Login, Code>) {
        let Some(task) = self.take_task(Waiting::is_login) else {
            return;
        };
        let pending_disconnect =
            (self.node.waiting.as_mut()).and_then(|it| it.pending_disconnect.take());
        match result {
            Ok(login) => self.open_session(task, login),
            Err(code) => {
                self.node.status.rejects += 1;
                self.mark_changed();
                self.refuse_connect(task.peer, task.seq, Some(code));
                if pending_disconnect.is_some() {
                    self.disconnect(pending_disconnect);
                }
            }
        }
        self.replay(false);
    }

    fn open_session(&mut self, task: Task<P>, login: Login) {
        let Work::Login(connecting) = task.work else {
            return;
        };
        let clean_start = connecting.connect.clean_start;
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
        let mut session = Box::new(Session::new(self.id, &task, &connecting, codec, self.host));
        session.anonymous = login.anonymous;
        session.takes_earlier_answers = self.shared.leases_nodes;
        let left_behind = (self.node.session.as_ref())
            .map(|old| old.peer)
            .filter(|&old| old != task.peer && old.link().ordered);
        if let Some(old) = self.take_session(left_behind.map(|_| Code::TAKEN_OVER)) {
            let continues = login.session_present && old.publishes_only == session.publishes_only;
            session.inherit(*old, continues);
        }
        if let Some(old) = left_behind {
            self.shared.close_if_unused(old);
        }
        let session_present = login.session_present;
        let outcome = Outcome::Connected { session_present };
        session.remember(now, &timing, task.fingerprint, outcome);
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
        self.accept_connect(task.peer, task.seq, connecting.frame_len, session_present);
        self.host.wants_deliveries(self.id);
        // QoS 2 records from before the device's boot must be released, or a new publish with the
        // same number and content would be taken for a duplicate.
        if clean_start && self.lacks_records() && task.framing.key().is_none() {
            self.fetch(task.peer, true, None);
        }
    }

    /// Starts a SUBSCRIBE or UNSUBSCRIBE. A copy only gets the first answer again, because applying
    /// it again could undo a later request.
    pub fn handle_request(&mut self, peer: P, frame: Frame, request: Request) {
        let (seq, fingerprint) = (frame.seq(), fingerprint(frame));
        self.count_number(seq);
        let work = match request {
            Request::Subscribe(_) => Work::Subscribe,
            Request::Unsubscribe(_) => Work::Unsubscribe,
        };
        match self.recall_codes(frame) {
            Some(codes) => self.answer_request(peer, seq, work, codes),
            None => {
                self.start(peer, seq, fingerprint, work);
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
        let refused = codes.iter().filter(|&&code| Code(code).is_failure());
        self.node.status.rejects += refused.count() as u64;
        self.mark_changed();
        if let Some(session) = &mut self.node.session {
            let (timing, outcome) = (&self.shared.ledger.timing, Outcome::Codes(codes.clone()));
            session.remember(self.now, timing, task.fingerprint, outcome);
            session.after_batch = self.shared.batches.current();
            self.answer_request(task.peer, task.seq, task.work, codes);
        }
        self.replay(false);
    }

    fn answer_request(&mut self, peer: P, seq: u16, work: Work, codes: Vec<u8>) {
        let reply = match work {
            Work::Unsubscribe => Reply::UnsubAck(codes),
            _ => Reply::SubAck(codes),
        };
        self.reply(peer, seq, reply);
    }

    fn start(&mut self, peer: P, seq: u16, fingerprint: u64, work: Work) {
        let task = Task {
            peer,
            seq,
            framing: self.framing,
            fingerprint,
            work,
        };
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
        let waiting = self.node.waiting.as_mut().filter(|it| expected(it))?;
        let task = waiting.task.take()?;
        if let Some(connection) = self.shared.connection(task.peer) {
            connection.tasks -= 1;
        }
        self.framing = task.framing;
        Some(task)
    }

    /// Handles the held frames, until one of them starts another task. If the node's records could
    /// not be fetched, it refuses them all.
    fn replay(&mut self, lacks_records: bool) {
        self.shared.start_read();
        self.shared.refusing = self.node.waiting.as_ref().is_some_and(|it| it.refusing);
        while let Some(waiting) = self.node.waiting.as_mut().filter(|it| it.task.is_none()) {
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
                // The stream is closed, because a device repeats frames only on its next
                // connection.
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
