//! Topic filters, content filters and the index that matches them.
//!
//! [`Selector::parse`] takes a subscription apart. [`Filter::check`] holds its expression against
//! the schemas, and [`Filter::compile`] makes it ready to run. A [`Matcher`] finds the filters
//! that a [`Subject`], one message, fits. A caller that holds a lock [limits](Subject::allow) the work
//! on a subject, and decides what the index leaves open later, as [`Postponed`].

mod check;
mod condition;
mod error;
mod filter;
mod index;
mod json;
mod language;
mod loose;
mod matcher;
mod memory;
mod number;
mod paced;
mod postponed;
mod selector;
mod strings;
mod subject;
mod time;
pub mod topic;
mod value;

pub use condition::Condition;
pub use error::FilterError;
pub use filter::Filter;
pub use index::{Index, UNDECIDED};
pub use json::MAX_JSON_MEMBERS;
pub use language::{MAX_EXPRESSION_BYTES, MAX_LIST, MAX_NESTING};
pub use matcher::{Matcher, Scan};
pub use memory::{MAX_REMEMBERED, MAX_REMEMBERED_TOPICS, limit_remembered_bytes, remembered_bytes};
pub use number::MAX_DIGITS;
pub use postponed::Postponed;
pub use selector::{Format, Selector, View, Views};
pub use strings::{is_json, json_strings};
pub use subject::{Content, Subject};
