//! The limits that an operator can set, which adapters enforce on what they read.

use std::{num::NonZeroU16, time::Duration};

use serde::{Deserialize, Deserializer, de::Error};

use crate::{Reason, Refusal};

/// The `[limits]` table.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// All that clients can make the gateway hold. Near it, those who hold most are slowed, or get
    /// 0x97. At least 16 MiB.
    #[serde(deserialize_with = "enough_memory")]
    pub memory_bytes: usize,
    /// Open connections, of all protocols together. Beyond it, CONNACK 0x97.
    pub connections: usize,
    /// Sessions, online or not. Beyond it, CONNACK 0x97.
    pub sessions: usize,
    /// One MQTT packet, long message or HTTP body. Beyond it, DISCONNECT 0x95 or status 413.
    /// No more than a sixteenth of `memory_bytes` takes effect.
    pub packet_bytes: u32,
    /// How long a peer may send nothing in the middle of a packet. Beyond it, the connection ends.
    pub stall_timeout_s: NonZeroU16,
    /// One message's payload. Beyond it, 0x95 or status 413. Unset, only `packet_bytes` holds.
    pub payload_bytes: Option<u32>,
    /// Messages a second from one client or device, with a second's burst. Beyond it, 0x97.
    pub publish_rate: u32,
    /// For each session. Beyond it, SUBACK 0x97.
    pub subscriptions: usize,
    /// Topics that have a retained message. Beyond it, 0x97 for a new topic.
    pub retained_messages: usize,
    /// Their size together. Beyond it, 0x97.
    pub retained_bytes: usize,
    /// What waits in memory for one session. Beyond it, QoS 0 is dropped, and QoS 1 and 2 wait in
    /// the log.
    pub queue_bytes: usize,
    /// What waits in the log for one session. Beyond it, the oldest are dropped.
    pub backlog_messages: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_bytes: 1 << 30,
            connections: 100_000,
            sessions: 1_000_000,
            packet_bytes: 16 << 20,
            stall_timeout_s: const { NonZeroU16::new(30).unwrap() },
            payload_bytes: None,
            publish_rate: 5_000_000,
            subscriptions: 10_000,
            retained_messages: 1_000_000,
            retained_bytes: 1 << 30,
            queue_bytes: 8 << 20,
            backlog_messages: 1_000_000,
        }
    }
}

impl Limits {
    /// The limits that take effect. A packet is copied several times on its way to the disk and
    /// back, and all those copies must fit in memory.
    pub fn in_effect(mut self) -> Self {
        let most = u32::try_from(self.memory_bytes / 16).unwrap_or(u32::MAX);
        if self.packet_bytes > most {
            tracing::warn!("limits.memory_bytes lowers limits.packet_bytes to {most}");
            self.packet_bytes = most;
        }
        self
    }

    pub fn stall_timeout(&self) -> Duration {
        Duration::from_secs(self.stall_timeout_s.get().into())
    }
}

fn enough_memory<'de, D: Deserializer<'de>>(value: D) -> Result<usize, D::Error> {
    const LEAST: usize = 16 << 20;
    match usize::deserialize(value)? {
        bytes @ LEAST.. => Ok(bytes),
        bytes => Err(D::Error::custom(format!(
            "{bytes} bytes are too few; give at least {LEAST}, which is 16 MiB"
        ))),
    }
}

/// Names a key of [`Limits`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    MemoryBytes,
    Connections,
    Sessions,
    PacketBytes,
    StallTimeout,
    PublishRate,
    Subscriptions,
    RetainedMessages,
    RetainedBytes,
    QueueBytes,
    BacklogMessages,
}

impl Limit {
    pub const ALL: [Self; 11] = [
        Self::MemoryBytes,
        Self::Connections,
        Self::Sessions,
        Self::PacketBytes,
        Self::StallTimeout,
        Self::PublishRate,
        Self::Subscriptions,
        Self::RetainedMessages,
        Self::RetainedBytes,
        Self::QueueBytes,
        Self::BacklogMessages,
    ];

    fn key(self) -> &'static str {
        match self {
            Self::MemoryBytes => "memory_bytes",
            Self::Connections => "connections",
            Self::Sessions => "sessions",
            Self::PacketBytes => "packet_bytes",
            Self::StallTimeout => "stall_timeout_s",
            Self::PublishRate => "publish_rate",
            Self::Subscriptions => "subscriptions",
            Self::RetainedMessages => "retained_messages",
            Self::RetainedBytes => "retained_bytes",
            Self::QueueBytes => "queue_bytes",
            Self::BacklogMessages => "backlog_messages",
        }
    }

    pub fn count(self, hits: u64) {
        metrics::counter!("pith_limit_hits_total", "limit" => self.key()).increment(hits);
    }

    /// Counts a hit of this limit, whose configured value is `value`, and words the refusal.
    pub fn refuse(self, value: impl std::fmt::Display) -> Refusal {
        self.count(1);
        let key = self.key();
        Refusal::new(
            Reason::Limit,
            format!("the limit `limits.{key}` = {value} is reached"),
        )
    }
}

/// What one publisher has used of its rate, as a leaky bucket.
#[derive(Debug, Clone, Copy, Default)]
pub struct RateLimiter {
    /// In thousandths of a message, so that every millisecond drains a whole number.
    used: u64,
    at_ms: u64,
}

impl RateLimiter {
    /// Counts one message and returns true, unless a second's worth is used already.
    pub fn take(&mut self, per_second: u32, now_ms: u64) -> bool {
        (self.used, self.at_ms) = (self.used_at(per_second, now_ms), now_ms);
        let allowed = self.used + 1000 <= u64::from(per_second) * 1000;
        if allowed {
            self.used += 1000;
        }
        allowed
    }

    /// Counts the further messages of a batch whose first was just taken. So a batch larger than
    /// the rate passes, and is paid for afterwards.
    pub fn charge(&mut self, messages: u64) {
        self.used += messages * 1000;
    }

    /// Whether the bucket is empty, so that a new limiter could take this one's place.
    pub fn is_idle(&self, per_second: u32, now_ms: u64) -> bool {
        self.used_at(per_second, now_ms) == 0
    }

    fn used_at(&self, per_second: u32, now_ms: u64) -> u64 {
        let elapsed_ms = now_ms.saturating_sub(self.at_ms);
        (self.used).saturating_sub(elapsed_ms.saturating_mul(per_second.into()))
    }
}

/// One open connection's share of [`Limits::connections`], which dropping it gives back.
pub type ConnectionSlot = Box<dyn Send + Sync>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_publisher_gets_a_burst_and_then_its_rate() {
        let mut rate_limiter = RateLimiter::default();
        let mut taken = |now_ms| (0..100).filter(|_| rate_limiter.take(10, now_ms)).count();
        assert_eq!(taken(5_000), 10);
        assert_eq!(taken(5_099), 0);
        assert_eq!(taken(5_100), 1);
        assert_eq!(taken(5_600), 5);
        assert_eq!(taken(1_000_000), 10);
    }

    #[test]
    fn a_batch_larger_than_the_rate_is_paid_for_afterwards() {
        let mut rate_limiter = RateLimiter::default();
        assert!(rate_limiter.take(10, 5_000));
        rate_limiter.charge(29);
        assert!(!rate_limiter.take(10, 7_099) && rate_limiter.take(10, 7_100));
        assert!(!rate_limiter.is_idle(10, 8_099) && rate_limiter.is_idle(10, 8_100));
    }
}
