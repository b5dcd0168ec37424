//! Files go through `pith pub`'s input and `pith schema infer` with a user's own options.

mod columns;
mod files;
mod inferred;

use clap::Parser;
use pith_compiler::{load_str, print_message};
use tempfile::NamedTempFile;

use super::*;
use crate::schema::infer::InferArgs;

#[derive(Parser)]
struct Options<T: clap::Args> {
    #[command(flatten)]
    inner: T,
}

/// A file that holds JSON if it starts as JSON does, and otherwise a table.
struct Sample {
    file: NamedTempFile,
    is_json: bool,
}

impl Sample {
    fn of(bytes: impl AsRef<[u8]>) -> Self {
        let is_json = b"{[/".contains(bytes.as_ref().first().unwrap_or(&0));
        let file = NamedTempFile::with_suffix(if is_json { ".json" } else { ".csv" }).unwrap();
        std::fs::write(&file, bytes).unwrap();
        Self { file, is_json }
    }

    /// Each row as the JSON that its payload holds, or as its error. An error for the whole file
    /// must come before the first row.
    fn send(&self, message: &Arc<MessageType>, options: &[&str]) -> Result<Vec<String>, String> {
        let spelling = Options::<Spelling>::parse_from([&["pub"], options].concat()).inner;
        let read = if self.is_json { json_lines } else { csv };
        let input = read(self.file.path(), message.clone(), &spelling).map_err(explain)?;
        let show = |item| match item {
            Item::Bad(problem) => problem,
            Item::Payload { bytes, .. } => {
                let (mut reading, mut json) = (Reading::default(), Vec::new());
                message.decode(&bytes, &mut reading).unwrap();
                message.write_json(&reading, &mut json);
                String::from_utf8(json).unwrap()
            }
        };
        Ok(input.items.map(|item| show(item.unwrap())).collect())
    }

    /// The message as it loads from what is printed, and the notes.
    fn infer(&self, options: &[&str]) -> Result<(Arc<MessageType>, String), String> {
        let words = [
            "infer",
            "--message",
            "m",
            self.file.path().to_str().unwrap(),
        ];
        let args = Options::<InferArgs>::parse_from([&words, options].concat()).inner;
        let proposal = args.propose().map_err(explain)?;
        let message = message(&print_message(&proposal.message));
        Ok((message, proposal.notes.join("\n")))
    }
}

fn message(set: &str) -> Arc<MessageType> {
    load_str("test.toml", set)
        .unwrap()
        .by_id(1)
        .unwrap()
        .clone()
}

fn explain(error: miette::Report) -> String {
    let help = error.help().map(|help| format!("; {help}"));
    format!("{error:#}{}", help.unwrap_or_default())
}
