//! The samples that `csv` and `json` gather from a file, from which a message is proposed.

use miette::ensure;
use pith_compiler::infer::{Column, Sample};
use pith_model::MAX_FIELDS;

use crate::table::MAX_NAME_BYTES;

/// What a pass over the file found.
#[derive(Default)]
pub struct Survey {
    pub columns: Vec<Column>,
    pub rows: u64,
    pub notes: Vec<String>,
}

impl Survey {
    pub fn add_column(&mut self, header: &str) -> miette::Result<usize> {
        ensure!(
            self.columns.len() < MAX_FIELDS,
            "there are more than {MAX_FIELDS} fields, the limit for a message"
        );
        ensure!(
            header.len() <= MAX_NAME_BYTES,
            "a name is longer than {MAX_NAME_BYTES} bytes"
        );
        self.columns.push(Column::new(header));
        Ok(self.columns.len() - 1)
    }
}

/// A `time` starts in 1970, so an earlier one stays text.
pub fn time_sample<'a>(time: jiff::Timestamp) -> Sample<'a> {
    match time >= jiff::Timestamp::UNIX_EPOCH {
        true => Sample::Time(time.subsec_nanosecond().unsigned_abs()),
        false => Sample::Text,
    }
}
