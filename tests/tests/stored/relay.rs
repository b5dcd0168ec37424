//! A UDP relay on loopback that can lose everything in either direction.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use pith_tests::prelude::*;

#[derive(Default)]
pub struct Way {
    is_cut: AtomicBool,
    bytes: AtomicUsize,
}

impl Way {
    pub fn cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, SeqCst);
    }

    /// All that was sent this way, lost or not.
    pub fn bytes(&self) -> usize {
        self.bytes.load(SeqCst)
    }
}

pub struct Relay {
    pub url: String,
    pub up: Arc<Way>,
    pub down: Arc<Way>,
}

impl Relay {
    /// It serves the device that spoke last, and ends once it is dropped.
    pub fn to(gateway: SocketAddr) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket
            .set_read_timeout(Some(Duration::from_millis(100)))
            .unwrap();
        let url = format!("udp://{}", socket.local_addr().unwrap());
        let (up, down) = (Arc::<Way>::default(), Arc::<Way>::default());
        let relay = Self {
            url,
            up: up.clone(),
            down: down.clone(),
        };
        thread::spawn(move || {
            let (mut device, mut buffer) = (None, vec![0; 1 << 16]);
            while Arc::strong_count(&up) > 1 {
                let Ok((length, from)) = socket.recv_from(&mut buffer) else {
                    continue;
                };
                let (way, to) = if from == gateway {
                    (&down, device)
                } else {
                    device = Some(from);
                    (&up, Some(gateway))
                };
                if let (Some(to), false) = (to, way.is_cut.load(SeqCst)) {
                    socket.send_to(&buffer[..length], to).unwrap();
                }
                way.bytes.fetch_add(length, SeqCst);
            }
        });
        relay
    }
}
