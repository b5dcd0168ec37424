//! A message type, and what is worked out once from its fields.

use std::ops::Range;

use foldhash::HashMap;

use crate::{Field, Mavlink, Template, write_json_string};

/// What happens to an MQTT payload on the message's topics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Enforce {
    /// A misfit is refused; the rest are made canonical.
    #[default]
    Strict,
    /// A misfit is reported; every payload passes unchanged.
    Warn,
}

/// Who may publish a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the device, which alone publishes it.
    Up,
    /// To the device. No device publishes it.
    Down,
}

impl Direction {
    pub fn name(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Down => "down",
        }
    }
}

/// The fields that one version of a message appended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub fields: Range<usize>,
    /// How many of them are optional, each with a bit in the presence bitmap.
    pub optional: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MessageType {
    pub id: u16,
    pub name: String,
    pub description: String,
    pub topic: Template,
    /// `None` for a message that goes both ways.
    pub direction: Option<Direction>,
    pub retain: bool,
    pub extensible: bool,
    pub enforce: Enforce,
    pub mavlink: Option<Mavlink>,
    /// For reading: to change the fields, make a new message type.
    pub fields: Vec<Field>,
    groups: Vec<Group>,
    /// For each field, the JSON before its value: `"name":`, behind a comma after the first.
    pub(crate) keys: Vec<Box<[u8]>>,
    by_name: HashMap<String, usize>,
}

impl MessageType {
    /// The caller has checked the names, and that `since` never falls along `fields`.
    pub fn new(id: u16, name: impl Into<String>, topic: Template, fields: Vec<Field>) -> Self {
        let mut start = 0;
        let groups = fields
            .chunk_by(|a, b| a.since == b.since)
            .map(|group| {
                start += group.len();
                Group {
                    fields: start - group.len()..start,
                    optional: group.iter().filter(|field| field.optional).count(),
                }
            })
            .collect();
        Self {
            id,
            name: name.into(),
            description: String::new(),
            topic,
            direction: None,
            retain: false,
            extensible: false,
            enforce: Enforce::Strict,
            mavlink: None,
            groups,
            keys: fields.iter().enumerate().map(json_key).collect(),
            by_name: fields
                .iter()
                .map(|field| field.name.clone())
                .zip(0..)
                .collect(),
            fields,
        }
    }

    /// The definition that is stored with messages and sent to other gateways. It leaves out
    /// `direction`, which controls access and says nothing about the bytes.
    pub fn without_direction(&self) -> Self {
        Self {
            direction: None,
            ..self.clone()
        }
    }

    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    pub fn field_index(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// Whether the field can be absent: it is optional, or in a later group.
    pub fn may_be_absent(&self, index: usize) -> bool {
        self.fields[index].optional || self.fields[index].since != self.fields[0].since
    }
}

fn json_key((index, field): (usize, &Field)) -> Box<[u8]> {
    let mut key = if index == 0 { Vec::new() } else { vec![b','] };
    write_json_string(&field.name, &mut key);
    key.push(b':');
    key.into()
}
