//! A message as filters see it. The broker makes one for each message, and a payload is parsed only
//! once some filter asks for a field.

use std::cell::OnceCell;

use base64::prelude::{BASE64_STANDARD, Engine};
use pith_model::{Kind, MessageType, NodeId, Reading, Value as Wire};

use crate::json::Json;
use crate::language::{Path, Step};
use crate::number::Number;
use crate::value::Value;

#[derive(Clone, Copy, Debug)]
pub enum Content<'a> {
    /// A payload with the message type that decoded it, which need not be in the catalog.
    Reading(&'a MessageType, &'a Reading),
    /// Any other payload. It has fields if it is a JSON object.
    Bytes(&'a [u8]),
}

/// One message under test. Use the same subject for every filter, since it caches what they parse.
pub struct Subject<'a> {
    topic: &'a str,
    node: Option<NodeId>,
    component: Option<u8>,
    rssi: Option<i32>,
    snr: Option<f32>,
    content: Content<'a>,
    /// When a live message arrived.
    pub(crate) live_at_ms: Option<u64>,
    json: OnceCell<Option<Json<'a>>>,
    /// The text of a reading's `bytes`, by field and element.
    base64: OnceCell<Vec<Vec<String>>>,
}

impl<'a> Subject<'a> {
    /// A retained or stored message. `changed` and `every` are true for it, and do not remember it.
    pub fn new(topic: &'a str, node: Option<NodeId>, content: Content<'a>) -> Self {
        Self {
            topic,
            node,
            component: None,
            rssi: None,
            snr: None,
            content,
            live_at_ms: None,
            json: OnceCell::new(),
            base64: OnceCell::new(),
        }
    }

    /// Names the MAVLink component that sent the message, for `$component`.
    pub fn sent_by(self, component: Option<u8>) -> Self {
        Self { component, ..self }
    }

    /// Says how well a back end heard the message, for `$rssi` and `$snr`.
    pub fn heard_with(self, rssi: Option<i32>, snr: Option<f32>) -> Self {
        Self { rssi, snr, ..self }
    }

    /// Marks the message as live. Each filter must then see it just once.
    pub fn arrived_at(&mut self, now_ms: u64) {
        self.live_at_ms = Some(now_ms);
    }

    pub fn topic(&self) -> &'a str {
        self.topic
    }

    pub(crate) fn value(&self, path: &Path) -> Value<'_> {
        let value = match (path, self.content) {
            (Path::Topic, _) => Some(Value::Text(self.topic)),
            (Path::Node, _) => self.node.map(|id| whole(id.node)),
            (Path::Network, _) => self.node.map(|id| whole(id.network)),
            (Path::Component, _) => self.component.map(|id| whole(id.into())),
            (Path::Rssi, _) => (self.rssi).map(|it| Value::Number(Number::scaled(it.into(), 0))),
            (Path::Snr, _) => self.snr.and_then(Number::shortest).map(Value::Number),
            (Path::Message, Content::Reading(message, _)) => Some(Value::Text(&message.name)),
            (_, Content::Reading(message, reading)) => self.field(path, message, reading),
            (_, Content::Bytes(_)) => self.json_at(path).map(Json::value),
        };
        value.unwrap_or(Value::Null)
    }

    /// Whether an element of the array at `path` passes; `None` if there is no array.
    pub(crate) fn any_element(&self, path: &Path, passes: impl Fn(Value) -> bool) -> Option<bool> {
        let Content::Reading(message, reading) = self.content else {
            return Some(
                self.json_at(path)?
                    .elements()?
                    .iter()
                    .map(Json::value)
                    .any(passes),
            );
        };
        let (name, []) = path.field()? else {
            return None;
        };
        let index = message.field_index(name)?;
        let Wire::Array(count) = reading.get(index) else {
            return None;
        };
        let element = |at| self.convert(message, reading, index, Some(at));
        Some(
            (0..count)
                .map(|at| element(at).unwrap_or(Value::Null))
                .any(passes),
        )
    }

    /// How many fields `field_name` knows.
    pub(crate) fn field_count(&self) -> usize {
        match self.content {
            Content::Reading(message, _) => message.fields.len(),
            Content::Bytes(_) => self.json().map_or(0, |json| json.members().len()),
        }
    }

    pub(crate) fn field_name(&self, index: usize) -> Option<&str> {
        match self.content {
            Content::Reading(message, _) => Some(&message.fields.get(index)?.name),
            Content::Bytes(_) => Some(&self.json()?.members().get(index)?.0),
        }
    }

    fn json(&self) -> Option<&Json<'a>> {
        let Content::Bytes(payload) = self.content else {
            return None;
        };
        self.json.get_or_init(|| Json::object(payload)).as_ref()
    }

    fn json_at(&self, path: &Path) -> Option<&Json<'a>> {
        let (name, steps) = path.field()?;
        steps
            .iter()
            .try_fold(self.json()?.member(name)?, |json, step| match step {
                Step::Member(name) => json.member(name),
                Step::Element(index) => json.elements()?.get(*index),
            })
    }

    fn field(
        &self,
        path: &Path,
        message: &'a MessageType,
        reading: &'a Reading,
    ) -> Option<Value<'_>> {
        let (name, steps) = path.field()?;
        let element = match steps {
            [] => None,
            [Step::Element(element)] => Some(*element),
            _ => return None,
        };
        self.convert(message, reading, message.field_index(name)?, element)
    }

    /// From the wire's value to the one that the JSON shows.
    fn convert(
        &self,
        message: &'a MessageType,
        reading: &'a Reading,
        index: usize,
        element: Option<usize>,
    ) -> Option<Value<'_>> {
        let (field, kind) = (&message.fields[index], &message.fields[index].kind);
        let wire = element.map_or_else(|| reading.get(index), |at| reading.element(index, at));
        Some(match field.shown(wire) {
            Wire::Null => return None,
            Wire::Bool(value) => Value::Bool(value),
            Wire::Unsigned(wire) => integer(kind, wire.into()),
            Wire::Signed(wire) => integer(kind, wire.into()),
            Wire::F32(float) => Value::Number(Number::shortest(float)?),
            Wire::F64(float) => Value::Number(Number::shortest(float)?),
            Wire::String(text) => Value::Text(text),
            Wire::Bytes(_) => {
                let texts = self.base64.get_or_init(|| base64_fields(message, reading));
                Value::Text(texts[index].get(element.unwrap_or(0))?)
            }
            Wire::Array(_) => Value::Composite,
        })
    }
}

fn whole(number: u16) -> Value<'static> {
    Value::Number(Number::scaled(number.into(), 0))
}

fn integer(kind: &Kind, wire: i128) -> Value<'_> {
    match kind {
        Kind::Integer(integer) => {
            let step = integer.step();
            Value::Number(Number::scaled(wire * i128::from(step.units), step.decimals))
        }
        Kind::Enum(values) => match values.name_of(wire as u64) {
            Some(name) => Value::Name(name),
            None => Value::Unlisted(Number::scaled(wire, 0)),
        },
        Kind::Time(unit) => Value::Time(Number::scaled(wire, unit.per_second().ilog10())),
        _ => Value::Null,
    }
}

fn base64_fields(message: &MessageType, reading: &Reading) -> Vec<Vec<String>> {
    let encode = |wire| match wire {
        Wire::Bytes(bytes) => Some(BASE64_STANDARD.encode(bytes)),
        _ => None,
    };
    let field = |index| {
        reading
            .elements(index)
            .chain([reading.get(index)])
            .map_while(encode)
            .collect()
    };
    (0..message.fields.len()).map(field).collect()
}
