//! Ownership and shared state among gateways.
//!
//! A gateway on its own has a coordinator too, in which it is the only member, every lease is
//! free and every question comes back to itself. So a plugin is written once for both cases.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;

use crate::{Pending, Space};

/// Names one run of one gateway.
pub type GatewayId = u64;

/// Is given each name in a space with its value, and then each change; `None` for a deletion.
/// It may be given a value that it has already, or the deletion of a name that it never had.
pub type Mirror = Box<dyn FnMut(Bytes, Option<Bytes>) + Send>;

/// Is given the request of a gateway that wants a lease, perhaps many times. It says whether the
/// holder will drop the lease soon, and must not block.
pub type OnHandoverRequest = Box<dyn Fn(&[u8]) -> bool + Send + Sync>;

/// Answers another gateway's question.
pub type Answerer = Box<dyn Fn(Bytes) -> Pending<'static, Bytes> + Send + Sync>;

/// A name that one gateway at a time holds. Dropping the lease frees the name once all that this
/// gateway has written so far is stored. So does the gateway's death.
pub type Lease = Box<dyn Send + Sync>;

/// In a cluster that is out of reach, the calls that wait give up after some seconds.
pub trait Coordinator: Send + Sync {
    fn id(&self) -> GatewayId;

    /// The id that answers show to users. `None` if there can never be another gateway.
    fn shown_id(&self) -> Option<GatewayId> {
        Some(self.id())
    }

    /// Whether gateways of other versions may write the state. If not, a record that cannot be
    /// read is a damaged one.
    fn may_mix_versions(&self) -> bool {
        true
    }

    /// Whether this gateway's configuration is the only one that uses the store. Only then is a
    /// link that it lacks known to be removed.
    fn has_sole_configuration(&self) -> bool {
        false
    }

    /// How long a stored session may be at no gateway, while it moves from one to another.
    fn longest_session_move(&self) -> Duration {
        Duration::from_secs(60)
    }

    /// The gateways that are alive, in order.
    fn gateways(&self) -> watch::Receiver<Vec<GatewayId>>;

    /// Whether this gateway is the one that tidies up. For moments, two or none may think so.
    fn is_leader(&self) -> bool {
        self.gateways().borrow().first() == Some(&self.id())
    }

    /// False as soon as this gateway's leases are in doubt, and so before another can take one.
    fn is_ready(&self) -> bool;

    /// Takes the lease on a name. With a `handover_request`, a holder is asked for the lease and
    /// a dead holder is waited out. `None` if the holder keeps it.
    fn acquire(
        &self,
        name: Bytes,
        handover_request: Option<Bytes>,
        on_handover_request: OnHandoverRequest,
    ) -> Pending<'_, Option<Lease>>;

    /// Takes one lease on all names that start with `prefix`, which spares a plugin with many
    /// names a lease for each. `None` wherever another gateway may come to want one of them.
    fn acquire_range(&self, prefix: &[u8]) -> Option<Lease>;

    /// Resolves once `mirror` has all of the space. A space has one mirror.
    fn mirror(&self, space: Space, mirror: Mirror) -> Pending<'_, ()>;

    /// Resolves once this gateway's mirror has all that was stored before the call.
    fn refresh(&self, space: Space) -> Pending<'_, ()>;

    /// Like [`Self::refresh`], for this gateway and every other that answers in time.
    fn spread(&self, space: Space) -> Pending<'_, ()>;

    /// Sets what this gateway answers on a subject, which is a word of lower-case letters.
    fn answer(&self, subject: &'static str, answerer: Answerer);

    /// Asks a gateway once. It may be this one.
    fn ask(&self, gateway: GatewayId, subject: &'static str, question: Bytes)
    -> Pending<'_, Bytes>;
}
