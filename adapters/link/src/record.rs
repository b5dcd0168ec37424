//! What a receiver remembers of a QoS 1 or 2 publish, at either end.

use pith_wire::{Body, Code, Frame, QoS};

use crate::{Millis, Timing};

/// This many later publishes release a QoS 2 publish whose PUBREL never came.
pub(crate) const RELEASE_AFTER: u32 = 1024;
/// On a link that does not reorder, only this many of the latest publishes can have copies.
pub(crate) const KEPT_WHEN_ORDERED: u32 = 512;
/// With the first PUBREC, this many repeats stay within three times the size of the smallest
/// publish, which is the amplification limit.
pub(crate) const PUBREC_REPEATS: u8 = 2;

/// The memory of one accepted publish, by which its copies are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub(crate) fingerprint: u64,
    pub(crate) expires: Millis,
    /// How many publishes the sender had made before.
    pub(crate) ordinal: u32,
    pub(crate) seq: u16,
    /// QoS 2, and waiting for its PUBREL. Until then it does not expire.
    pub(crate) unreleased: bool,
    pub(crate) reminders: u8,
}

impl Record {
    /// An unused slot.
    pub const EMPTY: Self = Self {
        fingerprint: 0,
        expires: 0,
        ordinal: 0,
        seq: 0,
        unreleased: false,
        reminders: 0,
    };

    pub(crate) fn new(
        seq: u16,
        fingerprint: u64,
        qos: QoS,
        ordinal: u32,
        now: Millis,
        timing: &Timing,
    ) -> Self {
        let unreleased = qos == QoS::ExactlyOnce;
        let reminders = if unreleased { PUBREC_REPEATS } else { 0 };
        let mut record = Self {
            fingerprint,
            expires: 0,
            ordinal,
            seq,
            unreleased,
            reminders,
        };
        record.renew(now, timing);
        record
    }

    pub(crate) fn is_live(&self, now: Millis) -> bool {
        self.unreleased || now < self.expires
    }

    pub(crate) fn renew(&mut self, now: Millis, timing: &Timing) {
        self.expires = now + Millis::from(timing.duplicate_window_ms);
    }

    pub(crate) fn release(&mut self, now: Millis, timing: &Timing) {
        if self.unreleased {
            self.unreleased = false;
            self.reminders = 0;
            self.renew(now, timing);
        }
    }

    /// Whether to repeat the PUBREC now, which uses up one of the repeats. One that was
    /// sent only a moment ago is passed over.
    pub(crate) fn remind(&mut self, now: Millis, timing: &Timing) -> bool {
        let last_copy = self
            .expires
            .saturating_sub(timing.duplicate_window_ms.into());
        let due = self.reminders > 0 && last_copy + Millis::from(timing.first_retry_ms) <= now;
        self.reminders -= u8::from(due);
        due
    }
}

/// The wait between rounds of repeated PUBRECs. The sender's own repeat should come first.
pub(crate) fn reminder_ms(timing: &Timing) -> Millis {
    4 * Millis::from(timing.first_retry_ms.max(1))
}

/// Stands for a frame's content: 64-bit FNV-1a. The CRC would not do, since one new reading
/// in 65,536 would pass for a copy. Fingerprints are stored, so this must not change.
pub(crate) fn fingerprint(frame: Frame) -> u64 {
    hash(frame.content())
}

pub(crate) fn hash(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xCBF2_9CE4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3)
    })
}

/// The answer to a publish; none at QoS 0.
pub(crate) fn acknowledgement(qos: QoS, code: Code) -> Option<Body<'static>> {
    match qos {
        QoS::AtMostOnce => None,
        QoS::AtLeastOnce => Some(Body::PubAck(code)),
        QoS::ExactlyOnce => Some(Body::PubRec(code)),
    }
}
