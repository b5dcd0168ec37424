//! Wakes the readers that watch the log, when the log has stored a match of theirs.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::message::RouteId;

/// Sets watches' route ids apart from those that the table gives out.
pub(crate) const WATCH: RouteId = 1 << 62;
/// The route under which the log indexes a batch that was matched before the latest watch was made,
/// and logged after it.
pub(crate) const UNSURE: RouteId = 1 << 63;

#[derive(Default)]
pub(crate) struct Watches(Mutex<HashMap<RouteId, Arc<Notify>>>);

impl Watches {
    pub fn add(&self, id: RouteId) -> Arc<Notify> {
        self.0.lock().entry(id).or_default().clone()
    }

    /// A watch that replaces another under the same id shares its entry, which then stays.
    pub fn remove(&self, id: RouteId, changed: Arc<Notify>) {
        let mut watches = self.0.lock();
        if Arc::strong_count(&changed) == 2 {
            watches.remove(&id);
        }
        drop(changed);
    }

    pub fn wake(&self, routes: &[RouteId]) {
        if routes.is_empty() {
            return;
        }
        let watches = self.0.lock();
        if routes.contains(&UNSURE) {
            watches.values().for_each(|watch| watch.notify_waiters());
        }
        routes
            .iter()
            .filter_map(|route| watches.get(route))
            .for_each(|watch| watch.notify_waiters());
    }
}

pub(crate) fn is_watch(route: RouteId) -> bool {
    route >= WATCH
}
