//! RockBLOCK, for Iridium's Short Burst Data: it posts each uplink as a form or as JSON, and takes
//! downlinks over HTTP. It reports nothing of their delivery.

use std::collections::HashMap;

use futures_util::future::BoxFuture;
use jiff::{civil::DateTime, tz::Offset};
use pith_access::DeviceId;
use pith_plugin::{Context, Position, Radio};
use reqwest::header::CONTENT_LENGTH;
use serde_json::Value;
use url::form_urlencoded;

use super::client::Client;
use crate::{
    config::BackendConfig,
    event::{Event, Route, Uplink, What, time_ms},
    queue::{Downlink, Habits, Pushed},
    secret::Secret,
    system::{Head, System},
};

const USUAL_URL: &str = "https://rockblock.rock7.com/rockblock/MT";
const MOST_BYTES: u16 = 270;

pub struct Rockblock {
    secret: Secret,
    /// With the name of the account.
    client: Option<(Client, String)>,
}

impl Rockblock {
    pub fn new(config: &BackendConfig) -> Result<Self, String> {
        let secret = Secret::read("secret", &config.secret, &config.secret_file)?;
        let password = Secret::read("password", &config.password, &config.password_file)?;
        let url = config.url.as_deref().unwrap_or(USUAL_URL);
        let client = password.map(|password| Client::new(url, config.ca.as_deref(), password));
        Ok(Self {
            secret: secret.ok_or("it has no `secret`")?,
            client: client.transpose()?.zip(config.user.clone()),
        })
    }
}

impl System for Rockblock {
    fn habits(&self) -> Habits {
        Habits::default()
    }

    fn most_bytes(&self) -> u16 {
        MOST_BYTES
    }

    fn has_ports(&self) -> bool {
        false
    }

    fn admit(&self, head: &Head<'_>) -> Result<(), &'static str> {
        let given = form_urlencoded::parse(head.query.as_bytes()).find(|(key, _)| key == "secret");
        match given {
            // A secret in base64 that was pasted into the URL has its `+` read as a space.
            Some((_, it)) if self.secret.is(&it) || self.secret.is(&it.replace(' ', "+")) => Ok(()),
            _ => Err("end the delivery address with `?secret=SECRET`"),
        }
    }

    fn read(&self, _: &str, body: &[u8]) -> Result<Option<Event>, String> {
        let fields = fields(body)?;
        let field = |name: &str| fields.get(name).map_or("", |text| text.trim());
        let number = |name| field(name).parse::<f64>().ok();
        let id = (field("imei").parse()).map_err(|why| format!("the post's `imei`: {why}"))?;
        let (momsn, time) = (field("momsn"), field("transmit_time"));
        let accuracy_m = number("iridium_cep").map(|km| (km * 1000.0) as u32);
        let place = number("iridium_latitude").zip(number("iridium_longitude"));
        let uplink = Uplink {
            port: None,
            payload: hex::decode(field("data").replace(' ', ""))
                .map_err(|error| format!("the payload is not hex: {error}")),
            decoded: None,
            received_ms: transmit_time_ms(time),
            radio: Radio {
                counter: momsn.parse().ok(),
                position: place.and_then(|(lat, lon)| Position::new(lat, lon, accuracy_m)),
                ..Radio::default()
            },
            // The MOMSN wraps.
            mark: format!("{momsn} {time}"),
            room: None,
        };
        Ok(Some(Event {
            id,
            name: None,
            route: Route::default(),
            what: What::Uplink(uplink.into()),
        }))
    }

    fn route_to(&self, id: &DeviceId) -> Option<Route> {
        id.is_imei().then(Route::default)
    }

    fn lacks(&self) -> Option<&'static str> {
        self.client.is_none().then_some("`user` and `password`")
    }

    fn push<'a>(
        &'a self,
        _: &'a Context,
        id: &'a DeviceId,
        _: &'a Route,
        downlink: &'a Downlink,
    ) -> BoxFuture<'a, Pushed> {
        Box::pin(async move {
            match &self.client {
                Some((client, user)) => push(client, user, id, &downlink.payload_with_port()).await,
                None => Pushed::Barred("the back end has no `user`".into()),
            }
        })
    }
}

async fn push(client: &Client, user: &str, imei: &DeviceId, data: &[u8]) -> Pushed {
    let mut url = client.url.clone();
    url.query_pairs_mut().extend_pairs([
        ("imei", imei.as_str()),
        ("username", user),
        ("password", client.secret.expose()),
        ("data", &hex::encode(data)),
    ]);
    let answer = client.post(url, |request| request.header(CONTENT_LENGTH, 0));
    let (status, body) = match answer.await {
        Ok(answer) => answer,
        Err(why) => return Pushed::Later(why),
    };
    let why = format!("RockBLOCK answered {status}: {}", client.quote(body.trim()));
    // A failure comes under status 200 too.
    let mut words = body.split(',').map(str::trim);
    match (words.next(), words.next()) {
        (Some("OK"), _) if status.is_success() => Pushed::Queued,
        // The login is wrong, or the account lacks the modem, its line rental or credit.
        (Some("FAILED"), Some("10" | "11" | "12" | "13")) => Pushed::Barred(why),
        (Some("FAILED"), Some("14" | "16")) => Pushed::Refused(why),
        (Some("FAILED"), Some("15")) => Pushed::TooLarge(why),
        _ => Pushed::Later(why),
    }
}

/// The operator chooses between a form and JSON, in which numbers have no quotes.
fn fields(body: &[u8]) -> Result<HashMap<String, String>, String> {
    if !body.trim_ascii_start().starts_with(b"{") {
        return Ok(form_urlencoded::parse(body).into_owned().collect());
    }
    let members: HashMap<String, Value> =
        serde_json::from_slice(body).map_err(|error| format!("the body is not JSON: {error}"))?;
    let text = |(name, value)| match value {
        Value::String(text) => Some((name, text)),
        Value::Number(number) => Some((name, number.to_string())),
        _ => None,
    };
    Ok(members.into_iter().filter_map(text).collect())
}

/// Reads UTC with a year of two digits, such as `26-03-14 09:26:53`.
fn transmit_time_ms(text: &str) -> Option<u64> {
    let Ok(time) = DateTime::strptime("%Y-%m-%d %H:%M:%S", format!("20{text}")) else {
        return time_ms(text);
    };
    let time = Offset::UTC.to_timestamp(time).ok()?;
    time.as_millisecond().try_into().ok()
}
