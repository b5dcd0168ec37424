//! Message types back to TOML, in one canonical spelling.

use pith_model::{Enforce, Field, Kind, Mavlink, MessageType, Resolution, Shape, Template};
use toml_writer::{ToTomlKey, ToTomlValue, TomlKeyBuilder, TomlStringBuilder};

/// A complete set of this one message, which `load_str` reads back equal.
pub fn print_message(message: &MessageType) -> String {
    print_set(&message.name, "", [message])
}

pub fn print_set<'a>(
    name: &str,
    description: &str,
    messages: impl IntoIterator<Item = &'a MessageType>,
) -> String {
    let mut head = Pairs::default();
    head.add("name", quoted(name));
    head.text("description", description);
    let mut out = head.lines();
    for message in messages {
        out += "\n[[message]]\n";
        out += &message_pairs(message).lines();
        out += "fields = [\n";
        for field in &message.fields {
            out += &format!("  {},\n", field_pairs(field).inline());
        }
        out += "]\n";
    }
    out
}

fn message_pairs(message: &MessageType) -> Pairs {
    let mut pairs = Pairs::default();
    pairs.add("id", message.id);
    pairs.text("name", &message.name);
    pairs.text("description", &message.description);
    if Template::parse(Template::DEFAULT, &message.name).as_ref() != Ok(&message.topic) {
        pairs.text("topic", &message.topic.to_string());
    }
    if let Some(direction) = message.direction {
        pairs.text("direction", direction.name());
    }
    pairs.flag("retain", message.retain);
    pairs.flag("extensible", message.extensible);
    if message.enforce == Enforce::Warn {
        pairs.text("enforce", "warn");
    }
    if let Some(Mavlink { id, crc_extra }) = message.mavlink {
        pairs.add(
            "mavlink",
            format_args!("{{ id = {id}, crc_extra = {crc_extra} }}"),
        );
    }
    pairs
}

fn field_pairs(field: &Field) -> Pairs {
    let mut pairs = Pairs::default();
    pairs.text("name", &field.name);
    pairs.text("type", field.kind.name());
    match field.shape {
        Shape::Single => {}
        Shape::Fixed(count) => pairs.add("count", count),
        Shape::Bounded(count) => pairs.add("max_count", count),
    }
    add_kind(&field.kind, &mut pairs);
    pairs.some("mavlink_bits", field.mavlink_bits);
    pairs.some("invalid", field.invalid);
    pairs.text("unit", &field.unit);
    pairs.text("device_class", &field.device_class);
    pairs.text("state_class", &field.state_class);
    pairs.flag("optional", field.optional);
    pairs.some("since", Some(field.since).filter(|&since| since != 1));
    pairs.text("description", &field.description);
    // The long lists go last, where they hide nothing.
    match &field.kind {
        Kind::Enum(enumeration) => pairs.names("values", enumeration.values()),
        Kind::Integer(integer) => pairs.names("flags", &integer.flags),
        _ => {}
    }
    pairs
}

fn add_kind(kind: &Kind, pairs: &mut Pairs) {
    match kind {
        Kind::Integer(integer) => {
            let (least, most) = integer.type_range();
            pairs.some("scale", integer.scale);
            pairs.some(
                "min",
                (integer.min != least).then(|| integer.step().text(integer.min)),
            );
            pairs.some(
                "max",
                (integer.max != most).then(|| integer.step().text(integer.max)),
            );
            pairs.some("json", integer.json_string.then_some("\"string\""));
        }
        Kind::Float(float) => {
            pairs.some("min", float.min.map(|min| float.text(min)));
            pairs.some("max", float.max.map(|max| float.text(max)));
        }
        Kind::Enum(enumeration) => pairs.flag("open", enumeration.open),
        Kind::Bool | Kind::Time(Resolution::Seconds) => {}
        Kind::Time(resolution) => pairs.text("resolution", resolution.name()),
        Kind::String { max_len } | Kind::Bytes { max_len } => pairs.some("max_len", *max_len),
    }
}

/// `key = value` items. Those that would state a default are left out.
#[derive(Default)]
struct Pairs(Vec<String>);

impl Pairs {
    fn add(&mut self, key: &str, value: impl std::fmt::Display) {
        self.0.push(format!("{key} = {value}"));
    }

    fn some(&mut self, key: &str, value: Option<impl std::fmt::Display>) {
        if let Some(value) = value {
            self.add(key, value);
        }
    }

    fn text(&mut self, key: &str, text: &str) {
        self.some(key, (!text.is_empty()).then(|| quoted(text)));
    }

    fn flag(&mut self, key: &str, set: bool) {
        self.some(key, set.then_some(true));
    }

    fn names(&mut self, key: &str, names: &[(String, u64)]) {
        let mut table = Self::default();
        for (name, number) in names {
            table.add(
                &TomlKeyBuilder::new(name).as_default().to_toml_key(),
                number,
            );
        }
        self.some(key, (!names.is_empty()).then(|| table.inline()));
    }

    fn lines(&self) -> String {
        self.0.join("\n") + "\n"
    }

    fn inline(&self) -> String {
        format!("{{ {} }}", self.0.join(", "))
    }
}

fn quoted(text: &str) -> String {
    TomlStringBuilder::new(text).as_basic().to_toml_value()
}
