//! From the input into the outbox, leaving out what an earlier run has stored.

use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread::{self, JoinHandle};

use indicatif::ProgressBar;
use miette::{bail, miette};
use pith_model::Catalog;
use ring::digest::{Context, SHA256};

use super::Tracking;
use crate::device::input::{Input, Item};
use crate::device::store::{Letter, Outbox, Wish, steady_ms};

/// The most that is read ahead, and stored in one transaction.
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
    tracking: &'a Tracking,
    node: u16,
    wish: Wish,
    items: Receiver<miette::Result<Item>>,
    reader: Option<JoinHandle<()>>,
    /// The item that found no room.
    held: Option<Item>,
    name: Option<String>,
    /// How many items have been dealt with, in this run and before, and their digest.
    count: i64,
    digest: Context,
    pub progress: ProgressBar,
    pub bad_rows: u64,
    /// What ended the input early.
    pub error: Option<miette::Report>,
}

impl<'a> Intake<'a> {
    pub fn start(
        source: Source<'a>,
        outbox: &Outbox,
        tracking: &'a Tracking,
        node: u16,
        wish: Wish,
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
        // A read of a pipe can block for ever, and the link must be served meanwhile.
        let (queue, items) = mpsc::sync_channel(AT_ONCE);
        let Input {
            items: mut all,
            progress,
        } = input;
        let reader = thread::spawn(move || drop(all.try_for_each(|item| queue.send(item))));
        Ok(Self {
            source,
            tracking,
            node,
            wish,
            items,
            reader: Some(reader),
            held: None,
            name,
            count,
            digest,
            progress,
            bad_rows: 0,
            error: None,
        })
    }

    pub fn has_ended(&self) -> bool {
        self.reader.is_none()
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
    pub fn store(&mut self, outbox: &mut Outbox) -> miette::Result<()> {
        let before = self.count;
        while self.count < before + AT_ONCE as i64
            && let Some(item) = self.next()
        {
            match &item {
                Item::Bad(problem) => {
                    self.bad_rows += 1;
                    self.progress.suspend(|| eprintln!("{problem}"));
                }
                Item::Payload { line, id, bytes } => {
                    let letter = self.letter(*line, *id);
                    if !outbox.add(&letter, bytes, self.tracking.store.store_bytes)? {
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

    fn next(&mut self) -> Option<Item> {
        if self.held.is_some() || self.has_ended() {
            return self.held.take();
        }
        match self.items.try_recv() {
            Ok(Ok(item)) => return Some(item),
            Ok(Err(error)) => (self.error, self.reader) = (Some(error), None),
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => {
                let has_failed = self.reader.take()?.join().is_err();
                self.error = has_failed.then(|| miette!("reading the input failed"));
            }
        }
        None
    }

    fn letter(&self, line: Option<u64>, message: u16) -> Letter {
        let mut topic = self.source.topic.unwrap_or_default().to_owned();
        let own = self
            .source
            .catalog
            .by_id(message)
            .filter(|_| topic.is_empty());
        if let Some(kind) = own {
            kind.topic.write(self.node, &mut topic);
        }
        let lifetime_s = self.tracking.lifetime_s();
        Letter {
            line: line.map(u64::cast_signed),
            topic,
            is_own_topic: own.is_some(),
            message,
            wish: Wish {
                deadline_ms: lifetime_s.map(|seconds| steady_ms() + 1000 * i64::from(seconds)),
                ..self.wish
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
