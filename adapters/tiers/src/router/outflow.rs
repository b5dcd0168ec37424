//! Sends one lane of one backlog to its recipient. A batch stays here, and its messages stay in the
//! log, until the recipient has stored it, so the gateways in between can fail without losing
//! anything.

use std::{collections::VecDeque, sync::Arc};

use pith_plugin::Reservation;

use crate::frame::{Body, Message};

/// The most bytes that are unconfirmed, which is also the most that a lane queues on its way.
const WINDOW_BYTES: usize = 512 << 10;
/// Silence is met with a probe and never with a repeat, which a slow link could not afford.
const FIRST_PROBE_MS: u64 = 2_000;
const LAST_PROBE_MS: u64 = 60_000;
/// Keeps a recipient with a full disk from being sent the same batches flat out.
const AFTER_GAP_MS: u64 = 1_000;

/// What was taken from the backlog at once.
#[derive(Default)]
pub struct Batch {
    pub messages: Vec<Arc<Message>>,
    /// The backlog's numbers for the messages above QoS 0, by which they are confirmed.
    pub ids: Vec<u16>,
    /// The charge for the messages, which lasts until they are confirmed.
    pub _memory: Option<Reservation>,
}

struct Unconfirmed {
    batch: Batch,
    bytes: usize,
    taken_ms: u64,
}

/// What a repeat left out.
#[derive(Default)]
pub struct LeftOut {
    pub expired: u64,
    /// QoS 0, which may have arrived.
    pub in_doubt: u64,
}

/// It must be given a run by [`Self::rewind`] before it sends.
#[derive(Default)]
pub struct Outflow {
    pub run: u32,
    unconfirmed: VecDeque<Unconfirmed>,
    bytes: usize,
    /// The batches of this run that have been confirmed, and sent.
    confirmed: u64,
    sent: u64,
    held_until_ms: Option<u64>,
    quiet_since_ms: u64,
    patience_ms: u64,
}

impl Outflow {
    /// Goes back to the first unconfirmed batch.
    pub fn rewind(&mut self, run: u32) {
        (self.run, self.confirmed, self.sent, self.patience_ms) = (run, 0, 0, FIRST_PROBE_MS);
    }

    pub fn note_gap(&mut self, new_run: u32, now_ms: u64) {
        self.rewind(new_run);
        self.held_until_ms = Some(now_ms + AFTER_GAP_MS);
    }

    /// Notes that so many batches of this run are stored. Returns the ids that this newly confirms.
    pub fn confirm(&mut self, batches: u64, now_ms: u64) -> Vec<u16> {
        let mut ids = Vec::new();
        while self.confirmed < batches.min(self.sent)
            && let Some(oldest) = self.unconfirmed.pop_front()
        {
            self.confirmed += 1;
            self.bytes -= oldest.bytes;
            (self.quiet_since_ms, self.patience_ms) = (now_ms, FIRST_PROBE_MS);
            ids.extend(oldest.batch.ids);
        }
        ids
    }

    /// Whether a timer has given it something to send.
    pub fn is_due(&self, now_ms: u64) -> bool {
        match self.held_until_ms {
            Some(until_ms) => until_ms <= now_ms,
            None => self.sent > self.confirmed && self.quiet_since_ms + self.patience_ms <= now_ms,
        }
    }

    /// The next packet's number and body.
    pub fn next(
        &mut self,
        store: u32,
        now_ms: u64,
        left_out: &mut LeftOut,
        take: impl FnOnce() -> Batch,
    ) -> Option<(u64, Body)> {
        self.held_until_ms.take_if(|until_ms| *until_ms <= now_ms);
        if self.held_until_ms.is_some() {
            return None;
        }
        if self.is_due(now_ms) {
            (self.quiet_since_ms, self.patience_ms) =
                (now_ms, (self.patience_ms * 2).min(LAST_PROBE_MS));
            return Some((self.sent, Body::Probe));
        }
        let in_flight = (self.sent - self.confirmed) as usize;
        let messages = match self.unconfirmed.get_mut(in_flight) {
            Some(again) => again.repeat(now_ms, left_out),
            None => self.take(now_ms, take)?,
        };
        if self.sent == self.confirmed {
            self.quiet_since_ms = now_ms;
        }
        let number = self.sent;
        self.sent += 1;
        let store = if number == 0 { store } else { 0 };
        Some((number, Body::Batch { store, messages }))
    }

    fn take(&mut self, now_ms: u64, take: impl FnOnce() -> Batch) -> Option<Vec<Arc<Message>>> {
        let batch = (self.bytes < WINDOW_BYTES)
            .then(take)
            .filter(|batch| !batch.messages.is_empty())?;
        let messages = batch.messages.clone();
        let bytes = messages.iter().map(|message| message.size()).sum();
        self.bytes += bytes;
        self.unconfirmed.push_back(Unconfirmed {
            batch,
            bytes,
            taken_ms: now_ms,
        });
        Some(messages)
    }
}

impl Unconfirmed {
    fn repeat(&mut self, now_ms: u64, left_out: &mut LeftOut) -> Vec<Arc<Message>> {
        let waited_s = (now_ms - self.taken_ms) / 1000;
        self.taken_ms += waited_s * 1000;
        self.batch.messages.retain_mut(|message| {
            match message.rare.expiry_s.map(u64::from) {
                _ if message.qos == 0 => left_out.in_doubt += 1,
                Some(left_s) if left_s <= waited_s => left_out.expired += 1,
                Some(left_s) => {
                    Arc::make_mut(message).rare.expiry_s = Some((left_s - waited_s) as u32);
                    return true;
                }
                None => return true,
            }
            false
        });
        self.batch.messages.clone()
    }
}
