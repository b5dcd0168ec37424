//! Stand-ins for The Things Stack, ChirpStack and RockBLOCK, which say what their manuals show.
//!
//! Each has one device. Its uplinks hold the fix of `schemas/examples/tracker.toml` unless a test
//! changes them.

use std::collections::HashMap;
use std::fs;
use std::net::TcpStream;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::mqtt::{Client, Publish};
use crate::rest::{Call, Receiver};
use crate::{Gateway, GatewayBuilder, http, repository, string, sure};

pub const FIX: [u8; 11] = *b"\x6c\xab\x9b\xa4\xe3\x9a\x61\x11\x15\x51\x80";
pub const FIX_JSON: &str =
    r#"{"lat":52.43639,"lon":13.40499,"altitude":46,"speed":42,"battery":81,"moving":true}"#;
pub const DEV_EUI: &str = "70B3D57ED0001A2B";
pub const IMEI: &str = "300234010753370";
pub const SECRET: &str = "hook+5ecret";
/// The API key, and the password.
pub const KEY: &str = "NNSXS.k3y&more";

/// A command of any size, beside the tracker's own.
const NOTE: &str = "
[[message]]
id = 32
name = 'note'
topic = 'trackers/{name}/note'
direction = 'down'
port = 4
fields = [{ name = 'text', type = 'string' }]
";

/// A gateway with the tracker's message set.
pub fn tracker_gateway(config: &str) -> GatewayBuilder {
    let set = fs::read_to_string(repository().join("schemas/examples/tracker.toml")).unwrap();
    (Gateway::builder().config(config)).only_set("tracker.toml", set + NOTE)
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub fn unbase64(text: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(string(text)).unwrap()
}

/// Publishes the command `interval`, and asks for its outcome under the tag `minutes`.
pub fn confirm_interval(client: &mut Client, device: &str, minutes: u16) {
    let topic = format!("$confirm/{minutes}/600/trackers/{device}/interval");
    client.publish(sure(&topic, json!({"minutes": minutes}).to_string()));
}

/// The next outcome, as `TAG WORD`.
#[track_caller]
pub fn outcome(client: &mut Client) -> String {
    let message = client.message();
    let tag = message.topic.strip_prefix("$outcome/").unwrap();
    format!("{tag} {}", message.text())
}

pub struct ThingsStack(pub Receiver);

impl ThingsStack {
    pub fn start() -> Self {
        Self(Receiver::start())
    }

    /// The back end `farm`, with further `keys`.
    pub fn config(&self, keys: &str) -> String {
        let url = format!("http://127.0.0.1:{}/webhooks/pith/", self.0.port());
        format!(
            "[[backend]]\nname = 'farm'\nkind = 'things-stack'\nsecret = '{SECRET}'\n\
             url = '{url}'\napi_key = '{KEY}'\n{keys}\n"
        )
    }

    pub fn event(kind: &str, body: Value) -> Value {
        let application = json!({"application_id": "farm"});
        json!({
            "end_device_ids": {"device_id": "cow-12", "application_ids": application, "dev_eui": DEV_EUI},
            "correlation_ids": ["gs:uplink:01JP9"],
            "received_at": "2026-03-14T09:26:53.791204117Z",
            kind: body,
        })
    }

    /// Counter 0 is left out, as every zero is.
    pub fn uplink(counter: u32, payload: &[u8]) -> Value {
        let mut uplink = json!({
            "session_key_id": "AZWT0kq3cR1vB8uLm2Xo9A==",
            "f_port": 2,
            "frm_payload": base64(payload),
            "received_at": "2026-03-14T09:26:53.583101442Z",
            "rx_metadata": [{"rssi": -118, "snr": -9.25}, {"rssi": -97, "snr": 6.5}],
            "settings": {
                "data_rate": {"lora": {"bandwidth": 125000, "spreading_factor": 9}},
                "frequency": "868100000",
            },
        });
        if counter > 0 {
            uplink["f_cnt"] = counter.into();
        }
        Self::event("uplink_message", uplink)
    }

    /// An event about a downlink, among whose correlation ids the stack has put its own.
    pub fn about(kind: &str, downlink: &Value) -> Value {
        let mut downlink = downlink.clone();
        downlink["correlation_ids"] = json!(["as:downlink:01", downlink["correlation_ids"][0]]);
        match kind.split_once(' ') {
            Some((kind, name)) => {
                Self::event(kind, json!({"downlink": downlink, "error": {"name": name}}))
            }
            None => Self::event(kind, downlink),
        }
    }

    pub fn try_post(gateway: &Gateway, secret: &str, event: &Value) -> http::Response {
        let (login, body) = (format!("Bearer {secret}"), event.to_string());
        let headers = [
            ("Authorization", &*login),
            ("Content-Type", "application/json"),
        ];
        let path = "/v1/backends/farm";
        http::request(gateway.http(), "POST", path, &headers, body.as_bytes())
    }

    #[track_caller]
    pub fn post(gateway: &Gateway, event: &Value) {
        let response = Self::try_post(gateway, SECRET, event);
        assert_eq!(response.status, 200, "{response:?}");
    }

    /// The next push, not yet answered, with its one downlink.
    #[track_caller]
    pub fn push(&self) -> (Call<TcpStream>, Value) {
        let call = self.0.request();
        assert_eq!(call.target, "/webhooks/pith/devices/cow-12/down/push");
        assert_eq!(call.headers["authorization"], format!("Bearer {KEY}"));
        let body: Value = serde_json::from_slice(&call.body).unwrap();
        let [downlink] = crate::list(&body["downlinks"]) else {
            panic!("{body}")
        };
        (call, downlink.clone())
    }

    #[track_caller]
    pub fn take(&self) -> Value {
        let (call, downlink) = self.push();
        call.reply("200 OK", "");
        downlink
    }
}

pub struct Rockblock(pub Receiver);

impl Rockblock {
    pub fn start() -> Self {
        Self(Receiver::start())
    }

    /// The back end `sea`, with further `keys`.
    pub fn config(&self, keys: &str) -> String {
        let url = format!("http://127.0.0.1:{}/rockblock/MT", self.0.port());
        format!(
            "[[backend]]\nname = 'sea'\nkind = 'rockblock'\nsecret = '{SECRET}'\nurl = '{url}'\n\
             user = 'skipper'\npassword = '{KEY}'\n{keys}\n"
        )
    }

    /// `day` is one of March 2026.
    pub fn form(momsn: u16, day: u8, data: &[u8]) -> String {
        format!(
            "imei={IMEI}&device_type=ROCKBLOCK&serial=12345&momsn={momsn}\
             &transmit_time=26-03-{day:02}+09%3A26%3A53&iridium_latitude=52.3867\
             &iridium_longitude=0.2938&iridium_cep=8.0&iridium_session_status=0&data={}",
            hex::encode(data)
        )
    }

    pub fn try_post(gateway: &Gateway, secret: &str, body: &str) -> http::Response {
        let media_type = match body.starts_with('{') {
            true => "application/json",
            false => "application/x-www-form-urlencoded",
        };
        let (path, headers) = (
            format!("/v1/backends/sea?secret={secret}"),
            [("Content-Type", media_type)],
        );
        http::request(gateway.http(), "POST", &path, &headers, body.as_bytes())
    }

    #[track_caller]
    pub fn post(gateway: &Gateway, body: &str) {
        let response = Self::try_post(gateway, SECRET, body);
        assert_eq!(response.status, 200, "{response:?}");
    }

    /// Answers the next downlink with `body`, and gives its data.
    #[track_caller]
    pub fn take(&self, body: &str) -> Vec<u8> {
        let call = self.0.request();
        let query = call.target.strip_prefix("/rockblock/MT?").unwrap();
        let fields: HashMap<_, _> = query.split('&').flat_map(|it| it.split_once('=')).collect();
        let expected = [IMEI, "skipper", &KEY.replace('&', "%26")];
        assert_eq!(
            ["imei", "username", "password"].map(|it| fields[it]),
            expected
        );
        let data = hex::decode(fields["data"]).unwrap();
        call.reply("200 OK", body);
        data
    }
}

/// Its MQTT integration, with the default topics.
pub struct Chirpstack(pub Client);

impl Chirpstack {
    pub const DEVICE: &str =
        "application/c41e8f20-6d3b-4a97-b5e2-19f0a7d8c634/device/70b3d57ed0001a2b";

    /// The back end `town`, with further `keys`.
    pub fn config(keys: &str) -> String {
        format!("[[backend]]\nname = 'town'\nkind = 'chirpstack'\n{keys}\n")
    }

    pub fn over(client: Client) -> Self {
        Self(client.subscribed("$share/chirpstack/application/+/device/+/command/+", 0))
    }

    pub fn event(kind: &str, mut body: Value) -> Publish {
        body["time"] = "2026-03-14T09:26:53.583101+00:00".into();
        body["deviceInfo"] = json!({
            "applicationId": "c41e8f20-6d3b-4a97-b5e2-19f0a7d8c634",
            "deviceName": "Cow 12",
            "devEui": DEV_EUI.to_lowercase(),
            "tags": {},
        });
        Publish::new(&format!("{}/event/{kind}", Self::DEVICE), body.to_string())
    }

    /// `number` names the uplink, whatever its counter.
    pub fn uplink(number: u32, counter: u32, payload: &[u8]) -> Publish {
        let body = json!({
            "deduplicationId": format!("5b0c7e1a-92d4-4f6b-8a31-{number:012}"),
            "fCnt": counter,
            "fPort": 2,
            "dr": 3,
            "confirmed": false,
            "data": base64(payload),
            "rxInfo": [{"gatewayId": "0016c001ff10a235", "rssi": -97}],
        });
        Self::event("up", body)
    }

    /// Reports on a command, with further members.
    pub fn report(&mut self, kind: &str, command: &Value, mut body: Value) {
        body["queueItemId"] = command["id"].clone();
        self.0.publish(Self::event(kind, body));
    }

    /// The next command, checked as ChirpStack checks it.
    #[track_caller]
    pub fn command(&mut self) -> Value {
        let message = self.0.message();
        assert_eq!(message.topic, format!("{}/command/down", Self::DEVICE));
        let command = message.json();
        assert_eq!(command["devEui"], DEV_EUI.to_lowercase());
        let groups = string(&command["id"]).split('-');
        let lengths = groups.map(|group| hex::decode(group).unwrap().len());
        assert_eq!(lengths.collect::<Vec<_>>(), [4, 2, 2, 2, 6]);
        command
    }
}
