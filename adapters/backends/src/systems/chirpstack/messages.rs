//! The parts of ChirpStack's events and commands that the gateway uses. Each type reads both of its
//! encodings, JSON and Protobuf, and ignores what it does not name.

use std::collections::HashMap;

use prost_types::{Struct, Timestamp, value::Kind};
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::{Map, Value};

use crate::{event::time_ms, systems::lorawan};

pub const DOWNLINK_PAYLOAD_SIZE: i32 = 1;
pub const F_CNT_DOWN: i32 = 10;
pub const EXPIRED: i32 = 11;

#[derive(prost::Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceInfo {
    #[prost(string, tag = "3")]
    pub application_id: String,
    #[prost(string, tag = "7")]
    pub device_name: String,
    #[prost(string, tag = "8")]
    pub dev_eui: String,
}

/// The event `up`.
#[derive(prost::Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Up {
    #[prost(string, tag = "1")]
    pub deduplication_id: String,
    #[prost(message, optional, tag = "2")]
    #[serde(deserialize_with = "timestamp")]
    pub time: Option<Timestamp>,
    #[prost(message, optional, tag = "3")]
    pub device_info: Option<DeviceInfo>,
    #[prost(uint32, tag = "7")]
    pub f_cnt: u32,
    #[prost(uint32, tag = "8")]
    pub f_port: u32,
    /// From JSON, this is still base64.
    #[prost(bytes = "vec", tag = "10")]
    #[serde(deserialize_with = "text_bytes")]
    pub data: Vec<u8>,
    /// Only Protobuf fills this. JSON has it in [`Decoded`].
    #[prost(message, optional, tag = "11")]
    #[serde(skip)]
    pub object: Option<Struct>,
    #[prost(message, repeated, tag = "12")]
    pub rx_info: Vec<RxInfo>,
    #[prost(message, optional, tag = "13")]
    pub tx_info: Option<TxInfo>,
    #[prost(message, optional, tag = "15")]
    pub join_server_context: Option<JoinServerContext>,
}

#[derive(Deserialize)]
pub struct Decoded {
    pub object: Option<Map<String, Value>>,
}

#[derive(prost::Message, Deserialize)]
#[serde(default)]
pub struct RxInfo {
    #[prost(int32, tag = "6")]
    pub rssi: i32,
    #[prost(float, tag = "7")]
    pub snr: f32,
}

#[derive(prost::Message, Deserialize)]
#[serde(default)]
pub struct TxInfo {
    #[prost(uint32, tag = "1")]
    pub frequency: u32,
    #[prost(message, optional, tag = "2")]
    pub modulation: Option<Modulation>,
}

#[derive(prost::Message, Deserialize)]
#[serde(default)]
pub struct Modulation {
    #[prost(message, optional, tag = "3")]
    pub lora: Option<Lora>,
}

#[derive(prost::Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lora {
    #[prost(uint32, tag = "1")]
    pub bandwidth: u32,
    #[prost(uint32, tag = "2")]
    pub spreading_factor: u32,
}

/// It has a value only if ChirpStack lacks the key to the payload.
#[derive(prost::Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JoinServerContext {
    #[prost(string, tag = "1")]
    pub session_key_id: String,
    #[prost(message, optional, tag = "2")]
    #[serde(deserialize_with = "presence")]
    pub app_s_key: Option<()>,
}

/// The event `join`.
#[derive(prost::Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Join {
    #[prost(message, optional, tag = "3")]
    pub device_info: Option<DeviceInfo>,
}

/// The event `txack`.
#[derive(prost::Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TxAck {
    #[prost(message, optional, tag = "3")]
    pub device_info: Option<DeviceInfo>,
    #[prost(string, tag = "4")]
    pub queue_item_id: String,
}

/// The event `ack`.
#[derive(prost::Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ack {
    #[prost(message, optional, tag = "3")]
    pub device_info: Option<DeviceInfo>,
    #[prost(string, tag = "4")]
    pub queue_item_id: String,
    #[prost(bool, tag = "5")]
    pub acknowledged: bool,
}

/// The event `log`.
#[derive(prost::Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Log {
    #[prost(message, optional, tag = "2")]
    pub device_info: Option<DeviceInfo>,
    #[prost(int32, tag = "4")]
    #[serde(deserialize_with = "log_code")]
    pub code: i32,
    #[prost(string, tag = "5")]
    pub description: String,
    #[prost(map = "string, string", tag = "6")]
    pub context: HashMap<String, String>,
}

/// The command `down`.
#[derive(prost::Message)]
pub struct Down {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub dev_eui: String,
    #[prost(bool, tag = "3")]
    pub confirmed: bool,
    #[prost(uint32, tag = "4")]
    pub f_port: u32,
    #[prost(bytes = "vec", tag = "5")]
    pub data: Vec<u8>,
    #[prost(message, optional, tag = "7")]
    pub expires_at: Option<Timestamp>,
}

impl Down {
    pub fn to_json(&self) -> Vec<u8> {
        let mut json = serde_json::json!({
            "id": self.id,
            "devEui": self.dev_eui,
            "confirmed": self.confirmed,
            "fPort": self.f_port,
            "data": base64::Engine::encode(&lorawan::BASE64, &self.data),
        });
        if let Some(time) = self.expires_at {
            json["expiresAt"] = time.to_string().into();
        }
        json.to_string().into()
    }
}

pub fn to_timestamp(ms: u64) -> Timestamp {
    Timestamp {
        seconds: (ms / 1000) as i64,
        nanos: (ms % 1000) as i32 * 1_000_000,
    }
}

pub fn to_ms(time: Timestamp) -> Option<u64> {
    let whole = u64::try_from(time.seconds).ok()?.checked_mul(1000)?;
    whole.checked_add(u64::try_from(time.nanos).ok()? / 1_000_000)
}

pub fn to_object(object: Struct) -> Map<String, Value> {
    fn convert(value: prost_types::Value) -> Value {
        match value.kind {
            None | Some(Kind::NullValue(_)) => Value::Null,
            Some(Kind::BoolValue(flag)) => flag.into(),
            Some(Kind::NumberValue(number)) => number.into(),
            Some(Kind::StringValue(text)) => text.into(),
            Some(Kind::ListValue(list)) => list.values.into_iter().map(convert).collect(),
            Some(Kind::StructValue(object)) => to_object(object).into(),
        }
    }
    let fields = object.fields.into_iter();
    fields.map(|(name, value)| (name, convert(value))).collect()
}

fn timestamp<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Timestamp>, D::Error> {
    let text = Option::<String>::deserialize(json)?;
    Ok(text.as_deref().and_then(time_ms).map(to_timestamp))
}

fn text_bytes<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<u8>, D::Error> {
    Ok(Option::<String>::deserialize(json)?
        .unwrap_or_default()
        .into())
}

fn presence<'de, D: Deserializer<'de>>(json: D) -> Result<Option<()>, D::Error> {
    Ok(Option::<IgnoredAny>::deserialize(json)?.map(drop))
}

/// JSON has the codes by name. Those that drop no downlink become 0.
fn log_code<'de, D: Deserializer<'de>>(json: D) -> Result<i32, D::Error> {
    Ok(match Value::deserialize(json)?.as_str() {
        Some("DOWNLINK_PAYLOAD_SIZE") => DOWNLINK_PAYLOAD_SIZE,
        Some("F_CNT_DOWN") => F_CNT_DOWN,
        Some("EXPIRED") => EXPIRED,
        _ => 0,
    })
}
