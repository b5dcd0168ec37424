//! The part of a session that its adapter, the workers and the registry share, with the step that
//! turns a matched entry into this session's deliveries.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use pith_access::Identity;
use pith_plugin::{Origin, Refusal, Reject, SessionKey, Verdict};
use pith_store::Record;
use tokio::sync::Notify;

use super::{
    queue::{Hit, Run},
    state::{Presence, State},
    subscriptions::{Presentation, Subscription},
};
use crate::{
    log::{Log, Sought},
    message::{Entry, Match, Notes},
    outcomes::{self, Confirmation, Tracking},
    parts::Parts,
    routes::{Role, SessionId},
    rules::Rules,
    settings::Overlap,
};

pub(super) struct Shared {
    pub id: SessionId,
    pub key: SessionKey,
    /// The session was made to outlive its connection, so it is stored and its matches are indexed.
    pub durable: bool,
    pub state: Mutex<State>,
    /// Notified when the session's presence, or the horizon of its searches, has changed.
    pub changed: Notify,
    pub parts: Arc<Parts>,
    pub log: Arc<dyn Log>,
    /// For the tasks that the session starts.
    pub this: Weak<Self>,
}

/// Orders hits by message, and then by subscription. They come subscription by subscription. A
/// session can have thousands of these for each message, so this counts instead of comparing.
fn in_order(hits: &[Hit], presentations: &[Arc<Presentation>], messages: u32) -> Vec<Hit> {
    let mut runs = Vec::from_iter(hits.chunk_by(|a, b| a.presentation == b.presentation));
    runs.sort_unstable_by_key(|run| presentations[run[0].presentation as usize].id);
    let mut places = vec![0u32; messages as usize + 1];
    for hit in hits {
        places[hit.index as usize + 1] += 1;
    }
    for index in 1..places.len() {
        places[index] += places[index - 1];
    }
    let mut ordered = hits.to_vec();
    for &hit in runs.into_iter().flatten() {
        let place = &mut places[hit.index as usize];
        ordered[*place as usize] = hit;
        *place += 1;
    }
    ordered
}

impl Shared {
    /// Waits until no connection that is to leave, and no will, holds the session.
    pub async fn vacated(&self) {
        loop {
            let changed = self.changed.notified();
            match self.state.lock().presence {
                Presence::Online {
                    disconnect_reason: Some(_),
                    ..
                }
                | Presence::Leaving => {}
                _ => return,
            }
            changed.await;
        }
    }

    /// What these subscriptions need from the log.
    pub fn sought<'a>(&self, held: impl Iterator<Item = &'a Subscription>) -> Sought {
        let mut bindings: Vec<_> = held.map(|held| held.binding.clone()).collect();
        bindings.dedup_by_key(|binding| binding.id);
        Sought {
            bindings: Some(bindings),
            is_durable: self.durable,
            recipient: Some(self.key.as_recipient()),
        }
    }

    /// Counts and reports the refusal of a subscription or a pull.
    pub fn report(&self, refusal: &Refusal, filter: &str) {
        let client = self.state.lock().identity.client.clone();
        let about = Reject {
            node: self.key.node(),
            client: Some(&client),
            topic: Some(filter),
            ..Reject::default()
        };
        self.parts.reporter.reject(refusal, about);
    }

    /// `None` if nobody waits for the message's outcome, or this session only observes it.
    #[inline]
    pub fn tracking(&self, rules: &Rules, who: &Identity, notes: Notes) -> Option<Tracking> {
        let tracker = notes.tracker?;
        let is_link = matches!(self.key, SessionKey::Service(_));
        // Links keep a backlog. The gateway's observers, such as the console, keep none.
        if is_link && !self.durable {
            return None;
        }
        let role = match self.key.is_carrier() {
            true => outcomes::role_of_carrier(&rules.policy, notes)?,
            false => outcomes::role_of(&rules.catalog, who, is_link, notes)?,
        };
        Some(Tracking { tracker, role })
    }

    /// Passes this session's verdict on a delivery to the publisher, if one waits for it.
    #[inline]
    pub fn confirm(&self, tracking: Option<Tracking>, verdict: Verdict) {
        if let Some(Tracking { tracker, role }) = tracking {
            self.parts.outcomes.confirm(Confirmation {
                tracker,
                session: self.id,
                verdict: verdict.into(),
                is_link: role == Role::Link,
            });
        }
    }

    /// As [`Self::select`], for a record that was read back from the log.
    pub fn select_logged(&self, state: &State, record: Record) -> Run {
        let mut matches = Vec::new();
        let entry = Arc::new(Entry::from_log(record, &mut matches));
        self.select(state, &entry, matches.chunk_by(|a, b| a.0 == b.0))
    }

    /// Applies QoS, no-local and overlap to an entry, and leaves out what the session has had.
    pub fn select<'a>(
        &self,

        state: &State,
        entry: &Arc<Entry>,
        matches: impl Iterator<Item = &'a [Match]>,
    ) -> Run {
        let own = Origin::Client(&state.identity.client);
        let is_own = |index| {
            entry
                .message(index)
                .is_some_and(|message| message.origin == own)
        };
        let (mut presentations, mut hits) = (Vec::new(), Vec::new());
        for of_route in matches {
            for subscription in state.subscriptions.of_route(of_route[0].0) {
                let presentation = presentations.len() as u32;
                presentations.push(subscription.presentation.clone());
                hits.reserve(of_route.len());
                let first = entry.first_since(subscription.binding.generation);
                for &(_, index) in of_route {
                    let offset = entry.offset(index);
                    let is_older = offset.is_some_and(|offset| offset < subscription.since);
                    let is_wanted = first.map_or(!is_older, |first| index >= first);
                    if is_wanted && !(subscription.no_local && is_own(index)) {
                        hits.push(Hit {
                            index,
                            presentation,
                            qos: entry.qos(index).min(subscription.granted(offset)),
                        });
                    }
                }
            }
        }
        let overlaps = presentations.len() > 1;
        if overlaps {
            hits = in_order(&hits, &presentations, entry.count());
        }
        let mut run = Run {
            entry: entry.clone(),
            presentations,
            hits: hits.into(),
        };
        match self.key {
            SessionKey::Node { .. } | SessionKey::Publisher { .. } | SessionKey::Service(_)
                if overlaps =>
            {
                run.merge(|it| Some(it.notify_above))
            }
            SessionKey::Client(_) if overlaps && self.parts.overlap == Overlap::Once => {
                run.merge(|it| (!it.shared).then(|| it.prefix.clone()));
            }
            _ => {}
        }
        let first_new = state.queue.sent.max((state.queue.queued, 0));
        if entry.offset(0).is_some_and(|offset| offset <= first_new.0) {
            run.sift(|position| position.is_none_or(|position| position >= first_new));
        }
        run
    }
}
