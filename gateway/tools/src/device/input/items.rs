//! An input as a stream of payloads, and the helpers that every kind of input makes one with.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use miette::{IntoDiagnostic, WrapErr, miette};
use pith_model::{MessageType, Reading};

use crate::table::Supply;

/// How many items are read ahead of the socket.
const READ_AHEAD: usize = 1024;
/// A smaller file is sent before a bar could show much.
const LONG_FILE_BYTES: u64 = 128 << 10;

pub enum Item {
    Payload {
        line: Option<u64>,
        /// The message's id, or 0 for opaque bytes.
        id: u16,
        bytes: Vec<u8>,
    },
    /// A row that cannot be sent: where it is, and why. Later ones still can.
    Bad(String),
}

pub struct Input {
    /// An error ends the input.
    pub items: Box<dyn Iterator<Item = miette::Result<Item>> + Send>,
    pub progress: ProgressBar,
}

impl Input {
    pub fn of(items: Vec<Item>) -> Self {
        Self {
            items: Box::new(items.into_iter().map(Ok)),
            progress: ProgressBar::hidden(),
        }
    }

    pub fn from_fn(
        progress: ProgressBar,
        mut next: impl FnMut() -> miette::Result<Option<Item>> + Send + 'static,
    ) -> Self {
        let items = Box::new(std::iter::from_fn(move || next().transpose()));
        Self { items, progress }
    }
}

/// The first few names, for a message that says what there is.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 30;
    let shown = names
        .iter()
        .take(SHOWN)
        .map(|name| format!("{:?}", name.as_ref()));
    let more = (names.len() > SHOWN).then(|| format!("{} more", names.len() - SHOWN));
    let list = shown.chain(more).collect::<Vec<_>>().join(", ");
    if list.is_empty() { "none".into() } else { list }
}

pub fn encode(line: Option<u64>, message: &MessageType, reading: &Reading) -> Item {
    let mut bytes = Vec::new();
    message.encode(reading, &mut bytes);
    Item::Payload {
        line,
        id: message.id,
        bytes,
    }
}

/// Opens a file, or standard input for `-`.
pub fn open(path: &Path) -> miette::Result<(File, Supply, ProgressBar)> {
    let file = match path.to_str() {
        Some("-") => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        _ => File::open(path),
    };
    let opened = file.and_then(|file| Ok((file.metadata()?, file)));
    let (metadata, file) = opened
        .into_diagnostic()
        .wrap_err_with(|| cannot_read(path))?;
    Ok(match metadata.is_file() {
        true => (file, Supply::Stored, bar(metadata.len(), LONG_FILE_BYTES)?),
        false => (file, Supply::Live, ProgressBar::hidden()),
    })
}

pub fn bar(bytes: u64, shown_from: u64) -> miette::Result<ProgressBar> {
    if bytes < shown_from {
        return Ok(ProgressBar::hidden());
    }
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%, {eta} left");
    Ok(ProgressBar::new(bytes).with_style(style.into_diagnostic()?))
}

pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// Reads one byte past `most`, so that the caller can tell that a file is too large.
pub fn read_at_most(path: &Path, most: u64) -> miette::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = open(path)?.0.take(most + 1).read_to_end(&mut bytes);
    read.into_diagnostic().wrap_err_with(|| cannot_read(path))?;
    Ok(bytes)
}

/// Reads an input on a thread, because a pipe can block for ever while the link must be served.
pub struct ReadAhead {
    items: Receiver<miette::Result<Item>>,
    /// `None` once the input has ended.
    thread: Option<JoinHandle<()>>,
    /// What ended the input early.
    pub error: Option<miette::Report>,
}

impl ReadAhead {
    pub fn start(Input { mut items, .. }: Input) -> Self {
        let (queue, received) = mpsc::sync_channel(READ_AHEAD);
        let thread = thread::spawn(move || drop(items.try_for_each(|item| queue.send(item))));
        Self {
            items: received,
            thread: Some(thread),
            error: None,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.thread.is_none()
    }

    /// `None` if no item comes within `wait`, or the input has ended.
    pub fn next(&mut self, wait: Duration) -> Option<Item> {
        self.thread.as_ref()?;
        match self.items.recv_timeout(wait) {
            Ok(Ok(item)) => return Some(item),
            Ok(Err(error)) => (self.error, self.thread) = (Some(error), None),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                let has_failed = self.thread.take()?.join().is_err();
                self.error = has_failed.then(|| miette!("reading the input failed"));
            }
        }
        None
    }
}
