//! Opening, takeover, wills, expiry and the end of a session.

pub use pith_plugin::{NEVER_EXPIRES, Open};
use std::{
    mem,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use pith_access::{Identity, Policy};
use pith_clock::steady_ms;
use pith_filter::topic;
use pith_store::Key;

use super::{
    DisconnectReason, Presence, Session, SessionKey, Shared, State, Will,
    roaming::{Fetched, Tenancy},
};
use crate::{
    Broker, Dropped, Limit, Origin, Publish, Reason, Refusal, admit::Permission, wills::DueWill,
};

type Sessions = HashMap<SessionKey, Arc<Shared>>;

#[derive(Default)]
pub(crate) struct Registry {
    pub(super) sessions: Mutex<Sessions>,
    /// The sessions with state that is yet to be written behind.
    pub(super) unsaved: Mutex<Vec<Arc<Shared>>>,
    /// Ended sessions, with the keys of their parts, that a failed write has left in the store.
    pub(super) unerased: Mutex<Vec<(SessionKey, Vec<Key>)>>,
}

impl Registry {
    pub fn find(&self, key: &SessionKey) -> Option<Arc<Shared>> {
        self.sessions.lock().get(key).cloned()
    }

    /// The sessions that get what is addressed to this key. A device may have two.
    pub fn recipients(&self, key: &SessionKey) -> Vec<Arc<Shared>> {
        let publisher = match *key {
            SessionKey::Node { network, node } => {
                self.find(&SessionKey::Publisher { network, node })
            }
            _ => None,
        };
        self.find(key).into_iter().chain(publisher).collect()
    }

    pub(super) fn all(&self) -> Vec<Arc<Shared>> {
        self.sessions.lock().values().cloned().collect()
    }
}

enum Claim {
    Opened(Arc<Shared>, bool),
    /// Its connection has been dismissed, or it is being ended.
    Wait(Arc<Shared>),
    /// Another gateway of the cluster may have it.
    Fetch,
}

impl Broker {
    /// Takes the session over from any connection that has it. Says whether it was present.
    pub async fn open(self: &Arc<Self>, mut open: Open) -> Result<(Session, bool), Refusal> {
        if let Some(will) = &open.will {
            self.check_will(&open.identity, will)?;
        }
        if let SessionKey::Client(client) = &open.key
            && self.policy().is_anothers_rest_id(client, &open.identity)
        {
            return Err(anothers());
        }
        let mut tenancy = None;
        loop {
            match self.claim(&mut open, tenancy.take())? {
                Claim::Fetch => {
                    match Box::pin(self.fetch(open.key.clone(), Some(&open.identity))).await {
                        Ok(Fetched::Loaded) => {}
                        Ok(Fetched::New(new)) => tenancy = Some(Box::new(new)),
                        Ok(Fetched::Kept) => return Err(anothers()),
                        Err(error) => return Err(Refusal::new(Reason::Store, error)),
                    }
                }
                Claim::Wait(shared) => shared.vacated().await,
                Claim::Opened(shared, present) => {
                    let session = Session {
                        broker: self.clone(),
                        shared,
                    };
                    // A reload or a stop may have passed while the password was checked.
                    session.shared.review(self);
                    // On a full disk subscribers still get in; the write is tried again.
                    let _ = session.save().await;
                    return Ok((session, present));
                }
            }
        }
    }

    fn check_will(&self, identity: &Identity, will: &Will) -> Result<(), Refusal> {
        topic::check_name(&will.topic).map_err(|error| Refusal::new(Reason::Topic, error))?;
        if topic::is_reserved(&will.topic) {
            return Err(Refusal::new(
                Reason::Topic,
                "the will's topic has a prefix that is for subscriptions",
            ));
        }
        let rules = self.rules();
        let publish = Publish {
            retain: will.retain,
            properties: &will.properties,
            ..Publish::new(Origin::Client(&identity.client), &will.topic, &will.payload)
        };
        let permission = Permission {
            policy: &rules.policy,
            who: identity,
            publish: &publish,
            topic: &will.topic,
            owner: rules.catalog.owner_of(&will.topic),
            framed: None,
        };
        (permission.check())
            .map_err(|why| Refusal::new(why.reason, format!("the will is refused: {why}")))
    }

    fn claim(
        self: &Arc<Self>,
        open: &mut Open,
        tenancy: Option<Box<Tenancy>>,
    ) -> Result<Claim, Refusal> {
        let mut sessions = self.registry.sessions.lock();
        let Some(shared) = sessions.get(&open.key).cloned() else {
            if sessions.len() >= self.limits().sessions {
                return Err(Limit::Sessions.refuse(self.limits().sessions));
            }
            if self.cluster().is_some() && tenancy.is_none() {
                return Ok(Claim::Fetch);
            }
            let (id, durable) = (fastrand::u64(1..), open.expiry_s > 0);
            let shared = Arc::new(Shared::new(
                id,
                open.key.clone(),
                durable,
                open.identity.clone(),
            ));
            shared.state.lock().tenancy = tenancy;
            shared.attach(self, &mut shared.state.lock(), open);
            sessions.insert(open.key.clone(), shared.clone());
            self.meters.sessions.set(sessions.len() as f64);
            return Ok(Claim::Opened(shared, false));
        };
        let policy = self.policy();
        let mut state = shared.state.lock();
        if !state.may_pass(&open.key, &open.identity, &policy) {
            return Err(anothers());
        }
        match state.presence {
            Presence::Offline { .. } if !open.clean_start => {
                shared.attach(self, &mut state, open);
                return Ok(Claim::Opened(shared.clone(), true));
            }
            Presence::Offline { .. } => shared.leave(self, &mut state, Leave::End),
            _ => state.presence.dismiss(DisconnectReason::TakenOver),
        }
        Ok(Claim::Wait(shared.clone()))
    }

    /// Applies new users and rules to the sessions that exist.
    pub(crate) fn review_sessions(self: &Arc<Self>) {
        for shared in self.registry.all() {
            shared.review(self);
        }
    }

    pub(crate) async fn dismiss_sessions(self: &Arc<Self>) {
        self.review_sessions();
        for shared in self.registry.all() {
            shared.vacated().await;
            let state = &mut *shared.state.lock();
            if state.queue.backlog.is_some() {
                shared.note_progress(self, state, false);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Leave {
    /// Publish the will, and stay offline as since this time.
    Will { since_ms: u64 },
    /// Publish any will, and end the session.
    End,
}

impl Shared {
    fn attach(self: &Arc<Self>, broker: &Arc<Broker>, state: &mut State, open: &mut Open) {
        state.set_presence(Presence::ONLINE);
        state.identity = open.identity.clone();
        state.expiry_s = open.expiry_s;
        state.will = open.will.take().map(Box::new);
        state.unsaved.session = true;
        state.flights.start_connection();
        self.note_seats(broker, state);
        self.catch_up(broker, state);
    }

    /// Waits until no connection that is to leave, and no will, holds the session.
    pub(super) async fn vacated(&self) {
        loop {
            let released = self.released.notified();
            match self.state.lock().presence {
                Presence::Online {
                    disconnect_reason: Some(_),
                    ..
                }
                | Presence::Leaving => {}
                _ => return,
            }
            released.await;
        }
    }

    /// A changed password ends the connection; a removed user loses the session too.
    pub(super) fn review(self: &Arc<Self>, broker: &Arc<Broker>) {
        let policy = broker.policy();
        let mut state = self.state.lock();
        if broker.stopping.load(Ordering::SeqCst) {
            return state.presence.dismiss(DisconnectReason::ShuttingDown);
        }
        if policy.still_admits(&state.identity) {
            return;
        }
        state.presence.dismiss(DisconnectReason::NotAuthorized);
        if state
            .identity
            .user
            .as_ref()
            .is_some_and(|user| !policy.has_user(user))
        {
            self.expel(broker, &mut state, DisconnectReason::NotAuthorized);
        }
    }

    /// Ends the session, now or as soon as its connection has left.
    pub(super) fn expel(
        self: &Arc<Self>,
        broker: &Arc<Broker>,
        state: &mut State,
        why: DisconnectReason,
    ) {
        state.expiry_s = 0;
        state.presence.dismiss(why);
        if let Presence::Offline { .. } = state.presence {
            self.leave(broker, state, Leave::End);
        }
    }

    /// Acts on whatever is due for a session without a connection, and times the rest.
    pub(super) fn go_offline(
        self: &Arc<Self>,
        broker: &Arc<Broker>,
        state: &mut State,
        since_ms: u64,
    ) {
        let after = |seconds: u32| since_ms + u64::from(seconds) * 1000;
        let ends_ms = (state.expiry_s != NEVER_EXPIRES).then(|| after(state.expiry_s));
        let will_ms = state.will.as_ref().map(|will| after(will.delay_s));
        let now_ms = steady_ms();
        let is_due = |at_ms: Option<u64>| at_ms.is_some_and(|at_ms| at_ms <= now_ms);
        let stopping = broker.stopping.load(Ordering::SeqCst);
        if !stopping && (state.expiry_s == 0 || is_due(ends_ms)) {
            return self.leave(broker, state, Leave::End);
        }
        if !stopping && is_due(will_ms) {
            return self.leave(broker, state, Leave::Will { since_ms });
        }
        let timer = ends_ms
            .into_iter()
            .chain(will_ms)
            .min()
            .filter(|_| !stopping)
            .map(|at_ms| {
                let (broker, shared) = (broker.clone(), self.clone());
                let wait = Duration::from_millis(at_ms - now_ms + 1);
                let timer = broker.runtime.clone().spawn(async move {
                    tokio::time::sleep(wait).await;
                    let mut state = shared.state.lock();
                    if let Presence::Offline { since_ms, .. } = state.presence {
                        shared.go_offline(&broker, &mut state, since_ms);
                    }
                });
                timer.abort_handle()
            });
        state.set_presence(Presence::Offline { since_ms, timer });
        drop(self.save(broker, state, false));
        self.note_seats(broker, state);
        self.save_seats(broker, state);
        self.released.notify_waiters();
    }

    /// A successor waits for this, so that its first message follows the will.
    fn leave(self: &Arc<Self>, broker: &Arc<Broker>, state: &mut State, leave: Leave) {
        state.set_presence(Presence::Leaving);
        let will = state.will.take().map(|will| DueWill {
            will,
            identity: state.identity.clone(),
        });
        let (broker, shared) = (broker.clone(), self.clone());
        broker.runtime.clone().spawn(async move {
            if let Some(due) = will {
                shared.publish_will(&broker, due).await;
            }
            match leave {
                Leave::End => shared.end(&broker),
                Leave::Will { since_ms } => {
                    let mut state = shared.state.lock();
                    state.unsaved.session = true;
                    shared.go_offline(&broker, &mut state, since_ms);
                }
            }
        });
    }

    async fn publish_will(&self, broker: &Arc<Broker>, due: DueWill) {
        broker.publish_waiting_wills().await;
        let mut publisher = broker.publisher();
        publisher.admit_will(due);
        if publisher.batch.published > 0 {
            // In one write with the will, so that a crash does not publish it twice.
            publisher.record_behind(self.session_change(&self.state.lock()));
            // If the write fails, the will waits for the store again.
            let _ = publisher.flush().await.await;
        }
    }

    /// Has the session's connection look for deliveries again.
    pub(crate) fn wake(&self) {
        self.state.lock().presence.wake();
    }

    fn end(&self, broker: &Arc<Broker>) {
        let mut sessions = broker.registry.sessions.lock();
        let mut table = broker.table.write();
        let mut state = self.state.lock();
        self.erase(broker, &state);
        self.unsubscribe_all(broker, &mut table, &mut state);
        let undelivered = mem::take(&mut state.queue).len()
            + mem::take(&mut state.flights).unconfirmed()
            + mem::take(&mut state.pulled).len() as u64;
        Dropped::SessionEnded.count(undelivered);
        self.save_seats(broker, &mut state);
        self.forget(broker, &mut sessions, &mut state);
    }

    pub(super) fn forget(&self, broker: &Broker, sessions: &mut Sessions, state: &mut State) {
        state.set_presence(Presence::Ended);
        state.tenancy = None;
        sessions.remove(&self.key);
        broker.meters.sessions.set(sessions.len() as f64);
        self.released.notify_waiters();
    }
}

fn anothers() -> Refusal {
    Refusal::new(
        Reason::Auth,
        "the client id belongs to another user's session",
    )
}

impl State {
    /// A client id stays with the user who has its session.
    pub(super) fn may_pass(&self, key: &SessionKey, taker: &Identity, policy: &Policy) -> bool {
        let owner = (self.identity.user.as_ref())
            // A certificate's user needs no entry.
            .filter(|owner| policy.has_user(owner) || policy.still_admits(&self.identity));
        !matches!(key, SessionKey::Client(_)) || owner.is_none() || owner == taker.user.as_ref()
    }

    fn set_presence(&mut self, presence: Presence) {
        if let Presence::Offline {
            timer: Some(timer), ..
        } = mem::replace(&mut self.presence, presence)
        {
            timer.abort();
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.queue.rewind();
        state.unsaved.session = true;
        self.shared
            .go_offline(&self.broker, &mut state, steady_ms());
    }
}
