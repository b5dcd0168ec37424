//! The secrets of a `[[backend]]`, which must reach neither a log nor an answer.

use std::{fmt, path::PathBuf};

use ring::digest::{SHA256, digest};
use serde::Deserialize;

#[derive(Clone, PartialEq, Deserialize)]
pub struct Secret(String);

impl Secret {
    /// The secret that the key `name` gives in place, or that the file of `NAME_file` holds.
    pub fn read(
        name: &str,
        given: &Option<Self>,
        file: &Option<PathBuf>,
    ) -> Result<Option<Self>, String> {
        let secret = match file {
            None => given.clone(),
            Some(path) => {
                let unreadable = |error| format!("`{name}_file` {}: {error}", path.display());
                let text = pith_model::read_text(path).map_err(unreadable)?;
                let line = text.trim_end_matches(['\r', '\n']);
                Some(Self(line.into()))
            }
        };
        match &secret {
            Some(Self(text)) if text.is_empty() || text.contains(char::is_control) => {
                Err(format!("`{name}` must be one line, and not empty"))
            }
            _ => Ok(secret),
        }
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Compares digests, so that the time taken tells nothing of the secret.
    pub fn is(&self, given: &str) -> bool {
        let [own, given] = [&*self.0, given].map(|text| digest(&SHA256, text.as_bytes()));
        own.as_ref() == given.as_ref()
    }

    /// A back end's error may quote our request.
    pub fn hide_in(&self, text: &str) -> String {
        let in_url: String = url::form_urlencoded::byte_serialize(self.0.as_bytes()).collect();
        text.replace(&self.0, "…").replace(&in_url, "…")
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}
