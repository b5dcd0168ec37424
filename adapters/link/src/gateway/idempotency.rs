//! Publishes that a back end posts under an idempotency key, and may post again days later.
//!
//! Such a publish gets a second duplicate record, named after both its frame and the key, which
//! lasts far longer than the usual one. That record is stored, restored and handed between
//! gateways like any other, so it is written in one piece with its message.

use pith_wire::{Form, Frame};

use super::duplicates::Id;
use super::handler::Handler;
use super::{Host, Peer};
use crate::Millis;
use crate::record::{fingerprint, hash};

/// The record that a publish has, or is to get, under its post's key.
#[derive(Clone, Copy)]
pub(super) struct Keyed {
    id: Id,
    expires: Millis,
}

impl<P: Peer, H: Host<P>> Handler<'_, P, H> {
    /// `None` without a key, and for a sealed frame, whose counter tells a repeat for good.
    #[inline]
    pub fn keyed(&mut self, peer: P, frame: Frame) -> Option<Keyed> {
        let key = (self.host.idempotency_key(peer)).filter(|_| frame.form() != Form::Sealed)?;
        let parts = [fingerprint(frame), key.digest];
        Some(Keyed {
            id: Id {
                node: self.id,
                seq: frame.seq(),
                fingerprint: hash(parts.into_iter().flat_map(u64::to_be_bytes)),
            },
            expires: self.now.saturating_add(key.window_ms),
        })
    }

    /// The batch that took this publish under the same key before, if one did.
    #[inline]
    pub fn posted_before(&self, keyed: Option<Keyed>) -> Option<u64> {
        let id = keyed?.id;
        self.node.duplicates.as_ref()?.live_batch(self.now, id)
    }

    /// Remembers that `batch` has the publish. If that batch fails, the record goes with it.
    #[inline]
    pub fn remember_post(&mut self, keyed: Option<Keyed>, batch: u64) {
        if let Some(Keyed { id, expires }) = keyed {
            let duplicates = self.node.duplicates.get_or_insert_default();
            duplicates.keep_until(id, expires, batch, &mut self.shared.ledger);
            if batch >= self.shared.batches.unsettled {
                self.shared.unsettled_posts.push((batch, id));
            }
        }
    }
}
