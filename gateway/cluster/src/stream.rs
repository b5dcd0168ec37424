//! One JetStream stream: the requests that the log and the state make of it, and their retries.
//!
//! Requests are repeated until they succeed, because an election makes them fail for some seconds.
//! Callers set the deadlines.

use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use async_nats::{
    HeaderMap, Statistics,
    header::{NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_MESSAGE_ID},
    jetstream::{
        self, Context,
        consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull},
        message::StreamMessage,
        publish::PublishAck,
        stream::{RawMessageError, RawMessageErrorKind},
    },
};
use bytes::Bytes;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use pith_store::StoreError;
use tokio::time::{Instant, sleep};

pub const RETRIES: &str = "pith_cluster_retries_total";

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// For this long the stream refuses a second message with the same id. It holds the ids in memory.
pub const DUPLICATE_WINDOW: Duration = Duration::from_secs(60);
/// After this, a retry or a write left in a buffer might outlast the window and be stored twice.
pub const GIVE_UP: Duration = Duration::from_secs(DUPLICATE_WINDOW.as_secs() / 2);
const RETRY: Duration = Duration::from_millis(200);
/// For this long, the server that last answered is taken to be the leader still. With a request's
/// timeout added, that is less than any election takes (4 s).
const SAME_LEADER: Duration = Duration::from_millis(800);
/// The server forgets a consumer that its gateway has left.
const CONSUMER_IDLE: Duration = Duration::from_secs(10);

/// A leader that still calls a message "being stored" after this long has dropped it.
const STORING: Duration = Duration::from_secs(2);

const RECONNECTED: &str = "the connection was replaced";
const BEING_STORED: &str = "the message is being stored";

pub type Result<T> = std::result::Result<T, StoreError>;

pub fn unavailable(error: impl ToString) -> StoreError {
    StoreError::Unavailable(error.to_string())
}

pub struct Stream {
    pub name: String,
    /// What its subjects start with, up to a dot.
    pub prefix: String,
    pub context: Context,
    handle: jetstream::stream::Stream,
    failing_since: Mutex<Option<Instant>>,
    step_down_due: Mutex<Instant>,
    statistics: Arc<Statistics>,
    leader_end: Mutex<Option<LeaderEnd>>,
    /// Before 2.9.21, a replicated stream lets two swaps after the same sequence both succeed.
    names_swaps: bool,
}

/// How far the server that answers as the leader had come.
#[derive(Clone, Copy)]
struct LeaderEnd {
    end: u64,
    asked: Instant,
    connection: u64,
}

pub struct Stored {
    pub sequence: u64,
    pub headers: Option<HeaderMap>,
    pub payload: Bytes,
}

impl Stored {
    pub fn has_id(&self, id: &str) -> bool {
        let found = self
            .headers
            .as_ref()
            .and_then(|all| all.get(NATS_MESSAGE_ID));
        found.is_some_and(|found| found.as_str() == id)
    }
}

/// What keeps a message that is sent again from being stored again.
#[derive(Clone, Copy)]
pub enum Once<'a> {
    ById(&'a str),
    /// The sequence that its subject has now, or 0.
    After(u64),
    NeverRepeated,
}

impl Stream {
    pub fn new(context: Context, handle: jetstream::stream::Stream, prefix: &str) -> Self {
        let client = context.client();
        Self {
            name: handle.cached_info().config.name.clone(),
            prefix: prefix.to_owned(),
            context,
            handle,
            failing_since: Mutex::default(),
            step_down_due: Instant::now().into(),
            statistics: client.statistics(),
            leader_end: Mutex::default(),
            names_swaps: !client.is_server_compatible(2, 9, 21),
        }
    }

    /// The stream's `max_age` when this process opened it.
    pub fn found_max_age(&self) -> Duration {
        self.handle.cached_info().config.max_age
    }

    pub fn found_replicas(&self) -> usize {
        self.handle.cached_info().config.num_replicas
    }

    /// When the stream was last written before this process opened it, by a server's wall clock.
    pub fn found_last_ms(&self) -> Option<u64> {
        let state = &self.handle.cached_info().state;
        let last_ms = u64::try_from(state.last_timestamp.unix_timestamp_nanos() / 1_000_000);
        last_ms.ok().filter(|_| state.last_sequence > 0)
    }

    /// Stops the servers from removing messages by their own clocks.
    pub async fn clear_max_age(&self) {
        let clear = || async {
            let mut config = self.handle.get_info().await.map_err(unavailable)?.config;
            config.max_age = Duration::ZERO;
            (self.context.update_stream(config).await).map_err(unavailable)
        };
        if !self.found_max_age().is_zero() {
            self.retry(clear).await;
        }
    }

    /// Changes with each new connection to NATS.
    fn connection(&self) -> u64 {
        self.statistics.connects.load(Ordering::Relaxed)
    }

    /// Resolves when the connection is replaced. A request that was waiting has then lost its
    /// answer.
    async fn reconnected(&self) {
        let connection = self.connection();
        while self.connection() == connection {
            sleep(RETRY).await;
        }
    }

    /// For how long no request has succeeded, and some have failed.
    pub fn failing_for(&self) -> Duration {
        let since = *self.failing_since.lock();
        since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Repeats a request until it succeeds.
    pub async fn retry<T, F: Future<Output = Result<T>>>(&self, request: impl Fn() -> F) -> T {
        loop {
            let started = Instant::now();
            let answer = tokio::select! {
                answer = request() => answer,
                () = self.reconnected() => Err(unavailable(RECONNECTED)),
            };
            match answer {
                Ok(answer) => {
                    self.note_success();
                    return answer;
                }
                Err(error) => self.note_failure(started, &error),
            }
            sleep(RETRY).await;
        }
    }

    pub fn note_success(&self) {
        self.failing_since.lock().take();
    }

    fn note_failure(&self, started: Instant, error: &StoreError) {
        metrics::counter!(RETRIES).increment(1);
        self.failing_since.lock().get_or_insert_with(|| {
            tracing::warn!(%error, stream = self.name, "JetStream does not answer; trying again");
            started
        });
    }

    /// Sends now; the future is the acknowledgement, which follows a quorum's copies.
    pub async fn send(
        &self,
        subject: &str,
        once: Once<'_>,
        payload: Bytes,
    ) -> impl Future<Output = Result<PublishAck>> + Send + use<> {
        let mut headers = HeaderMap::new();
        match once {
            Once::ById(id) => headers.insert(NATS_MESSAGE_ID, id),
            Once::After(last) => {
                headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, last.to_string());
                // Those old servers do check message ids, and swaps after 0, in the order of their
                // log.
                if self.names_swaps && last > 0 {
                    headers.insert(NATS_MESSAGE_ID, format!("after.{last:x}"));
                }
            }
            Once::NeverRepeated => {}
        }
        let sent = (self.context)
            .publish_with_headers(subject.to_owned(), headers, payload)
            .await;
        async move {
            match sent.map_err(unavailable)?.await.map_err(unavailable)? {
                // Some servers say this of a duplicate whose original is still on its way.
                ack if ack.sequence == 0 => Err(unavailable(BEING_STORED)),
                ack => Ok(ack),
            }
        }
    }

    /// Stores a message once. The caller must give up within [`GIVE_UP`].
    pub async fn store(&self, subject: &str, id: &str, payload: &Bytes) -> PublishAck {
        let started = Instant::now();
        self.retry(|| async {
            let sent = self.send(subject, Once::ById(id), payload.clone());
            let answer = sent.await.await;
            if matches!(&answer, Err(StoreError::Unavailable(why)) if why == BEING_STORED)
                && started.elapsed() > STORING
            {
                self.change_leader().await;
            }
            answer
        })
        .await
    }

    /// A leader can keep the id of a message that an election made it drop, and then refuses the
    /// message for the whole window. The other servers never had the id.
    async fn change_leader(&self) {
        {
            let mut due = self.step_down_due.lock();
            if Instant::now() < *due {
                return;
            }
            *due = Instant::now() + REQUEST_TIMEOUT;
        }
        tracing::warn!(stream = self.name, "asking the leader to step down");
        let subject = format!("$JS.API.STREAM.LEADER.STEPDOWN.{}", self.name);
        let _ = self.context.client().request(subject, Bytes::new()).await;
    }

    /// From the oldest sequence that is kept, to the one that comes next.
    pub async fn sequences(&self) -> Range<u64> {
        self.retry(|| self.ask_sequences()).await
    }

    async fn ask_sequences(&self) -> Result<Range<u64>> {
        let (asked, connection) = (Instant::now(), self.connection());
        let info = self.handle.get_info().await.map_err(unavailable)?;
        // During an election any replica answers, however far behind it is.
        if info.cluster.is_some_and(|it| it.leader.is_none()) {
            return Err(unavailable("the stream has no leader"));
        }
        let end = info.state.last_sequence + 1;
        *self.leader_end.lock() = Some(LeaderEnd {
            end,
            asked,
            connection,
        });
        Ok(info.state.first_sequence..end)
    }

    /// Checks that the server which answers has reached `until`. A leader that is cut off keeps
    /// answering for a while, and a new leader answers before it has applied its log. Either would
    /// deny a message that is stored.
    async fn check_leader_has(&self, until: u64, connection: u64) -> Result<()> {
        let is_seen = self.leader_end.lock().is_some_and(|it| {
            it.end >= until && it.connection == connection && it.asked.elapsed() < SAME_LEADER
        });
        if is_seen || self.ask_sequences().await?.end >= until {
            return Ok(());
        }
        Err(unavailable("the server that answers is behind"))
    }

    /// The first message among `sequences`, whose end the stream has reached or is `u64::MAX`.
    /// The leader answers, where a consumer may read from a replica that is behind.
    pub async fn first(&self, subjects: &[String], sequences: Range<u64>) -> Option<Stored> {
        let (sequence, until) = (sequences.start, sequences.end);
        let next_on = |subject| async move {
            let request = self.handle.raw_message_builder().sequence(sequence);
            found(request.next_by_subject::<&String>(subject).send().await)
        };
        let firsts = self.retry(|| async {
            let connection = self.connection();
            if until < u64::MAX {
                self.check_leader_has(until, connection).await?;
            }
            let firsts = try_join_all(subjects.iter().map(next_on)).await?;
            let is_same_server = self.connection() == connection;
            (is_same_server.then_some(firsts)).ok_or_else(|| unavailable(RECONNECTED))
        });
        let firsts = firsts.await.into_iter().flatten();
        let firsts = firsts.filter(|stored| stored.sequence < until);
        firsts.min_by_key(|stored| stored.sequence)
    }

    pub async fn last(&self, subject: &str) -> Option<Stored> {
        self.retry(|| async { found(self.handle.get_last_raw_message_by_subject(subject).await) })
            .await
    }

    /// A consumer with no state worth keeping: whoever loses it makes another.
    pub async fn consumer(&self, subjects: &[String], sequence: u64) -> Result<PullConsumer> {
        let mut config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence {
                start_sequence: sequence,
            },
            ack_policy: AckPolicy::None,
            inactive_threshold: CONSUMER_IDLE,
            num_replicas: 1,
            memory_storage: true,
            ..pull::Config::default()
        };
        match subjects {
            [one] => config.filter_subject.clone_from(one),
            several => config.filter_subjects = several.to_vec(),
        }
        self.handle
            .create_consumer(config)
            .await
            .map_err(unavailable)
    }

    pub async fn remove(self) -> Result<()> {
        let removed = self.context.delete_stream(&self.name).await;
        removed.map(drop).map_err(unavailable)
    }

    pub async fn purge_before(&self, sequence: u64) {
        let purge =
            || async { (self.handle.purge().sequence(sequence).await).map_err(unavailable) };
        self.retry(purge).await;
    }

    /// Ignores a failure, because deleting only frees room.
    pub async fn delete(&self, sequence: u64) {
        let _ = self.handle.delete_message(sequence).await;
    }

    /// Like [`Self::delete`], for all that a filter matches.
    pub async fn purge(&self, filter: String) {
        let _ = self.handle.purge().filter(filter).await;
    }
}

fn found(answer: std::result::Result<StreamMessage, RawMessageError>) -> Result<Option<Stored>> {
    match answer {
        Ok(message) => Ok(Some(Stored {
            sequence: message.sequence,
            headers: Some(message.headers),
            payload: message.payload,
        })),
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(unavailable(error)),
    }
}
