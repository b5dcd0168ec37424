//! What `pith backup` adds from outside the data directory, and what `pith restore` leaves alone.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use miette::{Result, miette};
use pith_store::{Contents, Files, Space};

use super::{Registry, differences, listed, loaded};
use crate::config::{Config, RESTORED_CONFIG, RESTORED_SCHEMAS};

/// The configuration's `file`, and the users and schemas that it names, or else those that the
/// directory's gateway last used.
pub fn outside_files(config: &Config, file: Option<&Path>) -> Result<Files> {
    let data = config.data();
    let (last_used, mut files) = (loaded::paths(data), Files::new());
    let read = |path: &Path| {
        fs::read(path).map_err(|error| miette!("cannot back up {}: {error}", path.display()))
    };
    if let Some(users) = config.auth.users.as_ref().or(last_used.users.as_ref()) {
        files.insert(Registry::Users.name().into(), read(users)?);
    }
    let restored = data.join(RESTORED_CONFIG);
    if let Some(file) = file.or(restored.is_file().then_some(&restored)) {
        files.insert(RESTORED_CONFIG.into(), read(file)?);
    }
    let is_named = !config.schemas.is_empty() && config.schemas != [data.join(RESTORED_SCHEMAS)];
    let uses_own = is_named || last_used.schemas.is_empty();
    let schemas = if uses_own {
        &config.schemas
    } else {
        &last_used.schemas
    };
    for file in schema_files(schemas) {
        let stem = file.file_stem().unwrap_or_default().to_string_lossy();
        let mut name = format!("{RESTORED_SCHEMAS}/{stem}.toml");
        if files.contains_key(&name) {
            name = format!("{RESTORED_SCHEMAS}/{stem}-{}.toml", files.len());
        }
        files.insert(name, read(&file)?);
    }
    Ok(files)
}

/// Lists each file once. A missing file must not fail the backup of everything else.
fn schema_files(paths: &[PathBuf]) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::new();
    for path in paths {
        let found = pith_compiler::files_at(path);
        match found.and_then(|found| found.iter().map(fs::canonicalize).collect()) {
            Ok::<Vec<_>, _>(found) => files.extend(found),
            Err(error) => eprintln!("The schemas at {} are left out: {error}", path.display()),
        }
    }
    files
}

/// Keeps a restore from bringing back anybody who was shut out after the backup. Gives what the
/// operator should be told.
pub fn revise(config: &Config, contents: &mut Contents) -> Result<Vec<String>, String> {
    let (data, mut notes) = (config.data(), Vec::new());
    for registry in Registry::ALL {
        notes.extend(revise_registry(registry, config, &mut contents.files)?);
    }
    if data.join("format").exists() {
        // Tokens may have been revoked since the backup, and only the replaced store knew which.
        contents.left_out.push(Space::Rest.key("token/"));
    }
    if contents
        .files
        .keys()
        .any(|name| name.starts_with(RESTORED_SCHEMAS))
    {
        let schemas = data.join(RESTORED_SCHEMAS).display().to_string();
        notes.push(format!(
            "The backup's schemas are in {schemas}, and apply if no others are named."
        ));
    }
    if contents.files.contains_key(RESTORED_CONFIG) {
        let file = data.join(RESTORED_CONFIG).display().to_string();
        notes.push(format!(
            "The backup's configuration is in {file}. Its rules apply if no other file is given."
        ));
    }
    Ok(notes)
}

/// The file that is in use knows of every removal, new password and new key, so it stays.
fn revise_registry(
    registry: Registry,
    config: &Config,
    files: &mut Files,
) -> Result<Option<String>, String> {
    let (data, name) = (config.data(), registry.name());
    let path = registry.path(config, data);
    let failed = |error: io::Error| format!("cannot use {}: {error}", path.display());
    let Some(backed_up) = files.remove(name) else {
        return Ok(None);
    };
    let current = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            loaded::forget(registry, data);
            if path == data.join(name) {
                files.insert(name.into(), backed_up);
            } else {
                write_new(&path, &backed_up).map_err(failed)?;
            }
            return Ok(None);
        }
        current => current.map_err(failed)?,
    };
    if current.is_empty() || !registry.accepts(&current) {
        return Err(format!(
            "{} is damaged, so it is not known who has been shut out since the backup; run \
             `pith repair` first, or move the file away to have the backup's",
            path.display()
        ));
    }
    let names = differences(&backed_up, &current);
    if names.is_empty() {
        return Ok(None);
    }
    let aside = format!("site/{name}");
    let note = format!(
        "{} stays as it is, so these are not as in the backup: {}. The backup's file is {}.",
        path.display(),
        listed(&names),
        data.join(&aside).display()
    );
    files.insert(aside, backed_up);
    Ok(Some(note))
}

fn write_new(path: &Path, contents: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    file.write_all(contents)?;
    file.sync_all()
}
