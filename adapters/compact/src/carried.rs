//! What a back end that the gateway trusts adds to a post: its word for the device, in place of a
//! login, and what it knows of the uplink.

use std::sync::atomic::{AtomicBool, Ordering};

use pith_plugin::{Extras, Radio};

use crate::FrameLimit;

pub struct Carried {
    pub(crate) extras: Option<Extras>,
    pub(crate) received_ms: Option<u64>,
    pub(crate) max_frame: FrameLimit,
    is_proven: AtomicBool,
}

impl Carried {
    /// `link_bytes` is the most that a downlink can ever hold. A larger delivery fails.
    pub fn new(radio: Option<Radio>, received_ms: Option<u64>, link_bytes: usize) -> Self {
        let max_frame = FrameLimit::try_from((link_bytes as u64).max(FrameLimit::LEAST));
        Self {
            extras: radio.map(|radio| Extras {
                radio: Some(radio.into()),
                ..Extras::default()
            }),
            received_ms,
            max_frame: max_frame.unwrap_or_default(),
            is_proven: false.into(),
        }
    }

    /// Whether the post has had a new publish or WAKE admitted. From a node with a key, that shows that
    /// the sender has the key.
    pub fn is_proven(&self) -> bool {
        self.is_proven.load(Ordering::Relaxed)
    }

    pub(crate) fn prove(&self) {
        self.is_proven.store(true, Ordering::Relaxed);
    }
}
