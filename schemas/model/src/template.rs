//! Topic templates.

use std::fmt;

use crate::NodeId;
use crate::node::{parse_network, parse_node};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Level {
    /// Fixed text. `{message}` has become the message's name.
    Literal(String),
    Network,
    /// `{node}` in a template that has `{network}`.
    Node,
    /// `{node}` in a template without `{network}`: a whole [`NodeId`], so that no two devices share
    /// a topic.
    NodeId,
    /// The device's registered name or, if it has none, what `{node}` would be. Any level can be one.
    Name,
}

impl Level {
    /// Whether a topic can have `text` here.
    pub fn fits(&self, text: &str) -> bool {
        match self {
            Self::Literal(own) => own == text,
            Self::Network => parse_network(text).is_some(),
            Self::Node => parse_node(text).is_some(),
            Self::NodeId => NodeId::in_level(text).is_some(),
            Self::Name => true,
        }
    }

    /// The level as it is written in a template.
    pub fn text(&self) -> &str {
        match self {
            Self::Literal(text) => text,
            Self::Network => "{network}",
            Self::Node | Self::NodeId => "{node}",
            Self::Name => "{name}",
        }
    }

    fn is_device(&self) -> bool {
        matches!(self, Self::Node | Self::NodeId | Self::Name)
    }
}

/// A topic in which one level may be the device, and one its network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    levels: Vec<Level>,
    /// The text before the first placeholder, or all of it.
    prefix: String,
    /// Each placeholder, with the text after it.
    places: Vec<(Level, String)>,
}

/// What a topic has in the places of a template.
#[derive(Clone, Copy, Default)]
pub(crate) struct Filling<'a> {
    pub network: Option<u16>,
    pub device: Option<&'a str>,
}

impl Filling<'_> {
    /// The device, if it is spelled in numbers.
    pub fn node(self) -> Option<NodeId> {
        match self.network {
            Some(network) => Some(NodeId::new(network, parse_node(self.device?)?)),
            None => NodeId::in_level(self.device?),
        }
    }
}

impl Template {
    pub const DEFAULT: &str = "nodes/{node}/{message}";
    pub const MAX_BYTES: usize = 1024;
    pub const MAX_LEVELS: usize = 32;

    /// The error says what to change.
    pub fn parse(text: &str, message: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err(format!(
                "write a topic, or leave the key out for \"{}\"",
                Self::DEFAULT
            ));
        }
        if text.starts_with('$') {
            return Err("remove the leading $, which marks the gateway's own topics".into());
        }
        if text.contains(['+', '#']) {
            return Err("remove the wildcard; write {node} for the level that varies".into());
        }
        if text.contains(char::is_control) {
            return Err("remove the control character".into());
        }
        let has_network = text.contains("{network}");
        let levels = text
            .split('/')
            .map(|level| match level {
                "{network}" => Ok(Level::Network),
                "{node}" if has_network => Ok(Level::Node),
                "{node}" => Ok(Level::NodeId),
                "{name}" => Ok(Level::Name),
                "{message}" => Ok(Level::Literal(message.into())),
                _ if level.contains(['{', '}']) => Err(format!(
                    "change the level {level:?}: the placeholders are {{node}}, {{name}}, {{network}} and {{message}}, and each fills a whole level"
                )),
                _ => Ok(Level::Literal(level.into())),
            })
            .collect::<Result<Vec<_>, _>>()?;
        if levels.iter().filter(|level| level.is_device()).count() > 1 {
            return Err("write {node} only once, or {name} in its place".into());
        }
        if text.matches("{network}").count() > 1 {
            return Err("write {network} only once".into());
        }
        let filled = text.replace("{message}", message);
        if filled.len() > Self::MAX_BYTES || levels.len() > Self::MAX_LEVELS {
            return Err(format!(
                "shorten it to {} bytes and {} levels",
                Self::MAX_BYTES,
                Self::MAX_LEVELS
            ));
        }
        let (mut prefix, mut places) = (String::new(), Vec::<(Level, String)>::new());
        for (at, level) in levels.iter().enumerate() {
            let fixed = places.last_mut().map_or(&mut prefix, |(_, after)| after);
            fixed.push_str(if at == 0 { "" } else { "/" });
            match level {
                Level::Literal(text) => fixed.push_str(text),
                place => places.push((place.clone(), String::new())),
            }
        }
        Ok(Self {
            levels,
            prefix,
            places,
        })
    }

    pub fn levels(&self) -> &[Level] {
        &self.levels
    }

    /// Whether it has `{node}` or `{name}`.
    pub fn has_node(&self) -> bool {
        self.places.iter().any(|(place, _)| place.is_device())
    }

    pub fn has_network(&self) -> bool {
        self.has(&Level::Network)
    }

    pub fn is_by_name(&self) -> bool {
        self.has(&Level::Name)
    }

    #[inline]
    fn has(&self, level: &Level) -> bool {
        self.places.iter().any(|(place, _)| place == level)
    }

    /// Appends the topic as a device knows it: by its node, and with `{network}` left in.
    pub fn write(&self, node: u16, out: &mut String) {
        self.fill(out, |place, out| match place {
            Level::Network => out.push_str(place.text()),
            _ => NodeId::from(node).write(out),
        });
    }

    /// Appends a device's topic. `name` is used only for `{name}`.
    #[inline]
    pub(crate) fn write_for(&self, id: NodeId, name: Option<&str>, out: &mut String) {
        self.fill(out, |place, out| match (place, name) {
            (Level::Name, Some(name)) => out.push_str(name),
            (Level::Network, _) => out.push_str(itoa::Buffer::new().format(id.network)),
            _ if self.has_network() => NodeId::from(id.node).write(out),
            _ => id.write(out),
        });
    }

    /// The topic filter for all its topics.
    pub fn filter(&self) -> String {
        let mut filter = String::new();
        self.fill(&mut filter, |_, out| out.push('+'));
        filter
    }

    #[inline]
    fn fill(&self, out: &mut String, write: impl Fn(&Level, &mut String)) {
        out.push_str(&self.prefix);
        for (place, after) in &self.places {
            write(place, out);
            out.push_str(after);
        }
    }

    /// `None` when the template cannot give `topic`.
    pub(crate) fn filling<'a>(&self, topic: &'a str) -> Option<Filling<'a>> {
        let (mut rest, mut filling) = (topic.strip_prefix(&self.prefix)?, Filling::default());
        for (place, after) in &self.places {
            let end = rest.bytes().position(|byte| byte == b'/');
            let (level, tail) = rest.split_at(end.unwrap_or(rest.len()));
            match place {
                Level::Network => filling.network = Some(parse_network(level)?),
                _ => filling.device = Some(place.fits(level).then_some(level)?),
            }
            rest = tail.strip_prefix(after)?;
        }
        rest.is_empty().then_some(filling)
    }

    /// `None` when the template cannot give `topic`; `Some(None)` when it does and spells no node.
    pub fn node_of(&self, topic: &str) -> Option<Option<NodeId>> {
        self.filling(topic).map(Filling::node)
    }

    /// What `topic` has for `{network}`.
    pub fn network_of(&self, topic: &str) -> Option<u16> {
        self.filling(topic)?.network
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.fill(&mut text, |place, out| out.push_str(place.text()));
        f.write_str(&text)
    }
}
