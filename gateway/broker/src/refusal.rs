//! Refusals, and their reports in the metrics, the log and `$SYS/pith/rejects`.

pub use pith_plugin::{Reason, Refusal, Reject, Reported};
use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::mpsc;

use crate::{Broker, RateLimiter};

const TOPIC: &str = "$SYS/pith/rejects";
const REPORTS_PER_SECOND: u32 = 100;
/// Longer texts and frames are cut in a report.
const PART_BYTES: usize = 1024;
const REPORTS_KEPT: usize = 500;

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

pub(crate) struct Reporter {
    recent: Mutex<VecDeque<Reported>>,
    rate_limiter: Mutex<RateLimiter>,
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
                rate_limiter: Mutex::default(),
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
            .rate_limiter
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
