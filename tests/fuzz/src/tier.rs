//! What gateways send each other. Whatever is read can be sent on, and arrives the same.

#[allow(dead_code, unused_imports)]
#[path = "../../../adapters/tiers/src/codec/mod.rs"]
mod codec;
#[allow(dead_code)]
#[path = "../../../adapters/tiers/src/frame.rs"]
mod frame;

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
