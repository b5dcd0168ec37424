//! `pith pub`: its options, and the sender for messages that are sent once and not stored.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use miette::bail;
use pith_link::{Link, SendError};
use pith_model::Catalog;
use pith_wire::{Publish, QoS, batch};

use super::batches::{Batch, Batches, Reading};
use super::input::{self, Input, Item, ReadAhead};
use super::options::{self, DeviceOptions};
use super::rate::Rate;
use super::report::{GIVEN_UP, INCOMPLETE};
use super::tracked::{Origin, Source, Tracking};
use super::wake::Wakes;
use super::{Client, Error, Notice, Settings};
use crate::table::Spelling;

/// A pause in the input of this length sends what is queued, rather than wait to fill a datagram.
const PAUSE: Duration = Duration::from_millis(2);
/// The longest that the socket goes unserved, whatever the input does.
const SERVICE: Duration = Duration::from_millis(50);
/// A larger batch is halved, so that with its frame it fits a datagram that is not fragmented.
const BATCH_BYTES: usize = Link::UDP.pack_bytes - 32;

/// Publish as a device
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input"))]
#[command(group = clap::ArgGroup::new("work").required(true).multiple(true).args(["json", "csv", "file", "tlog", "store", "wake"]))]
#[command(mut_arg("node", |node| node.required(false).required_unless_present_any(["tlog", "store"])))]
pub struct PubArgs {
    #[command(flatten)]
    device: DeviceOptions,
    /// The message that each object or row holds
    #[arg(long, value_name = "NAME", requires = "schemas")]
    message: Option<String>,
    /// The topic, in place of the message's own
    #[arg(long)]
    topic: Option<String>,
    /// 0 (at most once), 1 (at least once) or 2 (exactly once)
    /// [default: 0; 1 with --wake, --deadline or --announce; 2 with --store]
    #[arg(long, value_name = "Q", value_parser = options::qos)]
    qos: Option<QoS>,
    /// Send at most this many messages a second
    #[arg(long = "rate", value_name = "HZ", value_parser = options::interval)]
    interval: Option<Duration>,
    /// Send up to this many readings of a message in one frame; implies --short
    #[arg(long, value_name = "N", conflicts_with = "file", value_parser = clap::value_parser!(u8).range(1..))]
    batch: Option<u8>,
    /// The longest that a reading waits for its batch to fill
    #[arg(long, value_name = "SECONDS", default_value = "1", requires = "batch", value_parser = options::seconds)]
    batch_delay: Duration,
    /// One JSON object, or - for any number of them on standard input
    #[arg(long, value_name = "TEXT", group = "input", requires = "message")]
    json: Option<String>,
    /// A table with a message in each row, or - for standard input
    #[arg(long, value_name = "FILE", group = "input", requires = "message")]
    csv: Option<PathBuf>,
    /// Up to 16 MiB of opaque bytes for --topic, or - for standard input
    #[arg(long, group = "input", requires = "topic", conflicts_with_all = ["message", "map"])]
    file: Option<PathBuf>,
    /// A MAVLink recording; its systems are the nodes, unless --node is given
    #[arg(long, value_name = "FILE", group = "input", requires = "schemas")]
    #[arg(conflicts_with_all = ["message", "topic", "map"])]
    tlog: Option<PathBuf>,
    /// Act as a device that wakes: send each reading with no session, and print the commands that
    /// waited for it
    #[arg(long, conflicts_with_all = ["batch", "tlog", "tracked"])]
    wake: bool,
    #[command(flatten)]
    tracking: Tracking,
    #[command(flatten)]
    spelling: Spelling,
}

impl PubArgs {
    pub fn run(mut self) -> miette::Result<ExitCode> {
        if self.tracking.is_wanted() {
            let open = || self.input();
            let source = self.origin().map(|origin| -> miette::Result<_> {
                let (topic, catalog) = (self.topic.as_deref(), self.device.catalog()?);
                Ok(Source {
                    open: &open,
                    origin,
                    topic,
                    catalog,
                })
            });
            let (device, source) = (self.device.clone(), source.transpose()?);
            return self.tracking.run(device, source, self.qos, self.interval);
        }
        self.device.prepare()?;
        if self.wake {
            let wakes = Wakes {
                input: self.origin().map(|_| self.input()).transpose()?,
                topic: self.topic.as_deref().unwrap_or_default(),
                qos: self.qos.unwrap_or(QoS::AtLeastOnce),
                interval: self.interval,
            };
            return wakes.run(&self.device);
        }
        let Some(path) = &self.tlog else {
            return self.send(self.input()?);
        };
        let mut status = ExitCode::SUCCESS;
        for (node, input) in input::tlog(path, &self.device.catalog()?, self.device.node)? {
            self.device.node = Some(node);
            eprintln!("as node {node}:");
            if self.send(input)? != ExitCode::SUCCESS {
                status = INCOMPLETE.into();
            }
        }
        Ok(status)
    }

    fn send(&self, input: Input) -> miette::Result<ExitCode> {
        let sealing = self.device.sealing()?;
        let size = self.batch.map_or(1, usize::from);
        let short = self.device.short || self.batch.is_some();
        let settings = Settings {
            short,
            // A clean start would release the records that keep a store's QoS 2 from doubling.
            keeps_session: true,
            frames_alone: (short || sealing.is_some())
                && size == 1
                && self.qos() == QoS::AtMostOnce,
            ..self.device.settings(sealing.as_ref(), &[])
        };
        let topic = self.topic.as_deref().unwrap_or_default();
        let mut sender = Sender {
            batches: Batches::new(size, self.batch_delay, topic),
            catalog: (size > 1).then(|| self.device.catalog()).transpose()?,
            client: Client::connect(settings)?,
            args: self,
            progress: input.progress.clone(),
            unanswered: HashMap::new(),
            rate: Rate::new(self.interval),
            payload_bytes: 0,
            done: 0,
            failed: 0,
            may_have_lost: false,
        };
        let outcome = sender.send_all(input);
        sender.progress.finish_and_clear();
        sender.summarise();
        outcome?;
        Ok(if sender.failed > 0 || sender.may_have_lost {
            INCOMPLETE.into()
        } else {
            ExitCode::SUCCESS
        })
    }

    fn qos(&self) -> QoS {
        self.qos.unwrap_or(QoS::AtMostOnce)
    }

    /// `None` if there is no input.
    fn origin(&self) -> Option<Origin> {
        let Some(path) = self.csv.as_ref().or(self.file.as_ref()) else {
            return match self.json.as_deref()? {
                "-" => Some(Origin::Pipe),
                _ => Some(Origin::Single),
            };
        };
        Some(match path.canonicalize() {
            Ok(whole) if path.as_os_str() != "-" && whole.is_file() => match &self.message {
                Some(message) => Origin::Table(format!("{}\0{message}", whole.display())),
                None => Origin::Single,
            },
            _ => Origin::Pipe,
        })
    }

    fn input(&self) -> miette::Result<Input> {
        if let Some(path) = &self.file {
            return input::opaque(path);
        }
        let catalog = self.device.catalog()?;
        let name = self.message.as_deref().unwrap_or_default();
        let Some(message) = catalog.by_name(name).cloned() else {
            let names: Vec<_> = catalog.messages().map(|m| m.name.as_str()).collect();
            let help = format!("the schemas have {}", input::some_of(&names));
            bail!(help = help, "there is no message called {name:?}");
        };
        match (&self.csv, self.json.as_deref().unwrap_or_default()) {
            (Some(path), _) => input::csv(path, message, &self.spelling),
            (None, "-") => input::json_lines("-".as_ref(), message, &self.spelling),
            (None, text) => input::json(text, &message, &self.spelling),
        }
    }
}

struct Sender<'a> {
    args: &'a PubArgs,
    client: Client<'a>,
    progress: ProgressBar,
    batches: Batches,
    /// For the layouts of batches.
    catalog: Option<Catalog>,
    /// The first line and the readings of each frame that waits for its answer, by its number.
    unanswered: HashMap<u16, (Option<u64>, u64)>,
    rate: Rate,
    payload_bytes: usize,
    /// Sent and, above QoS 0, acknowledged.
    done: u64,
    failed: u64,
    may_have_lost: bool,
}

impl<'a> Sender<'a> {
    fn send_all(&mut self, input: Input) -> miette::Result<()> {
        let mut items = ReadAhead::start(input);
        let mut served = Instant::now();
        loop {
            let is_idle = self.client.is_idle();
            let item = items.next(if is_idle { SERVICE } else { PAUSE });
            let paused = item.is_none();
            match item {
                Some(Item::Payload {
                    line,
                    id,
                    bytes: payload,
                }) => {
                    self.keep_to_rate()?;
                    self.payload_bytes += payload.len();
                    let full = self.batches.add(id, Reading { line, payload });
                    self.send_batches(full)?;
                }
                Some(Item::Bad(problem)) => self.fail(None, 1, problem),
                None if items.has_ended() => break,
                None => {}
            }
            if paused || served.elapsed() >= SERVICE {
                self.send_due()?;
                self.poll(Duration::ZERO)?;
                served = Instant::now();
            }
        }
        let rest = self.batches.take_all();
        self.send_batches(rest)?;
        let mut settled = Ok(());
        // A bar moves only as notices are taken.
        while settled.is_ok() && !self.unanswered.is_empty() {
            settled = self.poll(SERVICE);
        }
        let settled = settled.and_then(|()| self.client.settle());
        self.take_notices();
        items.error.map_or(settled.map_err(Into::into), Err)
    }

    fn send_due(&mut self) -> Result<(), Error> {
        while let Some(batch) = self.batches.take_due() {
            self.send(batch.id, &batch.readings)?;
        }
        Ok(())
    }

    fn send_batches(&mut self, batches: impl IntoIterator<Item = Batch>) -> Result<(), Error> {
        (batches.into_iter()).try_for_each(|batch| self.send(batch.id, &batch.readings))
    }

    /// Sends readings in one frame or, if that would be too large, in several.
    fn send(&mut self, id: u16, readings: &[Reading]) -> Result<(), Error> {
        let (line, count) = (readings[0].line, readings.len() as u64);
        let queued = match readings {
            [only] => self.queue(id, &only.payload, Client::publish),
            _ => {
                let message = self.catalog.as_ref().and_then(|catalog| catalog.by_id(id));
                let layout = message.map(|it| it.batch_layout()).unwrap_or_default();
                let payloads = readings.iter().map(|reading| &reading.payload[..]);
                let mut packed = [0; BATCH_BYTES];
                batch::encode(&layout, payloads, &mut packed)
                    .map_err(|error| Error::Unsendable(SendError::Frame(error)))
                    .and_then(|len| self.queue(id, &packed[..len], Client::publish_batch))
            }
        };
        match queued {
            // A long message is answered whatever its QoS.
            Ok(seq) if self.args.qos() == QoS::AtMostOnce && self.client.record(seq).is_none() => {
                self.done += count
            }
            Ok(seq) => drop(self.unanswered.insert(seq, (line, count))),
            Err(Error::Unsendable(SendError::Frame(_))) if count > 1 => {
                let (first, second) = readings.split_at(readings.len() / 2);
                self.send(id, first)?;
                self.send(id, second)?;
            }
            Err(Error::Unsendable(SendError::Frame(error))) => self.fail(line, 1, error),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn queue(
        &mut self,
        id: u16,
        payload: &[u8],
        push: fn(&mut Client<'a>, Publish) -> Result<u16, Error>,
    ) -> Result<u16, Error> {
        let publish = Publish {
            message: id,
            qos: self.args.qos(),
            topic: self.args.topic.as_deref().unwrap_or_default(),
            payload,
        };
        let mut queued = push(&mut self.client, publish);
        if let Err(Error::Resting) = queued {
            self.say(format_args!("pausing: {}", Error::Resting));
        }
        while let Err(Error::Resting) = queued {
            self.poll(Duration::from_secs(1))?;
            queued = push(&mut self.client, publish);
        }
        self.take_notices();
        queued
    }

    fn keep_to_rate(&mut self) -> Result<(), Error> {
        while !self.rate.wait().is_zero() {
            self.send_due()?;
            self.poll(self.rate.wait().min(SERVICE))?;
        }
        self.rate.spend();
        Ok(())
    }

    fn poll(&mut self, wait: Duration) -> Result<(), Error> {
        let polled = self.client.poll(wait);
        self.take_notices();
        polled
    }

    fn take_notices(&mut self) {
        while let Some(notice) = self.client.next_notice() {
            match notice {
                Notice::Published { seq, code } => {
                    let (line, count) = self.unanswered.remove(&seq).unwrap_or((None, 1));
                    if code.is_failure() {
                        let it = match count {
                            1 => "it".into(),
                            _ => format!("the batch of {count} that starts here"),
                        };
                        let problem = format!("the gateway refused {it}: {code}");
                        self.fail(line, count, problem);
                    } else {
                        self.done += count;
                    }
                }
                Notice::Cancelled { seq } => {
                    let (line, count) = self.unanswered.remove(&seq).unwrap_or((None, 1));
                    self.fail(line, count, GIVEN_UP);
                }
                Notice::Progress { bytes } if self.args.file.is_some() => {
                    self.progress.set_position(bytes as u64)
                }
                Notice::Lost(cause) => {
                    let is_long_file = self.args.file.is_some() && !self.unanswered.is_empty();
                    self.may_have_lost |= self.args.qos() == QoS::AtMostOnce && !is_long_file;
                    self.say(format_args!("connecting again: {cause}"));
                }
                _ => {}
            }
        }
    }

    fn fail(&mut self, line: Option<u64>, count: u64, problem: impl Display) {
        self.failed += count;
        match line {
            Some(line) => self.say(format_args!("line {line}: {problem}")),
            None => self.say(problem),
        }
    }

    fn say(&self, text: impl Display) {
        self.progress.suspend(|| eprintln!("{text}"));
    }

    fn summarise(&mut self) {
        let air = self.client.close();
        let verb = match self.args.qos() {
            QoS::AtMostOnce => "sent",
            _ => "acknowledged",
        };
        let mut summary = format!("{} {verb}", self.done);
        if self.failed > 0 {
            summary += &format!(", {} failed", self.failed);
        }
        if !self.unanswered.is_empty() {
            let count: u64 = self.unanswered.values().map(|&(_, count)| count).sum();
            summary += &format!(", {count} unanswered");
        }
        if let Some(line) = self.unanswered.values().filter_map(|it| it.0).min() {
            summary += &format!(" from line {line} on");
        }
        if self.may_have_lost {
            summary += "; some may have been lost with the connection, which --qos 1 prevents";
        }
        if self.done > 0 && self.args.file.is_some() {
            eprintln!("{}", air.against(self.payload_bytes));
        } else if self.done > 0 {
            let each = air.sent as f64 / self.done as f64;
            eprintln!("{} bytes out, {each:.2} a reading", air.sent);
        }
        eprintln!("{summary}");
    }
}
