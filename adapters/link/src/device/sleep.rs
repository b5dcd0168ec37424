//! A device that sleeps: once its work is done it pings, and the PONG sends it to sleep.

use pith_wire::Body;

use super::{Device, Event, Phase, Platform, Wakefulness};
use crate::link::Transmission;
use crate::{Millis, Record};

impl<B, R, P> Device<'_, B, R, P>
where
    B: AsRef<[u8]> + AsMut<[u8]>,
    R: AsMut<[Record]>,
    P: Platform,
{
    /// Asks for the commands that wait, in a device whose CONNECT says that it sleeps. An
    /// [`Event::MaySleep`] follows them. Queueing anything wakes it too.
    pub fn wake(&mut self, now: Millis) {
        match self.wakefulness {
            Wakefulness::Always => return,
            Wakefulness::Asleep => (self.last_heard, self.last_sent) = (now, now),
            Wakefulness::Awake(_) => {}
        }
        self.wakefulness = Wakefulness::Awake(None);
        self.sleep_ping.reset();
    }

    pub(super) fn ask_to_sleep(&mut self, now: Millis, out: &mut Transmission) {
        let (Wakefulness::Awake(first), seq) = (self.wakefulness, self.outbox.numbers.peek())
        else {
            return;
        };
        if self.phase == Phase::Open
            && !self.awaits_answer()
            && self.sleep_ping.at().is_none()
            && self.send_numbered(Body::Ping, out)
        {
            self.wakefulness = Wakefulness::Awake(first.or(Some(seq)));
            self.sleep_ping.arm(now, &self.config.timing);
        }
    }

    /// While an outcome is owed, the device stays up and goes on pinging.
    pub(super) fn handle_pong(&mut self, seq: u16, on_event: &mut impl FnMut(Event)) {
        self.reconnect_backoff.reset();
        if let Wakefulness::Awake(Some(first)) = self.wakefulness
            && seq.wrapping_sub(first) < self.outbox.numbers.peek().wrapping_sub(first)
            && self.phase == Phase::Open
            && self.outbox.queue.is_empty()
        {
            self.wakefulness = Wakefulness::Asleep;
            self.sleep_ping.reset();
            on_event(Event::MaySleep);
        }
    }
}
