//! What a plugin of the Pith gateway implements, and what it may call.
//!
//! A plugin reaches the gateway through a [`Context`], and depends on neither the broker, the
//! store nor the cluster. Messages come in through a [`Publisher`], and go out from a [`Session`]
//! into an [`Outbox`]. The [`Log`] has history, [`State`] what must outlive a restart, and the
//! [`Coordinator`] what gateways must agree on.

mod context;
mod coordinator;
mod decoder;
mod ingest;
mod leased;
mod limits;
mod log;
mod message;
mod node;
mod outbox;
mod properties;
mod refusal;
mod session;
mod state;

pub use self::{
    context::*, coordinator::*, decoder::*, ingest::*, leased::*, limits::*, log::*, message::*,
    node::*, outbox::*, properties::*, refusal::*, session::*, state::*,
};
