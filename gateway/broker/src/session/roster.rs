//! The sessions as an administrator, or a relay, sees them.

pub use pith_plugin::SessionInfo;
use std::sync::Arc;

use super::{DisconnectReason, Session, SessionKey, State};
use crate::{Broker, Dropped};

impl Broker {
    /// In no order.
    pub fn sessions(&self) -> Vec<SessionInfo> {
        let describe = |key: &SessionKey, state: &State| SessionInfo {
            key: key.clone(),
            user: state.identity.user.clone(),
            online: state.presence.is_online(),
            expiry_s: state.expiry_s,
            subscriptions: state.subscriptions.len(),
            waiting: state.queue.len(),
            unanswered: state.flights.unconfirmed(),
        };
        self.registry
            .all()
            .iter()
            .map(|shared| describe(&shared.key, &shared.state.lock()))
            .collect()
    }

    /// Ends a session's connection, and says whether it had one.
    pub fn disconnect(&self, key: &SessionKey) -> bool {
        self.registry.find(key).is_some_and(|shared| {
            let presence = &mut shared.state.lock().presence;
            presence.dismiss(DisconnectReason::Administrative);
            presence.is_online()
        })
    }

    /// Ends a session with its backlog, and says whether there was one.
    pub fn end_session(self: &Arc<Self>, key: &SessionKey) -> bool {
        let found = self.registry.find(key);
        found
            .inspect(|shared| {
                shared.expel(
                    self,
                    &mut shared.state.lock(),
                    DisconnectReason::Administrative,
                )
            })
            .is_some()
    }
}

impl Session {
    /// The filters that it is subscribed to, as they were given.
    pub fn filters(&self) -> Vec<Arc<str>> {
        self.shared
            .state
            .lock()
            .subscriptions
            .all()
            .map(|subscription| subscription.text.clone())
            .collect()
    }

    /// The deliveries that are not yet sent.
    pub fn waiting(&self) -> u64 {
        self.shared.state.lock().queue.len()
    }

    /// Drops up to `count` of the oldest deliveries that wait, and says how many.
    pub fn shed(&self, count: u64) -> u64 {
        let state = &mut *self.shared.state.lock();
        let shed = state.queue.shed(count);
        Dropped::Backlog.count(shed);
        self.shared.note_progress(&self.broker, state, false);
        self.shared.catch_up(&self.broker, state);
        shed
    }
}
