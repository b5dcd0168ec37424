//! A queue of encoded frames in one buffer, so that a device needs no heap for its outbox.
//! Applications store these entries to resume them after a boot, so their layout must not change.

use crate::extras::Extras;

/// The bytes that a queued frame takes in its buffer besides its own. A long message takes 19
/// more, and one with a deadline 44 more.
pub const OVERHEAD: usize = 6;
/// Marks the role of an entry whose frame follows its [`Extras`].
const HAS_EXTRAS: u8 = 0x80;

/// What a queued frame waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Nothing: it is sent once.
    Once,
    PubAck,
    PubRec,
    /// A PUBREL goes in its place.
    PubComp,
    SubAck,
    UnsubAck,
    /// The entry has no frame. It marks that the application is owed the outcome of the publish
    /// with its number.
    Outcome,
}

impl Role {
    pub fn is_publish(self) -> bool {
        matches!(self, Self::PubAck | Self::PubRec)
    }

    pub fn awaits_answer(self) -> bool {
        !matches!(self, Self::Once | Self::Outcome)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    New,
    /// Sent before the link was lost or changed, and to start over.
    Requeued,
    /// To be repeated.
    Due,
    InFlight,
    /// Answered with 0x97, and waiting for the retry timer.
    Refused,
    /// The head of a long message, which has been sent. Its transfer says when to repeat it.
    Carrying,
    Done,
}

const ROLES: [Role; 7] = [
    Role::Once,
    Role::PubAck,
    Role::PubRec,
    Role::PubComp,
    Role::SubAck,
    Role::UnsubAck,
    Role::Outcome,
];
const STATES: [State; 7] = [
    State::New,
    State::Requeued,
    State::Due,
    State::InFlight,
    State::Refused,
    State::Carrying,
    State::Done,
];

/// A copy of one frame's bookkeeping. It is valid until the next push.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    at: usize,
    /// The length of the frame alone.
    pub len: usize,
    extras_len: usize,
    pub seq: u16,
    pub role: Role,
    pub state: State,
}

impl Entry {
    pub fn has_extras(self) -> bool {
        self.extras_len > 0
    }

    fn size(self) -> usize {
        OVERHEAD + self.extras_len + self.len
    }
}

/// The number, extras and frame in what [`Queue::record`] gave.
pub(crate) fn read_record(record: &[u8]) -> Option<(u16, Extras, &[u8])> {
    let (&[a, b, c, d, role, _], rest) = record.split_first_chunk()?;
    let (extras, frame) = match role & HAS_EXTRAS {
        0 => (Extras::default(), rest),
        _ => (Extras::from_bytes(rest)?, rest.get(Extras::LEN..)?),
    };
    (frame.len() == u16::from_le_bytes([a, b]).into()).then_some((
        u16::from_le_bytes([c, d]),
        extras,
        frame,
    ))
}

#[derive(Debug)]
pub(crate) struct Queue<B> {
    buffer: B,
    start: usize,
    end: usize,
    /// The bytes that entries not yet done take.
    used: usize,
}

impl<B: AsRef<[u8]> + AsMut<[u8]>> Queue<B> {
    pub fn new(buffer: B) -> Self {
        Self {
            buffer,
            start: 0,
            end: 0,
            used: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.used == 0
    }

    /// The largest frame that the empty queue takes.
    pub fn max_frame(&self) -> usize {
        self.buffer.as_ref().len().saturating_sub(OVERHEAD)
    }

    pub fn has_room(&self, len: usize) -> bool {
        self.used + OVERHEAD + len <= self.buffer.as_ref().len()
    }

    /// Adds the `len` bytes that `fill` writes. There must be room for them and the extras.
    pub fn push<E>(
        &mut self,
        seq: u16,
        role: Role,
        extras: Extras,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<Entry, E> {
        let extras_len = extras.cost();
        let size = OVERHEAD + extras_len + len;
        if self.end + size > self.buffer.as_ref().len() {
            self.compact();
        }
        let (header, frame) = self.buffer.as_mut()[self.end..][..size].split_at_mut(size - len);
        fill(frame)?;
        let ([a, b], [c, d]) = ((len as u16).to_le_bytes(), seq.to_le_bytes());
        header[..OVERHEAD].copy_from_slice(&[a, b, c, d, role as u8, State::New as u8]);
        if extras_len > 0 {
            header[4] |= HAS_EXTRAS;
            header[OVERHEAD..].copy_from_slice(&extras.to_bytes());
        }
        let (at, state) = (self.end, State::New);
        self.end += size;
        self.used += size;
        Ok(Entry {
            at,
            len,
            extras_len,
            seq,
            role,
            state,
        })
    }

    pub fn first(&self) -> Option<Entry> {
        self.live_from(self.start)
    }

    pub fn after(&self, entry: Entry) -> Option<Entry> {
        self.live_from(entry.at + entry.size())
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry> {
        let mut last = None;
        core::iter::from_fn(move || {
            last = Some(last.map_or_else(|| self.first(), |last| self.after(last))?);
            last
        })
    }

    pub fn frame(&self, entry: Entry) -> &[u8] {
        &self.record(entry)[OVERHEAD + entry.extras_len..]
    }

    /// All of an entry, for a platform to store.
    pub fn record(&self, entry: Entry) -> &[u8] {
        &self.buffer.as_ref()[entry.at..][..entry.size()]
    }

    pub fn extras(&self, entry: Entry) -> Extras {
        Extras::from_bytes(&self.record(entry)[OVERHEAD..][..entry.extras_len]).unwrap_or_default()
    }

    pub fn set(&mut self, entry: Entry, role: Role, state: State) {
        let role = role as u8 | (HAS_EXTRAS * u8::from(entry.has_extras()));
        self.buffer.as_mut()[entry.at + 4..][..2].copy_from_slice(&[role, state as u8]);
        if state == State::Done {
            self.used -= entry.size();
            if entry.at == self.start {
                self.start = self.first().map_or(self.end, |first| first.at);
            }
        }
    }

    /// Gives each entry the state that `change` returns for it.
    pub fn restate(&mut self, mut change: impl FnMut(State) -> State) {
        let mut next = self.first();
        while let Some(entry) = next {
            self.set(entry, entry.role, change(entry.state));
            next = self.after(entry);
        }
    }

    fn live_from(&self, mut at: usize) -> Option<Entry> {
        while at < self.end {
            let header = &self.buffer.as_ref()[at..at + OVERHEAD];
            let entry = Entry {
                at,
                len: u16::from_le_bytes([header[0], header[1]]).into(),
                seq: u16::from_le_bytes([header[2], header[3]]),
                extras_len: Extras::LEN * usize::from(header[4] & HAS_EXTRAS != 0),
                role: ROLES[usize::from(header[4] & !HAS_EXTRAS)],
                state: STATES[usize::from(header[5])],
            };
            if entry.state != State::Done {
                return Some(entry);
            }
            at += entry.size();
        }
        None
    }

    fn compact(&mut self) {
        let mut end = 0;
        let mut next = self.first();
        while let Some(entry) = next {
            next = self.after(entry);
            self.buffer
                .as_mut()
                .copy_within(entry.at..entry.at + entry.size(), end);
            end += entry.size();
        }
        self.start = 0;
        self.end = end;
    }
}

#[cfg(feature = "alloc")]
impl Queue<alloc::vec::Vec<u8>> {
    /// Makes room for a frame, unless `limit` bytes already wait.
    pub fn grow_for(&mut self, len: usize, limit: usize) -> bool {
        if self.used < limit && !self.has_room(len) {
            self.buffer
                .resize((self.used + OVERHEAD + len).next_power_of_two(), 0);
        }
        self.used < limit
    }

    pub fn capacity(&self) -> usize {
        self.buffer.len()
    }

    /// Gives the memory back, if nothing waits, and says whether it did.
    pub fn shrink(&mut self) -> bool {
        if self.is_empty() {
            *self = Self::new(alloc::vec::Vec::new());
        }
        self.is_empty()
    }
}
