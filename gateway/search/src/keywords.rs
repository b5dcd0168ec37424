//! Weighted keywords, and the order in which their combinations are searched.

use std::cmp::Reverse;

use crate::tokens;

const MOST_WEIGHTED: usize = 8;
const MOST_REQUIRED: usize = 32;
const KEYWORD_BYTES: usize = 256;

#[derive(Debug, Clone, Default)]
pub struct Keywords {
    /// The most important first.
    weighted: Vec<Keyword>,
    required: Vec<Keyword>,
}

#[derive(Debug, Clone)]
struct Keyword {
    text: String,
    weight: u32,
}

/// The messages that have just one combination of the weighted keywords.
pub(crate) struct Rank {
    pub expression: String,
    pub matched: Vec<String>,
    /// Words in lower case that a text in ASCII must contain to be of this rank.
    pub needed_in_ascii: Vec<String>,
}

impl Rank {
    /// A quick test that spares most texts the exact one.
    pub fn may_have(&self, text: &str) -> bool {
        // Only tokens::BREAK is neither ASCII nor a letter that could stand for an ASCII one.
        let is_plain = text.chars().all(|it| it.is_ascii() || it == '\u{e000}');
        let text = text.to_ascii_lowercase();
        !is_plain || self.needed_in_ascii.iter().all(|word| text.contains(word))
    }
}

impl Keywords {
    /// `weighted` is like `fire^5, smoke, gas leak^2`; a message needs any one of them, and all
    /// of `required`. The error says what to change.
    pub fn parse(weighted: &str, required: &str) -> Result<Self, String> {
        let mut keywords = Self {
            weighted: list(weighted, MOST_WEIGHTED)?,
            required: list(required, MOST_REQUIRED)?,
        };
        keywords
            .weighted
            .sort_by_key(|keyword| Reverse(keyword.weight));
        Ok(keywords)
    }

    pub fn is_empty(&self) -> bool {
        self.weighted.is_empty() && self.required.is_empty()
    }

    /// Best first. A heavier word outranks any number of lighter ones.
    pub(crate) fn ranks(&self) -> Vec<Rank> {
        let count = self.weighted.len();
        let split = |combination: u32| -> (Vec<_>, Vec<_>) {
            let is_in = |place: usize| combination & 1 << (count - 1 - place) != 0;
            let of = |wanted| {
                (0..count)
                    .filter(|&place| is_in(place) == wanted)
                    .map(|place| &self.weighted[place])
                    .collect()
            };
            (of(true), of(false))
        };
        let mut combinations: Vec<_> = (u32::from(count > 0)..1 << count)
            .rev()
            .map(split)
            .collect();
        combinations.sort_by_key(|(present, _)| {
            Reverse(present.iter().map(|word| word.weight).collect::<Vec<_>>())
        });
        let rank = |(present, absent): (Vec<&Keyword>, Vec<&Keyword>)| {
            let keywords = || present.iter().copied().chain(&self.required);
            let needed: Vec<_> = keywords().map(Keyword::phrase).collect();
            let needed_in_ascii = keywords()
                .filter(|keyword| keyword.text.is_ascii())
                .flat_map(|keyword| keyword.text.split(|it: char| !it.is_ascii_alphanumeric()))
                .map(str::to_ascii_lowercase)
                .collect();
            let excluded: String = absent
                .iter()
                .map(|word| format!(" NOT {}", word.phrase()))
                .collect();
            Rank {
                expression: format!("({}){excluded}", needed.join(" AND ")),
                matched: present.iter().map(|word| word.text.clone()).collect(),
                needed_in_ascii,
            }
        };
        combinations.into_iter().map(rank).collect()
    }
}

impl Keyword {
    /// Quoted, so that nothing in it is an operator.
    fn phrase(&self) -> String {
        let mut words = String::new();
        tokens::add_text(&self.text, &mut words);
        format!("\"{}\"", words.replace('"', " "))
    }
}

fn list(text: &str, most: usize) -> Result<Vec<Keyword>, String> {
    let items = text
        .split([',', '，', '、'])
        .map(str::trim)
        .filter(|item| !item.is_empty());
    let keywords = items
        .take(most + 1)
        .map(keyword)
        .collect::<Result<Vec<_>, _>>()?;
    if keywords.len() > most {
        return Err(format!("give at most {most} keywords"));
    }
    Ok(keywords)
}

fn keyword(item: &str) -> Result<Keyword, String> {
    if item.len() > KEYWORD_BYTES {
        return Err(format!("shorten each keyword to {KEYWORD_BYTES} bytes"));
    }
    let (text, weight) = item.rsplit_once('^').unwrap_or((item, "1"));
    let weight = weight
        .trim()
        .parse()
        .map_err(|_| format!("the weight in {item:?} must be a whole number, as in fire^3"))?;
    if !text.contains(char::is_alphanumeric) {
        return Err(format!("the keyword {item:?} needs a letter or a digit"));
    }
    Ok(Keyword {
        text: text.trim().to_owned(),
        weight,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(weighted: &str) -> Vec<String> {
        Keywords::parse(weighted, "")
            .unwrap()
            .ranks()
            .iter()
            .map(|rank| rank.matched.concat())
            .collect()
    }

    #[test]
    fn a_heavier_word_outranks_lighter_ones_and_equals_count_alike() {
        assert_eq!(
            order("b^2, c^2, a^3"),
            ["abc", "ab", "ac", "a", "bc", "b", "c"]
        );
        assert_eq!(order("a, b, c"), ["abc", "ab", "ac", "bc", "a", "b", "c"]);
    }

    #[test]
    fn operators_in_a_keyword_stay_text() {
        let ranks = Keywords::parse("", "a\" OR b*").unwrap().ranks();
        assert_eq!(ranks[0].expression, "(\"a  OR b*\")");
    }
}
