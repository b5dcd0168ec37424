//! Groups of fields and their presence bitmaps. Generated code calls this, in schema order.

use pith_wire::varint;

use crate::kind::Kind;
use crate::{Fault, Misfit};

pub(crate) fn of_payload(fault: Fault) -> Misfit {
    let field = "payload";
    Misfit { field, fault }
}

/// How far into its current byte a packed payload is.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BitCursor {
    pub is_lsb_first: bool,
    pub used: u16,
}

impl BitCursor {
    /// Which bit of a number comes at this place on the wire.
    pub fn bit_at(self, place: u16, bits: u16) -> u16 {
        match self.is_lsb_first {
            true => place,
            false => bits - 1 - place,
        }
    }

    /// Moves on by one bit, and gives that bit's mask within its byte.
    pub fn next_mask(&mut self) -> u8 {
        let mask = 1 << self.bit_at(self.used, 8);
        self.used = (self.used + 1) % 8;
        mask
    }
}

/// Writes every group, and in the end cuts off those behind the last that holds a value.
#[derive(Debug)]
pub struct Writer<'o> {
    out: &'o mut [u8],
    /// Counts on past the end of `out`, so that the error can say how much was needed.
    len: usize,
    /// The next presence bit, counted from the start of `out`.
    bit: usize,
    /// The end of the last finished group that must be sent.
    kept: usize,
    must_keep_group: bool,
    /// The first required field that was absent.
    missing: Option<&'static str>,
    /// The field inside an object that has just failed.
    culprit: Option<&'static str>,
    pub(crate) bits: BitCursor,
}

impl<'o> Writer<'o> {
    pub(crate) fn new(out: &'o mut [u8]) -> Self {
        Self {
            out,
            len: 0,
            bit: 0,
            kept: 0,
            must_keep_group: true,
            missing: None,
            culprit: None,
            bits: BitCursor::default(),
        }
    }

    /// Starts the first group, which has this many optional fields.
    pub fn first_group(&mut self, optional: usize) -> Result<&mut Self, Misfit> {
        self.bit = self.len * 8;
        (0..optional.div_ceil(8)).for_each(|_| self.put(&[0]));
        Ok(self)
    }

    pub fn later_group(&mut self, optional: usize) -> Result<&mut Self, Misfit> {
        self.end_group()?;
        self.first_group(optional)
    }

    /// A required field of the first group.
    pub fn required<'a, K: Kind<'a>>(
        &mut self,
        field: &'static str,
        kind: K,
        value: &K::Value,
    ) -> Result<(), Misfit> {
        self.must_keep_group = true;
        kind.put(value, self).map_err(|fault| {
            let field = self.culprit.take().unwrap_or(field);
            Misfit { field, fault }
        })
    }

    /// A required field of a later group.
    pub fn appended<'a, K: Kind<'a>>(
        &mut self,
        field: &'static str,
        kind: K,
        value: &Option<K::Value>,
    ) -> Result<(), Misfit> {
        let Some(value) = value else {
            self.missing.get_or_insert(field);
            return Ok(());
        };
        self.required(field, kind, value)
    }

    pub fn optional<'a, K: Kind<'a>>(
        &mut self,
        field: &'static str,
        kind: K,
        value: &Option<K::Value>,
    ) -> Result<(), Misfit> {
        if let Some(byte) = self.out.get_mut(self.bit / 8) {
            *byte |= u8::from(value.is_some()) << (self.bit % 8);
        }
        self.bit += 1;
        (value.as_ref()).map_or(Ok(()), |value| self.required(field, kind, value))
    }

    /// Writes an object, which has a presence bitmap of its own.
    pub(crate) fn nested(
        &mut self,
        write: impl FnOnce(&mut Self) -> Result<(), Misfit>,
    ) -> Result<(), Fault> {
        let outer = self.bit;
        let written = write(self);
        (self.bit, self.culprit) = (outer, written.err().map(|misfit| misfit.field));
        written.map_err(|misfit| misfit.fault)
    }

    /// `None` once the payload has outgrown the buffer.
    pub(crate) fn last_byte(&mut self) -> Option<&mut u8> {
        self.out.get_mut(self.len.checked_sub(1)?)
    }

    pub(crate) fn put(&mut self, bytes: &[u8]) {
        if let Some(room) = self.out.get_mut(self.len..self.len + bytes.len()) {
            room.copy_from_slice(bytes);
        }
        self.len += bytes.len();
    }

    pub(crate) fn put_varint(&mut self, value: u64) {
        self.put(varint::encode(value).as_ref());
    }

    pub(crate) fn finish(mut self) -> Result<&'o [u8], Misfit> {
        self.end_group()?;
        (self.out.get(..self.kept)).ok_or(of_payload(Fault::NoRoom(self.kept)))
    }

    fn end_group(&mut self) -> Result<(), Misfit> {
        if core::mem::take(&mut self.must_keep_group) {
            if let Some(field) = self.missing {
                let fault = Fault::Missing;
                return Err(Misfit { field, fault });
            }
            self.kept = self.len;
        }
        Ok(())
    }
}

/// The mirror of [`Writer`].
#[derive(Debug)]
pub struct Reader<'a> {
    input: &'a [u8],
    presence: &'a [u8],
    bit: usize,
    /// The payload ended before the present group.
    pub(crate) has_ended: bool,
    culprit: Option<&'static str>,
    pub(crate) bits: BitCursor,
    /// The byte that `bits` is in.
    pub(crate) byte: u8,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(input: &'a [u8]) -> Self {
        Self {
            input,
            presence: &[],
            bit: 0,
            has_ended: false,
            culprit: None,
            bits: BitCursor::default(),
            byte: 0,
        }
    }

    pub fn first_group(&mut self, optional: usize) -> Result<&mut Self, Misfit> {
        self.presence = self.take(optional.div_ceil(8)).map_err(of_payload)?;
        self.bit = 0;
        match (self.presence.last(), optional % 8) {
            (Some(last), used @ 1..) if last >> used != 0 => Err(of_payload(Fault::SpareBit)),
            _ => Ok(self),
        }
    }

    pub fn later_group(&mut self, optional: usize) -> Result<&mut Self, Misfit> {
        self.has_ended = self.input.is_empty();
        self.first_group(if self.has_ended { 0 } else { optional })
    }

    pub fn required<K: Kind<'a>>(
        &mut self,
        field: &'static str,
        kind: K,
    ) -> Result<K::Value, Misfit> {
        kind.take(self).map_err(|fault| {
            let field = self.culprit.take().unwrap_or(field);
            Misfit { field, fault }
        })
    }

    pub fn appended<K: Kind<'a>>(
        &mut self,
        field: &'static str,
        kind: K,
    ) -> Result<Option<K::Value>, Misfit> {
        let is_present = !self.has_ended;
        is_present.then(|| self.required(field, kind)).transpose()
    }

    pub fn optional<K: Kind<'a>>(
        &mut self,
        field: &'static str,
        kind: K,
    ) -> Result<Option<K::Value>, Misfit> {
        let byte = self.presence.get(self.bit / 8);
        let is_present = byte.is_some_and(|byte| byte >> (self.bit % 8) & 1 == 1);
        self.bit += 1;
        is_present.then(|| self.required(field, kind)).transpose()
    }

    pub(crate) fn nested<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Misfit>,
    ) -> Result<T, Fault> {
        let outer = (self.presence, self.bit);
        let object = read(self);
        (self.presence, self.bit) = outer;
        self.culprit = object.as_ref().err().map(|misfit| misfit.field);
        object.map_err(|misfit| misfit.fault)
    }

    pub(crate) fn take(&mut self, len: usize) -> Result<&'a [u8], Fault> {
        self.input.split_off(..len).ok_or(Fault::Cut)
    }

    pub(crate) fn take_array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        self.take(N)?.try_into().map_err(|_| Fault::Cut)
    }

    pub(crate) fn take_varint(&mut self) -> Result<u64, Fault> {
        varint::read(&mut self.input).map_err(|error| match error {
            varint::Error::Truncated => Fault::Cut,
            error => Fault::Varint(error),
        })
    }

    /// A count of bytes or elements.
    pub(crate) fn take_len(&mut self, most: usize) -> Result<usize, Fault> {
        let len = usize::try_from(self.take_varint()?).ok();
        len.filter(|&len| len <= most).ok_or(Fault::TooLong)
    }
}
