//! A bridge: an MQTT client of another broker, which connects again for as long as it takes.
//!
//! `backlogs` finds what it stored in earlier runs. Each `connection` keeps the `subscriptions`
//! at the other broker, and carries messages `inward` and `outward` as the `rules` say.

mod backlogs;
pub mod config;
mod connection;
mod ids;
mod inward;
mod outward;
pub mod packets;
mod reader;
mod rules;
mod subscriptions;
mod suspects;

use std::{
    collections::BTreeSet, convert::Infallible, io, num::NonZeroU16, sync::Arc, time::Duration,
};

use pith_access::Identity;
use pith_plugin::{Context, Interest, Refusal};
use rumqttc::v5::mqttbytes::v5::*;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

pub use self::backlogs::Backlogs;
use self::{
    backlogs::Backlog, config::Bridge, connection::Connection, outward::Refusals, packets::Codec,
    rules::Rules, subscriptions::Subscriptions,
};
use crate::{
    Error, Kind, Name, Site,
    aside::{Inbox, Owner},
    dial::{self, Dialer},
    duty::{self, Duty, Work},
    lanes::Lanes,
    status::Report,
};

/// Starts the name of a bridge's sessions, and of what it keeps in the store.
pub const OWNER: &str = "$bridge/";
const KEEP_ALIVE_S: u16 = 60;
/// How often the backlog is held to its limit, and silence is looked at.
const TICK: Duration = Duration::from_millis(100);
/// The other broker's messages that may be unanswered; an alarm from it waits behind them.
const RECEIVE_MAXIMUM: u16 = 100;
/// Up to this size, a message above `limits.packet_bytes` is still read, to be set aside.
const READABLE_BYTES: u32 = 16 << 20;

struct Setup {
    context: Context,
    config: Bridge,
    owner: String,
    identity: Identity,
    expiry_s: u32,
    rules: Rules,
    codec: Codec,
    connect: Packet,
    max_packet_bytes: u32,
    inbox: Arc<Mutex<Inbox>>,
    report: Arc<Report>,
}

/// A bridge whose configuration has been checked.
pub struct Plan {
    site: Site,
    config: Bridge,
    owner: String,
    first_name: Name,
    /// What it takes out, which other gateways in the tiers must send here.
    pub interests: Vec<Interest>,
}

impl Plan {
    pub fn new(
        site: &Site,
        config: &Bridge,
        backlog: &Backlog,
        earlier: &[Bridge],
    ) -> Result<Self, Error> {
        if config.name == site.name || earlier.iter().any(|other| other.name == config.name) {
            let problem = "its name is taken; name it after the broker at its other end";
            return Err(wrong(config, problem));
        }
        let (rules, ..) = prepare(site, config).map_err(|problem| wrong(config, &problem))?;
        let interest = |rule: &rules::Rule| Interest {
            topic_filter: rule.filter.topic_filter().into(),
            expression: rule.expression.clone(),
        };
        Ok(Self {
            site: site.clone(),
            config: config.clone(),
            owner: backlog.owner.clone(),
            first_name: backlog.first_name.clone(),
            interests: rules.outward.iter().map(interest).collect(),
        })
    }
}

impl Duty for Plan {
    fn name(&self) -> String {
        self.owner.clone()
    }

    async fn begin(&mut self) -> Result<Vec<Work>, Error> {
        let runner = Runner::new(self).await?;
        let retry = inward::retry(self.site.context.clone(), runner.setup.inbox.clone());
        Ok(vec![Box::pin(runner.run()), Box::pin(retry)])
    }
}

fn wrong(config: &Bridge, problem: &str) -> Error {
    Error::Config(format!("bridge {}: {problem}", config.name))
}

fn prepare(site: &Site, config: &Bridge) -> Result<(Rules, Dialer, Option<Login>), String> {
    let rules = Rules::new(&site.name, config)?;
    let dialer = Dialer::new(&config.address, config.tls.as_ref())?;
    let password = dial::password(config.password.as_ref(), config.password_file.as_deref())?;
    if config.user.is_none() && !password.is_empty() {
        return Err("a password needs a `user`".into());
    }
    let login = config.user.as_ref().map(|user| Login::new(user, password));
    Ok((rules, dialer, login))
}

struct Runner {
    setup: Setup,
    dialer: Dialer,
    lanes: Lanes,
    subscriptions: Subscriptions,
    refusals: Refusals,
}

impl Runner {
    /// From here on, what is for the other broker is kept for it.
    async fn new(plan: &Plan) -> Result<Self, Error> {
        let Plan {
            site,
            config,
            owner,
            first_name,
            ..
        } = plan;
        let (context, own) = (&site.context, &site.name);
        let (rules, dialer, login) =
            prepare(site, config).map_err(|problem| wrong(config, &problem))?;
        let max_packet_bytes = context.limits().packet_bytes.max(READABLE_BYTES);
        let identity = Identity::service(owner);
        let keeper = Owner {
            context: context.clone(),
            name: owner.clone(),
            kind: Kind::Bridge,
            link: config.name.to_string(),
            max_messages: config
                .backlog_messages
                .unwrap_or(context.limits().backlog_messages),
        };
        let inbox = Inbox::open(keeper.clone(), identity.clone()).await?;
        let connect = Connect {
            keep_alive: config.keep_alive_s.map_or(KEEP_ALIVE_S, NonZeroU16::get),
            client_id: (config.client_id.clone()).unwrap_or_else(|| format!("{own}.{first_name}")),
            clean_start: false,
            properties: Some(ConnectProperties {
                session_expiry_interval: Some(u32::MAX),
                receive_maximum: Some(RECEIVE_MAXIMUM),
                max_packet_size: Some(max_packet_bytes),
                ..ConnectProperties::new()
            }),
        };
        let setup = Setup {
            context: context.clone(),
            config: config.clone(),
            owner: owner.clone(),
            identity,
            max_packet_bytes,
            inbox: Arc::new(Mutex::new(inbox)),
            expiry_s: site.expiry_s,
            codec: Codec {
                protocol: config.protocol,
                can_echo: rules.can_echo,
            },
            rules,
            connect: Packet::Connect(connect, None, login),
            report: site.statuses.add(Kind::Bridge, &config.name),
        };
        Ok(Self {
            lanes: (setup.open_lanes().await).map_err(|refusal| wrong(config, &refusal.detail))?,
            subscriptions: Subscriptions::load(&setup).await?,
            refusals: Refusals::open(keeper).await?,
            setup,
            dialer,
        })
    }

    async fn run(self) {
        let Self {
            setup,
            mut dialer,
            mut lanes,
            mut subscriptions,
            mut refusals,
        } = self;
        loop {
            let mut up_since = None;
            let connection = async {
                duty::until_ready(&setup.context).await;
                let open =
                    Connection::open(&setup, &dialer, &lanes, &mut subscriptions, &mut refusals);
                let connection = timeout(dial::HANDSHAKE, open).await??;
                up_since = Some(Instant::now());
                io::Result::Ok(connection.run().await)
            };
            let end = tokio::select! {
                end = connection => end,
                never = setup.bound_backlog(&lanes) => match never {},
            };
            match &end {
                Ok(end) if end.is_refusal => dialer.hurry(),
                Ok(_) => {}
                Err(_) => refusals.note_outage(),
            }
            setup
                .report
                .down(end.map_or_else(|error| error, |end| end.error));
            // Opening them again puts what was in flight back at the front.
            if up_since.is_some() || lanes.is_dismissed() {
                drop(lanes);
                lanes = loop {
                    match setup.open_lanes().await {
                        Ok(lanes) => break lanes,
                        Err(refusal) => setup.report.down(refusal),
                    }
                    sleep(dialer.pause(Duration::ZERO)).await;
                };
            }
            let pause = dialer.pause(up_since.map_or(Duration::ZERO, |since| since.elapsed()));
            let _ = timeout(pause, setup.bound_backlog(&lanes)).await;
        }
    }
}

impl Setup {
    async fn open_lanes(&self) -> Result<Lanes, Refusal> {
        let mut lanes =
            Lanes::open(&self.context, &self.owner, &self.identity, self.expiry_s).await?;
        // Without it they only start a little earlier.
        let _ = self.context.log().catch_up().await;
        for rule in &self.rules.outward {
            lanes.subscribe(&rule.selector(), rule.qos, false)?;
        }
        lanes.had_other_filters = lanes.retire_all_but(&self.selectors());
        for session in &lanes.sessions {
            // On a full disk the broker tries again by itself.
            let _ = session.save().await;
        }
        Ok(lanes)
    }

    fn selectors(&self) -> BTreeSet<String> {
        self.rules
            .outward
            .iter()
            .map(rules::Rule::selector)
            .collect()
    }

    async fn bound_backlog(&self, lanes: &Lanes) -> Infallible {
        let limit =
            (self.config.backlog_messages).unwrap_or(self.context.limits().backlog_messages);
        let mut has_other_filters = lanes.had_other_filters;
        loop {
            has_other_filters = has_other_filters && lanes.retire_all_but(&self.selectors());
            let (backlog, shed) = lanes.shed_to(limit);
            self.report
                .update(|status| (status.backlog, status.shed) = (backlog, status.shed + shed));
            sleep(TICK).await;
        }
    }
}
