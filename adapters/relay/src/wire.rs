//! A link's buffered connection, which counts its bytes and keeps them under `max_bytes_per_s`.
//! Its buffers count against the memory budget: it reads only into room that it has reserved.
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

use bytes::{Buf, BufMut, BytesMut};
use pith_plugin::{Budget, Buffers, Purpose, Reservation, Transport};
use tokio::{
    io::{AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::{Instant, Sleep, sleep},
};

use crate::status::Report;

const READ_BYTES: usize = 16 << 10;
/// More than any window, so that only a peer that answers what it has not read gets here.
const MOST_OUTPUT_BYTES: usize = 2 << 20;
/// A buffer that has grown past this is replaced once it is nearly empty.
const KEPT_BYTES: usize = 4 * READ_BYTES;
/// How long reading waits before it asks the budget again.
const MEMORY_PAUSE: Duration = Duration::from_millis(100);
/// A capped link writes this often, so that a long message is never a long silence.
const SLICES_PER_S: u32 = 20;

pub struct Wire {
    stream: Box<dyn Transport>,
    pub input: BytesMut,
    pub output: BytesMut,
    pub last_read: Instant,
    pub last_written: Instant,
    /// Reading pauses while `output` is longer, for a protocol in which reading makes answers.
    pub read_while_under: usize,
    is_flushed: bool,
    /// The most that each buffer has held, since a buffer never shrinks by itself.
    input_memory: Reservation,
    output_memory: Reservation,
    buffers: Buffers,
    /// Ends when the budget may be asked again.
    starved: Pin<Box<Sleep>>,
    bytes_per_s: Option<NonZeroU32>,
    /// Ends when the cap allows the next write.
    pause: Pin<Box<Sleep>>,
    report: Option<Arc<Report>>,
}

impl Wire {
    pub fn new(stream: Box<dyn Transport>, budget: &Budget) -> Self {
        Self {
            stream,
            input: BytesMut::new(),
            output: BytesMut::new(),
            last_read: Instant::now(),
            last_written: Instant::now(),
            read_while_under: usize::MAX,
            is_flushed: true,
            input_memory: budget.charge(Purpose::Input, 0),
            output_memory: budget.charge(Purpose::Output, 0),
            buffers: Buffers::new(budget),
            starved: Box::pin(sleep(Duration::ZERO)),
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
        (self.bytes_per_s).map_or(MOST_OUTPUT_BYTES, |rate| {
            MOST_OUTPUT_BYTES.min(rate.get().div_ceil(SLICES_PER_S) as usize)
        })
    }

    /// Waits until something has been read or written. Cancel-safe.
    pub async fn exchange(&mut self) -> io::Result<()> {
        poll_fn(|cx| {
            let (unwritten, unread) = (self.output.len(), self.input.len());
            let polled = (self.poll_write(cx)?, self.poll_read(cx)?);
            let moved = unwritten - self.output.len() + self.input.len() - unread;
            let held = self.input.len() + self.output.len();
            match (self.buffers.poll_shed(cx, held, moved), polled) {
                (Poll::Ready(refusal), _) => Poll::Ready(Err(io::Error::other(refusal))),
                (_, (Poll::Pending, Poll::Pending)) => Poll::Pending,
                _ => Poll::Ready(Ok(())),
            }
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
        if self.output.len() >= self.read_while_under {
            return Poll::Pending;
        }
        let room = std::task::ready!(self.poll_room(cx));
        self.input.reserve(room);
        let mut input = (&mut self.input).limit(room);
        let count = std::task::ready!(pin!(self.stream.read_buf(&mut input)).poll(cx))?;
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

    /// How much may be read now. Only a long packet waits for the budget, so that heartbeats and
    /// acknowledgements always pass.
    fn poll_room(&mut self, cx: &mut task::Context<'_>) -> Poll<usize> {
        fit(&mut self.input, &mut self.input_memory);
        let (memory, unread) = (&mut self.input_memory, self.input.len());
        if unread < READ_BYTES {
            memory.resize(memory.bytes().max(unread + READ_BYTES));
        }
        while memory.bytes() <= unread {
            std::task::ready!(self.starved.as_mut().poll(cx));
            if memory.try_stretch(unread + KEPT_BYTES).is_err() {
                self.starved.as_mut().reset(Instant::now() + MEMORY_PAUSE);
            }
        }
        Poll::Ready(memory.bytes() - unread)
    }

    fn poll_write(&mut self, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        fit(&mut self.output, &mut self.output_memory);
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

/// Charges a buffer at its largest, and gives back what a long packet has left behind.
fn fit(buffer: &mut BytesMut, memory: &mut Reservation) {
    if buffer.len() < READ_BYTES && memory.bytes() > KEPT_BYTES {
        *buffer = BytesMut::from(&buffer[..]);
        memory.resize(0);
    }
    memory.resize(memory.bytes().max(buffer.len()));
}
