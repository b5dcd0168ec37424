//! A publication's payload: read from a request, digested to find duplicates, and read back from
//! the log.

use base64::{Engine, prelude::BASE64_STANDARD};
use pith_model::{Enforce, Reading};
use pith_plugin::{Context, Stored};
use serde_json::value::RawValue;

use super::record::Record;
use crate::{Encoding, Problem, Result, secret};

const PAGE_BYTES: usize = 16 << 10;

/// Without an encoding, a string is text and any other value is JSON.
pub fn bytes(payload: &RawValue, encoding: Option<Encoding>) -> Result<Vec<u8>> {
    let json = payload.get();
    let text = || {
        serde_json::from_str::<String>(json).map_err(|why| {
            Problem::invalid(format!(
                "as text or base64, `payload` must be a string: {why}"
            ))
        })
    };
    match encoding {
        None if json.starts_with('"') => Ok(text()?.into()),
        None | Some(Encoding::Json) => Ok(json.into()),
        Some(Encoding::Text) => Ok(text()?.into()),
        Some(Encoding::Base64) => (BASE64_STANDARD.decode(text()?))
            .map_err(|why| Problem::invalid(format!("`payload` is not base64: {why}"))),
    }
}

/// The digest is equal for payloads that subscribers would get as the same bytes.
pub fn digest(context: &Context, owner: &str, topic: &str, payload: &[u8]) -> String {
    let (mut reading, mut canonical) = (Reading::default(), Vec::new());
    let payload = match context.catalog().owner_of(topic) {
        Some((kind, _))
            if kind.enforce == Enforce::Strict
                && kind.parse_json(payload, &mut reading).is_ok() =>
        {
            kind.write_json(&reading, &mut canonical);
            &canonical
        }
        _ => payload,
    };
    secret::digest(&[owner.as_bytes(), topic.as_bytes(), payload])
}

/// Gives `take` the current version's message, unless retention has removed it.
pub async fn read<T>(
    context: &Context,
    record: &Record,
    mut take: impl FnMut(&mut Stored<'_>) -> Option<T>,
) -> Result<Option<T>> {
    context.log().catch_up().await?;
    let (mut from, edition) = (record.logged_from, Some(record.edition().0));
    loop {
        let (page, mut found) = (context.log().read(from, PAGE_BYTES).await?, None);
        page.for_each(|stored| {
            if stored.topic == record.topic && stored.content.extras().publication == edition {
                found = Some(take(stored));
            }
        });
        if found.is_some() || page.trimmed || page.next == from {
            return Ok(found.flatten());
        }
        from = page.next;
    }
}
