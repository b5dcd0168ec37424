//! What gateways send each other. Whatever is read can be sent on, and arrives the same.

#[allow(dead_code, unused_imports)]
#[path = "../../../adapters/relay/src/tier/codec/mod.rs"]
mod codec;
#[allow(dead_code)]
#[path = "../../../adapters/relay/src/tier/frame.rs"]
mod frame;

use std::ops::Deref;
use std::sync::Arc;

use bytes::BytesMut;

use self::codec::{Decoder, Encoder, Greeting};

pub fn check(input: &[u8]) {
    drop(Greeting::read(&mut input.into()));
    let (mut input, mut decoder) = (BytesMut::from(input), Decoder::default());
    let (mut encoder, mut next) = (Encoder::default(), Decoder::default());
    while let Ok(Some(frame)) = decoder.read(&mut input) {
        let mut onward = BytesMut::new();
        encoder.write(&frame, &mut onward);
        assert_eq!(next.read(&mut onward).unwrap(), Some(frame));
    }
}

/// Stands in for the relay's, whose file needs the broker.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<str>);

impl Name {
    fn new(text: &str) -> Result<Self, ()> {
        Ok(Self(text.into()))
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// Stands in for the broker's.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Visibility {
    #[prost(uint32, optional, tag = "1")]
    lowest_tier: Option<u32>,
    #[prost(string, repeated, tag = "2")]
    users: Vec<String>,
}
