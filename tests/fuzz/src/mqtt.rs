//! MQTT packets in each version. A publish that is taken can be passed on, and read again.

use pith_plugin::properties::{MESSAGE_EXPIRY, Properties, PropertyList};

use crate::codec::encode::{self, Encoder};
use crate::codec::{Connect, Packet, Publish, Raw, Version};

pub fn check(mut input: &[u8]) {
    while let Ok(Some(raw)) = Raw::split(&mut input, 1 << 20) {
        if let Ok(connect) = Connect::parse(raw.body) {
            Connect::version(raw.body).unwrap();
            look_into(connect.properties);
            if let Some(will) = connect.will {
                look_into(will.properties);
            }
        }
        for version in [Version::V31, Version::V311, Version::V5] {
            match Packet::parse(raw, version) {
                Ok(Packet::Publish(publish)) => is_passed_on(publish, version),
                Ok(Packet::Subscribe { properties, .. }) => look_into(properties),
                Ok(Packet::Ack(ack)) => {
                    let mut out = Vec::new();
                    Encoder::new(version).ack(&mut out, ack, Some("why"));
                    assert_eq!(read(&out, version), Packet::Ack(ack));
                }
                _ => {}
            }
        }
    }
}

fn look_into(properties: Properties) {
    pith_plugin::user_properties(properties.0).for_each(drop);
    let forwarded = properties.forwarded();
    assert!(!Properties(&forwarded).has(MESSAGE_EXPIRY));
}

fn is_passed_on(publish: Publish, version: Version) {
    look_into(publish.properties);
    publish.properties.fit(publish.payload);
    let forwarded = publish.properties.forwarded();
    let (properties, mut out) = (PropertyList::default(), Vec::new());
    let outgoing = encode::Publish {
        dup: false,
        qos: publish.qos,
        retain: publish.retain,
        topic: ["", publish.topic],
        id: publish.id,
        properties: &properties,
        forwarded_bytes: forwarded.len(),
        payload_bytes: publish.payload.len(),
    };
    assert!(Encoder::new(version).publish_head(&mut out, &outgoing));
    out.extend([&forwarded, publish.payload].concat());
    let expected = Publish {
        properties: Properties(&forwarded),
        ..publish
    };
    assert_eq!(read(&out, version), Packet::Publish(expected));
}

fn read(mut bytes: &[u8], version: Version) -> Packet<'_> {
    let raw = Raw::split(&mut bytes, u32::MAX).unwrap().unwrap();
    assert!(bytes.is_empty());
    Packet::parse(raw, version).unwrap()
}
