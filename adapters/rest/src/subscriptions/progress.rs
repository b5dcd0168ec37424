//! Writes each subscription's progress behind, so that a poll costs no write. A gateway asks its
//! peers for the progress that they have yet to write, so that a cursor still never goes back.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::join_all;
use pith_plugin::Context;

use super::{Subscriptions, live::Subscription, record::Progress};
use crate::peers;

const SUBJECT: &str = "progress";
/// The most subscriptions in one question, which keeps the answer within the size that a cluster
/// carries.
const ASKED_AT_ONCE: usize = 100;
/// The time of a waiting reader is stored this many times within `offline_after_s`.
const READS_NOTED: u64 = 10;

pub fn answer(all: &Arc<Subscriptions>) {
    let answer = |all: Arc<Subscriptions>, keys: Vec<String>| async move {
        let known = |key: String| all.get(&key).map(|it| (key, with_readers(&it)));
        HashMap::<_, _>::from_iter(keys.into_iter().filter_map(known))
    };
    peers::answer(&all.env.context, all, SUBJECT, answer);
}

/// Merges in the progress that other gateways know. If one does not answer, its last second of
/// messages is delivered again.
pub async fn gather(context: &Context, subscriptions: &[Arc<Subscription>]) {
    let chunks = subscriptions.chunks(ASKED_AT_ONCE);
    let asked: Vec<_> = chunks.map(|some| gather_some(context, some)).collect();
    join_all(asked).await;
}

async fn gather_some(context: &Context, subscriptions: &[Arc<Subscription>]) {
    let keys: Vec<_> = subscriptions.iter().map(|it| it.key()).collect();
    let answers = peers::ask::<HashMap<String, Progress>>(context, SUBJECT, &keys);
    for known in answers.await.into_iter().filter_map(|(_, known)| known) {
        for (subscription, key) in subscriptions.iter().zip(&keys) {
            if let Some(progress) = known.get(key) {
                subscription.progress.lock().merge(progress);
            }
        }
    }
}

pub fn is_unsaved(all: &Subscriptions) -> bool {
    all.all().iter().any(|it| unsaved(all, it).is_some())
}

/// If the store fails, the next call finds the same progress unsaved.
pub async fn save(all: &Subscriptions) {
    let change = |subscription: &Arc<Subscription>| {
        // The stored record is read first, so that this write fails if another gateway writes in
        // between.
        let key = subscription.key();
        let saved = all.saved.get(&key);
        Some((key, saved, Some(unsaved(all, subscription)?)))
    };
    let changes = all.all().iter().filter_map(change).collect();
    let _ = all.saved.write_each(changes).await;
}

fn with_readers(subscription: &Subscription) -> Progress {
    let mut progress = subscription.progress.lock().clone();
    progress.read_ms = progress.read_ms.max(subscription.presence.lock().read_ms());
    progress
}

/// A subscription's progress, if that is ahead of the store's.
fn unsaved(all: &Subscriptions, subscription: &Subscription) -> Option<Progress> {
    let start = subscription.current().ok()?.record.start;
    let saved = all.saved.get(&subscription.key());
    let mut saved = (saved.as_deref().cloned()).unwrap_or_else(|| Progress::at(start));
    // Only peers need the time of the last read, so without peers a waiting reader costs no write.
    let mut progress = match peers::others(&all.env.context).is_empty() {
        true => subscription.progress.lock().clone(),
        false => with_readers(subscription),
    };
    progress.merge(&saved);
    let grace_ms = u64::from(all.env.setup().config.tiers.offline_after_s.get()) * 1000;
    if progress.read_ms < saved.read_ms + grace_ms / READS_NOTED {
        saved.read_ms = progress.read_ms;
    }
    (progress != saved).then_some(progress)
}
