//! The Things Stack v3: its webhook posts events as JSON, and takes downlinks over HTTP.

use std::collections::BTreeMap;

use base64::Engine;
use futures_util::future::BoxFuture;
use pith_access::DeviceId;
use pith_plugin::{Context, Name, Position, Radio};
use reqwest::header::CONTENT_TYPE;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};

use super::{client::Client, lorawan};
use crate::{
    config::BackendConfig,
    event::{Event, Report, Route, Uplink, What, time_ms},
    queue::{Downlink, Habits, Pushed},
    secret::Secret,
    system::{Head, System},
};

/// Tells our correlation id from those that the stack adds.
const OURS: &str = "pith:";
const TOO_LONG: &str = "application_downlink_too_long";

pub struct ThingsStack {
    name: Name,
    secret: Secret,
    client: Option<Client>,
}

// The stack leaves out every zero, false and empty value, so each field has a default.

#[derive(Deserialize)]
struct Message {
    end_device_ids: Ids,
    received_at: Option<String>,
    uplink_message: Option<UplinkMessage>,
    join_accept: Option<IgnoredAny>,
    downlink_sent: Option<Correlated>,
    downlink_ack: Option<Correlated>,
    downlink_failed: Option<Failed>,
}

#[derive(Deserialize)]
struct Ids {
    device_id: String,
    dev_eui: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UplinkMessage {
    session_key_id: String,
    f_port: u32,
    f_cnt: u32,
    frm_payload: Option<String>,
    decoded_payload: Option<Map<String, Value>>,
    received_at: Option<String>,
    rx_metadata: Vec<Reception>,
    settings: Value,
    locations: BTreeMap<String, Location>,
    /// Present only if the application is to decrypt the payload itself.
    app_s_key: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reception {
    rssi: Option<f32>,
    channel_rssi: f32,
    snr: f32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Location {
    latitude: f64,
    longitude: f64,
    accuracy: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Correlated {
    correlation_ids: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Failed {
    downlink: Correlated,
    error: Value,
}

impl ThingsStack {
    pub fn new(config: &BackendConfig) -> Result<Self, String> {
        let secret = Secret::read("secret", &config.secret, &config.secret_file)?;
        let key = Secret::read("api_key", &config.api_key, &config.api_key_file)?;
        let client = |(url, key)| Client::new(url, config.ca.as_deref(), key);
        Ok(Self {
            name: config.name.clone(),
            secret: secret.ok_or("it has no `secret`")?,
            client: config.url.as_deref().zip(key).map(client).transpose()?,
        })
    }

    /// A device that is activated without a join may have no DevEUI, or one of zeros.
    fn id_of(&self, ids: &Ids) -> Result<DeviceId, String> {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
        if !(1..=36).contains(&ids.device_id.len()) || !ids.device_id.chars().all(is_plain) {
            return Err("`device_id` is not 1 to 36 letters, digits and dashes".into());
        }
        match &ids.dev_eui {
            Some(eui) if eui.chars().any(|digit| digit != '0') => eui.parse(),
            _ => format!("{}@{}", ids.device_id, self.name).parse(),
        }
    }
}

impl System for ThingsStack {
    fn habits(&self) -> Habits {
        Habits {
            reports_delivery: true,
            ..Habits::default()
        }
    }

    fn most_bytes(&self) -> u16 {
        lorawan::MOST_BYTES
    }

    fn admit(&self, head: &Head<'_>) -> Result<(), &'static str> {
        match head.authorization.split_once(' ') {
            Some((scheme, given))
                if scheme.eq_ignore_ascii_case("bearer") && self.secret.is(given.trim_start()) =>
            {
                Ok(())
            }
            _ => Err("give the webhook the header `Authorization: Bearer SECRET`"),
        }
    }

    fn read(&self, _: &str, body: &[u8]) -> Result<Option<Event>, String> {
        let message: Message = serde_json::from_slice(body).map_err(|error| {
            format!("the body is no event of The Things Stack in the format JSON: {error}")
        })?;
        // A nack is not final, since the stack queues the downlink again.
        let what = if let Some(uplink) = message.uplink_message {
            Some(What::Uplink(uplink.read(message.received_at).into()))
        } else if let Some(downlink) = message.downlink_ack {
            downlink.report(Report::Acknowledged)
        } else if let Some(downlink) = message.downlink_sent {
            downlink.report(Report::Sent)
        } else if let Some(Failed { downlink, error }) = message.downlink_failed {
            let names = error_names(&error);
            let why = format!("The Things Stack gave it up: {}", names.join(", "));
            downlink.report(match names.contains(&TOO_LONG) {
                true => Report::TooLarge(why),
                false => Report::Dropped(why),
            })
        } else {
            message.join_accept.map(|_| What::Join)
        };
        let Some(what) = what else { return Ok(None) };
        let ids = message.end_device_ids;
        Ok(Some(Event {
            id: self.id_of(&ids)?,
            name: Some(ids.device_id.clone()),
            route: Route {
                key: ids.device_id,
                ..Route::default()
            },
            what,
        }))
    }

    fn lacks(&self) -> Option<&'static str> {
        self.client.is_none().then_some("`url` and `api_key`")
    }

    fn push<'a>(
        &'a self,
        _: &'a Context,
        _: &'a DeviceId,
        route: &'a Route,
        downlink: &'a Downlink,
    ) -> BoxFuture<'a, Pushed> {
        Box::pin(async move {
            match &self.client {
                Some(client) => push(client, &route.key, downlink).await,
                None => Pushed::Barred("the back end has no `url`".into()),
            }
        })
    }
}

async fn push(client: &Client, device_id: &str, downlink: &Downlink) -> Pushed {
    let mut url = client.url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        // `down/replace` would drop what other senders have queued.
        (path.pop_if_empty()).extend(["devices", device_id, "down", "push"]);
    }
    let body = json!({"downlinks": [{
        "f_port": downlink.port,
        "frm_payload": lorawan::BASE64.encode(&downlink.payload),
        "confirmed": downlink.is_confirmed,
        "correlation_ids": [format!("{OURS}{}", downlink.id)],
    }]});
    let answer = client.post(url, |request| {
        (request.bearer_auth(client.secret.expose()))
            .header(CONTENT_TYPE, "application/json")
            .body(body.to_string())
    });
    let (status, body) = match answer.await {
        Ok((status, _)) if status.is_success() => return Pushed::Queued,
        Ok(answer) => answer,
        Err(why) => return Pushed::Later(why),
    };
    let error: Value = serde_json::from_str(&body).unwrap_or_default();
    let said = client.quote(error["message"].as_str().unwrap_or(&body));
    let why = format!("The Things Stack answered {status}: {said}");
    match status.as_u16() {
        _ if body.contains(TOO_LONG) => Pushed::TooLarge(why),
        _ if body.contains("no_device_session") => Pushed::Later(why),
        400 | 413 | 422 => Pushed::Refused(why),
        300..=399 | 401 | 403..=405 => Pushed::Barred(why),
        // Among these are a paused webhook and a full queue.
        _ => Pushed::Later(why),
    }
}

/// The name of an error, and those of its causes.
fn error_names(error: &Value) -> Vec<&str> {
    let chain = std::iter::successors(Some(error), |error| error.get("cause"));
    chain.filter_map(|error| error["name"].as_str()).collect()
}

impl Correlated {
    fn report(&self, report: Report) -> Option<What> {
        let id = (self.correlation_ids.iter()).find_map(|id| id.strip_prefix(OURS))?;
        Some(What::Report(id.into(), report))
    }
}

impl UplinkMessage {
    /// The event's own time is when the application server had it, which may be much later.
    fn read(self, event_time: Option<String>) -> Uplink {
        let time = self.received_at.or(event_time).unwrap_or_default();
        let rssi = |it: &Reception| it.rssi.unwrap_or(it.channel_rssi).round() as i32;
        let heard = self.rx_metadata.iter().map(|it| (rssi(it), it.snr));
        // `user` is where the operator has put the device, so any other is more recent.
        let location = self.locations.iter().min_by_key(|(by, _)| *by == "user");
        let position = location.and_then(|(_, it)| {
            Position::new(it.latitude, it.longitude, it.accuracy.map(|it| it as u32))
        });
        // 64-bit numbers are strings.
        let number = |value: &Value| value.as_u64().or_else(|| value.as_str()?.parse().ok());
        let lora = |key| number(&self.settings["data_rate"]["lora"][key]).unwrap_or(0) as u32;
        let frequency = number(&self.settings["frequency"]).unwrap_or(0);
        Uplink {
            port: Some(self.f_port),
            payload: match self.app_s_key {
                Some(_) => Err(lorawan::ENCRYPTED.into()),
                None => lorawan::payload(&self.frm_payload.unwrap_or_default()),
            },
            decoded: self.decoded_payload,
            received_ms: time_ms(&time),
            radio: Radio {
                position,
                ..lorawan::radio(self.f_cnt, heard)
            },
            // Without a session, only the time tells a counter that was reset from a repeat.
            mark: match &*self.session_key_id {
                "" => format!("{time} {}", self.f_cnt),
                session => format!("{session} {}", self.f_cnt),
            },
            room: lorawan::room(frequency, lora("bandwidth"), lora("spreading_factor")),
        }
    }
}
