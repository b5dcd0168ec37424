//! A UDP relay on loopback, which records what passes it and can lose datagrams.

use std::net::{SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// One direction of a [`Relay`].
#[derive(Default)]
pub struct Way {
    is_cut: AtomicBool,
    loses_one_in: AtomicUsize,
    datagrams: Mutex<Vec<Vec<u8>>>,
}

impl Way {
    pub fn cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, SeqCst);
    }

    /// Loses the second datagram of every `period`.
    pub fn lose_one_in(&self, period: usize) {
        self.loses_one_in.store(period, SeqCst);
    }

    /// All that was sent this way, lost or not.
    pub fn datagrams(&self) -> Vec<Vec<u8>> {
        self.datagrams.lock().unwrap().clone()
    }

    pub fn bytes(&self) -> usize {
        self.datagrams.lock().unwrap().iter().map(Vec::len).sum()
    }

    /// Records a datagram, and says whether it gets through.
    fn passes(&self, datagram: &[u8]) -> bool {
        let mut datagrams = self.datagrams.lock().unwrap();
        datagrams.push(datagram.into());
        let place = datagrams.len().checked_rem(self.loses_one_in.load(SeqCst));
        !self.is_cut.load(SeqCst) && place != Some(2)
    }
}

/// Passes datagrams between a gateway and whichever device spoke last, until it is dropped.
pub struct Relay {
    pub url: String,
    pub up: Way,
    pub down: Way,
    socket: UdpSocket,
    device: Mutex<Option<SocketAddr>>,
}

impl Relay {
    pub fn to(gateway: SocketAddr) -> Arc<Self> {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let patience = Duration::from_millis(100);
        socket.set_read_timeout(Some(patience)).unwrap();
        let relay = Arc::new(Self {
            url: format!("udp://{}", socket.local_addr().unwrap()),
            up: Way::default(),
            down: Way::default(),
            socket,
            device: Mutex::default(),
        });
        let (weak, mut buffer) = (Arc::downgrade(&relay), vec![0; 1 << 16]);
        thread::spawn(move || {
            while let Some(relay) = weak.upgrade() {
                if let Ok((length, from)) = relay.socket.recv_from(&mut buffer) {
                    relay.pass(&buffer[..length], from, gateway);
                }
            }
        });
        relay
    }

    /// Sends a datagram to the device, as if from the gateway.
    pub fn send_down(&self, datagram: &[u8]) {
        let device = self.device.lock().unwrap().expect("a device has spoken");
        self.socket.send_to(datagram, device).unwrap();
    }

    fn pass(&self, datagram: &[u8], from: SocketAddr, gateway: SocketAddr) {
        if from != gateway {
            *self.device.lock().unwrap() = Some(from);
            if self.up.passes(datagram) {
                self.socket.send_to(datagram, gateway).unwrap();
            }
        } else if self.down.passes(datagram) {
            self.send_down(datagram);
        }
    }
}
