//! What a session answers to the layers below it: the dispatcher's offers, and the questions of
//! the routes table, the log and the outcomes.

use std::{sync::Arc, task::Wake};

use pith_access::Policy;
use pith_filter::topic;
use pith_plugin::{Dropped, Limit, Origin, Verdict};

use super::{shared::Shared, subscriptions::Subscription};
use crate::{
    message::{Entry, Match, Message, RouteId},
    outcomes::Tracking,
    routes::{Matched, Readiness, Role, Subscriber, SubscriberKind},
    rules::Rules,
};

impl Subscriber for Shared {
    fn offer(&self, entry: &Arc<Entry>, matches: &mut dyn Iterator<Item = &[Match]>) {
        let mut locked = self.state.lock();
        let state = &mut *locked;
        let mut run = self.select(state, entry, matches);
        let replaced = (state.newest).note(&run, &state.memory);
        let is_online = state.presence.is_online();
        let full = match state.queue.bytes >= self.parts.limits.queue_bytes {
            true => Some((Limit::QueueBytes, Dropped::QueueFull)),
            false => (!state.may_queue()).then_some((Limit::MemoryBytes, Dropped::Memory)),
        };
        let (has_room, queue) = (is_online && full.is_none(), &mut state.queue);
        if let Some(offsets) = entry.offsets() {
            if has_room && queue.backlog.is_none() {
                queue.queued = queue.queued.max(offsets.end);
            } else if let missed @ 1.. = run.sift(|position| position.is_none()) {
                if queue.backlog.is_none() {
                    queue.queued = offsets.start;
                    full.inspect(|(limit, _)| limit.count(1));
                }
                let backlog = queue.backlog.get_or_insert_default();
                backlog.until = backlog.until.max(offsets.end);
                backlog.add(missed, self.parts.limits.backlog_messages);
            }
        }
        if run.hits.is_empty() {
        } else if has_room {
            queue.push(run, &self.parts.budget);
            state.presence.wake();
        } else if let Some((limit, reason)) = full {
            limit.count(1);
            reason.count(run.hits.len() as u64);
        } else {
            Dropped::Offline.count(run.hits.len() as u64);
        }
        state.recount();
        self.catch_up(state);
        drop(locked);
        // A message that `$latest` has replaced stays in the log until the subscriber is back,
        // which may be after its deadline. So its publisher is told at once.
        for notes in replaced {
            let rules = self.parts.routes.rules();
            let tracking = self.tracking(&rules, &self.state.lock().identity, notes);
            self.confirm(tracking, Verdict::Superseded);
        }
    }

    fn readiness(&self, policy: &Policy, message: &Message<'_>) -> Option<Readiness> {
        let state = self.state.lock();
        self.parts
            .publications
            .may_see(policy, &state.identity, message)
            .then(|| match state.queue.backlog {
                _ if !state.presence.is_online() => Readiness::Offline,
                Some(_) => Readiness::Behind,
                None => Readiness::Ready,
            })
    }

    fn personal_routes(&self, topic: &str, matched: &mut Matched) {
        for Subscription { binding, .. } in self.state.lock().subscriptions.all() {
            let is_personal = matches!(binding.key.kind, SubscriberKind::Personal(_));
            if is_personal
                && topic::matches(&binding.key.topic_filter, topic)
                && !matched.routes.contains(&binding.id)
            {
                matched.add(binding.id, binding.durable);
            }
        }
    }

    fn role(&self, rules: &Rules, route: RouteId, message: &Message<'_>) -> Option<(Role, u8)> {
        let state = self.state.lock();
        let who = &state.identity;
        let is_own = message.origin == Origin::Client(&who.client);
        let wanting =
            (state.subscriptions.of_route(route)).filter(|held| !(held.no_local && is_own));
        let qos = wanting.map(|held| held.qos.min(message.qos)).max()?;
        let Tracking { role, .. } = self.tracking(rules, who, message.notes())?;
        (self.parts.publications.may_see(&rules.policy, who, message)).then_some((role, qos))
    }
}

/// Has the session's connection look for deliveries again.
impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.state.lock().presence.wake();
    }
}
