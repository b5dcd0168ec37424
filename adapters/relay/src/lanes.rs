//! A backlog on disk: four durable sessions, one for each priority.

use std::{
    collections::BTreeSet,
    future::poll_fn,
    task::{self, Poll},
};

use pith_access::Identity;
use pith_plugin::{
    Context, NEVER_EXPIRES, Open, Refusal, RetainHandling, Session, SessionInfo, SessionKey,
    Subscribe,
};

pub const LANES: usize = pith_plugin::PRIORITIES as usize;

pub struct Lanes {
    /// By priority: the last goes first.
    pub sessions: Vec<Session>,
    /// When they were opened, they held messages for filters that are no longer wanted.
    pub had_other_filters: bool,
}

/// Whose lane a session is.
fn owner_of(key: &SessionKey) -> Option<&str> {
    match key {
        SessionKey::Service(key) => key.rsplit_once('/').map(|(owner, _lane)| owner),
        _ => None,
    }
}

/// The owners that have lanes at this gateway, among those that start with `prefix`.
pub fn owners(context: &Context, prefix: &str) -> BTreeSet<String> {
    let sessions = context.sessions().list();
    let owners = sessions.iter().filter_map(|session| owner_of(&session.key));
    (owners
        .filter(|owner| owner.starts_with(prefix))
        .map(String::from))
    .collect()
}

fn describe(context: &Context, owner: &str) -> Vec<SessionInfo> {
    let mut sessions = context.sessions().list();
    sessions.retain(|session| owner_of(&session.key) == Some(owner));
    sessions
}

/// The messages in an owner's lanes that are not sent, or not answered.
pub fn unfinished(context: &Context, owner: &str) -> u64 {
    let sessions = describe(context, owner);
    sessions.iter().map(|it| it.waiting + it.unanswered).sum()
}

/// Deals with the lanes of a link that has left the configuration. If they hold messages, or the
/// link has some `set_aside`, they are kept for `lapse_s` in case it returns; otherwise they end.
/// Returns whether they are kept.
pub async fn park(
    context: &Context,
    owner: &str,
    name: &str,
    set_aside: u64,
    lapse_s: u32,
) -> Result<bool, Refusal> {
    let (sessions, messages) = (
        describe(context, owner),
        unfinished(context, owner) + set_aside,
    );
    if sessions.is_empty() || messages == 0 {
        end(context, owner);
        return Ok(false);
    }
    if sessions.iter().any(|it| it.expiry_s == NEVER_EXPIRES) {
        Lanes::open_unused(context, owner, lapse_s).await?;
    }
    tracing::warn!(
        name,
        messages,
        kept_for_s = lapse_s,
        "a link that is no longer configured has a backlog; configure it again to send that"
    );
    Ok(true)
}

/// Ends an owner's lanes with all that waits in them.
pub fn end(context: &Context, owner: &str) {
    for lane in 0..LANES {
        context.sessions().end(&key(owner, lane));
    }
}

fn key(owner: &str, lane: usize) -> SessionKey {
    SessionKey::Service(format!("{owner}/{lane}").into())
}

/// A subscription's text, which names it among a session's.
pub fn selector(topic_filter: &str, expression: Option<&str>) -> String {
    let Some(expression) = expression else {
        return topic_filter.into();
    };
    let mut text = String::from("$where/");
    for letter in expression.chars() {
        match letter {
            '/' | '+' | '#' | '%' | '\0' => text += &format!("%{:02X}", u32::from(letter)),
            _ => text.push(letter),
        }
    }
    format!("{text}/{topic_filter}")
}

impl Lanes {
    /// What `identity` publishes never enters them.
    pub async fn open(
        context: &Context,
        owner: &str,
        identity: &Identity,
        expiry_s: u32,
    ) -> Result<Self, Refusal> {
        let mut sessions = Vec::new();
        for lane in 0..LANES {
            let open = Open {
                key: key(owner, lane),
                identity: identity.clone(),
                clean_start: false,
                expiry_s,
                will: None,
            };
            sessions.push(context.sessions().open(open).await?.0);
        }
        Ok(Self {
            sessions,
            had_other_filters: false,
        })
    }

    /// Opens the lanes of a link that does not run. They end `lapse_s` after they are dropped.
    pub async fn open_unused(
        context: &Context,
        owner: &str,
        lapse_s: u32,
    ) -> Result<Self, Refusal> {
        Self::open(context, owner, &Identity::service(owner), lapse_s).await
    }

    pub fn subscribe(&self, filter: &str, qos: u8, compact: bool) -> Result<(), Refusal> {
        (0..).zip(&self.sessions).try_for_each(|(level, session)| {
            session.subscribe(&Subscribe {
                filter,
                qos,
                no_local: true,
                retain_as_published: true,
                retain_handling: RetainHandling::IfNew,
                priority: Some(level),
                compact,
                ..Subscribe::default()
            })
        })
    }

    pub fn keep_only(&self, wanted: &BTreeSet<String>) {
        for session in &self.sessions {
            for filter in session.filters() {
                if !wanted.contains(&*filter) {
                    session.unsubscribe(&filter);
                }
            }
        }
    }

    /// Like [`Self::keep_only`], but a lane keeps its other filters while messages wait in it,
    /// since giving a filter up drops its messages. Returns whether any lane still has one.
    pub fn retire_all_but(&self, wanted: &BTreeSet<String>) -> bool {
        let mut has_others = false;
        for session in &self.sessions {
            for filter in session.filters() {
                if wanted.contains(&*filter) {
                } else if session.waiting() > 0 {
                    has_others = true;
                } else {
                    session.unsubscribe(&filter);
                    drop(session.save());
                }
            }
        }
        has_others
    }

    /// Drops the oldest of the lowest priority until `limit` holds. Returns what then waits,
    /// and what was dropped.
    pub fn shed_to(&self, limit: u64) -> (u64, u64) {
        let waiting: u64 = self.sessions.iter().map(|session| session.waiting()).sum();
        let mut shed = 0;
        for session in &self.sessions {
            if waiting - shed > limit {
                shed += session.shed(waiting - shed - limit);
            }
        }
        (waiting - shed, shed)
    }

    fn poll_ready(&self, cx: &task::Context<'_>) -> Poll<()> {
        let with_news = self
            .sessions
            .iter()
            .filter(|session| session.poll_ready(cx).is_ready());
        match with_news.count() {
            0 => Poll::Pending,
            _ => Poll::Ready(()),
        }
    }

    pub async fn news(&self) {
        poll_fn(|cx| self.poll_ready(cx)).await;
    }

    pub fn is_dismissed(&self) -> bool {
        self.sessions
            .iter()
            .any(|session| session.disconnect_reason().is_some())
    }
}
