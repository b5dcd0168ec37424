//! The plugin for `[tier]`, which joins Pith gateways into one network of parents and children.
//!
//! `greet` makes a `link`, which passes frames between the `codec` and the `router`. The router
//! takes messages from the `backlogs` through its `host`, and hands those that have reached this
//! gateway to `arrivals`. `interests` tells it what subscribers here want.

mod admission;
mod arrivals;
mod backlogs;
mod codec;
pub mod config;
mod frame;
mod greet;
mod heartbeat;
mod host;
mod interests;
mod link;
mod plugin;
mod router;
mod saved;
mod shared;

pub use self::{interests::carry_over, plugin::TiersPlugin};
