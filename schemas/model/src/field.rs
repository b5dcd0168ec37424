//! What one field of a message may hold.

use crate::packing::sign_extend;
use crate::{Offset, Packing, Record, Scale, Value, bits_for};

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    /// Another key, or column, under which the field may come in. It need not be an identifier.
    pub alias: Option<String>,
    pub description: String,
    /// Empty when the field has none.
    pub unit: String,
    /// What Home Assistant is to take it for. Each is empty when left to the unit and the name.
    pub device_class: String,
    pub state_class: String,
    pub kind: Kind,
    pub shape: Shape,
    pub optional: bool,
    /// The message version that appended the field, from 1.
    pub since: u32,
    /// The width of an enum or a time in a MAVLink packet, which its type does not say.
    pub mavlink_bits: Option<u8>,
    /// The wire value by which a sender says that it has no reading. It is shown as null.
    pub invalid: Option<i128>,
    /// The wire holds a time as ticks before the payload's receipt.
    pub age: bool,
    /// `None` in a plain message.
    pub packing: Option<Packing>,
}

impl Field {
    /// A required, single value of the first version.
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        Self {
            name: name.into(),
            alias: None,
            description: String::new(),
            unit: String::new(),
            device_class: String::new(),
            state_class: String::new(),
            kind,
            shape: Shape::Single,
            optional: false,
            since: 1,
            mavlink_bits: None,
            invalid: None,
            age: false,
            packing: None,
        }
    }

    pub fn is_array(&self) -> bool {
        self.shape != Shape::Single
    }

    /// The fields of an object, or of each element of an array of objects.
    pub fn object(&self) -> Option<&Record> {
        match &self.kind {
            Kind::Object(record) => Some(record),
            _ => None,
        }
    }

    /// [`Self::invalid`] as a value of this field's type.
    pub fn invalid_value(&self) -> Option<Value<'static>> {
        let wire = self.invalid?;
        Some(match &self.kind {
            Kind::Integer(integer) if integer.signed => Value::Signed(wire as i64),
            Kind::Float(float) if float.bits == 32 => Value::F32(wire as f32),
            Kind::Float(_) => Value::F64(wire as f64),
            _ => Value::Unsigned(wire as u64),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Single,
    /// `count`
    Fixed(usize),
    /// `max_count`
    Bounded(usize),
}

impl Shape {
    /// The most values that a field of this shape holds.
    pub fn most(self) -> usize {
        match self {
            Self::Single => 1,
            Self::Fixed(count) | Self::Bounded(count) => count,
        }
    }
}

/// The type of a value, or of each element of an array.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// Read as `Value::Signed` or `Value::Unsigned`, before scaling.
    Integer(Integer),
    /// Read as `Value::F32` or `Value::F64`.
    Float(Float),
    Bool,
    /// Read as `Value::Unsigned`.
    Enum(Enumeration),
    /// Read as `Value::Unsigned`: ticks since 1970.
    Time(Resolution),
    String {
        max_len: Option<usize>,
    },
    Bytes {
        max_len: Option<usize>,
    },
    /// Read as `Value::Object`.
    Object(Box<Record>),
}

impl Kind {
    /// The type as a schema spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Integer(integer) => integer.name(),
            Self::Float(Float { bits: 32, .. }) => "f32",
            Self::Float(_) => "f64",
            Self::Bool => "bool",
            Self::Enum(_) => "enum",
            Self::Time(_) => "time",
            Self::String { .. } => "string",
            Self::Bytes { .. } => "bytes",
            Self::Object(_) => "object",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Integer {
    pub signed: bool,
    /// 8, 16, 32 or 64.
    pub bits: u8,
    /// The bits that bound its wire values: `bits`, or the fewer that a packed message gives it.
    pub held_bits: u8,
    pub scale: Option<Scale>,
    pub offset: Option<Offset>,
    /// The least wire value allowed; the type's own where the schema gives no `min`.
    pub min: i128,
    /// The greatest wire value allowed.
    pub max: i128,
    /// `json = "string"`
    pub json_string: bool,
    /// `json = "names"`
    pub json_names: bool,
    /// Names for the masks of a bit field, in rising order. They change no value.
    pub flags: Vec<(String, u64)>,
}

impl Integer {
    /// The whole range of a type, unscaled.
    pub fn new(signed: bool, bits: u8) -> Self {
        let mut integer = Self {
            signed,
            bits,
            held_bits: bits,
            scale: None,
            offset: None,
            min: 0,
            max: 0,
            json_string: false,
            json_names: false,
            flags: Vec::new(),
        };
        (integer.min, integer.max) = integer.type_range();
        integer
    }

    /// The least and greatest wire values of the type, whatever `min` and `max` say.
    pub fn type_range(&self) -> (i128, i128) {
        self.range_of(self.bits)
    }

    /// The same for [`Self::held_bits`].
    pub fn held_range(&self) -> (i128, i128) {
        self.range_of(self.held_bits)
    }

    fn range_of(&self, bits: u8) -> (i128, i128) {
        if self.signed {
            (-(1 << (bits - 1)), (1 << (bits - 1)) - 1)
        } else {
            (0, (1 << bits) - 1)
        }
    }

    /// The names of the flags that are set in `wire`.
    pub fn flags_in(&self, wire: u64) -> impl Iterator<Item = &str> {
        self.set_flags(wire).map(|(name, _)| name.as_str())
    }

    /// The bits of `wire` that none of [`Self::flags_in`] accounts for.
    pub fn unnamed_bits(&self, wire: u64) -> u64 {
        (self.set_flags(wire)).fold(wire, |rest, (_, mask)| rest & !mask)
    }

    fn set_flags(&self, wire: u64) -> impl Iterator<Item = &(String, u64)> {
        (self.flags.iter()).filter(move |(_, mask)| *mask != 0 && wire & mask == *mask)
    }

    /// The real value of one wire step.
    pub fn step(&self) -> Scale {
        self.scale.unwrap_or(Scale::ONE)
    }

    pub fn name(&self) -> &'static str {
        match (self.signed, self.bits) {
            (false, 8) => "u8",
            (false, 16) => "u16",
            (false, 32) => "u32",
            (false, _) => "u64",
            (true, 8) => "i8",
            (true, 16) => "i16",
            (true, 32) => "i32",
            (true, _) => "i64",
        }
    }
}

/// The bounds of an `f32` are themselves `f32` values, widened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Float {
    /// 32 or 64.
    pub bits: u8,
    pub min: Option<f64>,
    pub max: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Enumeration {
    values: Vec<(String, u64)>,
    /// Indexes into `values`, in the order of their names.
    by_name: Vec<usize>,
    /// Whether unlisted numbers pass.
    pub open: bool,
}

impl Enumeration {
    pub fn new(mut values: Vec<(String, u64)>, open: bool) -> Self {
        values.sort_by_key(|&(_, number)| number);
        let mut by_name: Vec<usize> = (0..values.len()).collect();
        by_name.sort_by_key(|&index| &values[index].0);
        Self {
            values,
            by_name,
            open,
        }
    }

    /// Names and numbers, by rising number.
    pub fn values(&self) -> &[(String, u64)] {
        &self.values
    }

    pub fn name_of(&self, number: u64) -> Option<&str> {
        let index = self
            .values
            .binary_search_by_key(&number, |value| value.1)
            .ok()?;
        Some(&self.values[index].0)
    }

    pub fn number_of(&self, name: &str) -> Option<u64> {
        let place = self
            .by_name
            .binary_search_by_key(&name, |&index| &self.values[index].0)
            .ok()?;
        Some(self.values[self.by_name[place]].1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    Seconds,
    Millis,
    Micros,
}

impl Resolution {
    pub fn name(self) -> &'static str {
        match self {
            Self::Seconds => "s",
            Self::Millis => "ms",
            Self::Micros => "us",
        }
    }

    pub fn per_second(self) -> u64 {
        match self {
            Self::Seconds => 1,
            Self::Millis => 1_000,
            Self::Micros => 1_000_000,
        }
    }

    /// The last tick of the year 9999.
    pub fn max_ticks(self) -> u64 {
        const SECONDS_TO_YEAR_10000: u64 = 253_402_300_800;
        SECONDS_TO_YEAR_10000 * self.per_second() - 1
    }
}

impl Field {
    /// Whether a packed message puts a presence bit before the value.
    pub fn has_presence_bit(&self) -> bool {
        self.optional && self.packing.is_some_and(|it| it.absent.is_none())
    }

    /// The bits in which a packed message gives the length of a `max_count` array; else 0.
    pub fn count_bits(&self) -> u8 {
        match self.shape {
            Shape::Bounded(most) => bits_for(most as u64),
            _ => 0,
        }
    }

    /// Whether a packed value is in two's complement.
    pub fn is_twos_complement(&self) -> bool {
        matches!(&self.kind, Kind::Integer(integer) if integer.signed)
            && self.packing.is_some_and(|it| !it.from_min)
    }

    /// [`Packing::absent`] as a schema writes it.
    pub fn absent(&self) -> Option<i128> {
        let packing = self.packing?;
        let number = packing.absent?;
        Some(match self.is_twos_complement() {
            true => sign_extend(number, packing.bits).into(),
            false => number.into(),
        })
    }
}
