//! The parts of a payload, which decoding shows to a caller that explains it.

use std::ops::Range;

use crate::{Field, Filler, Item};

/// What a run of a payload's bits is.
#[derive(Clone, Copy, Debug)]
pub enum Part<'a> {
    /// The presence bitmap of these fields.
    Bitmap(&'a [Field]),
    /// The presence bit of a field in a packed message.
    Presence(&'a Field, bool),
    /// The length of an array.
    Count(&'a Field, usize),
    /// A value, with its place if it is in an array. It is null for an `absent` value.
    Value(&'a Field, Option<usize>, Item<'a>),
    /// The parts up to the matching [`Part::Leave`] belong to this object. Neither has any bits.
    Enter(&'a Field, Option<usize>),
    Leave,
    Filler(Filler),
    /// The zeros that end a byte.
    Padding,
}

/// Is shown each part of a payload, and the bits that it takes.
pub(crate) trait Visit: FnMut(Part<'_>, Range<usize>) {}

impl<F: FnMut(Part<'_>, Range<usize>)> Visit for F {}
