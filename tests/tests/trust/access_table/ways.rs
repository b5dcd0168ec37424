//! How an identity reads and writes on each way in.

use super::site::{CRC_EXTRA, MESSAGES, Proof, Site, Who};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Mqtt,
    WebSocket,
    /// MQTT with the bridge bit, as another broker connects.
    BridgeLogin,
    Compact,
    Posts,
    Mavlink,
    /// It writes on `/v1/topics`, and reads a subscription's event stream.
    Rest,
    LiveStream,
    History,
    Tier,
    OwnBridge,
}

impl Way {
    pub const ALL: [Self; 11] = [
        Self::Mqtt,
        Self::WebSocket,
        Self::BridgeLogin,
        Self::Compact,
        Self::Posts,
        Self::Mavlink,
        Self::Rest,
        Self::LiveStream,
        Self::History,
        Self::Tier,
        Self::OwnBridge,
    ];

    /// Whether the way can carry this identity's proof at all.
    pub fn takes(self, who: &Who) -> bool {
        use Proof::*;
        let proofs: &[Proof] = match self {
            Self::Mqtt | Self::WebSocket | Self::BridgeLogin => &[None, Password, Certificate],
            Self::Compact => &[None, Claim, Password, Certificate, Key],
            Self::Posts => &[None, Claim, Password, Key],
            Self::Mavlink => &[None, Claim],
            Self::Rest | Self::LiveStream | Self::History => &[None, Password, Token],
            Self::Tier => &[Password],
            // It has no identity here, so one row is enough.
            Self::OwnBridge => return (who.name, who.proof) == ("user", Password),
        };
        proofs.contains(&who.proof)
    }
}

impl Site {
    /// The topics that reach the identity when it asks for `#`. `None` if the way only writes.
    pub fn read(&mut self, way: Way, who: &Who, is_let_in: bool) -> Option<Vec<String>> {
        let found = match (way, who.proof) {
            (Way::Mqtt | Way::WebSocket | Way::BridgeLogin, _) => {
                let client = self.mqtt(way, who);
                client.map(|mut client| read_all(&mut client, who))
            }
            (Way::Compact, Proof::Certificate | Proof::Key) => {
                let mut sub = self.as_device("sub", who, is_let_in);
                let file = self.gateway.dir().join("heard");
                let mut sub = Process::spawn(sub.arg("#").stdout(File::create(&file).unwrap()));
                let heard = || named_in(&fs::read_to_string(&file).unwrap(), who);
                eventually("it has the last topic, or gives up", || {
                    heard().contains(&who.last_topic()) || !sub.is_running()
                });
                Some(heard())
            }
            (Way::Compact, _) => self.device(who).map(|mut device| {
                device.subscribe("#", 0);
                until_last(who, || vec![topic_of(&device.message())])
            }),
            // Only the device's own library can follow a sealed session, as it does above.
            (Way::Posts, Proof::Key) | (Way::Mavlink, _) => return None,
            (Way::Posts, _) => self.read_posts(who),
            (Way::Rest, _) => {
                let body = br##"{"topic": "#", "start": "stored"}"##;
                let response = self.request(who, "POST", "/v1/subscriptions", body);
                let answer: Value = serde_json::from_str(&response.body).unwrap();
                let id = answer["id"].as_str();
                id.map(|id| self.stream(who, &format!("/v1/subscriptions/{id}/events")))
            }
            (Way::LiveStream, _) => Some(self.stream(who, "/v1/live?topic=%23")),
            (Way::History, _) => {
                let response = self.request(who, "GET", "/v1/messages?limit=1000", b"");
                Some(named_in(&response.body, who))
            }
            (Way::Tier, _) => Some(self.read_as_child(who, is_let_in)),
            (Way::OwnBridge, _) => return None,
        };
        Some(found.unwrap_or_default())
    }

    /// The topics on which the watcher hears the identity. `None` if the way only reads.
    pub fn write(&mut self, way: Way, who: &Who, is_let_in: bool) -> Option<Vec<String>> {
        // Each way has its own value, or a frame would be taken for a repeat of another's.
        let value = way as u8 + 1;
        let json = format!(r#"{{"n":{value}}}"#);
        match (way, who.proof) {
            (Way::Mqtt | Way::WebSocket | Way::BridgeLogin, _) => {
                if let Some(mut client) = self.mqtt(way, who) {
                    for topic in who.topics() {
                        client.try_publish(sure(&topic, &json));
                    }
                }
            }
            (Way::Compact, Proof::Certificate | Proof::Key) => {
                self.gateway.write("body", &json);
                for topic in who.topics() {
                    let mut command = self.as_device("pub", who, is_let_in);
                    command.args(["--qos", "1", "--topic", &topic, "--file", "body"]);
                    if !command.output().unwrap().status.success() && !is_let_in {
                        break;
                    }
                }
            }
            (Way::Compact, _) => {
                if let Some(mut device) = self.device(who) {
                    for frame in frames(who, value) {
                        device.complete(&frame);
                    }
                }
            }
            (Way::Posts, _) => {
                for frame in frames(who, value) {
                    let bytes = match who.proof {
                        Proof::Key => sealed(&frame, &who.secret),
                        _ => frame.to_bytes(),
                    };
                    if self.post(who, &bytes).is_none() {
                        break;
                    }
                }
            }
            (Way::Mavlink, _) => self.fly(who, value),
            (Way::Rest, _) => {
                for topic in who.topics() {
                    let path = format!("/v1/topics/{topic}");
                    if self.request(who, "POST", &path, json.as_bytes()).status == 401 {
                        break;
                    }
                }
            }
            (Way::LiveStream | Way::History, _) => return None,
            (Way::Tier, _) => return Some(self.write_as_child(who, is_let_in)),
            (Way::OwnBridge, _) => return Some(self.write_by_own_bridge(who)),
        }
        let heard = self.watcher.drain().into_iter();
        Some(heard.map(|message| message.topic).collect())
    }

    fn mqtt(&self, way: Way, who: &Who) -> Option<Client> {
        let is_websocket = way == Way::WebSocket;
        let mut endpoint = match (who.proof, is_websocket) {
            (Proof::Certificate, _) => {
                let certificate = self.authority.issue(who.name);
                let listener = if is_websocket { "wss" } else { "mqtts" };
                let config = self.authority.client_config(Some(&certificate));
                Endpoint::from(self.gateway.address(listener)).tls(config)
            }
            (_, true) => self.gateway.address("ws").into(),
            (_, false) => self.gateway.mqtt().into(),
        };
        if is_websocket {
            endpoint = endpoint.websocket();
        }
        let mut connect = match way {
            Way::BridgeLogin => Connect::new(Version::V311, who.name).bridge(),
            _ => anonymous(""),
        };
        if who.proof == Proof::Password {
            connect = connect.login(who.name, &who.secret);
        }
        let mut client = Client::open(endpoint, connect.version);
        (client.handshake(&connect)?.code == 0).then_some(client)
    }

    fn device(&self, who: &Who) -> Option<Device> {
        let mut device = Device::open(Transport::Tcp, self.gateway.compact(), who.node);
        let name = if who.secret.is_empty() { "" } else { who.name };
        let body = [
            vec![1, 1],
            varint(3600),
            text(""),
            text(name),
            text(&who.secret),
        ];
        let connect = Frame::control(who.node, 1, Control::Connect, &body.concat());
        device.next_seq();
        (device.ask(&connect, Control::ConnAck)[0] == 0).then_some(device)
    }

    /// `pith pub` or `pith sub`, which can seal frames and speak TLS.
    fn as_device(&self, verb: &str, who: &Who, is_let_in: bool) -> Command {
        let mut command = self.gateway.command();
        command.env("XDG_STATE_HOME", self.gateway.dir());
        command.args([verb, "--schemas", "site.toml", "--node"]);
        command.arg(who.node.to_string());
        // A revoked key gets no answer, so its command has to give up.
        command.args(["--timeout", if is_let_in { "30" } else { "1" }]);
        if who.proof == Proof::Key {
            let url = Transport::Tcp.url(self.gateway.compact());
            command.args(["--to", &url, "--key", &who.secret]);
        } else {
            let url = format!("tls://{}", self.gateway.address("compact-tls"));
            let certificate = self.authority.issue(who.name);
            command.args(["--to", &url, "--ca", "ca.pem"]);
            command.arg("--cert").arg(certificate.cert);
            command.arg("--cert-key").arg(certificate.key);
        }
        command
    }

    fn request(&self, who: &Who, method: &str, path: &str, body: &[u8]) -> Response {
        let login = who.authorization();
        let headers = Vec::from_iter(login.as_deref().map(|login| ("Authorization", login)));
        http::request(self.gateway.http(), method, path, &headers, body)
    }

    /// The answer's bytes, unless the post is refused.
    fn post(&self, who: &Who, frames: &[u8]) -> Option<Vec<u8>> {
        let path = format!("/v1/frames?encoding=hex&node={}", who.node);
        // A key logs its frames in, but the back end that carries them needs a login of its own.
        let back_end = (self.identities.iter()).find(|it| it.name == "user");
        let who = back_end.filter(|_| who.proof == Proof::Key).unwrap_or(who);
        let response = self.request(who, "POST", &path, hex::encode(frames).as_bytes());
        (response.status == 200).then(|| hex::decode(response.body).unwrap())
    }

    fn read_posts(&self, who: &Who) -> Option<Vec<String>> {
        let subscribe = Frame::subscribe(who.node, 9, "#", 0);
        let mut first = Some(self.post(who, &subscribe.to_bytes())?);
        Some(until_last(who, || {
            let answer = first.take().or_else(|| self.post(who, &[])).unwrap();
            let frames = Frame::parse_all(&answer);
            let publishes = frames.iter().filter(|it| it.is_publish());
            publishes.map(topic_of).collect()
        }))
    }

    /// Reads Server-Sent Events up to the last topic, or a refusal to its end.
    fn stream(&self, who: &Who, path: &str) -> Vec<String> {
        let address = self.gateway.http();
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let login = who.authorization();
        let login = login.map_or(String::new(), |it| format!("Authorization: {it}\r\n"));
        write!(
            socket,
            "GET {path} HTTP/1.0\r\nHost: {address}\r\n{login}\r\n"
        )
        .unwrap();
        let mut events = String::new();
        let mut reader = BufReader::new(socket);
        while !events.contains(&who.last_topic()) && reader.read_line(&mut events).unwrap() > 0 {}
        named_in(&events, who)
    }

    /// Sends the reading as a MAVLink 1 packet, and waits until it is published or refused.
    fn fly(&self, who: &Who, value: u8) {
        let handled = || {
            let metrics = self.gateway.metrics();
            metrics.count("pith_messages_published_total", &[])
                + metrics.count("pith_rejects_total", &[])
        };
        let before = handled();
        let body = [1, 0, who.node as u8, 1, 0, value];
        let crc = (body.iter().chain(&[CRC_EXTRA])).fold(0xFFFF_u16, |crc, &byte| {
            (0..8).fold(crc ^ u16::from(byte), |crc, _| {
                crc >> 1 ^ if crc & 1 == 0 { 0 } else { 0x8408 }
            })
        });
        let packet = [&[0xFE][..], &body, &crc.to_le_bytes()].concat();
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let listener = self.gateway.address("mavlink");
        socket.send_to(&packet, listener).unwrap();
        eventually("the packet is handled", || handled() > before);
    }
}

pub fn read_all(client: &mut Client, who: &Who) -> Vec<String> {
    client.subscribe("#", 0);
    until_last(who, || vec![client.message().topic])
}

pub fn until_last(who: &Who, mut more: impl FnMut() -> Vec<String>) -> Vec<String> {
    let mut found = Vec::new();
    let deadline = Instant::now() + PATIENCE;
    while !found.contains(&who.last_topic()) && Instant::now() < deadline {
        found.extend(more());
    }
    found
}

fn named_in(text: &str, who: &Who) -> Vec<String> {
    let topics = who.topics().into_iter();
    topics.filter(|topic| text.contains(topic)).collect()
}

/// A device's own topics are left out of its frames.
fn topic_of(frame: &Frame) -> String {
    match frame.content().0 {
        "" => format!("s/{}/{}", frame.node, MESSAGES[usize::from(frame.id) - 1]),
        topic => topic.into(),
    }
}

/// A compact publish on each topic. The numbers lie above the counters that `pith pub` has spent.
fn frames(who: &Who, value: u8) -> Vec<Frame> {
    let ids = [OPAQUE, 1, 2, 3, 1, 2, 3];
    let numbered = (60_000..).zip(ids).zip(who.topics());
    numbered
        .map(|((seq, id), topic)| Frame::publish(who.node, seq, id, 1, &topic, &[value]))
        .collect()
}
