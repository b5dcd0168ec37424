//! Decides when the messages that the other broker has refused are tried again.

use std::time::Duration;

use pith_plugin::StoreError;
use pith_relay::{
    Backoff,
    aside::{Aside, Cause, Owner},
};

use crate::poison::Suspects;

/// What a bridge remembers of the other broker's refusals, from one connection to the next.
pub struct Refusals {
    pub aside: Aside,
    pub(super) suspects: Suspects,
    /// Paces the cheap retries, in which one message on each topic shows whether the rest would
    /// pass.
    pub(super) probe_timer: Backoff,
    /// Paces the other retries, which cost each message's bytes, or even the connection.
    full_timer: Backoff,
    /// The last connection ended for no fault of a message, so the broker may have changed.
    pub(super) may_have_changed: bool,
    /// The numbers of poison messages at QoS 2. The broker may still hold them, so they are
    /// released lest it take new messages under those numbers for repeats.
    pub(super) unreleased: Vec<u16>,
}

impl Refusals {
    pub async fn open(owner: Owner) -> Result<Self, StoreError> {
        Ok(Self {
            aside: Aside::open(owner, "out").await?,
            suspects: Suspects::default(),
            probe_timer: Backoff::new(Duration::from_secs(2), Duration::from_secs(600)),
            full_timer: Backoff::new(Duration::from_secs(60), Duration::from_secs(3600)),
            may_have_changed: false,
            unreleased: Vec::new(),
        })
    }

    /// The broker could not be reached, so it may be starting with other limits.
    pub fn note_outage(&mut self) {
        self.may_have_changed = true;
    }

    /// Returns the packet numbers to release.
    pub(super) fn start_connection(&mut self) -> impl Iterator<Item = u16> {
        (self.aside).begin_round(&[Cause::Quota, Cause::Topic, Cause::Content]);
        self.probe_timer.restart();
        self.unreleased.drain(..)
    }

    pub(super) fn schedule(&mut self) {
        if self.aside.is_empty() {
            self.probe_timer.restart();
            self.full_timer.restart();
        }
        // While a suspect is unanswered, it may yet prove to be what ended the last connection.
        if self.may_have_changed && self.suspects.is_empty() {
            self.may_have_changed = false;
            self.suspects.forget_topics();
            self.aside.begin_round(&[Cause::Disconnect]);
        } else if self.full_timer.fires() {
            self.suspects.forget_topics();
            self.aside.begin_round(&Cause::ALL);
        } else if self.probe_timer.fires() {
            self.aside.begin_round(&[Cause::Quota, Cause::Topic]);
        }
    }
}
