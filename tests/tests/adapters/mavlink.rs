//! MAVLink, natively and from a recording, against pymavlink.

use std::sync::LazyLock;

use crate::support::*;

pub const CONFIG: &str = "[mavlink]\nlisten = '127.0.0.1:0'\n";
const RECORDED: usize = 1426;

pub static ARDUPILOT: LazyLock<String> = LazyLock::new(|| mavlink_set("ardupilotmega"));
/// Each message in each version, with random values.
static SAMPLES: LazyLock<Vec<Value>> = LazyLock::new(|| pymavlink(&["random"]));

pub fn pymavlink(arguments: &[&str]) -> Vec<Value> {
    let mut python = python();
    python.arg(repository().join("adapters/mavlink/tests/reference.py"));
    let lines = output_of(python.args(arguments)).stdout;
    let values = serde_json::Deserializer::from_slice(&lines).into_iter();
    values.map(Result::unwrap).collect()
}

pub fn start(config: &str, set: &str) -> Gateway {
    let builder = Gateway::builder().config(&format!("{CONFIG}{config}"));
    builder.only_set("mavlink.toml", set).start()
}

fn recording() -> (PathBuf, Vec<Value>) {
    let path = shared("data/ardupilot.tlog");
    let messages = pymavlink(&["log", path.to_str().unwrap()]);
    assert_eq!(messages.len(), RECORDED);
    (path, messages)
}

fn packet(message: &Value) -> Vec<u8> {
    hex::decode(message["packet"].as_str().unwrap()).unwrap()
}

fn sample(name: &str) -> &'static Value {
    SAMPLES.iter().find(|it| it["name"] == name).unwrap()
}

pub fn send(gateway: &Gateway, datagram: &[u8]) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket
        .send_to(datagram, gateway.address("mavlink"))
        .unwrap();
}

fn node(message: &Value) -> u64 {
    Some(message["system"].as_u64().unwrap())
        .filter(|&id| id != 0)
        .unwrap_or(256)
}

fn topic(message: &Value) -> String {
    format!(
        "nodes/{}/{}",
        node(message),
        message["name"].as_str().unwrap()
    )
}

fn agree(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| agree(a, b))
        }
        (Value::Number(ours), Value::Object(_)) if theirs["bits"].is_string() => {
            theirs["bits"] == hex::encode((ours.as_f64().unwrap() as f32).to_be_bytes())
        }
        (_, Value::Object(_)) => *ours == theirs["name"] || *ours == theirs["number"],
        _ => ours == theirs,
    }
}

#[track_caller]
fn assert_same(got: &Publish, expected: &Value) {
    assert!(
        got.topic.ends_with(&topic(expected)),
        "{} for {expected}",
        got.topic
    );
    let (ours, theirs) = (got.json(), expected["fields"].as_object().unwrap());
    assert_eq!(ours.as_object().unwrap().len(), theirs.len());
    for (name, theirs) in theirs {
        assert!(
            agree(&ours[name], theirs),
            "{}.{name}: {} against {theirs}",
            got.topic,
            ours[name]
        );
    }
}

/// A subscriber whose filter takes some of the recorded attitudes, and those that it must get.
fn filtered<'a>(gateway: &Gateway, messages: &'a [Value]) -> (Client, Vec<&'a Value>) {
    let attitudes: Vec<_> = messages
        .iter()
        .filter(|it| it["name"] == "ATTITUDE")
        .collect();
    let roll = |message: &Value| {
        f32::from_bits(
            u32::from_str_radix(message["fields"]["roll"]["bits"].as_str().unwrap(), 16).unwrap(),
        )
    };
    let mut rolls: Vec<_> = attitudes.iter().map(|it| roll(it)).collect();
    rolls.sort_by(f32::total_cmp);
    let median = rolls[rolls.len() / 2];
    let matches: Vec<_> = attitudes
        .iter()
        .copied()
        .filter(|it| roll(it) > median)
        .collect();
    assert!((1..attitudes.len()).contains(&matches.len()));
    let filter = format!("$where/roll > {median}/nodes/+/ATTITUDE");
    (subscriber(gateway, &filter), matches)
}

fn assert_got_just(mut client: Client, expected: &[&Value]) {
    expected
        .iter()
        .for_each(|it| assert_same(&client.message(), it));
    assert_eq!(client.drain().len(), 0);
}

#[needs(shared_data)]
#[test]
fn a_recording_sent_natively_equals_pymavlink() {
    let (_, messages) = recording();
    let gateway = start("", &ARDUPILOT);
    let mut all = subscriber(&gateway, "nodes/#");
    let (some, matches) = filtered(&gateway, &messages);
    // A burst that any UDP buffer holds, with one to three packets in a datagram.
    for (burst, together) in messages.chunks(100).zip((1..=3).cycle()) {
        for datagram in burst.chunks(together) {
            send(
                &gateway,
                &datagram.iter().flat_map(packet).collect::<Vec<_>>(),
            );
        }
        burst.iter().for_each(|it| assert_same(&all.message(), it));
    }
    assert_got_just(some, &matches);
    let frames = gateway.metric("pith_frames_received_total", &[("transport", "mavlink")]);
    assert_eq!(
        (frames, gateway.metric("pith_rejects_total", &[])),
        (RECORDED as u64, 0)
    );

    let count = messages.iter().filter(|it| node(it) == 1).count();
    let mut states = subscriber(&gateway, "$SYS/pith/nodes/1");
    let state = std::iter::repeat_with(|| states.message().json()).find(|it| it["frames"] == count);
    assert_eq!(state.unwrap()["online"], true);
}

#[needs(shared_data)]
#[test]
fn a_recording_sent_by_pub_equals_pymavlink() {
    let (path, messages) = recording();
    let gateway = start("", &ARDUPILOT);
    let publish = |tlog: &Path| {
        let mut command = gateway.command();
        command.words("pub --schemas mavlink.toml --to");
        command.arg(udp(&gateway)).arg("--tlog").arg(tlog);
        command
    };
    let mut all = subscriber(&gateway, "nodes/#");
    let (some, matches) = filtered(&gateway, &messages);
    succeed(&mut publish(&path));
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    messages
        .iter()
        .for_each(|it| by_node.entry(node(it)).or_default().push(it));
    by_node
        .values()
        .flatten()
        .for_each(|it| assert_same(&all.message(), it));
    assert_got_just(some, &matches);

    // Cut short, and as one node.
    let whole = fs::read(&path).unwrap();
    gateway.write("cut.tlog", &whole[..whole.len() - 3]);
    let mut cut = publish(Path::new("cut.tlog"));
    assert_fails(
        cut.words("--node 9 --qos 1"),
        3,
        "1425 acknowledged, 1 failed",
    );
    for message in &messages[..RECORDED - 1] {
        let mut message = message.clone();
        message["system"] = json!(9);
        assert_same(&all.message(), &message);
    }
    assert_fails(
        &mut publish(Path::new("pith.toml")),
        1,
        "holds no MAVLink message",
    );
}

#[test]
fn both_versions_are_taken_and_each_fault_is_reported() {
    let gateway = start("", &ARDUPILOT);
    let (mut all, mut rejects) = (
        subscriber(&gateway, "nodes/#"),
        subscriber(&gateway, "$SYS/pith/rejects"),
    );
    let attitudes: Vec<_> = SAMPLES
        .iter()
        .filter(|it| it["name"] == "ATTITUDE")
        .collect();
    let starts: Vec<_> = attitudes.iter().map(|it| packet(it)[0]).collect();
    assert_eq!(starts, [0xFD, 0xFD, 0xFD, 0xFE]);
    for attitude in &attitudes {
        send(&gateway, &packet(attitude));
        assert_same(&all.message(), attitude);
    }

    let sound = packet(attitudes[0]);
    let changed = |at: usize| {
        let mut bytes = sound.clone();
        bytes[at] ^= 0x40;
        bytes
    };
    for (reason, datagram) in [
        ("crc", [changed(12), sound.clone()].concat()),
        ("unknown_message", [changed(9), sound.clone()].concat()),
        ("malformed", [b"noise", &sound[..]].concat()),
        ("length", [&sound[..], &sound[..20]].concat()),
    ] {
        send(&gateway, &datagram);
        assert_same(&all.message(), attitudes[0]);
        assert_eq!(rejects.message().json()["reason"], reason);
        assert_eq!(gateway.rejects(reason), 1);
    }
}

#[test]
fn reloaded_schemas_and_rules_apply() {
    let gateway = start("", &mavlink_set("minimal"));
    let (heartbeat, attitude) = (sample("HEARTBEAT"), sample("ATTITUDE"));
    let both = [packet(attitude), packet(heartbeat)].concat();
    let mut all = subscriber(&gateway, "nodes/#");
    send(&gateway, &both);
    assert_eq!(all.message().topic, topic(heartbeat));
    gateway.wait_for_rejects("unknown_message", 1);

    gateway.write("mavlink.toml", &*ARDUPILOT);
    let rule = "[[auth.rule]]\nwho = '*'\n";
    let rules = format!(
        "{rule}deny = ['publish']\ntopic = 'nodes/+/HEARTBEAT'\n\
         {rule}allow = ['publish', 'subscribe']\ntopic = '#'"
    );
    gateway.reconfigure(format!("{CONFIG}{rules}"));
    send(&gateway, &both);
    assert_same(&all.message(), attitude);
    gateway.wait_for_rejects("auth", 1);
    gateway.assert_metric("pith_messages_published_total", &[], 2);
}

#[test]
fn without_a_set_the_gateway_warns_and_a_reload_brings_one() {
    let gateway = start("", "name = 'empty'");
    gateway.wait_for_log("pith schema import");
    let (mut all, heartbeat) = (subscriber(&gateway, "nodes/#"), sample("HEARTBEAT"));
    send(&gateway, &packet(heartbeat));
    gateway.wait_for_rejects("unknown_message", 1);
    gateway.write("mavlink.toml", mavlink_set("minimal"));
    gateway.reload().unwrap();
    send(&gateway, &packet(heartbeat));
    assert_eq!(all.message().topic, topic(heartbeat));
}

#[test]
fn without_anonymous_access_nothing_is_published() {
    let builder = Gateway::builder().config(CONFIG).users(USERS);
    let gateway = builder.only_set("mavlink.toml", &*ARDUPILOT).start();
    let mut root = user(&gateway, "root").subscribed("$SYS/pith/rejects", 0);
    send(&gateway, &packet(sample("ATTITUDE")));
    assert_says(root.message().text(), "`anonymous = true`");
    gateway.assert_metric("pith_messages_published_total", &[], 0);
}
