//! Takes the place of `callbacks` in a build without that feature, and refuses whatever asks for one.

use serde::{Deserialize, Deserializer, de::Error};

use crate::{Problem, Result};

const WHY: &str = "this gateway was built without the feature `callbacks`";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Config {}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(D::Error::custom(WHY))
    }
}

impl Config {
    pub fn check(&self, _: &str) -> Result<()> {
        Err(Problem::forbidden(format!(
            "{WHY}; poll, or follow the events"
        )))
    }
}
