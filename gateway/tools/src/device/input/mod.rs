//! What `pith pub` sends. Each kind of input is one function that gives an [`Input`].

mod columns;
mod items;
#[cfg(test)]
mod tests;
mod tlog;

use std::io::{BufRead, Read};
use std::path::Path;
use std::sync::Arc;

use miette::{IntoDiagnostic, WrapErr, bail, ensure};
use pith_model::{MessageType, Reading};
use pith_wire::long::MAX_BODY;

use crate::table::{self, Spelling, Table};
pub(super) use columns::Mapping;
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

pub(super) fn json(text: &str, message: &MessageType) -> miette::Result<Input> {
    let mut reading = Reading::default();
    let parsed = message
        .parse_json(text.as_bytes(), &mut reading)
        .into_diagnostic();
    parsed.wrap_err_with(|| format!("--json does not fit {}", message.name))?;
    Ok(Input::of(vec![encode(None, message, &reading)]))
}

pub(super) fn json_lines(message: Arc<MessageType>) -> miette::Result<Input> {
    let (file, _, progress) = open(Path::new("-"))?;
    let mut text = table::text(progress.wrap_read(file));
    let (mut line, mut json, mut reading) = (0, Vec::new(), Reading::default());
    Ok(Input::from_fn(progress, move || {
        loop {
            line += 1;
            json.clear();
            let read = text
                .by_ref()
                .take(table::MAX_ROW_BYTES + 1)
                .read_until(b'\n', &mut json);
            match (read.into_diagnostic()? as u64, json.trim_ascii()) {
                (0, _) => return Ok(None),
                (bytes, _) if bytes > table::MAX_ROW_BYTES => {
                    bail!("line {line} is longer than 1 MiB")
                }
                (_, b"") => {}
                (_, b"{") | (_, [b'[', ..]) if line == 1 => bail!(
                    help = "`jq -c .` rewrites objects so, and `jq -c '.[]'` an array of them",
                    "line 1: --json - takes one whole object on each line"
                ),
                (_, json) => {
                    return Ok(Some(match message.parse_json(json, &mut reading) {
                        Ok(()) => encode(Some(line), &message, &reading),
                        Err(misfit) => Item::Bad(format!("line {line}: {misfit}")),
                    }));
                }
            }
        }
    }))
}

pub(super) fn csv(
    path: &Path,
    message: Arc<MessageType>,
    mappings: &[Mapping],
    spelling: Spelling,
) -> miette::Result<Input> {
    let wanted = columns::Wanted::new(message.clone(), mappings)?;
    let (file, supply, progress) = open(path)?;
    let is_header = |names: &[String]| wanted.is_header(names);
    let table = Table::open(progress.wrap_read(file), supply, spelling, is_header);
    let mut table = table
        .into_diagnostic()
        .wrap_err_with(|| cannot_read(path))?;
    let columns = wanted.find(table.columns())?;
    for field in columns.left_out() {
        progress.suspend(|| eprintln!("no column holds {field}, so it is left out"));
    }

    let mut reading = Reading::default();
    Ok(Input::from_fn(progress, move || {
        let row = match table.advance() {
            Ok(false) => return Ok(None),
            Ok(true) => columns.read(&mut table, &mut reading),
            Err(error) => Err(error),
        };
        match row {
            Ok(()) => Ok(Some(encode(Some(table.line()), &message, &reading))),
            Err(error @ (table::Error::Row { .. } | table::Error::Cell { .. })) => {
                Ok(Some(Item::Bad(error.to_string())))
            }
            Err(error) => Err(error).into_diagnostic(),
        }
    }))
}
