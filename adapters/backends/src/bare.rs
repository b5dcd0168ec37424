//! Publishes a bare payload, which is a message's fields and nothing else, or the back end's own
//! decoding of a payload that no message describes.

use pith_access::{DeviceId, Identity};
use pith_model::{Direction, NodeId, PortError};
use pith_plugin::{
    Decoder, Extras, Fields, Origin, Publish, Publisher, RateLimiter, Reason, Refusal, Reject,
};

use crate::{backend::Backend, config::PORTS, event::Uplink, shared::Shared};

/// Gives a back end's JSON fields as any decoder's, so that history and `$as/` apply to it.
pub struct AsJson;

impl Decoder for AsJson {
    fn decode(&self, payload: &[u8]) -> Result<Fields, String> {
        Ok(Fields {
            values: serde_json::from_slice(payload).map_err(|error| error.to_string())?,
            ..Fields::default()
        })
    }
}

/// The topic of a back end's own decoding. `device` may be a wildcard.
pub fn decoded_topic(backend: &str, device: &str) -> String {
    format!("backends/{backend}/{device}/up")
}

/// Adds an uplink's message to the publisher's batch. A refusal has been reported.
pub fn publish(
    shared: &Shared,
    backend: &Backend,
    (id, node): (&DeviceId, NodeId),
    uplink: &Uplink,
    publisher: &mut Publisher,
) -> Result<(), Refusal> {
    let (policy, catalog) = (shared.context.policy(), shared.context.catalog());
    let whole = uplink.payload.as_deref().unwrap_or_default();
    let refuse = |reason, detail: String| {
        let refusal = Refusal::new(reason, detail);
        let about = Reject {
            frame: Some(whole),
            ..Reject::default()
        };
        shared.reject(id, &refusal, about);
        refusal
    };
    let (port, payload) = match (uplink.port, whole) {
        _ if uplink.is_empty() => return Ok(()),
        (None, [port, payload @ ..]) => ((*port).into(), payload),
        (port, payload) => (port.unwrap_or(0), payload),
    };
    let device = policy.listed_device(node);
    let Some(identity) = policy.carried(id.as_str(), node) else {
        let why = format!("{id} is node {node}, which is revoked or must seal its frames");
        return Err(refuse(Reason::Auth, why));
    };
    let extras = Extras {
        radio: Some(uplink.radio.into()),
        ..Extras::default()
    };
    let origin = Origin::Device {
        network: node.network,
        node: node.node,
        seq: uplink.radio.counter.unwrap_or(0) as u16,
    };
    let publish = Publish {
        qos: 1,
        extras: Some(&extras),
        received_ms: uplink.received_ms,
        frame: Some(whole),
        ..Publish::new(origin, "", payload)
    };
    // The network has paced the device already, and a back end's retries come in a burst.
    let unlimited = &mut RateLimiter::default();
    let set = backend.set_of(device.as_ref()).unwrap_or_default();
    let found = match PORTS.contains(&port) && !set.is_empty() {
        true => catalog.by_port(set, Direction::Up, port as u8, payload),
        false => Err(PortError::NoMessage),
    };
    let admitted = match (found, &uplink.decoded, &uplink.payload) {
        (Ok(_) | Err(PortError::NoMatch(_)), _, Err(why)) | (_, None, Err(why)) => {
            return Err(refuse(Reason::Malformed, why.clone()));
        }
        (Ok(kind), ..) => {
            let message_id = kind.id;
            publisher.admit(
                &identity,
                unlimited,
                &Publish {
                    message_id,
                    ..publish
                },
            )
        }
        (Err(PortError::NoMatch(misfit)), ..) => {
            return Err(refuse(Reason::Schema, format!("on port {port}, {misfit}")));
        }
        (Err(PortError::NoMessage), Some(decoded), _) => {
            let topic = &decoded_topic(&backend.name, identity.user.as_deref().unwrap_or_default());
            let payload = &serde_json::to_vec(decoded).unwrap_or_default();
            let gateway = Identity::service(id.as_str());
            publisher.admit(
                &gateway,
                unlimited,
                &Publish {
                    topic,
                    payload,
                    ..publish
                },
            )
        }
        (Err(PortError::NoMessage), None, _) => {
            let why = format!("no message of the set {set:?} goes up on port {port}");
            return Err(refuse(Reason::UnknownMessage, why));
        }
    };
    admitted.map(drop)
}
