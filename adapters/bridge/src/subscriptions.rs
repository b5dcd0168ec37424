//! Brings the bridge's subscriptions at the other broker into line with the configuration.
//!
//! Each request is repeated until it is granted, and none waits for another.

use std::{mem, time::Duration};

use foldhash::HashMap;
use pith_plugin::{Change, Space, StoreError};
use pith_relay::stored;
use rumqttc::v5::mqttbytes::v5::*;
use tokio::time::Instant;

use crate::{config::Protocol, ids, packets, setup::Setup};

/// A topic filter, its expression and its QoS.
type Asked = (String, Option<String>, u8);

/// Stands for the QoS of a subscription that the broker may or may not have.
const IN_DOUBT: u8 = u8::MAX;
const FIRST_REPEAT: Duration = Duration::from_secs(3);
const LAST_REPEAT: Duration = Duration::from_secs(300);
/// Some brokers never answer a SUBSCRIBE at QoS 2, or hang up on it, and MQTT 3.1.1 cannot
/// announce that. After so many such silences it is made at QoS 1.
const SILENCES_AT_QOS_2: u32 = 2;
/// After so many silences, a request no longer keeps the link from counting as up. A connection
/// also sends it late, since it may be what makes the broker hang up.
const SILENCES: u32 = 3;

struct Request {
    id: u16,
    asked: Asked,
    is_unsubscribe: bool,
    due: Instant,
    is_awaited: bool,
    refusals: u32,
}

pub struct Subscriptions {
    /// What the broker's session holds, as far as is known.
    granted: Vec<Asked>,
    /// The same, as it was last stored.
    saved: Vec<Asked>,
    requests: Vec<Request>,
    /// For each filter, how often in a row its request has gone unanswered.
    silences: HashMap<String, u32>,
}

impl Subscriptions {
    pub async fn load(setup: &Setup) -> Result<Self, StoreError> {
        let key = Space::Relay.key(setup.owner.clone());
        let stored = setup.site.context.state().get(key).await?;
        let granted: Vec<Asked> =
            serde_json::from_slice(&stored.unwrap_or_default()).unwrap_or_default();
        Ok(Self {
            saved: granted.clone(),
            granted,
            requests: Vec::new(),
            silences: HashMap::default(),
        })
    }

    /// Stores all subscriptions as in doubt, and returns those granted so far. Call it before a
    /// CONNECT: that may start an empty session at the broker, and if its CONNACK is lost, the
    /// next CONNACK says that the session is present although it has no subscriptions.
    pub async fn doubt(&mut self, setup: &Setup) -> Vec<Asked> {
        let granted = self.granted.clone();
        // Over MQTT 5, every connection subscribes anew anyway.
        if setup.codec.protocol == Protocol::V3 {
            self.granted.iter_mut().for_each(|asked| asked.2 = IN_DOUBT);
            self.save(setup).await;
        }
        granted
    }

    /// Lists the requests that a new connection must make.
    pub fn start(&mut self, setup: &Setup, granted: Vec<Asked>, connack: &ConnAck) {
        for request in mem::take(&mut self.requests) {
            *self.silences.entry(request.asked.0).or_default() += u32::from(request.is_awaited);
        }
        self.granted = granted;
        if !connack.session_present {
            self.granted.clear();
        }
        let limits = connack.properties.as_ref();
        let max_qos = limits.and_then(|it| it.max_qos).unwrap_or(2);
        let has_wildcards = limits.and_then(|it| it.wildcard_subscription_available) != Some(0);
        let mut wanted = Vec::<Asked>::new();
        for rule in &setup.rules.inward {
            let filter = rule.filter.topic_filter();
            if has_wildcards || !filter.contains(['+', '#']) {
                let qos = rule.qos.min(max_qos);
                wanted.push((filter.into(), rule.expression.clone(), qos));
            } else {
                let complaint = format!("the broker takes no wildcards, as in {filter:?}");
                setup.report.complain(complaint);
            }
        }
        let stale = (self.granted.iter()).filter(|old| wanted.iter().all(|new| new.0 != old.0));
        // Before MQTT 5, subscribing again would bring the retained messages again.
        let is_v5 = setup.codec.protocol == Protocol::V5;
        let new = (wanted.iter()).filter(|new| is_v5 || !self.granted.contains(new));
        let requests = stale.map(|it| (it, true)).chain(new.map(|it| (it, false)));
        for (place, (asked, is_unsubscribe)) in requests.enumerate() {
            let silences = self.silences.get(&asked.0).copied().unwrap_or(0);
            // The delay is random, so that a request which ends the connection is not always first.
            let delay = (silences.checked_sub(SILENCES))
                .map_or(Duration::ZERO, |more| pause(more).mul_f64(fastrand::f64()));
            self.requests.push(Request {
                id: ids::request(place),
                asked: asked.clone(),
                is_unsubscribe,
                due: Instant::now() + delay,
                is_awaited: false,
                refusals: 0,
            });
        }
    }

    /// The packets to send now.
    pub fn due(&mut self, setup: &Setup) -> Vec<Packet> {
        let (mut packets, now) = (Vec::new(), Instant::now());
        for request in self.requests.iter_mut().filter(|it| it.due <= now) {
            let filter = &request.asked.0;
            let silences = self.silences.entry(filter.clone()).or_default();
            if mem::replace(&mut request.is_awaited, true) {
                *silences += 1;
                (setup.report).complain(format!("the broker did not answer about {filter:?}"));
            }
            if *silences >= SILENCES_AT_QOS_2 && setup.codec.protocol == Protocol::V3 {
                request.asked.2 = request.asked.2.min(1);
            }
            request.due = now + pause(*silences);
            packets.push(request.packet());
        }
        packets
    }

    /// A SUBACK or an UNSUBACK has come, with `refusal` unless all is well.
    pub fn answered(&mut self, setup: &Setup, id: u16, refusal: Option<SubscribeReasonCode>) {
        let Some(place) = self.requests.iter().position(|request| request.id == id) else {
            return;
        };
        let request = &mut self.requests[place];
        let filter = &request.asked.0;
        self.silences.remove(filter);
        if let Some(code) = refusal {
            setup.report.complain(format!(
                "the broker refused the subscription to {filter:?}: {code:?}"
            ));
            request.due = Instant::now() + pause(request.refusals);
            (request.is_awaited, request.refusals) = (false, request.refusals + 1);
            return;
        }
        self.granted.retain(|granted| granted.0 != *filter);
        let request = self.requests.remove(place);
        if !request.is_unsubscribe {
            self.granted.push(request.asked);
        }
    }

    /// Whether every request has been answered, or has been waited for long enough.
    pub fn is_settled(&self) -> bool {
        self.requests.iter().all(|request| {
            let silences = self.silences.get(&request.asked.0);
            request.refusals > 0 || silences.is_some_and(|&silences| silences >= SILENCES)
        })
    }

    /// Ignores a failure, because the bridge must still carry messages out while the disk is full.
    pub async fn save(&mut self, setup: &Setup) {
        if self.saved == self.granted || !setup.site.context.state().is_writable() {
            return;
        }
        let value = serde_json::to_vec(&self.granted).unwrap_or_default();
        let change = Change::Put(Space::Relay.key(setup.owner.clone()), value.into());
        if stored::write(&setup.site.context, vec![change])
            .await
            .is_ok()
        {
            self.saved.clone_from(&self.granted);
        }
    }
}

fn pause(failures: u32) -> Duration {
    (FIRST_REPEAT * 2_u32.pow(failures.min(16))).min(LAST_REPEAT)
}

impl Request {
    fn packet(&self) -> Packet {
        let (pkid, (path, expression, qos)) = (self.id, &self.asked);
        if self.is_unsubscribe {
            return Packet::Unsubscribe(Unsubscribe {
                pkid,
                ..Unsubscribe::new(path, None)
            });
        }
        let filter = Filter {
            nolocal: true,
            preserve_retain: true,
            retain_forward_rule: RetainForwardRule::OnNewSubscribe,
            ..Filter::new(path, packets::qos(*qos))
        };
        let properties = expression.clone().map(|expression| SubscribeProperties {
            id: None,
            user_properties: vec![("where".into(), expression)],
        });
        Packet::Subscribe(Subscribe {
            pkid,
            ..Subscribe::new(filter, properties)
        })
    }
}
