//! SendQueue frames into bytes and back, as `adapters/TIERS.md` describes. Both ends of a
//! connection keep the same tables, so that a name, a topic, a definition, a filter or a whole
//! message crosses once.
//!
//! The fuzz tests take this folder and `frame.rs` by path, so it uses nothing else of the crate.

mod decode;
mod encode;
mod format;
mod hello;
#[cfg(test)]
mod tests;

pub use self::{
    decode::Decoder,
    encode::Encoder,
    hello::{Greeting, Hello},
};
