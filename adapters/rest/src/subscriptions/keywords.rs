//! A subscription's keywords, which `scan` applies. They match inside words, so Chinese needs no
//! spaces.

use pith_filter::json_strings;

use crate::{Problem, Result};

const MOST_KEYWORDS: usize = 100;
const MOST_CHARS: usize = 200;

pub struct Keywords(Vec<String>);

impl Keywords {
    pub fn check(words: &[String]) -> Result<()> {
        let fits = |word: &String| (1..=MOST_CHARS).contains(&word.trim().chars().count());
        if words.len() > MOST_KEYWORDS || !words.iter().all(fits) {
            return Err(Problem::invalid(format!(
                "`keywords` takes up to {MOST_KEYWORDS} words or phrases, of 1 to {MOST_CHARS} characters each"
            )));
        }
        Ok(())
    }

    pub fn new(words: &[String]) -> Self {
        Self(words.iter().map(|it| it.trim().to_lowercase()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any keyword occurs in a text or, if the text is JSON, in one of its string values.
    pub fn occur_in(&self, payload: &[u8]) -> bool {
        let Ok(text) = str::from_utf8(payload) else {
            return false;
        };
        let mut is_found = false;
        match json_strings(text, |value| is_found = is_found || self.in_text(value)) {
            true => is_found,
            false => self.in_text(text),
        }
    }

    fn in_text(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        self.0.iter().any(|word| text.contains(word))
    }
}
