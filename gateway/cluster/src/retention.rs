//! How long the log keeps a message, and the task that removes older ones.
//!
//! JetStream's `max_age` goes by a server's wall clock, so one step of that clock would empty the
//! log. The stream therefore has no `max_age`. The gateways sample the log's end by the steady
//! clock, and purge up to the samples that have grown too old.

use std::{sync::Arc, time::Duration};

use pith_store::{Key, Space, StoreConfig};
use prost::Message as _;
use tokio::time::sleep;

use crate::{
    member::Member,
    state::State,
    stream::{DUPLICATE_WINDOW, Stream},
};

const ROUND: Duration = Duration::from_secs(10);
/// The log shrinks in steps of this share of its age, as a single gateway's does.
const SHARES: u64 = 16;

/// The limits of the log that a gateway was given. One that is unset stays as the cluster has it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Retention {
    pub max_age_s: Option<u64>,
    pub max_bytes: Option<u64>,
}

impl From<&StoreConfig> for Retention {
    fn from(config: &StoreConfig) -> Self {
        Self {
            max_age_s: Some(config.max_age_s),
            max_bytes: Some(config.max_bytes),
        }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct Ages {
    /// This is 0 until a gateway has given the cluster an age.
    #[prost(uint64, tag = "1")]
    max_age_s: u64,
    /// The oldest is first.
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
}

/// Every record before the sequence `end` was stored by this time.
#[derive(Clone, Copy, PartialEq, prost::Message)]
struct Sample {
    #[prost(uint64, tag = "1")]
    steady_ms: u64,
    #[prost(uint64, tag = "2")]
    end: u64,
}

fn key() -> Key {
    Space::Settings.key("retention")
}

impl Ages {
    async fn read(state: &State) -> (u64, Self) {
        let (sequence, ages) = state.load(&key()).await;
        (sequence, ages.unwrap_or_default())
    }

    async fn replace(&self, state: &State, sequence: u64) -> bool {
        state
            .put(&key(), sequence, Some(self.encode_to_vec()))
            .await
    }

    /// Samples the log's end if that is due. Returns the sequence before which every record is too
    /// old.
    fn advance(&mut self, now: Sample) -> Option<u64> {
        // A record must outlast the retries that may look for it.
        let max_age_ms = (self.max_age_s.max(DUPLICATE_WINDOW.as_secs())).saturating_mul(1000);
        let age = |sample: &Sample| now.steady_ms.saturating_sub(sample.steady_ms);
        let old = self.samples.iter().take_while(|it| age(it) > max_age_ms);
        let old = old.count();
        let until = self
            .samples
            .drain(..old)
            .next_back()
            .map(|sample| sample.end);
        let is_due = |last: &Sample| last.end < now.end && age(last) >= max_age_ms / SHARES;
        if self.samples.last().is_none_or(is_due) {
            self.samples.push(now);
        }
        until
    }
}

/// Gives the cluster the `stated` age. Without one the cluster keeps its own, and a new cluster
/// takes `for_new`. Returns the age that then holds.
pub async fn settle_max_age(state: &State, log: &Stream, stated: Option<u64>, for_new: u64) -> u64 {
    // The first release kept the age in the stream's configuration, where an operator can set it too.
    let in_stream = log.found_max_age().as_secs();
    loop {
        let (sequence, mut ages) = Ages::read(state).await;
        let own = Some(ages.max_age_s.max(in_stream)).filter(|&age| age > 0);
        let wanted = stated.or(own).unwrap_or(for_new);
        let is_stored = std::mem::replace(&mut ages.max_age_s, wanted) == wanted;
        if is_stored || ages.replace(state, sequence).await {
            return wanted;
        }
    }
}

/// Every gateway runs this. A purge can be repeated, and only one gateway's sample is stored.
pub async fn trim(member: Arc<Member>) {
    loop {
        let (sequence, before) = Ages::read(&member.state).await;
        let kept = member.log.stream.sequences().await;
        let mut ages = before.clone();
        let until = ages.advance(Sample {
            steady_ms: pith_clock::steady_ms(),
            end: kept.end,
        });
        // A purge up to the sequence 1 means "everything" to some servers.
        let until = until.filter(|&until| until > kept.start.max(1) && until <= kept.end);
        if before.max_age_s > 0 && ages != before {
            if let Some(until) = until {
                member.log.stream.purge_before(until).await;
            }
            ages.replace(&member.state, sequence).await;
        }
        sleep(ROUND).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_stays_for_the_whole_age_and_goes_within_a_share_more() {
        let mut ages = Ages {
            max_age_s: 1600,
            samples: Vec::new(),
        };
        // The record with the sequence N is stored in second N.
        let mut first = 0;
        for second in (10..10_000).step_by(10) {
            let now = Sample {
                steady_ms: second * 1000,
                end: second + 1,
            };
            first = ages.advance(now).unwrap_or(first);
            assert!(first == 0 || second - (first - 1) > 1600, "at {second}");
            assert!(second - first <= 1600 + 100 + 10, "at {second}");
            assert!(ages.samples.len() <= SHARES as usize + 1);
        }
    }
}
