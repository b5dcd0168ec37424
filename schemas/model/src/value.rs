//! One value of a reading.

/// A field's value, or one element of an array, as it is on the wire.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// Absent.
    Null,
    Bool(bool),
    /// An unsigned integer before scaling, an enum's number, or a time's ticks.
    Unsigned(u64),
    /// A signed integer before scaling.
    Signed(i64),
    F32(f32),
    F64(f64),
    String(&'a str),
    Bytes(&'a [u8]),
    /// An array of this length; see [`Item::element`](crate::Item::element).
    Array(usize),
    /// See [`Item::member`](crate::Item::member).
    Object,
}
