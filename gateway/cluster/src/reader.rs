//! Reads some subjects of a stream in order, with no gap and no repeat, for the log and the
//! mirrors.
//!
//! A NATS consumer is fast, but may read from a replica that is behind. So the reader drops a
//! consumer that stalls or skips, and believes only the stream's leader that there is nothing more.

use std::time::Duration;

use async_nats::jetstream::{Context, consumer::pull};
use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use tokio::{
    runtime::Handle,
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::stream::{Stored, Stream};

/// A consumer has this long to bring a message that is known to be there.
const STALL: Duration = Duration::from_secs(2);
/// How often a quiet reader asks the leader whether it has missed anything.
const QUIET: Duration = Duration::from_secs(1);
/// The same, while no consumer can be made.
const POLL: Duration = Duration::from_millis(50);
/// A consumer may be placed on a server that is cut off, and never come. After this long, the
/// reader goes on asking message by message while it waits.
const OPENING: Duration = Duration::from_millis(100);
/// Asking for this many messages one by one is cheaper than making a consumer.
const ASKED_BEFORE_CONSUMER: usize = 4;
const ASKED_AT_A_TIME: usize = 32;
const BATCH: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;

pub struct Reader<'a> {
    stream: &'a Stream,
    subjects: Vec<String>,
    /// Every message before this sequence has been returned.
    pub next: u64,
    consumer: Option<Consumer>,
    opening: Option<BoxFuture<'a, Option<Consumer>>>,
    asked: usize,
    consumer_due: Instant,
}

struct Consumer {
    messages: pull::Stream,
    delivered: u64,
    /// How many more messages the consumer last said that it has.
    pending: u64,
    place: (Context, String, String),
}

impl<'a> Reader<'a> {
    pub fn new(stream: &'a Stream, subjects: Vec<String>, next: u64) -> Self {
        Self {
            stream,
            subjects,
            next,
            consumer: None,
            opening: None,
            asked: 0,
            consumer_due: Instant::now(),
        }
    }

    /// The next message, if there is one before the sequence `until`.
    pub async fn before(&mut self, until: u64) -> Option<Stored> {
        if self.next >= until {
            return None;
        }
        let mut found = None;
        // A consumer that was slow to open starts with messages that have been returned meanwhile.
        while let Some(consumer) = self.consumer.as_mut().filter(|it| it.pending > 0) {
            match timeout(STALL, consumer.next()).await.ok().flatten() {
                Some(stored) if stored.sequence < self.next => {}
                next => {
                    found = next;
                    break;
                }
            }
        }
        if found.is_none() {
            self.consumer = None;
            self.asked += 1;
            found = self.stream.first(&self.subjects, self.next..until).await;
        }
        let Some(stored) = found.filter(|stored| stored.sequence < until) else {
            (self.next, self.consumer) = (until, None);
            return None;
        };
        self.next = stored.sequence + 1;
        if self.asked >= ASKED_BEFORE_CONSUMER && self.next < until {
            self.asked = 0;
            self.consume((BATCH_BYTES / stored.payload.len().max(1)).clamp(2, BATCH))
                .await;
        }
        Some(stored)
    }

    /// Waits until `next` has moved, with or without messages. `awaited` is a sequence that the
    /// stream has reached, and that someone waits for this reader to reach.
    pub async fn more(&mut self, awaited: &mut watch::Receiver<u64>) -> Vec<Stored> {
        loop {
            if self.consumer.is_none() && !self.subjects.is_empty() {
                self.consume(BATCH).await;
            }
            let until = Some(*awaited.borrow_and_update()).filter(|&until| until > self.next);
            let wait = match (until, &self.consumer) {
                (Some(_), _) => Duration::ZERO,
                (None, None) if !self.subjects.is_empty() => POLL,
                (None, _) => QUIET,
            };
            tokio::select! {
                biased;
                batch = self.batch() => if !batch.is_empty() { return batch },
                Ok(()) = awaited.changed(), if until.is_none() => {}
                () = sleep(wait) => {
                    let until = match until {
                        Some(until) => until,
                        None => self.stream.sequences().await.end,
                    };
                    if until > self.next {
                        return self.catch_up(until).await;
                    }
                }
            }
        }
    }

    async fn catch_up(&mut self, until: u64) -> Vec<Stored> {
        let Some(first) = self.stream.first(&self.subjects, self.next..until).await else {
            self.next = until;
            return Vec::new();
        };
        let had_consumer = self.consumer.is_some();
        if had_consumer && let Ok(batch) = timeout(STALL, self.batch()).await {
            return batch;
        }
        (self.next, self.consumer) = (first.sequence + 1, None);
        let mut batch = vec![first];
        // While no consumer can be made, this is how messages come.
        let started = Instant::now();
        while !had_consumer
            && batch.len() < ASKED_AT_A_TIME
            && started.elapsed() < QUIET
            && self.consumer.is_none()
            && let Some(stored) = self.before(until).await
        {
            batch.push(stored);
        }
        batch
    }

    /// Waits for the consumer's next messages. Returns none if the consumer fails. It is
    /// cancel-safe.
    async fn batch(&mut self) -> Vec<Stored> {
        let Some(consumer) = &mut self.consumer else {
            return std::future::pending().await;
        };
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let mut ready = Some(consumer.next().await);
        while let Some(next) = ready {
            let Some(stored) = next else {
                self.consumer = None;
                break;
            };
            bytes += stored.payload.len();
            if stored.sequence >= self.next {
                self.next = stored.sequence + 1;
                batch.push(stored);
            }
            let has_room = batch.len() < BATCH && bytes < BATCH_BYTES;
            ready = has_room.then(|| consumer.next().now_or_never()).flatten();
        }
        batch
    }

    async fn consume(&mut self, batch: usize) {
        let (started, mut wait) = (Instant::now(), Duration::ZERO);
        if self.opening.is_none() && started >= self.consumer_due {
            let (stream, subjects, from) = (self.stream, self.subjects.clone(), self.next);
            let open = async move { Consumer::open(stream, &subjects, from, batch).await };
            (self.opening, wait) = (Some(open.boxed()), OPENING);
        }
        let Some(opening) = &mut self.opening else {
            return;
        };
        let Ok(opened) = timeout(wait, opening).await else {
            return;
        };
        (self.opening, self.consumer) = (None, opened);
        // A consumer that fails at once must not be made again in a tight loop.
        self.consumer_due = match self.consumer {
            Some(_) => started + POLL,
            None => Instant::now() + QUIET,
        };
    }
}

impl Consumer {
    async fn open(stream: &Stream, subjects: &[String], from: u64, batch: usize) -> Option<Self> {
        let made = stream.consumer(subjects, from).await;
        let consumer = made
            .inspect_err(|error| tracing::debug!(%error, "no consumer"))
            .ok()?;
        let info = consumer.cached_info();
        // A request for fewer bytes than the next message has would never be answered.
        let most_bytes = 2 * stream.context.client().max_payload();
        let messages = consumer.stream().max_messages_per_batch(batch);
        let messages = messages.max_bytes_per_batch(most_bytes).messages();
        Some(Self {
            messages: messages.await.ok()?,
            delivered: 0,
            pending: info.num_pending,
            place: (
                stream.context.clone(),
                stream.name.clone(),
                info.name.clone(),
            ),
        })
    }

    /// `None` once it has failed, or a message was lost on the way.
    async fn next(&mut self) -> Option<Stored> {
        let message = self.messages.next().await?.ok()?;
        let info = message.info().ok()?;
        let sequence = info.stream_sequence;
        (self.delivered, self.pending) = (self.delivered + 1, info.pending);
        (info.consumer_sequence == self.delivered).then(|| Stored {
            sequence,
            headers: message.message.headers,
            payload: message.message.payload,
        })
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let (context, stream, name) = self.place.clone();
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move { context.delete_consumer_from_stream(name, stream).await });
        }
    }
}
