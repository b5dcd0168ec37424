//! What a back end knows of the uplink that brought a message. `$as/full/` shows it as `radio`.

use serde::Serialize;

/// Its numbers are finite, since JSON has no others.
#[derive(Clone, Copy, PartialEq, prost::Message, Serialize)]
pub struct Radio {
    /// In dBm, at the gateway that heard the uplink best.
    #[prost(sint32, optional, tag = "1")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rssi: Option<i32>,
    /// In dB, at that gateway.
    #[prost(float, optional, tag = "2")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snr: Option<f32>,
    /// LoRaWAN's frame counter, or Iridium's MOMSN.
    #[prost(uint32, optional, tag = "3")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counter: Option<u32>,
    #[prost(message, optional, tag = "4")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
}

impl Eq for Radio {}

/// Where the back end takes the device to be.
#[derive(Clone, Copy, PartialEq, prost::Message, Serialize)]
pub struct Position {
    #[prost(double, tag = "1")]
    pub lat: f64,
    #[prost(double, tag = "2")]
    pub lon: f64,
    #[prost(uint32, optional, tag = "3")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy_m: Option<u32>,
}

impl Position {
    /// `None` unless it is a place on Earth.
    pub fn new(lat: f64, lon: f64, accuracy_m: Option<u32>) -> Option<Self> {
        (lat.abs() <= 90.0 && lon.abs() <= 180.0).then_some(Self {
            lat,
            lon,
            accuracy_m,
        })
    }
}
