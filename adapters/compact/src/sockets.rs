//! A network's UDP sockets. The dispatcher reads and writes them itself, so that a datagram crosses
//! no channel.

use std::future::poll_fn;
use std::task::Poll;

use socket2::SockRef;
use tokio::net::UdpSocket;

use crate::FrameLimit;
use crate::peer::Remote;

#[derive(Default)]
pub(crate) struct Sockets(Vec<(UdpSocket, FrameLimit)>);

impl Sockets {
    pub fn add(&mut self, socket: UdpSocket, max_frame: FrameLimit) {
        self.0.push((socket, max_frame));
    }

    pub fn count(&self) -> u16 {
        self.0.len() as u16
    }

    pub async fn readable(&self) {
        poll_fn(|cx| {
            let mut sockets = self.0.iter();
            match sockets.any(|(socket, _)| socket.poll_recv_ready(cx).is_ready()) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
    }

    /// The length of a socket's next datagram, if it has one now.
    #[inline]
    pub fn receive(&self, socket: u16, datagram: &mut [u8]) -> Option<(usize, Remote)> {
        let (own, max_frame) = &self.0[usize::from(socket)];
        let (len, address) = own.try_recv_from(datagram).ok()?;
        let remote = Remote {
            address,
            socket,
            max_frame: max_frame.get(),
        };
        Some((len, remote))
    }

    /// Returns whether the operating system took the datagram.
    pub fn send(&self, to: Remote, bytes: &[u8]) -> bool {
        let (socket, _) = &self.0[usize::from(to.socket)];
        (SockRef::from(socket).send_to(bytes, &to.address.into())).is_ok()
    }
}
