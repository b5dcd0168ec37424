//! Typed access to TOML that reports what is wrong and carries on, so that one run finds all.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Slot;
use std::hash::Hash;
use std::ops::{Range, RangeInclusive};

use pith_model::{Decimal, Rounding, Scale};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::errors::Source;

const MAX_NAME_BYTES: usize = 64;

#[derive(Clone)]
pub(super) struct Table<'a> {
    source: &'a Source,
    entries: &'a DeTable<'a>,
    span: Range<usize>,
}

/// A value, and the key that it stands under.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    source: &'a Source,
    pub key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Table<'a> {
    pub fn root(source: &'a Source, entries: &'a DeTable<'a>) -> Self {
        Self {
            source,
            entries,
            span: 0..0,
        }
    }

    pub fn get(&self, key: &'a str) -> Option<Entry<'a>> {
        self.entries.get(key).map(|value| Entry {
            source: self.source,
            key,
            value,
        })
    }

    pub fn require(&self, key: &'a str, owner: &str, example: &str) -> Option<Entry<'a>> {
        let entry = self.get(key);
        if entry.is_none() {
            self.report(
                format!("{owner} has no `{key}`"),
                format!("add one, such as {key} = {example}"),
            );
        }
        entry
    }

    /// In the order of the file.
    pub fn entries(&self) -> Vec<Entry<'a>> {
        let source = self.source;
        let mut entries: Vec<_> = self
            .entries
            .iter()
            .map(|(key, value)| Entry {
                source,
                key: key.get_ref(),
                value,
            })
            .collect();
        entries.sort_by_key(|entry| entry.value.span().start);
        entries
    }

    pub fn refuse_unknown(&self, owner: &str, known: &[&str]) {
        for key in self
            .entries
            .keys()
            .filter(|key| !known.contains(&key.get_ref().as_ref()))
        {
            let help = nearest(key.get_ref(), known).map_or_else(
                || format!("remove it; the keys are {}", known.join(", ")),
                |nearest| format!("did you mean `{nearest}`?"),
            );
            self.source.report(
                key.span(),
                format!("`{}` is not a key of {owner}", key.get_ref().escape_debug()),
                help,
            );
        }
    }

    pub fn text(&self, key: &'a str) -> String {
        self.get(key)
            .and_then(Entry::string)
            .unwrap_or_default()
            .into()
    }

    pub fn flag(&self, key: &'a str) -> bool {
        self.get(key).and_then(Entry::boolean).unwrap_or(false)
    }

    pub fn report(&self, problem: impl Into<String>, help: impl Into<String>) {
        self.source.report(self.span.clone(), problem, help);
    }

    pub fn place(&self) -> String {
        self.source.place(&self.span)
    }
}

impl<'a> Entry<'a> {
    pub fn report(self, problem: impl Into<String>, help: impl Into<String>) {
        self.source.report(self.value.span(), problem, help);
    }

    pub fn place(self) -> String {
        self.source.place(&self.value.span())
    }

    /// Reports "`key` is VALUE, RULE".
    pub fn refuse<T>(self, rule: &str, help: impl Into<String>) -> Option<T> {
        const LONGEST: usize = 80;
        let value = self.value.get_ref();
        let shown = match self.source.text().get(self.value.span()) {
            _ if value.is_table() => "a table",
            _ if value.is_array() => "an array",
            Some(text) if text.len() <= LONGEST && !text.contains('\n') => text,
            _ => "a long text",
        };
        self.report(
            format!("`{}` is {shown}, {rule}", self.key.escape_debug()),
            help,
        );
        None
    }

    pub fn string(self) -> Option<&'a str> {
        self.value
            .get_ref()
            .as_str()
            .or_else(|| self.refuse("but must be a string", "write it in quotes"))
    }

    pub fn boolean(self) -> Option<bool> {
        let value = self.value.get_ref().as_bool();
        value.or_else(|| {
            self.refuse(
                "but must be a boolean",
                "write true or false, without quotes",
            )
        })
    }

    /// A name that topics, filters and generated code can all hold.
    pub fn name(self) -> Option<&'a str> {
        let name = self.string()?;
        if is_name(name) {
            return Some(name);
        }
        self.refuse(
            "which is not a valid name",
            format!(
                "use 1 to {MAX_NAME_BYTES} ASCII letters, digits and _, not starting with a digit"
            ),
        )
    }

    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        let text = self.string()?;
        let chosen = choices
            .iter()
            .find(|(name, _)| *name == text)
            .map(|&(_, choice)| choice);
        chosen.or_else(|| {
            let names: Vec<_> = choices
                .iter()
                .map(|(name, _)| format!("\"{name}\""))
                .collect();
            self.refuse(
                "which is not one of its choices",
                format!("write {}", names.join(" or ")),
            )
        })
    }

    /// The number as decimal text, so that no digit is lost.
    pub fn number(self) -> Option<String> {
        let text = match self.value.get_ref() {
            DeValue::Integer(integer) if integer.radix() == 10 => Some(integer.as_str().into()),
            DeValue::Integer(integer) => u128::from_str_radix(integer.as_str(), integer.radix())
                .ok()
                .map(|number| number.to_string()),
            DeValue::Float(float) => Some(float.as_str().into()),
            _ => {
                return self.refuse(
                    "but must be a number",
                    "write digits without quotes, such as 1 or 0.5",
                );
            }
        };
        text.filter(|text| Decimal::parse(text).is_some())
            .or_else(|| {
                self.refuse(
                    "but must be a finite number",
                    "write a number such as 1 or 0.5",
                )
            })
    }

    pub fn whole<T>(self, range: RangeInclusive<T>) -> Option<T>
    where
        T: TryFrom<i128> + PartialOrd + std::fmt::Display,
    {
        let text = self.number()?;
        let help = || {
            format!(
                "write a whole number from {} to {}",
                range.start(),
                range.end()
            )
        };
        let Some(decimal) = Decimal::parse(&text).filter(Decimal::is_whole) else {
            return self.refuse("but must be a whole number", help());
        };
        let number = T::try_from(decimal.steps(Scale::ONE, Rounding::Nearest)).ok();
        number
            .filter(|number| range.contains(number))
            .or_else(|| self.refuse("which is out of range", help()))
    }

    pub fn table(self, example: &str) -> Option<Table<'a>> {
        match self.value.get_ref() {
            DeValue::Table(entries) => Some(Table {
                source: self.source,
                entries,
                span: self.value.span(),
            }),
            _ => self.refuse("but must be a table", format!("write it as {example}")),
        }
    }

    pub fn is_empty_list(self) -> bool {
        (self.value.get_ref().as_array()).is_some_and(|items| items.is_empty())
    }

    pub fn tables(self, example: &str) -> Vec<Table<'a>> {
        let Some(items) = self.value.get_ref().as_array() else {
            return self
                .refuse(
                    "but must be a list of tables",
                    format!("write it as {example}"),
                )
                .unwrap_or_default();
        };
        items
            .iter()
            .filter_map(|value| Self { value, ..self }.table(example))
            .collect()
    }
}

/// Whether a message or a field may have this name.
pub fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| !first.is_ascii_digit())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// The known word that `word` is most likely a slip for.
pub(super) fn nearest<'k>(word: &str, known: &[&'k str]) -> Option<&'k str> {
    let word = word.to_lowercase();
    let candidates = known
        .iter()
        .filter(|known| known.len().abs_diff(word.len()) <= 2);
    let (distance, nearest) = candidates
        .map(|known| (strsim::osa_distance(&word, known), *known))
        .min()?;
    (distance <= nearest.len().div_ceil(4)).then_some(nearest)
}

/// Takes `key` for `owner`, or reports who has it.
pub(super) fn claim<K: Hash + Eq>(
    taken: &mut HashMap<K, String>,
    key: K,
    entry: Entry<'_>,
    owner: &str,
    help: &str,
) -> bool {
    match taken.entry(key) {
        Slot::Occupied(other) => {
            entry.refuse::<()>(&format!("which is already used by {}", other.get()), help);
            false
        }
        Slot::Vacant(slot) => {
            slot.insert(format!("{owner} at {}", entry.place()));
            true
        }
    }
}
