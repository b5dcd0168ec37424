//! The backup file: a header, entries, a zero byte, and a CRC-64 of all that came before.
//!
//! An entry is its kind, the lengths of its key and value, and then those. Kinds 1 to 3 are the
//! tables; kind 4 is a file, whose key is its name, and which replaces an earlier one of that
//! name. Numbers are big-endian.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    path::Path,
};

use crc::{CRC_64_XZ, Crc, Digest};
use fjall::{Readable, Snapshot};

use crate::{
    BackupError, OpenError,
    embedded::{
        layout::{FORMAT, SEGMENTS, Segment},
        tables::{Table, Tables, to_io_error},
    },
    error::at,
};

const MAGIC: &[u8; 12] = b"pith backup\n";
const END: u8 = 0;
const FILE: u8 = 4;
/// The zero byte and the checksum.
const END_BYTES: u64 = 9;

static CRC: Crc<u64, crc::Table<16>> = Crc::<u64, crc::Table<16>>::new(&CRC_64_XZ);

/// Contents by path in the data directory: `NAME.toml`, at its top or in `site/` or `site/schemas/`.
pub type Files = BTreeMap<String, Vec<u8>>;

pub enum Entry<'a> {
    Row(Table, &'a [u8], &'a [u8]),
    File(&'a str, &'a [u8]),
}

/// A stream, and the checksum of what has passed through it.
struct Summed<T> {
    stream: T,
    sum: Digest<'static, u64, crc::Table<16>>,
}

pub fn write(dir: &Path, tables: &Tables, snapshot: &Snapshot, out: impl Write) -> io::Result<()> {
    let mut out = Summed {
        stream: BufWriter::with_capacity(64 << 10, out),
        sum: CRC.digest(),
    };
    out.put(MAGIC)?;
    out.put(&FORMAT.to_be_bytes())?;
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_str().filter(|name| is_kept(name))
            && entry.path().is_file()
        {
            out.put_entry(FILE, name.as_bytes(), &fs::read(entry.path())?)?;
        }
    }
    let oldest = match snapshot.prefix(&tables.state, SEGMENTS).next() {
        Some(first) => {
            let (key, value) = first.into_inner().map_err(to_io_error)?;
            Segment::parse(&key, &value)?
        }
        None => Segment::empty(0),
    };
    for table in Table::ALL {
        // Trimmed records may linger in the files.
        let from = match table {
            Table::Log => &oldest.start.to_be_bytes()[..],
            Table::Index => &oldest.filed_under.to_be_bytes(),
            Table::State => &SEGMENTS,
        };
        for row in snapshot.range(tables.table(table), from..) {
            let (key, value) = row.into_inner().map_err(to_io_error)?;
            out.put_entry(table as u8, &key, &value)?;
        }
    }
    out.finish()
}

/// Adds files to a backup that has been read back and found whole.
pub fn add_files(mut backup: &File, files: &Files) -> io::Result<()> {
    backup.set_len(backup.metadata()?.len().saturating_sub(END_BYTES))?;
    backup.rewind()?;
    let (mut sum, mut buffer) = (CRC.digest(), vec![0; 64 << 10]);
    while let length @ 1.. = backup.read(&mut buffer)? {
        sum.update(&buffer[..length]);
    }
    let stream = BufWriter::new(backup);
    let mut out = Summed { stream, sum };
    for (name, contents) in files {
        if !is_kept(name) {
            return Err(io::Error::other(format!("a backup cannot hold {name}")));
        }
        out.put_entry(FILE, name.as_bytes(), contents)?;
    }
    out.finish()
}

/// The checksum comes last: what `each` was given is good only if this succeeds.
pub fn read(
    path: &Path,
    mut each: impl FnMut(Entry) -> Result<(), OpenError>,
) -> Result<(), BackupError> {
    let damaged = || BackupError::Damaged(path.to_owned());
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::UnexpectedEof => damaged(),
        _ => at(path)(error).into(),
    };
    let mut input = Summed {
        stream: BufReader::with_capacity(64 << 10, File::open(path).map_err(failed)?),
        sum: CRC.digest(),
    };
    match input.array() {
        Ok(magic) if magic == *MAGIC => {}
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(failed(error)),
        _ => return Err(BackupError::NotABackup(path.to_owned())),
    }
    let found = u32::from_be_bytes(input.array().map_err(failed)?);
    if found > FORMAT {
        let path = path.to_owned();
        return Err(OpenError::NewerFormat { path, found }.into());
    }
    let (mut key, mut value) = (Vec::new(), Vec::new());
    while let [kind] = input.array().map_err(failed)?
        && kind != END
    {
        let key_bytes = u16::from_be_bytes(input.array().map_err(failed)?);
        let value_bytes = u32::from_be_bytes(input.array().map_err(failed)?);
        input.fill(&mut key, key_bytes.into()).map_err(failed)?;
        input.fill(&mut value, value_bytes.into()).map_err(failed)?;
        let table = Table::numbered(kind);
        each(match (table, str::from_utf8(&key)) {
            (Some(table), _) if !key.is_empty() => Entry::Row(table, &key, &value),
            (None, Ok(name)) if kind == FILE && is_kept(name) => Entry::File(name, &value),
            _ => return Err(damaged()),
        })?;
    }
    let mut rest = Vec::new();
    (input.stream.take(END_BYTES).read_to_end(&mut rest)).map_err(failed)?;
    if rest != input.sum.finalize().to_be_bytes() {
        return Err(damaged());
    }
    Ok(())
}

/// A TOML file of the data directory, or of one of the folders that a restore may fill.
fn is_kept(name: &str) -> bool {
    let in_site = name
        .strip_prefix("site/schemas/")
        .or(name.strip_prefix("site/"));
    let file = in_site.unwrap_or(name);
    file.ends_with(".toml") && !file.contains('/')
}

impl<W: Write> Summed<W> {
    fn finish(mut self) -> io::Result<()> {
        self.put(&[END])?;
        self.stream.write_all(&self.sum.finalize().to_be_bytes())?;
        self.stream.flush()
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.sum.update(bytes);
        self.stream.write_all(bytes)
    }

    fn put_entry(&mut self, kind: u8, key: &[u8], value: &[u8]) -> io::Result<()> {
        let key_bytes = u16::try_from(key.len()).map_err(io::Error::other)?;
        let value_bytes = u32::try_from(value.len()).map_err(io::Error::other)?;
        let (key_bytes, value_bytes) = (key_bytes.to_be_bytes(), value_bytes.to_be_bytes());
        let parts = [&[kind][..], &key_bytes, &value_bytes, key, value];
        parts.into_iter().try_for_each(|part| self.put(part))
    }
}

impl<R: Read> Summed<R> {
    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.stream.read_exact(&mut bytes)?;
        self.sum.update(&bytes);
        Ok(bytes)
    }

    /// Grows with what is really there, whatever a damaged length says.
    fn fill(&mut self, buffer: &mut Vec<u8>, length: u64) -> io::Result<()> {
        buffer.clear();
        if ((&mut self.stream).take(length).read_to_end(buffer)? as u64) < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.sum.update(buffer);
        Ok(())
    }
}
