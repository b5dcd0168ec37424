//! What `pith pub` sends. Each kind of input is one function that gives an [`Input`].

mod columns;
mod items;
#[cfg(test)]
mod tests;
mod tlog;

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use miette::{IntoDiagnostic, WrapErr, ensure};
use pith_model::{MessageType, Reading};
use pith_wire::long::MAX_BODY;

use crate::table::json::{Objects, in_zone};
use crate::table::{Error, Spelling, Supply, Table};
pub(super) use items::{Input, Item, ReadAhead, some_of};
use items::{bar, cannot_read, encode, open, read_at_most};
pub(super) use tlog::tlog;

/// A body gets a progress bar from this size on, since a narrow link may take long to carry it.
const LONG_BODY_BYTES: u64 = 4 << 10;

pub(super) fn opaque(path: &Path) -> miette::Result<Input> {
    let bytes = read_at_most(path, MAX_BODY as u64)?;
    ensure!(
        bytes.len() <= MAX_BODY,
        "{} is larger than 16 MiB, the most that a message holds",
        path.display()
    );
    // The sender moves this bar, as the gateway reports what it holds.
    let progress = bar(bytes.len() as u64, LONG_BODY_BYTES)?;
    let item = Item::Payload {
        line: None,
        id: 0,
        bytes,
    };
    Ok(Input {
        progress,
        ..Input::of(vec![item])
    })
}

pub(super) fn json(
    text: &str,
    message: &MessageType,
    spelling: &Spelling,
) -> miette::Result<Input> {
    if let Some(option) = spelling.only_for_tables() {
        return Err(Error::OnlyForTables(option)).into_diagnostic();
    }
    let zoned = (spelling.zone.as_ref()).map(|zone| in_zone(text, message, zone, 1));
    let zoned = zoned.transpose().into_diagnostic()?;
    let mut reading = Reading::default();
    let parsed = message
        .parse_json(zoned.as_deref().unwrap_or(text).as_bytes(), &mut reading)
        .into_diagnostic();
    parsed.wrap_err_with(|| format!("--json does not fit {}", message.name))?;
    Ok(Input::of(vec![encode(None, message, &reading)]))
}

pub(super) fn json_lines(
    path: &Path,
    message: Arc<MessageType>,
    spelling: &Spelling,
) -> miette::Result<Input> {
    checked(path, |source, supply, _| {
        let mut objects = Objects::open(source, supply, spelling).into_diagnostic()?;
        let (message, zone) = (message.clone(), spelling.zone.clone());
        let mut reading = Reading::default();
        Ok(Box::new(move || {
            let Some((line, json)) = objects.next_object()? else {
                return Ok(None);
            };
            let zoned = (zone.as_ref()).map(|zone| in_zone(json, &message, zone, line));
            let zoned = zoned.transpose()?;
            let json = zoned.as_deref().unwrap_or(json);
            Ok(Some(
                match message.parse_json(json.as_bytes(), &mut reading) {
                    Ok(()) => encode(Some(line), &message, &reading),
                    Err(misfit) => Item::Bad(format!("line {line}: {misfit}")),
                },
            ))
        }))
    })
}

pub(super) fn csv(
    path: &Path,
    message: Arc<MessageType>,
    spelling: &Spelling,
) -> miette::Result<Input> {
    let wanted = columns::Wanted::new(message.clone(), &spelling.map)?;
    checked(path, |source, supply, say| {
        let table = Table::open(source, supply, spelling.clone(), |it| wanted.is_header(it));
        let mut table = (table.into_diagnostic()).wrap_err_with(|| cannot_read(path))?;
        let columns = wanted.find(&mut table)?;
        for field in columns.left_out() {
            say(format!("no column holds {field}, so it is left out"));
        }
        let (message, mut reading) = (message.clone(), Reading::default());
        Ok(Box::new(move || {
            let has_row = table.advance();
            table.take_notes().into_iter().for_each(&say);
            if !has_row? {
                return Ok(None);
            }
            columns.read(&mut table, &mut reading)?;
            Ok(Some(encode(Some(table.line()), &message, &reading)))
        }))
    })
}

/// Gives the next item of a pass over a file.
type Pass = Box<dyn FnMut() -> Result<Option<Item>, Error> + Send>;
/// Prints a note.
type Say = Box<dyn Fn(String) + Send>;

/// Reads a file through once before any of it is sent, so that what would stop it halfway stops it
/// at the start, and it can be sent again with another option. A pipe can be read only once.
fn checked(
    path: &Path,
    start: impl Fn(Box<dyn Read + Send>, Supply, Say) -> miette::Result<Pass>,
) -> miette::Result<Input> {
    let (mut file, supply, progress) = open(path)?;
    if supply == Supply::Stored {
        let top = file.stream_position().into_diagnostic()?;
        let copy = file.try_clone().into_diagnostic()?;
        let mut pass = start(Box::new(copy), supply, Box::new(drop))?;
        while next_item(&mut pass)?.is_some() {}
        file.seek(SeekFrom::Start(top)).into_diagnostic()?;
    }
    let bar = progress.clone();
    let say = Box::new(move |note| bar.suspend(|| eprintln!("{note}")));
    let mut pass = start(Box::new(progress.wrap_read(file)), supply, say)?;
    Ok(Input::from_fn(progress, move || next_item(&mut pass)))
}

fn next_item(pass: &mut Pass) -> miette::Result<Option<Item>> {
    match pass() {
        Err(error @ (Error::Row { .. } | Error::Cell { .. })) => {
            Ok(Some(Item::Bad(error.to_string())))
        }
        next => next.into_diagnostic(),
    }
}
