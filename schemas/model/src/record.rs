//! An ordered list of fields: those of a message, or of an object inside one. What decoding and
//! JSON need is worked out once, when the list is made.

use std::ops::Range;

use foldhash::HashMap;

use crate::{Field, Filler, Kind};

/// An entry of a schema's `fields`.
#[derive(Clone, Debug, PartialEq)]
pub enum Member {
    Field(Box<Field>),
    Filler { filler: Filler, since: u32 },
}

impl Member {
    pub fn since(&self) -> u32 {
        match self {
            Self::Field(field) => field.since,
            Self::Filler { since, .. } => *since,
        }
    }
}

/// What comes next on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// The field with this index.
    Field(usize),
    Filler(Filler),
}

/// The fields that one version of a message appended. An object has one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub since: u32,
    pub fields: Range<usize>,
    /// How many of them are optional. In a plain message, each has a bit in the presence bitmap.
    pub optional: usize,
    /// The fields, with a packed message's fillers between them.
    pub slots: Vec<Slot>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// For reading: to change the fields, make a new record.
    pub fields: Vec<Field>,
    groups: Vec<Group>,
    /// For each field, the JSON before its value: `"name":`, behind a comma after the first.
    pub(crate) keys: Vec<Box<[u8]>>,
    by_name: HashMap<String, usize>,
    by_alias: HashMap<String, usize>,
    /// Whether a field at any depth has `age`.
    pub(crate) has_ages: bool,
}

impl From<Vec<Field>> for Record {
    fn from(fields: Vec<Field>) -> Self {
        Self::new(fields.into_iter().map(Box::new).map(Member::Field))
    }
}

impl Record {
    /// The caller has checked the names, and that `since` never falls along `members`.
    pub fn new(members: impl IntoIterator<Item = Member>) -> Self {
        let (mut fields, mut groups) = (Vec::<Field>::new(), Vec::<Group>::new());
        for member in members {
            let since = member.since();
            let mut group = groups.pop_if(|it| it.since == since).unwrap_or(Group {
                since,
                fields: fields.len()..fields.len(),
                optional: 0,
                slots: Vec::new(),
            });
            match member {
                Member::Filler { filler, .. } => group.slots.push(Slot::Filler(filler)),
                Member::Field(field) => {
                    group.slots.push(Slot::Field(fields.len()));
                    group.fields.end += 1;
                    group.optional += usize::from(field.optional);
                    fields.push(*field);
                }
            }
            groups.push(group);
        }
        let has_age = |field: &Field| field.age || field.object().is_some_and(|it| it.has_ages);
        Self {
            groups,
            keys: fields.iter().enumerate().map(json_key).collect(),
            by_name: (fields.iter().map(|field| field.name.clone()).zip(0..)).collect(),
            by_alias: (fields.iter().zip(0..))
                .filter_map(|(field, index)| Some((field.alias.clone()?, index)))
                .collect(),
            has_ages: fields.iter().any(has_age),
            fields,
        }
    }

    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    pub fn field_index(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// The field that a key of incoming JSON stands for: by its name, or else by its alias.
    pub fn field_of_key(&self, key: &str) -> Option<usize> {
        (self.field_index(key)).or_else(|| self.by_alias.get(key).copied())
    }

    /// Whether the field can be absent: it is optional, or in a later group.
    pub fn may_be_absent(&self, index: usize) -> bool {
        self.fields[index].optional || self.fields[index].since != self.fields[0].since
    }

    /// Whether a field at any depth passes the test.
    pub fn any_field(&self, test: &impl Fn(&Field) -> bool) -> bool {
        self.fields.iter().any(|field| {
            test(field) || matches!(&field.kind, Kind::Object(inner) if inner.any_field(test))
        })
    }
}

/// A field's name needs no escapes.
fn json_key((index, field): (usize, &Field)) -> Box<[u8]> {
    let comma = if index == 0 { "" } else { "," };
    format!("{comma}\"{}\":", field.name).into_bytes().into()
}
