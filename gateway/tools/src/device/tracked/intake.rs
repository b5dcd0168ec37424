//! Moves `pith pub`'s input into the outbox. It skips what an earlier run has stored, so that the
//! same command can be run again after a crash.

use std::time::Duration;

use indicatif::ProgressBar;
use miette::bail;
use pith_model::Catalog;
use ring::digest::{Context, SHA256};

use crate::device::input::{Input, Item, ReadAhead};
use crate::device::store::{Envelope, Outbox, SendOptions, steady_ms};

/// The most that is stored in one transaction.
const AT_ONCE: usize = 1024;
/// The name under which the latest input is noted, if it was one message.
pub(super) const SINGLE: &str = "";

/// What tells an input from others, when the same command runs again.
pub enum Origin {
    /// A file with this whole path.
    Table(String),
    /// One message, which is new again once its command has finished.
    Single,
    /// It cannot be read twice, so all of it is new.
    Pipe,
}

pub struct Source<'a> {
    pub open: &'a dyn Fn() -> miette::Result<Input>,
    pub origin: Origin,
    pub topic: Option<&'a str>,
    pub catalog: Catalog,
}

pub(super) struct Intake<'a> {
    source: Source<'a>,
    node: u16,
    options: SendOptions,
    lifetime_s: Option<u32>,
    pub items: ReadAhead,
    /// The item that found no room.
    held: Option<Item>,
    name: Option<String>,
    /// How many items have been dealt with, in this run and before, and their digest.
    count: i64,
    digest: Context,
    pub progress: ProgressBar,
    pub bad_rows: u64,
}

impl<'a> Intake<'a> {
    pub fn start(
        source: Source<'a>,
        outbox: &Outbox,
        node: u16,
        options: SendOptions,
        lifetime_s: Option<u32>,
    ) -> miette::Result<Self> {
        let topic = source.topic.unwrap_or_default();
        let name = match &source.origin {
            Origin::Table(path) => Some(format!("{path}\0{topic}")),
            Origin::Single => Some(SINGLE.into()),
            Origin::Pipe => None,
        };
        if name.as_deref() != Some(SINGLE) {
            outbox.forget_input(SINGLE)?;
        }
        let mut digest = Context::new(&SHA256);
        digest.update(topic.as_bytes());
        let (mut input, mut count) = ((source.open)()?, 0);
        if let Some(name) = &name
            && let Some((stored, expected)) = outbox.input(name)?
        {
            let mut read = digest.clone();
            for item in input.items.by_ref().take(stored as usize) {
                absorb(&mut read, &item?);
            }
            if read.clone().finish().as_ref() == expected {
                (digest, count) = (read, stored);
                input
                    .progress
                    .suspend(|| eprintln!("{stored} already stored by an earlier run"));
            } else {
                input = (source.open)()?;
            }
        }
        Ok(Self {
            source,
            lifetime_s,
            node,
            options,
            progress: input.progress.clone(),
            items: ReadAhead::start(input),
            held: None,
            name,
            count,
            digest,
            bad_rows: 0,
        })
    }

    pub fn has_ended(&self) -> bool {
        self.items.has_ended()
    }

    pub fn is_blocked(&self) -> bool {
        self.held.is_some()
    }

    pub fn is_single(&self) -> bool {
        self.name.as_deref() == Some(SINGLE)
    }

    pub fn is_pipe(&self) -> bool {
        self.name.is_none()
    }

    /// Stores what has been read, as far as there is room.
    pub fn store(&mut self, outbox: &mut Outbox, max_bytes: i64) -> miette::Result<()> {
        let before = self.count;
        while self.count < before + AT_ONCE as i64
            && let Some(item) = self.held.take().or_else(|| self.items.next(Duration::ZERO))
        {
            match &item {
                Item::Bad(problem) => {
                    self.bad_rows += 1;
                    self.progress.suspend(|| eprintln!("{problem}"));
                }
                Item::Payload { line, id, bytes } => {
                    let envelope = self.envelope(*line, *id);
                    if !outbox.add(&envelope, bytes, max_bytes)? {
                        if outbox.open == 0 {
                            bail!(
                                "a message of {} bytes needs more --store-bytes",
                                bytes.len()
                            );
                        }
                        self.held = Some(item);
                        break;
                    }
                }
            }
            absorb(&mut self.digest, &item);
            self.count += 1;
        }
        if let Some(name) = self.name.as_ref().filter(|_| self.count > before) {
            outbox.note_input(name, self.count, self.digest.clone().finish().as_ref())?;
        }
        Ok(())
    }

    fn envelope(&self, line: Option<u64>, message: u16) -> Envelope {
        let mut topic = self.source.topic.unwrap_or_default().to_owned();
        let own = self
            .source
            .catalog
            .by_id(message)
            .filter(|_| topic.is_empty());
        if let Some(kind) = own {
            kind.topic.write(self.node, &mut topic);
        }
        let lifetime_s = self.lifetime_s;
        Envelope {
            line: line.map(u64::cast_signed),
            topic,
            is_own_topic: own.is_some(),
            message,
            options: SendOptions {
                deadline_ms: lifetime_s.map(|seconds| steady_ms() + 1000 * i64::from(seconds)),
                ..self.options
            },
        }
    }
}

fn absorb(digest: &mut Context, item: &Item) {
    let (id, bytes) = match item {
        Item::Payload { id, bytes, .. } => (*id, &bytes[..]),
        Item::Bad(_) => (u16::MAX, &[][..]),
    };
    digest.update(&id.to_be_bytes());
    digest.update(&(bytes.len() as u64).to_be_bytes());
    digest.update(bytes);
}
