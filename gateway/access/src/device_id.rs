//! The id by which a back end knows a device, and by which the registry finds its node.

use std::{fmt, hash, str::FromStr};

use serde::{Deserialize, Serialize};

const MOST_BYTES: usize = 128;

/// A DevEUI, an IMEI, or `DEVICE@BACKEND` for a device that has neither. It keeps the letter case
/// in which it was first written, and compares without it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct DeviceId(Box<str>);

impl DeviceId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The one spelling that all equal ids share.
    pub fn folded(&self) -> String {
        self.0.to_ascii_lowercase()
    }

    pub fn is_imei(&self) -> bool {
        self.0.len() == 15 && self.0.bytes().all(|byte| byte.is_ascii_digit())
    }
}

impl FromStr for DeviceId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_word = |word: &str| {
            !word.is_empty() && (word.chars()).all(|it| it.is_alphanumeric() || "-_.".contains(it))
        };
        let (id, is_valid) = match text.split_once('@') {
            Some((device, backend)) => {
                let is_valid = is_word(device) && is_word(backend) && text.len() <= MOST_BYTES;
                (Self(text.into()), is_valid)
            }
            None => {
                // Labels and consoles group the digits.
                let id = Self(text.replace([' ', '-', ':'], "").into());
                let is_eui = id.0.len() == 16 && id.0.bytes().all(|it| it.is_ascii_hexdigit());
                let is_valid = is_eui || id.is_imei();
                (id, is_valid)
            }
        };
        is_valid.then_some(id).ok_or_else(|| {
            let shown = &text[..text.floor_char_boundary(MOST_BYTES)];
            format!("{shown:?} is not a DevEUI of 16 hex digits, or an IMEI of 15 digits")
        })
    }
}

impl TryFrom<String> for DeviceId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<DeviceId> for String {
    fn from(id: DeviceId) -> Self {
        id.0.into()
    }
}

impl PartialEq for DeviceId {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl Eq for DeviceId {}

impl hash::Hash for DeviceId {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.folded().hash(state);
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_the_same_however_a_label_spells_it() {
        let id = |text: &str| text.parse::<DeviceId>();
        for text in [
            "70b3d57ed0001a2b",
            "70-B3-D5-7E-D0-00-1A-2B",
            "70 b3 d5 7e d0 00 1a 2b",
        ] {
            assert_eq!(id(text), id("70B3D57ED0001A2B"));
        }
        assert!(id("300234010753370").unwrap().is_imei());
        assert!(id("cow-12@farm").is_ok());
        for text in [
            "",
            "7",
            "70B3D57ED0001A2",
            "3.00234E+14",
            "a/b@farm",
            "@farm",
        ] {
            assert!(id(text).is_err(), "{text}");
        }
    }
}
