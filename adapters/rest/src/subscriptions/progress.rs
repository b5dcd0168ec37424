//! Writes each subscription's progress behind. In a cluster, a gateway asks the others for what
//! they have yet to write, so that a poll costs no write and a cursor still never goes back.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::join_all;

use super::{Subscription, record::Progress};
use crate::Api;

const MATTER: &str = "progress";
/// Keeps an answer well within what a cluster carries.
const ASKED_AT_ONCE: usize = 100;
/// A reader that only waits is written down this many times in `offline_after_s`.
const READS_NOTED: u64 = 10;

pub fn answer(api: &Arc<Api>) {
    api.answer(MATTER, |api, keys: Vec<String>| async move {
        let live = api.subscriptions.live.read();
        let known = keys.into_iter().filter_map(|key| {
            let progress = current(&api, live.get(&key)?);
            Some((key, progress))
        });
        known.collect::<HashMap<_, _>>()
    });
}

/// Brings these up to what any other gateway knows. A silent one's last second is done again.
pub async fn gather(api: &Api, subscriptions: &[Arc<Subscription>]) {
    if api.context.cluster().is_some() {
        let chunks = subscriptions.chunks(ASKED_AT_ONCE);
        let asked: Vec<_> = chunks.map(|some| gather_some(api, some)).collect();
        join_all(asked).await;
    }
}

async fn gather_some(api: &Api, subscriptions: &[Arc<Subscription>]) {
    let keys: Vec<_> = subscriptions.iter().map(|it| it.key()).collect();
    let answers = api.ask_others::<HashMap<String, Progress>>(MATTER, &keys);
    for known in answers.await.into_iter().filter_map(|(_, known)| known) {
        for (subscription, key) in subscriptions.iter().zip(&keys) {
            if let Some(progress) = known.get(key) {
                subscription.progress.lock().merge(progress);
            }
        }
    }
}

pub fn is_unsaved(api: &Api) -> bool {
    let all = api.subscriptions.all();
    all.iter().any(|it| unsaved(api, it).is_some())
}

/// What the store fails to take is found again by the next call.
pub async fn save(api: &Api) {
    let all = &api.subscriptions;
    let change = |subscription: &Arc<Subscription>| {
        // Read first: if another gateway writes in between, this write must fail.
        let key = subscription.key();
        let saved = all.saved.get(&key);
        Some((key, saved, Some(unsaved(api, subscription)?)))
    };
    let changes = all.all().iter().filter_map(change).collect();
    let _ = all.saved.write_each(changes).await;
}

fn current(api: &Api, subscription: &Subscription) -> Progress {
    let mut progress = subscription.progress.lock().clone();
    if api.context.cluster().is_some() {
        progress.read_ms = progress.read_ms.max(subscription.presence.lock().read_ms());
    }
    progress
}

/// Its progress, if that is ahead of the store's.
fn unsaved(api: &Api, subscription: &Subscription) -> Option<Progress> {
    let start = subscription.current().ok()?.record.start;
    let saved = api.subscriptions.saved.get(&subscription.key());
    let mut saved = (saved.as_deref().cloned()).unwrap_or_else(|| Progress::at(start));
    let mut progress = current(api, subscription);
    progress.merge(&saved);
    let grace_ms = u64::from(api.setup().config.tiers.offline_after_s.get()) * 1000;
    if progress.read_ms < saved.read_ms + grace_ms / READS_NOTED {
        saved.read_ms = progress.read_ms;
    }
    (progress != saved).then_some(progress)
}
