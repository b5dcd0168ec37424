//! Messages that their receiver has refused. They are set aside in the store, so that they block
//! nothing behind them, and are tried again in rounds.
//!
//! A bridge has one [`Aside`] list for what the other broker refuses. Each bridge, and the tiers,
//! also have an [`Inbox`] for what this gateway refuses.

mod inbox;
mod list;
mod record;
mod rounds;

pub use self::{inbox::*, list::*, record::*, rounds::Queue};
