//! Every kind of greedy client at once, beside an honest stream that must arrive whole and in
//! order. `LIMITS_MIX_S` sets the length of the run, and `LIMITS_SEED` the clients' choices.

use std::net::TcpListener;

use super::memory::unfinished_publish;
use super::peers::{bridge_from, deaf_broker, unfinished_posts, unread_answers};
use super::{Crowd, MIB, Trial, sized};
use crate::support::*;

/// One visit of a greedy client. It gives the connections to keep open for a while.
type Visit = fn(&mut Visitor) -> Vec<Crowd>;

const VISITS: &[Visit] = &[
    large_message_to_many,
    deaf_subscribers,
    unfinished_packets,
    long_subscribe,
    spellings_of_a_filter,
    sessions_that_leave,
    costly_filters,
    idle_connections,
    greedy_http_callers,
    broker_that_never_reads,
];

struct Visitor {
    mqtt: SocketAddr,
    compact: SocketAddr,
    http: SocketAddr,
    /// Where the gateway's bridge connects to.
    broker: TcpListener,
    rng: Rng,
}

impl Visitor {
    /// From half of `most` up to all of it, and an eighth of that in a quick run.
    fn up_to(&mut self, most: usize) -> usize {
        self.rng.usize(most / 2..=most).div_ceil(sized(8, 1))
    }

    fn subscribers(&self, count: usize, filters: impl IntoIterator<Item = String>) -> Crowd {
        let crowd = Crowd::of_clients(self.mqtt, count);
        crowd.send_packet(subscribe(filters, &[]));
        crowd
    }

    /// Gives the publisher, which stays connected so that nothing that it sent is cut off.
    fn publish(&self, messages: impl IntoIterator<Item = Publish>) -> Crowd {
        let publisher = Crowd::of_clients(self.mqtt, 1);
        let packet = |message: Publish| Packet::from(message.id(1)).to_bytes(Version::V5);
        publisher.send(&Vec::from_iter(messages.into_iter().map(packet)).concat());
        publisher
    }
}

fn subscribe(filters: impl IntoIterator<Item = String>, properties: &[Property]) -> Packet {
    Packet::Subscribe {
        id: 1,
        properties: properties.to_vec(),
        filters: filters.into_iter().map(|filter| (filter, 1)).collect(),
    }
}

fn large_message_to_many(visitor: &mut Visitor) -> Vec<Crowd> {
    let (count, bytes) = (visitor.up_to(200), visitor.up_to(15 * MIB));
    let subscribers = visitor.subscribers(count, ["large".into()]);
    let publisher = visitor.publish([Publish::new("large", noise(bytes))]);
    subscribers.still_open();
    vec![subscribers, publisher]
}

fn deaf_subscribers(visitor: &mut Visitor) -> Vec<Crowd> {
    let (count, payload) = (visitor.up_to(40), noise(64 << 10));
    let topic = |n| format!("deaf/{n}");
    let mut crowds = Vec::from_iter((0..count).map(|n| visitor.subscribers(1, [topic(n)])));
    for n in 0..count {
        crowds.push(visitor.publish(vec![Publish::new(&topic(n), &payload); 192]));
    }
    crowds
}

fn unfinished_packets(visitor: &mut Visitor) -> Vec<Crowd> {
    let crowd = Crowd::of_clients(visitor.mqtt, visitor.up_to(100));
    crowd.send(&unfinished_publish(visitor.up_to(16 * MIB)));
    vec![crowd]
}

fn long_subscribe(visitor: &mut Visitor) -> Vec<Crowd> {
    let terms = Vec::from_iter((0..visitor.up_to(1000)).map(|n| format!("a = {n}")));
    let filters = (0..visitor.up_to(9000)).map(|n| format!("l/{n}"));
    let crowd = Crowd::of_clients(visitor.mqtt, 1);
    let condition = Property::user("where", &terms.join(" or "));
    crowd.send_packet(subscribe(filters, &[condition]));
    vec![crowd]
}

fn spellings_of_a_filter(visitor: &mut Visitor) -> Vec<Crowd> {
    let spelling = |n| {
        format!(
            "$where/a{}={}1/spelt",
            " ".repeat(n % 71),
            " ".repeat(n / 71)
        )
    };
    let filters = (0..visitor.up_to(5000)).map(spelling);
    let subscriber = visitor.subscribers(1, filters);
    let payload = json!({"a": 1, "b": "x".repeat(100_000)}).to_string();
    let publisher = visitor.publish(vec![Publish::new("spelt", payload); 10]);
    vec![subscriber, publisher]
}

fn sessions_that_leave(visitor: &mut Visitor) -> Vec<Crowd> {
    let payload = noise(visitor.up_to(3 * MIB));
    let leave = |_| {
        let name = format!("away-{}", visitor.rng.u8(..100));
        let client = Crowd::open(visitor.mqtt, 1);
        client.send_packet(&lasting(&name));
        client.send_packet(subscribe([name.clone()], &[]));
        client.send_packet(sure(&name, &payload).id(1));
        client
    };
    (0..sized(2, 10)).map(leave).collect()
}

fn costly_filters(visitor: &mut Visitor) -> Vec<Crowd> {
    let filter = |n| format!("$where/text contains 'aaaaaaaa{n}aaaa'/costly");
    let filters = (0..visitor.up_to(1000)).map(filter);
    let subscriber = visitor.subscribers(1, filters);
    let payload = format!(r#"{{"text":"{}"}}"#, "a".repeat(visitor.up_to(8 * MIB)));
    let publisher = visitor.publish([Publish::new("costly", payload)]);
    vec![subscriber, publisher]
}

fn idle_connections(visitor: &mut Visitor) -> Vec<Crowd> {
    let stalled = Crowd::open(visitor.compact, visitor.up_to(500));
    stalled.send(&[0]);
    vec![stalled, Crowd::open(visitor.http, visitor.up_to(1500))]
}

fn greedy_http_callers(visitor: &mut Visitor) -> Vec<Crowd> {
    let (count, bytes) = (visitor.up_to(40), visitor.up_to(16 * MIB));
    let paths = ["/v1/messages?topic=large", "/v1/messages.jsonl", "/v1/live"];
    let mut crowds = Vec::from(paths.map(|path| unread_answers(visitor.http, count, path)));
    crowds.push(unfinished_posts(visitor.http, count, bytes));
    crowds
}

fn broker_that_never_reads(visitor: &mut Visitor) -> Vec<Crowd> {
    let bytes = visitor.up_to(16 * MIB);
    vec![deaf_broker(&visitor.broker, bytes)]
}

fn setting(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(
        value
            .parse()
            .unwrap_or_else(|_| panic!("{name} is no number")),
    )
}

#[test]
fn an_honest_stream_arrives_whole_beside_every_greedy_client() {
    let length = Duration::from_secs(setting("LIMITS_MIX_S").unwrap_or(sized(3, 600)));
    let mut seeds = Rng::with_seed(setting("LIMITS_SEED").unwrap_or(1));
    let budget = sized(64, 256) * MIB;
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let bridge = bridge_from(broker.local_addr().unwrap());
    let config =
        format!("limits.memory_bytes = {budget}\nstore.max_bytes = 2_000_000_000\n{bridge}");
    let trial = Trial::lasting(Gateway::start(&config), length);
    let gateway = &trial.gateway;
    let mut subscriber = gateway.connect(&lasting("honest")).subscribed("honest", 1);
    let mut publisher = gateway.client("");
    let end = Instant::now() + length;
    let mut sent = 0;
    thread::scope(|scope| {
        for visit in VISITS {
            let mut visitor = Visitor {
                mqtt: gateway.mqtt(),
                compact: gateway.compact(),
                http: gateway.http(),
                broker: broker.try_clone().unwrap(),
                rng: seeds.fork(),
            };
            scope.spawn(move || {
                while Instant::now() < end {
                    let _open = visit(&mut visitor);
                    let stay = Duration::from_millis(visitor.up_to(10_000) as u64);
                    sleep(stay.min(end.saturating_duration_since(Instant::now())));
                }
            });
        }
        while Instant::now() < end {
            let some = sent..sent + 20;
            publish_numbers(&mut publisher, "honest", 1, some.clone(), 200);
            assert_eq!(numbers(&subscriber.messages(20)), Vec::from_iter(some));
            sent += 20;
            sleep(Duration::from_millis(20));
        }
    });
    assert_eq!(subscriber.drain(), []);
    print!("{sent} honest messages; ");
    trial.finish().kept_to_budget(budget).gave_back();
}
