//! What the user says about a file. Every command that reads a table has these options.

use std::str::FromStr;

use encoding_rs::Encoding;
use jiff::tz::TimeZone;

use super::number::Mark;
use super::time::{self, Dates};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct Spelling {
    /// Take a field from a column of another name, or from columns joined as in time=Day+Clock; may
    /// be repeated
    #[arg(long, value_name = "FIELD=COLUMN")]
    pub map: Vec<Mapping>,
    /// The names of the columns, for a table without a header
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    pub columns: Vec<String>,
    /// A cell that stands for no value, such as -200; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub missing: Vec<String>,
    /// The decimal mark, where the file does not show it
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<Mark>,
    /// How dates are written, where the file does not show it
    #[arg(long, value_name = "FORM")]
    pub dates: Option<Dates>,
    /// The zone of times that state none, such as Europe/Berlin or +01:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true, value_parser = time::zone)]
    pub zone: Option<TimeZone>,
    /// The encoding of a file without a byte-order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
}

impl Spelling {
    /// The first option that was given and has no meaning for JSON.
    pub fn only_for_tables(&self) -> Option<&'static str> {
        let options = [
            ("--map", !self.map.is_empty()),
            ("--columns", !self.columns.is_empty()),
            ("--decimal", self.decimal.is_some()),
            ("--dates", self.dates.is_some()),
        ];
        (options.into_iter()).find_map(|(name, is_given)| is_given.then_some(name))
    }
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("write a name such as windows-1252, iso-8859-2, shift_jis, gbk or utf-16le")
}

/// One `--map`.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub field: String,
    pub column: String,
}

impl FromStr for Mapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (field, column) = text
            .split_once('=')
            .ok_or("write FIELD=COLUMN, such as time=date")?;
        Ok(Self {
            field: field.trim().into(),
            column: column.trim().into(),
        })
    }
}
