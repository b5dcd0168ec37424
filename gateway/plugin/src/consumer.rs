//! Outputs: plugins that take messages from the log and write them somewhere else.
//!
//! The gateway keeps each output's cursor, runs it on one gateway of a cluster at a time, and
//! repeats a batch that fails. An output is no subscriber, so it never decides an outcome.

use std::{sync::Arc, time::Duration};

use pith_access::Identity;
use pith_filter::{Filter, Selector};
use pith_model::NodeId;
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};

use crate::{
    Context, Extras, Host, Job, Offset, PluginError, PluginState, Watch, run_leased, until_ready,
};

/// About how much of the log goes into one batch.
const BATCH_BYTES: usize = 256 << 10;
/// The wait before a batch is repeated doubles from the first of these to the second.
const RETRY: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(30)];
/// An idle output still moves its cursor this often, so that retention does not overtake it.
const IDLE: Duration = Duration::from_secs(60);

pub trait Consumer: Send + 'static {
    /// Writes a batch, and returns only once it is safe. After an error the messages come again,
    /// for as long as the log has them. They can also come again after a crash or a failover, so
    /// use their offsets to tell a repeat.
    fn write(&mut self, batch: &[Record]) -> impl Future<Output = Result<(), PluginError>> + Send;
}

/// One message for a [`Consumer`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub offset: Offset,
    pub topic: String,
    pub node: Option<NodeId>,
    /// Milliseconds since 1970.
    pub received_ms: u64,
    /// In the format that the subscription names, which is JSON unless it has `$as/`.
    pub payload: Vec<u8>,
    pub extras: Extras,
}

impl Host {
    /// Gives `consumer` every message that matches `subscription`, in order, from its first start
    /// on. The subscription is a topic filter, with `$where/` and `$as/` if they are wanted.
    /// `name` names the cursor, and must differ from that of every other output.
    pub async fn consume(
        &mut self,
        name: &str,
        subscription: &str,
        consumer: impl Consumer,
    ) -> Result<(), PluginError> {
        let (context, identity) = (self.context.clone(), Identity::service(name));
        let (selector, filter) = context.rules().select(&identity, subscription, None)?;
        if selector.needs_session() {
            return Err(format!(
                "the output {name} cannot take {subscription:?}; use only $where/, $as/ or $view/"
            )
            .into());
        }
        metrics::describe_counter!(
            "pith_output_failures_total",
            "Batches that a plugin's output must write again"
        );
        metrics::describe_counter!(
            "pith_output_gaps_total",
            "Times that retention overtook a plugin's output"
        );
        let watch = (context.log()).watch(fastrand::u64(..1 << 62), &selector, filter.clone());
        let output = Arc::new(Output {
            watch: watch.await?,
            cursors: context.state_of("outputs"),
            consumer: Mutex::new(consumer),
            context,
            identity,
            selector,
            filter,
        });
        let begin = move || {
            let output = output.clone();
            async move {
                let cursor = output.load_cursor().await?;
                Ok::<_, PluginError>(vec![Box::pin(output.run(cursor)) as Job])
            }
        };
        for job in run_leased(&self.context, &format!("output/{name}"), begin).await? {
            self.spawn(job);
        }
        Ok(())
    }
}

struct Output<C> {
    context: Context,
    /// Its client id is the output's name.
    identity: Identity,
    selector: Selector,
    filter: Filter,
    watch: Watch,
    cursors: PluginState,
    consumer: Mutex<C>,
}

impl<C: Consumer> Output<C> {
    fn name(&self) -> &str {
        &self.identity.client
    }

    async fn load_cursor(&self) -> Result<Offset, PluginError> {
        match self.cursors.get(self.name()).await? {
            Some(stored) => Ok(prost::Message::decode(stored)?),
            None => {
                self.save_cursor(self.watch.since()).await?;
                Ok(self.watch.since())
            }
        }
    }

    async fn save_cursor(&self, cursor: Offset) -> Result<(), PluginError> {
        let stored = prost::Message::encode_to_vec(&cursor);
        Ok(self.cursors.put(self.name(), stored.into()).await?)
    }

    async fn run(self: Arc<Self>, mut cursor: Offset) {
        let mut wait = RETRY[0];
        loop {
            until_ready(&self.context).await;
            let changed = self.watch.changed();
            match self.write_page(cursor).await {
                Ok(next) if next > cursor => {
                    (cursor, wait) = (next, RETRY[0]);
                    // On a full disk the output goes on, and a restart repeats more.
                    let _ = self.save_cursor(cursor).await;
                }
                Ok(_) => drop(timeout(IDLE, changed).await),
                Err(error) => {
                    tracing::warn!(output = self.name(), %error, "a batch will be repeated");
                    metrics::counter!("pith_output_failures_total", "output" => self.name().to_owned()).increment(1);
                    sleep(wait).await;
                    wait = RETRY[1].min(2 * wait);
                }
            }
        }
    }

    /// Writes the matches in one page of the log, and says where to read on.
    async fn write_page(&self, from: Offset) -> Result<Offset, PluginError> {
        // What was logged before this start does not name the watch, and must be matched again.
        let is_watched = from >= self.watch.since();
        let (page, end) = match is_watched {
            true => (self.watch.read(from, BATCH_BYTES), Offset::MAX),
            false => (
                self.context.log().read(from, BATCH_BYTES),
                self.watch.since(),
            ),
        };
        let (page, mut batch) = (page.await?, Vec::new());
        page.for_each(|stored| {
            let is_wanted = stored.offset < end
                && (is_watched || stored.content.matches(&self.filter))
                && stored.content.is_for(&self.identity);
            if is_wanted && let Some(payload) = stored.content.payload(self.selector.format) {
                batch.push(Record {
                    offset: stored.offset,
                    topic: stored.topic.into(),
                    node: stored.node,
                    received_ms: stored.received_ms,
                    payload: payload.into(),
                    extras: stored.content.extras(),
                });
            }
        });
        if !batch.is_empty() {
            self.consumer.lock().await.write(&batch).await?;
        }
        if page.trimmed {
            tracing::error!(
                output = self.name(),
                "retention has removed messages that it had not read"
            );
            metrics::counter!("pith_output_gaps_total", "output" => self.name().to_owned())
                .increment(1);
        }
        Ok(page.next.min(end))
    }
}
