//! Refusals, and their reports in the metrics, the log and `$SYS/pith/rejects`.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::mpsc;

use crate::{Allowance, Broker};

const TOPIC: &str = "$SYS/pith/rejects";
const REPORTS_PER_SECOND: u32 = 100;
/// Longer texts and frames are cut in a report.
const PART_BYTES: usize = 1024;
const REPORTS_KEPT: usize = 500;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Length,
    Crc,
    Malformed,
    UnknownMessage,
    Schema,
    Topic,
    Auth,
    Filter,
    Limit,
    Store,
    /// The message will never fit, so its publisher must not try again.
    TooLarge,
}

impl Reason {
    pub(crate) const ALL: [Self; 11] = [
        Self::Length,
        Self::Crc,
        Self::Malformed,
        Self::UnknownMessage,
        Self::Schema,
        Self::Topic,
        Self::Auth,
        Self::Filter,
        Self::Limit,
        Self::Store,
        Self::TooLarge,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Length => "length",
            Self::Crc => "crc",
            Self::Malformed => "malformed",
            Self::UnknownMessage => "unknown_message",
            Self::Schema => "schema",
            Self::Topic => "topic",
            Self::Auth => "auth",
            Self::Filter => "filter",
            Self::Limit => "limit",
            Self::Store => "store",
            Self::TooLarge => "too_large",
        }
    }

    /// The MQTT 5 reason code, which the compact protocol uses too.
    pub fn code(self) -> u8 {
        match self {
            Self::Length | Self::Crc | Self::Malformed => 0x81,
            Self::UnknownMessage | Self::Schema => 0x99,
            Self::Topic => 0x90,
            Self::Auth => 0x87,
            Self::Filter => 0x8f,
            Self::Limit | Self::Store => 0x97,
            Self::TooLarge => 0x95,
        }
    }

    pub(crate) fn counter(self) -> metrics::Counter {
        metrics::counter!("pith_rejects_total", "reason" => self.name())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Refusal {
    pub reason: Reason,
    /// A sentence for the person who must mend it.
    pub detail: String,
}

impl Refusal {
    pub fn new(reason: Reason, detail: impl ToString) -> Self {
        Self {
            reason,
            detail: detail.to_string(),
        }
    }
}

/// What is known of refused input. A frame that holds credentials must be left out.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reject<'a> {
    pub node: Option<pith_model::NodeId>,
    pub client: Option<&'a str>,
    pub message: Option<&'a str>,
    pub topic: Option<&'a str>,
    pub frame: Option<&'a [u8]>,
}

#[derive(Serialize)]
struct Report<'a> {
    reason: &'a str,
    detail: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    network: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    client: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    frame: Option<String>,
}

/// A report that went out on `$SYS/pith/rejects`.
#[derive(Debug, Clone)]
pub struct Reported {
    /// From 1.
    pub number: u64,
    pub at_ms: u64,
    pub json: Arc<[u8]>,
}

pub(crate) struct Reporter {
    recent: Mutex<VecDeque<Reported>>,
    allowance: Mutex<Allowance>,
    reports: mpsc::Sender<Vec<u8>>,
}

impl Reporter {
    /// Reports are published from a task of their own, as the caller may hold any lock.
    pub fn start(broker: Weak<Broker>) -> (Self, impl Future<Output = ()>) {
        let (reports, mut queue) = mpsc::channel::<Vec<u8>>(10 * REPORTS_PER_SECOND as usize);
        let publish = async move {
            while let Some(report) = queue.recv().await {
                let Some(broker): Option<Arc<Broker>> = broker.upgrade() else {
                    return;
                };
                broker.reporter.keep(&report);
                let mut publisher = broker.publisher();
                publisher.announce(TOPIC, &report, false);
                publisher.flush().await;
            }
        };
        (
            Self {
                recent: Mutex::default(),
                allowance: Mutex::default(),
                reports,
            },
            publish,
        )
    }

    fn keep(&self, report: &[u8]) {
        let mut recent = self.recent.lock();
        let number = recent.back().map_or(1, |last| last.number + 1);
        if recent.len() == REPORTS_KEPT {
            recent.pop_front();
        }
        recent.push_back(Reported {
            number,
            at_ms: pith_clock::wall_ms(),
            json: report.into(),
        });
    }
}

impl Broker {
    /// The latest reports, oldest first.
    pub fn recent_rejects(&self) -> Vec<Reported> {
        self.reporter.recent.lock().iter().cloned().collect()
    }

    /// Counts a refusal and, up to a rate, tells the log and `$SYS/pith/rejects`.
    pub fn reject(&self, refusal: &Refusal, about: Reject<'_>) {
        refusal.reason.counter().increment(1);
        if !self
            .reporter
            .allowance
            .lock()
            .take(REPORTS_PER_SECOND, pith_clock::steady_ms())
        {
            return self.meters.unreported.increment(1);
        }
        let report = Report {
            reason: refusal.reason.name(),
            detail: cut(&refusal.detail),
            node: about.node.map(|id| id.node),
            network: about.node.and_then(|id| id.other_network()),
            client: about.client.filter(|client| !client.is_empty()).map(cut),
            message: about.message,
            topic: about.topic.filter(|topic| !topic.is_empty()).map(cut),
            frame: about
                .frame
                .map(|frame| hex::encode(&frame[..frame.len().min(PART_BYTES)])),
        };
        let Report {
            reason,
            detail,
            node,
            network,
            client,
            topic,
            ..
        } = report;
        tracing::warn!(reason, detail, node, network, client, topic, "rejected");
        let sent = serde_json::to_vec(&report)
            .is_ok_and(|json| self.reporter.reports.try_send(json).is_ok());
        if !sent {
            self.meters.unreported.increment(1);
        }
    }
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(PART_BYTES)]
}
