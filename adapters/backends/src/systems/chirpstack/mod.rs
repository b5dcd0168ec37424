//! ChirpStack v4, by its MQTT integration: its events and our commands are messages on this
//! gateway's own topics.

mod messages;
mod topics;

use futures_util::future::BoxFuture;
use pith_access::{DeviceId, Identity};
use pith_plugin::{Context, Origin, Publish, RateLimiter};
use prost::Message;
use serde::de::DeserializeOwned;

use self::{
    messages::{Ack, Decoded, DeviceInfo, Down, Join, Log, TxAck, Up},
    topics::{Places, Template},
};
use super::lorawan;
use crate::{
    config::BackendConfig,
    event::{Event, Report, Route, Uplink, What},
    queue::{Downlink, Habits, Pushed},
    system::{Head, System},
};

/// ChirpStack queues each command in a task of its own, so those that come together can overtake
/// each other, and no event says when one is queued.
const PAUSE_MS: u64 = 1000;
const MOST_APPLICATION_BYTES: usize = 64;

pub struct Chirpstack {
    identity: Identity,
    events: Template,
    commands: Template,
}

/// An event's body. No Protobuf event starts with a brace, which would be a group.
#[derive(Clone, Copy)]
struct Body<'a>(&'a [u8]);

impl Body<'_> {
    fn is_json(self) -> bool {
        // A newline is also the tag of Protobuf's first field, but then its length follows.
        self.0.starts_with(b"{") || self.0.trim_ascii().starts_with(b"{\"")
    }

    fn read<T: Message + Default + DeserializeOwned>(self) -> Result<T, String> {
        let read = match self.is_json() {
            true => serde_json::from_slice(self.0).map_err(|error| error.to_string()),
            false => T::decode(self.0).map_err(|error| error.to_string()),
        };
        read.map_err(|why| format!("the message is no event of ChirpStack v4: {why}"))
    }

    fn uplink(self) -> Result<(Option<DeviceInfo>, What), String> {
        let up: Up = self.read()?;
        let (payload, decoded) = match self.is_json() {
            true => (
                lorawan::payload(&String::from_utf8_lossy(&up.data)),
                serde_json::from_slice(self.0).map_or(None, |it: Decoded| it.object),
            ),
            false => (Ok(up.data), up.object.map(messages::to_object)),
        };
        let is_encrypted = (up.join_server_context)
            .is_some_and(|it| it.app_s_key.is_some() || !it.session_key_id.is_empty());
        let room = up.tx_info.and_then(|sent| {
            let lora = sent.modulation?.lora?;
            lorawan::room(sent.frequency.into(), lora.bandwidth, lora.spreading_factor)
        });
        let uplink = Uplink {
            port: Some(up.f_port),
            payload: match is_encrypted {
                true => Err(lorawan::ENCRYPTED.into()),
                false => payload,
            },
            decoded,
            received_ms: up.time.and_then(messages::to_ms),
            radio: lorawan::radio(up.f_cnt, up.rx_info.iter().map(|it| (it.rssi, it.snr))),
            mark: format!("{} {}", up.deduplication_id, up.f_cnt),
            room,
        };
        Ok((up.device_info, What::Uplink(uplink.into())))
    }

    fn event(self, kind: &str) -> Result<Option<(Option<DeviceInfo>, What)>, String> {
        Ok(Some(match kind {
            "up" => self.uplink()?,
            "join" => (self.read::<Join>()?.device_info, What::Join),
            "txack" => {
                let sent: TxAck = self.read()?;
                (
                    sent.device_info,
                    What::Report(sent.queue_item_id, Report::Sent),
                )
            }
            "ack" => {
                let ack: Ack = self.read()?;
                let report = match ack.acknowledged {
                    true => Report::Acknowledged,
                    false => Report::Dropped("the device did not confirm it".into()),
                };
                (ack.device_info, What::Report(ack.queue_item_id, report))
            }
            "log" => {
                let mut log: Log = self.read()?;
                let why = format!("ChirpStack dropped it: {}", log.description);
                let report = match log.code {
                    messages::DOWNLINK_PAYLOAD_SIZE => Report::TooLarge(why),
                    messages::F_CNT_DOWN => Report::Dropped(why),
                    messages::EXPIRED => Report::Expired,
                    _ => return Ok(None),
                };
                let id = log.context.remove("queue_item_id").unwrap_or_default();
                (log.device_info, What::Report(id, report))
            }
            _ => return Ok(None),
        }))
    }
}

impl Chirpstack {
    pub fn new(config: &BackendConfig) -> Result<Self, String> {
        let events = config.event_topic.as_deref().unwrap_or(topics::EVENTS);
        let commands = config.command_topic.as_deref().unwrap_or(topics::COMMANDS);
        Ok(Self {
            identity: Identity::service(&format!("$backend/{}", config.name)),
            events: Template::parse("event", events)?,
            commands: Template::parse("command", commands)?,
        })
    }

    pub fn event_filter(&self) -> String {
        self.events.fill(Places {
            application: "+",
            device: "+",
            kind: "+",
        })
    }

    async fn command(
        &self,
        context: &Context,
        id: &DeviceId,
        route: &Route,
        downlink: &Downlink,
    ) -> Result<Pushed, String> {
        let expires_ms = downlink.expires_ms.map(pith_clock::to_wall);
        let command = Down {
            id: downlink.id.clone(),
            // ChirpStack compares it with the topic's as text, and writes both in lower case.
            dev_eui: id.folded(),
            confirmed: downlink.is_confirmed,
            f_port: downlink.port,
            data: downlink.payload.clone(),
            expires_at: expires_ms.map(messages::to_timestamp),
        };
        let topic = self.commands.fill(Places {
            application: &route.key,
            device: &command.dev_eui,
            kind: "down",
        });
        let payload = match route.is_protobuf {
            true => command.encode_to_vec(),
            false => command.to_json(),
        };
        let publish = Publish {
            qos: 1,
            // ChirpStack queues a command even if it has expired on the way.
            expiry_s: downlink.seconds_left(pith_clock::steady_ms()),
            ..Publish::new(Origin::Client(&self.identity.client), &topic, &payload)
        };
        let mut publisher = context.publisher();
        let admitted = publisher.admit(&self.identity, &mut RateLimiter::default(), &publish);
        let admitted = admitted.map_err(|refusal| refusal.detail)?;
        (publisher.flush().await.await).map_err(|error| error.to_string())?;
        match admitted.has_subscribers {
            true => Ok(Pushed::Queued),
            false => Err(format!("ChirpStack does not subscribe to {topic}")),
        }
    }
}

impl System for Chirpstack {
    fn habits(&self) -> Habits {
        Habits {
            reports_delivery: true,
            may_lose: true,
            pause_ms: PAUSE_MS,
        }
    }

    fn most_bytes(&self) -> u16 {
        lorawan::MOST_BYTES
    }

    fn admit(&self, _: &Head<'_>) -> Result<(), &'static str> {
        Err("this back end takes no posts; use ChirpStack's MQTT integration")
    }

    fn read(&self, topic: &str, body: &[u8]) -> Result<Option<Event>, String> {
        let (places, body) = (self.events.places(topic), Body(body));
        let Some((device, what)) = body.event(places.kind)? else {
            return Ok(None);
        };
        let device =
            device.ok_or("the message is no event of ChirpStack v4: it names no device")?;
        let id: DeviceId = device.dev_eui.parse()?;
        if !places.device.is_empty() && places.device.parse().as_ref() != Ok(&id) {
            return Err(format!(
                "the event is about {id}, but its topic is another device's"
            ));
        }
        let application = match places.application {
            "" => device.application_id,
            named => named.into(),
        };
        // It goes into the topic of commands.
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
        if application.len() > MOST_APPLICATION_BYTES || !application.chars().all(is_plain) {
            return Err("the application's id is no UUID".into());
        }
        Ok(Some(Event {
            id,
            name: Some(device.device_name),
            route: Route {
                key: application,
                is_protobuf: !body.is_json(),
            },
            what,
        }))
    }

    fn lacks(&self) -> Option<&'static str> {
        None
    }

    fn push<'a>(
        &'a self,
        context: &'a Context,
        id: &'a DeviceId,
        route: &'a Route,
        downlink: &'a Downlink,
    ) -> BoxFuture<'a, Pushed> {
        let command = self.command(context, id, route, downlink);
        Box::pin(async { command.await.unwrap_or_else(Pushed::Later) })
    }
}
