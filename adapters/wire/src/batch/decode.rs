//! Expands a batch into its payloads. Only the gateway does this, so it may use the heap.

use alloc::vec::Vec;

use super::{Column, FULL_WIDTH, HAS_TAILS, KIND_SHIFT, MAX_EXPANDED, TOO_LARGE, width};
use crate::fields::{Reader, fault};
use crate::{Error, Publish, varint};

const COLUMNS: [Column; 4] = [Column::Unsigned, Column::Signed, Column::F32, Column::F64];
const CUT: Error = fault("batch", "is cut short, or has an invalid cell");

/// The payloads of one batch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Readings {
    /// Expands the publish of a [`Body::Batch`](crate::Body::Batch).
    pub fn decode(batch: &Publish) -> Result<Self, Error> {
        if batch.message == 0 {
            return Err(fault("batch", "needs a message id other than 0"));
        }
        let mut reader = Reader(batch.payload);
        let count = usize::from(reader.byte("batch's count")?);
        let shape = reader.byte("batch's column count")?;
        if count == 0 {
            return Err(fault("batch", "has no readings"));
        }
        let mut columns = (0..shape & !HAS_TAILS)
            .map(|_| Cells::read(&mut reader, count))
            .collect::<Result<Vec<_>, _>>()?;
        let mut readings = Self::default();
        let mut tail = &[][..];
        for row in 1..=count {
            for cells in &mut columns {
                if row > 1 {
                    cells.step();
                }
                cells.write(&mut readings.bytes)?;
            }
            if shape & HAS_TAILS != 0
                && let Some(len) = reader.varint("batch's tail")?.checked_sub(1)
            {
                let len = usize::try_from(len).map_err(|_| CUT)?;
                tail = reader.0.split_off(..len).ok_or(CUT)?;
            }
            if readings.bytes.len() + tail.len() + row * batch.topic.len() > MAX_EXPANDED {
                return Err(TOO_LARGE);
            }
            readings.bytes.extend_from_slice(tail);
            readings.ends.push(readings.bytes.len());
        }
        if columns.iter().any(|cells| cells.bits != 0) {
            return Err(fault("batch", "has a spare bit set"));
        }
        match reader.0.len() {
            0 => Ok(readings),
            left => Err(Error::Trailing(left)),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.ends.len()).map(|row| {
            let start = row.checked_sub(1).map_or(0, |above| self.ends[above]);
            &self.bytes[start..self.ends[row]]
        })
    }
}

/// One column, read from the top down.
struct Cells<'a> {
    column: Column,
    value: u64,
    base: u64,
    width: usize,
    packed: &'a [u8],
    /// Taken from `packed`, and not yet used.
    bits: u128,
    held: usize,
}

impl<'a> Cells<'a> {
    fn read(reader: &mut Reader<'a>, count: usize) -> Result<Self, Error> {
        let first = reader.byte("batch's column")?;
        let (column, width) = (
            COLUMNS[usize::from(first >> KIND_SHIFT)],
            width(first & FULL_WIDTH),
        );
        let packed_len = ((count - 1) * width).div_ceil(8);
        Ok(Self {
            column,
            value: column.take(&mut reader.0).ok_or(CUT)?,
            base: varint::unzigzag(reader.varint("batch's base")?) as u64,
            width,
            packed: reader.0.split_off(..packed_len).ok_or(CUT)?,
            bits: 0,
            held: 0,
        })
    }

    fn step(&mut self) {
        while self.held < self.width {
            let byte = self.packed.split_off_first().copied().unwrap_or_default();
            self.bits |= u128::from(byte) << self.held;
            self.held += 8;
        }
        let above_base = (self.bits & ((1 << self.width) - 1)) as u64;
        self.bits >>= self.width;
        self.held -= self.width;
        self.value = self.value.wrapping_add(self.base).wrapping_add(above_base);
    }

    fn write(&self, out: &mut Vec<u8>) -> Result<(), Error> {
        match self.column {
            Column::Unsigned => out.extend(varint::encode(self.value).as_ref()),
            Column::Signed => {
                out.extend(varint::encode(varint::zigzag(self.value as i64)).as_ref())
            }
            Column::F32 => out.extend(
                u32::try_from(self.value)
                    .map_err(|_| fault("batch", "has a value too large for four bytes"))?
                    .to_be_bytes(),
            ),
            Column::F64 => out.extend(self.value.to_be_bytes()),
        }
        Ok(())
    }
}
