//! The one message type that every source becomes, and the forms that it takes.
//!
//! `stored` has a message's bytes in the log, `extras` what only some messages carry, and `entry`
//! a batch on its way to subscribers. `arrival` says when a message came.

pub(crate) mod arrival;
pub(crate) mod entry;
mod extras;
mod stored;

pub(crate) use self::{
    arrival::Now,
    entry::{Entry, Match},
    extras::*,
    stored::*,
};
