//! The server under test, and what the scripts have in common.

pub use pith_tests::prelude::*;

pub use pith_tests::mqtt::Version::{V5, V31, V311};

pub const NOTHING: [Publish; 0] = [];

/// Outlasts an interval of one second, on a server that counts whole seconds.
pub const PAST_ONE_SECOND: Duration = Duration::from_millis(2500);

pub enum Peer {
    Pith(Gateway),
    Mosquitto(Mosquitto),
}

pub fn is_mosquitto() -> bool {
    match std::env::var("CONFORMANCE_PEER").as_deref() {
        Ok("mosquitto") => true,
        Ok("pith") | Err(_) => false,
        Ok(other) => panic!("CONFORMANCE_PEER is `pith` or `mosquitto`, not `{other}`"),
    }
}

impl Peer {
    pub fn start() -> Self {
        Self::configured("", "")
    }

    /// The same settings, in each server's own words.
    pub fn configured(pith: &str, mosquitto: &str) -> Self {
        if is_mosquitto() {
            Self::Mosquitto(Mosquitto::start(mosquitto))
        } else {
            Self::Pith(Gateway::start(pith))
        }
    }

    /// For a script about Pith's own choices or features, which is marked `#[needs(pith)]`.
    pub fn pith(config: &str) -> Self {
        Self::Pith(Gateway::start(config))
    }

    pub fn address(&self) -> SocketAddr {
        match self {
            Self::Pith(gateway) => gateway.mqtt(),
            Self::Mosquitto(mosquitto) => mosquitto.address,
        }
    }

    #[track_caller]
    pub fn open(&self, version: Version) -> Client {
        Client::open(self.address(), version)
    }

    #[track_caller]
    pub fn connect(&self, connect: &Connect) -> Client {
        Client::connect(self.address(), connect)
    }

    #[track_caller]
    pub fn client(&self, version: Version, id: &str) -> Client {
        self.connect(&Connect::new(version, id))
    }

    /// A client with a clean session, an id of the server's choice, and one subscription.
    #[track_caller]
    pub fn subscriber(&self, filter: &str, options: u8) -> Client {
        self.client(V5, "").subscribed(filter, options)
    }

    /// Publishes from a connection of its own, and returns once the server has taken it all.
    #[track_caller]
    pub fn publish(&self, messages: impl IntoIterator<Item = Publish>) {
        let mut client = self.client(V5, "");
        messages.into_iter().for_each(|m| client.publish(m));
        client.drain();
        client.disconnect();
    }

    /// Expects a CONNACK that refuses, and the end of the connection. Gives the code.
    #[track_caller]
    pub fn refusal(&self, connect: &Connect) -> u8 {
        let mut client = self.open(connect.version);
        let answer = client.handshake(connect).expect("a CONNACK");
        assert!(!answer.session_present);
        assert_eq!(client.try_recv(), None);
        answer.code
    }
}

/// Plays a script in each version at once, each against a server of its own.
pub fn each_version(script: impl Fn(&Peer, Version) + Sync) {
    thread::scope(|scope| {
        for version in Version::ALL {
            let script = &script;
            thread::Builder::new()
                .name(format!("{version:?}"))
                .spawn_scoped(scope, move || script(&Peer::start(), version))
                .unwrap();
        }
    });
}

/// What an MQTT 5 client is told before the connection ends; older ones are told nothing.
pub fn told(version: Version, code: u8) -> Option<u8> {
    (version == V5).then_some(code)
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

/// Messages whose payloads count up from 0.
pub fn numbered(topic: &str, qos: u8, count: usize) -> impl Iterator<Item = Publish> {
    (0..count).map(move |number| Publish::new(topic, number.to_string()).qos(qos))
}

pub fn subscription_ids(message: &Publish) -> Vec<usize> {
    sorted(message.properties.iter().filter_map(|p| match p {
        Property::SubscriptionId(id) => Some(*id),
        _ => None,
    }))
}

/// The value of the first property of a kind.
macro_rules! property {
    ($packet:expr, $kind:ident) => {
        $packet
            .properties
            .iter()
            .find_map(|property| match property {
                pith_tests::mqtt::Property::$kind(value) => Some(value.clone()),
                _ => None,
            })
    };
}
pub(crate) use property;
