//! What a repair found and did, and the folder under `damaged/` that keeps the originals.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use crate::{error::ERRORS, files};

const DAMAGED: &str = "damaged";
const REPORT: &str = "report.txt";

#[derive(Debug)]
pub struct Report {
    dir: PathBuf,
    /// Made when there is first something to keep or to say.
    folder: Option<PathBuf>,
    lines: Vec<String>,
}

impl Report {
    pub fn new(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            folder: None,
            lines: Vec::new(),
        }
    }

    /// The folders of earlier repairs that nobody has removed yet.
    pub fn earlier(dir: &Path) -> Vec<PathBuf> {
        let entries = fs::read_dir(dir.join(DAMAGED)).into_iter().flatten();
        entries.flatten().map(|entry| entry.path()).collect()
    }

    /// Whole sentences, each about one damaged file or one loss.
    pub fn lines(&self) -> &[String] {
        &self.lines
    }

    /// `None` if nothing was damaged.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// Logs and counts a finding, and adds it to `report.txt`.
    pub fn note(&mut self, line: String) {
        let written = self.make_folder().and_then(|folder| {
            let mut file = File::options()
                .append(true)
                .create(true)
                .open(folder.join(REPORT))?;
            writeln!(file, "{line}")?;
            file.sync_all()
        });
        if let Err(error) = written {
            tracing::warn!(%error, "cannot write the report of the damage");
        }
        let kept_in = self.folder().map(|folder| folder.display().to_string());
        tracing::error!(kept_in, "{line}");
        metrics::counter!(ERRORS).increment(1);
        self.lines.push(line);
    }

    /// Gives a file new contents, once the original is kept.
    pub fn replace(&mut self, file: &Path, contents: &[u8]) -> io::Result<()> {
        self.keep(file)?;
        files::replace(file, |out| out.write_all(contents))
    }

    /// Keeps a damaged file whose right contents are known, and writes it anew.
    pub(crate) fn rewrite(&mut self, file: &Path, contents: &[u8]) -> io::Result<()> {
        self.replace(file, contents)?;
        let file = file.display();
        self.note(format!(
            "{file} was damaged, and is written anew. Nothing is lost."
        ));
        Ok(())
    }

    /// Keeps a file, if it exists, which may then be removed or replaced but not written to.
    pub(crate) fn keep(&mut self, file: &Path) -> io::Result<()> {
        if !file.try_exists()? {
            return Ok(());
        }
        let kept = self.place_for(file)?;
        if fs::hard_link(file, &kept).is_err() {
            files::replace(&kept, |out| out.write_all(&files::read(file)?))?;
        }
        files::sync_parent(&kept)
    }

    /// Where the original of a file or a folder goes.
    pub(crate) fn place_for(&mut self, path: &Path) -> io::Result<PathBuf> {
        let name = Path::new(path.file_name().unwrap_or_default());
        let place = self
            .make_folder()?
            .join(path.strip_prefix(&self.dir).unwrap_or(name));
        files::create_folder(&files::folder_of(&place)?)?;
        Ok(place)
    }

    fn make_folder(&mut self) -> io::Result<PathBuf> {
        if let Some(folder) = &self.folder {
            return Ok(folder.clone());
        }
        let number = |folder: &PathBuf| folder.file_name()?.to_str()?.parse::<u32>().ok();
        let last = Self::earlier(&self.dir).iter().filter_map(number).max();
        let next = u64::from(last.unwrap_or(0)) + 1;
        let folder = self.dir.join(DAMAGED).join(next.to_string());
        files::create_folder(&folder)?;
        Ok(self.folder.insert(folder).clone())
    }
}
