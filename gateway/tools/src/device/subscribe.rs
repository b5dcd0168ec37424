//! `pith sub`. A message is printed or stored before the poll that acknowledges it, so that a crash
//! loses none.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use miette::{IntoDiagnostic, bail, ensure};
use pith_filter::topic;
use pith_model::{Catalog, Reading};
use pith_wire::{Code, QoS};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::history::Query;
use super::options::{self, DeviceOptions, StoreOptions};
use super::output::{NOTICE, Output, decode};
use super::store::{Access, History, Received, wall_ms};
use super::{Client, Error, Notice, Settings};

/// The longest that a signal goes unnoticed.
const TICK: Duration = Duration::from_millis(200);
/// The setting that holds what the session is subscribed to.
const FILTERS: &str = "filters";

/// Subscribe as a device, and print each message as its topic and JSON
#[derive(clap::Args)]
#[command(mut_arg("node", |node| node.required(false).required_unless_present("store")))]
#[command(group = clap::ArgGroup::new("mode").args(["history", "pull", "mailbox", "sleep", "count"]))]
pub struct SubArgs {
    #[command(flatten)]
    device: DeviceOptions,
    /// The highest QoS to receive at: 0, 1 or 2 [default: 1, or 2 with --store]
    #[arg(long, value_name = "Q", value_parser = options::qos)]
    qos: Option<QoS>,
    /// Exit after this many messages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Get a notice in the place of each payload above this size
    #[arg(long, value_name = "BYTES", conflicts_with_all = ["pull", "history"])]
    notify: Option<u32>,
    /// Of the messages that wait on one topic, get only the newest
    #[arg(long, conflicts_with_all = ["pull", "history"])]
    latest: bool,
    /// Get the one message that a notice named, and exit
    #[arg(long, value_name = "ID")]
    pull: Option<u64>,
    /// Write each body to a new file in this folder, and print its path
    #[arg(long, value_name = "FOLDER")]
    save: Option<PathBuf>,
    /// Collect what has waited since the last run, and exit
    #[arg(long)]
    mailbox: bool,
    /// Collect what waits, be silent for this long, and so on
    #[arg(long, value_name = "SECONDS", value_parser = options::seconds)]
    sleep: Option<Duration>,
    #[command(flatten)]
    store: StoreOptions,
    #[command(flatten)]
    query: Query,
    /// A topic filter, such as rooms/7/thermostat or '$where/co2 > 1000/rooms/+/climate'
    #[arg(value_name = "FILTER", required_unless_present_any = ["history", "pull"])]
    filters: Vec<String>,
}

impl SubArgs {
    pub fn run(mut self) -> miette::Result<ExitCode> {
        let catalog = self.device.catalog()?;
        let folder = self.save.clone();
        let mut output = Output::new(&catalog, folder.as_deref(), self.query.history)?;
        let mut history = None;
        if let Some(path) = &self.store.store {
            if self.query.history {
                self.query.run(path, &self.filters, &catalog, &mut output)?;
                return Ok(ExitCode::SUCCESS);
            }
            ensure!(
                self.device.node.is_some() || path.exists(),
                "a new store needs --node"
            );
            let opened = history.insert(History::open(path, Access::Write)?);
            self.device.recall(&opened.database)?;
        }
        self.device.prepare()?;
        let filters = self.spelled_filters();
        let qos = self.qos.unwrap_or(match history {
            Some(_) => QoS::ExactlyOnce,
            None => QoS::AtLeastOnce,
        });
        let subscriptions: Vec<_> = filters.iter().map(|it| (it.as_str(), qos)).collect();
        let sealing = self.device.sealing()?;
        let sleeps = self.mailbox || self.sleep.is_some();
        let keeps_session = sleeps || history.is_some();
        let mut client = Client::start(Settings {
            keeps_session,
            sleeps,
            ..self.device.settings(sealing.as_ref(), &subscriptions)
        })?;
        let stored_before = history.as_ref().map(History::recent).transpose()?;
        client.keep_deliveries(stored_before.unwrap_or_default(), &catalog);
        let stop = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // The first signal asks for an orderly end, and a second does not wait for it.
            flag::register_conditional_default(signal, stop.clone()).into_diagnostic()?;
            flag::register(signal, stop.clone()).into_diagnostic()?;
        }
        let mut receiver = Receiver {
            args: &self,
            catalog: &catalog,
            filters: &filters,
            client,
            history,
            output,
            stop: &stop,
            printed: 0,
            has_subscribed: false,
            has_trimmed: false,
            is_done: false,
        };
        let received = receiver.run();
        let mut client = receiver.client;
        if keeps_session && received.is_err() {
            client.abandon();
        }
        let must_leave = !keeps_session && self.pull.is_none() && client.is_connected();
        let left = must_leave.then(|| client.leave()).transpose();
        received?;
        left?;
        Ok(ExitCode::SUCCESS)
    }

    fn spelled_filters(&self) -> Vec<String> {
        let mut prefix = self
            .pull
            .map(|id| format!("$pull/{id}/"))
            .unwrap_or_default();
        prefix.extend(self.notify.map(|bytes| format!("$notify/{bytes}/")));
        prefix.extend(self.latest.then_some("$latest/"));
        match &self.filters[..] {
            [] => vec![prefix + "#"],
            filters => filters.iter().map(|it| format!("{prefix}{it}")).collect(),
        }
    }
}

struct Receiver<'a> {
    args: &'a SubArgs,
    catalog: &'a Catalog,
    filters: &'a [String],
    client: Client<'a>,
    history: Option<History>,
    output: Output<'a>,
    stop: &'a AtomicBool,
    printed: u64,
    has_subscribed: bool,
    has_trimmed: bool,
    is_done: bool,
}

impl Receiver<'_> {
    fn run(&mut self) -> miette::Result<()> {
        let mut is_dropping_filters = self.drop_old_filters()?;
        self.hand_over_stored()?;
        while !self.is_done && !self.stop.load(Ordering::Relaxed) {
            // Without a store, a message beyond the count would be acknowledged and then lost.
            if let (Some(count), None) = (self.args.count, &self.history) {
                self.client.take_at_most(count - self.printed);
            }
            let polled = self.client.poll(TICK);
            // The next poll acknowledges these.
            self.take_deliveries()?;
            let mut may_sleep = self.take_notices()?;
            if is_dropping_filters && self.client.is_idle() {
                is_dropping_filters = false;
                self.note_filters(self.filters)?;
            }
            match polled {
                Err(Error::Timeout { cause, .. }) if self.args.sleep.is_some() => {
                    eprintln!("no link: {cause}");
                    may_sleep = true;
                }
                Err(Error::Timeout { .. }) if self.has_subscribed && !self.args.mailbox => {}
                polled => polled?,
            }
            if may_sleep {
                self.sleep();
            }
        }
        Ok(())
    }

    /// The gateway holds a kept session's filters until they are given up.
    fn drop_old_filters(&mut self) -> miette::Result<bool> {
        let Some(history) = self.history.as_ref().filter(|_| self.args.pull.is_none()) else {
            return Ok(false);
        };
        let held: String = history.database.setting(FILTERS)?.unwrap_or_default();
        let is_old = |filter: &&str| !self.filters.iter().any(|it| it == filter);
        let old: Vec<_> = held.split_terminator('\0').filter(is_old).collect();
        let all = old.iter().copied().map(String::from);
        self.note_filters(&all.chain(self.filters.iter().cloned()).collect::<Vec<_>>())?;
        if !old.is_empty() {
            self.client.unsubscribe(&old)?;
        }
        Ok(!old.is_empty())
    }

    fn note_filters(&self, filters: &[String]) -> miette::Result<()> {
        if let Some(history) = &self.history {
            history.database.set(FILTERS, filters.join("\0"))?;
            history.database.commit()?;
        }
        Ok(())
    }

    fn take_deliveries(&mut self) -> miette::Result<()> {
        for mut delivery in self.client.take_deliveries() {
            self.fill_topic(delivery.id, &mut delivery.topic);
            let topic = delivery.topic;
            let filters = &self.args.filters;
            let is_pulled = self.args.pull.is_some()
                && !topic.starts_with(NOTICE)
                && (self.history.is_none()
                    || filters.is_empty()
                    || filters.iter().any(|it| topic::matches(it, &topic)));
            let message = Received {
                at_ms: wall_ms(),
                topic,
                id: delivery.id,
                payload: delivery.payload,
            };
            match &mut self.history {
                Some(history) => history.add(&message, delivery.hash)?,
                None => self.printed += u64::from(self.output.add(&message)?),
            }
            self.is_done |= is_pulled;
        }
        self.hand_over_stored()
    }

    /// A frame leaves out the topic that the message's template gives for this node.
    fn fill_topic(&self, id: u16, topic: &mut String) {
        if let Some(kind) = self.catalog.by_id(id).filter(|_| topic.is_empty()) {
            kind.topic.write(self.args.device.node(), topic);
        }
    }

    /// What was stored and not printed, as after a crash, comes first.
    fn hand_over_stored(&mut self) -> miette::Result<()> {
        if let Some(history) = &mut self.history {
            history.database.commit()?;
            while self.args.count != Some(self.printed)
                && let Some(message) = history.next_unprinted()?
            {
                self.printed += u64::from(self.output.add(&message)?);
            }
        }
        let is_read = self.output.flush()?;
        self.is_done |= !is_read || self.args.count == Some(self.printed);
        if let Some(history) = self.history.as_mut().filter(|_| is_read) {
            let dropped = history.trim(self.args.store.store_bytes)?;
            history.database.commit()?;
            if dropped > 0 && !std::mem::replace(&mut self.has_trimmed, true) {
                eprintln!("the store has reached --store-bytes, so its oldest messages make room");
            }
        }
        Ok(())
    }

    /// Returns whether the mailbox is empty.
    fn take_notices(&mut self) -> miette::Result<bool> {
        let mut may_sleep = false;
        while let Some(notice) = self.client.next_notice() {
            match notice {
                Notice::Subscribed(codes) => self.check_granted(&codes)?,
                Notice::Gone { id } if self.args.pull == Some(id) => {
                    bail!("the gateway has no valid message {id}: it has expired, or never was")
                }
                Notice::Unreadable {
                    id,
                    mut topic,
                    payload,
                } => {
                    self.fill_topic(id, &mut topic);
                    if let Err(problem) =
                        decode(self.catalog, id, &payload, &mut Reading::default())
                    {
                        eprintln!("{topic}: {problem}; the message was refused");
                    }
                    ensure!(
                        self.args.pull.is_none(),
                        "the pulled message cannot be read"
                    );
                }
                Notice::Lost(cause) => eprintln!("connecting again: {cause}"),
                Notice::MaySleep => may_sleep = true,
                _ => {}
            }
        }
        Ok(may_sleep)
    }

    fn check_granted(&mut self, codes: &[Code]) -> miette::Result<()> {
        let mut answers = self.filters.iter().zip(codes);
        if let Some((filter, code)) = answers.find(|(_, code)| code.is_failure()) {
            bail!(
                help = "the gateway's log and $SYS/pith/rejects have the cause",
                "the gateway refused {filter:?}: {code}"
            );
        }
        self.has_subscribed = true;
        eprintln!("subscribed to {}", self.filters.join(", "));
        Ok(())
    }

    fn sleep(&mut self) {
        let Some(period) = self.args.sleep else {
            self.is_done = true;
            return;
        };
        let since = Instant::now();
        while since.elapsed() < period && !self.stop.load(Ordering::Relaxed) {
            thread::sleep(TICK.min(period.saturating_sub(since.elapsed())));
        }
        self.client.wake();
    }
}
