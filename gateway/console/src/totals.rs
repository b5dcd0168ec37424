//! The totals and rates for `overview`. They are read from the text of `/metrics`, so that the
//! console and the metrics never disagree.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::MissedTickBehavior;
use utoipa::ToSchema;

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
const SAMPLES: usize = 120;

/// What `/metrics` serves.
pub struct Exposition(pub String);

impl Exposition {
    /// Each series of a metric, as the value of its first label, if any, and its number.
    fn series(&self, name: &str) -> impl Iterator<Item = (&str, u64)> {
        self.0.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let label = match labels.strip_prefix('{') {
                Some(labels) => labels.split('"').nth(1)?,
                None => labels.is_empty().then_some("")?,
            };
            Some((label, value.parse::<f64>().ok()? as u64))
        })
    }

    pub fn sum(&self, name: &str) -> u64 {
        self.series(name).map(|(_, value)| value).sum()
    }

    /// Leaves out the series that are at zero.
    pub fn by_label(&self, name: &str) -> BTreeMap<String, u64> {
        let counted = self.series(name).filter(|&(_, value)| value > 0);
        counted.map(|(key, value)| (key.into(), value)).collect()
    }

    pub fn traffic(&self) -> Traffic {
        Traffic {
            frames: self.sum("pith_frames_received_total"),
            published: self.sum("pith_messages_published_total"),
            delivered: self.sum("pith_messages_delivered_total"),
            dropped: self.sum("pith_messages_dropped_total"),
            rejected: self.sum("pith_rejects_total"),
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct Traffic {
    /// Frames from devices, good or bad.
    frames: u64,
    published: u64,
    delivered: u64,
    dropped: u64,
    rejected: u64,
}

impl Traffic {
    pub fn add(&mut self, other: Self) {
        self.frames += other.frames;
        self.published += other.published;
        self.delivered += other.delivered;
        self.dropped += other.dropped;
        self.rejected += other.rejected;
    }

    fn per_second(self, before: Self, elapsed: Duration) -> Self {
        let rate = |count: fn(&Self) -> u64| {
            let increase = count(&self).saturating_sub(count(&before));
            (increase as f64 / elapsed.as_secs_f64()).round() as u64
        };
        Self {
            frames: rate(|it| it.frames),
            published: rate(|it| it.published),
            delivered: rate(|it| it.delivered),
            dropped: rate(|it| it.dropped),
            rejected: rate(|it| it.rejected),
        }
    }
}

#[derive(Default)]
pub struct Rates(Mutex<VecDeque<Traffic>>);

impl Rates {
    /// Oldest first.
    pub fn recent(&self) -> Vec<Traffic> {
        self.0.lock().iter().copied().collect()
    }

    pub async fn follow(&self, metrics: impl Fn() -> String) {
        let sample = || (Exposition(metrics()).traffic(), Instant::now());
        let mut ticks = tokio::time::interval(SAMPLE_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks.tick().await;
        let (mut before, mut then) = sample();
        loop {
            ticks.tick().await;
            let (traffic, now) = sample();
            let mut rates = self.0.lock();
            if rates.len() == SAMPLES {
                rates.pop_front();
            }
            rates.push_back(traffic.per_second(before, now - then));
            (before, then) = (traffic, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metric_is_not_confused_with_one_that_it_begins() {
        let text = "# TYPE a counter\na{why=\"x\"} 2\na{why=\"y\"} 0\na_b 5\na_b{c=\"d\"} 7\n";
        let metrics = Exposition(text.into());
        assert_eq!((metrics.sum("a"), metrics.sum("a_b")), (2, 12));
        assert_eq!(metrics.by_label("a"), [("x".into(), 2)].into());
    }
}
