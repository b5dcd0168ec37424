//! What generated code uses for a packed message: kinds that take a number of bits, and the calls
//! on a reader and a writer for the bits between values.

use crate::kind::{Bool, Bytes, Enum, Kind, Listed, Number, Scaled, Text, take_many};
use crate::payload::{Reader, Writer, of_payload};
use crate::{Fault, Misfit};

/// A kind whose values are numbers on the wire. A signed one is extended to 64 bits.
pub trait Scalar {
    type Value;

    fn number_of(&self, value: &Self::Value) -> Result<u64, Fault>;

    fn value_of(&self, number: u64) -> Result<Self::Value, Fault>;
}

macro_rules! integers {
    ($($type:ty),* => $wide:ty) => {$(
        impl Scalar for Number<$type> {
            type Value = $type;

            fn number_of(&self, value: &$type) -> Result<u64, Fault> {
                Ok(<$wide>::from(self.check(*value)?) as u64)
            }

            fn value_of(&self, number: u64) -> Result<$type, Fault> {
                self.check((number as $wide).try_into().map_err(|_| Fault::Range)?)
            }
        }
    )*};
}

integers!(u8, u16, u32, u64 => u64);
integers!(i8, i16, i32, i64 => i64);

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Scalar for Number<$type> {
            type Value = $type;

            fn number_of(&self, value: &$type) -> Result<u64, Fault> {
                Ok(self.check(*value)?.to_bits().into())
            }

            fn value_of(&self, number: u64) -> Result<$type, Fault> {
                self.check(<$type>::from_bits(number as _))
            }
        }
    )*};
}

floats!(f32, f64);

impl Scalar for Bool {
    type Value = bool;

    fn number_of(&self, value: &bool) -> Result<u64, Fault> {
        Ok((*value).into())
    }

    fn value_of(&self, number: u64) -> Result<bool, Fault> {
        Ok(Number(0, 1).check(number)? == 1)
    }
}

impl<E: Listed> Scalar for Enum<E> {
    type Value = E;

    fn number_of(&self, value: &E) -> Result<u64, Fault> {
        Ok(value.number())
    }

    fn value_of(&self, number: u64) -> Result<E, Fault> {
        E::from_number(number).ok_or(Fault::Unlisted)
    }
}

/// An integer in real units: `(wire × units + offset) / per`. It is exact as [`Scaled`] is.
#[derive(Clone, Copy, Debug)]
pub struct Real<T> {
    pub scaled: Scaled<T>,
    pub offset: f64,
}

impl<T> Scalar for Real<T>
where
    Number<T>: Scalar<Value = T>,
    T: TryFrom<i64> + TryInto<i64>,
{
    type Value = f64;

    fn number_of(&self, value: &f64) -> Result<u64, Fault> {
        let Scaled { wire, units, per } = &self.scaled;
        if value.is_nan() {
            return Err(Fault::Range);
        }
        let steps = (value * per - self.offset) / units;
        let below = (steps as i64).saturating_sub((steps < 0.0).into());
        // A value that lies halfway goes away from zero.
        let halfway = ((below as f64 + 0.5) * units + self.offset) / per;
        let is_above = *value > halfway || *value == halfway && *value >= 0.0;
        let nearest = T::try_from(below.saturating_add(is_above.into()));
        wire.number_of(&nearest.map_err(|_| Fault::Range)?)
    }

    fn value_of(&self, number: u64) -> Result<f64, Fault> {
        let Scaled { wire, units, per } = &self.scaled;
        let wire: i64 = (wire.value_of(number)?.try_into()).map_err(|_| Fault::Range)?;
        Ok((wire as f64 * units + self.offset) / per)
    }
}

/// A scalar in this many bits.
#[derive(Clone, Copy, Debug)]
pub struct Bits<K> {
    kind: K,
    bits: u8,
    /// The number that all zeros stand for.
    origin: u64,
    /// The highest bit of a number in two's complement, or else 0.
    sign: u64,
    swapped: bool,
    absent: Option<u64>,
}

impl<K: Scalar> Bits<K> {
    pub fn new(kind: K, bits: u8) -> Self {
        Self {
            kind,
            bits,
            origin: 0,
            sign: 0,
            swapped: false,
            absent: None,
        }
    }

    /// The bits hold the steps above this least value.
    pub fn above(self, origin: u64) -> Self {
        Self { origin, ..self }
    }

    /// The bits hold two's complement.
    pub fn signed(self) -> Self {
        let sign = 1 << (self.bits - 1);
        Self { sign, ..self }
    }

    /// The bytes are in the opposite order to the one that the bit order implies.
    pub fn swapped(self) -> Self {
        let swapped = true;
        Self { swapped, ..self }
    }

    /// These bits stand for no value.
    pub fn absent(self, bits: u64) -> Self {
        let absent = Some(bits);
        Self { absent, ..self }
    }

    fn swap(&self, number: u64) -> u64 {
        match self.swapped {
            true => number.swap_bytes() >> (64 - self.bits),
            false => number,
        }
    }

    fn take_present(&self, input: &mut Reader<'_>) -> Result<Option<K::Value>, Fault> {
        let bits = self.swap(input.take_bits(self.bits.into())?);
        let number = ((bits ^ self.sign).wrapping_sub(self.sign)).wrapping_add(self.origin);
        ((self.absent != Some(bits)).then(|| self.kind.value_of(number))).transpose()
    }
}

impl<K: Scalar> Kind<'_> for Bits<K> {
    type Value = K::Value;

    fn put(&self, value: &K::Value, out: &mut Writer<'_>) -> Result<(), Fault> {
        let number = self.kind.number_of(value)?.wrapping_sub(self.origin);
        let bits = number.wrapping_add(self.sign) ^ self.sign;
        if bits >> (self.bits - 1) > 1 || self.absent == Some(bits) {
            return Err(Fault::Range);
        }
        out.put_bits(self.swap(bits), self.bits.into());
        Ok(())
    }

    fn take(&self, input: &mut Reader<'_>) -> Result<K::Value, Fault> {
        self.take_present(input)?.ok_or(Fault::Range)
    }
}

/// The fewest bits that hold a length of up to `most`.
fn bits_for(most: usize) -> u16 {
    (usize::BITS - most.leading_zeros()) as u16
}

/// A string or bytes: the length in bits, and the contents from the start of the next byte.
#[derive(Clone, Copy, Debug)]
pub struct Run<K>(pub K);

impl<'a> Kind<'a> for Run<Bytes> {
    type Value = &'a [u8];

    fn put(&self, value: &&[u8], out: &mut Writer<'_>) -> Result<(), Fault> {
        let Bytes(most) = self.0;
        if value.len() > most {
            return Err(Fault::TooLong);
        }
        out.put_bits(value.len() as u64, bits_for(most));
        out.bits.used = 0;
        out.put(value);
        Ok(())
    }

    fn take(&self, input: &mut Reader<'a>) -> Result<&'a [u8], Fault> {
        let len = input.take_count(self.0.0)?;
        input.take_padding()?;
        input.take(len)
    }
}

impl<'a> Kind<'a> for Run<Text> {
    type Value = &'a str;

    fn put(&self, value: &&str, out: &mut Writer<'_>) -> Result<(), Fault> {
        Run(Bytes(self.0.0)).put(&value.as_bytes(), out)
    }

    fn take(&self, input: &mut Reader<'a>) -> Result<&'a str, Fault> {
        str::from_utf8(Run(Bytes(self.0.0)).take(input)?).map_err(|_| Fault::Utf8)
    }
}

/// Up to `N` values, behind their count in bits.
#[derive(Clone, Copy, Debug)]
pub struct Counted<K, const N: usize>(pub K);

impl<'a, K: Kind<'a>, const N: usize> Kind<'a> for Counted<K, N> {
    type Value = heapless::Vec<K::Value, N>;

    fn put(&self, values: &Self::Value, out: &mut Writer<'_>) -> Result<(), Fault> {
        out.put_bits(values.len() as u64, bits_for(N));
        values.iter().try_for_each(|value| self.0.put(value, out))
    }

    fn take(&self, input: &mut Reader<'a>) -> Result<Self::Value, Fault> {
        let count = input.take_count(N)?;
        take_many(&self.0, count, input)
    }
}

impl Writer<'_> {
    /// Bits are to fill each byte from the lowest up.
    pub fn lsb_first(&mut self) -> Result<&mut Self, Misfit> {
        self.bits.is_lsb_first = true;
        Ok(self)
    }

    pub fn skip(&mut self, bits: u16) -> Result<&mut Self, Misfit> {
        self.constant(0, bits)
    }

    pub fn constant(&mut self, number: u64, bits: u16) -> Result<&mut Self, Misfit> {
        self.put_bits(number, bits);
        Ok(self)
    }

    /// Ends a group's last byte.
    pub fn pad(&mut self) -> Result<&mut Self, Misfit> {
        self.bits.used = 0;
        Ok(self)
    }

    /// An optional field with a presence bit.
    pub fn flagged<'a, K: Kind<'a>>(
        &mut self,
        field: &'static str,
        kind: K,
        value: &Option<K::Value>,
    ) -> Result<(), Misfit> {
        self.put_bits(value.is_some().into(), 1);
        (value.as_ref()).map_or(Ok(()), |value| self.required(field, kind, value))
    }

    /// An optional field with an `absent` value.
    pub fn nullable<K: Scalar>(
        &mut self,
        field: &'static str,
        kind: Bits<K>,
        value: &Option<K::Value>,
    ) -> Result<(), Misfit> {
        let Some(value) = value else {
            self.put_bits(kind.swap(kind.absent.unwrap_or(0)), kind.bits.into());
            return Ok(());
        };
        self.required(field, kind, value)
    }

    fn put_bits(&mut self, number: u64, bits: u16) {
        for place in 0..bits {
            if self.bits.used == 0 {
                self.put(&[0]);
            }
            let is_set = number.unbounded_shr(self.bits.bit_at(place, bits).into()) & 1 == 1;
            let mask = self.bits.next_mask();
            if let Some(byte) = self.last_byte().filter(|_| is_set) {
                *byte |= mask;
            }
        }
    }
}

/// The mirror of those calls. Each passes over a group that the payload does not reach.
impl<'a> Reader<'a> {
    pub fn lsb_first(&mut self) -> Result<&mut Self, Misfit> {
        self.bits.is_lsb_first = true;
        Ok(self)
    }

    pub fn skip(&mut self, bits: u16) -> Result<&mut Self, Misfit> {
        if !self.has_ended {
            self.take_bits(bits).map_err(of_payload)?;
        }
        Ok(self)
    }

    pub fn constant(&mut self, number: u64, bits: u16) -> Result<&mut Self, Misfit> {
        match self.has_ended || self.take_bits(bits).map_err(of_payload)? == number {
            true => Ok(self),
            false => Err(of_payload(Fault::Constant)),
        }
    }

    pub fn pad(&mut self) -> Result<&mut Self, Misfit> {
        self.take_padding().map_err(of_payload)?;
        Ok(self)
    }

    pub fn flagged<K: Kind<'a>>(
        &mut self,
        field: &'static str,
        kind: K,
    ) -> Result<Option<K::Value>, Misfit> {
        let is_present =
            !self.has_ended && self.take_bits(1).map_err(|fault| Misfit { field, fault })? == 1;
        is_present.then(|| self.required(field, kind)).transpose()
    }

    pub fn nullable<K: Scalar>(
        &mut self,
        field: &'static str,
        kind: Bits<K>,
    ) -> Result<Option<K::Value>, Misfit> {
        match self.has_ended {
            true => Ok(None),
            false => (kind.take_present(self)).map_err(|fault| Misfit { field, fault }),
        }
    }

    /// Bits beyond the 64th are dropped.
    fn take_bits(&mut self, bits: u16) -> Result<u64, Fault> {
        let mut number = 0;
        for place in 0..bits {
            if self.bits.used == 0 {
                [self.byte] = self.take_array()?;
            }
            let is_set = self.byte & self.bits.next_mask() != 0;
            number |= u64::from(is_set).unbounded_shl(self.bits.bit_at(place, bits).into());
        }
        Ok(number)
    }

    fn take_padding(&mut self) -> Result<(), Fault> {
        match self.take_bits((8 - self.bits.used) % 8)? {
            0 => Ok(()),
            _ => Err(Fault::SpareBit),
        }
    }

    fn take_count(&mut self, most: usize) -> Result<usize, Fault> {
        let count = self.take_bits(bits_for(most))? as usize;
        (count <= most).then_some(count).ok_or(Fault::TooLong)
    }
}
