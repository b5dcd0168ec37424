//! The gateway's front for the compact protocol.
//!
//! One task, the `hub`, owns the protocol's state for all nodes of a network, since a node may use
//! any transport. It reads datagrams itself, and every other way in is a `transport`, which
//! only moves bytes over a line (`stream`).
//! `host` turns the protocol's calls into the broker's, and `delivery` goes the
//! other way. Whatever is slow, such as a login or a sync, comes back to the hub as an input.
//! In a cluster, `tenancy` moves each node's `records` to the gateway that hears it.

mod admit;
mod config;
mod delivery;
mod host;
mod hub;
mod listen;
mod login;
mod peer;
mod records;
mod savings;
mod sockets;
mod status;
mod stream;
mod tenancy;
mod transport;
mod vouch;

pub use config::{Config, FrameLimit, ListenerConfig, SerialConfig};
pub use listen::{Front, StartError, start};
pub use stream::{Closed, Line, Terms, Wrap};
pub use transport::{Gate, Post, PostError, Posts, Serial, Tcp, Transport, frames_received};
