//! What gateways and brokers call each other.

use std::{borrow::Borrow, fmt, ops::Deref, sync::Arc, time::Duration};

use pith_plugin::{Change, Context, Key, Space, StoreError};
use serde::{Deserialize, Serialize};

use crate::Error;

const MAX_BYTES: usize = 64;
/// Long enough for a gateway that died while it stored a name to be found dead.
const ATTEMPTS: u32 = 200;
const RETRY: Duration = Duration::from_millis(100);

/// Safe as a topic level, a metric's label and part of a key.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(Arc<str>);

impl Name {
    pub fn new(text: &str) -> Result<Self, String> {
        let is_allowed = |letter: char| letter.is_alphanumeric() || "-_.".contains(letter);
        if (1..=MAX_BYTES).contains(&text.len()) && text.chars().all(is_allowed) {
            return Ok(Self(text.into()));
        }
        Err(format!(
            "a name is 1 to {MAX_BYTES} bytes of letters, digits, `-`, `_` and `.`"
        ))
    }

    /// A gateway that was given none makes one up once, and keeps it with its data. A cluster has
    /// one name, since the other end must take each of its gateways for the same.
    pub(crate) async fn settle(context: &Context, given: Option<Self>) -> Result<Self, Error> {
        if let (Some(name), None) = (&given, context.cluster()) {
            return Ok(name.clone());
        }
        let is_alone = (context.cluster()).is_none_or(|it| it.gateways().borrow().len() <= 1);
        for _ in 0..ATTEMPTS {
            let text = context.state().get(Self::key()).await?;
            let stored =
                (text.as_ref()).and_then(|text| Self::new(str::from_utf8(text).ok()?).ok());
            let name = match (stored, given.clone()) {
                (Some(stored), None) => return Ok(stored),
                (Some(stored), Some(given)) if stored == given => return Ok(stored),
                (Some(stored), Some(given)) if !is_alone => {
                    return Err(Error::Config(format!(
                        "`name` is {given}, but bridges and tiers know this cluster as {stored}; \
                         give all its gateways that name or none. To rename it, stop them all, \
                         and start one first"
                    )));
                }
                (_, Some(given)) => given,
                (None, None) => Self(format!("pith-{:08x}", fastrand::u32(..)).into()),
            };
            let changes = vec![
                Change::Expect(Self::key(), text),
                Change::Put(Self::key(), name.to_string().into()),
            ];
            match context.state().write(changes, true).await {
                Err(StoreError::Conflict) => tokio::time::sleep(RETRY).await,
                outcome => return Ok(outcome.map(|_| name)?),
            }
        }
        Err(StoreError::Conflict.into())
    }

    pub(crate) fn key() -> Key {
        Space::Relay.key("name")
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text)
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
