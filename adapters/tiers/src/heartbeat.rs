//! The beats of one connection. It does no I/O, and is handed the time.
//!
//! Beats show that the connection is alive. They also answer frames, which holds the sender to a
//! window, so that frames wait where a higher lane can overtake them and not in the network's
//! buffers.

use std::collections::VecDeque;

use pith_relay::Window;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Well,
    /// One heartbeat is overdue.
    Late,
    /// Three heartbeats are overdue.
    Dead,
}

pub struct Heartbeat {
    interval_ms: u64,
    window: Window,
    /// The size of each unanswered frame, and when it left.
    in_flight: VecDeque<(usize, u64)>,
    bytes_in_flight: usize,
    /// Frames read since the last beat was sent.
    unanswered: u64,
    heard_ms: u64,
    spoke_ms: u64,
}

impl Heartbeat {
    pub fn new(interval_ms: u64, now_ms: u64) -> Self {
        Self {
            interval_ms,
            window: Window::default(),
            in_flight: VecDeque::new(),
            bytes_in_flight: 0,
            unanswered: 0,
            heard_ms: now_ms,
            spoke_ms: now_ms,
        }
    }

    pub fn room(&self) -> usize {
        self.window.bytes().saturating_sub(self.bytes_in_flight)
    }

    pub fn sent(&mut self, bytes: usize, now_ms: u64) {
        self.in_flight.push_back((bytes, now_ms));
        self.bytes_in_flight += bytes;
        self.spoke_ms = now_ms;
    }

    /// Any byte is a sign of life, even in the middle of a long frame.
    pub fn heard(&mut self, at_ms: u64) {
        self.heard_ms = at_ms;
    }

    pub fn read_frame(&mut self) {
        self.unanswered += 1;
    }

    pub fn read_beat(&mut self, frames: u64, now_ms: u64) {
        let frames = frames.min(self.in_flight.len() as u64) as usize;
        let in_flight = self.bytes_in_flight;
        for (bytes, sent_ms) in self.in_flight.drain(..frames) {
            self.window.answered(bytes, in_flight, now_ms - sent_ms);
            self.bytes_in_flight -= bytes;
        }
    }

    /// The beat to send now, if any. A link that carries frames needs no idle ones.
    pub fn beat(&mut self, now_ms: u64) -> Option<u64> {
        (self.unanswered > 0 || now_ms >= self.spoke_ms + self.interval_ms).then(|| {
            self.spoke_ms = now_ms;
            std::mem::take(&mut self.unanswered)
        })
    }

    pub fn health(&self, now_ms: u64) -> Health {
        match 2 * now_ms.saturating_sub(self.heard_ms) / self.interval_ms {
            0..3 => Health::Well,
            3..7 => Health::Late,
            _ => Health::Dead,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traffic_takes_the_place_of_heartbeats() {
        let beats_in_a_minute = |frame_every_ms: u64| {
            let mut heartbeat = Heartbeat::new(1000, 0);
            let beats = (1..=60_000).filter(|now_ms| {
                if now_ms % frame_every_ms == 0 {
                    heartbeat.sent(10, *now_ms);
                }
                heartbeat.beat(*now_ms).is_some()
            });
            beats.count()
        };
        assert_eq!([u64::MAX, 1500, 500].map(beats_in_a_minute), [60, 40, 0]);
    }

    #[test]
    fn silence_is_late_and_then_dead() {
        let healths = [1499, 1500, 3499, 3500].map(|now_ms| Heartbeat::new(1000, 0).health(now_ms));
        assert_eq!(
            healths,
            [Health::Well, Health::Late, Health::Late, Health::Dead]
        );
    }
}
