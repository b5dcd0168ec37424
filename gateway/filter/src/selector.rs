//! What a client subscribes to: `[$share/GROUP/][$as/FORMAT/][$where/EXPRESSION/]TOPIC-FILTER`,
//! or `[$share/GROUP/]$view/NAME/TOPIC-FILTER`. For weak links, `[$notify/BYTES/][$latest/]` may
//! follow the share group, or `$pull/ID/` take its place.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::condition::LONG_BYTES;
use crate::error::{FilterError, brief, nearest};
use crate::language::{self, Expr};
use crate::topic;

/// How a message that has a schema is written for a subscriber.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Full,
    Proto,
    Frame,
}

impl Format {
    pub const ALL: [Self; 4] = [Self::Json, Self::Full, Self::Proto, Self::Frame];

    /// As it is spelled after `$as/`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Full => "full",
            Self::Proto => "proto",
            Self::Frame => "frame",
        }
    }
}

/// An expression and a format that the configuration has named.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct View {
    /// The content filter of `$view/NAME/`.
    pub r#where: Option<String>,
    /// As after `$as/`. [default: "json"]
    pub format: Format,
}

pub type Views = BTreeMap<String, View>;

impl View {
    /// Checks the syntax. Fields are checked on subscribing, when the topics are known.
    pub fn check(&self) -> Result<(), FilterError> {
        canonical(self.expression()?.into_iter().collect()).map(drop)
    }

    fn expression(&self) -> Result<Option<Expr>, FilterError> {
        self.r#where.as_deref().map(language::parse).transpose()
    }
}

/// A subscription, taken apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selector {
    pub share: Option<String>,
    /// The id of the one message that is wanted.
    pub pull: Option<u64>,
    /// A notice is to replace any payload above this size, or with 0 every payload.
    pub notify_above: Option<u32>,
    /// Of the messages that wait on a topic, only the newest is wanted.
    pub latest: bool,
    pub format: Format,
    /// What goes before each delivered topic, as the client spelled it, without `$share`.
    pub prefix: String,
    /// Canonical text: the same for expressions that differ only in spacing, spelling or order.
    pub expression: Option<String>,
    pub topic_filter: String,
}

impl Selector {
    /// An expression in `where_property` must hold as well as one in the prefix.
    pub fn parse(
        text: &str,
        where_property: Option<&str>,
        views: &Views,
    ) -> Result<Self, FilterError> {
        let mut cursor = Cursor { text, at: 0 };
        let share = cursor.share()?;
        let prefix_start = cursor.at;
        let pull = if share.is_none() {
            cursor.number("$pull", "ID")?
        } else {
            None
        };
        let notify_above = if pull.is_none() {
            cursor.number("$notify", "BYTES")?
        } else {
            None
        };
        let latest = pull.is_none() && cursor.flag("$latest/");
        let (format, expression) = match cursor.view(views)? {
            Some(view) => (view.format, view.expression()?),
            None => (cursor.format()?, cursor.expression()?),
        };
        let topic_filter = cursor.topic_filter()?;
        let expression = match (expression, where_property) {
            (None, Some(property)) if property.len() >= LONG_BYTES => canonical_long(property)?,
            (expression, property) => {
                let property = property.map(language::parse).transpose()?;
                canonical(expression.into_iter().chain(property).collect())?
            }
        };
        Ok(Self {
            share: share.map(String::from),
            pull,
            notify_above,
            latest,
            format,
            prefix: text[prefix_start..cursor.at].into(),
            expression,
            topic_filter: topic_filter.into(),
        })
    }

    /// Whether it has `$share`, `$pull`, `$notify` or `$latest`, which only a session can honour.
    pub fn needs_session(&self) -> bool {
        self.share.is_some() || self.pull.is_some() || self.notify_above.is_some() || self.latest
    }
}

/// Each topic filter of a SUBSCRIBE comes with the same property, which is parsed only once.
fn canonical_long(property: &str) -> Result<Option<String>, FilterError> {
    thread_local!(static LAST: RefCell<(String, Option<String>)> = RefCell::default());
    LAST.with_borrow_mut(|last| {
        if last.0 != property {
            *last = (
                property.into(),
                canonical(vec![language::parse(property)?])?,
            );
        }
        Ok(last.1.clone())
    })
}

fn canonical(parts: Vec<Expr>) -> Result<Option<String>, FilterError> {
    if parts.is_empty() {
        return Ok(None);
    }
    // This text can be longer or deeper than what was given. It is stored and compiled later,
    // so a limit that it breaks must refuse the subscription now.
    let text = Expr::all(parts).to_string();
    language::parse(&text)?;
    Ok(Some(text))
}

struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    fn share(&mut self) -> Result<Option<&'a str>, FilterError> {
        let Some(span) = self.argument("$share", "GROUP")? else {
            return Ok(None);
        };
        let group = &self.text[span.clone()];
        match topic::check_name(group) {
            Ok(()) => Ok(Some(group)),
            Err(_) => Err(self.error(span.start, "a share group needs a name, without `+` or `#`")),
        }
    }

    fn number<T: FromStr>(&mut self, keyword: &str, name: &str) -> Result<Option<T>, FilterError> {
        let Some(span) = self.argument(keyword, name)? else {
            return Ok(None);
        };
        let digits = Some(&self.text[span.clone()]).filter(|text| !text.starts_with('+'));
        let wrong = || {
            self.error(
                span.start,
                format!("write a whole number for {name} in {keyword}/{name}/"),
            )
        };
        digits
            .and_then(|digits| digits.parse().ok())
            .map(Some)
            .ok_or_else(wrong)
    }

    fn flag(&mut self, prefix: &str) -> bool {
        let is_next = self.text[self.at..].starts_with(prefix);
        self.at += if is_next { prefix.len() } else { 0 };
        is_next
    }

    fn view<'v>(&mut self, views: &'v Views) -> Result<Option<&'v View>, FilterError> {
        let Some(span) = self.argument("$view", "NAME")? else {
            return Ok(None);
        };
        let name = &self.text[span.clone()];
        views.get(name).map(Some).ok_or_else(|| {
            let hint = match nearest(name, views.keys().map(String::as_str)) {
                Some(other) => format!("did you mean `{other}`?"),
                None => "the configuration has no views".into(),
            };
            self.error(
                span.start,
                format!("unknown view `{}`; {hint}", brief(name)),
            )
        })
    }

    fn format(&mut self) -> Result<Format, FilterError> {
        let Some(span) = self.argument("$as", "FORMAT")? else {
            return Ok(Format::default());
        };
        let name = &self.text[span.clone()];
        let format = Format::ALL.into_iter().find(|format| format.name() == name);
        format.ok_or_else(|| {
            let cause = format!(
                "unknown format `{}`; write json, full, proto or frame",
                brief(name)
            );
            self.error(span.start, cause)
        })
    }

    fn expression(&mut self) -> Result<Option<Expr>, FilterError> {
        let Some(span) = self.argument("$where", "EXPRESSION")? else {
            return Ok(None);
        };
        // The prefix comes back in topic names, which cannot hold these.
        let bytes = self.text.as_bytes();
        for at in span.clone() {
            let cause = match bytes[at] {
                b'+' => "in a topic, write + as %2B",
                b'#' => "in a topic, write # as %23",
                0 => "in a topic, write NUL as %00",
                b'%' if language::escaped_byte(&bytes[at..]).is_none() => {
                    "in a topic, write % as %25"
                }
                _ => continue,
            };
            return Err(self.error(at, cause));
        }
        language::parse_with(self.text, span, |_, _| {}).map(Some)
    }

    fn topic_filter(&self) -> Result<&'a str, FilterError> {
        let filter = &self.text[self.at..];
        if topic::is_reserved(filter) {
            let cause = "prefixes come once each, in the order $share, $notify, $latest, $as, $where; \
                         $view takes the place of the last two, and $pull of the first three";
            return Err(self.error(self.at, cause));
        }
        topic::check_filter(filter)
            .map_err(|error| FilterError::topic(self.text, self.at, error))?;
        Ok(filter)
    }

    /// Passes `KEYWORD/ARGUMENT/` if that is next, and gives the argument's place.
    fn argument(&mut self, keyword: &str, name: &str) -> Result<Option<Range<usize>>, FilterError> {
        let (level, rest) = topic::split_level(&self.text[self.at..]);
        if level != keyword {
            return Ok(None);
        }
        let Some((argument, Some(_))) = rest.map(topic::split_level) else {
            let cause = format!("a topic filter must follow, as in {keyword}/{name}/rooms/#");
            return Err(self.error(self.text.len(), cause));
        };
        let start = self.at + keyword.len() + 1;
        self.at = start + argument.len() + 1;
        Ok(Some(start..start + argument.len()))
    }

    fn error(&self, at: usize, cause: impl Into<String>) -> FilterError {
        FilterError::new(self.text, at, cause)
    }
}
