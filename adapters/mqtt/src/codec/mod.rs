//! MQTT packets as a server reads and writes them.
//!
//! The codec is our own because it borrows from the read buffer, and because it must name the exact
//! reason code for each malformed packet.

mod checks;
mod connect;
mod decode;
pub mod encode;

pub use connect::{Connect, LastWill};
pub use decode::{Ack, Packet, Publish, Raw, SubscribeOptions};
use pith_plugin::properties::Malformed;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    V31,
    V311,
    V5,
}

/// Packet types: the high four bits of the first byte.
pub mod kind {
    pub const CONNECT: u8 = 1;
    pub const CONNACK: u8 = 2;
    pub const PUBLISH: u8 = 3;
    pub const PUBACK: u8 = 4;
    pub const PUBREC: u8 = 5;
    pub const PUBREL: u8 = 6;
    pub const PUBCOMP: u8 = 7;
    pub const SUBSCRIBE: u8 = 8;
    pub const SUBACK: u8 = 9;
    pub const UNSUBSCRIBE: u8 = 10;
    pub const UNSUBACK: u8 = 11;
    pub const PINGREQ: u8 = 12;
    pub const PINGRESP: u8 = 13;
    pub const DISCONNECT: u8 = 14;
    pub const AUTH: u8 = 15;
}

/// MQTT 5 reason codes.
pub mod code {
    pub const SUCCESS: u8 = 0x00;
    pub const NO_SUBSCRIBERS: u8 = 0x10;
    pub const NO_SUBSCRIPTION: u8 = 0x11;
    pub const FAILURE: u8 = 0x80;
    pub const MALFORMED: u8 = 0x81;
    pub const PROTOCOL_ERROR: u8 = 0x82;
    pub const UNSUPPORTED_VERSION: u8 = 0x84;
    pub const BAD_CLIENT_ID: u8 = 0x85;
    pub const BAD_CREDENTIALS: u8 = 0x86;
    pub const NOT_AUTHORIZED: u8 = 0x87;
    pub const BUSY: u8 = 0x89;
    pub const SHUTTING_DOWN: u8 = 0x8b;
    pub const BAD_AUTH_METHOD: u8 = 0x8c;
    pub const KEEP_ALIVE_TIMEOUT: u8 = 0x8d;
    pub const TAKEN_OVER: u8 = 0x8e;
    pub const BAD_TOPIC: u8 = 0x90;
    pub const ID_NOT_FOUND: u8 = 0x92;
    pub const RECEIVE_MAXIMUM_EXCEEDED: u8 = 0x93;
    pub const BAD_ALIAS: u8 = 0x94;
    pub const TOO_LARGE: u8 = 0x95;
    pub const QUOTA: u8 = 0x97;
    pub const ADMINISTRATIVE: u8 = 0x98;
    pub const BAD_PAYLOAD: u8 = 0x99;
}

/// A breach of the protocol, which ends the connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Violation {
    pub code: u8,
    pub detail: &'static str,
}

impl From<Malformed> for Violation {
    fn from(Malformed(detail): Malformed) -> Self {
        Self::malformed(detail)
    }
}

impl Violation {
    pub const fn new(code: u8, detail: &'static str) -> Self {
        Self { code, detail }
    }

    pub const fn malformed(detail: &'static str) -> Self {
        Self::new(code::MALFORMED, detail)
    }

    pub const fn protocol(detail: &'static str) -> Self {
        Self::new(code::PROTOCOL_ERROR, detail)
    }

    /// Fails with `self` unless the rule holds.
    pub fn unless(self, holds: bool) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(self) }
    }
}
