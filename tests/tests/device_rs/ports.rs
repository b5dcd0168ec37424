//! Ways from a device to the real gateway.

use std::os::fd::OwnedFd;

use pith_device::Transport;
use pith_tests::prelude::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub fn dial(gateway: &Gateway, transport: Transport) -> File {
    if transport == Transport::Stream {
        return OwnedFd::from(TcpStream::connect(gateway.compact()).unwrap()).into();
    }
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(gateway.compact()).unwrap();
    OwnedFd::from(socket).into()
}

/// What arrives within 2 ms.
pub fn read_briefly(port: &mut File) -> Option<Vec<u8>> {
    let wait = Timespec {
        tv_sec: 0,
        tv_nsec: 2_000_000,
    };
    (poll(&mut [PollFd::new(port, PollFlags::IN)], Some(&wait)) == Ok(1)).then(|| {
        let mut bytes = [0; 2048];
        let len = port.read(&mut bytes).unwrap();
        bytes[..len].to_vec()
    })
}

/// Gives the device's key. `entry` is a node and its flags.
pub fn add_device(gateway: &Gateway, entry: &str) -> &'static str {
    gateway
        .must(&format!("device add {entry} --data data"))
        .leak()
}
