//! The discovery messages of one device's message: a topic and a payload for each value.

use pith_model::{Catalog, Field, Kind, MessageType, NodeId};
use serde_json::{Value, json};

use crate::{classes, config::Config};

pub const COMPONENTS: [&str; 2] = ["sensor", "binary_sensor"];
/// A longer array is a waveform or a buffer, and no set of sensors.
const MOST_ELEMENTS: usize = 16;
/// Home Assistant refuses a longer state.
const STATE_CHARS: usize = 255;

/// One message of one node. The node is 0 where the message's topic names none.
pub struct Source<'a> {
    pub config: &'a Config,
    pub catalog: &'a Catalog,
    pub message: &'a MessageType,
    pub node: NodeId,
}

/// The node and the message's name that a discovery topic of ours spells.
pub fn source_of(topic: &str) -> Option<(NodeId, &str)> {
    let mut parts = topic.rsplit('/').nth(1)?.split('-');
    let node = parts.next()?;
    let (network, node) = node.split_once('_').unwrap_or(("0", node));
    Some((
        NodeId::new(network.parse().ok()?, node.parse().ok()?),
        parts.next()?,
    ))
}

/// A discovery topic may not hold a `:`.
fn spell(node: NodeId) -> String {
    node.to_string().replace(':', "_")
}

impl Source<'_> {
    pub fn state_topic(&self) -> String {
        let mut topic = String::new();
        (self.catalog).write_topic(self.message, self.node, &mut topic);
        topic
    }

    pub fn entities(&self) -> Vec<(String, String)> {
        let mut entities = Vec::new();
        for field in &self.message.fields {
            let elements = field.shape.most();
            if elements <= MOST_ELEMENTS && !matches!(field.kind, Kind::Bytes { .. }) {
                let indexes = (0..elements).map(|index| field.is_array().then_some(index));
                entities.extend(indexes.map(|index| self.entity(field, index)));
            }
        }
        entities
    }

    fn entity(&self, field: &Field, index: Option<usize>) -> (String, String) {
        let Config { prefix, id, .. } = self.config;
        // No name of a message or a field holds a `-`.
        let mut object = format!("{}-{}-{}", spell(self.node), self.message.name, field.name);
        let mut name = self.title(field);
        if let Some(index) = index {
            object += &format!("-{index}");
            name += &format!(" {index}");
        }
        let device_class = classes::device_class(field);
        let mut entity = json!({
            "name": name,
            "unique_id": format!("{id}-{object}"),
            "state_topic": self.state_topic(),
            "value_template": template(field, index),
            "unit_of_measurement": classes::unit(field),
            "device_class": device_class,
            "state_class": classes::state_class(field),
            "expire_after": self.config.expire_after_s,
            "device": self.device(),
            "origin": {"name": "Pith", "sw_version": env!("CARGO_PKG_VERSION")},
        });
        match &field.kind {
            Kind::Bool => {
                entity["payload_on"] = "True".into();
                entity["payload_off"] = "False".into();
            }
            Kind::Enum(enumeration) if device_class == Some("enum") => {
                // Home Assistant trims what a template gives.
                let names = enumeration.values().iter().map(|(name, _)| name.trim());
                entity["options"] = names.collect();
            }
            Kind::Integer(integer) => {
                let step = integer.scale.map(|scale| scale.text(1));
                let decimals = step.and_then(|step| Some(step.split_once('.')?.1.len()));
                entity["suggested_display_precision"] = decimals.into();
            }
            _ => {}
        }
        if let Value::Object(keys) = &mut entity {
            keys.retain(|_, value| !value.is_null());
        }
        let component = COMPONENTS[usize::from(field.kind == Kind::Bool)];
        let topic = format!("{prefix}/{component}/{id}/{object}/config");
        (topic, entity.to_string())
    }

    fn device(&self) -> Value {
        let (key, name) = match (self.node, self.catalog.name_of(self.node)) {
            (NodeId { network, node: 0 }, _) => {
                let key = match network {
                    0 => self.message.name.clone(),
                    _ => format!("{}-{network}", self.message.name),
                };
                let name = sentence(&key.replace('-', " "));
                (key, name)
            }
            (node, Some(name)) => (spell(node), name.into()),
            (node, None) => (spell(node), format!("Node {node}")),
        };
        json!({"identifiers": [format!("{}-{key}", self.config.id)], "name": name})
    }

    /// The name includes the message's only where a device could have two fields of one name.
    fn title(&self, field: &Field) -> String {
        let is_rival = |other: &MessageType| {
            other.id != self.message.id
                && other.field_index(&field.name).is_some()
                && self.config.announces(&other.name)
        };
        match self.catalog.messages().any(|other| is_rival(other)) {
            true => sentence(&format!("{}_{}", self.message.name, field.name)),
            false => sentence(&field.name),
        }
    }
}

fn sentence(name: &str) -> String {
    let mut words = name.replace('_', " ");
    if let Some(first) = words.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    words
}

/// Gives `None`, which Home Assistant shows as unknown, for whatever is absent. Of a schema's
/// texts only the field's name goes in, which is letters, digits and `_`. It is quoted, or Jinja
/// would take `items` or `values` for a method.
fn template(field: &Field, index: Option<usize>) -> String {
    let mut value = format!("(value_json | default({{}})).get('{}')", field.name);
    if let Some(index) = index {
        value = format!("({value} or [])[{index}] | default(none)");
    }
    match field.kind {
        Kind::String { .. } => format!(
            "{{% set text = {value} %}}{{{{ text[:{STATE_CHARS}] if text is string else none }}}}"
        ),
        _ => format!("{{{{ {value} }}}}"),
    }
}
