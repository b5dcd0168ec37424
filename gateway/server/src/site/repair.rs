//! `pith repair`: mends the store, the users and the devices of a stopped gateway.

use std::{fs, io};

use clap::Args;
use miette::{IntoDiagnostic, Result, WrapErr};
use pith_store::Report;

use super::{Registry, differences, listed, loaded};
use crate::config::{Config, Location};

#[derive(Args)]
pub struct RepairArgs {
    #[command(flatten)]
    location: Location,
}

impl RepairArgs {
    pub fn run(self) -> Result<()> {
        let mut config = self.location.load()?;
        let last_used = loaded::paths(config.data()).users;
        config.auth.users = config.auth.users.or(last_used);
        let data = config.data();
        let (earlier, mut report) = (Report::earlier(data), Report::new(data));
        let outcome = repair(&config, &mut report);
        report.lines().iter().for_each(|line| println!("{line}"));
        outcome?;
        match report.folder() {
            Some(folder) => println!(
                "Repaired {}. The damaged files and this report are kept in {}.",
                data.display(),
                folder.display()
            ),
            None => println!("Nothing in {} is damaged now.", data.display()),
        }
        for folder in earlier {
            println!(
                "An earlier repair kept its damaged files in {}:",
                folder.display()
            );
            let lines = fs::read_to_string(folder.join("report.txt")).unwrap_or_default();
            lines.lines().for_each(|line| println!("  {line}"));
        }
        Ok(())
    }
}

fn repair(config: &Config, report: &mut Report) -> Result<()> {
    pith_store::repair(config.data(), report).into_diagnostic()?;
    for registry in Registry::ALL {
        let repaired = repair_registry(registry, config, report).into_diagnostic();
        repaired.wrap_err_with(|| format!("cannot repair {}", registry.name()))?;
    }
    Ok(())
}

fn repair_registry(registry: Registry, config: &Config, report: &mut Report) -> io::Result<()> {
    let path = registry.path(config, config.data());
    let (file, copy) = (path.display(), loaded::copy_of(registry, config.data()));
    let contents = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        contents => Some(contents?),
    };
    let is_good = |it: &&Vec<u8>| (!it.is_empty() || copy.is_none()) && registry.accepts(it);
    match (contents.as_ref().filter(is_good), &copy, &contents) {
        (Some(contents), Some(copy), _) => {
            let names = differences(copy, contents);
            if !names.is_empty() {
                println!(
                    "{file} is well formed and is left as it is, but these entries differ from \
                     the copy in {}: {}.",
                    config.data().join("loaded").display(),
                    listed(&names)
                );
            }
        }
        (Some(_), None, _) | (None, None, None) => {}
        (None, Some(copy), _) => {
            report.replace(&path, copy)?;
            report.note(format!(
                "{file} was damaged or missing, and is back as the gateway or a command last had \
                 it. Only later edits by hand are lost."
            ));
        }
        (None, None, Some(contents)) => {
            let (saved, lost) = salvage(registry, &String::from_utf8_lossy(contents));
            report.replace(&path, saved.as_bytes())?;
            report.note(format!(
                "{file} was damaged. These entries are lost, with any whose heading is: {}. Add \
                 them again, and remove or revoke again whoever was shut out.",
                listed(&lost)
            ));
        }
    }
    Ok(())
}

/// Gives the entries that are well formed, and the headings of the others.
fn salvage(registry: Registry, text: &str) -> (String, Vec<String>) {
    let (mut saved, mut lost) = (String::new(), Vec::new());
    let starts = text.match_indices("\n[").map(|(at, _)| at + 1);
    let starts = Vec::from_iter([0].into_iter().chain(starts).chain([text.len()]));
    for entry in starts.windows(2).map(|pair| &text[pair[0]..pair[1]]) {
        if registry.accepts(entry.as_bytes()) {
            saved += entry;
            continue;
        }
        // Only a heading is shown, since the other lines hold secrets.
        let heading = entry.find(']').map(|end| &entry[..=end]);
        let heading = heading.filter(|it| it.starts_with('[') && !it.contains(char::is_control));
        lost.push(heading.unwrap_or("one without a heading").to_owned());
        // A node that is not listed may send in the clear, and this node may have needed a key.
        let revoked = heading.map(|heading| format!("{heading}\nrevoked = true\n\n"));
        saved.extend(revoked.filter(|it| registry.accepts(it.as_bytes())));
    }
    (saved + "# `pith repair` has rewritten this file.\n", lost)
}
