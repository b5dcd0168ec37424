//! What the two kinds of link to other brokers share. `pith-bridge` and `pith-tiers` build on it,
//! and the console shows its [`Statuses`].
//!
//! Messages wait for a link in a [`backlog`] in the log. A [`Wire`] holds the rate cap, and a
//! [`Window`] keeps so little in flight that an alarm need not queue. A message that its receiver
//! refuses is set [`aside`], so that it blocks nothing behind it.

pub mod aside;
pub mod backlog;
mod backoff;
pub mod dial;
mod site;
mod status;
pub mod stored;
mod window;
mod wire;

pub use self::{backoff::*, site::*, status::*, window::*, wire::*};
