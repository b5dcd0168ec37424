//! What the gateway's end needs from the program around it.

use core::fmt;

use pith_wire::batch::Readings;
use pith_wire::{Code, Connect, Filters, Frame, Publish, QoS, Subscriptions};

use super::{IdempotencyKey, Sealed, SpentKey, SpentValue};
use crate::Link;

/// Where frames come from and go to: a UDP address, or one connection.
pub trait Peer: Copy + Ord {
    fn link(&self) -> Link;
}

/// Sockets, access control and the broker. No call may block.
pub trait Host<P> {
    /// A number that an outsider cannot guess.
    fn random(&mut self) -> u32;

    /// Sends one datagram, or the next bytes of a stream.
    fn send(&mut self, peer: P, bytes: &[u8]);

    /// Whether a stream takes deliveries now. After a no, call
    /// [`handle_writable`](super::Gateway::handle_writable) once it does.
    fn is_writable(&mut self, peer: P) -> bool;

    /// The largest delivery that a stream takes for now, if that varies. A larger one waits
    /// without holding up the others.
    fn largest_frame(&mut self, _peer: P) -> Option<usize> {
        None
    }

    /// A delivery waits because of [`largest_frame`](Self::largest_frame). Call
    /// [`handle_writable`](super::Gateway::handle_writable) when that changes.
    fn passed_over(&mut self, _peer: P) {}

    /// The key under which a back end has sent the frames that a stream brings now.
    fn idempotency_key(&mut self, _peer: P) -> Option<IdempotencyKey> {
        None
    }

    /// Closes a stream once what was sent on it has left.
    fn close(&mut self, peer: P);

    /// The node's master key. With one, only its sealed frames get any further, and they
    /// need no other login.
    fn key(&mut self, node: u16) -> Option<[u8; 16]>;

    /// Adds a record of spent counters to the current batch, and makes that wait for a sync.
    /// None of its messages may reach a subscriber before. It comes back through
    /// [`restore`](super::Gateway::restore).
    fn store_spent(&mut self, key: SpentKey, value: SpentValue);

    /// Whether the node may publish without logging in.
    fn allows_anonymous(&mut self, node: u16) -> bool;

    /// Adds a publish to the current batch, or refuses it and reports why.
    fn admit(&mut self, frame: Frame, publish: Publish, in_session: bool) -> Code;

    /// The same for a publish whose sender has said how many seconds it has left.
    fn admit_expiring(
        &mut self,
        frame: Frame,
        publish: Publish,
        in_session: bool,
        _left_s: u32,
    ) -> Code {
        self.admit(frame, publish, in_session)
    }

    /// The largest long message to take.
    fn max_body_bytes(&mut self) -> usize {
        pith_wire::long::MAX_BODY
    }

    /// Whether deliveries wait that the node's session has not been given yet. A sleeping
    /// device's PONG waits for them.
    fn has_deliveries(&mut self, _node: u16) -> bool {
        false
    }

    /// The same as `admit` for all the readings of one frame, or none. They are numbered from its number.
    fn admit_all(
        &mut self,
        frame: Frame,
        batch: Publish,
        readings: &Readings,
        in_session: bool,
    ) -> Code;

    /// Starts a login, which ends in [`finish_login`](super::Gateway::finish_login).
    /// A node has one login or request under way at a time.
    fn login(&mut self, node: u16, peer: P, connect: Connect);

    /// Starts to take a node's records from whichever gateway has them, which ends in
    /// [`finish_fetch`](super::Gateway::finish_fetch). If that is this one, they are leaving, and
    /// must have left first. Only a gateway that is [taking turns](super::Gateway::taking_turns) asks.
    fn fetch(&mut self, _node: u16, _for_frame: Option<Sealed>) {}

    /// Starts a request, which ends in [`finish_request`](super::Gateway::finish_request).
    fn request(&mut self, node: u16, request: Request);

    /// The device has answered a delivery. After [`Progress::Received`] the PUBREL leaves with
    /// the next transmission, so [`pause`](super::Gateway::pause) until that step is stored.
    fn progress(&mut self, node: u16, seq: u16, progress: Progress);

    /// A delivery that got [`SendError::Busy`](crate::SendError::Busy) may fit now.
    fn wants_deliveries(&mut self, node: u16);

    /// The node has no session any more. Its unanswered deliveries are the host's to keep.
    fn session_ended(&mut self, node: u16);

    /// This many QoS 0 deliveries were still queued when their session ended.
    fn dropped(&mut self, deliveries: usize);

    /// Reports input that went no further. `bytes` is `None` where they may hold a password.
    fn reject(&mut self, node: Option<u16>, fault: Fault, bytes: Option<&[u8]>);
}

#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    Subscribe(Subscriptions<'a>),
    Unsubscribe(Filters<'a>),
}

/// A login that succeeded.
#[derive(Clone, Copy, Debug)]
pub struct Login {
    pub session_present: bool,
    /// Only an anonymous session follows its node to a new address.
    pub anonymous: bool,
}

/// How far a QoS 1 or 2 delivery has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// PUBACK.
    Acknowledged,
    /// PUBREC.
    Received,
    /// PUBCOMP.
    Completed,
    /// The device refused a delivery of this QoS for good.
    Refused(QoS),
    /// It expired unanswered, and is repeated no more. This may be at QoS 0.
    Expired,
    /// It is long, and the link carries its head but not its fragments.
    Cancelled,
}

/// Why the gateway's end itself refused input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Wire(pith_wire::Error),
    /// A frame that only a gateway sends.
    Misdirected,
    NoNode,
    NoSession,
    Replay,
    BehindRefusal,
    TooManyRecords,
    TooManyHeld,
    NoRecords,
    TooManyBodies,
    BodyTooLarge {
        limit: usize,
    },
    WrongDigest,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Wire(error) => return error.fmt(f),
            Self::Misdirected => "only a gateway sends CONNACK, SUBACK and UNSUBACK",
            Self::NoNode => "a session needs a node from 1 to 65535",
            Self::NoSession => "the node has no session at this address, and must send CONNECT",
            Self::Replay => "the sealed frame is a copy or too late; a device that has lost its counter needs a new key",
            Self::BehindRefusal => "an earlier publish met a quota, and this one must be repeated after it",
            Self::TooManyRecords => "too many publishes lie within the duplicate or idempotency window; send fewer, shorten the window, or use TCP",
            Self::TooManyBodies => "the long messages that are being received take 256 MiB already",
            Self::BodyTooLarge { limit } => return write!(f, "the long message is over the limit of {limit} bytes"),
            Self::WrongDigest => "the long message came twice with another CRC-32 than its head states",
            Self::TooManyHeld => "too many frames came before the CONNACK, the SUBACK or, in a cluster, the node's records; wait for an answer",
            Self::NoRecords => "the node's records could not be had from the cluster, so a repeat could not be told",
        })
    }
}
