//! Sends the messages that were set aside again.

use std::{io, time::Duration};

use pith_plugin::StoreError;

use super::{Offered, Outgoing, Outward};
use crate::{
    aside::{Aside, Cause, Owner, Queue, Step},
    backoff::Backoff,
    bridge::{ids, suspects::Suspects},
};

/// What a bridge remembers of the other broker's refusals, from one connection to the next.
pub struct Refusals {
    pub aside: Aside,
    pub(super) suspects: Suspects,
    /// For the refusals that one message on each topic can probe.
    pub(super) probe_timer: Backoff,
    /// For all others, which cost each message's bytes, or the connection.
    full_timer: Backoff,
    /// The last connection ended for no fault of a message, so the broker may have changed.
    pub(super) may_have_changed: bool,
    /// Convicted QoS 2 messages whose numbers the broker may hold, and must not take for repeats.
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
            self.suspects.pardon();
            self.aside.begin_round(&[Cause::Disconnect]);
        } else if self.full_timer.fires() {
            self.suspects.pardon();
            self.aside.begin_round(&Cause::ALL);
        } else if self.probe_timer.fires() {
            self.aside.begin_round(&[Cause::Quota, Cause::Topic]);
        }
    }
}

impl Outward<'_> {
    /// Sends one message that has ended a connection before, alone and in turns with the lanes.
    pub(super) async fn retry_disconnecting(&mut self) -> io::Result<()> {
        let is_due = self.refusals.aside.next_due(Queue::Disconnecting).is_some();
        if !is_due || self.alone.is_some() {
            return Ok(());
        }
        if self.is_lanes_turn {
            self.is_lanes_turn = false;
        } else if self.make_way() {
            self.retry(Queue::Disconnecting).await?;
            self.alone = self.flights.keys().next().copied();
            self.is_lanes_turn = true;
        }
        Ok(())
    }

    /// Deals with the next message that is due. Returns false if there is none, or no room.
    pub(super) async fn retry(&mut self, queue: Queue) -> io::Result<bool> {
        let Some((number, lane)) = self.refusals.aside.next_due(queue) else {
            return Ok(false);
        };
        if !self.setup.context.state().is_writable() {
            // It could not be struck off, and would cross again on every connection.
            return Ok(false);
        }
        let id = ids::retry(lane, number);
        if self.flights.contains_key(&id) || !self.has_room() {
            // Newer messages must not overtake it.
            self.room = 0;
            return Ok(false);
        }
        let found = self.refusals.aside.read(number).await;
        let Some((record, state)) = found.map_err(io::Error::other)? else {
            return Ok(true);
        };
        if state.step == Step::Released {
            self.release(id, Some(number));
            self.refusals.aside.advance(queue);
            return Ok(true);
        }
        let message = Outgoing {
            record,
            retain: state.retain,
            is_tracked: false,
            aside: Some(number),
        };
        let offered = self.offer(Some(id), message, state.step == Step::Published);
        let aside = &mut self.refusals.aside;
        match offered {
            Offered::Later => return Ok(false),
            Offered::Sent { qos: 2 } => aside.update(number, |it| it.step = Step::Published),
            Offered::Sent { .. } => {}
            Offered::Refused(_, cause) => aside.note_refused(number, cause),
            Offered::Skipped(reason) => {
                self.setup.report.skip(reason);
                aside.remove(number);
            }
        }
        aside.advance(queue);
        Ok(true)
    }
}
