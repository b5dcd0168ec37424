//! Fills a reading one field at a time, from table cells or from wire values.

use crate::check::admit_len;
use crate::misfit::Fault;
use crate::reading::Cell;
use crate::text::{self, Token};
use crate::{Kind, MessageType, Misfit, Reading, Value};

/// Set fields in any order, by their index in the message, then [`finish`](Self::finish).
#[must_use = "a reading is whole only after finish"]
pub struct Builder<'a> {
    pub(crate) message: &'a MessageType,
    pub(crate) reading: &'a mut Reading,
}

impl MessageType {
    /// Empties `reading`, to fill it anew.
    pub fn builder<'a>(&'a self, reading: &'a mut Reading) -> Builder<'a> {
        reading.reset(self.fields.len());
        Builder {
            message: self,
            reading,
        }
    }
}

impl Builder<'_> {
    /// Says that a field has no value, as JSON's `null` does: absent, or else the field's
    /// `invalid` value, or NaN in a float.
    pub fn set_null(&mut self, index: usize) {
        self.reading.fields[index] = Cell::Null;
    }

    /// Sets a field from a table's cell, in real units.
    ///
    /// An empty cell is null, except in a string or bytes that cannot be absent. A bool may be
    /// `1`, `yes` or `on`, and an enum its name in any case or its number. A time is RFC 3339,
    /// UTC when it has no offset, or a count of ticks. An array is written as in JSON.
    pub fn set_text(&mut self, index: usize, text: &str) -> Result<(), Misfit> {
        let field = &self.message.fields[index];
        let is_run =
            matches!(field.kind, Kind::String { .. } | Kind::Bytes { .. }) && !field.is_array();
        let is_null = match is_run {
            true => text.is_empty() && self.message.may_be_absent(index),
            false => text.trim().is_empty(),
        };
        if is_null {
            self.set_null(index);
            Ok(())
        } else if field.is_array() {
            self.set_json_array(index, text.trim())
        } else {
            self.set_with(index, |kind, reading| {
                text::parse(kind, Token::Cell(text), reading)
            })
        }
    }

    /// Sets a single field to a wire value.
    pub fn set(&mut self, index: usize, value: Value<'_>) -> Result<(), Misfit> {
        match value {
            Value::Null => self.set_null(index),
            _ if self.message.fields[index].is_array() => {
                return Err(self.message.misfit(
                    index,
                    None,
                    "is a single value, but must be an array".into(),
                ));
            }
            _ => self.set_with(index, |kind, reading| admit(kind, value, reading))?,
        }
        Ok(())
    }

    /// Sets an array to wire values.
    pub fn set_array<'v>(
        &mut self,
        index: usize,
        values: impl IntoIterator<Item = Value<'v>>,
    ) -> Result<(), Misfit> {
        let mut array = self.array(index);
        for value in values {
            array.push(|kind, reading| admit(kind, value, reading));
        }
        array.finish()
    }

    /// Checks that every required field is set, up to the last group that holds a value.
    pub fn finish(self) -> Result<(), Misfit> {
        let Self { message, reading } = self;
        let in_use = &message.groups()[..message.groups_in_use(reading)];
        for index in in_use.iter().flat_map(|group| group.fields.clone()) {
            let field = &message.fields[index];
            let state = match (reading.fields[index], &field.kind) {
                _ if field.optional => continue,
                (Cell::Null, kind)
                    if !field.is_array()
                        && let Some(invalid) = field.invalid_value() =>
                {
                    reading.fields[index] = admit(kind, invalid, reading)
                        .map_err(|fault| message.misfit(index, None, fault))?;
                    continue;
                }
                (Cell::Null, Kind::Float(float)) if !field.is_array() => {
                    reading.fields[index] = match float.bits {
                        32 => Cell::F32(f32::NAN),
                        _ => Cell::F64(f64::NAN),
                    };
                    continue;
                }
                (Cell::Null, _) => "is null",
                (Cell::Unset, _) => "is missing",
                _ => continue,
            };
            let rule = match message.may_be_absent(index) {
                true => format!(
                    "is required once any field of version {} or later has a value",
                    field.since
                ),
                false => "is not optional".into(),
            };
            return Err(message.misfit(index, None, format!("{state}, but {rule}")));
        }
        Ok(())
    }

    pub(crate) fn set_with(
        &mut self,
        index: usize,
        make: impl FnOnce(&Kind, &mut Reading) -> Result<Cell, Fault>,
    ) -> Result<(), Misfit> {
        self.reading.fields[index] = make(&self.message.fields[index].kind, self.reading)
            .map_err(|fault| self.message.misfit(index, None, fault))?;
        Ok(())
    }

    pub(crate) fn array(&mut self, index: usize) -> ArrayBuilder<'_> {
        ArrayBuilder {
            start: self.reading.elements.len(),
            message: self.message,
            reading: self.reading,
            index,
            count: 0,
            misfit: None,
        }
    }
}

/// Counts every element, so that a misfit can say how many came, but stores none past the limit.
pub(crate) struct ArrayBuilder<'a> {
    message: &'a MessageType,
    reading: &'a mut Reading,
    index: usize,
    start: usize,
    count: usize,
    misfit: Option<Misfit>,
}

impl ArrayBuilder<'_> {
    pub(crate) fn push(&mut self, make: impl FnOnce(&Kind, &mut Reading) -> Result<Cell, Fault>) {
        let field = &self.message.fields[self.index];
        if self.misfit.is_none() && self.count < field.shape.most() {
            match make(&field.kind, self.reading) {
                Ok(cell) => self.reading.elements.push(cell),
                Err(fault) => {
                    self.misfit = Some(self.message.misfit(self.index, Some(self.count), fault))
                }
            }
        }
        self.count += 1;
    }

    /// Adds the field's `invalid` value. False if the field has none.
    pub(crate) fn push_invalid(&mut self) -> bool {
        let invalid = self.message.fields[self.index].invalid_value();
        if let Some(invalid) = invalid {
            self.push(|kind, reading| admit(kind, invalid, reading));
        }
        invalid.is_some()
    }

    pub(crate) fn finish(self) -> Result<(), Misfit> {
        let len = self.message.fields[self.index]
            .admit_count(self.count as u64)
            .map_err(|fault| self.message.misfit(self.index, None, fault))?;
        if let Some(misfit) = self.misfit {
            return Err(misfit);
        }
        self.reading.fields[self.index] = Cell::Array {
            start: self.start,
            len: len as u32,
        };
        Ok(())
    }
}

fn admit(kind: &Kind, value: Value<'_>, reading: &mut Reading) -> Result<Cell, Fault> {
    match (kind, value) {
        (Kind::Integer(integer), Value::Unsigned(wire)) => integer.admit(wire.into()),
        (Kind::Integer(integer), Value::Signed(wire)) => integer.admit(wire.into()),
        (Kind::Float(float), Value::F32(value)) => float.admit(value.into()),
        (Kind::Float(float), Value::F64(value)) if float.bits == 64 => float.admit(value),
        (Kind::Bool, Value::Bool(value)) => Ok(Cell::Bool(value)),
        (Kind::Enum(enumeration), Value::Unsigned(number)) => enumeration.admit(number),
        (Kind::Time(resolution), Value::Unsigned(ticks)) => resolution.admit(ticks),
        (Kind::String { max_len }, Value::String(text)) => {
            admit_len(text.len() as u64, *max_len).map(|_| reading.store_string(text))
        }
        (Kind::Bytes { max_len }, Value::Bytes(bytes)) => {
            admit_len(bytes.len() as u64, *max_len).map(|_| reading.store_bytes(bytes))
        }
        _ => {
            Err(Token::Json(&format!("{value:?}"))
                .fault(&format!("but its type is {}", kind.name())))
        }
    }
}
