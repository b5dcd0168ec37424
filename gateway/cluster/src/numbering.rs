//! The cluster's format, and how a sequence of the log's stream gives an offset.
//!
//! A record has room for the offsets of a whole run. Migrated messages keep the offsets that they
//! had, one to a sequence, so that no position that anyone has stored changes its meaning.

use pith_store::{Key, Offset, Run, Space};

pub const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Numbering {
    #[prost(uint32, tag = "1")]
    pub format: u32,
    #[prost(bool, tag = "2")]
    pub is_migrating: bool,
    /// Stretches of migrated messages with consecutive offsets.
    #[prost(message, repeated, tag = "3")]
    pub migrated: Vec<Start>,
    /// Where the cluster's own records begin.
    #[prost(message, required, tag = "4")]
    pub own: Start,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Start {
    #[prost(uint64, tag = "1")]
    pub sequence: u64,
    #[prost(uint64, tag = "2")]
    pub offset: Offset,
}

const STRIDE: u64 = Run::MOST_MESSAGES as u64;

impl Numbering {
    pub fn key() -> Key {
        Space::Settings.key("numbering")
    }

    pub fn new() -> Self {
        Self {
            format: FORMAT,
            own: Start {
                sequence: 1,
                offset: 0,
            },
            ..Self::default()
        }
    }

    pub fn offset(&self, sequence: u64) -> Offset {
        if let Some(past) = sequence.checked_sub(self.own.sequence) {
            return self.own.offset + past * STRIDE;
        }
        let start = (self.migrated.iter()).rfind(|start| start.sequence <= sequence);
        start.map_or(0, |start| start.offset + sequence - start.sequence)
    }

    /// The sequence of the record that holds `offset`, or of a record just before or after it.
    pub fn sequence(&self, offset: Offset) -> u64 {
        if let Some(past) = offset.checked_sub(self.own.offset) {
            return self.own.sequence + past / STRIDE;
        }
        let at = (self.migrated).partition_point(|start| start.offset <= offset);
        let next = self.migrated.get(at).unwrap_or(&self.own).sequence;
        let start = self.migrated[..at].last();
        start.map_or(next, |start| {
            next.min(start.sequence + offset - start.offset)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrated_offsets_stay_and_the_cluster_goes_on_from_them() {
        let start = |sequence, offset| Start { sequence, offset };
        let numbering = Numbering {
            migrated: vec![start(1, 100), start(3, 110)],
            own: start(4, 120),
            ..Numbering::new()
        };
        let offsets = [1, 2, 3, 4, 5].map(|sequence| numbering.offset(sequence));
        assert_eq!(offsets, [100, 101, 110, 120, 376]);
        let sequences = [0, 100, 101, 105, 110, 111, 120, 375, 376];
        let sequences = sequences.map(|offset| numbering.sequence(offset));
        assert_eq!(sequences, [1, 1, 2, 3, 3, 4, 4, 4, 5]);
    }
}
