//! One node's duplicate records, by which a repeated QoS 1 or 2 publish is acknowledged again but
//! not published again. They are stored, so that this holds across a restart.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use pith_wire::QoS;

use super::batch::Framing;
use crate::record::{KEPT_WHEN_ORDERED, RELEASE_AFTER, reminder_ms};
use crate::{Millis, Record, Timing, earliest};

/// The memory of a record, with its share of the tree that it lies in and of its node's lists.
pub(super) const RECORD_BYTES: usize = 128;
/// For one node: twice all the numbers that there are.
const MAX_FOR_NODE: usize = 1 << 17;
const MAX_IN_ALL: usize = 1 << 22;
/// Posts with an idempotency key stop here, so that their long-lived records never keep other
/// publishes out.
const MAX_FOR_POSTS: usize = MAX_IN_ALL / 4 * 3;

/// Names a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id {
    pub node: u16,
    pub seq: u16,
    pub fingerprint: u64,
}

/// A record's key in the store: node, number and fingerprint, big-endian.
pub type StoredKey = [u8; 12];
/// A record's value in the store: its expiry, big-endian, and 1 if it is unreleased.
pub type StoredValue = [u8; 9];

impl Id {
    /// Stands for a sealed publish. It needs no record, since its spent counter identifies a copy.
    pub fn sealed(node: u16, seq: u16) -> Self {
        Self {
            node,
            seq,
            fingerprint: 0,
        }
    }

    pub fn to_stored(self) -> StoredKey {
        let mut key = [0; 12];
        key[..2].copy_from_slice(&self.node.to_be_bytes());
        key[2..4].copy_from_slice(&self.seq.to_be_bytes());
        key[4..].copy_from_slice(&self.fingerprint.to_be_bytes());
        key
    }
}

pub(super) fn from_stored(key: &[u8], value: &[u8]) -> Option<(Id, Record)> {
    let (node, key) = key.split_first_chunk()?;
    let (seq, fingerprint) = key.split_first_chunk()?;
    let (expires, flags) = value.split_first_chunk()?;
    let id = Id {
        node: u16::from_be_bytes(*node),
        seq: u16::from_be_bytes(*seq),
        fingerprint: u64::from_be_bytes(fingerprint.try_into().ok()?),
    };
    let record = Record {
        fingerprint: id.fingerprint,
        seq: id.seq,
        expires: Millis::from_be_bytes(*expires),
        unreleased: flags.first()? & 1 != 0,
        ..Record::EMPTY
    };
    Some((id, record))
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Kept {
    record: Record,
    /// The batch that stores it together with its message.
    pub batch: u64,
}

impl Kept {
    pub fn to_stored(self) -> StoredValue {
        let mut value = [self.record.unreleased.into(); 9];
        value[..8].copy_from_slice(&self.record.expires.to_be_bytes());
        value
    }
}

/// Where a publish came from, and how often its PUBREC may be repeated within the amplification
/// limit.
pub(super) struct Sender<P> {
    pub peer: P,
    pub framing: Framing,
    pub reminders: u8,
}

/// What all nodes' records have in common.
#[derive(Debug)]
pub(super) struct Ledger {
    pub timing: Timing,
    /// The records that have changed since the last batch ended.
    pub changed: Vec<Id>,
    pub count: usize,
}

#[derive(Debug)]
pub(super) struct Duplicates<P> {
    records: BTreeMap<Id, Kept>,
    publishes: u32,
    /// The QoS 2 records that wait for a PUBREL, oldest first, each with its ordinal.
    unreleased: VecDeque<(Id, u32)>,
    /// The records that came over a link that does not reorder, in the same form. Only the latest
    /// of these can have copies, so older ones are dropped early.
    in_order: VecDeque<(Id, u32)>,
    /// PUBRECs are repeated only to the address that sent their publishes.
    remind_to: Option<(P, Framing)>,
    remind_at: Option<Millis>,
    sweep_at: Option<Millis>,
}

impl<P> Default for Duplicates<P> {
    fn default() -> Self {
        Self {
            records: BTreeMap::new(),
            publishes: 0,
            unreleased: VecDeque::new(),
            in_order: VecDeque::new(),
            remind_to: None,
            remind_at: None,
            sweep_at: None,
        }
    }
}

impl<P: super::Peer> Duplicates<P> {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn has_room(this: Option<&Self>, ledger: &Ledger, is_keyed: bool) -> bool {
        let most = if is_keyed { MAX_FOR_POSTS } else { MAX_IN_ALL };
        ledger.count < most && this.is_none_or(|this| this.records.len() < MAX_FOR_NODE)
    }

    pub fn get(&self, id: Id) -> Option<Kept> {
        self.records.get(&id).copied()
    }

    /// The batch of a record that has not expired.
    pub fn live_batch(&self, now: Millis, id: Id) -> Option<u64> {
        let kept = self.get(id).filter(|kept| kept.record.is_live(now));
        kept.map(|kept| kept.batch)
    }

    /// Adds a record that no copy renews and no later publish pushes out.
    pub fn keep_until(&mut self, id: Id, expires: Millis, batch: u64, ledger: &mut Ledger) {
        let record = Record {
            fingerprint: id.fingerprint,
            seq: id.seq,
            expires,
            ..Record::EMPTY
        };
        self.insert(id, Kept { record, batch }, ledger);
        ledger.changed.push(id);
    }

    /// If this is a copy, renews its record and returns the batch of the original.
    pub fn note_copy(&mut self, now: Millis, id: Id, ledger: &mut Ledger) -> Option<u64> {
        let kept = (self.records.get_mut(&id)).filter(|kept| kept.record.is_live(now))?;
        kept.record.renew(now, &ledger.timing);
        ledger.changed.push(id);
        Some(kept.batch)
    }

    pub fn accept(
        &mut self,
        now: Millis,
        sender: Sender<P>,
        id: Id,
        qos: QoS,
        batch: u64,
        ledger: &mut Ledger,
    ) {
        let (peer, timing) = (sender.peer, &ledger.timing);
        let mut record = Record::new(id.seq, id.fingerprint, qos, self.publishes, now, timing);
        if record.unreleased {
            record.reminders = sender.reminders;
            self.stop_reminders_that_mislead((peer, sender.framing), id);
            self.remind_at.get_or_insert(now + reminder_ms(timing));
        }
        self.insert(id, Kept { record, batch }, ledger);
        ledger.changed.push(id);
        if peer.link().ordered {
            self.in_order.push_back((id, record.ordinal));
        }
        if self.in_order.len() > KEPT_WHEN_ORDERED as usize
            && let Some((oldest, ordinal)) = self.in_order.pop_front()
            && (self.get(oldest)).is_some_and(|kept| kept.record.ordinal == ordinal)
        {
            self.forget(oldest, ledger);
        }
    }

    pub fn restore(&mut self, id: Id, record: Record, ledger: &mut Ledger) {
        // The ordinal is not stored, so the record counts as that of the latest publish.
        let record = Record {
            ordinal: self.publishes.wrapping_sub(1),
            ..record
        };
        self.insert(id, Kept { record, batch: 0 }, ledger);
    }

    pub fn forget(&mut self, id: Id, ledger: &mut Ledger) {
        let Some(kept) = self.records.remove(&id) else {
            return;
        };
        if kept.record.unreleased
            && let Some(at) = self.unreleased.iter().position(|&(other, _)| other == id)
        {
            self.unreleased.remove(at);
        }
        ledger.count -= 1;
        ledger.changed.push(id);
    }

    /// Counts an accepted publish of any QoS, which may release an old one.
    #[inline]
    pub fn count_publish(&mut self, now: Millis, ledger: &mut Ledger) {
        self.publishes = self.publishes.wrapping_add(1);
        while let Some(&(_, ordinal)) = self.unreleased.front()
            && self.publishes.wrapping_sub(ordinal) > RELEASE_AFTER
        {
            self.release_at(0, now, ledger);
        }
    }

    pub fn release(&mut self, now: Millis, seq: u16, ledger: &mut Ledger) {
        // This takes the newest record, since one from before a reboot may have the same number.
        if let Some(at) = self.unreleased.iter().rposition(|(id, _)| id.seq == seq) {
            self.release_at(at, now, ledger);
        }
    }

    pub fn release_all(&mut self, now: Millis, ledger: &mut Ledger) {
        while !self.unreleased.is_empty() {
            self.release_at(0, now, ledger);
        }
    }

    pub fn poll_timeout(&self) -> Option<Millis> {
        earliest([self.remind_at, self.sweep_at])
    }

    /// Names the PUBRECs to repeat, among those of batches before `unsettled`.
    pub fn remind(
        &mut self,
        now: Millis,
        unsettled: u64,
        timing: &Timing,
        mut repeat: impl FnMut((P, Framing), u16),
    ) {
        let (Some(_), Some(peer)) = (self.remind_at.take_if(|at| *at <= now), self.remind_to)
        else {
            return;
        };
        for (id, _) in &self.unreleased {
            let Some(kept) = self.records.get_mut(id) else {
                continue;
            };
            if kept.batch < unsettled && kept.record.remind(now, timing) {
                repeat(peer, id.seq);
            }
            if kept.record.reminders > 0 {
                self.remind_at = Some(now + reminder_ms(timing));
            }
        }
    }

    /// Frees expired records, a few times in a window at most.
    pub fn sweep(&mut self, now: Millis, ledger: &mut Ledger) {
        if self.sweep_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        for (id, _) in (self.records).extract_if(.., |_, kept| !kept.record.is_live(now)) {
            ledger.count -= 1;
            ledger.changed.push(id);
        }
        let released = self.records.values().filter(|kept| !kept.record.unreleased);
        let not_before = now + Millis::from(ledger.timing.duplicate_window_ms / 8);
        self.sweep_at = released
            .map(|kept| kept.record.expires.max(not_before))
            .min();
    }

    fn insert(&mut self, id: Id, kept: Kept, ledger: &mut Ledger) {
        ledger.count += usize::from(self.records.insert(id, kept).is_none());
        if kept.record.unreleased {
            self.unreleased.push_back((id, kept.record.ordinal));
        } else {
            self.sweep_at = earliest([self.sweep_at, Some(kept.record.expires)]);
        }
    }

    fn release_at(&mut self, at: usize, now: Millis, ledger: &mut Ledger) {
        if let Some((id, _)) = self.unreleased.remove(at)
            && let Some(kept) = self.records.get_mut(&id)
        {
            kept.record.release(now, &ledger.timing);
            self.sweep_at = earliest([self.sweep_at, Some(kept.record.expires)]);
            ledger.changed.push(id);
        }
    }

    /// Stops repeating the PUBRECs that would go to another address, or that the device would take
    /// for the answer to the new publish because they have its number.
    fn stop_reminders_that_mislead(&mut self, peer: (P, Framing), id: Id) {
        let moved = self.remind_to.replace(peer) != Some(peer);
        for (other, _) in (self.unreleased.iter()).filter(|(other, _)| moved || other.seq == id.seq)
        {
            if let Some(kept) = self.records.get_mut(other) {
                kept.record.reminders = 0;
            }
        }
    }
}
