//! The exit statuses and the words in which both of `pith pub`'s senders report.

/// Some rows were left out or refused.
pub const INCOMPLETE: u8 = 3;
/// Some messages still wait in the store.
pub const STILL_WAITING: u8 = 4;
/// Some messages have neither failed nor been confirmed.
pub const EXPIRED: u8 = 5;

pub const GIVEN_UP: &str = "the link does not carry its fragments";
