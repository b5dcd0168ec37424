//! A value as a filter sees it, and how it compares with a literal.

use std::cmp::Ordering;

use crate::language::{Literal, Op};
use crate::number::Number;
use crate::time;

/// A longer string is never a number, so that no comparison costs more for a long one.
const MAX_QUOTED_NUMBER_BYTES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Value<'a> {
    /// Null, missing, NaN or infinite.
    Null,
    Bool(bool),
    Number(Number),
    Text(&'a str),
    /// Seconds since 1970.
    Time(Number),
    /// An enum's listed value.
    Name(&'a str),
    /// An open enum's value that has no name.
    Unlisted(Number),
    /// An array or an object.
    Composite,
}

impl<'a> Value<'a> {
    /// A number, or a string that holds one.
    pub fn number(self) -> Option<Number> {
        match self {
            Self::Number(number) | Self::Unlisted(number) => Some(number),
            Self::Text(text) if text.len() <= MAX_QUOTED_NUMBER_BYTES => {
                Number::parse(text.trim_ascii())
            }
            _ => None,
        }
    }

    pub fn text(self) -> Option<&'a str> {
        match self {
            Self::Text(text) | Self::Name(text) => Some(text),
            _ => None,
        }
    }

    /// A time field, or a string that holds a time.
    pub fn time(self) -> Option<Number> {
        match self {
            Self::Time(seconds) => Some(seconds),
            _ => time::parse(self.text()?).map(time::seconds),
        }
    }

    /// Whether the comparison is true, as against false or unknown.
    pub fn satisfies(self, op: Op, literal: &Literal) -> bool {
        let Some(order) = self.order(literal) else {
            return op == Op::Ne && self.is_other_than(literal);
        };
        match op {
            Op::Eq => order.is_eq(),
            Op::Ne => order.is_ne(),
            Op::Gt => order.is_gt(),
            Op::Ge => order.is_ge(),
            Op::Lt => order.is_lt(),
            Op::Le => order.is_le(),
        }
    }

    fn order(self, literal: &Literal) -> Option<Ordering> {
        Some(match (self, literal) {
            (_, Literal::Number(number)) => self.number()?.cmp(number),
            (_, Literal::Text(text)) => self.text()?.cmp(text),
            (_, Literal::Time(time)) => self.time()?.cmp(&time.0),
            (Self::Bool(value), Literal::Bool(other)) => value.cmp(other),
            (_, Literal::Bool(_)) => return None,
        })
    }

    /// Pairs that have no order, but are of one type and so are known to differ.
    fn is_other_than(self, literal: &Literal) -> bool {
        matches!(
            (self, literal),
            (Self::Name(_), Literal::Number(_))
                | (Self::Unlisted(_), Literal::Text(_))
                | (
                    Self::Text(_) | Self::Name(_) | Self::Unlisted(_),
                    Literal::Time(_)
                )
        )
    }
}
