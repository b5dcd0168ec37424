//! The columns that make a batch of a message small.

use std::iter::repeat_n;

use pith_wire::batch::{Column, MAX_COLUMNS};

use crate::{Kind, MessageType, Record, Shape};

impl MessageType {
    /// The layout for [`pith_wire::batch::encode`]: the cells up to the first of varying count.
    /// Columns cannot start inside a byte, so a packed payload is taken four bytes at a time.
    pub fn batch_layout(&self) -> Vec<Column> {
        let mut columns = Vec::new();
        match self.packed {
            Some(_) => add(
                Column::F32,
                (self.max_packed_len() / 4) as usize,
                &mut columns,
            ),
            None => add_record(self, &mut columns),
        };
        columns
    }
}

/// `None` once no more columns can follow.
fn add_record(record: &Record, columns: &mut Vec<Column>) -> Option<()> {
    for group in record.groups() {
        add(Column::Unsigned, group.optional.div_ceil(8), columns)?;
        for field in &record.fields[group.fields.clone()] {
            let count = field.shape.most();
            let column = match &field.kind {
                Kind::String { .. } | Kind::Bytes { .. } => return None,
                _ if matches!(field.shape, Shape::Bounded(_)) => return None,
                Kind::Object(inner) => {
                    (0..count).try_for_each(|_| add_record(inner, columns))?;
                    continue;
                }
                Kind::Integer(integer) if integer.signed => Column::Signed,
                Kind::Float(float) if float.bits == 32 => Column::F32,
                Kind::Float(_) => Column::F64,
                _ => Column::Unsigned,
            };
            add(column, count, columns)?;
        }
    }
    Some(())
}

fn add(column: Column, count: usize, columns: &mut Vec<Column>) -> Option<()> {
    columns.extend(repeat_n(column, count.min(MAX_COLUMNS - columns.len())));
    (columns.len() < MAX_COLUMNS).then_some(())
}
