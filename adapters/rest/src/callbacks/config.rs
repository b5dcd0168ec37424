//! The settings of callbacks, which `manage` checks a new URL against and each sender obeys.

use std::num::NonZeroU32;

use serde::Deserialize;

use super::destinations::Destinations;
use crate::{Problem, Result};

/// The `[rest.callbacks]` table.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where callbacks may go, such as `hooks.example.com:443` or `10.1.0.0/16`.
    pub allow: Destinations,
    /// For one attempt, with its redirects.
    pub timeout_s: NonZeroU32,
    /// The wait after a first failure. It doubles with each further one.
    pub retry_ms: NonZeroU32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            allow: Destinations::default(),
            timeout_s: const { NonZeroU32::new(10).unwrap() },
            retry_ms: const { NonZeroU32::new(1000).unwrap() },
        }
    }
}

impl Config {
    /// Refuses a URL that could never be called. Its addresses are checked at each attempt.
    pub fn check(&self, url: &str) -> Result<()> {
        let wrong = |why| Problem::invalid(format!("`callback` is not a URL: {why}"));
        (self.allow.check(&url.parse().map_err(wrong)?)).map_err(Problem::forbidden)
    }
}
