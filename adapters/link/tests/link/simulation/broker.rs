//! The gateway's end, around a small model of the broker and its store.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use pith_link::gateway::{
    Fault, Gateway, Host, Login, Progress, Request, SpentKey, SpentValue, StoredKey, StoredValue,
    Uplink,
};
use pith_link::{Millis, Timing};
use pith_wire::{Code, Connect, Form, Frame, Publish, QoS};

use super::Sabotage;
use super::network::Address;
use super::tap::MASTER;
use super::unit::Message;

/// What outlives a restart.
#[derive(Default)]
pub struct Disk {
    pub published: BTreeMap<u16, Vec<Message>>,
    /// All that was ever published to each node.
    pub commands: BTreeMap<u16, Vec<Message>>,
    pub sessions: BTreeMap<u16, Session>,
    records: BTreeMap<StoredKey, StoredValue>,
    spent: BTreeMap<SpentKey, SpentValue>,
}

#[derive(Clone, Default)]
pub struct Session {
    pub subscribed: bool,
    /// The first command that has not been sent.
    next: usize,
    in_flight: Vec<InFlight>,
}

#[derive(Clone, Copy)]
struct InFlight {
    seq: u16,
    /// `None` once its PUBREC has come.
    message: Option<Message>,
}

struct Online {
    session: Session,
    /// How many in-flight deliveries this session has been given.
    carried: usize,
    needs_checkpoint: bool,
    checkpoint_at: Option<Millis>,
}

enum Task {
    Login { clean_start: bool, anonymous: bool },
    Subscribe,
}

#[derive(Default)]
struct Write {
    done_at: Millis,
    messages: Vec<(u16, Message)>,
    records: Vec<(StoredKey, Option<StoredValue>)>,
    spent: Vec<(SpentKey, SpentValue)>,
}

/// All that a restart loses, apart from the protocol's own state.
pub struct Broker {
    rng: Rng,
    now: Millis,
    form: Form,
    sabotage: Sabotage,
    pub is_calm: bool,
    online: BTreeMap<u16, Online>,
    offline: BTreeMap<u16, Session>,
    tasks: BTreeMap<(Millis, u16), Task>,
    batch: Write,
    writes: VecDeque<Write>,
    pub sent: Vec<(Address, Vec<u8>)>,
    pub closed: Vec<Address>,
}

pub struct Server {
    pub gateway: Gateway<Address>,
    pub broker: Broker,
    pub unread: BTreeMap<Address, Vec<u8>>,
}

/// Even nodes log in with a password.
pub fn needs_password(node: u16) -> bool {
    node.is_multiple_of(2)
}

impl Server {
    pub fn start(rng: Rng, disk: &Disk, timing: Timing, form: Form, sabotage: Sabotage) -> Self {
        let mut gateway = Gateway::new(timing);
        if sabotage != Sabotage::RecordsNotStored {
            assert!(
                disk.records
                    .iter()
                    .all(|(key, value)| gateway.restore(key, value))
            );
            assert!(
                disk.spent
                    .iter()
                    .all(|(key, value)| gateway.restore(key, value))
            );
        }
        let broker = Broker {
            rng,
            now: 0,
            form,
            sabotage,
            is_calm: false,
            online: BTreeMap::new(),
            offline: disk.sessions.clone(),
            tasks: BTreeMap::new(),
            batch: Write::default(),
            writes: VecDeque::new(),
            sent: Vec::new(),
            closed: Vec::new(),
        };
        Self {
            gateway,
            broker,
            unread: BTreeMap::new(),
        }
    }

    pub fn receive(&mut self, now: Millis, from: Address, bytes: &[u8]) {
        self.broker.now = now;
        if from.transport == super::Transport::Datagrams {
            self.gateway
                .handle_datagram(now, from, bytes, &mut self.broker);
            return;
        }
        let buffer = self.unread.entry(from).or_default();
        buffer.extend(bytes);
        let mut unread = &buffer[..];
        self.gateway
            .handle_stream(now, from, &mut unread, &mut self.broker);
        *buffer = unread.to_vec();
    }

    pub fn wake_at(&self) -> Option<Millis> {
        let broker = &self.broker;
        let checkpoints = broker.online.values().map(|online| online.checkpoint_at);
        let others = [
            self.gateway.poll_timeout(),
            broker.tasks.keys().next().map(|key| key.0),
            broker.writes.front().map(|write| write.done_at),
        ];
        checkpoints.chain(others).flatten().min()
    }

    pub fn run_round(&mut self, now: Millis, disk: &mut Disk) {
        self.broker.now = now;
        self.gateway.handle_timeout(now, &mut self.broker);
        self.finish_tasks(now, disk);
        self.deliver(now, disk);
        self.store(now, disk);
        self.gateway.transmit(now, &mut self.broker);
    }

    fn finish_tasks(&mut self, now: Millis, disk: &mut Disk) {
        let Self {
            gateway, broker, ..
        } = self;
        while let Some(task) = broker
            .tasks
            .first_entry()
            .filter(|task| task.key().0 <= now)
        {
            let ((_, node), task) = task.remove_entry();
            let Task::Login {
                clean_start,
                anonymous,
            } = task
            else {
                if let Some(online) = broker.online.get_mut(&node) {
                    online.session.subscribed = true;
                    disk.sessions.insert(node, online.session.clone());
                }
                gateway.finish_request(now, node, vec![2], broker);
                continue;
            };
            broker.session_ended(node);
            let kept = broker.offline.remove(&node).filter(|_| !clean_start);
            let login = Login {
                session_present: kept.is_some(),
                anonymous,
            };
            let next = disk.commands.entry(node).or_default().len();
            let session = kept.unwrap_or(Session {
                next,
                ..Session::default()
            });
            disk.sessions.insert(node, session.clone());
            broker.online.insert(
                node,
                Online {
                    session,
                    carried: 0,
                    needs_checkpoint: false,
                    checkpoint_at: None,
                },
            );
            gateway.finish_login(now, node, Ok(login), broker);
        }
    }

    fn deliver(&mut self, now: Millis, disk: &mut Disk) {
        let Self {
            gateway, broker, ..
        } = self;
        for (&node, online) in &mut broker.online {
            if online.checkpoint_at.is_none() {
                online.drain(now, node, &disk.commands[&node], gateway, broker.sabotage);
            }
            if online.checkpoint_at.take_if(|at| *at <= now).is_some() {
                disk.sessions.insert(node, online.session.clone());
                online.needs_checkpoint = false;
                gateway.pause(node, false);
            } else if online.needs_checkpoint {
                online
                    .checkpoint_at
                    .get_or_insert(now + broker.rng.u64(1..60));
                gateway.pause(node, broker.sabotage != Sabotage::NoCheckpoint);
            }
            if broker.sabotage == Sabotage::NoCheckpoint {
                online.needs_checkpoint = false;
                online.checkpoint_at = None;
            }
        }
    }

    fn store(&mut self, now: Millis, disk: &mut Disk) {
        let Self {
            gateway, broker, ..
        } = self;
        let answers_early = broker.sabotage == Sabotage::AnswerBeforeStoring;
        if gateway.has_open_batch() {
            let mut write = std::mem::take(&mut broker.batch);
            gateway.end_batch(now, broker, |key, value| write.records.push((key, value)));
            write.spent = std::mem::take(&mut broker.batch.spent);
            write.done_at = now + broker.rng.u64(1..120);
            broker.writes.push_back(write);
            if answers_early {
                gateway.settle(now, true, broker);
            }
        }
        // A failed write takes those queued behind it along.
        let mut failed = false;
        while let Some(write) = broker
            .writes
            .pop_front_if(|write| failed || write.done_at <= now)
        {
            failed |= !broker.is_calm && !answers_early && broker.rng.u8(..50) == 0;
            if !failed {
                disk.apply(write);
            }
            if !answers_early {
                gateway.settle(
                    now,
                    !failed || broker.sabotage == Sabotage::FailedWriteAcknowledged,
                    broker,
                );
            }
        }
    }

    /// Some of the writes under way may have reached the disk, unanswered.
    pub fn kill(mut self, disk: &mut Disk) {
        let reached = self.broker.rng.usize(..=self.broker.writes.len());
        self.broker
            .writes
            .drain(..reached)
            .for_each(|write| disk.apply(write));
    }
}

impl Disk {
    fn apply(&mut self, write: Write) {
        for (node, message) in write.messages {
            self.published.entry(node).or_default().push(message);
        }
        self.spent.extend(write.spent);
        for (key, value) in write.records {
            match value {
                Some(value) => self.records.insert(key, value),
                None => self.records.remove(&key),
            };
        }
    }
}

impl Online {
    fn drain(
        &mut self,
        now: Millis,
        node: u16,
        commands: &[Message],
        gateway: &mut Gateway<Address>,
        sabotage: Sabotage,
    ) {
        while let Some(sent) = self.session.in_flight.get_mut(self.carried) {
            let earlier = Some(sent.seq).filter(|_| sabotage != Sabotage::NewNumbersForRepeats);
            let queued = match sent.message {
                Some(message) => {
                    message.send(|publish| gateway.deliver(now, node, publish, earlier))
                }
                None => gateway.release(now, node, sent.seq),
            };
            let Ok(seq) = queued else { return };
            sent.seq = seq;
            self.carried += 1;
        }
        while let Some(&message) = commands.get(self.session.next)
            && let Ok(seq) = message.send(|publish| gateway.deliver(now, node, publish, None))
        {
            self.session.next += 1;
            self.needs_checkpoint |= message.qos == QoS::ExactlyOnce;
            if message.qos != QoS::AtMostOnce {
                self.session.in_flight.push(InFlight {
                    seq,
                    message: Some(message),
                });
                self.carried += 1;
            }
        }
    }
}

impl Broker {
    fn take<'a>(
        &mut self,
        frame: Frame,
        all: impl IntoIterator<Item = Publish<'a>>,
        in_session: bool,
    ) -> Code {
        let is_sealed = frame.form() == Form::Sealed;
        assert!(in_session || is_sealed || !needs_password(frame.node()));
        if !self.is_calm && self.rng.u8(..40) == 0 {
            return Code::QUOTA;
        }
        let stored = all
            .into_iter()
            .filter(|it| is_sealed || it.qos != QoS::AtMostOnce);
        (self.batch.messages).extend(stored.map(|it| (frame.node(), Message::read(it))));
        Code::SUCCESS
    }
}

impl Host<Address> for Broker {
    fn random(&mut self) -> u32 {
        self.rng.u32(..)
    }

    fn send(&mut self, peer: Address, bytes: &[u8]) {
        self.sent.push((peer, bytes.to_vec()));
    }

    fn is_writable(&mut self, _: Address) -> bool {
        true
    }

    fn close(&mut self, peer: Address) {
        self.closed.push(peer);
    }

    fn allows_anonymous(&mut self, node: u16) -> bool {
        !needs_password(node)
    }

    fn key(&mut self, _: u16) -> Option<[u8; 16]> {
        (self.form == Form::Sealed).then_some(MASTER)
    }

    fn store_spent(&mut self, key: SpentKey, value: SpentValue) {
        self.batch.spent.push((key, value));
    }

    fn admit(&mut self, _: Address, uplink: Uplink) -> Code {
        let Uplink { frame, publish, .. } = uplink;
        let Some(readings) = uplink.readings else {
            return self.take(frame, [publish], uplink.in_session);
        };
        let all = readings
            .iter()
            .map(|payload| Publish { payload, ..publish });
        self.take(frame, all, uplink.in_session)
    }

    fn login(&mut self, node: u16, _: Address, connect: Connect) {
        let task = Task::Login {
            clean_start: connect.clean_start,
            anonymous: connect.user.is_empty() && self.form != Form::Sealed,
        };
        self.tasks
            .insert((self.now + self.rng.u64(1..300), node), task);
    }

    fn request(&mut self, node: u16, _: Request) {
        self.tasks
            .insert((self.now + self.rng.u64(1..60), node), Task::Subscribe);
    }

    fn progress(&mut self, node: u16, seq: u16, progress: Progress) {
        let online = self.online.get_mut(&node).unwrap();
        let place = online
            .session
            .in_flight
            .iter()
            .position(|sent| sent.seq == seq)
            .unwrap();
        if progress == Progress::Received {
            online.session.in_flight[place].message = None;
            online.needs_checkpoint = true;
        } else {
            online.session.in_flight.remove(place);
            online.carried -= 1;
        }
    }

    // Every round drains every session.
    fn wants_deliveries(&mut self, _: u16) {}

    fn session_ended(&mut self, node: u16) {
        if let Some(online) = self.online.remove(&node) {
            self.offline.insert(node, online.session);
        }
    }

    fn dropped(&mut self, _: usize) {}

    fn reject(&mut self, _: Option<u16>, fault: Fault, _: Option<&[u8]>) {
        assert!(
            matches!(
                fault,
                Fault::NoSession
                    | Fault::BehindRefusal
                    | Fault::Replay
                    | Fault::Wire(pith_wire::Error::OtherSession)
            ),
            "{fault}"
        );
    }
}
