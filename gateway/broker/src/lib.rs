//! Admission, matching, sessions and delivery, for every protocol.
//!
//! A front hands what it reads to a [`Publisher`], and takes what it must write from a
//! [`Session`]. In between, a batch passes `admit`, `route`, `table`, the store, `engine` and
//! `fanout`. In a `cluster`, `table` comes after the store.
//!
//! Locks are taken in this order, and none is held across an `await`: the session registry,
//! the table, a session, a worker's audience, the retained messages.

mod admit;
mod broker;
mod cluster;
mod engine;
mod entry;
mod envelope;
mod extras;
mod fanout;
mod history;
mod limits;
mod log;
mod message;
mod meters;
mod node_states;
mod outcomes;
mod publications;
mod publisher;
mod refusal;
mod render;
mod retained;
mod route;
mod schemas;
mod services;
mod session;
mod table;
mod topics;
mod wills;

pub use admit::{Admitted, Publish};
pub use broker::{Broker, Settings, Setup, StartError};
pub use cluster::runs_of;
pub use envelope::Envelope;
pub use extras::{Extras, Visibility};
pub use limits::{ConnectionSlot, Limit, Limits, RateLimiter};
pub use message::Origin;
pub use meters::Dropped;
pub use node_states::NodeState;
pub use outcomes::{Ticket, Verdict};
pub use pith_plugin::{component, user_properties, write_user_property};
pub use publisher::{Publisher, Receipt};
pub use refusal::{Reason, Refusal, Reject, Reported};
pub use schemas::SchemaError;
pub use session::{
    Answer, Delivery, DisconnectReason, NEVER_EXPIRES, Open, Outbox, Overlap, RetainHandling,
    Session, SessionInfo, SessionKey, Subscribe, Subscribed, Taken, Will,
};
pub use table::Interest;
pub use topics::{History, PRIORITIES, Priority, Topics};
