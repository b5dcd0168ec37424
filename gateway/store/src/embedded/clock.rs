//! Keeps the steady clock in the store, so that stored ages and deadlines outlive a restart.
//!
//! Opening the store calls [`resume`], and the writer adds [`checkpoint`]s to its commits.

use std::{fs, io, path::Path, time::Duration, time::SystemTime};

use pith_clock::Checkpoint;

use super::{
    layout::{Segments, state_key},
    tables::{Edit, Table, Tables, to_io_error},
};
use crate::Space;

/// A commit carries a checkpoint if the last is older than this. So no stored stamp is further
/// ahead of the stored checkpoint.
pub const WHILE_WRITING: Duration = Duration::from_secs(1);
pub const WHILE_IDLE: Duration = Duration::from_secs(60);

/// A stamp from before 2020 came from a wall clock that had not been set.
const EARLIEST_SET_MS: u64 = 1_577_836_800_000;

fn key() -> Vec<u8> {
    state_key(&Space::Settings.key("clock"))
}

pub fn checkpoint() -> Edit {
    Edit::put(Table::State, key(), Checkpoint::now().to_bytes())
}

/// The wall time of the last write to a journal. Opening the tables changes it.
pub fn last_write_ms(tables: &Path) -> Option<u64> {
    let modified = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        let time = entry.metadata().ok()?.modified().ok()?;
        let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).ok()?;
        (entry.path().extension()? == "jnl").then_some(since_1970.as_millis() as u64)
    };
    fs::read_dir(tables).ok()?.filter_map(modified).max()
}

/// Sets the steady clock, and gives the edits that must go with the first checkpoint.
pub fn resume(
    tables: &Tables,
    log: &mut Segments,
    last_write_ms: Option<u64>,
    max_age_ms: u64,
) -> io::Result<Vec<Edit>> {
    if tables.state.is_empty().map_err(to_io_error)? {
        return Ok(Vec::new());
    }
    let (newest_ms, now) = (newest_stamp(log), Checkpoint::now());
    if let Some(saved) = saved(tables)? {
        pith_clock::set_steady_ms(after_checkpoint(&saved, &now).max(newest_ms.unwrap_or(0)));
        return Ok(Vec::new());
    }
    if let Some(stopped_ms) = stopped_ms(newest_ms, last_write_ms, max_age_ms) {
        pith_clock::set_steady_ms(Checkpoint::at_wall(stopped_ms).resumed_ms(&now));
    }
    Ok(restamp(log, newest_ms.unwrap_or(0)))
}

/// The latest steady time that the store knows of, before the clock has been resumed.
pub fn latest_stamp(tables: &Tables, log: &Segments) -> io::Result<u64> {
    let latest = newest_stamp(log).max(saved(tables)?.map(|saved| saved.steady_ms));
    Ok(latest.unwrap_or_else(pith_clock::steady_ms))
}

fn saved(tables: &Tables) -> io::Result<Option<Checkpoint>> {
    let bytes = tables.get(Table::State, &key())?;
    Ok(bytes.and_then(|bytes| Checkpoint::from_bytes(&bytes)))
}

fn newest_stamp(log: &Segments) -> Option<u64> {
    let filled = log.iter().filter(|segment| !segment.is_empty());
    filled.map(|segment| segment.newest_ms).max()
}

fn after_checkpoint(saved: &Checkpoint, now: &Checkpoint) -> u64 {
    let resumed_ms = saved.resumed_ms(now);
    if saved.boot != 0 && saved.boot == now.boot {
        return resumed_ms;
    }
    resumed_ms.max((saved.steady_ms).saturating_add(WHILE_WRITING.as_millis() as u64))
}

/// When a store without a checkpoint, such as one of format 1, was last in use. Its state may be
/// newer than its log, so the journal's modification time counts too. That time is ignored if it is
/// over `max_age_ms` after the newest record: a running gateway would have trimmed the record by
/// then, so the file must have been copied.
fn stopped_ms(newest_ms: Option<u64>, last_write_ms: Option<u64>, max_age_ms: u64) -> Option<u64> {
    let Some(newest_ms) = newest_ms else {
        return last_write_ms;
    };
    let is_credible = |&written_ms: &u64| {
        (newest_ms..newest_ms.saturating_add(max_age_ms)).contains(&written_ms)
            && (newest_ms < EARLIEST_SET_MS) == (written_ms < EARLIEST_SET_MS)
    };
    last_write_ms.filter(is_credible).or(Some(newest_ms))
}

/// Format 1 stamped segments with a wall clock that may have stepped. A segment is no older than
/// the one before it, and one from an unset clock counts as new.
fn restamp(log: &mut Segments, newest_ms: u64) -> Vec<Edit> {
    let (mut edits, mut floor_ms) = (Vec::new(), 0);
    for segment in log.closed.iter_mut().chain([&mut log.open]) {
        if segment.newest_ms < EARLIEST_SET_MS && newest_ms >= EARLIEST_SET_MS {
            floor_ms = newest_ms;
        }
        if !segment.is_empty() && segment.newest_ms < floor_ms {
            segment.newest_ms = floor_ms;
            edits.push(Edit::segment(segment));
        }
        floor_ms = floor_ms.max(segment.newest_ms);
    }
    edits
}

#[cfg(test)]
mod tests {
    use super::{super::layout::Segment, *};

    const DAY: u64 = 86_400_000;
    const TODAY: u64 = 1_800_000_000_000;

    #[test]
    fn a_reboot_into_1970_resumes_past_every_stamp_since_the_checkpoint() {
        let at = |wall_ms, boot| Checkpoint {
            steady_ms: TODAY,
            wall_ms,
            uptime_ms: 5,
            boot,
        };
        assert_eq!(after_checkpoint(&at(TODAY, 1), &at(0, 2)), TODAY + 1000);
        assert_eq!(after_checkpoint(&at(TODAY, 1), &at(0, 1)), TODAY);
    }

    #[test]
    fn the_time_of_a_copied_journal_does_not_age_the_log() {
        let stopped = |newest, written| stopped_ms(newest, Some(written), 7 * DAY).unwrap();
        assert_eq!(stopped(Some(TODAY), TODAY + 5 * DAY), TODAY + 5 * DAY);
        assert_eq!(stopped(Some(TODAY), TODAY + 900 * DAY), TODAY);
        assert_eq!(stopped(Some(TODAY), 60), TODAY);
        assert_eq!(stopped(Some(60), TODAY), 60);
        assert_eq!(stopped(None, TODAY), TODAY);
    }

    #[test]
    fn segments_from_a_clock_that_stepped_are_not_taken_for_old() {
        let segment = |(start, newest_ms)| Segment {
            end: start + 1,
            newest_ms,
            ..Segment::empty(start)
        };
        let stamps = [TODAY - DAY, TODAY - 30 * DAY, 60, TODAY];
        let mut log = Segments {
            closed: (0..).zip(stamps).map(segment).collect(),
            open: Segment::empty(4),
        };
        assert_eq!(restamp(&mut log, TODAY).len(), 2);
        let stamps = log.closed.iter().map(|segment| segment.newest_ms);
        assert!(stamps.eq([TODAY - DAY, TODAY - DAY, TODAY, TODAY]));
    }
}
