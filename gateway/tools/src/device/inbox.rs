//! What a [`Client`](super::Client) hears from its device.

use std::collections::VecDeque;
use std::time::Instant;

use pith_link::device::{Event, Outcome};
use pith_wire::Code;

#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    /// `topic` is empty where the message's template gives it with this device's node.
    Message {
        id: u16,
        topic: String,
        payload: Vec<u8>,
    },
    /// A message that could not be read, and was refused.
    Unreadable {
        id: u16,
        topic: String,
        payload: Vec<u8>,
    },
    /// What `$notify/` gives in the place of a message. [`pull`](super::Client::pull) takes the id.
    Offered {
        topic: String,
        id: Option<u64>,
        size: u64,
        age_s: u64,
        validity_s: Option<u64>,
    },
    /// A pull found no valid message.
    Gone { id: u64 },
    /// The body that was announced with this tag is wanted.
    Fetch {
        id: u64,
        topic: String,
        tag: Vec<u8>,
    },
    /// The one word on a publish with a deadline.
    Outcome { seq: u16, outcome: Outcome },
    /// The gateway holds this much of the long message that is on its way.
    Progress { bytes: usize },
    /// Nothing more waits for a device that sleeps.
    MaySleep,
    /// The link carried too little of a long message, which is given up.
    Cancelled { seq: u16 },
    /// The final answer to a publish above QoS 0, or to a long one.
    Published { seq: u16, code: Code },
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
    /// The latest sign of why none comes.
    pub trouble: Option<String>,
    pub refusal: Option<Code>,
    pub silent: bool,
    pub is_asleep: bool,
}

impl Inbox {
    pub fn take(&mut self, event: Event) {
        match event {
            Event::Connected { .. } => {
                self.connected = true;
                self.trouble = None;
            }
            Event::Refused(
                code @ (Code::UNAVAILABLE | Code::BUSY | Code::SHUTTING_DOWN | Code::QUOTA),
            ) => {
                self.trouble = Some(code.to_string());
            }
            Event::Refused(code) => self.refusal = Some(code),
            Event::Disconnected(code) => self.lose(format!("the session was ended: {code}")),
            Event::Silent => self.silent = true,
            Event::Message { publish, .. } => self.notices.push_back(Notice::Message {
                id: publish.message,
                topic: publish.topic.into(),
                payload: publish.payload.into(),
            }),
            Event::Unreadable(publish) => self.notices.push_back(Notice::Unreadable {
                id: publish.message,
                topic: publish.topic.into(),
                payload: publish.payload.into(),
            }),
            Event::Published { seq, code } => {
                self.answered();
                self.notices.push_back(Notice::Published { seq, code });
            }
            Event::Subscribed { codes, .. } => {
                self.answered();
                let codes = codes.iter().copied().map(Code).collect();
                self.notices.push_back(Notice::Subscribed(codes));
            }
            Event::Notice(notice) => self.notices.push_back(Notice::Offered {
                topic: notice.topic.into(),
                id: notice.id,
                size: notice.size,
                age_s: notice.age_s,
                validity_s: notice.validity_s,
            }),
            Event::Gone { id } => self.notices.push_back(Notice::Gone { id }),
            Event::Fetch { id, topic, tag } => self.notices.push_back(Notice::Fetch {
                id,
                topic: topic.into(),
                tag: tag.into(),
            }),
            Event::Outcome { seq, outcome } => {
                self.answered();
                self.notices.push_back(Notice::Outcome { seq, outcome });
            }
            Event::Cancelled { seq } => {
                self.answered();
                self.notices.push_back(Notice::Cancelled { seq });
            }
            Event::Progress { bytes, .. } => {
                self.answered();
                self.notices.push_back(Notice::Progress { bytes });
            }
            Event::Unsubscribed { .. } => self.answered(),
            Event::MaySleep => {
                self.is_asleep = true;
                self.notices.push_back(Notice::MaySleep);
            }
            Event::Deferred { .. } => self.trouble = Some(Code::QUOTA.to_string()),
            Event::BadFrame(error) => {
                self.trouble = Some(format!("its answer is damaged: {error}"))
            }
        }
    }

    fn answered(&mut self) {
        self.waiting_since = None;
        self.trouble = None;
    }

    pub fn lose(&mut self, cause: String) {
        if std::mem::take(&mut self.connected) {
            self.notices.push_back(Notice::Lost(cause.clone()));
        }
        self.trouble = Some(cause);
    }
}
