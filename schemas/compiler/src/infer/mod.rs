//! Proposes a message from samples of its values. Reading them from a file is the caller's job.

mod numbers;

use std::collections::{BTreeSet, HashSet};

use pith_model::{
    Direction, Enumeration, Field, Kind, MAX_COUNT, MAX_LEN, MessageType, Resolution, Shape,
    Template,
};

use self::numbers::Numbers;
use crate::is_name;

/// Texts become an enum when there are this few, this short, each seen this often on average.
const MAX_ENUM_VALUES: usize = 12;
const MAX_ENUM_BYTES: usize = 32;
const MIN_ENUM_REPEATS: u64 = 10;

/// What a value can be read as, besides text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sample<'a> {
    /// As a JSON number.
    Number(&'a str),
    Bool,
    /// With the nanoseconds past its second.
    Time(u32),
    Text,
}

/// What has been seen of one column or key.
#[derive(Default)]
pub struct Column {
    header: String,
    /// The part of the header that gives the field its name.
    label: String,
    unit: String,
    /// The keys of its values, if they are objects.
    pub members: Vec<Column>,
    objects: u64,
    /// Rows in which it had a value.
    rows: u64,
    /// The shortest and longest array.
    lengths: Option<(usize, usize)>,
    values: u64,
    /// How many values were numbers, booleans and times.
    counts: [u64; 3],
    numbers: Numbers,
    finest_time: Option<Resolution>,
    longest: usize,
    /// `None` once the texts cannot be an enum.
    texts: Option<BTreeSet<String>>,
}

impl Column {
    pub fn new(header: &str) -> Self {
        Self::labelled(header, header, "")
    }

    /// A table's column, whose header may hold a unit besides its label.
    pub fn labelled(header: &str, label: &str, unit: &str) -> Self {
        Self {
            header: header.into(),
            label: label.into(),
            unit: unit.into(),
            texts: Some(BTreeSet::new()),
            ..Self::default()
        }
    }

    pub fn header(&self) -> &str {
        &self.header
    }

    /// Notes a row that has a value here: an array of some length, or else a single one.
    pub fn add_row(&mut self, length: Option<usize>) {
        self.rows += 1;
        if let Some(length) = length {
            let (least, most) = self.lengths.unwrap_or((length, length));
            self.lengths = Some((least.min(length), most.max(length)));
        }
    }

    /// Notes a value, or an element of one, and how it was spelled.
    pub fn add(&mut self, sample: Sample<'_>, text: &str) {
        self.values += 1;
        match sample {
            Sample::Number(number) => {
                self.counts[0] += 1;
                self.numbers.add(number);
            }
            Sample::Bool => self.counts[1] += 1,
            Sample::Time(nanos) => {
                self.counts[2] += 1;
                let needed = match nanos {
                    0 => Resolution::Seconds,
                    _ if nanos % 1_000_000 == 0 => Resolution::Millis,
                    _ => Resolution::Micros,
                };
                self.finest_time = self
                    .finest_time
                    .into_iter()
                    .chain([needed])
                    .max_by_key(|it| it.per_second());
            }
            Sample::Text => {}
        }
        self.longest = self.longest.max(text.len());
        let is_word =
            (1..=MAX_ENUM_BYTES).contains(&text.len()) && !text.contains(char::is_control);
        if let Some(texts) = &mut self.texts {
            texts.insert(text.into());
        }
        self.texts
            .take_if(|texts| !is_word || texts.len() > MAX_ENUM_VALUES);
    }

    /// Notes a word such as `NA`, which is no value among numbers, but is one among texts.
    pub fn add_placeholder(&mut self, text: &str) {
        self.longest = self.longest.max(text.len());
        self.texts = None;
    }

    /// Notes a value, or an element of one, that is an object. Its values go into `members`.
    pub fn add_object(&mut self) {
        self.objects += 1;
    }

    /// Notes a null in an array of numbers.
    pub fn add_null_element(&mut self) {
        self.numbers.add_null();
    }

    pub fn is_empty(&self) -> bool {
        self.values == 0
    }

    /// Whether the values so far have no type but text in common.
    pub fn is_text(&self) -> bool {
        !self.counts.contains(&self.values)
    }

    fn kind(&self, origin: Origin, notes: &mut Vec<String>) -> Kind {
        let header = &self.header;
        let [numbers, bools, times] = self.counts.map(|count| count == self.values);
        if self.objects > 0 {
            let fields = fields(&self.members, self.objects, origin, notes);
            return Kind::Object(Box::new(fields.into()));
        } else if self.values == 0 {
            notes.push(format!(
                "{header} never has a value; it is a string until you choose its type"
            ));
        } else if bools || (numbers && origin == Origin::Table && self.numbers.are_zeros_and_ones())
        {
            return Kind::Bool;
        } else if let Some(resolution) = self.finest_time.filter(|_| times) {
            return Kind::Time(resolution);
        } else if let Some((kind, rounded)) = self.numbers.kind().filter(|_| numbers) {
            if rounded > 0 {
                notes.push(format!("{header}: the scale rounds {rounded} of {} values; f64 would keep all their digits", self.values));
            }
            return kind;
        } else if numbers {
            notes.push(format!(
                "{header} has numbers that no type holds, so it is a string"
            ));
        } else if self.counts.iter().any(|&count| count > 0) {
            notes.push(format!(
                "{header} is a string, because its values are of mixed types"
            ));
        } else if let Some(texts) = &self.texts
            && texts.len() > 1
            && self.values >= texts.len() as u64 * MIN_ENUM_REPEATS
        {
            notes.push(format!(
                "{header} is an enum of the {} values seen; add any others",
                texts.len()
            ));
            return Kind::Enum(Enumeration::new(
                texts.iter().cloned().zip(0..).collect(),
                false,
            ));
        }
        Kind::String {
            max_len: Some((self.longest * 2).next_power_of_two().clamp(16, MAX_LEN)),
        }
    }

    fn shape(&self) -> Shape {
        match self.lengths {
            None => Shape::Single,
            Some((least, most)) if least == most && most > 0 => Shape::Fixed(most.min(MAX_COUNT)),
            Some((_, most)) => Shape::Bounded((most * 2).clamp(4, MAX_COUNT)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Cells have no types, so 0 and 1 may be a boolean, and names match in any letter case.
    Table,
    Json,
}

pub struct Proposal {
    pub message: MessageType,
    /// What the user should look at.
    pub notes: Vec<String>,
}

/// A message with a field for each column. A field that is not named as its column is has the
/// column's header for its alias. The caller has checked that the headers differ, and that columns
/// and their members are within the limits of a message.
pub fn propose(id: u16, name: &str, columns: &[Column], rows: u64, origin: Origin) -> Proposal {
    let mut notes = Vec::new();
    let fields = fields(columns, rows, origin, &mut notes);
    let name = to_name(name, "readings");
    let topic =
        Template::parse(Template::DEFAULT, &name).expect("a valid name fits the default topic");
    let mut message = MessageType::new(id, name, topic, fields);
    message.direction = Some(Direction::Up);
    Proposal { message, notes }
}

fn fields(columns: &[Column], rows: u64, origin: Origin, notes: &mut Vec<String>) -> Vec<Field> {
    let mut fields = Vec::new();
    for (column, name) in columns.iter().zip(names(columns, origin)) {
        let header = &column.header;
        if name != column.label {
            notes.push(format!("subscribers and filters get {header:?} as {name}"));
        }
        let kind = column.kind(origin, notes);
        // What follows the name of a time is its form, such as `yyyy-mm-dd`.
        let unit = Some(&column.unit).filter(|_| !matches!(kind, Kind::Time(_)));
        fields.push(Field {
            alias: (name != *header).then(|| header.clone()),
            unit: unit.cloned().unwrap_or_default(),
            shape: column.shape(),
            optional: column.rows < rows,
            ..Field::new(name, kind)
        });
    }
    fields
}

/// A name for each column. No name is another column's header, which that field has for its alias.
fn names(columns: &[Column], origin: Origin) -> Vec<String> {
    let fold = |name: &str| match origin {
        Origin::Table => name.to_lowercase(),
        Origin::Json => name.into(),
    };
    let headers: HashSet<_> = columns.iter().map(|column| &column.header).collect();
    let mut taken = HashSet::new();
    let name = |column: &Column| {
        let stem = to_name(&column.label, "field");
        let numbered = (2..).map(|suffix| format!("{stem:.58}_{suffix}"));
        (std::iter::once(stem.clone()).chain(numbered))
            .filter(|name| *name == column.header || !headers.contains(name))
            .find(|name| taken.insert(fold(name)))
            .expect("the suffixes do not end")
    };
    columns.iter().map(name).collect()
}

fn to_name(text: &str, fallback: &str) -> String {
    if is_name(text) {
        return text.into();
    }
    let words: Vec<_> = text
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    match format!("{:.60}", words.join("_")) {
        name if is_name(&name) => name,
        name if name.is_empty() => fallback.into(),
        name => format!("_{name}"),
    }
}
