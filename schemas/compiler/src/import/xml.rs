//! What MAVLink's XML files say.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use pith_model::Mavlink;
use roxmltree::{Document, Node};

use crate::errors::{Error, Source};
use crate::is_name;

/// MAVLink's types, and their widths in bits.
const TYPES: [(&str, u8); 11] = [
    ("char", 8),
    ("uint8_t", 8),
    ("int8_t", 8),
    ("uint16_t", 16),
    ("int16_t", 16),
    ("uint32_t", 32),
    ("int32_t", 32),
    ("float", 32),
    ("uint64_t", 64),
    ("int64_t", 64),
    ("double", 64),
];

#[derive(Default)]
pub(super) struct Definitions {
    pub messages: Vec<Message>,
    pub enums: HashMap<String, Enum>,
}

/// Gathered from every file, since a dialect may add entries to an enum that it includes.
#[derive(Default)]
pub(super) struct Enum {
    pub bitmask: bool,
    /// Where two names share a number, the first one read.
    pub entries: BTreeMap<u64, String>,
}

pub(super) struct Message {
    pub id: u32,
    pub name: String,
    pub description: String,
    pub fields: Vec<Field>,
    pub place: Place,
}

pub(super) struct Field {
    pub name: String,
    pub description: String,
    pub unit: String,
    pub type_name: &'static str,
    pub bits: u8,
    pub count: Option<u8>,
    pub enum_name: Option<String>,
    pub bitmask: bool,
    /// What the sender puts in the field when it has no value, as the dialect spells it.
    pub invalid: Option<String>,
    pub extension: bool,
}

pub(super) struct Place {
    file: String,
    line: usize,
}

impl Place {
    pub fn error(&self, problem: String, help: &str) -> Error {
        let mut error = Error::in_file(&self.file, problem, help);
        error.line = Some(self.line);
        error
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl Definitions {
    /// Adds one file's definitions, and returns the files that it includes.
    pub fn read(&mut self, source: &Source, folder: &Path) -> Vec<PathBuf> {
        let document = match Document::parse(source.text()) {
            Ok(document) => document,
            Err(error) => {
                let start = source.line_start(error.pos().row as usize);
                let help = "give a MAVLink definition such as common.xml; for CSV or JSON Lines, use `pith schema infer`";
                source.report(
                    start..start,
                    format!("this is not valid XML: {error}"),
                    help,
                );
                return Vec::new();
            }
        };
        let root = Element {
            source,
            node: document.root_element(),
        };
        if !root.is("mavlink") {
            root.refuse::<()>(
                "the root element is not <mavlink>".into(),
                "give a MAVLink definition such as common.xml",
            );
            return Vec::new();
        }
        for element in root
            .children("enums")
            .flat_map(|enums| enums.children("enum"))
        {
            self.read_enum(element);
        }
        let messages = root
            .children("messages")
            .flat_map(|messages| messages.children("message"));
        self.messages.extend(messages.filter_map(read_message));
        root.children("include")
            .filter_map(|include| find_include(include, folder))
            .collect()
    }

    fn read_enum(&mut self, element: Element<'_>) -> Option<()> {
        let enumeration = self.enums.entry(element.name()?.into()).or_default();
        enumeration.bitmask |= element.node.attribute("bitmask") == Some("true");
        for entry in element.children("entry") {
            let number = match entry.node.attribute("value").map(str::trim) {
                // Only a signed field can hold a negative value, and that stays a plain integer.
                Some(text) if text.starts_with('-') => continue,
                Some(text) => parse_number(text).or_else(|| {
                    entry.refuse(
                        format!("the value {text:?} is not a number"),
                        "write one such as 16, 0x10 or 2**4",
                    )
                }),
                None => enumeration
                    .entries
                    .keys()
                    .next_back()
                    .unwrap_or(&0)
                    .checked_add(1),
            };
            if let (Some(name), Some(number)) = (entry.attribute("name"), number) {
                enumeration.entries.entry(number).or_insert(name.into());
            }
        }
        Some(())
    }
}

fn find_include(include: Element<'_>, folder: &Path) -> Option<PathBuf> {
    let path = folder.join(include.text());
    if path.is_file() {
        return Some(path);
    }
    include.refuse(
        format!("the included file {} is not there", path.display()),
        "put it beside this one",
    )
}

pub(super) fn parse_number(text: &str) -> Option<u64> {
    match (text.split_at_checked(2), text.split_once("**")) {
        (Some(("0x" | "0X", digits)), _) => u64::from_str_radix(digits, 16).ok(),
        (Some(("0b" | "0B", digits)), _) => u64::from_str_radix(digits, 2).ok(),
        (_, Some((base, power))) => base.parse::<u64>().ok()?.checked_pow(power.parse().ok()?),
        _ => text.parse().ok(),
    }
}

fn read_message(element: Element<'_>) -> Option<Message> {
    let id = element.attribute("id").and_then(|text| {
        parse_number(text.trim())
            .filter(|&id| id <= Mavlink::MAX_ID.into())
            .or_else(|| {
                element.refuse(
                    format!("the id {text:?} is not a MAVLink id"),
                    "write a number from 0 to 16777215",
                )
            })
    });
    let name = element.name();
    let (mut fields, mut names, mut extension) = (Vec::new(), HashSet::new(), false);
    for child in element
        .node
        .children()
        .map(|node| Element { node, ..element })
    {
        extension |= child.is("extensions");
        if let Some(field) = child
            .is("field")
            .then(|| read_field(child, extension))
            .flatten()
        {
            if !names.insert(field.name.clone()) {
                child.refuse::<()>(format!("there are two fields {}", field.name), "rename one");
            }
            fields.push(field);
        }
    }
    let size: usize = fields
        .iter()
        .map(|field| usize::from(field.bits / 8) * usize::from(field.count.unwrap_or(1)))
        .sum();
    if size > Mavlink::MAX_PAYLOAD {
        return element.refuse(
            format!("the fields take {size} bytes, and MAVLink holds 255"),
            "split the message",
        );
    }
    Some(Message {
        id: id? as u32,
        name: name?.into(),
        description: element
            .children("description")
            .next()
            .map(Element::text)
            .unwrap_or_default(),
        fields,
        place: Place {
            file: element.source.name().into(),
            line: element.source.line(element.node.range().start),
        },
    })
}

fn read_field(element: Element<'_>, extension: bool) -> Option<Field> {
    let (name, spelled) = (element.name(), element.attribute("type")?);
    let (type_name, bits, count) = parse_type(spelled).or_else(|| {
        element.refuse(
            format!("{spelled:?} is not a MAVLink type"),
            "write one such as uint8_t, float or char[16]",
        )
    })?;
    Some(Field {
        name: name?.into(),
        description: element.text(),
        unit: element.node.attribute("units").unwrap_or_default().into(),
        type_name,
        bits,
        count,
        enum_name: element.node.attribute("enum").map(String::from),
        bitmask: element.node.attribute("display") == Some("bitmask"),
        invalid: element.node.attribute("invalid").map(String::from),
        extension,
    })
}

fn parse_type(text: &str) -> Option<(&'static str, u8, Option<u8>)> {
    let (name, count) = match text.split_once('[') {
        Some((name, rest)) => (
            name,
            Some(
                rest.strip_suffix(']')?
                    .parse()
                    .ok()
                    .filter(|&count| count > 0)?,
            ),
        ),
        None => (text.strip_suffix("_mavlink_version").unwrap_or(text), None),
    };
    TYPES
        .into_iter()
        .find(|known| known.0 == name)
        .map(|(name, bits)| (name, bits, count))
}

#[derive(Clone, Copy)]
struct Element<'a> {
    source: &'a Source,
    node: Node<'a, 'a>,
}

impl<'a> Element<'a> {
    fn is(self, tag: &str) -> bool {
        self.node.has_tag_name(tag)
    }

    fn children(self, tag: &str) -> impl Iterator<Item = Self> {
        self.node
            .children()
            .map(move |node| Self { node, ..self })
            .filter(move |child| child.is(tag))
    }

    /// On one line.
    fn text(self) -> String {
        let pieces = self
            .node
            .children()
            .filter(Node::is_text)
            .filter_map(|node| node.text());
        pieces
            .flat_map(str::split_whitespace)
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn attribute(self, key: &str) -> Option<&'a str> {
        let tag = self.node.tag_name().name();
        self.node
            .attribute(key)
            .or_else(|| self.refuse(format!("<{tag}> has no {key}"), "add the attribute"))
    }

    fn name(self) -> Option<&'a str> {
        let name = self.attribute("name")?;
        if is_name(name) {
            return Some(name);
        }
        self.refuse(
            format!("{name:?} is not a valid name"),
            "use at most 64 ASCII letters, digits and _",
        )
    }

    fn refuse<T>(self, problem: String, help: &str) -> Option<T> {
        let start = self.node.range().start;
        self.source.report(start..start + 1, problem, help);
        None
    }
}
