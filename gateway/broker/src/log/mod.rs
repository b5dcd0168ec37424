//! The log: the step between admission and the dispatcher, which stores messages and has the
//! routes table match them.
//!
//! Publishers, sessions and readers of history use the [`Log`] trait, and never ask which
//! implementation they have. The `local` log of a single gateway knows every subscription, so it
//! matches a message as it takes it, and stores the matched routes with it. A gateway of a
//! `cluster` knows only its own subscriptions, so that log stores first, and each gateway matches
//! what it reads back.

mod batch;
pub(crate) mod cluster;
pub(crate) mod history;
mod interface;
pub(crate) mod local;

pub(crate) use self::{
    batch::{Batch, Reach},
    interface::*,
};
