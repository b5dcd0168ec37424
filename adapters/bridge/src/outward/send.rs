//! Chooses what to send next. Backlog go from the highest priority down, and within a lane,
//! messages that were set aside go before new ones, which keeps their order.

use std::io;

use pith_relay::{
    Wire,
    aside::{Queue, Step},
};

use super::{Offered, Outgoing, Outward, lane::Lane};
use crate::ids;

impl Outward<'_> {
    /// Puts on the wire as much as the window and the rate cap allow. Returns whether more may be
    /// ready at once, because messages left their lanes without a packet.
    pub async fn send(&mut self, wire: &mut Wire) -> io::Result<bool> {
        self.room = wire.room();
        self.refusals.schedule();
        self.retry_disconnecting().await?;
        let backlog = self.backlog;
        for (number, session) in backlog.lanes.iter().enumerate().rev() {
            while self.retry(Queue::Lane(number)).await? {}
            session.drain(&mut Lane {
                outward: self,
                number,
            });
        }
        if self.unpinged_bytes * 2 >= self.window.bytes() || !self.unpinged_ids.is_empty() {
            self.ping();
        }
        let has_more = !self.refused.is_empty();
        self.settle().await?;
        if !self.packets.is_empty() {
            let checkpoints: Vec<_> = backlog.lanes.iter().map(|it| it.checkpoint()).collect();
            for checkpoint in checkpoints {
                checkpoint.await.map_err(io::Error::other)?;
            }
        }
        for packet in self.packets.drain(..) {
            self.setup.codec.write(packet, &mut wire.output)?;
        }
        Ok(has_more)
    }

    /// Sends one poison message again, on its own. Such tries alternate with the lanes.
    async fn retry_disconnecting(&mut self) -> io::Result<()> {
        let is_due = self.refusals.aside.next_due(Queue::Disconnecting).is_some();
        if !is_due || self.alone.is_some() {
            return Ok(());
        }
        if self.is_backlog_next {
            self.is_backlog_next = false;
        } else if self.clear_the_link() {
            self.retry(Queue::Disconnecting).await?;
            self.alone = self.in_flight.keys().next().copied();
            self.is_backlog_next = true;
        }
        Ok(())
    }

    /// Deals with the next message that is due. Returns false if there is none, or no room.
    async fn retry(&mut self, queue: Queue) -> io::Result<bool> {
        let Some((number, lane)) = self.refusals.aside.next_due(queue) else {
            return Ok(false);
        };
        if !self.setup.site.context.state().is_writable() {
            // The message could not be removed from the list, and would cross on every connection.
            return Ok(false);
        }
        let id = ids::retry(lane, number);
        if self.in_flight.contains_key(&id) || !self.has_room() {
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
