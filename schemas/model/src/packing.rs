//! Where the values of a packed message lie, to the bit. The compiler works this out from the
//! schema, and the codec and the code generators follow it.

/// How bits fill a byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BitOrder {
    /// From the highest bit down, and a number's highest bit first.
    #[default]
    Msb,
    /// From the lowest bit up, and a number's lowest bit first.
    Lsb,
}

impl BitOrder {
    pub fn name(self) -> &'static str {
        match self {
            Self::Msb => "msb",
            Self::Lsb => "lsb",
        }
    }

    /// The `endian` of a number of several bytes. Each bit order implies one, and a swapped
    /// number has the other.
    pub fn endian(self, swapped: bool) -> &'static str {
        match (self == Self::Lsb) != swapped {
            true => "little",
            false => "big",
        }
    }
}

/// How a packed message holds one value of a field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Packing {
    /// Of the value, or of the length of a string or bytes. An object has none of its own.
    pub bits: u8,
    /// An integer is held as its steps above `min`.
    pub from_min: bool,
    /// The bytes are in the opposite order to the one that the bit order implies.
    pub swapped: bool,
    /// The bits that stand for null, in the place of a presence bit.
    pub absent: Option<u64>,
}

impl Packing {
    /// The number that has all of the value's bits set.
    pub fn mask(self) -> u64 {
        mask(self.bits.into())
    }
}

/// Bits of a packed message that belong to no field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filler {
    pub bits: u16,
    /// What `const` bits must hold. `None` for `skip`.
    pub constant: Option<u64>,
    /// As [`Packing::swapped`].
    pub swapped: bool,
}

impl Filler {
    /// The constant as the bit order alone would read it.
    pub fn pattern(self) -> Option<u64> {
        Some(swap(self.constant?, self.bits.into(), self.swapped))
    }
}

/// The fewest bits that hold `number`, and at least one.
pub fn bits_for(number: u64) -> u8 {
    number.max(1).ilog2() as u8 + 1
}

pub(crate) fn mask(bits: usize) -> u64 {
    ((1u128 << bits.min(64)) - 1) as u64
}

/// Reverses the bytes of a number of whole bytes, if `swapped`.
pub(crate) fn swap(number: u64, bits: usize, swapped: bool) -> u64 {
    match swapped {
        true => number.swap_bytes() >> (64 - bits),
        false => number,
    }
}

pub(crate) fn sign_extend(number: u64, bits: u8) -> i64 {
    ((number << (64 - bits)) as i64) >> (64 - bits)
}
