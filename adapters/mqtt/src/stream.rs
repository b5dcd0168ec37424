//! A client's byte stream. Its large buffers belong to the thread and are only borrowed, so that an
//! idle client takes almost no memory.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io, mem,
    pin::Pin,
    task::{self, Poll, ready},
    time::Duration,
};

use pith_plugin::Transport;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

const READ_BYTES: usize = 64 << 10;
/// An output buffer larger than this is freed rather than kept as the thread's spare.
const SPARE_BYTES: usize = 512 << 10;
/// How long a closing connection may take over its last packets.
const LINGER: Duration = Duration::from_secs(2);

thread_local!(static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]));

thread_local!(static SPARE_OUTPUT: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

pub struct Stream {
    transport: Box<dyn Transport>,
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    written: usize,
    /// A write has failed. What the peer sent before that is still handled.
    is_unwritable: bool,
}

impl Stream {
    pub fn new(transport: Box<dyn Transport>) -> Self {
        Self {
            transport,
            input: Vec::new(),
            output: Vec::new(),
            written: 0,
            is_unwritable: false,
        }
    }

    /// Adds to `input`. False at the end of the stream, however it ended.
    pub fn poll_read(&mut self, cx: &mut task::Context<'_>) -> Poll<bool> {
        READ_BUFFER.with_borrow_mut(|buffer| {
            let mut buffer = ReadBuf::new(buffer);
            let outcome = ready!(Pin::new(&mut self.transport).poll_read(cx, &mut buffer));
            self.input.extend_from_slice(buffer.filled());
            Poll::Ready(outcome.is_ok() && !buffer.filled().is_empty())
        })
    }

    /// Puts back the `input` that was taken, of which the last `unread` bytes are still needed.
    pub fn keep_unread(&mut self, mut input: Vec<u8>, unread: usize) {
        if unread < input.len() {
            input = input[input.len() - unread..].to_vec();
        }
        self.input = input;
    }

    /// Ready when all of `output` has left, or never will.
    pub fn poll_write(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        if !self.is_unwritable {
            self.is_unwritable = ready!(self.poll_send(cx)).is_err();
        }
        self.pass_output_on();
        Poll::Ready(())
    }

    /// Adds to `output`, in the buffer that this thread last emptied, which need not grow again.
    pub fn fill(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        if self.output.is_empty() {
            self.output = SPARE_OUTPUT.take();
        }
        write(&mut self.output);
        if self.output.is_empty() {
            self.pass_output_on();
        }
    }

    fn pass_output_on(&mut self) {
        let (mut output, spare) = (mem::take(&mut self.output), SPARE_OUTPUT.take());
        output.clear();
        self.written = 0;
        let is_better = (spare.capacity()..=SPARE_BYTES).contains(&output.capacity());
        SPARE_OUTPUT.set(if is_better { output } else { spare });
    }

    fn poll_send(&mut self, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.output.len() {
            match ready!(
                Pin::new(&mut self.transport).poll_write(cx, &self.output[self.written..])
            )? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        Pin::new(&mut self.transport).poll_flush(cx)
    }

    /// Sends nothing more, not even what is in `output`.
    pub fn abandon(&mut self) {
        self.is_unwritable = true;
    }

    pub fn is_unwritable(&self) -> bool {
        self.is_unwritable
    }

    /// Reads to the end before it closes: unread input would reset the connection, and the
    /// peer could lose the packet that says why.
    pub async fn close(mut self) {
        let close = async {
            poll_fn(|cx| self.poll_write(cx)).await;
            let _ = self.transport.shutdown().await;
            while poll_fn(|cx| self.poll_read(cx)).await {
                self.input.clear();
            }
        };
        let _ = tokio::time::timeout(LINGER, close).await;
    }
}
