//! A link's buffered connection, which counts its bytes and keeps them under `max_bytes_per_s`.
//!
//! Writes are paced evenly. A bucket such as `RateLimiter` would let a second's bytes go at once,
//! and an alarm would wait behind them in the modem.

use std::{
    future::poll_fn,
    io,
    num::NonZeroU32,
    pin::{Pin, pin},
    sync::Arc,
    task::{self, Poll},
    time::Duration,
};

use bytes::{Buf, BytesMut};
use pith_plugin::Transport;
use tokio::{
    io::{AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::{Instant, Sleep, sleep},
};

use crate::status::Report;

const READ_BYTES: usize = 16 << 10;
/// A capped link writes this often, so that a long message is never a long silence.
const SLICES_PER_S: u32 = 20;

pub struct Wire {
    stream: Box<dyn Transport>,
    pub input: BytesMut,
    pub output: BytesMut,
    pub last_read: Instant,
    pub last_written: Instant,
    is_flushed: bool,
    bytes_per_s: Option<NonZeroU32>,
    /// Ends when the cap allows the next write.
    pause: Pin<Box<Sleep>>,
    report: Option<Arc<Report>>,
}

impl Wire {
    pub fn new(stream: Box<dyn Transport>) -> Self {
        Self {
            stream,
            input: BytesMut::new(),
            output: BytesMut::new(),
            last_read: Instant::now(),
            last_written: Instant::now(),
            is_flushed: true,
            bytes_per_s: None,
            pause: Box::pin(sleep(Duration::ZERO)),
            report: None,
        }
    }

    /// Sets the cap, and the link in whose status the bytes are counted.
    pub fn assign(&mut self, bytes_per_s: Option<NonZeroU32>, report: Arc<Report>) {
        (self.bytes_per_s, self.report) = (bytes_per_s, Some(report));
    }

    /// How many more bytes to put in `output` now. It is kept short, because a message of higher
    /// priority cannot overtake what is already there.
    pub fn room(&self) -> usize {
        self.slice().saturating_sub(self.output.len())
    }

    fn slice(&self) -> usize {
        (self.bytes_per_s).map_or(usize::MAX, |rate| {
            rate.get().div_ceil(SLICES_PER_S) as usize
        })
    }

    /// Waits until something has been read or written. Cancel-safe.
    pub async fn exchange(&mut self) -> io::Result<()> {
        poll_fn(|cx| match (self.poll_write(cx)?, self.poll_read(cx)?) {
            (Poll::Pending, Poll::Pending) => Poll::Pending,
            _ => Poll::Ready(Ok(())),
        })
        .await
    }

    /// Waits until all of `output` has been written. What is read meanwhile is discarded.
    pub async fn flush(&mut self) -> io::Result<()> {
        while !self.output.is_empty() {
            self.input.clear();
            self.exchange().await?;
        }
        self.stream.flush().await
    }

    fn poll_read(&mut self, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        self.input.reserve(READ_BYTES);
        let count = std::task::ready!(pin!(self.stream.read_buf(&mut self.input)).poll(cx))?;
        if count == 0 {
            let closed = "the other end closed the connection";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, closed)));
        }
        self.last_read = Instant::now();
        if let Some(report) = &self.report {
            report.update(|status| status.bytes_received += count as u64);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write(&mut self, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_flushed {
            self.is_flushed = Pin::new(&mut self.stream).poll_flush(cx)?.is_ready();
        }
        if self.output.is_empty()
            || self.bytes_per_s.is_some() && self.pause.as_mut().poll(cx).is_pending()
        {
            return Poll::Pending;
        }
        let slice = &self.output[..self.output.len().min(self.slice())];
        let count = std::task::ready!(Pin::new(&mut self.stream).poll_write(cx, slice))?;
        self.output.advance(count);
        (self.last_written, self.is_flushed) = (Instant::now(), false);
        if let Some(rate) = self.bytes_per_s {
            let paid_for = Duration::from_secs(count as u64) / rate.get();
            self.pause.as_mut().reset(self.last_written + paid_for);
        }
        if let Some(report) = &self.report {
            report.update(|status| status.bytes_sent += count as u64);
        }
        Poll::Ready(Ok(()))
    }
}
