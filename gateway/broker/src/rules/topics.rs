//! What the configuration says about topics: their priority, history, decoders and owners.

use pith_access::Identity;
use pith_plugin::{Decoding, Name, PRIORITIES, Reason, Refusal, Reserved, TopicFilter};
use serde::{Deserialize, Deserializer, de::Error};

const USUAL_PRIORITY: u8 = 1;

#[derive(Clone, Default)]
pub struct Topics {
    pub priorities: Vec<Priority>,
    pub history: History,
    /// The first that names a topic reads its payloads.
    pub decoders: Vec<Decoding>,
    pub reserved: Vec<Reserved>,
}

/// One `[[priority]]` table. The first that fits a topic decides.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Priority {
    /// A topic filter. The first table that fits a topic decides.
    topic: TopicFilter,
    /// From 0 to 3; the highest crosses a link first. Other topics have 1.
    #[serde(deserialize_with = "level")]
    level: u8,
}

/// The `[history]` table: what is logged at QoS 0. QoS 1 and 2 always are.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    /// Keeps every message that has a schema, at QoS 0 too.
    readings: bool,
    /// Filters of other topics to keep at QoS 0.
    topics: Vec<TopicFilter>,
}

impl Default for History {
    fn default() -> Self {
        Self {
            readings: true,
            topics: Vec::new(),
        }
    }
}

impl Topics {
    #[inline]
    pub(crate) fn decoder(&self, topic: &str) -> Option<&Decoding> {
        let names_it = |it: &&Decoding| it.topics.iter().any(|filter| filter.matches(topic));
        self.decoders.iter().find(names_it)
    }

    /// Refuses a topic that is reserved for others, and gives the label of one that is `who`'s.
    #[inline]
    pub(crate) fn label(&self, who: &Identity, topic: &str) -> Result<Option<&Name>, Refusal> {
        let mut other = None;
        for reserved in self.reserved.iter().filter(|it| it.topics.matches(topic)) {
            if reserved.owner.is(who) {
                return Ok(Some(&reserved.label));
            }
            other = Some(reserved);
        }
        other.map_or(Ok(None), |Reserved { owner, label, .. }| {
            let detail = format!("{topic:?} is reserved for {label}: only {owner} may publish it");
            Err(Refusal::new(Reason::Auth, detail))
        })
    }

    pub(crate) fn priority(&self, topic: &str) -> u8 {
        let rule = self
            .priorities
            .iter()
            .find(|rule| rule.topic.matches(topic));
        rule.map_or(USUAL_PRIORITY, |rule| rule.level)
    }

    pub(crate) fn keeps_readings(&self) -> bool {
        self.history.readings
    }

    pub(crate) fn keeps(&self, topic: &str, has_schema: bool) -> bool {
        let History { readings, topics } = &self.history;
        *readings && has_schema || topics.iter().any(|filter| filter.matches(topic))
    }
}

fn level<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u8, D::Error> {
    match u8::deserialize(deserializer)? {
        level @ ..PRIORITIES => Ok(level),
        _ => Err(D::Error::custom("a level is 0 (lowest) to 3")),
    }
}
