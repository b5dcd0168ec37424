//! The bodies of the requests that make and change a subscription. `routes` parses them for `manage`.

use serde::Deserialize;
use utoipa::ToSchema;

use crate::fields::given;

#[derive(Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    /// With what is published from now on.
    #[default]
    Live,
    /// With what history holds, and then on without a gap or a repeat.
    Stored,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSubscription {
    /// A topic filter, which may start with `$as`, `$where` or `$view`.
    #[schema(example = "news/#")]
    pub topic: String,
    /// A content filter.
    pub r#where: Option<String>,
    /// A payload must hold one of these, in any letter case.
    #[serde(default)]
    #[schema(max_items = 100)]
    pub keywords: Vec<String>,
    /// Without it, it expires only after going unused for the most that your tier allows.
    #[schema(minimum = 1)]
    pub lifetime_s: Option<u32>,
    #[serde(default)]
    pub start: Start,
    /// A URL to post the messages to.
    pub callback: Option<String>,
}

/// What is left out stays as it is. Null removes `where` or `callback`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SubscriptionChange {
    pub topic: Option<String>,
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<String>)]
    pub r#where: Option<Option<String>>,
    #[schema(max_items = 100)]
    pub keywords: Option<Vec<String>>,
    /// Counted from now.
    #[schema(minimum = 1)]
    pub lifetime_s: Option<u32>,
    /// Messages wait while it is paused, as they do while it is offline.
    pub paused: Option<bool>,
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<String>)]
    pub callback: Option<Option<String>>,
}
