//! Each key of `[limits]`, at its value and just past it.

use crate::support::*;

struct Limited {
    gateway: Gateway,
    key: &'static str,
}

impl Limited {
    fn to(key: &'static str, value: u64) -> Self {
        let gateway = Gateway::start(&format!("limits.{key} = {value}"));
        Self { gateway, key }
    }

    #[track_caller]
    fn expect_hits(&self, hits: u64) {
        let labels = [("limit", self.key)];
        (self.gateway).wait_for_metric("pith_limit_hits_total", &labels, hits);
    }
}

#[test]
fn connections_of_both_protocols_count_together() {
    let limited @ Limited { gateway, .. } = &Limited::to("connections", 2);
    let first = gateway.client("");
    let _second = gateway.device(Transport::Tcp, 1);
    limited.expect_hits(0);
    assert_eq!(connack_code(gateway.mqtt(), &anonymous("")), QUOTA);
    assert_eq!(
        connack_code(gateway.mqtt(), &Connect::new(Version::V311, "")),
        3
    );
    assert_eq!(
        Device::open(Transport::Tcp, gateway.compact(), 2).expect_close(),
        []
    );
    limited.expect_hits(3);
    first.disconnect();
    gateway.wait_for_metric("pith_connections", &[], 1);
    gateway.client("").ping();
}

#[test]
fn sessions_count_online_or_not() {
    let limited @ Limited { gateway, .. } = &Limited::to("sessions", 2);
    leave_session(gateway, anonymous("away"), "t", 1);
    let _device = gateway.device(Transport::Udp, 1);
    limited.expect_hits(0);
    assert_eq!(connack_code(gateway.mqtt(), &anonymous("third")), QUOTA);
    assert_eq!(
        device_login(gateway, Transport::Udp, 2, ("", "")).1[0],
        QUOTA
    );
    limited.expect_hits(2);
    resume(gateway, anonymous("away")).disconnect();
    gateway.client("away").ping();
}

#[test]
fn packet_bytes_count_the_whole_packet() {
    let limited @ Limited { gateway, .. } = &Limited::to("packet_bytes", 1000);
    let mut client = gateway.client("");
    assert!((client.connack().properties).contains(&Property::MaximumPacketSize(1000)));
    let sized = |bytes: usize| sure("t", vec![b'x'; bytes - 9]).id(1);
    assert_eq!(Packet::from(sized(1000)).to_bytes(Version::V5).len(), 1000);
    client.publish(sized(1000));
    limited.expect_hits(0);
    client.send(sized(1001));
    assert_eq!(client.expect_close(), Some(0x95));
    limited.expect_hits(1);
}

#[test]
fn publish_rate_allows_a_seconds_worth_to_each_publisher() {
    let limited @ Limited { gateway, .. } = &Limited::to("publish_rate", 3);
    let mut client = gateway.client("");
    let mut device = Device::open(Transport::Udp, gateway.compact(), 1);
    let publishers: [&mut dyn FnMut() -> u8; 2] =
        [&mut || client.try_publish(sure("t", "")), &mut || {
            device.try_publish(OPAQUE, 1, "t", b"")
        }];
    for publish in publishers {
        let before = gateway.metric("pith_limit_hits_total", &[]);
        let started = Instant::now();
        let accepted = (0..1000).take_while(|_| publish() != QUOTA).count() as f64;
        let most = 3.1 + 3.0 * started.elapsed().as_secs_f64();
        assert!((3.0..=most).contains(&accepted), "{accepted}");
        limited.expect_hits(before + 1);
        eventually("it may publish again", || publish() < 0x80);
    }
}

#[test]
fn subscriptions_count_for_each_session() {
    let limited @ Limited { gateway, .. } = &Limited::to("subscriptions", 2);
    let mut client = gateway.client("");
    let filters = [("a", 0), ("b", 0), ("c", 0), ("a", 1)];
    assert_eq!(client.subscribe_with(&filters, &[]), [0, 0, QUOTA, 1]);
    let mut device = gateway.device(Transport::Udp, 1);
    let codes = filters.map(|(filter, qos)| device.try_subscribe(filter, qos));
    assert_eq!(codes, [0, 0, QUOTA, 1]);
    client.unsubscribe(&["b"]);
    client.subscribe("c", 0);
    limited.expect_hits(2);
}

#[test]
fn retained_messages_can_still_be_replaced_and_cleared() {
    let mut limited = Limited::to("retained_messages", 2);
    let mut client = limited.gateway.client("");
    client.publish(sure("a", "1").retain());
    client.publish(sure("b", "1").retain());
    limited.gateway.restart();
    let mut client = limited.gateway.client("");
    assert_eq!(client.try_publish(sure("c", "refused").retain()), QUOTA);
    for (topic, payload) in [("a", "2"), ("b", ""), ("d", "3")] {
        client.publish(sure(topic, payload).retain());
    }
    limited.expect_hits(1);
    client.subscribe("+", 1);
    assert_eq!(texts(&client.drain()), ["2", "3"]);
}

#[test]
fn retained_bytes_count_all_topics_together() {
    let limited @ Limited { gateway, .. } = &Limited::to("retained_bytes", 10_000);
    let mut client = gateway.client("c");
    let mut retain = |topic, bytes| client.try_publish(sure(topic, vec![b'x'; bytes]).retain());
    // A message takes some tens of bytes besides its payload.
    assert!(retain("a", 5000) < 0x80 && retain("b", 4900) < 0x80);
    limited.expect_hits(0);
    assert_eq!((retain("b", 5000), retain("c", 100)), (QUOTA, QUOTA));
    assert!(retain("a", 100) < 0x80 && retain("c", 4800) < 0x80);
    limited.expect_hits(2);
}

#[test]
fn queue_bytes_send_qos_1_to_the_log_and_lose_nothing() {
    let limited @ Limited { gateway, .. } = &Limited::to("queue_bytes", 100_000);
    let one_at_a_time = anonymous("").with(Property::ReceiveMaximum(1));
    let mut slow = gateway.connect(&one_at_a_time).subscribed("t", 1);
    let mut publisher = gateway.client("");
    let mut publish = |range: std::ops::Range<u64>| {
        range.for_each(|n| publish_numbers(&mut publisher, "t", 1, n..n + 1, 10_000));
    };
    publish(0..9);
    limited.expect_hits(0);
    publish(9..12);
    limited.expect_hits(1);
    publisher.publish(Publish::new("t", "no room"));
    gateway.wait_for_drops("queue_full", 1);
    assert_eq!(numbers(&slow.drain()), Vec::from_iter(0..12));
}

#[test]
fn backlog_messages_drop_the_oldest() {
    for restarts in [false, true] {
        let mut limited = Limited::to("backlog_messages", 10);
        leave_session(&limited.gateway, anonymous("full"), "t", 1);
        leave_session(&limited.gateway, anonymous("over"), "+", 1);
        let mut publisher = limited.gateway.client("");
        publisher.publish(sure("first", "pushed out"));
        publish_numbers(&mut publisher, "t", 1, 0..10, 1);
        if restarts {
            limited.gateway.restart();
        }
        limited.expect_hits(1);
        assert_eq!(limited.gateway.drops("backlog"), 1);
        for id in ["full", "over"] {
            let mut client = resume(&limited.gateway, anonymous(id));
            let received: Vec<_> = (0..10).map(|_| client.message()).collect();
            assert_eq!(numbers(&received), Vec::from_iter(0..10), "{id}");
        }
    }
}

#[test]
fn a_burst_that_many_filters_match_is_not_held_all_at_once() {
    let gateway = Gateway::start("limits.queue_bytes = 100000");
    let peak_kib = || peak_resident_bytes(gateway.pid()) >> 10;
    let mut subscriber = gateway.client("");
    for place in 0..256 {
        let level = |bit: u32| if place >> bit & 1 == 0 { "" } else { "+" };
        subscriber.subscribe(&Vec::from_iter((0..8).map(level)).join("/"), 0);
    }
    let before = peak_kib();
    let mut publisher = gateway.client("");
    let packet = Packet::from(Publish::new("///////", "")).to_bytes(Version::V5);
    publisher.send_bytes(&packet.repeat(4500));
    let handled =
        || gateway.metric(DROPPED, &[]) + gateway.metric("pith_messages_delivered_total", &[]);
    // A million deliveries take a debug build some time on a busy machine.
    assert!(holds_within(6 * PATIENCE, || handled() > 256 * 4000));
    let growth = peak_kib() - before;
    assert!(growth < 25_000, "{growth} KiB");
}
