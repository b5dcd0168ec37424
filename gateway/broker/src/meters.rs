//! The broker's metrics.

use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};

use crate::{Limit, Reason};

/// Why an admitted message did not reach a subscriber.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dropped {
    /// QoS 0, behind a reader that is too slow.
    QueueFull,
    /// QoS 0, for a session that has no connection.
    Offline,
    Backlog,
    Retention,
    Expired,
    TooLarge,
    SessionEnded,
    Unsubscribed,
    /// It could not be written to the store, or read back.
    Store,
    /// A newer message on its topic waits, and the subscription wants only the latest.
    Superseded,
    /// QoS 0, delivered but left out of history because the store is behind.
    History,
    /// The subscriber answered with an error code.
    Refused,
    /// The rules or its visibility keep it from the subscriber, or it was withdrawn.
    Denied,
}

impl Dropped {
    const ALL: [Self; 13] = [
        Self::QueueFull,
        Self::Offline,
        Self::Backlog,
        Self::Retention,
        Self::Expired,
        Self::TooLarge,
        Self::SessionEnded,
        Self::Unsubscribed,
        Self::Store,
        Self::Superseded,
        Self::History,
        Self::Refused,
        Self::Denied,
    ];

    fn counter(self) -> Counter {
        let reason = match self {
            Self::QueueFull => "queue_full",
            Self::Offline => "offline",
            Self::Backlog => "backlog",
            Self::Retention => "retention",
            Self::Expired => "expired",
            Self::TooLarge => "too_large",
            Self::SessionEnded => "session_ended",
            Self::Unsubscribed => "unsubscribed",
            Self::Store => "store",
            Self::Superseded => "superseded",
            Self::History => "history",
            Self::Refused => "refused",
            Self::Denied => "denied",
        };
        counter!("pith_messages_dropped_total", "reason" => reason)
    }

    pub fn count(self, messages: u64) {
        if messages > 0 {
            self.counter().increment(messages);
        }
    }
}

/// Handles for what changes too often to look up by name.
pub(crate) struct Meters {
    pub published: Counter,
    pub delivered: Counter,
    pub extra_bytes: Counter,
    pub unreported: Counter,
    pub sessions: Gauge,
    pub subscriptions: Gauge,
    pub rows: Gauge,
    pub retained: Gauge,
}

impl Meters {
    /// Every series starts at zero, so that a query sees its first increase.
    pub fn register() -> Self {
        describe_counter!(
            "pith_messages_dropped_total",
            "Deliveries given up, by reason"
        );
        describe_counter!("pith_rejects_total", "Refused input, by reason");
        describe_counter!(
            "pith_limit_hits_total",
            "Times that a key of [limits] was reached"
        );
        for reason in Dropped::ALL {
            reason.counter().increment(0);
        }
        for reason in Reason::ALL {
            reason.counter().increment(0);
        }
        for limit in Limit::ALL {
            limit.count(0);
        }
        let counter = |name: &'static str, help: &'static str| {
            describe_counter!(name, help);
            counter!(name)
        };
        let gauge = |name: &'static str, help: &'static str| {
            describe_gauge!(name, help);
            gauge!(name)
        };
        Self {
            published: counter("pith_messages_published_total", "Messages accepted"),
            delivered: counter(
                "pith_messages_delivered_total",
                "Messages sent to subscribers",
            ),
            extra_bytes: counter(
                "pith_extra_bytes_total",
                "Bytes after an extensible message",
            ),
            unreported: counter("pith_rejects_unreported_total", "Rejects left out of $SYS"),
            sessions: gauge("pith_sessions", "Sessions, online or not"),
            subscriptions: gauge("pith_subscriptions", "Subscriptions of all sessions"),
            rows: gauge("pith_subscription_rows", "Distinct subscriptions"),
            retained: gauge("pith_retained_messages", "Retained messages"),
        }
    }
}
