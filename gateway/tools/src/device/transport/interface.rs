//! What the client needs of a link to the gateway, which each of the other files here provides.

use std::io::{self, ErrorKind};
use std::time::Duration;

/// Holds any datagram, and any frame.
pub const READ_BYTES: usize = 1 << 16;

pub enum Arrival<'a> {
    Datagram(&'a [u8]),
    Frame(pith_wire::Frame<'a>),
}

/// An open link. After an error it is dropped, and another is opened.
pub trait Transport: Send {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()>;

    /// Waits up to `wait`, which may be zero, for one read, and hands over what it brought.
    fn receive(&mut self, wait: Duration, take: &mut dyn FnMut(Arrival)) -> io::Result<()>;
}

/// `None` for a read that only found nothing to read.
pub fn unless_idle(read: io::Result<usize>) -> io::Result<Option<usize>> {
    use ErrorKind::{Interrupted, TimedOut, WouldBlock};
    match read {
        Err(error) if matches!(error.kind(), WouldBlock | TimedOut | Interrupted) => Ok(None),
        read => read.map(Some),
    }
}
