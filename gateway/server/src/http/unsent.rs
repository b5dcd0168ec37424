//! Charges the budget for the answers that wait on one HTTP connection, whichever route made them.
//! When memory is short, a connection whose peer does not take them is ended.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::body::Body;
use bytes::Bytes;
use hyper::body::{self, Frame, SizeHint};
use parking_lot::Mutex;
use pith_plugin::{Budget, Buffers, Purpose, Reservation, Transport};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The bytes that bodies have handed to hyper since it last wrote all that it had.
#[derive(Clone)]
pub struct Unsent(Arc<Mutex<Reservation>>);

impl Unsent {
    pub fn new(budget: &Budget) -> Self {
        Self(Arc::new(Mutex::new(budget.charge(Purpose::Output, 0))))
    }

    pub fn body(self, body: Body) -> CountedBody {
        CountedBody { body, unsent: self }
    }

    pub fn stream(self, stream: Box<dyn Transport>) -> WatchedStream {
        let buffers = Buffers::new(self.0.lock().budget());
        WatchedStream {
            stream,
            buffers,
            unsent: self,
        }
    }
}

pub struct CountedBody {
    body: Body,
    unsent: Unsent,
}

impl body::Body for CountedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(data) = frame.iter().flatten().find_map(Frame::data_ref) {
            let mut memory = self.unsent.0.lock();
            let bytes = memory.bytes() + data.len();
            memory.resize(bytes);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub struct WatchedStream {
    stream: Box<dyn Transport>,
    buffers: Buffers,
    unsent: Unsent,
}

impl WatchedStream {
    fn poll_shed(&self, cx: &Context<'_>, written: usize) -> io::Result<()> {
        let held = self.unsent.0.lock().bytes();
        match self.buffers.poll_shed(cx, held, written) {
            Poll::Ready(refusal) => Err(io::Error::other(refusal)),
            Poll::Pending => Ok(()),
        }
    }
}

impl AsyncRead for WatchedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for WatchedStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices)?;
        match written {
            Poll::Ready(count) => self.poll_shed(cx, count)?,
            Poll::Pending => self.poll_shed(cx, 0)?,
        }
        written.map(Ok)
    }

    /// Otherwise hyper would copy each answer into a buffer, which it never shrinks.
    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes only after it has written all that it holds.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unsent.0.lock().resize(0);
        self.poll_shed(cx, 0)?;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
