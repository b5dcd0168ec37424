//! Compact frames on a serial line, for the gateway's serial transport and the command-line tools.
//!
//! Each frame is COBS-encoded and ends in a zero, so that a reader finds the next frame after
//! noise. Nothing here does I/O.

use pith_wire::{Datagram, Error, Frame, PREFIX};

/// Why the bytes between two zeros give no frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("some bytes are not COBS; if all are so, check the baud rate")]
    Cobs,
    #[error("a frame is larger than the {limit} bytes that fit")]
    TooLong { limit: usize },
    #[error("the bytes between two zeros must be one frame, without a length prefix")]
    NotAlone,
}

/// Appends frames as they go on the line: one by one, and without length prefixes.
pub fn wrap(frames: &[u8], out: &mut Vec<u8>) {
    for frame in Datagram::new(frames).flatten() {
        let start = out.len();
        out.resize(start + cobs::max_encoding_length(frame.as_bytes().len()), 0);
        let len = cobs::encode(frame.as_bytes(), &mut out[start..]);
        out.truncate(start + len);
        out.push(0);
    }
}

/// Finds the frames in what a port gives, split anywhere.
#[derive(Debug)]
pub struct Reader {
    limit: usize,
    /// The bytes since the last zero.
    encoded: Vec<u8>,
    /// The bytes since the last zero were too many. That is reported, and the rest are skipped.
    is_skipping: bool,
}

impl Reader {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            encoded: Vec::new(),
            is_skipping: false,
        }
    }

    /// Gives each frame that `bytes` complete. Its CRC or tag is still to be checked.
    pub fn feed(&mut self, bytes: &[u8], mut take: impl FnMut(Result<&[u8], Fault>)) {
        // Some encoders add an empty block behind a full last one.
        let longest = cobs::max_encoding_length(self.limit) + 1;
        for piece in bytes.split_inclusive(|&byte| byte == 0) {
            let before_zero = piece.strip_suffix(&[0]);
            if !self.is_skipping {
                self.encoded.extend(before_zero.unwrap_or(piece));
            }
            if self.encoded.len() > longest {
                take(Err(Fault::TooLong { limit: self.limit }));
                self.encoded.clear();
                self.is_skipping = true;
            }
            if before_zero.is_some() {
                if !self.encoded.is_empty() {
                    take(self.decode());
                }
                self.encoded.clear();
                self.is_skipping = false;
            }
        }
    }

    fn decode(&mut self) -> Result<&[u8], Fault> {
        let len = cobs::decode_in_place(&mut self.encoded).map_err(|_| Fault::Cobs)?;
        let frame = &self.encoded[..len];
        // What is left of a damaged frame may start with a valid frame that was only its payload.
        let is_followed = matches!(Frame::parse(frame), Err(Error::Trailing(_)));
        match frame {
            [] => Err(Fault::Cobs),
            _ if len > self.limit => Err(Fault::TooLong { limit: self.limit }),
            [first, ..] if is_followed || *first == PREFIX => Err(Fault::NotAlone),
            _ => Ok(frame),
        }
    }
}
