//! The files that a single gateway reads beside its store: users, devices, schemas and rules.
//!
//! `loaded` keeps a copy of what the gateway last read, `backup` adds these files to a backup and
//! decides which of them a restore may replace, and `repair` mends them.

pub mod backup;
pub mod loaded;
pub mod repair;

use std::{
    fs,
    path::{Path, PathBuf},
};

use pith_access::{Place, Places, devices::Devices};

use crate::config::Config;

/// One of the two files that say who may come in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Registry {
    Users,
    Devices,
}

impl Registry {
    const ALL: [Self; 2] = [Self::Users, Self::Devices];

    /// Its name in a data directory and in a backup.
    fn name(self) -> &'static str {
        match self {
            Self::Users => "users.toml",
            Self::Devices => "devices.toml",
        }
    }

    fn path(self, config: &Config, data: &Path) -> PathBuf {
        match self {
            Self::Users => config.auth.users_file(data),
            Self::Devices => Devices::file(data),
        }
    }

    /// Whether the gateway would take this for the file.
    fn accepts(self, contents: &[u8]) -> bool {
        let Ok(folder) = tempfile::tempdir() else {
            return toml::from_slice::<toml::Table>(contents).is_ok();
        };
        let [users, devices] = Self::ALL.map(|it| Place::File(folder.path().join(it.name())));
        fs::write(folder.path().join(self.name()), contents).is_ok()
            && Places { users, devices }.export().is_ok()
    }
}

/// Names the entries of `old` that `new` lacks or has otherwise, such as `user ada`.
fn differences(old: &[u8], new: &[u8]) -> Vec<String> {
    let [old, new] = [old, new].map(|it| toml::from_slice::<toml::Table>(it).unwrap_or_default());
    let mut names = Vec::new();
    for (kind, entries) in &old {
        let now = new.get(kind);
        let Some(entries) = entries.as_table() else {
            names.extend((now != Some(entries)).then(|| format!("the list `{kind}`")));
            continue;
        };
        let differs =
            |&(name, entry): &(&String, _)| now.and_then(|it| it.get(name)) != Some(entry);
        names.extend(
            entries
                .iter()
                .filter(differs)
                .map(|(name, _)| format!("{kind} {name}")),
        );
    }
    names
}

/// A list of a length that fits a line.
fn listed(names: &[String]) -> String {
    const MOST: usize = 20;
    match names.split_at_checked(MOST) {
        Some((first, more @ [_, ..])) => format!("{} and {} more", first.join(", "), more.len()),
        _ => names.join(", "),
    }
}
