//! A device's duplicate records, in a fixed number of slots.

use pith_wire::{Frame, QoS};

use super::Kept;
use crate::record::{KEPT_WHEN_ORDERED, RELEASE_AFTER, fingerprint, reminder_ms};
use crate::{Link, Millis, Record, Timing};

/// A record lies at most this far after the slot that its number gives.
const PROBES: usize = 32;
/// Publishes between two looks for records that later ones have released.
const SWEEP_EVERY: u32 = 256;

pub(super) enum Verdict {
    New,
    Copy,
    /// There is no slot for it, or it could not be stored.
    NoRoom,
    /// The application cannot use the message. It gets no record, so that a copy is refused too.
    Refused,
}

#[derive(Debug)]
pub(super) struct Seen<R> {
    slots: R,
    timing: Timing,
    ordered: bool,
    publishes: u32,
    pub remind_at: Option<Millis>,
}

impl<R: AsMut<[Record]>> Seen<R> {
    pub fn new(slots: R, link: Link, timing: Timing) -> Self {
        Self {
            slots,
            timing,
            ordered: link.ordered,
            publishes: 0,
            remind_at: None,
        }
    }

    /// Whether a publish has a record, which is then renewed.
    pub fn is_copy(&mut self, now: Millis, frame: Frame) -> bool {
        let (fingerprint, timing, is_kept) = (fingerprint(frame), self.timing, self.keeps(now));
        let record = (self.near(frame.seq()))
            .find(|record| record.fingerprint == fingerprint && is_kept(record));
        record.map(|record| record.renew(now, &timing)).is_some()
    }

    /// Judges a publish. One that seems new is given to `store`, and then remembered.
    pub fn check(
        &mut self,
        now: Millis,
        frame: Frame,
        qos: QoS,
        store: impl FnOnce(u64) -> Kept,
    ) -> Verdict {
        let (seq, fingerprint) = (frame.seq(), fingerprint(frame));
        let kept = if qos == QoS::AtMostOnce {
            store(fingerprint)
        } else {
            if self.is_copy(now, frame) {
                return Verdict::Copy;
            }
            let (timing, publishes, is_kept) = (self.timing, self.publishes, self.keeps(now));
            let Some(free) = self.near(seq).find(|record| !is_kept(record)) else {
                return Verdict::NoRoom;
            };
            let kept = store(fingerprint);
            if matches!(kept, Kept::New | Kept::Before) {
                *free = Record::new(seq, fingerprint, qos, publishes, now, &timing);
                if qos == QoS::ExactlyOnce {
                    self.remind_at.get_or_insert(now + reminder_ms(&timing));
                }
            }
            kept
        };
        let verdict = match kept {
            Kept::New => Verdict::New,
            Kept::Before => Verdict::Copy,
            Kept::Failed => return Verdict::NoRoom,
            Kept::Refused => Verdict::Refused,
        };
        self.publishes = self.publishes.wrapping_add(1);
        if self.publishes.is_multiple_of(SWEEP_EVERY) {
            self.release_older(now, RELEASE_AFTER);
        }
        verdict
    }

    /// Returns a test for whether a slot holds a record that still counts, and so is not free.
    fn keeps(&self, now: Millis) -> impl Fn(&Record) -> bool + use<R> {
        let (ordered, publishes) = (self.ordered, self.publishes);
        move |record| {
            record.is_live(now)
                && !(ordered && publishes.wrapping_sub(record.ordinal) > KEPT_WHEN_ORDERED)
        }
    }

    pub fn release(&mut self, now: Millis, seq: u16) {
        let timing = self.timing;
        self.near(seq)
            .filter(|record| record.seq == seq)
            .for_each(|record| record.release(now, &timing));
    }

    /// Releases the records that at least `later` publishes have followed.
    pub fn release_older(&mut self, now: Millis, later: u32) {
        for record in self.slots.as_mut() {
            if record.unreleased && self.publishes.wrapping_sub(record.ordinal) > later {
                record.release(now, &self.timing);
            }
        }
    }

    /// Names the publishes whose PUBREC is to be repeated.
    pub fn handle_timeout(&mut self, now: Millis, mut repeat: impl FnMut(u16)) {
        if self.remind_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        for record in self.slots.as_mut() {
            if record.remind(now, &self.timing) {
                repeat(record.seq);
            }
            if record.reminders > 0 {
                self.remind_at = Some(now + reminder_ms(&self.timing));
            }
        }
    }

    fn near(&mut self, seq: u16) -> impl Iterator<Item = &mut Record> {
        let slots = self.slots.as_mut();
        let home = usize::from(seq).checked_rem(slots.len()).unwrap_or(0);
        let (before, from_home) = slots.split_at_mut(home);
        from_home.iter_mut().chain(before).take(PROBES)
    }
}
