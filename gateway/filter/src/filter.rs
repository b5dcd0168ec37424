//! A topic filter and an expression, ready to run.

use std::sync::Arc;

use pith_model::Catalog;
use smol_str::SmolStr;

use crate::condition::Condition;
use crate::error::FilterError;
use crate::language::{Expr, Op, Path, Predicate};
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
    condition: Option<Arc<Condition>>,
    /// Boxed, so that other filters do not pay for it.
    paced: Option<Box<Paced>>,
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
        let condition = expression.map(Condition::compile).transpose()?;
        let looks_back = condition.as_ref().and_then(|it| it.looks_back.as_ref());
        Ok(Self {
            topic_filter: topic_filter.into(),
            paced: looks_back.map(|it| Paced::new(it.watched.len()).into()),
            condition,
        })
    }

    pub fn condition(&self) -> Option<&Arc<Condition>> {
        self.condition.as_ref()
    }

    /// Gives up its own condition for one that was compiled from the same text.
    pub fn share(&mut self, condition: &Arc<Condition>) {
        if let Some(own) = (self.condition.as_mut()).filter(|own| own.text() == condition.text()) {
            *own = condition.clone();
        }
    }

    /// See [`Condition::cost`].
    #[inline]
    pub fn cost(&self, message_bytes: usize) -> u64 {
        (self.condition.as_ref()).map_or(0, |condition| condition.cost(message_bytes))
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
        if let Some(paced) = &self.paced {
            paced.forget();
        }
    }

    /// The same for some topics alone.
    pub fn forget_topics<'a>(&self, topics: impl Iterator<Item = &'a str>) {
        if let Some(paced) = &self.paced {
            topics.for_each(|topic| paced.forget_topic(topic));
        }
    }

    pub(crate) fn accepts_content(&self, subject: &Subject) -> bool {
        match (&self.condition, &self.paced) {
            (None, _) => true,
            (Some(condition), Some(paced)) if subject.live_at_ms.is_some() => {
                paced.accepts(condition, subject)
            }
            (Some(condition), _) => {
                (condition.expr).holds(&|it| passes(&it.path, &it.predicate, subject))
            }
        }
    }

    pub(crate) fn paced(&self) -> Option<&Paced> {
        self.paced.as_deref()
    }

    /// What the content of a match must be, whatever came before it.
    pub(crate) fn necessary(&self) -> Option<&Expr> {
        self.condition.as_ref()?.necessary()
    }

    /// Whether it has `changed` or `every`, so that a match depends on earlier messages.
    pub fn is_paced(&self) -> bool {
        self.paced.is_some()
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
    use crate::language;

    #[test]
    fn terms_that_remember_make_no_other_filter_larger() {
        assert_eq!(size_of::<Filter>(), size_of::<(SmolStr, usize, usize)>());
        assert_eq!(size_of::<Predicate>(), size_of::<(Op, language::Literal)>());
    }
}
