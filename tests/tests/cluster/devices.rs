//! Compact devices that turn up at one gateway and then another.

use pith_tests::prelude::*;
use pith_wire::Code;

const TOPIC: &str = "t";
const CONFIG: &str = r#"
[auth]
anonymous = true
[[compact.listener]]
listen = "127.0.0.1:0"
network = 2
udp = true
"#;

fn start(config: &str) -> (Nats, [Gateway; 2]) {
    let nats = Nats::start(1);
    let gateways = [(); 2].map(|()| Gateway::builder().config(config).cluster(&nats).start());
    (nats, gateways)
}

fn reader(gateway: &Gateway) -> Client {
    gateway.client("reader").subscribed(TOPIC, 1)
}

/// All that was published before the call.
fn published(reader: &mut Client) -> Vec<String> {
    reader.publish(sure(TOPIC, "end"));
    let texts = std::iter::repeat_with(|| reader.message().text().to_owned());
    texts.take_while(|text| text != "end").collect()
}

fn reading(seq: u16, qos: u8, payload: &str) -> Frame {
    Frame::publish(7, seq, 0, qos, TOPIC, payload.as_bytes())
}

fn claimed(gateway: &Gateway) -> u64 {
    gateway.metric("pith_nodes_claimed", &[])
}

fn post(gateway: &Gateway, frames: &[Frame]) -> Vec<Frame> {
    let body = hex::encode(frames.iter().flat_map(Frame::to_bytes).collect::<Vec<_>>());
    let path = "/v1/frames?encoding=hex&node=7";
    let response = http::request(gateway.http(), "POST", path, &[], body.as_bytes());
    assert_eq!(response.status, 200, "{response:?}");
    Frame::parse_all(&hex::decode(response.body).unwrap())
}

#[test]
fn a_retry_at_another_gateway_is_published_once_in_each_network() {
    let (_nats, gateways) = start(CONFIG);
    let mut reader = reader(&gateways[0]);
    for listener in ["compact", "compact-udp"] {
        let open = |gateway: &Gateway| Device::open(Transport::Udp, gateway.address(listener), 7);
        let [mut here, mut there] = gateways.each_ref().map(open);
        // At the same time, and then one after the other.
        let first = reading(1, 1, "first");
        here.send(&first);
        assert_eq!(there.complete(&first), 0);
        assert_eq!(here.recv(), first.answer(Control::PubAck, &[]));
        let second = reading(2, 2, "second");
        assert!(here.ask(&second, Control::PubRec).is_empty());
        assert_eq!(there.complete(&second), 0);
        assert_eq!(published(&mut reader), ["first", "second"]);
    }
    eventually("each node has one gateway", || {
        gateways.each_ref().map(claimed) == [0, 2]
    });
}

#[test]
fn a_device_finds_its_session_at_another_gateway_and_its_old_connection_is_closed() {
    let (_nats, [here, there]) = start("");
    let mut old = here.device(Transport::Tcp, 7).subscribed("orders", 1);
    let mut writer = there.client("writer");
    writer.publish(sure("orders", "unanswered"));
    let unanswered = old.recv();

    let mut new = Device::open(Transport::Tcp, there.compact(), 7);
    assert_eq!(new.handshake(false, 3600), [0, 1]);
    let goodbye = old.expect_close().pop().unwrap();
    assert!(goodbye.is(Control::Disconnect) && goodbye.body == [Code::TAKEN_OVER.0]);
    assert_eq!(new.message(), unanswered);
    writer.publish(sure("orders", "next"));
    assert_eq!(new.message().content(), ("orders", &b"next"[..]));

    let mut watcher = here.client("watcher").subscribed("$SYS/pith/nodes/7", 0);
    assert!(watcher.drain().iter().all(|state| !state.retain));
}

#[test]
fn posts_may_go_to_either_gateway() {
    let (_nats, [here, there]) = start("");
    let mut reader = reader(&here);
    let frame = reading(1, 1, "posted");
    for gateway in [&here, &there] {
        let answer = post(gateway, std::slice::from_ref(&frame));
        assert_eq!(answer, [frame.answer(Control::PubAck, &[])]);
    }
    assert_eq!(published(&mut reader), ["posted"]);

    let filter = [text("orders"), vec![1]].concat();
    post(&here, &[Frame::control(7, 2, Control::Subscribe, &filter)]);
    reader.publish(sure("orders", "go"));
    let mut mail = Vec::new();
    eventually("the order is handed over", || {
        mail = post(&there, &[]);
        !mail.is_empty()
    });
    assert_eq!(mail[0].content(), ("orders", &b"go"[..]));
    assert_eq!(post(&here, &[mail[0].answer(Control::PubAck, &[])]), []);
    assert_eq!(post(&there, &[]), []);
}

/// Node 7, with a key.
struct Sealer(String);

impl Sealer {
    fn register(gateways: &[Gateway; 2]) -> Self {
        for gateway in gateways {
            gateway.allow_all_topics();
            gateway.reload().unwrap();
        }
        let key = gateways[0].must("device add 7 --data data");
        eventually("both gateways have the key", || {
            let listed = http::get(gateways[1].http(), "/v1/devices");
            listed.body.contains("keyed")
        });
        Self(key.trim().into())
    }

    fn reading(&self, counter: u16, qos: u8, payload: &str) -> Vec<u8> {
        let frame = Frame::publish(7, counter, OPAQUE, qos, TOPIC, payload.as_bytes());
        sealed(&frame, &self.0)
    }
}

/// Sends datagrams, and gives the first answer.
fn ask(gateway: &Gateway, datagrams: &[&[u8]]) -> Vec<u8> {
    let (socket, mut answer) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 64]);
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    for datagram in datagrams {
        socket.send_to(datagram, gateway.compact()).unwrap();
    }
    let len = socket.recv(&mut answer).unwrap();
    answer[..len].to_vec()
}

#[test]
fn a_replay_or_a_damaged_frame_publishes_nothing_and_does_not_move_the_node() {
    let (_nats, gateways) = start(CONFIG);
    let sealer = Sealer::register(&gateways);
    let [here, there] = &gateways;
    let mut reader = reader(there);
    let connect = sealed(&Frame::connect(7, 0, false, 0), &sealer.0);
    let accepted = ask(here, &[&connect]);
    let loose = sealer.reading(1, 0, "loose");
    let firm = sealer.reading(3, 1, "firm");
    let acknowledged = ask(here, &[&loose, &firm]);

    let mut damaged = sealer.reading(4, 1, "damaged");
    *damaged.last_mut().unwrap() ^= 1;
    assert_eq!(ask(there, &[&damaged, &loose, &firm]), acknowledged);
    // An acceptance would have a salt, and start a session with nonces of its own.
    assert!(ask(there, &[&connect]).len() < accepted.len());
    assert_eq!(published(&mut reader), ["loose", "firm"]);
    assert_eq!(gateways.each_ref().map(claimed), [1, 0]);

    // A frame that was lost on its way is no replay, and then is one at the first gateway.
    let late = sealer.reading(2, 1, "late");
    assert_eq!(ask(there, &[&late]), ask(here, &[&late]));
    assert_eq!(published(&mut reader), ["late"]);
    assert_eq!(gateways.each_ref().map(claimed), [0, 1]);
}

#[test]
fn what_a_killed_gateway_acknowledged_is_not_published_again() {
    let (_nats, mut gateways) = start(CONFIG);
    let sealed = Sealer::register(&gateways).reading(0, 1, "sealed");
    let clear = Frame::publish(8, 1, 0, 2, TOPIC, b"clear");
    let [here, there] = &mut gateways;
    let mut reader = reader(there);
    let acknowledged = ask(here, &[&sealed]);
    let received = ask(here, &[&clear.to_bytes()]);
    here.kill();
    assert_eq!(ask(there, &[&sealed]), acknowledged);
    assert_eq!(ask(there, &[&clear.to_bytes()]), received);
    assert_eq!(published(&mut reader), ["sealed", "clear"]);
}

#[test]
fn only_what_needs_a_record_claims_a_node_and_an_idle_one_is_given_up() {
    let nats = Nats::start(1);
    let builder = Gateway::builder().config("compact.duplicate_window_s = 1");
    let gateway = builder.cluster(&nats).start();
    let mut reader = reader(&gateway);
    let mut device = Device::open(Transport::Udp, gateway.compact(), 7);
    device.publish(0, 0, TOPIC, b"loose");
    reader.message();
    assert_eq!(claimed(&gateway), 0);
    device.publish(0, 1, TOPIC, b"firm");
    assert_eq!(claimed(&gateway), 1);
    gateway.wait_for_metric("pith_nodes_claimed", &[], 0);
    device.publish(0, 1, TOPIC, b"back");
}
