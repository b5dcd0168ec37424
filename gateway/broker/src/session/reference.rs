//! How a session names a message that it must send again, or has yet to send for a pull. It keeps
//! the message's place and not its payload, so that an offline session holds none.

use std::sync::Arc;

use foldhash::HashMap;
use pith_plugin::Offset;

use super::subscriptions::Presentation;
use crate::message::Entry;

/// A retained message up to this size is kept, so that it is repeated unchanged even if its topic
/// has a newer one by then.
const KEPT_BYTES: usize = 1024;

/// An entry, and the index of one message in it.
pub(super) type Loaded = (Arc<Entry>, u32);

pub(super) struct Reference {
    pub place: Place,
    pub presentation: Arc<Presentation>,
    /// The message's size. It is 0 for one that was sent before the gateway's start.
    pub bytes: usize,
}

pub(super) enum Place {
    Log(Offset),
    /// The retained message of this topic, which was sent because the subscription was new.
    Retained(Box<str>, Option<Arc<Entry>>),
    /// A word from the gateway that is stored nowhere, such as `$gone`.
    Memory(Arc<Entry>),
}

impl Reference {
    pub fn new(
        (entry, index): (&Arc<Entry>, u32),
        presentation: &Arc<Presentation>,
        is_retained: bool,
    ) -> Self {
        let bytes = entry.size_of(index);
        let place = match entry.offset(index) {
            Some(offset) => Place::Log(offset),
            None if is_retained => {
                let topic = entry.message(index).map_or("", |message| message.topic);
                Place::Retained(topic.into(), (bytes <= KEPT_BYTES).then(|| entry.clone()))
            }
            None => Place::Memory(entry.clone()),
        };
        Self {
            place,
            presentation: presentation.clone(),
            bytes,
        }
    }

    pub fn offset(&self) -> Option<Offset> {
        match self.place {
            Place::Log(offset) => Some(offset),
            _ => None,
        }
    }

    /// What the reference takes besides its own size. A retained message counts for itself.
    pub fn memory(&self) -> usize {
        match &self.place {
            Place::Log(_) => 0,
            Place::Retained(topic, _) => topic.len(),
            Place::Memory(entry) => entry.size(),
        }
    }
}

/// The messages that have been read back from the log for a session's references.
#[derive(Default)]
pub(super) struct Reloaded {
    /// `None` for a message that the log no longer has.
    messages: HashMap<Offset, Option<Loaded>>,
    pub bytes: usize,
}

impl Reloaded {
    pub fn get(&self, offset: Offset) -> Option<&Option<Loaded>> {
        self.messages.get(&offset)
    }

    pub fn insert(&mut self, offset: Offset, message: Option<Loaded>) {
        self.remove(offset);
        self.bytes += message.as_ref().map_or(0, |(entry, _)| entry.size());
        self.messages.insert(offset, message);
    }

    pub fn remove(&mut self, offset: Offset) {
        let message = self.messages.remove(&offset).flatten();
        self.bytes -= message.map_or(0, |(entry, _)| entry.size());
        if self.messages.is_empty() {
            self.messages.shrink_to_fit();
        }
    }
}
