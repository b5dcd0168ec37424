//! Finds the frames in a datagram or a stream, for the transports at both ends.

use crate::{Error, Frame, MAX_FRAME};

/// The frames of one datagram. A bad length or CRC is the last item.
#[derive(Clone, Debug)]
pub struct Datagram<'a> {
    rest: &'a [u8],
}

impl<'a> Datagram<'a> {
    pub const fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }
}

impl<'a> Iterator for Datagram<'a> {
    type Item = Result<Frame<'a>, Error>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        let bytes = core::mem::take(&mut self.rest);
        Some(Frame::split_first(bytes, MAX_FRAME).map(|(frame, rest)| {
            self.rest = rest;
            frame
        }))
    }
}

/// Takes a frame of at most `limit` bytes off the front of `input`, if all of it has come.
/// After an error the stream is out of step, and must be closed.
#[inline]
pub fn next_in_stream<'a>(input: &mut &'a [u8], limit: usize) -> Result<Option<Frame<'a>>, Error> {
    match Frame::split_delimited(input, limit) {
        Ok((frame, rest)) => {
            *input = rest;
            Ok(Some(frame))
        }
        Err(Error::Cut { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Joins the pieces of a stream in the caller's storage, whose size limits that of a frame.
///
/// Read into [`space`](Self::space), call [`filled`](Self::filled), then
/// [`next_frame`](Self::next_frame) until it gives `None`.
#[derive(Debug)]
pub struct StreamBuffer<B> {
    storage: B,
    start: usize,
    end: usize,
}

impl<B: AsMut<[u8]>> StreamBuffer<B> {
    pub const fn new(storage: B) -> Self {
        Self {
            storage,
            start: 0,
            end: 0,
        }
    }

    /// Where the next bytes go. It is never empty once the whole frames have been taken.
    pub fn space(&mut self) -> &mut [u8] {
        let storage = self.storage.as_mut();
        if self.start > 0 {
            storage.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
        &mut storage[self.end..]
    }

    /// Notes that `count` bytes were written at the start of [`space`](Self::space).
    pub fn filled(&mut self, count: usize) {
        self.end = (self.end + count).min(self.storage.as_mut().len());
    }

    /// The next whole frame. After an error the stream must be closed.
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, Error> {
        let storage = self.storage.as_mut();
        let limit = storage.len();
        match Frame::split_delimited(&storage[self.start..self.end], limit) {
            Ok((frame, rest)) => {
                self.start = self.end - rest.len();
                Ok(Some(frame))
            }
            Err(Error::Cut { needed, .. }) if needed <= limit => Ok(None),
            // The frame would fit, but not with its length prefix.
            Err(Error::Cut { needed: len, .. }) => Err(Error::TooLong { len, limit }),
            Err(error) => Err(error),
        }
    }

    /// Forgets what is buffered, for a new connection.
    pub fn clear(&mut self) {
        self.start = 0;
        self.end = 0;
    }
}
