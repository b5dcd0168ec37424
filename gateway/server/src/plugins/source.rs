//! Reads one top-level key of a configuration at a time, since no one type has them all.
//!
//! Each read goes through the whole source's own deserializer, so that an error keeps its line in
//! the file, or the full name of its key.

use std::{fmt, marker::PhantomData};

use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};

#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// The text of the file alone.
    File(&'a str),
    /// The file, with the variables and flags laid over it.
    Layers(&'a config::Config),
}

impl Source<'_> {
    pub fn whole<T: DeserializeOwned>(self) -> Result<T, String> {
        self.read(PhantomData)
    }

    /// The value of one key, or the default if it is absent.
    pub fn table<T: DeserializeOwned + Default>(self, key: &str) -> Result<T, String> {
        self.read(Pick(|it: &str| Ok(it == key), PhantomData))
    }

    /// Gives the first error that `check` finds with a top-level key.
    pub fn check_keys(self, check: impl Fn(&str) -> Result<(), String>) -> Result<(), String> {
        let pick_none = |key: &str| check(key).map(|()| false);
        self.read(Pick::<_, IgnoredAny>(pick_none, PhantomData))
            .map(drop)
    }

    fn read<T>(self, seed: impl for<'de> DeserializeSeed<'de, Value = T>) -> Result<T, String> {
        match self {
            Self::Layers(layers) => seed
                .deserialize(layers.clone())
                .map_err(|it| it.to_string()),
            Self::File(text) => {
                let read = toml::Deserializer::parse(text).and_then(|it| seed.deserialize(it));
                read.map_err(|error| match error.message().contains("socket address") {
                    true => format!(
                        "{error}write an IP address and a port, such as \"127.0.0.1:1883\" or \
                         \"[::]:1883\""
                    ),
                    false => {
                        let at = error.span().map(|span| span.start);
                        let hint = at.and_then(|at| pith_model::invisible_character_hint(text, at));
                        format!("{error}{}", hint.unwrap_or_default())
                    }
                })
            }
        }
    }
}

/// Takes from a map the value whose key the function chooses.
struct Pick<F, T>(F, PhantomData<T>);

impl<'de, F, T> DeserializeSeed<'de> for Pick<F, T>
where
    F: Fn(&str) -> Result<bool, String>,
    T: DeserializeOwned + Default,
{
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de, F, T> Visitor<'de> for Pick<F, T>
where
    F: Fn(&str) -> Result<bool, String>,
    T: DeserializeOwned + Default,
{
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<T, A::Error> {
        let mut picked = T::default();
        while let Some(is_chosen) = map.next_key_seed(Choose(&self.0))? {
            if is_chosen {
                picked = map.next_value()?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(picked)
    }
}

/// Judges a key while it is being read, so that an error points at the key.
struct Choose<'a, F>(&'a F);

impl<'de, F: Fn(&str) -> Result<bool, String>> DeserializeSeed<'de> for Choose<'_, F> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        let key: String = serde::Deserialize::deserialize(deserializer)?;
        self.0(&key).map_err(serde::de::Error::custom)
    }
}
