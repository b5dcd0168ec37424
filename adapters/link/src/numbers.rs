//! A sender's sequence numbers. They wrap, so a number rests before it is used again, until no late
//! copy or answer can still carry it.

use crate::Millis;

/// How long the number of an answered publish rests, on a link that can reorder.
const REST_S: u32 = 120;
const BLOCKS: usize = 8;
const BLOCK_SIZE: u16 = (0x1_0000 / BLOCKS) as u16;

/// The counter, and which of its numbers a late copy or answer could still be carrying.
/// That is kept for blocks of numbers, so that it takes a few words.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Numbers {
    /// The sequence number is the low half of this counter. Only sealed frames use all of it.
    next: u32,
    rests_until_s: [u32; BLOCKS],
    /// Until when the current block rests, as of the moment that the counter entered it.
    current_rests_until_s: u32,
}

impl Numbers {
    pub fn starting_at(next: u32) -> Self {
        Self {
            next,
            rests_until_s: [0; BLOCKS],
            current_rests_until_s: 0,
        }
    }

    pub fn peek(&self) -> u16 {
        self.next as u16
    }

    pub fn counter(&self) -> u32 {
        self.next
    }

    /// The latest counter, up to the next, whose low half is `seq`.
    pub fn widen(&self, seq: u16) -> u32 {
        self.next.wrapping_sub(self.peek().wrapping_sub(seq).into())
    }

    pub fn take(&mut self) -> u16 {
        let seq = self.peek();
        self.next = self.next.wrapping_add(1);
        if self.peek().is_multiple_of(BLOCK_SIZE) {
            self.current_rests_until_s = self.rests_until_s[block(self.peek())];
        }
        seq
    }

    pub fn answered(&mut self, seq: u16, now: Millis) {
        let now_s = u32::try_from(now.div_ceil(1000)).unwrap_or(u32::MAX);
        self.rests_until_s[block(seq)] = now_s.saturating_add(REST_S);
    }

    /// From when the next number may go on a QoS 1 or 2 publish.
    pub fn free_at(&self) -> Millis {
        Millis::from(self.current_rests_until_s) * 1000
    }
}

fn block(seq: u16) -> usize {
    usize::from(seq / BLOCK_SIZE)
}
