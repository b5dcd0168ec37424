//! The Rust device library: as `pith schema generate` writes it, and against the real gateway.

mod generated;
mod layouts;
mod links;
mod live;
mod unreadable;
// `generated` checks that this is what the generator writes today.
#[allow(dead_code)]
#[path = "../../../adapters/device-rs/examples/room/messages.rs"]
#[rustfmt::skip]
mod messages;
mod ports;
mod rig;
mod support;
mod values;
mod vectors;
mod weak;
