//! The first step of admission: a plugin's decoder turns a payload into JSON.

use pith_plugin::{Decoding, Envelope, Publish, Reason, Refusal};
use serde_json::{Map, Value};

use crate::message::Decoded;

/// How much of a refused payload its report shows.
const SHOWN_BYTES: usize = 64;

/// The JSON that takes the payload's place, or `None` if the payload is to stay as it is.
#[cold]
pub(super) fn decode(
    decoding: &Decoding,
    publish: &Publish<'_>,
) -> Result<Option<(String, Decoded)>, Refusal> {
    let payload = publish.payload;
    let has_no_content = matches!(
        publish.envelope,
        Envelope::Retract | Envelope::Announce { .. }
    ) || publish.retain && payload.is_empty();
    if has_no_content {
        return Ok(None);
    }
    match decoding.decoder.decode(payload) {
        Ok(fields) => {
            let decoded = Decoded {
                name: decoding.name.into(),
                units: Value::from(fields.units).to_string(),
            };
            Ok(Some((Value::from(fields.values).to_string(), decoded)))
        }
        Err(_) if was_decoded_before(publish) => Ok(None),
        Err(cause) => {
            let shown = hex::encode(&payload[..payload.len().min(SHOWN_BYTES)]);
            let more = if payload.len() > SHOWN_BYTES {
                "…"
            } else {
                ""
            };
            let name = decoding.name;
            let detail = format!("{name} cannot read the payload \"{shown}{more}\": {cause}");
            Err(Refusal::new(Reason::Schema, detail))
        }
    }
}

/// A gateway that the message has passed may have had the same decoder.
fn was_decoded_before(publish: &Publish<'_>) -> bool {
    publish.extras.is_some_and(|extras| !extras.path.is_empty())
        && serde_json::from_slice::<Map<String, Value>>(publish.payload).is_ok()
}
