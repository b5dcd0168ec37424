//! Announced messages whose bodies somebody has pulled.
//!
//! A publisher may announce a large message and keep its body. A session that pulls the message
//! waits here, admission checks here that a body was asked for, and the log hands the body out
//! once it is stored. A restart forgets all of this, and whoever still waits pulls again.

use std::{collections::hash_map, mem, sync::Arc};

use foldhash::HashMap;
use parking_lot::Mutex;
use pith_clock::steady_ms;
use pith_plugin::{Budget, Offset, Origin, Purpose, Reason, Refusal, Reservation, SessionKey};
use pith_store::Record;

use crate::message::{Entry, Message, messages_of};

const MOST_ANNOUNCEMENTS_PULLED: usize = 100_000;
/// The memory of one session that waits for a body.
const WAITER_BYTES: usize = 256;

/// A further pull asks the publisher again after this long.
const ASK_AGAIN_MS: u64 = 10_000;

/// The id by which a notice names the message at `offset`. It is never 0, so that a device's
/// notice can use 0 for none.
pub(crate) fn id_of(offset: Offset) -> u64 {
    offset + 1
}

pub(crate) fn offset_of(id: u64) -> Option<Offset> {
    id.checked_sub(1)
}

/// Gives a body, as an entry and its index there, to the session that pulled it.
pub(crate) type Waiter = Box<dyn FnOnce((Arc<Entry>, u32)) + Send>;

pub(crate) struct Announcements {
    /// Keyed by the offset of the announcement.
    pulled: Mutex<HashMap<Offset, Announcement>>,
    budget: Budget,
}

struct Announcement {
    publisher: SessionKey,
    topic: String,
    expires_ms: u64,
    asked_ms: u64,
    body: Option<Offset>,
    /// Keyed by session id.
    waiting: HashMap<u64, Waiter>,
    memory: Reservation,
}

impl Announcement {
    fn new(
        publisher: SessionKey,
        topic: &str,
        expires_ms: Option<u64>,
        budget: &Budget,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            memory: budget.try_reserve(Purpose::Sessions, 2 * size_of::<Self>() + topic.len())?,
            publisher,
            topic: topic.to_owned(),
            expires_ms: expires_ms.unwrap_or(u64::MAX),
            asked_ms: 0,
            body: None,
            waiting: HashMap::default(),
        })
    }
}

pub(crate) enum Wait {
    /// The body is in the log already, at this offset.
    Stored(Offset),
    /// The caller must ask the publisher for the body.
    Ask,
    Asked,
}

impl Announcements {
    pub fn new(budget: Budget) -> Self {
        Self {
            pulled: Mutex::default(),
            budget,
        }
    }

    /// Has a session wait for the body of the announcement `message`, which is at `offset`.
    pub fn wait(
        &self,
        offset: Offset,
        message: &Message<'_>,
        publisher: &SessionKey,
        (session, waiter): (u64, Waiter),
    ) -> Result<Wait, Refusal> {
        let mut announcements = self.pulled.lock();
        if announcements.len() >= MOST_ANNOUNCEMENTS_PULLED && !announcements.contains_key(&offset)
        {
            let detail =
                format!("{MOST_ANNOUNCEMENTS_PULLED} announced messages are being pulled already");
            return Err(Refusal::new(Reason::Limit, detail));
        }
        let announcement = match announcements.entry(offset) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(place) => place.insert(Announcement::new(
                publisher.clone(),
                message.topic,
                message.expires_ms,
                &self.budget,
            )?),
        };
        if let Some(body) = announcement.body {
            return Ok(Wait::Stored(body));
        }
        if !announcement.waiting.contains_key(&session) {
            let memory = &mut announcement.memory;
            memory.try_resize(memory.bytes() + WAITER_BYTES)?;
        }
        announcement.waiting.insert(session, waiter);
        let now_ms = steady_ms();
        if now_ms < announcement.asked_ms + ASK_AGAIN_MS {
            return Ok(Wait::Asked);
        }
        announcement.asked_ms = now_ms;
        Ok(Wait::Ask)
    }

    /// Checks that a body was asked for, of this publisher. Gives its announcement and expiry.
    pub fn expect_body(
        &self,
        id: u64,
        origin: Origin<'_>,
        topic: &str,
    ) -> Result<(Offset, u64), Refusal> {
        let announcements = self.pulled.lock();
        let found = offset_of(id).and_then(|offset| Some((offset, announcements.get(&offset)?)));
        let is_own = |found: &Announcement| {
            found.topic == topic && SessionKey::of(origin).as_ref() == Some(&found.publisher)
        };
        match found {
            Some((offset, announcement)) if is_own(announcement) => {
                Ok((offset, announcement.expires_ms))
            }
            _ => Err(Refusal::new(
                Reason::Topic,
                format!("this publisher has not been asked for body {id} on {topic:?}"),
            )),
        }
    }

    /// Hands the bodies in a record that has just been logged to the sessions that wait for them.
    pub fn hand_out_bodies(&self, record: &Record) {
        if self.pulled.lock().is_empty() {
            return;
        }
        let entry = Entry::from_log(record.clone(), &mut Vec::new());
        for (offset, (_, message)) in (record.offset..).zip(messages_of(&record.bytes)) {
            let Some(announced_at) = message.notes().body_of else {
                continue;
            };
            let body = entry.extract([(offset - record.offset) as u32], &self.budget);
            let body = (Arc::new(body), 0);
            let waiting = self
                .pulled
                .lock()
                .get_mut(&announced_at)
                .map(|announcement| {
                    announcement.body = Some(offset);
                    mem::take(&mut announcement.waiting)
                });
            for waiter in waiting.into_iter().flat_map(HashMap::into_values) {
                waiter(body.clone());
            }
        }
    }

    /// Shows the topics on which bodies are expected, while no other can be added.
    pub fn with_topics(&self, read: impl FnOnce(&[&str])) {
        read(&Vec::from_iter(
            self.pulled.lock().values().map(|it| &*it.topic),
        ));
    }

    /// Lets a publisher here answer a `$fetch` that another gateway made.
    pub fn note_fetch(&self, message: &Message<'_>) -> Option<()> {
        let (id, topic) = message.topic.strip_prefix("$fetch/")?.split_once('/')?;
        let (offset, publisher) = (offset_of(id.parse().ok()?)?, message.recipient()?);
        let mut announcements = self.pulled.lock();
        if announcements.len() < MOST_ANNOUNCEMENTS_PULLED {
            let new = Announcement::new(publisher, topic, message.expires_ms, &self.budget);
            announcements.entry(offset).or_insert(new.ok()?);
        }
        Some(())
    }

    pub fn expire(&self, now_ms: u64) {
        self.pulled
            .lock()
            .retain(|_, announcement| announcement.expires_ms > now_ms);
    }
}
