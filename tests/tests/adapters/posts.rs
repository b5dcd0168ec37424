//! `POST /v1/frames`.

use base64::{Engine, prelude::BASE64_STANDARD};
use pith_wire::long::{FRAGMENT, Head, NAK, Signal};

use crate::support::*;

const HEX: (&str, &str) = ("Content-Type", "application/hex");

struct BackEnd(Caller);

impl BackEnd {
    fn anonymous(gateway: &Gateway) -> Self {
        Self(Caller::anonymous(gateway))
    }

    fn user(gateway: &Gateway, name: &str, password: &str) -> Self {
        Self(Caller::basic(gateway, name, password))
    }

    fn request(&self, query: &str, headers: &[(&str, &str)], body: &[u8]) -> Response {
        let with = |caller: Caller, &(name, value)| caller.with(name, value);
        let caller = headers.iter().fold(self.0.clone(), with);
        caller.send("POST", &format!("/v1/frames?{query}"), body)
    }

    fn try_post(&self, query: &str, frames: &[Frame]) -> Response {
        self.request(query, &[HEX], hex::encode(bytes(frames)).as_bytes())
    }

    #[track_caller]
    fn post(&self, query: &str, frames: &[Frame]) -> Vec<Frame> {
        let response = self.try_post(query, frames);
        assert_eq!(response.status, 200, "{response:?}");
        Frame::parse_all(&hex::decode(response.body).unwrap())
    }
}

fn bytes(frames: &[Frame]) -> Vec<u8> {
    frames.iter().flat_map(Frame::to_bytes).collect()
}

fn acks(frames: &[Frame]) -> Vec<Frame> {
    frames
        .iter()
        .map(|it| it.answer(Control::PubAck, &[]))
        .collect()
}

fn sizes(frames: &[Frame]) -> Vec<usize> {
    frames.iter().map(|it| it.to_bytes().len()).collect()
}

/// Publishes commands, and waits until they are ready to leave for the one subscriber.
fn queue_commands(gateway: &Gateway, sizes: &[usize]) {
    let delivered = gateway.metric("pith_messages_delivered_total", &[]);
    let mut client = gateway.client("");
    sizes.iter().for_each(|&size| command(&mut client, size));
    gateway.wait_for_metric(
        "pith_messages_delivered_total",
        &[],
        delivered + sizes.len() as u64,
    );
}

#[test]
fn the_answer_comes_in_the_encoding_of_the_post() {
    let gateway = Gateway::start("");
    let (back_end, mut watcher) = (BackEnd::anonymous(&gateway), subscriber(&gateway, "t"));
    let frames = [note(7, 1, 1, b"one"), note(7, 2, 1, b"two")];
    let (raw, answer) = (bytes(&frames), bytes(&acks(&frames)));
    let spaced: String = raw.iter().map(|byte| format!("{byte:02X} ")).collect();
    let (in_hex, in_base64) = (hex::encode(&answer), BASE64_STANDARD.encode(&answer));
    for (query, media_type, body, expected) in [
        ("", "application/hex", hex::encode(&raw), &in_hex),
        (
            "encoding=hex",
            "text/plain",
            format!("\u{feff}{spaced}\r\n"),
            &in_hex,
        ),
        (
            "",
            "Application/Base64; charset=utf-8",
            BASE64_STANDARD.encode(&raw) + "\n",
            &in_base64,
        ),
        (
            "encoding=base64",
            "application/hex",
            BASE64_STANDARD.encode(&raw).replace('=', ""),
            &in_base64,
        ),
    ] {
        let response = back_end.request(query, &[("Content-Type", media_type)], body.as_bytes());
        assert_eq!((response.status, &response.body), (200, expected));
    }

    let mut socket = TcpStream::connect(gateway.http()).unwrap();
    let head = format!(
        "POST /v1/frames HTTP/1.0\r\nContent-Type: application/octet-stream\r\nContent-Length: {}\r\n\r\n",
        raw.len()
    );
    socket.write_all(&[head.as_bytes(), &raw].concat()).unwrap();
    let mut response = Vec::new();
    socket.read_to_end(&mut response).unwrap();
    assert!(response.ends_with(&[b"\r\n\r\n", &answer[..]].concat()));

    // All but the first post were duplicates.
    assert_eq!(back_end.post("", &[note(7, 3, 0, b"end")]), []);
    assert_eq!(
        [(); 3].map(|()| watcher.message().payload),
        [b"one", b"two", b"end"]
    );
    gateway.assert_metric("pith_frames_received_total", &[("transport", "http")], 11);
}

#[test]
fn commands_wait_between_posts_and_across_a_restart() {
    let mut gateway = Gateway::start("");
    let back_end = BackEnd::anonymous(&gateway);
    let request = Frame::subscribe(7, 1, "c", 1);
    let answer = back_end.post("", std::slice::from_ref(&request));
    assert_eq!(answer, [request.answer(Control::SubAck, &[1])]);
    queue_commands(&gateway, &[20, 21]);
    assert_eq!(back_end.post("node=8", &[]), []);

    let reading = [note(7, 2, 1, b"awake")];
    let answer = back_end.post("", &reading);
    assert_eq!(
        (&answer[..1], sizes(&answer[1..])),
        (&acks(&reading)[..], vec![20, 21])
    );
    // Only what the device has not acknowledged comes again.
    let mut again = back_end.post("", &acks(&answer[1..2]));
    eventually("the command is repeated", || {
        again.extend(back_end.post("node=7", &[]));
        !again.is_empty()
    });
    assert_eq!(again[0], answer[2]);
    assert_eq!(back_end.post("", &acks(&answer[2..])), []);

    queue_commands(&gateway, &[22]);
    gateway.restart_cleanly();
    let (back_end, mut later) = (BackEnd::anonymous(&gateway), Vec::new());
    eventually("the command arrives", || {
        later = back_end.post("node=7", &[]);
        !later.is_empty()
    });
    assert_eq!(sizes(&later), [22]);
}

#[test]
fn a_device_may_connect_by_itself_and_use_qos_2() {
    let gateway = Gateway::start("");
    let (back_end, mut watcher) = (BackEnd::anonymous(&gateway), subscriber(&gateway, "t"));
    let frames = [
        Frame::connect(7, 1, true, 1),
        Frame::subscribe(7, 2, "c", 1),
        note(7, 3, 2, b"once"),
    ];
    let expected = [
        frames[0].answer(Control::ConnAck, &[0, 0]),
        frames[1].answer(Control::SubAck, &[1]),
        frames[2].answer(Control::PubRec, &[]),
    ];
    assert_eq!(back_end.post("", &frames), expected);
    let released = back_end.post("", &[frames[2].answer(Control::PubRel, &[])]);
    assert_eq!(
        released.last(),
        Some(&frames[2].answer(Control::PubComp, &[]))
    );
    assert_eq!(watcher.message().payload, b"once");

    // Its keep-alive would have lapsed by now, and QoS 0 is not kept for those who are away.
    sleep(Duration::from_millis(1700));
    watcher.publish(Publish::new("c", "late"));
    eventually("the command arrives", || {
        back_end
            .post("node=7", &[])
            .iter()
            .any(|it| it.content() == ("c", b"late"))
    });
}

#[test]
fn no_answer_is_larger_than_the_caller_allows() {
    let gateway = Gateway::start("");
    let back_end = BackEnd::anonymous(&gateway);
    back_end.post("", &[Frame::subscribe(7, 1, "c", 1)]);
    queue_commands(&gateway, &[30, 52, 21, 51, 20]);
    let reading = [note(7, 2, 1, b"")];
    assert_eq!(back_end.post("max_bytes=0", &reading), []);

    let first = back_end.post("node=7&max_bytes=51", &[]);
    assert_eq!(
        (&first[..1], sizes(&first)),
        (&acks(&reading)[..], vec![10, 30])
    );
    let (mut got, mut fresh) = (first[1..].to_vec(), first[1..].to_vec());
    while got.len() < 4 {
        fresh = back_end.post("node=7&max_bytes=51", &acks(&fresh));
        assert!((1..=51).contains(&bytes(&fresh).len()), "{fresh:?}");
        for frame in &fresh {
            got.extend((!got.contains(frame)).then(|| frame.clone()));
        }
    }
    assert_eq!(sizes(&got), [30, 21, 51, 20]);
    assert!(gateway.metric("pith_posts_without_room_total", &[]) > 0);
    let with_room = back_end.post("node=7&max_bytes=52", &acks(&fresh));
    assert_eq!(sizes(&with_room), [52]);
    gateway.assert_metric(DROPPED, &[], 0);
}

#[test]
fn a_command_waits_for_a_post_with_room_until_it_expires() {
    let gateway = Gateway::start("");
    let (back_end, mut client) = (BackEnd::anonymous(&gateway), gateway.client(""));
    back_end.post("", &[Frame::subscribe(7, 1, "c", 1)]);
    client.publish(Publish::new("c", [b'0'; 40]));
    client.publish(sure("$deadline/1/c", [b'1'; 41]));
    client.publish(sure("c", [b'2'; 42]));
    gateway.wait_for_metric("pith_messages_delivered_total", &[], 3);
    assert_eq!(back_end.post("node=7&max_bytes=51", &[]), []);
    gateway.wait_for_drops("expired", 1);
    assert_eq!(sizes(&back_end.post("node=7", &[])), [52, 54]);
}

#[test]
fn a_post_is_published_once_for_each_idempotency_key() {
    let mut gateway = Gateway::start("[compact]\nduplicate_window_s = 1");
    let frames = [0, 1, 2].map(|qos| note(7, qos.into(), qos, b"reading"));
    let release = frames[2].answer(Control::PubRel, &[]);
    let body = hex::encode([bytes(&frames), release.to_bytes()].concat());
    let post = |gateway: &Gateway, key: Option<&str>| {
        let headers: Vec<_> = (key.iter().map(|&key| ("Idempotency-Key", key)))
            .chain([HEX])
            .collect();
        let response = BackEnd::anonymous(gateway).request("", &headers, body.as_bytes());
        let answers = [
            frames[1].answer(Control::PubAck, &[]),
            frames[2].answer(Control::PubRec, &[]),
            frames[2].answer(Control::PubComp, &[]),
        ];
        assert_eq!(response.body, hex::encode(bytes(&answers)));
        gateway.metric("pith_messages_published_total", &[])
    };
    // Nothing shows that the duplicate window has passed, and each copy would renew it.
    let outlast_window = || sleep(Duration::from_millis(1100));
    assert_eq!(post(&gateway, Some("a")), 3);
    // The device's own repeat, which has no duplicate record at QoS 0.
    assert_eq!(post(&gateway, Some("b")), 4);
    outlast_window();
    assert_eq!(post(&gateway, Some("a")), 4);
    gateway.restart();
    assert_eq!(post(&gateway, Some("b")), 0);
    assert_eq!(post(&gateway, Some("c")), 3);
    outlast_window();
    assert_eq!(post(&gateway, None), 6);
}

#[test]
fn what_was_acknowledged_outlives_a_kill() {
    let mut gateway = Gateway::start("");
    let session = Connect::new(Version::V5, "keeper").persistent();
    let mut keeper = gateway.connect(&session);
    keeper.subscribe("t", 1);
    keeper.disconnect();
    let frames: Vec<_> = (0..500u16)
        .map(|seq| note(7, seq, 1, &seq.to_be_bytes()))
        .collect();
    assert_eq!(
        BackEnd::anonymous(&gateway).post("", &frames),
        acks(&frames)
    );
    gateway.restart();
    let mut keeper = gateway.connect(&session.resume());
    (0..500u16).for_each(|seq| assert_eq!(keeper.message().payload, seq.to_be_bytes()));
}

#[test]
fn users_node_binding_and_rules_apply() {
    let rule = "[[auth.rule]]\nwho = '*'\n";
    let config = format!(
        "{rule}deny = ['publish']\ntopic = 'secret'\n{rule}allow = ['publish', 'subscribe']\ntopic = '#'"
    );
    let gateway = Gateway::builder().config(&config).users(USERS).start();
    let reading = [note(7, 1, 1, b"")];
    let refused = BackEnd::anonymous(&gateway).try_post("", &reading);
    assert!(
        refused
            .header("www-authenticate")
            .unwrap()
            .starts_with("Basic")
    );
    refused.refused(401, "Basic");
    BackEnd::user(&gateway, "ann", "wrong")
        .try_post("", &reading)
        .refused(401, "wrong");

    let (ann, root) = (
        BackEnd::user(&gateway, "ann", &password("ann")),
        BackEnd::user(&gateway, "root", &password("root")),
    );
    assert_eq!(ann.post("", &reading), acks(&reading));
    ann.try_post("", &[note(8, 1, 1, b"")])
        .refused(403, "this node");
    root.try_post("node=7", &[]).refused(403, "this node");
    let secret = [Frame::publish(7, 2, 0, 1, "secret", b"")];
    assert_eq!(
        ann.post("", &secret),
        [secret[0].answer(Control::PubAck, &[0x87])]
    );
    gateway.assert_metric("pith_messages_published_total", &[], 1);

    gateway.must("user remove ann --data data");
    ann.try_post("", &reading).refused(401, "wrong");
}

#[test]
fn a_post_never_has_the_rights_of_an_earlier_one() {
    let config = "[auth]\nanonymous = true\n[[auth.rule]]\nwho = 'root'\nallow = ['publish', 'subscribe']\ntopic = '#'";
    let gateway = Gateway::builder().config(config).users(USERS).start();
    let (root, stranger) = (
        BackEnd::user(&gateway, "root", &password("root")),
        BackEnd::anonymous(&gateway),
    );
    let reading = [note(9, 1, 1, b"")];
    assert_eq!(root.post("", &reading), acks(&reading));
    let other = [note(9, 2, 1, b"")];
    assert_eq!(
        stranger.post("", &other),
        [other[0].answer(Control::PubAck, &[0x87])]
    );

    // The post's login counts, not one inside it.
    let login = [vec![1, 0, 0, 0], text("root"), text(&password("root"))].concat();
    let answer = stranger.post(
        "",
        &[
            Frame::control(9, 3, Control::Connect, &login),
            note(9, 4, 1, b""),
        ],
    );
    assert_eq!(answer[1].body, [0x87]);
    stranger.try_post("node=7", &[]).refused(401, "log in");
}

#[test]
fn a_wrong_post_is_told_what_to_change() {
    let gateway = Gateway::start("");
    let back_end = BackEnd::anonymous(&gateway);
    let sound = hex::encode(note(7, 1, 1, b"x").to_bytes());
    let damaged = format!("{sound}{}", sound.replace("7478", "7479"));
    let two_nodes = hex::encode(bytes(&[note(7, 1, 0, b""), note(8, 1, 0, b"")]));
    for (query, body, status, advice) in [
        ("", &*sound, 415, "encoding=raw"),
        ("encoding=text", &sound, 400, "`hex`"),
        ("encoding=hex&size=5", &sound, 400, "`max_bytes`"),
        ("encoding=hex&max_bytes=-1", &sound, 400, "max_bytes"),
        ("encoding=hex", "zz", 400, "not hex"),
        ("encoding=base64", "*", 400, "not base64"),
        ("encoding=raw", &sound, 400, "frame 1"),
        (
            "encoding=hex",
            &damaged,
            400,
            "frame 2 of the body is damaged",
        ),
        ("encoding=hex", &two_nodes, 400, "nodes 7 and 8"),
        ("encoding=hex&node=9", &sound, 400, "nodes 9 and 7"),
        ("encoding=hex", "", 400, "node=N"),
        ("encoding=raw", &"x".repeat(65_536), 413, "65535 bytes"),
    ] {
        let response = back_end.request(query, &[("Content-Type", "text/plain")], body.as_bytes());
        response.refused(status, advice);
    }
    assert_eq!(gateway.rejects("crc"), 1);
    gateway.assert_metric("pith_messages_published_total", &[], 0);
}

#[test]
fn a_page_on_another_origin_cannot_post_even_to_an_open_gateway() {
    let gateway = Gateway::start("");
    let body = hex::encode(note(7, 1, 1, b"x").to_bytes());
    for header in [
        ("Origin", "https://elsewhere.example"),
        ("Origin", "null"),
        ("Sec-Fetch-Site", "cross-site"),
    ] {
        let headers = [("Content-Type", "text/plain"), header];
        let response =
            BackEnd::anonymous(&gateway).request("encoding=hex", &headers, body.as_bytes());
        response.refused(403, "another origin");
    }
    gateway.assert_metric("pith_messages_published_total", &[], 0);
}

/// Connects node 7 with these flags, and subscribes it to `c`.
fn subscribe_with_flags(back_end: &BackEnd, flags: u8) {
    let connect = Frame::control(7, 1, Control::Connect, &[1, flags, 0, 0, 0, 0]);
    let answers = back_end.post("", &[connect, Frame::subscribe(7, 2, "c", 1)]);
    assert_eq!(answers.len(), 2);
}

#[test]
fn an_empty_post_collects_for_a_device_that_sleeps() {
    const SLEEPS: u8 = 4;
    let gateway = Gateway::start("");
    let back_end = BackEnd::anonymous(&gateway);
    subscribe_with_flags(&back_end, SLEEPS);
    let pong = back_end.post("", &[Frame::control(7, 3, Control::Ping, &[])]);
    assert!(pong[0].is(Control::Pong));
    command(&mut gateway.client(""), 20);
    let collected = wait_for("the command is collected", || {
        Some(back_end.post("node=7", &[])).filter(|frames| !frames.is_empty())
    });
    assert_eq!(sizes(&collected), [20]);
}

#[test]
fn a_long_message_is_cut_to_fit_each_posts_max_bytes() {
    const LONG_MESSAGES: u8 = 2;
    let gateway = Gateway::start("");
    let back_end = BackEnd::anonymous(&gateway);
    subscribe_with_flags(&back_end, LONG_MESSAGES);
    // The first would travel whole on a link without a limit.
    let bodies = [noise(300), noise(900)];
    for body in &bodies {
        gateway.client("").publish(sure("c", body));
    }
    let (mut received, mut replies, mut max_bytes) = (Vec::new(), Vec::new(), 51);
    let (mut shape, mut held) = (None, BTreeMap::<u32, Vec<u8>>::new());
    eventually("both messages have come", || {
        // The link slows down in the middle of the second message.
        if received.len() == 1 && (3..10).contains(&held.len()) {
            max_bytes = 40;
        }
        let query = format!("node=7&max_bytes={max_bytes}");
        let frames = back_end.post(&query, &std::mem::take(&mut replies));
        assert!(bytes(&frames).len() <= max_bytes);
        for frame in frames {
            let mut tag = 0;
            if frame.is_publish() {
                let head = Head::parse(frame.content().1).unwrap();
                if shape.replace(head.shape) != Some(head.shape) {
                    held.clear();
                }
                if held.len() as u32 == head.shape.fragments() {
                    received.push(Vec::from_iter(held.values().flatten().copied()));
                    received.dedup();
                    replies.push(frame.answer(Control::PubAck, &[]));
                    continue;
                }
            } else if let Ok(Some(Signal::Fragment {
                tag: asked,
                index,
                data,
            })) = Signal::parse(FRAGMENT, &frame.body)
                && shape
                    .and_then(|it| it.range(index))
                    .is_some_and(|it| it.len() == data.len())
            {
                held.insert(index, data.to_vec());
                tag = asked;
                if tag == 0 {
                    continue;
                }
            }
            let first_missing = (0..).find(|index| !held.contains_key(index)).unwrap();
            let body = [tag, held.len() as u32, first_missing].map(|it| varint(it.into()));
            replies.push(Frame {
                id: NAK,
                qos: 3,
                body: body.concat(),
                ..frame
            });
        }
        received.len() == 2
    });
    assert_eq!((received, max_bytes), (bodies.into(), 40));
}
