//! The broker's metrics, which are registered once at the start.

use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};
use pith_plugin::{Dropped, Limit, Reason};

/// Handles for what changes too often to look up by name.
pub(crate) struct Meters {
    pub published: Counter,
    pub delivered: Counter,
    pub extra_bytes: Counter,
    pub unreported: Counter,
    pub unreadable: Counter,
    pub sessions: Gauge,
    pub subscriptions: Gauge,
    pub routes: Gauge,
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
            unreadable: counter(
                "pith_payloads_unreadable_total",
                "Messages whose payload a filter could not read",
            ),
            sessions: gauge("pith_sessions", "Sessions, online or not"),
            subscriptions: gauge("pith_subscriptions", "Subscriptions of all sessions"),
            routes: gauge("pith_subscription_rows", "Distinct subscriptions"),
            retained: gauge("pith_retained_messages", "Retained messages"),
        }
    }
}
