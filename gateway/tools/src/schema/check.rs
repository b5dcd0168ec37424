//! `pith schema check`

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use pith_access::commands::print;
use pith_compiler::compare::compare;
use pith_model::Catalog;

use super::plural::counted;

#[derive(Debug, Args)]
pub struct CheckArgs {
    /// Sets, or folders of them, that are to be loaded together
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// The sets that deployed devices were built with; may be repeated
    #[arg(long, value_name = "OLD")]
    against: Vec<PathBuf>,
}

impl CheckArgs {
    pub fn run(self) -> miette::Result<ExitCode> {
        let Some(catalog) = load(&self.paths) else {
            return Ok(ExitCode::FAILURE);
        };
        let (count, verb) = match catalog.messages().len() {
            1 => (1, "is"),
            count => (count, "are"),
        };
        print(format_args!("{} {verb} valid\n", counted(count, "message")))?;
        if self.against.is_empty() {
            return Ok(ExitCode::SUCCESS);
        }
        let Some(old) = load(&self.against) else {
            return Ok(ExitCode::FAILURE);
        };
        let changes = compare(&old, &catalog);
        for change in &changes {
            print(format_args!("{change}\n"))?;
        }
        let breaking = changes.iter().filter(|change| change.breaks()).count();
        if breaking == 0 {
            print("deployed devices keep working\n")?;
            return Ok(ExitCode::SUCCESS);
        }
        print(format_args!(
            "{} would break deployed devices\n",
            counted(breaking, "change")
        ))?;
        Ok(ExitCode::FAILURE)
    }
}

/// Prints errors one a line and unwrapped, so that editors can jump to them.
fn load(paths: &[PathBuf]) -> Option<Catalog> {
    match pith_compiler::load(paths) {
        Ok(catalog) if catalog.messages().len() > 0 => return Some(catalog),
        Ok(_) => eprintln!(
            "{}: no message was found; name .toml files with a [[message]], or their folder",
            paths[0].display()
        ),
        Err(errors) => eprintln!("{errors}\n{}", counted(errors.0.len(), "error")),
    }
    None
}
