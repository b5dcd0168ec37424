//! The short, batch and sealed forms, between `pith pub` or `pith sub` and the real gateway.

mod batches;
mod bytes;
mod decode;
mod sealed;
mod support;
