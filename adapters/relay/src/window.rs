//! How many bytes a link may have unanswered.
//!
//! An alarm waits behind all of those bytes, so the window grows only while answers come about as
//! soon as they do on an idle link.

const LEAST_BYTES: usize = 1024;
const MOST_BYTES: usize = 1 << 20;
/// The window shrinks once a round trip takes this much longer than twice the shortest one.
const SLACK_MS: u64 = 200;

pub struct Window {
    bytes: usize,
    shortest_trip_ms: u64,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            bytes: LEAST_BYTES,
            shortest_trip_ms: u64::MAX,
        }
    }
}

impl Window {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Notes that `bytes` were answered `trip_ms` after they left, while `in_flight` were
    /// unanswered.
    pub fn answered(&mut self, bytes: usize, in_flight: usize, trip_ms: u64) {
        self.shortest_trip_ms = self.shortest_trip_ms.min(trip_ms);
        if trip_ms > 2 * self.shortest_trip_ms + SLACK_MS {
            self.bytes = self
                .bytes
                .saturating_sub(bytes.div_ceil(2))
                .max(LEAST_BYTES);
        } else if in_flight * 2 >= self.bytes {
            // Only a window that is well used shows that the link could carry more.
            self.bytes = (self.bytes + bytes).min(MOST_BYTES);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Sends 100-byte messages flat out. Returns the last one's wait, and the link's use.
    fn saturate(bytes_per_s: u64, trip_ms: u64) -> (u64, f64) {
        let (mut window, mut unanswered) = (Window::default(), VecDeque::new());
        let (mut now_us, mut free_us, mut wait_ms, count) = (0, 0, 0, 100_000);
        for _ in 0..count {
            while unanswered.len() * 100 < window.bytes() {
                free_us = now_us.max(free_us) + 100_000_000 / bytes_per_s;
                unanswered.push_back((now_us, free_us + trip_ms * 1000));
            }
            let in_flight = unanswered.len() * 100;
            let (sent_us, answered_us) = unanswered.pop_front().unwrap();
            (now_us, wait_ms) = (answered_us, (answered_us - sent_us) / 1000);
            window.answered(100, in_flight, wait_ms);
        }
        (
            wait_ms,
            (count * 100) as f64 / (bytes_per_s as f64 * now_us as f64 / 1e6),
        )
    }

    #[test]
    fn a_link_is_filled_and_its_queue_stays_short() {
        for (bytes_per_s, trip_ms) in [(1200, 1200), (1200, 10), (100_000, 600), (1_000_000, 20)] {
            let (wait_ms, used) = saturate(bytes_per_s, trip_ms);
            assert!(used > 0.9, "{used} of {bytes_per_s}");
            assert!(
                wait_ms < 4 * trip_ms + 1000,
                "{wait_ms} ms at {bytes_per_s}"
            );
        }
    }

    #[test]
    fn a_trickle_does_not_open_it() {
        let mut window = Window::default();
        (0..1000).for_each(|_| window.answered(100, 100, 5));
        assert_eq!(window.bytes(), LEAST_BYTES);
    }
}
