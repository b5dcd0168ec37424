//! The memory of the long messages that are on their way to or from nodes.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use crate::long::{Reassembly, Sender};

/// A smaller body is copied for each session, which costs no more than the session's outbox may.
const SHARED_FROM_BYTES: usize = 64 << 10;

/// A body on its way from a node. It outlasts the session.
#[derive(Debug)]
pub(super) struct Incoming {
    pub reassembly: Reassembly,
    pub buffer: Vec<u8>,
}

/// A body on its way to a node.
#[derive(Debug)]
pub(super) struct Outgoing {
    pub sender: Sender,
    pub body: Arc<Vec<u8>>,
}

/// The large bodies on their way, by digest, so that firmware for a fleet is held once.
#[derive(Debug, Default)]
pub(super) struct Bodies(BTreeMap<u32, Weak<Vec<u8>>>);

impl Bodies {
    pub fn share(&mut self, body: &[u8], digest: u32) -> Arc<Vec<u8>> {
        let known = self.0.get(&digest).and_then(Weak::upgrade);
        known.filter(|known| **known == body).unwrap_or_else(|| {
            let copy = Arc::new(body.to_vec());
            if body.len() >= SHARED_FROM_BYTES {
                self.0.retain(|_, body| body.strong_count() > 0);
                self.0.insert(digest, Arc::downgrade(&copy));
            }
            copy
        })
    }
}
