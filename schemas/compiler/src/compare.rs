//! What a change of message sets does to devices that were built with the old ones.

use std::fmt;

use pith_model::{
    Catalog, Direction, Enumeration, Field, Float, Integer, Kind, MAX_LEN, MessageType, Record,
    Shape, Slot,
};

/// What a change does to deployed devices, from least to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// They keep working, but the operator has something to mind.
    Note,
    /// Some of their messages are refused or no longer reach them. The rest mean the same.
    Refuses,
    /// The same bytes mean something else.
    Misreads,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub effect: Effect,
    /// `message` or `message.field`, by the old names.
    pub subject: String,
    /// What changed, and what to do.
    pub detail: String,
}

impl Change {
    /// Whether deployed devices would be refused or misread.
    pub fn breaks(&self) -> bool {
        self.effect > Effect::Note
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.breaks() { "breaks" } else { "note" };
        write!(f, "{verdict}: {}: {}", self.subject, self.detail)
    }
}

/// Growth that no deployed device can notice, such as a new message, is not listed.
pub fn compare(old: &Catalog, new: &Catalog) -> Vec<Change> {
    let mut report = Report::default();
    for before in old.messages() {
        report.subject = before.name.clone();
        match (new.by_name(&before.name), new.by_id(before.id)) {
            (Some(after), _) => report.message(before, after),
            (None, Some(after)) if old.by_name(&after.name).is_none() => {
                report.message(before, after)
            }
            (None, _) => report.refuses(format!(
                "was removed; keep it while any device uses id {}",
                before.id
            )),
        }
    }
    report.changes
}

/// The changes by which `new` gives another meaning to the bytes of one earlier message. It follows
/// both the message's name and its id, since either may have gone to another message.
pub fn misreadings(old: &MessageType, new: &Catalog) -> Vec<Change> {
    let mut report = Report::default();
    let under_its_id = new.by_id(old.id).filter(|after| after.name != old.name);
    for after in new.by_name(&old.name).into_iter().chain(under_its_id) {
        report.subject = old.name.clone();
        report.message(old, after);
    }
    (report.changes).retain(|change| change.effect == Effect::Misreads);
    report.changes
}

#[derive(Default)]
struct Report {
    changes: Vec<Change>,
    subject: String,
    /// Whether the message at hand may be sent to devices, which must then read it.
    reaches_devices: bool,
    /// Whether those devices pass over fields that they do not know.
    is_extensible: bool,
}

/// For any change in how a field's bytes are read.
const APPEND: &str = "restore it, and append a new field with a higher `since`";

impl Report {
    fn add(&mut self, effect: Effect, detail: String) {
        self.changes.push(Change {
            effect,
            subject: self.subject.clone(),
            detail,
        });
    }

    fn misreads(&mut self, detail: String) {
        self.add(Effect::Misreads, detail);
    }

    fn refuses(&mut self, detail: String) {
        self.add(Effect::Refuses, detail);
    }

    fn note(&mut self, detail: String) {
        self.add(Effect::Note, detail);
    }

    /// Growth that the gateway reads well, but that an older device cannot read in a command.
    fn unknown_to_devices(&mut self, change: String, what: &str) {
        if self.reaches_devices {
            self.note(format!(
                "{change}; deployed devices cannot read a command with {what}, so update them first"
            ));
        }
    }

    fn must_keep<T: PartialEq + fmt::Display>(&mut self, what: &str, old: T, new: T, help: &str) {
        if old != new {
            self.misreads(format!("{what} changed from {old} to {new}; {help}"));
        }
    }

    /// A limit on values, which has moved inward or outward.
    fn limit(
        &mut self,
        what: &str,
        narrower: bool,
        old: impl fmt::Display,
        new: impl fmt::Display,
    ) {
        let change = format!("{what} changed from {old} to {new}");
        if narrower {
            self.refuses(format!(
                "{change}, which refuses values that devices may send; restore it"
            ));
        } else {
            self.note(format!(
                "{change}; do not send deployed devices values beyond the old limit"
            ));
        }
    }

    fn renamed(&mut self, old: &str, new: &str) {
        if old != new {
            self.note(format!(
                "was renamed to {new}; the bytes are the same, but readers and filters must follow"
            ));
        }
    }

    fn message(&mut self, old: &MessageType, new: &MessageType) {
        self.reaches_devices = new.direction != Some(Direction::Up);
        let lost_a_field = || (old.fields.iter()).any(|it| new.field_index(&it.name).is_none());
        // With a new name and other fields it is another message, even if the bytes happen to fit.
        if old.name != new.name && lost_a_field() {
            self.misreads(format!(
                "its id {} now belongs to {}, which has other fields; give that an id of its own",
                old.id, new.name
            ));
        } else {
            self.renamed(&old.name, &new.name);
        }
        self.must_keep(
            "`id`",
            old.id,
            new.id,
            "restore it, since frames carry only the id",
        );
        if old.topic != new.topic {
            self.refuses(format!(
                "`topic` changed from {} to {}; restore it, since devices subscribe by topic",
                old.topic, new.topic
            ));
        }
        self.direction(old.direction, new.direction);
        if old.extensible && !new.extensible {
            self.refuses(
                "is no longer `extensible`, which refuses firmware that is ahead; restore it"
                    .into(),
            );
        }
        if old.mavlink.is_some() && old.mavlink != new.mavlink {
            self.misreads(
                "`mavlink` changed, so that vehicles' packets no longer fit; restore it".into(),
            );
        }
        match (old.port, new.port) {
            (Some(old), None) => self.refuses(format!(
                "`port` was removed; keep it while any device uses port {old}"
            )),
            (Some(old), Some(new)) => {
                let help = "restore it, since a bare payload has only its port to name it";
                self.must_keep("`port`", old, new, help)
            }
            (None, _) => {}
        }
        if old.packed != new.packed {
            let encoding = |message: &MessageType| match message.packed {
                Some(order) => format!("packed with bit_order {}", order.name()),
                None => "plain".into(),
            };
            let help = "restore it, and give the new form a message of its own";
            return self.must_keep("`encoding`", encoding(old), encoding(new), help);
        }
        self.is_extensible = old.extensible;
        self.fields(&old.name, old, new);
    }

    fn direction(&mut self, old: Option<Direction>, new: Option<Direction>) {
        match (old, new) {
            (Some(old), Some(new)) if old != new => self.refuses(format!(
                "`direction` changed from {} to {}, which refuses its publishers; restore it",
                old.name(),
                new.name()
            )),
            (None, Some(Direction::Up)) => {
                self.note("is now `up`, so only its device may publish it".into())
            }
            (None, Some(Direction::Down)) => {
                self.note("is now `down`, so no device may publish it".into())
            }
            _ => {}
        }
    }

    /// `owner` is the message's name, or the path of an object in it.
    fn fields(&mut self, owner: &str, old: &Record, new: &Record) {
        self.fillers(old, new);
        let mut kept = vec![false; new.fields.len()];
        for (index, before) in old.fields.iter().enumerate() {
            self.subject = format!("{owner}.{}", before.name);
            let renamed = new
                .fields
                .get(index)
                .is_some_and(|after| old.field_index(&after.name).is_none());
            let Some(now) = new.field_index(&before.name).or(renamed.then_some(index)) else {
                self.misreads("was removed; keep it, since a payload has no tags".into());
                continue;
            };
            kept[now] = true;
            self.must_keep(
                "its place in the list",
                index + 1,
                now + 1,
                "restore the order, since a payload has no tags",
            );
            self.must_keep(
                "its group, as `since` forms them,",
                group_of(old, index),
                group_of(new, now),
                "restore `since`",
            );
            self.field(before, &new.fields[now]);
        }
        for index in (0..new.fields.len()).filter(|&index| !kept[index]) {
            self.subject = format!("{owner}.{}", new.fields[index].name);
            if group_of(new, index) <= old.groups().len().max(1) {
                self.misreads(match old.fields.last() {
                    _ if owner.contains('.') => "was added to an object, which cannot grow; append it to the message, with a higher `since`".into(),
                    Some(last) => format!(
                        "was added to a version that devices already send; put it last, with since = {}",
                        u64::from(last.since) + 1
                    ),
                    None => "was added to a message that devices send empty; make a new message".into(),
                });
            } else if !self.is_extensible {
                self.unknown_to_devices("was appended".into(), "this field");
            }
        }
    }

    /// A `skip` and a `const` must stay before the same field.
    fn fillers(&mut self, old: &Record, new: &Record) {
        let list = |record: &Record| {
            let mut listed = Vec::new();
            for group in record.groups().iter().take(old.groups().len().max(1)) {
                let mut next = group.fields.start;
                for slot in &group.slots {
                    match *slot {
                        Slot::Field(index) => next = index + 1,
                        Slot::Filler(filler) => listed.push((group.fields.start, next, filler)),
                    }
                }
            }
            listed
        };
        if list(old) != list(new) {
            self.misreads(
                "a `skip` or `const` was added, removed, moved or changed; restore it".into(),
            );
        }
    }

    fn packing(&mut self, old: &Field, new: &Field) {
        let (Some(before), Some(after)) = (old.packing, new.packing) else {
            return;
        };
        self.must_keep("its number of bits", before.bits, after.bits, APPEND);
        if let (Shape::Bounded(_), Shape::Bounded(_)) = (old.shape, new.shape) {
            let what = "the number of bits of its length";
            self.must_keep(what, old.count_bits(), new.count_bits(), APPEND);
        }
        if before.swapped != after.swapped {
            self.misreads("`endian` changed; restore it".into());
        }
        let absent = |field: &Field| field.absent().map_or("none".into(), |it| it.to_string());
        self.must_keep("`absent`", absent(old), absent(new), APPEND);
        // Steps above a `min` of 0 are the wire values themselves.
        let origin = |field: &Field| match (&field.kind, field.packing) {
            (Kind::Integer(it), Some(packing))
                if packing.from_min && (it.signed || it.min != 0) =>
            {
                format!("steps above {}", it.text(it.min))
            }
            _ => "the wire value".into(),
        };
        self.must_keep("what its bits hold", origin(old), origin(new), APPEND);
    }

    fn field(&mut self, old: &Field, new: &Field) {
        self.renamed(&old.name, &new.name);
        self.must_keep("`optional`", old.optional, new.optional, APPEND);
        self.must_keep("`age`", old.age, new.age, APPEND);
        self.packing(old, new);
        if !old.unit.is_empty() && !new.unit.is_empty() {
            self.must_keep(
                "`unit`",
                &old.unit,
                &new.unit,
                "restore it, since devices still send the old one",
            );
        }
        if let (Some(old), Some(new)) = (old.mavlink_bits, new.mavlink_bits) {
            self.must_keep("`mavlink_bits`", old, new, "restore it");
        }
        if let Some(invalid) = old.invalid.filter(|_| old.invalid != new.invalid) {
            self.misreads(format!(
                "`invalid` changed, so that {invalid} would be shown as a reading; restore it"
            ));
        }
        match (old.shape, new.shape) {
            (Shape::Bounded(old), Shape::Bounded(new)) if old != new => {
                self.limit("`max_count`", new < old, old, new)
            }
            (old, new) => self.must_keep("its shape", shape_text(old), shape_text(new), APPEND),
        }
        match (&old.kind, &new.kind) {
            (Kind::Integer(old), Kind::Integer(new)) if old.signed == new.signed => {
                self.integer(old, new)
            }
            (Kind::Float(old), Kind::Float(new)) if old.bits == new.bits => self.float(old, new),
            (Kind::Object(old), Kind::Object(new)) => self.fields(&self.subject.clone(), old, new),
            (Kind::Enum(old), Kind::Enum(new)) => self.enumeration(old, new),
            (Kind::Time(old), Kind::Time(new)) => {
                self.must_keep("`resolution`", old.name(), new.name(), APPEND)
            }
            (Kind::String { max_len: old }, Kind::String { max_len: new })
            | (Kind::Bytes { max_len: old }, Kind::Bytes { max_len: new }) => {
                let (old, new) = (old.unwrap_or(MAX_LEN), new.unwrap_or(MAX_LEN));
                if old != new {
                    self.limit("`max_len`", new < old, old, new);
                }
            }
            (old, new) => self.must_keep("`type`", old.name(), new.name(), APPEND),
        }
    }

    /// In a plain message, widths share one encoding, so a change of width is a change of range.
    fn integer(&mut self, old: &Integer, new: &Integer) {
        self.must_keep("`scale`", old.step(), new.step(), APPEND);
        let offset = |it: &Integer| it.offset.map_or("0".into(), |offset| offset.to_string());
        self.must_keep("`offset`", offset(old), offset(new), APPEND);
        if old.step() == new.step()
            && old.offset == new.offset
            && (old.min, old.max) != (new.min, new.max)
        {
            let range =
                |it: &Integer| format!("{} [{}, {}]", it.name(), it.text(it.min), it.text(it.max));
            self.limit(
                "the range",
                new.min > old.min || new.max < old.max,
                range(old),
                range(new),
            );
        }
        for (name, mask) in &old.flags {
            if let Some((_, now)) = new.flags.iter().find(|(other, _)| other == name) {
                self.must_keep(&format!("the mask of {name}"), mask, now, "restore it");
            }
        }
        if (old.json_string, old.json_names) != (new.json_string, new.json_names) {
            self.note(
                "`json` changed; the bytes are the same, but readers of JSON must follow".into(),
            );
        }
    }

    fn float(&mut self, old: &Float, new: &Float) {
        let ends = |it: &Float| {
            (
                it.min.unwrap_or(f64::NEG_INFINITY),
                it.max.unwrap_or(f64::INFINITY),
            )
        };
        let (before, after) = (ends(old), ends(new));
        if before != after {
            let range = |(min, max)| format!("[{}, {}]", old.text(min), old.text(max));
            self.limit(
                "the range",
                after.0 > before.0 || after.1 < before.1,
                range(before),
                range(after),
            );
        }
    }

    fn enumeration(&mut self, old: &Enumeration, new: &Enumeration) {
        if old.open && !new.open {
            self.refuses(
                "is no longer `open`, which refuses numbers that devices may send; restore it"
                    .into(),
            );
        }
        for (name, number) in old.values() {
            match (new.number_of(name), new.name_of(*number)) {
                (Some(now), _) => {
                    self.must_keep(&format!("the number of {name}"), *number, now, "restore it")
                }
                (None, Some(other)) if old.number_of(other).is_none() => {
                    self.note(format!(
                        "the value {name} was renamed to {other}; readers and filters must follow"
                    ));
                }
                (None, None) if new.open => self.note(format!(
                    "the value {name} was removed, and now shows as {number}"
                )),
                (None, _) => self.refuses(format!(
                    "the value {name} was removed; keep it while devices send {number}"
                )),
            }
        }
        if old.open {
            return;
        }
        if new.open {
            self.unknown_to_devices("is now `open`".into(), "an unlisted number");
        }
        for (name, number) in new.values() {
            if old.name_of(*number).is_none() && old.number_of(name).is_none() {
                self.unknown_to_devices(format!("the value {name} was added"), "this value");
            }
        }
    }
}

/// From 1.
fn group_of(message: &Record, field: usize) -> usize {
    message
        .groups()
        .partition_point(|group| group.fields.start <= field)
}

fn shape_text(shape: Shape) -> String {
    match shape {
        Shape::Single => "a single value".into(),
        Shape::Fixed(count) => format!("count = {count}"),
        Shape::Bounded(count) => format!("max_count = {count}"),
    }
}
