//! A rule's topic: an MQTT filter with `{user}`, `{client}`, `{node}` and `{network}` in it.
//!
//! Clients choose their own ids, so a value is never pasted into a filter unchecked. One that
//! is missing, or that would change the filter's shape, voids an allow and widens a deny.

use crate::Identity;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Allow,
    Deny,
}

#[derive(Debug, Clone)]
pub struct Pattern(Vec<Level>);

#[derive(Debug, Clone)]
enum Level {
    Literal(String),
    Personal(Vec<Part>),
    One,
    Rest,
}

#[derive(Debug, Clone)]
enum Part {
    Text(String),
    User,
    Client,
    Network,
    /// `{node}` in a pattern that has `{network}`.
    Node,
    /// `{node}` in a pattern without `{network}`. It includes the network, so that no two devices
    /// are taken for one.
    NodeId,
}

/// How far an identity's values can stand in a level, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Exact,
    /// Missing or a wildcard: a deny covers this level, whatever it holds.
    AnyLevel,
    /// It holds a `/`: a deny covers all from this level down.
    AnyDepth,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        pith_filter::topic::check_filter(text).map_err(|error| error.to_string())?;
        if pith_filter::topic::is_reserved(text) {
            let prefix = text.split('/').next().unwrap_or(text);
            return Err(format!(
                "rules apply to the topic behind `{prefix}/`; write that topic alone"
            ));
        }
        let levels = text.split('/').map(Level::parse);
        let mut levels = levels.collect::<Result<Vec<_>, _>>()?;
        let personal = levels.iter_mut().filter_map(|level| match level {
            Level::Personal(parts) => Some(parts),
            _ => None,
        });
        let parts: Vec<_> = personal.flatten().collect();
        if parts.iter().any(|part| matches!(part, Part::Network)) {
            let nodes = parts
                .into_iter()
                .filter(|part| matches!(part, Part::NodeId));
            nodes.for_each(|part| *part = Part::Node);
        }
        Ok(Self(levels))
    }

    /// As in MQTT, only a pattern that spells out a leading `$` reaches such topics.
    pub fn matches(&self, identity: &Identity, topic: &str, effect: Effect) -> bool {
        if topic.starts_with('$') && !self.reaches_dollar(topic, effect) {
            return false;
        }
        let mut names = topic.split('/');
        for level in &self.0 {
            let fits = match level {
                Level::Rest => return true,
                Level::One => names.next().is_some(),
                Level::Literal(text) => names.next() == Some(text),
                Level::Personal(parts) => match (fit(parts, identity), effect) {
                    (Fit::Exact, _) => names.next().is_some_and(|n| spells(parts, identity, n)),
                    (_, Effect::Allow) => false,
                    (Fit::AnyLevel, Effect::Deny) => names.next().is_some(),
                    (Fit::AnyDepth, Effect::Deny) => return true,
                },
            };
            if !fits {
                return false;
            }
        }
        names.next().is_none()
    }

    /// Whether the first level can stand for that of a topic or filter that starts with `$`.
    pub fn reaches_dollar(&self, topic: &str, effect: Effect) -> bool {
        match self.0.first() {
            Some(Level::Literal(_)) => true,
            Some(Level::Personal(_)) => effect == Effect::Deny && !is_system(topic),
            _ => false,
        }
    }

    /// The plain filter that this is for one identity, if there is any.
    pub fn filter(&self, identity: &Identity, effect: Effect) -> Option<String> {
        let mut levels = Vec::new();
        for level in &self.0 {
            levels.push(match level {
                Level::Rest => "#".to_owned(),
                Level::One => "+".to_owned(),
                Level::Literal(text) => text.clone(),
                Level::Personal(parts) => match (fit(parts, identity), effect) {
                    (Fit::Exact, _) => (parts.iter())
                        .map(|part| part.with_value(identity, str::to_owned))
                        .collect(),
                    (_, Effect::Allow) => return None,
                    (Fit::AnyLevel, Effect::Deny) => "+".to_owned(),
                    (Fit::AnyDepth, Effect::Deny) => {
                        levels.push("#".to_owned());
                        break;
                    }
                },
            });
        }
        Some(levels.join("/"))
    }
}

/// Whether a topic or a filter lies under `$SYS`.
pub fn is_system(topic: &str) -> bool {
    topic == "$SYS" || topic.starts_with("$SYS/")
}

impl Level {
    fn parse(level: &str) -> Result<Self, String> {
        match level {
            "+" => return Ok(Self::One),
            "#" => return Ok(Self::Rest),
            _ => {}
        }
        let placeholders = [
            ("{user}", Part::User),
            ("{client}", Part::Client),
            ("{node}", Part::NodeId),
            ("{network}", Part::Network),
        ];
        let (mut parts, mut text, mut rest) = (Vec::new(), String::new(), level);
        while let Some(at) = rest.find(['{', '}']) {
            text.push_str(&rest[..at]);
            rest = &rest[at..];
            if rest.starts_with("{{") || rest.starts_with("}}") {
                text.push_str(&rest[..1]);
                rest = &rest[2..];
            } else if let Some((name, part)) = placeholders.iter().find(|p| rest.starts_with(p.0)) {
                parts.extend([Part::Text(std::mem::take(&mut text)), part.clone()]);
                rest = &rest[name.len()..];
            } else {
                return Err(format!(
                    "`{level}` is not {{user}}, {{client}}, {{node}} or {{network}}; double a brace \
                     that is part of the topic"
                ));
            }
        }
        text.push_str(rest);
        if parts.is_empty() {
            return Ok(Self::Literal(text));
        }
        parts.push(Part::Text(text));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Ok(Self::Personal(parts))
    }
}

impl Part {
    /// A missing value is empty.
    fn with_value<T>(&self, identity: &Identity, then: impl FnOnce(&str) -> T) -> T {
        match (self, identity.node) {
            (Self::Text(text), _) => then(text),
            (Self::User, _) => then(identity.user.as_deref().unwrap_or("")),
            (Self::Client, _) => then(&identity.client),
            (Self::Network, _) => number(identity.network, then),
            (Self::NodeId, Some(id)) if id.network != 0 => then(&String::from(id)),
            (Self::Node | Self::NodeId, id) => number(id.map(|id| id.node), then),
        }
    }
}

fn number<T>(number: Option<u16>, then: impl FnOnce(&str) -> T) -> T {
    let mut digits = itoa::Buffer::new();
    then(number.map_or("", |number| digits.format(number)))
}

fn fit(parts: &[Part], identity: &Identity) -> Fit {
    let judge = |value: &str| {
        if value.contains('/') {
            Fit::AnyDepth
        } else if value.is_empty() || value.contains(['+', '#']) {
            Fit::AnyLevel
        } else {
            Fit::Exact
        }
    };
    let fits = parts.iter().map(|part| part.with_value(identity, judge));
    fits.max().unwrap_or(Fit::Exact)
}

fn spells(parts: &[Part], identity: &Identity, name: &str) -> bool {
    let rest = parts.iter().try_fold(name, |rest, part| {
        part.with_value(identity, |value| rest.strip_prefix(value))
    });
    rest == Some("")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_under_a_subscriptions_prefix_is_refused_since_it_would_never_apply() {
        for prefix in "$share $as $where $view $notify $latest $pull".split(' ') {
            let why = Pattern::parse(&format!("{prefix}/1/photos/#"))
                .err()
                .unwrap();
            assert!(why.contains(&format!("behind `{prefix}/`")), "{why}");
        }
        assert!(Pattern::parse("$SYS/#").is_ok());
    }
}
