//! A `fields` list: values, objects with lists of their own, and a packed message's fillers.

use std::collections::HashMap;

use pith_model::{BitOrder, Field, Filler, Kind, MAX_DEPTH, MAX_FIELDS, Member, Record};

use super::field;
use super::packing::{self, Content, Draft, Endian};
use super::table::{Entry, Table, claim};

/// The most values in one object field, with its arrays at their longest. A few bytes of JSON can
/// stand for an object of many absent fields, so this bounds the memory of a reading.
const MAX_OBJECT_VALUES: usize = 1 << 18;
const MAX_SKIP_BITS: u16 = 2048;
const EXAMPLE: &str = "fields = [{ name = \"level\", type = \"u8\" }]";

/// The keys of a message that bear on its fields.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub packed: Option<BitOrder>,
    pub endian: Option<Endian>,
    pub for_mavlink: bool,
    pub is_down: bool,
}

/// The members that could be read; the others have been reported.
pub(super) fn read_all(entry: Entry<'_>, rules: Rules) -> Record {
    let mut reader = Reader { rules, count: 0 };
    let drafts = reader.list(entry, 0);
    packing::lay_out(drafts, rules.packed.unwrap_or_default(), rules.endian)
}

struct Reader {
    rules: Rules,
    /// The entries so far, at every depth.
    count: usize,
}

impl Reader {
    fn list<'a>(&mut self, entry: Entry<'a>, depth: usize) -> Vec<Draft<'a>> {
        let tables = entry.tables(EXAMPLE);
        let before = self.count;
        self.count += tables.len();
        if let Some(extra) = (MAX_FIELDS.checked_sub(before)).and_then(|room| tables.get(room)) {
            extra.report(
                format!(
                    "the message has {} fields, above the limit of {MAX_FIELDS}",
                    self.count
                ),
                "split the message, or gather like fields into an array",
            );
        }
        let (mut names, mut version, mut drafts) = (HashMap::new(), 1, Vec::new());
        for table in &tables {
            if let Some(since) = table.get("since").filter(|_| depth > 0) {
                since.report(
                    "`since` does not apply inside an object, which cannot grow",
                    "remove it, and append new fields to the message itself",
                );
            }
            let is_filler = ["skip", "const"].iter().any(|key| table.get(key).is_some());
            drafts.extend(match is_filler {
                true => self.filler(table, &mut version),
                false => self.field(table, &mut names, &mut version, depth),
            });
        }
        if drafts.len() == tables.len() {
            refuse_versions_without_fields(&drafts, &tables, depth);
        }
        drafts
    }

    fn field<'a>(
        &mut self,
        table: &Table<'a>,
        names: &mut HashMap<&'a str, String>,
        version: &mut u32,
        depth: usize,
    ) -> Option<Draft<'a>> {
        let name = (table.require("name", "the field", "\"temperature\"")).and_then(|entry| {
            let name = entry.name()?;
            let help = "give each field of a message its own name";
            claim(names, name, entry, "the field", help);
            Some(name)
        });
        let alias = table.get("alias").and_then(|entry| {
            let alias = entry.string()?;
            let help = "give an alias that no field has as its name or alias";
            claim(names, alias, entry, "the field", help);
            Some(alias.into())
        });
        let owner = name.map_or("the field".into(), |name| format!("field `{name}`"));
        let since = read_since(table, &owner, version, 1);
        let inner = (table.get("fields")).map(|entry| self.object(entry, &owner, depth + 1));
        let is_packed = self.rules.packed.is_some();
        let mut field = field::read(table, name, &owner, is_packed)?;
        field.since = since?;
        field.alias = alias;
        match is_packed {
            true => packing::read(table, &mut field, &owner)?,
            false => packing::refuse_keys(table, &packing::FIELD_KEYS, &owner),
        }
        self.check_use(table, &field);
        let draft = Draft {
            endian: packing::read_endian(table).filter(|_| is_packed),
            content: match inner {
                Some(inner) => Content::Object(field.into(), inner?),
                None => Content::Member(Member::Field(field.into())),
            },
        };
        let values = values_in(&draft);
        if values > MAX_OBJECT_VALUES {
            table.report(
                format!("{owner} can hold {values} values, above the limit of {MAX_OBJECT_VALUES}"),
                "lower a count or max_count",
            );
            return None;
        }
        Some(draft)
    }

    fn check_use(&self, table: &Table<'_>, field: &Field) {
        if self.rules.for_mavlink && field.mavlink_size().is_none() {
            let help = match field.kind {
                Kind::Object(_) => "list its fields in the message itself",
                _ if field.age => "remove age",
                _ => {
                    "give an enum or time mavlink_bits, and a single string or bytes max_len; remove optional and max_count"
                }
            };
            table.report(
                format!(
                    "field `{}` has no fixed size, which a message with `mavlink` needs",
                    field.name
                ),
                help,
            );
        }
        if let Some(age) = table.get("age").filter(|_| field.age && self.rules.is_down) {
            age.report(
                "`age` counts back from an uplink's receipt, but this message goes down",
                "remove it, or send a duration as an integer",
            );
        }
    }

    fn object<'a>(
        &mut self,
        entry: Entry<'a>,
        owner: &str,
        depth: usize,
    ) -> Option<Vec<Draft<'a>>> {
        if depth > MAX_DEPTH {
            entry.report(
                format!("{owner} nests objects deeper than the limit of {MAX_DEPTH}"),
                "move its fields up",
            );
            return None;
        }
        if entry.is_empty_list() {
            entry.report(
                format!("{owner} is an object without fields"),
                format!("list at least one, as in {EXAMPLE}"),
            );
        }
        Some(self.list(entry, depth))
    }

    fn filler<'a>(&self, table: &Table<'a>, version: &mut u32) -> Option<Draft<'a>> {
        let constant = table.get("const");
        let (owner, keys): (_, &[_]) = match constant {
            Some(_) => (
                "a `const`",
                &["const", "bits", "endian", "since", "description"],
            ),
            None => ("a `skip`", &["skip", "since", "description"]),
        };
        table.refuse_unknown(owner, keys);
        table.text("description");
        let since = read_since(table, owner, version, *version);
        if self.rules.packed.is_none() {
            packing::refuse_keys(table, &["skip", "const"], "a field");
            return None;
        }
        let filler = match constant {
            None => Filler {
                bits: table.get("skip")?.whole(1..=MAX_SKIP_BITS)?,
                constant: None,
                swapped: false,
            },
            Some(constant) => {
                let bits = table.require("bits", owner, "8")?.whole(1..=64)?;
                Filler {
                    bits,
                    constant: Some(constant.whole(0..=u64::MAX >> (64 - bits))?),
                    swapped: false,
                }
            }
        };
        Some(Draft {
            endian: constant.and_then(|_| packing::read_endian(table)),
            content: Content::Member(Member::Filler {
                filler,
                since: since?,
            }),
        })
    }
}

fn values_in(draft: &Draft<'_>) -> usize {
    match &draft.content {
        Content::Member(Member::Filler { .. }) => 1,
        Content::Member(Member::Field(field)) => field.shape.most(),
        Content::Object(field, inner) => {
            (inner.iter().map(values_in).sum::<usize>()).saturating_mul(field.shape.most())
        }
    }
}

/// Only a value says whether a version is sent. A message may still be fillers and nothing else.
fn refuse_versions_without_fields(drafts: &[Draft<'_>], tables: &[Table<'_>], depth: usize) {
    let mut start = 0;
    for version in drafts.chunk_by(|a, b| a.since() == b.since()) {
        let is_whole_message = depth == 0 && version.len() == drafts.len();
        if !is_whole_message && version.iter().all(|draft| draft.field().is_none()) {
            let owner = match depth {
                0 => format!("version {} of the message", version[0].since()),
                _ => "the object".into(),
            };
            tables[start].report(
                format!("{owner} has only `skip` and `const`"),
                "give it a field with a name",
            );
        }
        start += version.len();
    }
}

fn read_since(table: &Table<'_>, owner: &str, version: &mut u32, default: u32) -> Option<u32> {
    let entry = table.get("since");
    let since = entry.map_or(Some(default), |entry| entry.whole(1..=u32::MAX))?;
    if since < *version {
        let problem =
            format!("{owner} has `since` {since}, but follows a field with `since` {version}");
        let help = format!(
            "write since = {version}, or move the field up; `since` never falls along the list"
        );
        match entry {
            Some(entry) => entry.report(problem, help),
            None => table.report(problem, help),
        }
    }
    *version = since.max(*version);
    Some(since)
}
