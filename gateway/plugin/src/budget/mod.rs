//! The memory budget: one account, under `limits.memory_bytes`, of all that clients can make the
//! gateway hold.
//!
//! Whoever holds memory for a client keeps a [`Reservation`] beside it. What lasts, such as a
//! subscription, is refused when its share is full. What passes, such as a packet, waits for room,
//! and [`Budget::keep`] makes that room by shedding the [`Holder`]s that hold most.

mod account;
mod buffers;
mod shedding;

pub use self::{account::*, buffers::*, shedding::*};
