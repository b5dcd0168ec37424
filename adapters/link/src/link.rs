//! What a transport can carry, and how both ends pack frames into one datagram or write.

use pith_wire::long::MAX_FRAGMENT;
use pith_wire::{MAX_FRAME, PREFIX, Packet, prefix_len, varint};

use crate::codec::Codec;

/// The properties of a transport that the protocol depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// Frames never overtake each other, so many may be on their way at once. Every short or
    /// sealed one is given a length prefix; a [`Datagram`](pith_wire::Datagram) takes it off.
    pub ordered: bool,
    /// No larger frame is sent.
    pub max_frame: usize,
    /// Frames share a transmission up to this size. A larger frame travels alone.
    pub pack_bytes: usize,
    /// A larger payload travels in fragments, between ends that have announced long messages.
    pub whole_bytes: usize,
}

impl Link {
    /// Packs what fits a 1,280-byte IPv6 packet.
    pub const UDP: Self = Self {
        ordered: false,
        max_frame: MAX_FRAME,
        pack_bytes: 1200,
        whole_bytes: MAX_FRAGMENT,
    };
    pub const TCP: Self = Self {
        ordered: true,
        max_frame: MAX_FRAME,
        pack_bytes: usize::MAX,
        whole_bytes: usize::MAX,
    };
    /// It keeps order, but noise costs it whole frames.
    pub const SERIAL: Self = Self {
        whole_bytes: MAX_FRAGMENT,
        ..Self::TCP
    };

    /// The same link, on which no transmission is larger than `bytes`.
    pub fn limited_to(self, bytes: usize) -> Self {
        Self {
            max_frame: self.max_frame.min(bytes),
            pack_bytes: bytes,
            ..self
        }
    }
}

/// What a transmission still takes. Frames count with the most that they could ever need, so
/// that those which went together can be repeated together.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    size: usize,
    link: Link,
    used: usize,
}

impl Room {
    /// Counts a frame in, if it fits.
    pub fn take(&mut self, len: usize, is_plain: bool) -> bool {
        let cost = if is_plain { len } else { len + prefix_len(len) };
        let fits = match self.used {
            0 if !self.link.ordered => len <= self.size,
            0 => cost <= self.size,
            used => used + cost <= self.size.min(self.link.pack_bytes),
        };
        self.used += if fits { cost } else { 0 };
        fits
    }
}

/// One datagram, or one write to a stream, while it is being filled.
pub(crate) struct Transmission<'a> {
    out: &'a mut [u8],
    pub room: Room,
    len: usize,
    /// Where the last frame starts, if it needs a length prefix before another can follow.
    bare_at: Option<usize>,
    /// A publish that is larger stays in its outbox, and later ones go ahead of it.
    pub largest_frame: Option<usize>,
    /// A publish has stayed behind because of `largest_frame`.
    pub has_passed_over: bool,
}

impl<'a> Transmission<'a> {
    pub fn new(out: &'a mut [u8], link: Link) -> Self {
        let (size, used) = (out.len(), 0);
        Self {
            out,
            room: Room { size, link, used },
            len: 0,
            bare_at: None,
            largest_frame: None,
            has_passed_over: false,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Adds an encoded frame, if it fits.
    pub fn put(&mut self, frame: &[u8], is_plain: bool) -> bool {
        self.add(frame.len(), is_plain, |out| {
            out[..frame.len()].copy_from_slice(frame);
            frame.len()
        })
    }

    /// Encodes and adds a frame, if it fits. One that cannot be spelled is as good as lost.
    pub fn emit(&mut self, packet: Packet, codec: &mut Codec, counter: u32) -> bool {
        let bound = codec.bound(&packet, counter).unwrap_or(0);
        self.add(bound, codec.is_plain(), |out| {
            let spelling = codec.spell(&packet, counter);
            (spelling.and_then(|spelling| packet.emit_as(&spelling, out).ok())).unwrap_or(0)
        })
    }

    /// Adds frames that must not be parted and take `len` bytes with their prefixes, if they fit.
    pub fn together(&mut self, len: usize, add: impl FnOnce(&mut Self)) -> bool {
        let mut after = self.room;
        let fits = after.take(len, true);
        if fits {
            self.room.link.pack_bytes = usize::MAX;
            add(self);
            self.room = after;
        }
        fits
    }

    /// The same as `emit`, for a frame whose spelling is settled.
    #[cfg(feature = "alloc")]
    pub fn emit_as(&mut self, packet: Packet, spelling: &pith_wire::Spelling) -> bool {
        let is_plain = matches!(spelling, pith_wire::Spelling::Plain);
        self.add(packet.len_as(spelling).unwrap_or(0), is_plain, |out| {
            packet.emit_as(spelling, out).unwrap_or(0)
        })
    }

    fn add(
        &mut self,
        bound: usize,
        is_plain: bool,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> bool {
        if !self.room.take(bound, is_plain) {
            return false;
        }
        self.add_prefix();
        let len = write(&mut self.out[self.len..]);
        self.bare_at = (!is_plain && len > 0).then_some(self.len);
        self.len += len;
        if self.room.link.ordered {
            self.add_prefix();
        }
        true
    }

    fn add_prefix(&mut self) {
        let Some(start) = self.bare_at.take() else {
            return;
        };
        let size = varint::encode((self.len - start) as u64);
        let end = start + 1 + size.as_ref().len();
        self.out.copy_within(start..self.len, end);
        self.out[start] = PREFIX;
        self.out[start + 1..end].copy_from_slice(size.as_ref());
        self.len += end - start;
    }
}
