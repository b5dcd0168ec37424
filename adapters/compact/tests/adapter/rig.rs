use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use pith_access::Policy;
use pith_broker::{Broker, Overlap, Settings, Setup};
use pith_compact::{Adapter, Config};
use pith_filter::Views;
use pith_plugin::Limits;
use pith_store::Memory;
use pith_wire::{Body, Code, Connect, Frame, Packet, Publish, QoS, Subscriptions};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(20);
const QUIET: Duration = Duration::from_millis(100);
const TOPIC: &str = "t";

pub fn message(qos: u8, payload: &[u8]) -> Body<'_> {
    Body::Publish(Publish {
        message: 0,
        qos: QoS::new(qos).unwrap(),
        topic: TOPIC,
        payload,
    })
}

pub struct Rig {
    pub store: Arc<Memory>,
    pub adapter: Adapter,
    address: std::net::SocketAddr,
}

impl Rig {
    pub async fn start() -> Self {
        Self::on(Memory::new()).await
    }

    pub async fn after_power_cut(&self) -> Self {
        Self::on(self.store.power_cut()).await
    }

    async fn on(store: Memory) -> Self {
        let store = Arc::new(store);
        let settings = Settings {
            limits: Limits::default(),
            overlap: Overlap::Each,
            workers: 1,
        };
        let setup = Setup {
            catalog: Arc::default(),
            policy: Arc::new(Policy::open()),
            views: Views::new(),
            topics: Default::default(),
            accepts_breaking: false,
        };
        let broker = Broker::start(store.clone(), settings, setup).await.unwrap();
        let context = broker.context(Arc::new(pith_store::Standalone::new(store.clone())));
        let config = Config {
            listen: "127.0.0.1:0".parse().unwrap(),
            ..Config::default()
        };
        let mut listeners = pith_plugin::Listeners::default();
        let adapter = pith_compact::start(context, &config, &mut listeners).await;
        Self {
            store,
            adapter: adapter.unwrap(),
            address: listeners.address("compact").unwrap(),
        }
    }

    pub async fn client(&self, node: u16) -> Client {
        let socket = TcpStream::connect(self.address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Client {
            node,
            socket,
            seen: HashSet::new(),
        }
    }

    pub async fn subscriber(&self, node: u16, qos: u8) -> Client {
        let mut client = self.client(node).await;
        client.connect(false).await;
        let filters = [(TOPIC, QoS::new(qos).unwrap())];
        client
            .ask(
                2,
                Body::Subscribe(Subscriptions::new(&filters)),
                Body::SubAck(&[qos]),
            )
            .await;
        client
    }
}

pub struct Client {
    node: u16,
    socket: TcpStream,
    /// Frames that the gateway repeats by its timer, as it may on a busy machine.
    seen: HashSet<Vec<u8>>,
}

impl Client {
    pub async fn send(&mut self, seq: u16, body: Body<'_>) {
        let mut bytes = Vec::new();
        Packet {
            seq,
            node: self.node,
            body,
        }
        .append_to(&mut bytes)
        .unwrap();
        self.socket.write_all(&bytes).await.unwrap();
    }

    pub async fn ask(&mut self, seq: u16, body: Body<'_>, answer: Body<'_>) {
        self.send(seq, body).await;
        self.expect(seq, answer).await;
    }

    pub async fn connect(&mut self, session_present: bool) {
        let answer = Body::ConnAck {
            code: Code::SUCCESS,
            session_present,
            long_messages: false,
        };
        self.ask(
            u16::from(session_present),
            Body::Connect(Connect::default()),
            answer,
        )
        .await;
    }

    pub async fn expect(&mut self, seq: u16, body: Body<'_>) {
        assert_eq!(self.expect_numbered(body).await, seq);
    }

    pub async fn expect_numbered(&mut self, body: Body<'_>) -> u16 {
        let bytes = timeout(PATIENCE, self.next())
            .await
            .expect("a frame in time")
            .expect("an open connection");
        let packet = Frame::parse(&bytes).unwrap().packet().unwrap();
        assert_eq!((packet.node, packet.body), (self.node, body));
        packet.seq
    }

    pub async fn expect_silence(&mut self) {
        assert_eq!(timeout(QUIET, self.next()).await.ok(), None);
    }

    pub async fn expect_close(mut self) {
        assert_eq!(timeout(PATIENCE, self.next()).await, Ok(None));
    }

    async fn next(&mut self) -> Option<Vec<u8>> {
        loop {
            let len = self.socket.read_u16().await.ok()?;
            let mut bytes = len.to_be_bytes().to_vec();
            bytes.resize(len.into(), 0);
            self.socket.read_exact(&mut bytes[2..]).await.unwrap();
            let is_repeated = match Frame::parse(&bytes).unwrap().packet().unwrap().body {
                Body::Publish(publish) => publish.qos != QoS::AtMostOnce,
                body => matches!(body, Body::PubRel(_)),
            };
            if !is_repeated || self.seen.insert(bytes.clone()) {
                return Some(bytes);
            }
        }
    }
}
