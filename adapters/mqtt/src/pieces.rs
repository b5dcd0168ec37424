//! Cuts a client's WebSocket messages into small ones, before the WebSocket library sees them.
//!
//! The library holds a whole message before it gives any of it, and keeps that buffer. MQTT is a
//! byte stream, in which the borders of messages mean nothing. With the cuts, a long packet
//! arrives as it does over TCP, where the memory budget and the stall deadline cover it.

use std::{
    io::{self, Cursor},
    pin::Pin,
    task::{Context, Poll, ready},
};

use pith_plugin::Transport;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::protocol::frame::{
    FrameHeader,
    coding::{Data, OpCode},
};

pub const PIECE_BYTES: usize = 4 << 10;
const MOST_HEADER_BYTES: usize = 14;

pub struct Pieces {
    transport: Box<dyn Transport>,
    /// False during the HTTP handshake, whose bytes pass unchanged.
    pub is_cutting: bool,
    /// What has come of a header, or of a control frame.
    partial: Vec<u8>,
    /// The data frame that is being read, and how many of its bytes are still to come.
    frame: Option<(FrameHeader, u64)>,
    /// The last data frame was not the final one of its message.
    is_fragmented: bool,
    /// Whole frames for the library.
    cut: Cursor<Vec<u8>>,
}

impl Pieces {
    pub fn new(transport: Box<dyn Transport>) -> Self {
        Self {
            transport,
            is_cutting: false,
            partial: Vec::new(),
            frame: None,
            is_fragmented: false,
            cut: Cursor::default(),
        }
    }

    /// Turns the next bytes from the client into whole frames.
    fn cut(&mut self, read: &[u8]) -> io::Result<Vec<u8>> {
        let input = [&std::mem::take(&mut self.partial), read].concat();
        let (mut rest, mut frames) = (&input[..], Vec::new());
        while !rest.is_empty() {
            if let Some((header, left)) = &mut self.frame {
                let piece;
                (piece, rest) =
                    rest.split_at(rest.len().min((*left).min(PIECE_BYTES as u64) as usize));
                (header.format(piece.len() as u64, &mut frames)).map_err(io::Error::other)?;
                frames.extend_from_slice(piece);
                (header.mask.iter_mut()).for_each(|mask| mask.rotate_left(piece.len() % 4));
                *left -= piece.len() as u64;
                self.frame.take_if(|(_, left)| *left == 0);
                continue;
            }
            let mut cursor = Cursor::new(rest);
            let Some((header, length)) =
                FrameHeader::parse(&mut cursor).map_err(io::Error::other)?
            else {
                break;
            };
            let header_bytes = cursor.position() as usize;
            if let (OpCode::Control(_), ..=125) = (header.opcode, length) {
                let Some(frame) = rest.split_off(..header_bytes + length as usize) else {
                    break;
                };
                frames.extend_from_slice(frame);
            } else {
                self.begin(header, length)?;
                rest = &rest[header_bytes..];
            }
        }
        self.partial = rest.to_vec();
        Ok(frames)
    }

    fn begin(&mut self, mut header: FrameHeader, length: u64) -> io::Result<()> {
        let expected = match self.is_fragmented {
            true => Data::Continue,
            false => Data::Binary,
        };
        if header.opcode != OpCode::Data(expected) {
            return Err(io::Error::other("MQTT travels in binary messages"));
        }
        self.is_fragmented = !header.is_final;
        (header.opcode, header.is_final) = (OpCode::Data(Data::Binary), true);
        self.frame = (length > 0).then_some((header, length));
        Ok(())
    }
}

impl AsyncRead for Pieces {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.is_cutting {
            return Pin::new(&mut self.transport).poll_read(cx, buffer);
        }
        while self.cut.position() == self.cut.get_ref().len() as u64 {
            self.cut = Cursor::default();
            let mut read = [0; PIECE_BYTES + MOST_HEADER_BYTES];
            let mut read = ReadBuf::new(&mut read);
            ready!(Pin::new(&mut self.transport).poll_read(cx, &mut read))?;
            if read.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
            self.cut = Cursor::new(self.cut(read.filled())?);
        }
        Pin::new(&mut self.cut).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Pieces {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(cx)
    }
}
