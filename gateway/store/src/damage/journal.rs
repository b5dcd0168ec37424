//! Reads one of fjall's journals without changing it, and finds every commit that is whole.
//!
//! fjall itself stops at the first byte that it cannot parse and cuts the file there, so the store
//! looks first. A commit is a header, items and a trailer, with little-endian numbers:
//!
//! | Part | Bytes |
//! |---|---|
//! | header | 1, the number of items (4), the sequence number (8) |
//! | item | 2, is a removal (1), 0, keyspace (8), key length (2), value length twice (4, 4), key, value |
//! | trailer | 3, XXH3 of the items (8), `FJL`, 3 |

use std::{
    io::{self, Write},
    iter,
    ops::Range,
};

use xxhash_rust::xxh3::xxh3_64;

use crate::embedded::tables::Table;

const HEADER_BYTES: usize = 13;
const ITEM_HEAD_BYTES: usize = 21;
const TRAILER_BYTES: usize = 13;
const START: u8 = 1;
const ITEM: u8 = 2;
const END: u8 = 3;
pub const MAGIC: &[u8; 4] = b"FJL\x03";

/// Flushes use up sequence numbers too, but never this many between two commits.
const LONGEST_STEP: u64 = 1 << 24;

pub struct Item<'a> {
    pub table: Table,
    pub key: &'a [u8],
    /// `None` for a removal.
    pub value: Option<&'a [u8]>,
}

/// An item's head, which may claim more bytes than the file has.
struct Head {
    table: Table,
    is_removal: bool,
    key: Range<usize>,
    value: Range<usize>,
}

/// Items that fit their checksum.
pub struct Commit {
    pub seqno: u64,
    pub start: usize,
    end: usize,
    count: u32,
    checksum: u64,
}

pub struct Journal<'a> {
    bytes: &'a [u8],
    pub commits: Vec<Commit>,
    /// The stretches that hold no whole commit, and have one after them.
    pub holes: Vec<Range<usize>>,
    /// What follows the last whole commit.
    pub tail: Range<usize>,
    /// Whether some commit's header or trailer is wrong. The checksum covers neither.
    pub has_wrong_framing: bool,
}

impl<'a> Journal<'a> {
    /// `bytes` lacks the zeros that pad the file. `before` is the previous journal's last
    /// sequence number.
    pub fn scan(bytes: &'a [u8], before: Option<u64>) -> Self {
        let mut journal = Self {
            bytes,
            commits: Vec::new(),
            holes: Vec::new(),
            tail: 0..bytes.len(),
            has_wrong_framing: false,
        };
        while !journal.tail.is_empty() {
            let at = journal.tail.start;
            let previous = journal.commits.last().map(|last| last.seqno).or(before);
            let in_place = journal.commit_at(at).filter(|it| !journal.repeats(it));
            let Some(commit) = in_place.or_else(|| journal.next_after_damage(at, previous)) else {
                break;
            };
            if commit.start > at {
                journal.holes.push(at..commit.start);
            }
            journal.has_wrong_framing |= !bytes[commit.start..].starts_with(&commit.header())
                || !bytes[..commit.end].ends_with(&commit.trailer());
            journal.tail.start = commit.end;
            journal.commits.push(commit);
        }
        journal.mend_seqnos(before);
        journal
    }

    pub fn items(&self, commit: &Commit) -> impl Iterator<Item = Item<'a>> {
        let bytes = self.bytes;
        let heads = self.heads(commit.start).take(commit.count as usize);
        heads.map(move |head| Item {
            table: head.table,
            key: &bytes[head.key],
            value: (!head.is_removal).then(|| &bytes[head.value]),
        })
    }

    /// The keys that can still be made out in a damaged stretch. No checksum vouches for them.
    pub fn legible_keys(&self, within: Range<usize>, table: Table) -> Vec<&'a [u8]> {
        let heads = within.filter_map(|at| self.head_at(at));
        let heads = heads.filter(|head| head.table == table);
        heads.filter_map(|head| self.bytes.get(head.key)).collect()
    }

    /// Writes a journal of the whole commits alone.
    pub fn write_commits(&self, out: &mut impl Write) -> io::Result<()> {
        for commit in &self.commits {
            out.write_all(&commit.header())?;
            out.write_all(&self.bytes[commit.start + HEADER_BYTES..commit.end - TRAILER_BYTES])?;
            out.write_all(&commit.trailer())?;
        }
        Ok(())
    }

    fn head_at(&self, at: usize) -> Option<Head> {
        let head: &[u8; ITEM_HEAD_BYTES] = self.bytes.get(at..)?.first_chunk()?;
        let [
            ITEM,
            kind @ (0 | 1),
            0,
            keyspace,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
            k0,
            k1,
            lengths @ ..,
        ] = *head
        else {
            return None;
        };
        let (value_bytes, again) = lengths.split_first_chunk()?;
        if value_bytes[..] != *again {
            return None;
        }
        let key_start = at + ITEM_HEAD_BYTES;
        let key_end = key_start + usize::from(u16::from_le_bytes([k0, k1]));
        Some(Head {
            table: Table::numbered(keyspace)?,
            is_removal: kind == 1,
            key: key_start..key_end,
            value: key_end..key_end.checked_add(u32::from_le_bytes(*value_bytes) as usize)?,
        })
    }

    /// The heads of the commit that starts at `start`, for as long as one leads to the next.
    fn heads(&self, start: usize) -> impl Iterator<Item = Head> {
        let first = self.head_at(start + HEADER_BYTES);
        iter::successors(first, |head| self.head_at(head.value.end))
    }

    fn commit_at(&self, start: usize) -> Option<Commit> {
        let (count, last) = (1..).zip(self.heads(start)).last()?;
        let trailer: &[u8; TRAILER_BYTES] = self.bytes.get(last.value.end..)?.first_chunk()?;
        let checksum = u64::from_le_bytes(*trailer[1..].first_chunk()?);
        let (header, items) = self.bytes[start..last.value.end].split_at(HEADER_BYTES);
        (xxh3_64(items) == checksum).then_some(Commit {
            seqno: u64::from_le_bytes(*header.last_chunk()?),
            start,
            end: last.value.end + TRAILER_BYTES,
            count,
            checksum,
        })
    }

    /// Whether it is a stale copy of an earlier commit, which must not be applied again.
    fn repeats(&self, commit: &Commit) -> bool {
        let is_same = |it: &Commit| (it.seqno, it.checksum) == (commit.seqno, commit.checksum);
        (self.commits.last()).is_some_and(|last| commit.seqno <= last.seqno)
            && self.commits.iter().any(is_same)
    }

    /// A publisher chooses the bytes of a payload, and could make them look like a commit. So the
    /// search passes over the damaged commit's values, and takes only a number that can come next.
    fn next_after_damage(&self, damaged: usize, previous: Option<u64>) -> Option<Commit> {
        let mut values = self.heads(damaged).map(|head| head.value).peekable();
        let mut at = damaged + 1;
        while at < self.bytes.len() {
            if let Some(value) = values.next_if(|value| value.start <= at) {
                at = at.max(value.end);
                continue;
            }
            // No commit is as short as a byte, which bounds how many the damage can have taken.
            let most_steps = (at - damaged) as u64 + 4096;
            let can_follow = |commit: &Commit| {
                let step = |previous| commit.seqno.saturating_sub(previous);
                previous.is_none_or(|previous| (1..=most_steps).contains(&step(previous)))
            };
            if self.bytes[at] == START
                && let Some(commit) = self.commit_at(at).filter(can_follow)
            {
                return Some(commit);
            }
            at += 1;
        }
        None
    }

    /// Sequence numbers only rise. With a wrong one, fjall would skip the commit or let it
    /// outrank later ones.
    fn mend_seqnos(&mut self, mut previous: Option<u64>) {
        for at in 0..self.commits.len() {
            let later = |steps| self.commits.get(at + steps).map(|it: &Commit| it.seqno);
            let (seqno, next, after_next) = (self.commits[at].seqno, later(1), later(2));
            let is_above_later = next.zip(after_next).is_some_and(|(a, b)| seqno >= a.max(b));
            let is_far_from = |other: u64| seqno.abs_diff(other) > LONGEST_STEP;
            let mended = match (previous, next) {
                (Some(previous), _)
                    if seqno <= previous || is_above_later || is_far_from(previous) =>
                {
                    previous.saturating_add(1)
                }
                (None, Some(next))
                    if is_above_later
                        || is_far_from(next) && after_next.is_some_and(is_far_from) =>
                {
                    next.saturating_sub(1)
                }
                _ => seqno,
            };
            self.has_wrong_framing |= mended != seqno;
            self.commits[at].seqno = mended;
            previous = Some(mended);
        }
    }
}

impl Commit {
    fn header(&self) -> [u8; HEADER_BYTES] {
        let mut header = [START; HEADER_BYTES];
        header[1..5].copy_from_slice(&self.count.to_le_bytes());
        header[5..].copy_from_slice(&self.seqno.to_le_bytes());
        header
    }

    fn trailer(&self) -> [u8; TRAILER_BYTES] {
        let mut trailer = [END; TRAILER_BYTES];
        trailer[1..9].copy_from_slice(&self.checksum.to_le_bytes());
        trailer[9..].copy_from_slice(MAGIC);
        trailer
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        embedded::tables::{Edit, Tables},
        files,
    };

    /// The journal that fjall writes for a commit of each value.
    fn written(values: &[&[u8]]) -> Vec<u8> {
        let dir = tempfile::tempdir().unwrap();
        let tables = Tables::open(dir.path()).unwrap();
        for (key, &value) in (0..).zip(values) {
            tables
                .commit(&[Edit::put(Table::State, [key], value)], false)
                .unwrap();
        }
        files::read_unpadded(&dir.path().join("0.jnl")).unwrap()
    }

    fn values(bytes: &[u8]) -> Vec<Vec<u8>> {
        let journal = Journal::scan(bytes, None);
        assert!(journal.commits.is_sorted_by(|a, b| a.seqno < b.seqno));
        let items = journal.commits.iter().flat_map(|it| journal.items(it));
        items.map(|item| item.value.unwrap().into()).collect()
    }

    #[test]
    fn every_flipped_bit_is_noticed_or_harmless_and_costs_two_commits_at_most() {
        let all = [b"first", b"other", b"third", b"fifth", b"final"].map(|it| &it[..]);
        let good = written(&all);
        assert_eq!(values(&good), all);
        for bit in 0..good.len() * 8 {
            let mut bytes = good.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let (journal, found) = (Journal::scan(&bytes, None), values(&bytes));
            let is_whole = journal.holes.is_empty() && journal.tail.is_empty();
            assert_eq!(is_whole, found == all, "bit {bit}");
            assert!(
                found.len() >= 3 && found.iter().all(|it| all.contains(&&it[..])),
                "bit {bit}"
            );

            let mut mended = Vec::new();
            journal.write_commits(&mut mended).unwrap();
            assert_eq!(values(&mended), found, "bit {bit}");
            assert!(!Journal::scan(&mended, None).has_wrong_framing, "bit {bit}");
        }
    }

    #[test]
    fn a_payload_that_looks_like_a_commit_is_not_taken_for_one() {
        let forged = written(&[b"honest", b"honest", b"forged"]);
        let whole = written(&[b"honest", &[&forged[..], b"padding"].concat()]);
        assert_eq!(values(&whole[..whole.len() - 15]), [b"honest"]);
    }

    #[test]
    fn a_stale_copy_of_earlier_commits_is_a_tail() {
        let once = written(&[b"a", b"b"]);
        let twice = once.repeat(2);
        assert_eq!(Journal::scan(&twice, None).tail, once.len()..twice.len());
    }
}
