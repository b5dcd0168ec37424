//! What a device asks for, and is told, through topics (`docs/notices.md`).

use core::fmt::{self, Write};

use pith_wire::{Error, Frame, Publish, varint};

use super::Event;
use crate::SendError;

/// Subscribe to this, at QoS 1, before [`Terms::Confirm`] is used.
pub const OUTCOMES: &str = "$outcome/#";
/// Subscribe to this, at QoS 1, before [`Terms::Announce`] is used.
pub const FETCHES: &str = "$fetch/#";

/// Whether a filter brings only the gateway's answers to the device's own publishes.
pub fn is_for_publishing(filter: &str) -> bool {
    filter.starts_with("$outcome/") || filter.starts_with("$fetch/")
}

/// The longest topic, with all its prefixes, that is put together here.
const MAX_TOPIC: usize = 320;

/// What a publish asks for. With any but `None` its QoS is at least 1, and with seconds it ends
/// in one [`Event::Outcome`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Terms {
    #[default]
    None,
    /// It is worth having for this long, and is delivered once the gateway has it.
    Deadline { seconds: u32 },
    /// The same, but it is delivered once its addressee has acknowledged it.
    Confirm { seconds: u32 },
    /// It offers a body of this size, which the application keeps for this long. Its payload is a
    /// tag of up to 64 bytes, which comes back in an [`Event::Fetch`].
    Announce { bytes: u32, seconds: u32 },
    /// It answers the [`Event::Fetch`] with this id.
    Body { id: u64 },
}

/// What became of a publish with a deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Delivered,
    /// No outcome came in time. The message may have arrived.
    Expired,
    /// The gateway or a subscriber refused it, nobody subscribes, or its transfer was given up.
    Failed,
    /// A newer message took its place, for a subscriber that wants only the latest.
    Superseded,
    /// It was sent on at QoS 0, so nobody can acknowledge it. It may have arrived.
    Forwarded,
}

/// Stands for a message that a `$notify/` subscription matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice<'a> {
    pub topic: &'a str,
    /// What to [`pull`](super::Device::pull). A retained message has none: subscribe to its topic.
    pub id: Option<u64>,
    pub size: u64,
    pub age_s: u64,
    /// `None` for as long as the gateway keeps it.
    pub validity_s: Option<u64>,
}

impl Terms {
    pub(super) fn seconds(self) -> Option<u32> {
        match self {
            Self::Deadline { seconds } | Self::Confirm { seconds } => Some(seconds),
            Self::Announce { seconds, .. } => Some(seconds),
            Self::None | Self::Body { .. } => None,
        }
    }

    pub(super) fn before(self, topic: &str, seq: u16) -> Result<Topic, SendError> {
        match self {
            Self::None => Topic::new(format_args!("{topic}")),
            Self::Deadline { seconds } => Topic::new(format_args!("$deadline/{seconds}/{topic}")),
            Self::Confirm { seconds } => {
                Topic::new(format_args!("$confirm/{seq}/{seconds}/{topic}"))
            }
            Self::Announce { bytes, seconds } => {
                Topic::new(format_args!("$announce/{bytes}/{seconds}/{topic}"))
            }
            Self::Body { id } => Topic::new(format_args!("$body/{id}/{topic}")),
        }
    }
}

/// A topic put together without a heap.
pub(super) struct Topic {
    bytes: [u8; MAX_TOPIC],
    len: usize,
}

impl Topic {
    pub fn new(text: fmt::Arguments) -> Result<Self, SendError> {
        let (bytes, len) = ([0; MAX_TOPIC], 0);
        let mut topic = Self { bytes, len };
        topic.write_fmt(text).map_err(|_| {
            SendError::Frame(Error::Field {
                field: "topic",
                fault: "has over 320 bytes with its prefixes",
            })
        })?;
        Ok(topic)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len]).unwrap_or_default()
    }
}

impl Write for Topic {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.bytes[self.len..].get_mut(..text.len());
        room.ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
        self.len += text.len();
        Ok(())
    }
}

/// What a delivery means to the application.
pub(super) fn event_of<'a>(frame: Frame<'a>, publish: Publish<'a>) -> Event<'a> {
    let word = (publish.message == 0 && publish.topic.starts_with('$')).then(|| read(publish));
    word.flatten().unwrap_or(Event::Message { frame, publish })
}

fn read(Publish { topic, payload, .. }: Publish<'_>) -> Option<Event<'_>> {
    Some(match topic.split_once('/')? {
        ("$notice", topic) => {
            let mut rest = payload;
            let mut number = || varint::read(&mut rest).ok();
            Event::Notice(Notice {
                topic,
                id: Some(number()?).filter(|&id| id != 0),
                size: number()?,
                age_s: number()?,
                validity_s: Some(number()?).filter(|&seconds| seconds != 0),
            })
        }
        ("$gone", id) => Event::Gone {
            id: id.parse().ok()?,
        },
        ("$fetch", rest) => {
            let (id, topic) = rest.split_once('/')?;
            let (id, tag) = (id.parse().ok()?, payload);
            Event::Fetch { id, topic, tag }
        }
        ("$outcome", tag) => Event::Outcome {
            seq: tag.parse().ok()?,
            outcome: match payload {
                b"delivered" => Outcome::Delivered,
                b"expired" => Outcome::Expired,
                b"superseded" => Outcome::Superseded,
                b"forwarded" => Outcome::Forwarded,
                _ => Outcome::Failed,
            },
        },
        _ => return None,
    })
}
