//! The sockets, the access rules and the broker, as the protocol sees them.

use std::hash::{BuildHasher, RandomState};
use std::iter::once;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use metrics::Counter;
use pith_access::Policy;
use pith_link::Timing;
use pith_link::gateway::{
    self, Fault, IdempotencyKey, Progress, Request, Sealed, SpentKey, SpentValue,
};
use pith_model::NodeId;
use pith_plugin::{
    Answer, Change, Context, Dropped, Publisher, Reason, Refusal, Reject, Session, Subscribe,
};
use pith_wire::batch::Readings;
use pith_wire::{Code, Connect, Error, Frame, Publish, QoS};

use crate::admit::Sender;
use crate::delivery::Attached;
use crate::hub::{Inbox, Input};
use crate::login::Claim;
use crate::peer::{Peer, StreamId};
use crate::records;
use crate::savings::Savings;
use crate::sockets::Sockets;
use crate::stream::Stream;
use crate::tenancy::Tenancy;

/// Those of a SUBSCRIBE, each with its QoS.
pub(crate) type Filters = Vec<(String, QoS)>;

pub(crate) struct Host {
    pub context: Context,
    pub publisher: Publisher,
    pub inbox: Inbox,
    pub network: u16,
    pub sockets: Sockets,
    pub streams: HashMap<StreamId, Stream>,
    pub attached: HashMap<u16, Attached>,
    /// Nodes whose sessions are to be drained in this round.
    pub to_serve: Vec<u16>,
    pub senders: HashMap<u16, Sender>,
    pub policy: Arc<Policy>,
    pub savings: Savings,
    pub tenancy: Tenancy,
    secret: RandomState,
    draws: u64,
    unsent: Counter,
}

impl Host {
    pub fn new(context: Context, network: u16, timing: &Timing, inbox: Inbox) -> Self {
        metrics::describe_counter!(
            "pith_datagrams_unsent_total",
            "Datagrams that the system did not take"
        );
        let unsent = metrics::counter!("pith_datagrams_unsent_total");
        unsent.increment(0);
        Self {
            publisher: context.publisher(),
            policy: context.policy(),
            context,
            inbox,
            network,
            sockets: Sockets::default(),
            streams: HashMap::default(),
            attached: HashMap::default(),
            to_serve: Vec::new(),
            senders: HashMap::default(),
            savings: Savings::new(),
            tenancy: Tenancy::new(timing),
            secret: RandomState::new(),
            draws: 0,
            unsent,
        }
    }

    #[inline]
    pub fn id(&self, node: u16) -> NodeId {
        NodeId::new(self.network, node)
    }

    /// Takes up the users and rules of a reload.
    pub fn refresh_policy(&mut self) {
        let policy = self.context.policy();
        if !Arc::ptr_eq(&policy, &self.policy) {
            self.policy = policy;
            self.senders
                .values_mut()
                .for_each(|sender| sender.identity = None);
        }
    }

    /// Gives the hub the outcome of slow work.
    pub fn later(&self, work: impl Future<Output = Input> + Send + 'static) {
        let inbox = self.inbox.clone();
        tokio::spawn(async move { inbox.send(work.await).ok() });
    }

    fn session(&self, node: u16) -> Option<&Session> {
        self.attached.get(&node)?.session.as_ref()
    }

    pub fn subscribe<'a>(&self, node: u16, filters: impl Iterator<Item = (&'a str, QoS)>) {
        let session = self.session(node);
        let codes = filters.map(|(filter, qos)| {
            let request = Subscribe {
                filter,
                qos: qos as u8,
                ..Subscribe::default()
            };
            match session.map(|session| session.subscribe(&request)) {
                Some(Ok(())) => request.qos,
                Some(Err(refusal)) => refusal.reason.code(),
                None => Code::NOT_AUTHORIZED.0,
            }
        });
        self.answer_when_saved(node, codes.collect());
    }

    fn unsubscribe<'a>(&self, node: u16, filters: impl Iterator<Item = &'a str>) {
        let session = self.session(node);
        let codes = filters.map(|filter| match session.map(|it| it.unsubscribe(filter)) {
            Some(true) => Code::SUCCESS.0,
            Some(false) => Code::NO_SUBSCRIPTION.0,
            None => Code::NOT_AUTHORIZED.0,
        });
        self.answer_when_saved(node, codes.collect());
    }

    fn answer_when_saved(&self, node: u16, codes: Vec<u8>) {
        let saved =
            (self.session(node)).map_or_else(pith_plugin::Receipt::done, |session| session.save());
        self.later(async move {
            // On a full disk the change holds in memory, and the broker writes it later.
            saved.await.ok();
            Input::Requested(node, codes)
        });
    }

    /// Only such a stream can carry posts, so UDP and TCP are spared the lookup for each frame.
    #[inline]
    fn delimited_stream(&self, peer: Peer) -> Option<&Stream> {
        match peer {
            Peer::Tcp(id) if id.delimits => self.streams.get(&id),
            _ => None,
        }
    }

    fn address_of(&self, peer: Peer) -> IpAddr {
        match peer {
            Peer::Udp(address) => address.ip(),
            Peer::Tcp(id) => self
                .streams
                .get(&id)
                .map_or(Ipv4Addr::UNSPECIFIED.into(), |stream| stream.from),
        }
    }
}

impl gateway::Host<Peer> for Host {
    fn random(&mut self) -> u32 {
        self.draws += 1;
        self.secret.hash_one(self.draws) as u32
    }

    fn send(&mut self, peer: Peer, bytes: &[u8]) {
        match peer {
            // As good as lost on the way: what matters is repeated.
            Peer::Udp(address) => {
                if !self.sockets.send(address, bytes) {
                    self.unsent.increment(1);
                }
            }
            Peer::Tcp(id) => {
                if let Some(stream) = self.streams.get(&id) {
                    stream.send(bytes);
                }
            }
        }
    }

    fn is_writable(&mut self, peer: Peer) -> bool {
        match peer {
            Peer::Udp(_) => true,
            Peer::Tcp(id) => self.streams.get(&id).is_some_and(Stream::is_writable),
        }
    }

    fn largest_frame(&mut self, peer: Peer) -> Option<usize> {
        self.delimited_stream(peer)?.post_terms().largest_frame
    }

    fn passed_over(&mut self, peer: Peer) {
        if let Some(stream) = self.delimited_stream(peer) {
            stream.note_passed_over();
        }
    }

    #[inline]
    fn idempotency_key(&mut self, peer: Peer) -> Option<IdempotencyKey> {
        self.delimited_stream(peer)?.post_terms().key
    }

    fn close(&mut self, peer: Peer) {
        if let Peer::Tcp(id) = peer {
            self.streams.remove(&id);
        }
    }

    #[inline]
    fn key(&mut self, node: u16) -> Option<[u8; 16]> {
        self.policy
            .device_key(self.id(node))
            .map(|key| *key.bytes())
    }

    fn store_spent(&mut self, key: SpentKey, value: SpentValue) {
        let key = records::key(self.network, &key);
        self.publisher
            .record(Change::Put(key, Bytes::copy_from_slice(&value)));
    }

    fn admit_all(
        &mut self,
        frame: Frame,
        batch: Publish,
        readings: &Readings,
        in_session: bool,
    ) -> Code {
        self.offer_batch(frame, batch, readings, in_session)
    }

    #[inline]
    fn allows_anonymous(&mut self, node: u16) -> bool {
        let id = self.id(node);
        let sender = self.senders.entry(node).or_default();
        if sender.identity.is_none() {
            sender.identity = self.policy.anonymous(&id.to_string(), Some(id));
        }
        sender.identity.is_some()
    }

    #[inline]
    fn admit(&mut self, frame: Frame, publish: Publish, in_session: bool) -> Code {
        self.offer(frame, publish, once(publish.payload), in_session, None)
    }

    fn admit_expiring(
        &mut self,
        frame: Frame,
        publish: Publish,
        in_session: bool,
        left_s: u32,
    ) -> Code {
        self.offer(
            frame,
            publish,
            once(publish.payload),
            in_session,
            Some(left_s),
        )
    }

    fn max_body_bytes(&mut self) -> usize {
        self.context.limits().packet_bytes as usize
    }

    fn has_deliveries(&mut self, node: u16) -> bool {
        self.attached
            .get(&node)
            .is_some_and(Attached::has_deliveries)
    }

    fn login(&mut self, node: u16, peer: Peer, connect: Connect) {
        let id = self.id(node);
        let client = match connect.client_id {
            "" => id.to_string(),
            named => named.to_owned(),
        };
        let claim = Claim {
            // Only a sealed CONNECT gets here from a node that has a key.
            by_key: self.policy.sealed(&client, id),
            node: id,
            from: self.address_of(peer),
            client,
            user: connect.user.to_owned(),
            password: connect.password.to_owned(),
            clean_start: connect.clean_start,
            publishes_only: connect.publishes_only,
            over_udp: matches!(peer, Peer::Udp(_)),
            slot: self.attached.get(&node).and_then(|old| old.slot.clone()),
        };
        let context = self.context.clone();
        self.later(async move { Input::LoggedIn(node, claim.open(&context).await.map(Box::new)) });
    }

    fn fetch(&mut self, node: u16, for_frame: Option<Sealed>) {
        self.start_fetch(node, for_frame, None);
    }

    fn request(&mut self, node: u16, request: Request) {
        match request {
            Request::Subscribe(filters) if self.context.cluster().is_some() => {
                let filters = filters.iter().map(|(filter, qos)| (filter.to_owned(), qos));
                let (context, filters) = (self.context.clone(), filters.collect());
                self.later(async move {
                    // If this fails, the subscription only starts a little early.
                    context.log().catch_up().await.ok();
                    Input::CaughtUp(node, filters)
                });
            }
            Request::Subscribe(filters) => self.subscribe(node, filters.iter()),
            Request::Unsubscribe(filters) => self.unsubscribe(node, filters.iter()),
        }
    }

    fn progress(&mut self, node: u16, seq: u16, progress: Progress) {
        let Some(session) = self.session(node) else {
            return;
        };
        let answer = match progress {
            Progress::Acknowledged => Answer::Acknowledged,
            Progress::Refused(_) => Answer::Refused,
            Progress::Expired | Progress::Cancelled => Answer::GivenUp,
            Progress::Received => Answer::Received,
            Progress::Completed => Answer::Completed,
        };
        session.answer(seq, answer);
        match progress {
            Progress::Expired => Dropped::Expired.count(1),
            Progress::Cancelled => Dropped::TooLarge.count(1),
            _ => {}
        }
        self.wants_deliveries(node);
    }

    fn wants_deliveries(&mut self, node: u16) {
        self.to_serve.push(node);
    }

    fn session_ended(&mut self, node: u16) {
        self.attached.remove(&node);
    }

    fn dropped(&mut self, deliveries: usize) {
        Dropped::Offline.count(deliveries as u64);
    }

    fn reject(&mut self, node: Option<u16>, fault: Fault, frame: Option<&[u8]>) {
        let reason = match fault {
            Fault::Wire(error) => reason_of(&error),
            Fault::Misdirected | Fault::NoNode | Fault::WrongDigest => Reason::Malformed,
            Fault::NoSession | Fault::Replay => Reason::Auth,
            Fault::NoRecords => Reason::Store,
            Fault::BehindRefusal
            | Fault::TooManyRecords
            | Fault::TooManyHeld
            | Fault::TooManyBodies
            | Fault::BodyTooLarge { .. } => Reason::Limit,
        };
        self.context.reject(
            &Refusal::new(reason, fault),
            Reject {
                node: node.map(|node| self.id(node)),
                frame,
                ..Reject::default()
            },
        );
    }
}

pub(crate) fn reason_of(error: &Error) -> Reason {
    [Reason::Crc, Reason::Length, Reason::Auth]
        .into_iter()
        .find(|reason| reason.name() == error.reason())
        .unwrap_or(Reason::Malformed)
}
