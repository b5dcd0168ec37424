//! The types of fields, each with its rules. Generated code names one for each field.

use core::marker::PhantomData;

use pith_wire::varint::{unzigzag, zigzag};

use crate::payload::{Reader, Writer};
use crate::{Fault, Misfit};

/// How a value is checked and spelled.
pub trait Kind<'a> {
    type Value;

    fn put(&self, value: &Self::Value, out: &mut Writer<'_>) -> Result<(), Fault>;

    fn take(&self, input: &mut Reader<'a>) -> Result<Self::Value, Fault>;
}

/// An integer, a time or a float, from the first bound to the second. NaN is within any bounds.
#[derive(Clone, Copy, Debug)]
pub struct Number<T>(pub T, pub T);

impl<T: Copy + PartialOrd> Number<T> {
    pub(crate) fn check(&self, value: T) -> Result<T, Fault> {
        match value < self.0 || value > self.1 {
            true => Err(Fault::Range),
            false => Ok(value),
        }
    }
}

macro_rules! integers {
    ($($type:ty),* => $to_wire:path, $from_wire:path) => {$(
        impl Kind<'_> for Number<$type> {
            type Value = $type;

            fn put(&self, value: &$type, out: &mut Writer<'_>) -> Result<(), Fault> {
                out.put_varint($to_wire(self.check(*value)?.into()));
                Ok(())
            }

            fn take(&self, input: &mut Reader<'_>) -> Result<$type, Fault> {
                let wide = $from_wire(input.take_varint()?);
                self.check(wide.try_into().map_err(|_| Fault::Range)?)
            }
        }
    )*};
}

integers!(u8, u16, u32, u64 => core::convert::identity, core::convert::identity);
integers!(i8, i16, i32, i64 => zigzag, unzigzag);

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Kind<'_> for Number<$type> {
            type Value = $type;

            fn put(&self, value: &$type, out: &mut Writer<'_>) -> Result<(), Fault> {
                out.put(&self.check(*value)?.to_be_bytes());
                Ok(())
            }

            fn take(&self, input: &mut Reader<'_>) -> Result<$type, Fault> {
                self.check(<$type>::from_be_bytes(input.take_array()?))
            }
        }
    )*};
}

floats!(f32, f64);

/// An integer in real units, whose step is `units / per`.
///
/// Exact while `per` is at most 10²² and each wire value times `units` is below 10¹⁴: every
/// step, and every point halfway between two, then has an `f64` of its own.
#[derive(Clone, Copy, Debug)]
pub struct Scaled<T> {
    pub wire: Number<T>,
    pub units: f64,
    pub per: f64,
}

impl<'a, T> Kind<'a> for Scaled<T>
where
    Number<T>: Kind<'a, Value = T>,
    T: TryFrom<i64> + TryInto<i64>,
{
    type Value = f64;

    fn put(&self, value: &f64, out: &mut Writer<'_>) -> Result<(), Fault> {
        if value.is_nan() {
            return Err(Fault::Range);
        }
        // Comparing with the halfway point rounds 1.005 up, as the decimal that it stands for.
        let below = (value.abs() * self.per / self.units) as i64;
        let halfway = (below as f64 + 0.5) * self.units / self.per;
        let steps = below.saturating_add((value.abs() >= halfway).into());
        let wire = T::try_from(if *value < 0.0 { -steps } else { steps });
        self.wire.put(&wire.map_err(|_| Fault::Range)?, out)
    }

    fn take(&self, input: &mut Reader<'a>) -> Result<f64, Fault> {
        let wire: i64 = (self.wire.take(input)?.try_into()).map_err(|_| Fault::Range)?;
        Ok(wire as f64 * self.units / self.per)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Bool;

impl Kind<'_> for Bool {
    type Value = bool;

    fn put(&self, value: &bool, out: &mut Writer<'_>) -> Result<(), Fault> {
        out.put(&[u8::from(*value)]);
        Ok(())
    }

    fn take(&self, input: &mut Reader<'_>) -> Result<bool, Fault> {
        let [byte] = input.take_array()?;
        Ok(Number(0, 1).check(byte)? == 1)
    }
}

/// A generated enum.
pub trait Listed: Copy {
    fn number(self) -> u64;

    /// `None` if the enum is closed, and does not list the number.
    fn from_number(number: u64) -> Option<Self>;
}

#[derive(Clone, Copy, Debug)]
pub struct Enum<E>(PhantomData<E>);

impl<E> Enum<E> {
    pub const KIND: Self = Self(PhantomData);
}

impl<E: Listed> Kind<'_> for Enum<E> {
    type Value = E;

    fn put(&self, value: &E, out: &mut Writer<'_>) -> Result<(), Fault> {
        out.put_varint(value.number());
        Ok(())
    }

    fn take(&self, input: &mut Reader<'_>) -> Result<E, Fault> {
        E::from_number(input.take_varint()?).ok_or(Fault::Unlisted)
    }
}

/// The struct of an object inside a message.
pub trait Fields<'a>: Sized {
    fn write(&self, out: &mut Writer<'_>) -> Result<(), Misfit>;

    fn read(input: &mut Reader<'a>) -> Result<Self, Misfit>;
}

#[derive(Clone, Copy, Debug)]
pub struct Object<T>(PhantomData<T>);

impl<T> Object<T> {
    pub const KIND: Self = Self(PhantomData);
}

impl<'a, T: Fields<'a>> Kind<'a> for Object<T> {
    type Value = T;

    fn put(&self, value: &T, out: &mut Writer<'_>) -> Result<(), Fault> {
        out.nested(|out| value.write(out))
    }

    fn take(&self, input: &mut Reader<'a>) -> Result<T, Fault> {
        input.nested(T::read)
    }
}

/// At most this many bytes.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub usize);

impl<'a> Kind<'a> for Bytes {
    type Value = &'a [u8];

    fn put(&self, value: &&[u8], out: &mut Writer<'_>) -> Result<(), Fault> {
        if value.len() > self.0 {
            return Err(Fault::TooLong);
        }
        out.put_varint(value.len() as u64);
        out.put(value);
        Ok(())
    }

    fn take(&self, input: &mut Reader<'a>) -> Result<&'a [u8], Fault> {
        let len = input.take_len(self.0)?;
        input.take(len)
    }
}

/// At most this many bytes of UTF-8.
#[derive(Clone, Copy, Debug)]
pub struct Text(pub usize);

impl<'a> Kind<'a> for Text {
    type Value = &'a str;

    fn put(&self, value: &&str, out: &mut Writer<'_>) -> Result<(), Fault> {
        Bytes(self.0).put(&value.as_bytes(), out)
    }

    fn take(&self, input: &mut Reader<'a>) -> Result<&'a str, Fault> {
        str::from_utf8(Bytes(self.0).take(input)?).map_err(|_| Fault::Utf8)
    }
}

/// Exactly `N` values.
#[derive(Clone, Copy, Debug)]
pub struct Fixed<K, const N: usize>(pub K);

impl<'a, K: Kind<'a>, const N: usize> Kind<'a> for Fixed<K, N> {
    type Value = [K::Value; N];

    fn put(&self, values: &Self::Value, out: &mut Writer<'_>) -> Result<(), Fault> {
        values.iter().try_for_each(|value| self.0.put(value, out))
    }

    fn take(&self, input: &mut Reader<'a>) -> Result<Self::Value, Fault> {
        let values = take_many::<K, N>(&self.0, N, input)?;
        values.into_array().map_err(|_| Fault::Cut)
    }
}

/// Up to `N` values.
#[derive(Clone, Copy, Debug)]
pub struct Bounded<K, const N: usize>(pub K);

impl<'a, K: Kind<'a>, const N: usize> Kind<'a> for Bounded<K, N> {
    type Value = heapless::Vec<K::Value, N>;

    fn put(&self, values: &Self::Value, out: &mut Writer<'_>) -> Result<(), Fault> {
        out.put_varint(values.len() as u64);
        values.iter().try_for_each(|value| self.0.put(value, out))
    }

    fn take(&self, input: &mut Reader<'a>) -> Result<Self::Value, Fault> {
        let count = input.take_len(N)?;
        take_many(&self.0, count, input)
    }
}

pub(crate) fn take_many<'a, K: Kind<'a>, const N: usize>(
    kind: &K,
    count: usize,
    input: &mut Reader<'a>,
) -> Result<heapless::Vec<K::Value, N>, Fault> {
    let mut values = heapless::Vec::new();
    for _ in 0..count {
        values.push(kind.take(input)?).map_err(|_| Fault::TooLong)?;
    }
    Ok(values)
}
