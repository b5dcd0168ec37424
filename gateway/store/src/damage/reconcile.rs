//! After files were mended: makes the segments agree with the log again, and counts what is gone.

use std::{
    fs::{self, File},
    io,
    ops::Range,
    path::Path,
};

use super::{Losses, Report, watermark::Watermark};
use crate::{
    Offset,
    embedded::{
        clock,
        layout::{ENTRY_BYTES, Segment},
        tables::{Edit, Tables},
        walk::Walk,
    },
    files,
};

/// Exists from before the first file is mended until the segments are right again.
const PENDING: &str = "unreconciled";

/// The parts of the store that may have lost entries while files were mended.
#[derive(Default)]
pub struct Suspects {
    /// The log may lack records from here on.
    log_from: Option<Offset>,
    /// The index may lack the entries of these records, or of the segments that start here.
    index: Vec<Range<Offset>>,
    /// The state may lack whole segments.
    segments: bool,
}

impl Suspects {
    /// Everything is suspect if an earlier repair was interrupted.
    pub fn left_in(tables: &Path) -> io::Result<Self> {
        let mut suspects = Self::default();
        if tables.join(PENDING).try_exists()? {
            suspects.suspect_segments(tables)?;
            suspects.suspect_index(tables, 0..Offset::MAX)?;
        }
        Ok(suspects)
    }

    pub fn suspect_log(&mut self, tables: &Path, from: Offset) -> io::Result<()> {
        self.log_from = Some(self.log_from.map_or(from, |known| known.min(from)));
        File::create(tables.join(PENDING))?;
        files::sync_folder(tables)
    }

    pub fn suspect_index(&mut self, tables: &Path, offsets: Range<Offset>) -> io::Result<()> {
        self.suspect_log(tables, offsets.start)?;
        self.index.push(offsets);
        Ok(())
    }

    pub fn suspect_segments(&mut self, tables: &Path) -> io::Result<()> {
        self.segments = true;
        self.suspect_log(tables, 0)
    }

    pub fn settle(
        self,
        folder: &Path,
        tables: &Tables,
        losses: &Losses,
        report: &mut Report,
    ) -> io::Result<()> {
        let Some(from) = self.log_from else {
            return Ok(());
        };
        let (known, stored) = (losses.offsets(), tables.segments()?);
        let mut segments = Vec::from_iter(stored.iter().copied());
        let snapshot = tables.db.snapshot();
        let mut head = stored.head();
        if self.segments {
            // What lies before the first record was trimmed, and is no loss.
            let ignored = Losses::default();
            if let Some(first) = Walk::new(tables, &snapshot, &ignored).first_offset()?
                && (first < head || segments == [Segment::empty(0)])
            {
                segments.retain(|it| *it != Segment::empty(0));
                segments.insert(0, Segment::empty(first));
                head = first;
            }
        }
        let walk = Walk::new(tables, &snapshot, losses);
        let reached = walk.visit(from.max(head)..Offset::MAX, |span, bytes| {
            let place = segments.partition_point(|it| it.start <= span.last);
            let segment = &mut segments[place.saturating_sub(1)];
            let is_suspect = |suspect: &Range<Offset>| {
                suspect.contains(&span.last) || suspect.contains(&segment.filed_under)
            };
            segment.is_unindexed |= span.last >= segment.end || self.index.iter().any(is_suspect);
            if span.last >= segment.end {
                segment.bytes += bytes.len() as u64 + ENTRY_BYTES;
                segment.end = span.last + 1;
            }
            true
        })?;
        // An offset that was acknowledged is never given to another message.
        let acknowledged = Watermark::read(folder).map_or(0, |mark| mark.end);
        let end = acknowledged.max(stored.open.end).max(reached);
        losses.lose(reached..end);

        let mut edits = close_gaps(&mut segments, end, clock::latest_stamp(tables, &stored)?);
        edits.push(losses.to_edit(head));
        tables.commit(&edits, true)?;
        for lost in losses
            .offsets()
            .into_iter()
            .filter(|it| !known.contains(it))
        {
            let (count, first, last) = (lost.end - lost.start, lost.start, lost.end - 1);
            report.note(format!(
                "Messages lost: {count}, at the offsets {first} to {last}."
            ));
        }
        let watermark = Watermark::create_file(folder)?;
        Watermark { seqno: 0, end }.write(&watermark)?;
        watermark.sync_all()?;
        fs::remove_file(folder.join(PENDING))
    }
}

/// Has each segment reach to the next, and gives the edits that store them all.
fn close_gaps(segments: &mut [Segment], mut end: Offset, stamp_ms: u64) -> Vec<Edit> {
    let mut edits = Vec::new();
    for segment in segments.iter_mut().rev() {
        segment.end = std::mem::replace(&mut end, segment.start);
        if !segment.is_empty() && segment.oldest_ms > segment.newest_ms {
            (segment.oldest_ms, segment.newest_ms) = (stamp_ms, stamp_ms);
        }
        edits.push(Edit::segment(segment));
    }
    edits
}
