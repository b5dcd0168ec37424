//! Many payloads of one message, as columns of steps packed in bits. Writing needs no heap.
//!
//! ```
//! use pith_wire::batch::{self, Column};
//!
//! let readings = [&[100, 1][..], &[102, 1], &[104, 1], &[106, 1]];
//! let mut out = [0; 16];
//! let len = batch::encode(&[Column::Unsigned; 2], readings.into_iter(), &mut out)?;
//! assert_eq!(out[..len], [4, 2, 0, 100, 4, 0, 1, 0]);
//! # Ok::<(), pith_wire::Error>(())
//! ```

#[cfg(feature = "alloc")]
mod decode;

#[cfg(feature = "alloc")]
pub use decode::Readings;

use crate::fields::fault;
use crate::{Error, varint};

/// The most readings in a batch.
pub const MAX_READINGS: usize = 255;
/// The most that a batch expands to: its payloads, with the topic counted once for each.
pub const MAX_EXPANDED: usize = 32_000;
pub const MAX_COLUMNS: usize = 127;

const HAS_TAILS: u8 = 0x80;
const KIND_SHIFT: u8 = 6;
/// Stands for a width of 64 bits.
const FULL_WIDTH: u8 = 63;
const TOO_LARGE: Error = fault("batch", "expands past 32000 bytes");

/// How a column's cells are spelled in a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    /// A varint.
    Unsigned = 0,
    /// A zigzag varint.
    Signed = 1,
    F32 = 2,
    F64 = 3,
}

impl Column {
    /// Takes a cell off the front of `input`, and returns its value.
    fn take(self, input: &mut &[u8]) -> Option<u64> {
        let mut fixed = |len| {
            let bytes = input.split_off(..len)?;
            Some((bytes.iter()).fold(0, |value, &byte| value << 8 | u64::from(byte)))
        };
        match self {
            Self::F32 => fixed(4),
            Self::F64 => fixed(8),
            Self::Unsigned => varint::read(input).ok(),
            Self::Signed => Some(varint::unzigzag(varint::read(input).ok()?) as u64),
        }
    }
}

/// Writes a batch of `readings` at the start of `out`, and returns its length. Any `layout`
/// is lossless; the message's own makes the batch small.
pub fn encode<'a>(
    layout: &[Column],
    readings: impl Iterator<Item = &'a [u8]> + Clone,
    out: &mut [u8],
) -> Result<usize, Error> {
    let count = readings.clone().count();
    if !(1..=MAX_READINGS).contains(&count) {
        return Err(fault("batch", "must hold 1 to 255 readings"));
    }
    if readings.clone().map(<[u8]>::len).sum::<usize>() > MAX_EXPANDED {
        return Err(TOO_LARGE);
    }
    let mut cursors = [0u16; MAX_READINGS];
    let mut out = Output { out, len: 0 };
    out.put(&[count as u8, 0]);
    let mut columns = 0;
    for &column in layout.iter().take(MAX_COLUMNS) {
        let Some((base, spread)) = measure(column, unread(readings.clone(), &cursors)) else {
            break;
        };
        let code = ((u64::BITS - spread.leading_zeros()) as u8).min(FULL_WIDTH);
        out.put(&[(column as u8) << KIND_SHIFT | code]);
        let (mut above, mut bits, mut held) = (None, 0u128, 0);
        for (reading, cursor) in readings.clone().zip(&mut cursors) {
            let start = &reading[usize::from(*cursor)..];
            let mut rest = start;
            let value = column.take(&mut rest).unwrap_or_default();
            let cell = &start[..start.len() - rest.len()];
            *cursor += cell.len() as u16;
            let Some(above) = above.replace(value) else {
                out.put(cell);
                out.put(varint::encode(varint::zigzag(base)).as_ref());
                continue;
            };
            bits |= u128::from(value.wrapping_sub(above).wrapping_sub(base as u64)) << held;
            held += width(code);
            let whole = held / 8;
            out.put(&bits.to_le_bytes()[..whole]);
            bits >>= 8 * whole;
            held %= 8;
        }
        out.put(&[bits as u8][..usize::from(held > 0)]);
        columns += 1;
    }
    let tails = unread(readings, &cursors);
    if tails.clone().any(|tail| !tail.is_empty()) {
        columns |= HAS_TAILS;
        let mut before = &[][..];
        for tail in tails {
            if tail == core::mem::replace(&mut before, tail) {
                out.put(&[0]);
            } else {
                out.put(varint::encode(tail.len() as u64 + 1).as_ref());
                out.put(tail);
            }
        }
    }
    let (len, limit) = (out.len, out.out.len());
    let batch = (out.out.get_mut(..len)).ok_or(Error::TooLong { len, limit })?;
    batch[1] = columns;
    Ok(len)
}

fn unread<'a>(
    readings: impl Iterator<Item = &'a [u8]> + Clone,
    cursors: &[u16],
) -> impl Iterator<Item = &'a [u8]> + Clone {
    (readings.zip(cursors)).map(|(reading, &cursor)| &reading[cursor.into()..])
}

/// The least step, and how far the greatest lies above it. `None` if a row has no such cell.
fn measure<'a>(column: Column, mut rows: impl Iterator<Item = &'a [u8]>) -> Option<(i64, u64)> {
    let mut above = column.take(&mut rows.next()?)?;
    let mut range = None;
    for mut row in rows {
        let value = column.take(&mut row)?;
        let step = value.wrapping_sub(core::mem::replace(&mut above, value)) as i64;
        let (least, greatest) = range.unwrap_or((step, step));
        range = Some((step.min(least), step.max(greatest)));
    }
    let (least, greatest) = range.unwrap_or_default();
    Some((least, greatest.abs_diff(least)))
}

fn width(code: u8) -> usize {
    usize::from(code + u8::from(code == FULL_WIDTH))
}

/// Goes on counting past the end, so that the error can say how much was needed.
struct Output<'a> {
    out: &'a mut [u8],
    len: usize,
}

impl Output<'_> {
    fn put(&mut self, bytes: &[u8]) {
        if let Some(room) = self.out.get_mut(self.len..self.len + bytes.len()) {
            room.copy_from_slice(bytes);
        }
        self.len += bytes.len();
    }
}
