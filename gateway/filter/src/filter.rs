//! A topic filter and an expression, ready to run.

use pith_model::Catalog;
use smol_str::SmolStr;

use crate::error::FilterError;
use crate::language::{self, Expr, Op, Path, Predicate};
use crate::paced::Paced;
use crate::subject::Subject;
use crate::value::Value;
use crate::{check, topic};

/// A filter names its fields, and finds them in each message's own type. So it costs the same
/// whatever the size of the catalog, and stays right across reloads and for old stored messages.
///
/// A filter with `changed` or `every` remembers what it let through, but its clone does not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    topic_filter: SmolStr,
    condition: Condition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Condition {
    Always,
    Plain(Expr),
    /// Boxed, so that other filters do not pay for it.
    Paced(Box<Paced>),
}

impl Filter {
    /// Checks fields and types against the messages that the topic filter reaches. A misfit is an
    /// error when every topic that it covers belongs to a message, and otherwise a warning.
    pub fn check(
        topic_filter: &str,
        expression: Option<&str>,
        catalog: &Catalog,
    ) -> Result<Vec<String>, FilterError> {
        check_topic(topic_filter)?;
        expression.map_or(Ok(Vec::new()), |text| {
            check::check(topic_filter, text, catalog)
        })
    }

    /// Fails only on syntax: a field that the catalog lacks is just unknown.
    pub fn compile(topic_filter: &str, expression: Option<&str>) -> Result<Self, FilterError> {
        check_topic(topic_filter)?;
        let condition = match expression.map(language::parse).transpose()? {
            None => Condition::Always,
            Some(expr) if Paced::is_needed_for(&expr) => Condition::Paced(Paced::new(expr).into()),
            Some(expr) => Condition::Plain(expr),
        };
        Ok(Self {
            topic_filter: topic_filter.into(),
            condition,
        })
    }

    pub fn topic_filter(&self) -> &str {
        &self.topic_filter
    }

    /// Whether the topic matches and the expression is true.
    pub fn matches(&self, subject: &Subject) -> bool {
        topic::matches(&self.topic_filter, subject.topic()) && self.accepts_content(subject)
    }

    /// Lets `changed` and `every` start again, as if no message had passed on any topic.
    pub fn forget(&self) {
        if let Condition::Paced(paced) = &self.condition {
            paced.forget();
        }
    }

    /// The same for some topics alone.
    pub fn forget_topics<'a>(&self, topics: impl Iterator<Item = &'a str>) {
        if let Condition::Paced(paced) = &self.condition {
            topics.for_each(|topic| paced.forget_topic(topic));
        }
    }

    pub(crate) fn accepts_content(&self, subject: &Subject) -> bool {
        match &self.condition {
            Condition::Always => true,
            Condition::Plain(expr) => expr.holds(&|it| passes(&it.path, &it.predicate, subject)),
            Condition::Paced(paced) => paced.accepts(subject),
        }
    }

    /// What the content of a match must be, whatever came before it.
    pub(crate) fn necessary(&self) -> Option<&Expr> {
        match &self.condition {
            Condition::Always => None,
            Condition::Plain(expr) => Some(expr),
            Condition::Paced(paced) => paced.necessary.as_ref(),
        }
    }

    /// Whether it has `changed` or `every`, so that a match depends on earlier messages.
    pub fn is_paced(&self) -> bool {
        matches!(self.condition, Condition::Paced(_))
    }
}

fn check_topic(filter: &str) -> Result<(), FilterError> {
    topic::check_filter(filter).map_err(|error| FilterError::topic(filter, 0, error))
}

/// Whether the test is true, as against false or unknown, with no earlier message to go by.
pub(crate) fn passes(path: &Path, predicate: &Predicate, subject: &Subject) -> bool {
    let value = subject.value(path);
    match predicate {
        Predicate::Compare(op, literal) => value.satisfies(*op, literal),
        Predicate::In(true, list) => list.iter().any(|item| value.satisfies(Op::Eq, item)),
        Predicate::In(false, list) => list.iter().all(|item| value.satisfies(Op::Ne, item)),
        Predicate::Null(wanted) => matches!(value, Value::Null) == *wanted,
        Predicate::Changed(wanted, _) | Predicate::Every(wanted, _) => *wanted,
        Predicate::Contains(wanted, part) => {
            let found = match value.text() {
                Some(text) => part.text().map(|part| text.contains(part)),
                None => subject.any_element(path, |item| item.satisfies(Op::Eq, part)),
            };
            found == Some(*wanted)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_that_remember_make_no_other_filter_larger() {
        assert_eq!(size_of::<Condition>(), size_of::<Expr>());
        assert_eq!(size_of::<Predicate>(), size_of::<(Op, language::Literal)>());
    }
}
