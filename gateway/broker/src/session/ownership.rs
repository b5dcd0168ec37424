//! Which gateway has a session in its memory. The broker chooses one implementation at its start,
//! and the manager asks it for any session that is not in the registry.

use futures_util::future::BoxFuture;
use pith_access::Identity;
use pith_plugin::{Lease, Pending, SessionKey};

use crate::settings::StartError;

pub(crate) trait Ownership: Send + Sync {
    /// Loads the sessions that this gateway has from its start.
    fn restore(&self) -> BoxFuture<'_, Result<(), StartError>>;

    /// Brings a session here for a client that has come for it. This is cancel-safe.
    fn fetch(&self, key: &SessionKey, client: &Identity) -> Pending<'static, Fetched>;

    /// Loads this gateway's share of the stored sessions that no gateway has.
    fn adopt_strays(&self) -> Pending<'_, ()>;

    /// Whether a client must wait until its will is stored, even if its session is not durable.
    /// That is so where another gateway would publish the will after this one's death.
    fn syncs_wills(&self) -> bool;
}

pub(crate) enum Fetched {
    /// The session is in the registry now.
    Loaded,
    /// Nothing is stored under this key, and the session may be made here under this lease.
    New(Lease),
    /// Another gateway keeps the session, because it is another user's.
    Kept,
}
