//! Joins the packets that one sender splits over datagrams, as a serial-to-UDP radio does.

use std::mem;

use crate::packet::Envelope;
use crate::{Dialect, Error};

/// The end of one sender's last datagram. This tail is always less than a packet, so under 280 bytes.
#[derive(Debug, Default)]
pub struct Stream {
    tail: Vec<u8>,
    /// The tail came after noise, so a packet may start anywhere in it, or nowhere.
    is_noise: bool,
}

impl Stream {
    /// Whether the sender's last datagram ended with a whole packet.
    pub fn is_empty(&self) -> bool {
        self.tail.is_empty()
    }

    /// Takes the sender's next datagram, and fills `whole` with what is now ready for
    /// [`Dialect::packets`]. The error tells of earlier bytes that will never make a packet.
    pub fn push(
        &mut self,
        dialect: &Dialect,
        datagram: &[u8],
        whole: &mut Vec<u8>,
    ) -> Option<Error> {
        let held = self.tail.len();
        whole.clear();
        whole.extend_from_slice(&self.tail);
        whole.extend_from_slice(datagram);
        let mut error = None;
        if self.is_noise {
            let (start, is_sound) = resume(dialect, whole);
            whole.drain(..start);
            error = (start > held).then(|| Error::Noise(start - held));
            if !is_sound {
                self.tail = mem::take(whole);
                self.is_noise = !self.tail.is_empty();
                return error;
            }
        } else if held > 0 && !continues(dialect, whole, datagram) {
            error = self.end();
            whole.drain(..held);
        }
        let (ready, is_noise) = split(dialect, whole);
        self.tail = whole.split_off(ready);
        self.is_noise = is_noise && !self.tail.is_empty();
        error
    }

    /// Gives up waiting for the rest of a packet, and returns the error that it amounts to.
    pub fn end(&mut self) -> Option<Error> {
        let Self { tail, is_noise } = mem::take(self);
        match is_noise {
            true => Some(Error::Noise(tail.len())),
            false => Envelope::at_start_of(&tail)?.err(),
        }
    }
}

fn is_sound(dialect: &Dialect, bytes: &[u8]) -> bool {
    Envelope::at_start_of(bytes).is_some_and(|it| it.is_ok_and(|it| dialect.open(&it).is_ok()))
}

/// Whether `datagram` carries on the packet that `joined` starts with. UDP may have lost the rest.
fn continues(dialect: &Dialect, joined: &[u8], datagram: &[u8]) -> bool {
    match Envelope::at_start_of(joined).map(|envelope| dialect.open(&envelope?)) {
        Some(Ok(packet)) if !packet.header.signed => true,
        Some(Err(Error::Crc { .. })) => false,
        // No checksum covers a signature, an unknown message, or a packet that is still cut.
        _ => !is_sound(dialect, datagram),
    }
}

/// How many bytes need nothing more to be read, and whether the rest follows noise.
fn split(dialect: &Dialect, bytes: &[u8]) -> (usize, bool) {
    let mut at = 0;
    while at < bytes.len() {
        match Envelope::at_start_of(&bytes[at..]) {
            Some(Ok(envelope)) => at += envelope.bytes.len(),
            Some(Err(_)) => break,
            None => match resume(dialect, &bytes[at..]) {
                (start, true) => at += start,
                (start, false) => return (at + start, true),
            },
        }
    }
    (at, false)
}

/// Where to read on after noise: at the first sound packet (with `true`), or else at the first
/// byte that may start an unfinished packet.
fn resume(dialect: &Dialect, bytes: &[u8]) -> (usize, bool) {
    let is_cut =
        |&start: &usize| Envelope::at_start_of(&bytes[start..]).is_some_and(|it| it.is_err());
    match (0..bytes.len()).find(|&start| is_sound(dialect, &bytes[start..])) {
        Some(start) => (start, true),
        None => ((0..bytes.len()).find(is_cut).unwrap_or(bytes.len()), false),
    }
}
