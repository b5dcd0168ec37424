//! The samples that `csv` and `json` gather from a file, from which a message is proposed.

use miette::ensure;
use pith_compiler::infer::{Column, Sample};
use pith_model::MAX_FIELDS;

use crate::schema::plural::counted;
use crate::table::MAX_NAME_BYTES;

/// What a pass over the file found.
#[derive(Default)]
pub struct Survey {
    pub columns: Vec<Column>,
    pub rows: u64,
    pub notes: Vec<String>,
    /// The fields so far, with those inside objects.
    fields: usize,
    /// How many rows could not be read, and what was wrong with the first.
    left_out: Option<(usize, String)>,
}

impl Survey {
    /// Counts one more field, unless that passes a limit.
    pub fn admit(&mut self, header: &str) -> miette::Result<()> {
        ensure!(
            self.fields < MAX_FIELDS,
            "there are more than {MAX_FIELDS} fields, the limit for a message"
        );
        ensure!(
            header.len() <= MAX_NAME_BYTES,
            "a name is longer than {MAX_NAME_BYTES} bytes"
        );
        self.fields += 1;
        Ok(())
    }

    pub fn leave_out(&mut self, problem: String) {
        self.left_out.get_or_insert((0, problem)).0 += 1;
    }

    pub fn left_out(&self) -> Option<String> {
        let (count, first) = self.left_out.as_ref()?;
        Some(format!(
            "{} left out, first at {first}",
            counted(*count, "row")
        ))
    }
}

/// A `time` starts in 1970, so an earlier one stays text.
pub fn time_sample<'a>(time: jiff::Timestamp) -> Sample<'a> {
    match time >= jiff::Timestamp::UNIX_EPOCH {
        true => Sample::Time(time.subsec_nanosecond().unsigned_abs()),
        false => Sample::Text,
    }
}
