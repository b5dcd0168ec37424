//! Reads and writes numbers of any width, for packed payloads.

use crate::BitOrder;
use crate::packing::mask;

pub(crate) struct BitReader<'a> {
    bytes: &'a [u8],
    order: BitOrder,
    /// In bits.
    pub position: usize,
}

impl<'a> BitReader<'a> {
    pub fn new(bytes: &'a [u8], order: BitOrder) -> Self {
        Self {
            bytes,
            order,
            position: 0,
        }
    }

    /// How many bits are unread.
    pub fn left(&self) -> usize {
        self.bytes.len() * 8 - self.position
    }

    /// The bits up to the start of the next byte.
    pub fn padding(&self) -> usize {
        self.left() % 8
    }

    pub fn skip(&mut self, bits: usize) -> Option<()> {
        (bits <= self.left()).then(|| self.position += bits)
    }

    /// Takes up to 64 bits.
    pub fn take(&mut self, bits: usize) -> Option<u64> {
        let start = self.position;
        self.skip(bits)?;
        let bytes = self.bytes[start / 8..self.position.div_ceil(8)].iter();
        let append = |number: u128, byte: &u8| number << 8 | u128::from(*byte);
        let number = match self.order {
            BitOrder::Msb => bytes.fold(0, append) >> self.padding(),
            BitOrder::Lsb => bytes.rfold(0, append) >> (start % 8),
        };
        Some(number as u64 & mask(bits))
    }

    /// The reader must be at the start of a byte.
    pub fn take_bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        let start = self.position / 8;
        self.skip(len * 8)?;
        Some(&self.bytes[start..start + len])
    }
}

pub(crate) struct BitWriter<'a> {
    out: &'a mut Vec<u8>,
    order: BitOrder,
    /// The bits of the last byte that are still free.
    free: usize,
}

impl<'a> BitWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>, order: BitOrder) -> Self {
        Self {
            out,
            order,
            free: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.out.len()
    }

    /// Appends the lowest `bits` of `number`. Those above the 64th are zeros.
    pub fn put(&mut self, number: u64, bits: usize) {
        let mut done = 0;
        while done < bits {
            if self.free == 0 {
                self.out.push(0);
                self.free = 8;
            }
            let step = self.free.min(bits - done);
            let (from, to) = match self.order {
                BitOrder::Msb => (bits - done - step, self.free - step),
                BitOrder::Lsb => (done, 8 - self.free),
            };
            let piece = number.unbounded_shr(from as u32) & mask(step);
            let last = self.out.len() - 1;
            self.out[last] |= (piece as u8) << to;
            self.free -= step;
            done += step;
        }
    }

    /// Leaves the rest of the last byte zero.
    pub fn pad(&mut self) {
        self.free = 0;
    }

    /// Pads, and appends whole bytes.
    pub fn put_bytes(&mut self, bytes: &[u8]) {
        self.pad();
        self.out.extend_from_slice(bytes);
    }
}
