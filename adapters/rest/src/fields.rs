//! Readers for the fields of a request body where serde alone would accept too much.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};

/// With `#[serde(default)]`, tells a key that is null from one that is left out.
pub fn given<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    value: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}

/// For a struct within a body, which serde would also fill from an array.
pub fn object<'de, T: DeserializeOwned, D: Deserializer<'de>>(
    value: D,
) -> Result<Option<T>, D::Error> {
    let members = Option::<serde_json::Map<_, _>>::deserialize(value)?;
    members
        .map(T::deserialize)
        .transpose()
        .map_err(serde::de::Error::custom)
}
