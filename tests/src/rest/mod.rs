//! A user of the REST API: its requests, its event streams, and the callbacks that it receives.

mod caller;
mod events;
mod receiver;

pub use caller::{Answer, Caller, counting, payloads};
pub use events::Events;
pub use receiver::{Call, Receiver};
