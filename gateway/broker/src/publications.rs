//! Who may see a message, and the accounts of publications.
//!
//! A publication is a number that the REST API gives a message. Sessions count its deliveries
//! here, and ask here before each delivery whether it has been withdrawn.

use std::{collections::HashMap, mem};

use parking_lot::Mutex;
use pith_access::{Identity, Policy};

use crate::message::Message;

#[derive(Default)]
pub(crate) struct Publications {
    delivered: Mutex<HashMap<u64, u64>>,
    /// Each is kept until the steady time at which its message expires anyway.
    withdrawn: Mutex<HashMap<u64, u64>>,
}

impl Publications {
    /// Applies the access rules for the topic, and the message's own visibility.
    #[inline]
    pub fn may_see(&self, policy: &Policy, who: &Identity, message: &Message<'_>) -> bool {
        let is_visible = || {
            let extras = message.extras();
            extras
                .visibility
                .is_none_or(|visibility| visibility.admits(policy, who))
                && !extras.is_withdrawn
                && !extras
                    .publication
                    .is_some_and(|id| self.withdrawn.lock().contains_key(&id))
        };
        policy.may_receive(who, message.topic) && (message.extras.is_empty() || is_visible())
    }

    pub fn count_delivery(&self, publication: u64) {
        *self.delivered.lock().entry(publication).or_default() += 1;
    }

    /// Each publication's deliveries to sessions since the last call.
    pub fn take_delivery_counts(&self) -> HashMap<u64, u64> {
        mem::take(&mut self.delivered.lock())
    }

    /// Stops a publication's further deliveries. This is not stored: repeat it after a start.
    pub fn withdraw(&self, publication: u64, until_ms: u64) {
        self.withdrawn.lock().insert(publication, until_ms);
    }

    pub fn expire(&self, now_ms: u64) {
        self.withdrawn
            .lock()
            .retain(|_, until_ms| *until_ms > now_ms);
    }
}
