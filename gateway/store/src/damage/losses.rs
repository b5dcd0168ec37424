//! The damage that the store knows of, so that each loss is logged and counted once.

use std::{
    collections::BTreeSet,
    io,
    ops::Range,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

use crate::{
    Offset,
    embedded::{
        layout::LOST,
        tables::{Edit, Table, Tables},
    },
    error::ERRORS,
};

#[derive(Default)]
pub struct Losses(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// The offsets whose messages are gone, in order and without overlap.
    offsets: Vec<Range<Offset>>,
    /// Damaged files that are still in use.
    files: BTreeSet<PathBuf>,
    /// The segments whose index cannot be read, by [`Segment::filed_under`].
    ///
    /// [`Segment::filed_under`]: crate::embedded::layout::Segment::filed_under
    unindexed: BTreeSet<Offset>,
}

impl Losses {
    /// Takes over what earlier repairs have counted.
    pub fn load(&self, tables: &Tables) -> io::Result<()> {
        let stored = tables.get(Table::State, &LOST)?.unwrap_or_default();
        let mut known = self.0.lock();
        known.files.retain(|file| file.exists());
        for &[start, end] in stored.as_chunks().0.as_chunks().0 {
            known.add(u64::from_be_bytes(start)..u64::from_be_bytes(end));
        }
        Ok(())
    }

    pub fn to_edit(&self, head: Offset) -> Edit {
        let kept = self.offsets().into_iter().filter(|lost| lost.end > head);
        let words = kept.flat_map(|lost| [lost.start, lost.end].map(u64::to_be_bytes));
        Edit::put(Table::State, LOST, Vec::from_iter(words.flatten()))
    }

    pub fn offsets(&self) -> Vec<Range<Offset>> {
        self.0.lock().offsets.clone()
    }

    /// Notes that the log lacks these offsets.
    pub fn lose(&self, offsets: Range<Offset>) {
        if offsets.is_empty() {
            return;
        }
        let (first, last) = (offsets.start, offsets.end - 1);
        let messages = self.0.lock().add(offsets);
        if messages > 0 {
            tracing::error!(
                messages,
                first,
                last,
                "messages are lost to damage on the disk"
            );
            metrics::counter!("pith_messages_dropped_total", "reason" => "store")
                .increment(messages);
        }
    }

    /// Notes a damaged file that reads go on using.
    pub fn note_damaged_file(&self, file: &Path) {
        if self.0.lock().files.insert(file.to_owned()) {
            tracing::error!(
                file = %file.display(),
                "a file of the store is damaged; stop the gateway and run `pith repair`"
            );
            metrics::counter!(ERRORS).increment(1);
        }
    }

    pub fn has_damaged_files(&self) -> bool {
        !self.0.lock().files.is_empty()
    }

    pub fn is_unindexed(&self, segment: Offset) -> bool {
        self.0.lock().unindexed.contains(&segment)
    }

    pub fn lose_index(&self, segment: Offset) {
        self.0.lock().unindexed.insert(segment);
    }

    /// How many messages are missing from the log that starts at `head`.
    pub fn messages_since(&self, head: Offset) -> u64 {
        let known = self.0.lock();
        let within = |lost: &Range<Offset>| lost.end.saturating_sub(lost.start.max(head));
        known.offsets.iter().map(within).sum()
    }
}

impl Known {
    /// Gives the number of offsets that were not known before.
    fn add(&mut self, mut lost: Range<Offset>) -> u64 {
        let from = self.offsets.partition_point(|it| it.end < lost.start);
        let to = self.offsets.partition_point(|it| it.start <= lost.end);
        let mut known = 0;
        for touching in self.offsets.drain(from..to) {
            known += touching.end - touching.start;
            lost = lost.start.min(touching.start)..lost.end.max(touching.end);
        }
        let new = lost.end - lost.start - known;
        self.offsets.insert(from, lost);
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_is_counted_once() {
        let mut known = Known::default();
        let counted = [10..20, 30..40, 12..14, 15..35, 0..5].map(|lost| known.add(lost));
        assert_eq!(counted, [10, 10, 0, 10, 5]);
        assert_eq!(known.offsets, [0..5, 10..40]);
    }
}
