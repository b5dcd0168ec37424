//! The MQTT adapter of the gateway: 3.1, 3.1.1 and 5.0, over TCP, TLS and WebSocket.
//!
//! `listener` accepts, `handshake` answers CONNECT, and `connection` moves the bytes from then
//! on: `inbound` and `subscribing` act on what the client sends, and `outbound` writes its deliveries.

pub mod codec;
mod connection;
mod end;
mod handshake;
mod inbound;
mod listener;
mod outbound;
mod replies;
mod stream;
mod subscribing;
mod websocket;

use std::time::Duration;

pub use listener::Listener;
use tokio::sync::watch;

/// How many QoS 1 and 2 publishes an MQTT 5 client may have unanswered.
const RECEIVE_MAXIMUM: u16 = 1024;
/// How many topic aliases there may be in each direction.
const TOPIC_ALIASES: u16 = 64;

/// What applies to every MQTT listener.
#[derive(Debug, Clone)]
pub struct Options {
    /// Imposed on MQTT 5 clients; earlier versions have no way to be told.
    pub max_keep_alive_s: Option<u16>,
    /// For the TLS and WebSocket handshakes and CONNECT together.
    pub connect_timeout: Duration,
    /// The web pages, or `*`, that may use WebSocket without a login.
    pub origins: Vec<String>,
    /// The gateway's own host names, which a reload replaces.
    pub hosts: watch::Receiver<Vec<String>>,
}
