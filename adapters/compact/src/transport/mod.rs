//! The ways in. Each is one module behind [`Transport`], and needs nothing but an [`Ingress`].

mod posts;
mod serial;
mod tcp;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use pith_link::Millis;
use pith_plugin::{Context, frames_received};
pub use posts::{Post, PostError, Posts};
pub use serial::Serial;
pub use tcp::Tcp;
use tokio::net::UdpSocket;

use crate::connection::{Connection, ConnectionOptions};
use crate::input::{Inbox, Input};
use crate::{Config, FrameLimit};

/// A way in that carries compact frames. It opens a [`Connection`] for each of its own, and only
/// moves bytes.
pub trait Transport {
    /// Serves until [`Ingress::stopped`], and then has a second to finish.
    fn serve(self, ingress: Ingress) -> impl Future<Output = ()> + Send + 'static;
}

/// A transport's way into one network of the gateway.
#[derive(Clone)]
pub struct Ingress {
    context: Context,
    inbox: Inbox,
    networks: Arc<BTreeMap<u16, Inbox>>,
    connections: Arc<AtomicU64>,
    idempotency_window_ms: Millis,
}

impl Ingress {
    pub(crate) fn new(context: Context, networks: BTreeMap<u16, Inbox>, config: &Config) -> Self {
        Self {
            context,
            inbox: networks[&0].clone(),
            networks: Arc::new(networks),
            connections: Arc::default(),
            idempotency_window_ms: Millis::from(config.idempotency_window_s.get()) * 1000,
        }
    }

    /// `None` for a network that the configuration does not name.
    pub fn of_network(&self, network: u16) -> Option<Self> {
        Some(Self {
            inbox: self.networks.get(&network)?.clone(),
            ..self.clone()
        })
    }

    pub(crate) fn hand_over(&self, socket: UdpSocket, max_frame: FrameLimit) {
        self.inbox.send(Input::Bound(socket, max_frame)).ok();
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn open(&self, options: ConnectionOptions) -> Connection {
        let number = self.connections.fetch_add(1, Ordering::Relaxed);
        Connection::open(number, options, self.inbox.clone(), self.context.budget())
    }

    pub async fn stopped(&self) {
        self.inbox.closed().await;
    }

    pub fn has_stopped(&self) -> bool {
        self.inbox.is_closed()
    }
}
