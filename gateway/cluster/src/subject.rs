//! Topics as subjects, and topic filters as a few subjects with wildcards.
//!
//! Each level is one token, percent-encoded. A last token ends every subject, so that `a.>`
//! takes the topic `a`, as `a/#` does. A subject must fit a line of the NATS protocol, so a long
//! level becomes its digest and the deepest are left out; a record holds its topic in full.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::digest::{SHA256, digest};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'$');
const END: &str = "%";
const EMPTY: &str = "%-";
const ONE: &str = "*";
const REST: &str = ">";
const MOST_LEVELS: usize = 32;
const MOST_TOKEN_BYTES: usize = 96;

pub fn fingerprint(bytes: &[u8]) -> String {
    hex::encode(&digest(&SHA256, bytes).as_ref()[..16])
}

fn token(level: &str) -> String {
    match utf8_percent_encode(level, ESCAPED).to_string() {
        token if token.is_empty() => EMPTY.into(),
        token if token.len() > MOST_TOKEN_BYTES => format!("%%{}", fingerprint(level.as_bytes())),
        token => token,
    }
}

pub fn of_topic(prefix: &str, topic: &str) -> String {
    let mut subject = prefix.to_owned();
    for level in topic.split('/').take(MOST_LEVELS) {
        subject.extend([&token(level), "."]);
    }
    subject + END
}

/// Tokens, of which the last is [`END`] or [`REST`].
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Pattern(Vec<String>);

impl Pattern {
    fn of(filter: &str) -> Self {
        let mut tokens = Vec::new();
        for level in filter.split('/').take(MOST_LEVELS) {
            match level {
                "#" => return Self([tokens, vec![REST.into()]].concat()),
                "+" => tokens.push(ONE.into()),
                _ => tokens.push(token(level)),
            }
        }
        tokens.push(END.into());
        Self(tokens)
    }

    fn pairs<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a str, &'a str)> {
        (self.0.iter().zip(&other.0)).map(|(a, b)| (a.as_str(), b.as_str()))
    }

    fn covers(&self, other: &Self) -> bool {
        self.pairs(other)
            .all(|(a, b)| a == b || a == REST || a == ONE && b != REST && b != END)
    }

    /// NATS refuses a consumer whose subjects overlap. To NATS, `*` may also stand for [`END`].
    fn overlaps(&self, other: &Self) -> bool {
        let is_open = |a: &Self, b: &Self| {
            a.0.last().is_some_and(|last| last == REST) && a.0.len() <= b.0.len()
        };
        let fits = |(a, b): (&str, &str)| a == b || [a, b].iter().any(|t| [ONE, REST].contains(t));
        self.pairs(other).all(fits)
            && (self.0.len() == other.0.len() || is_open(self, other) || is_open(other, self))
    }

    /// The narrowest pattern that covers both.
    fn join(&self, other: &Self) -> Self {
        let mut tokens = Vec::new();
        for (a, b) in self.pairs(other) {
            if a == b {
                tokens.push(a.into());
            } else if [a, b].iter().any(|token| [END, REST].contains(token)) {
                tokens.push(REST.into());
                break;
            } else {
                tokens.push(ONE.into());
            }
        }
        Self(tokens)
    }

    fn literals(&self) -> usize {
        let is_literal = |token: &&String| *token != ONE && *token != REST;
        self.0.iter().filter(is_literal).count()
    }
}

/// Covers any number of filters with at most so many subjects, none of which overlap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Subjects {
    patterns: Vec<Pattern>,
    most: usize,
}

impl Subjects {
    pub fn new<'a>(most: usize, filters: impl IntoIterator<Item = &'a str>) -> Self {
        let patterns = Vec::new();
        let mut subjects = Self { patterns, most };
        for filter in filters {
            subjects.add(filter);
        }
        subjects
    }

    /// Returns whether the subjects had to change to cover the filter.
    pub fn add(&mut self, filter: &str) -> bool {
        let (mut new, patterns) = (Pattern::of(filter), &mut self.patterns);
        if patterns.iter().any(|pattern| pattern.covers(&new)) {
            return false;
        }
        loop {
            let is_full = patterns.len() >= self.most;
            let nearest =
                || (0..patterns.len()).max_by_key(|&at| patterns[at].join(&new).literals());
            let overlapping = patterns.iter().position(|pattern| pattern.overlaps(&new));
            match overlapping.or_else(|| is_full.then(nearest).flatten()) {
                Some(at) => new = patterns.swap_remove(at).join(&new),
                None => break,
            }
        }
        patterns.push(new);
        patterns.sort_unstable();
        true
    }

    pub fn under(&self, prefix: &str) -> Vec<String> {
        let spell = |pattern: &Pattern| format!("{prefix}{}", pattern.0.join("."));
        self.patterns.iter().map(spell).collect()
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode_str;

    use super::*;

    /// NATS's rule.
    fn takes(filter: &str, subject: &str) -> bool {
        let mut tokens = subject.split('.');
        for wanted in filter.split('.') {
            match (wanted, tokens.next()) {
                (">", Some(_)) => return true,
                (wanted, Some(token)) if wanted == "*" || wanted == token => {}
                _ => return false,
            }
        }
        tokens.next().is_none()
    }

    /// MQTT's rule, but for `$`.
    fn matches(filter: &str, topic: &str) -> bool {
        let mut levels = topic.split('/');
        for wanted in filter.split('/') {
            match (wanted, levels.next()) {
                ("#", _) => return true,
                (wanted, Some(level)) if wanted == "+" || wanted == level => {}
                _ => return false,
            }
        }
        levels.next().is_none()
    }

    fn name(random: &mut fastrand::Rng, levels: &[&str]) -> String {
        let depth = random.usize(1..=4);
        let levels: Vec<_> = (0..depth)
            .map(|_| levels[random.usize(..levels.len())])
            .collect();
        levels.join("/")
    }

    #[test]
    fn a_topic_maps_to_a_subject_and_back() {
        assert_eq!(of_topic("p.", "a.b/c d//*/>"), "p.a%2Eb.c%20d.%-.%2A.%3E.%");
        let mut random = fastrand::Rng::with_seed(1);
        let levels = [
            "a", "", ".", " ", "*", ">", "%", "%-", "%2E", "é", "\r\n", "$SYS",
        ];
        for _ in 0..2000 {
            let topic = name(&mut random, &levels);
            let subject = of_topic("", &topic);
            assert!(!subject.contains([' ', '*', '>', '\r', '\n']), "{subject}");
            let level = |token| match token {
                EMPTY => String::new(),
                _ => percent_decode_str(token)
                    .decode_utf8()
                    .unwrap()
                    .into_owned(),
            };
            let tokens = subject.strip_suffix(".%").unwrap().split('.');
            assert_eq!(tokens.map(level).collect::<Vec<_>>().join("/"), topic);
        }
    }

    #[test]
    fn the_longest_topics_fit_a_line_and_are_still_found() {
        for topic in ["é".repeat(16_000), vec!["x".repeat(96); 256].join("/")] {
            let subject = of_topic("p.", &topic);
            assert!(subject.len() < 3200);
            for filter in [topic.clone(), format!("{topic}/#")] {
                assert!(takes(
                    &Subjects::new(1, [&*filter]).under("p.")[0],
                    &subject
                ));
            }
        }
    }

    #[test]
    fn subjects_take_all_that_their_filters_match_just_once() {
        let mut random = fastrand::Rng::with_seed(2);
        for round in 0..500 {
            let filter =
                |_| name(&mut random, &["a", "b", "", "+"]) + ["", "", "/#"][random.usize(..3)];
            let filters: Vec<_> = (0..1 + round % 7).map(filter).collect();
            let most = [1, 3, 32][round % 3];
            let subjects = Subjects::new(most, filters.iter().map(String::as_str)).under("p.");
            assert!(subjects.len() <= most);
            for _ in 0..50 {
                let topic = name(&mut random, &["a", "b", "", "c"]);
                let subject = of_topic("p.", &topic);
                let taken = subjects.iter().filter(|it| takes(it, &subject)).count();
                let is_wanted = filters.iter().any(|filter| matches(filter, &topic));
                assert!(
                    taken <= 1 && taken >= is_wanted.into(),
                    "{filters:?} {topic}"
                );
                assert!(filters.len() > 1 || taken == usize::from(is_wanted));
            }
        }
    }

    #[test]
    fn a_fleet_of_filters_becomes_one_wildcard_and_spares_the_others() {
        let fleet: Vec<_> = (0..100).map(|node| format!("cars/{node}/cmd")).collect();
        let filters = ["alerts/#"]
            .into_iter()
            .chain(fleet.iter().map(String::as_str));
        let subjects = Subjects::new(8, filters).under("");
        assert_eq!(subjects, ["alerts.>", "cars.*.cmd.%"]);
    }
}
