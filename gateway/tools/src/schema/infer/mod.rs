//! `pith schema infer`

mod csv;
mod json;
mod survey;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, value_parser};
use miette::{Context, IntoDiagnostic, ensure};
use pith_access::commands::print;
use pith_compiler::infer::{Origin, Proposal, propose};
use pith_model::MAX_ID;

use crate::table::Spelling;

#[derive(Debug, Args)]
pub struct InferArgs {
    /// JSON objects if its name ends in .jsonl, .ndjson or .json; otherwise CSV
    file: PathBuf,
    /// The message's name; by default the file's
    #[arg(long, value_name = "NAME")]
    message: Option<String>,
    /// The message's id
    #[arg(long, value_name = "ID", default_value_t = 1, value_parser = value_parser!(u16).range(1..=i64::from(MAX_ID)))]
    first_id: u16,
    #[command(flatten)]
    spelling: Spelling,
}

impl InferArgs {
    pub fn run(self) -> miette::Result<ExitCode> {
        let Proposal { message, notes } = self
            .propose()
            .wrap_err_with(|| format!("cannot infer a message from {}", self.file.display()))?;
        for note in notes {
            eprintln!("note: {note}");
        }
        print(pith_compiler::print_message(&message))?;
        Ok(ExitCode::SUCCESS)
    }

    pub(crate) fn propose(&self) -> miette::Result<Proposal> {
        let file = File::open(&self.file).into_diagnostic()?;
        let extension = self.file.extension().unwrap_or_default();
        let (origin, survey) = match ["jsonl", "ndjson", "json"]
            .iter()
            .any(|json| extension.eq_ignore_ascii_case(json))
        {
            true => (Origin::Json, json::survey(file, &self.spelling)?),
            false => (Origin::Table, csv::survey(file, &self.spelling)?),
        };
        let left_out = survey.left_out();
        ensure!(
            survey.rows > 0 && !survey.columns.is_empty(),
            "the file has no readings{}",
            left_out.map(|note| format!(": {note}")).unwrap_or_default()
        );
        let stem = self.file.file_stem().unwrap_or_default().to_string_lossy();
        let name = self.message.as_deref().unwrap_or(&stem);
        let mut proposal = propose(self.first_id, name, &survey.columns, survey.rows, origin);
        proposal
            .notes
            .splice(..0, survey.notes.into_iter().chain(left_out));
        // Arrays inside arrays of objects can together pass a limit that none passes alone.
        pith_compiler::load_str(
            "the proposal",
            &pith_compiler::print_message(&proposal.message),
        )?;
        Ok(proposal)
    }
}
