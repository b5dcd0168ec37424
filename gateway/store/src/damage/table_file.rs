//! One of fjall's table files: whether it is whole, and what can be read from it if it is not.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path, sync::Arc};

use lsm_tree::{
    Cache, Checksum, CompressionType, InternalValue, Table,
    coding::Decode,
    file::MAGIC_BYTES,
    table::{
        Block, DataBlock,
        block::{BlockType, Header, decoder::ParsedItem},
    },
};
use xxhash_rust::xxh3::xxh3_128;

use crate::files;

/// The file ends in its table of contents, and then that table's checksum, place and length.
const TRAILER_BYTES: usize = 38;
const MOST_CONTENTS_BYTES: u64 = 4096;

/// A missing file reads as empty, and so as damaged.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    Ok(files::read_if_present(path)?.unwrap_or_default())
}

/// `checksum` is the one that the keyspace's manifest gives for the file.
pub fn is_whole(bytes: &[u8], checksum: Checksum) -> bool {
    xxh3_128(bytes) == checksum.into_u128()
}

/// `None` if fjall would fail to open the file. That reads only its last few blocks.
pub fn open(path: &Path) -> Option<Table> {
    // fjall allocates for the table of contents before it checks it, and aborts if that fails.
    let file = File::open(path).ok()?;
    let (mut trailer, mut contents) = ([0; TRAILER_BYTES], Vec::new());
    let end = file
        .metadata()
        .ok()?
        .len()
        .checked_sub(TRAILER_BYTES as u64)?;
    file.read_exact_at(&mut trailer, end).ok()?;
    let (checksum, rest) = trailer[6..].split_first_chunk()?;
    let start = u64::from_le_bytes(*rest.first_chunk()?);
    contents.resize(end.checked_sub(start)?.min(MOST_CONTENTS_BYTES) as usize, 0);
    file.read_exact_at(&mut contents, start).ok()?;
    if xxh3_128(&contents) != u128::from_le_bytes(*checksum) {
        return None;
    }
    let (unchecked, cache) = (
        Checksum::from_raw(0),
        Arc::new(Cache::with_capacity_bytes(0)),
    );
    Table::recover(path.to_owned(), unchecked, 0, 0, cache, None, false, false).ok()
}

/// The entries of the data blocks that fit their checksums.
#[derive(Default)]
pub struct Salvage {
    /// In order of key.
    pub entries: Vec<InternalValue>,
    /// The places in `entries` before which some may be missing.
    pub gaps: Vec<usize>,
}

fn entries(block: Block) -> Vec<InternalValue> {
    let block = DataBlock::new(block);
    let items = block.iter().map(|item| item.materialize(block.as_slice()));
    items.collect()
}

impl Salvage {
    /// Goes from block to block, and so needs neither the file's index nor its trailer.
    pub fn of(mut bytes: &[u8]) -> Self {
        let mut salvage = Self::default();
        loop {
            let header = Header::decode_from(&mut &*bytes);
            let length = match header {
                Ok(header) if header.block_type != BlockType::Data => return salvage,
                Ok(header) => Some(Header::serialized_len() + header.data_length as usize),
                Err(_) => (1..bytes.len()).find(|&at| bytes[at..].starts_with(&MAGIC_BYTES)),
            };
            match Block::from_reader(&mut &*bytes, CompressionType::None) {
                Ok(block) => salvage.entries.extend(entries(block)),
                Err(_) if salvage.gaps.last() == Some(&salvage.entries.len()) => {}
                Err(_) => salvage.gaps.push(salvage.entries.len()),
            }
            match length.and_then(|length| bytes.get(length..)) {
                Some(rest) => bytes = rest,
                None => return salvage,
            }
        }
    }
}
