//! A back end's event, in the terms that all systems share.

use pith_access::DeviceId;
use pith_plugin::Radio;
use serde_json::{Map, Value};

use crate::config::PORTS;

pub struct Event {
    pub id: DeviceId,
    /// The back end's name for the device, as it gave it.
    pub name: Option<String>,
    pub route: Route,
    pub what: What,
}

/// What a system needs besides the id to address a downlink.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Route {
    /// The Things Stack's id of the device, or ChirpStack's of its application.
    #[prost(string, tag = "1")]
    pub key: String,
    /// ChirpStack is set to Protobuf, and then takes no JSON.
    #[prost(bool, tag = "2")]
    pub is_protobuf: bool,
}

pub enum What {
    Uplink(Box<Uplink>),
    Join,
    /// About the downlink of this id, which may be another sender's.
    Report(String, Report),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Report {
    /// A radio gateway has sent it, or is about to.
    Sent,
    Acknowledged,
    Expired,
    /// The back end has given it up, for this reason.
    Dropped(String),
    TooLarge(String),
}

pub struct Uplink {
    /// `None` on a link without ports, where a bare payload starts with its port.
    pub port: Option<u32>,
    /// The error says why the event's payload cannot be used.
    pub payload: Result<Vec<u8>, String>,
    /// The back end's own decoding.
    pub decoded: Option<Map<String, Value>>,
    /// When the network received it, on the network's wall clock.
    pub received_ms: Option<u64>,
    pub radio: Radio,
    /// With the payload and the time, this tells the uplink from the device's others.
    pub mark: String,
    /// The largest downlink at the uplink's data rate, if that is known.
    pub room: Option<u16>,
}

impl Uplink {
    /// Whether it holds nothing for an application: MAC commands, a test, or a mailbox check.
    pub fn is_empty(&self) -> bool {
        match self.port {
            Some(port) => !PORTS.contains(&port),
            None => self.payload.as_ref().is_ok_and(Vec::is_empty),
        }
    }
}

/// Reads a time in RFC 3339, as milliseconds since 1970.
pub fn time_ms(text: &str) -> Option<u64> {
    let time: jiff::Timestamp = text.parse().ok()?;
    time.as_millisecond().try_into().ok()
}
