//! Turns the borrowed events of `pith-link` into notices that a [`Client`](super::Client)'s caller
//! takes later, and notes what they say about the connection.

use std::collections::VecDeque;
use std::time::Instant;

use pith_link::device::{Event, Outcome};
use pith_wire::Code;

#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    Message {
        id: u16,
        payload: Vec<u8>,
    },
    /// A message that could not be read, and was refused. `topic` is empty where the message's
    /// template gives it.
    Unreadable {
        id: u16,
        topic: String,
        payload: Vec<u8>,
    },
    /// A pull found no valid message.
    Gone {
        id: u64,
    },
    /// The body that was announced with this tag is wanted.
    Fetch {
        id: u64,
        tag: Vec<u8>,
    },
    /// The outcome of a publish with a deadline.
    Outcome {
        seq: u16,
        outcome: Outcome,
    },
    /// The gateway holds this much of the long message that is on its way.
    Progress {
        bytes: usize,
    },
    /// Nothing more waits for a device that sleeps.
    MaySleep,
    /// The link carried too little of a long message, which is given up.
    Cancelled {
        seq: u16,
    },
    /// The final answer to a publish above QoS 0, or to a long one.
    Published {
        seq: u16,
        code: Code,
    },
    /// A code for each filter.
    Subscribed(Vec<Code>),
    /// The session or the link was lost, for this reason. The client is connecting again.
    Lost(String),
}

/// What the device's events add up to.
#[derive(Default)]
pub(super) struct Inbox {
    pub notices: VecDeque<Notice>,
    connected: bool,
    /// Since when an answer is owed.
    pub waiting_since: Option<Instant>,
    /// The latest sign of why no answer comes.
    pub trouble: Option<String>,
    pub refusal: Option<Code>,
    pub silent: bool,
    pub is_asleep: bool,
}

impl Inbox {
    pub fn take(&mut self, event: Event) {
        if let Event::Published { .. }
        | Event::Subscribed { .. }
        | Event::Unsubscribed { .. }
        | Event::Outcome { .. }
        | Event::Cancelled { .. }
        | Event::Progress { .. } = event
        {
            (self.waiting_since, self.trouble) = (None, None);
        }
        match event {
            Event::Connected { .. } => (self.connected, self.trouble) = (true, None),
            Event::Refused(
                code @ (Code::UNAVAILABLE | Code::BUSY | Code::SHUTTING_DOWN | Code::QUOTA),
            ) => self.trouble = Some(code.to_string()),
            Event::Refused(code) => self.refusal = Some(code),
            Event::Disconnected(code) => self.lose(format!("the session was ended: {code}")),
            Event::Silent => self.silent = true,
            Event::MaySleep => self.is_asleep = true,
            Event::Deferred { .. } => self.trouble = Some(Code::QUOTA.to_string()),
            Event::BadFrame(error) => {
                self.trouble = Some(format!("its answer is damaged: {error}"))
            }
            _ => {}
        }
        self.notices.push_back(match event {
            Event::Message { publish, .. } => Notice::Message {
                id: publish.message,
                payload: publish.payload.into(),
            },
            Event::Unreadable(publish) => Notice::Unreadable {
                id: publish.message,
                topic: publish.topic.into(),
                payload: publish.payload.into(),
            },
            Event::Published { seq, code } => Notice::Published { seq, code },
            Event::Subscribed { codes, .. } => {
                Notice::Subscribed(codes.iter().copied().map(Code).collect())
            }
            Event::Gone { id } => Notice::Gone { id },
            Event::Fetch { id, tag, .. } => Notice::Fetch {
                id,
                tag: tag.into(),
            },
            Event::Outcome { seq, outcome } => Notice::Outcome { seq, outcome },
            Event::Cancelled { seq } => Notice::Cancelled { seq },
            Event::Progress { bytes, .. } => Notice::Progress { bytes },
            Event::MaySleep => Notice::MaySleep,
            _ => return,
        });
    }

    pub fn lose(&mut self, cause: String) {
        if std::mem::take(&mut self.connected) {
            self.notices.push_back(Notice::Lost(cause.clone()));
        }
        self.trouble = Some(cause);
    }
}
