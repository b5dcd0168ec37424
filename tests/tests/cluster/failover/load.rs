//! Clients behind a load balancer, and a watch on how long their messages stop.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use pith_tests::actors::{Actor, Event, Ports, Protocol, Publisher, Subscriber};
use pith_tests::mqtt::Version::{V5, V311};
use pith_tests::prelude::*;

/// Only a failing test waits this long.
const STUCK: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(20);
const RECONNECT_AFTER: Duration = Duration::from_millis(200);
const CONNACK_TIME: Duration = Duration::from_secs(5);
const LONGEST_STAY_MS: u64 = 6000;

/// Each gateway starts with one publisher and one subscriber that stay for as long as they can.
/// The last two of each also move by themselves, in the middle of their exchanges.
const CLIENTS: [(Protocol, u8, bool); 5] = [
    (Protocol::Mqtt(V5), 2, false),
    (Protocol::Mqtt(V311), 2, false),
    (Protocol::Mqtt(V5), 1, false),
    (Protocol::Mqtt(V5), 2, true),
    (Protocol::Mqtt(V311), 1, true),
];

/// A count for each publisher.
pub type Counts = BTreeMap<u16, u64>;

struct Balancer {
    gateways: Vec<(Ports, AtomicBool)>,
    has_ended: AtomicBool,
}

impl Balancer {
    /// Keeps an actor connected, to one gateway after another.
    fn serve(&self, actor: &Mutex<impl Actor>, first: usize, roams: bool) {
        let turns = self.gateways.iter().cycle().skip(first);
        for (ports, is_up) in turns.take_while(|_| !self.has_ended.load(SeqCst)) {
            let stay = roams.then(|| Duration::from_millis(fastrand::u64(..LONGEST_STAY_MS)));
            if is_up.load(SeqCst) && self.visit(actor, *ports, is_up, stay).is_none() {
                thread::sleep(RECONNECT_AFTER);
            }
        }
    }

    /// `None` if it was the gateway that ended the connection.
    fn visit(
        &self,
        actor: &Mutex<impl Actor>,
        ports: Ports,
        is_up: &AtomicBool,
        stay: Option<Duration>,
    ) -> Option<()> {
        let mut link = actor.lock().unwrap().connect(ports)?;
        let mut leaves = Some(Instant::now() + CONNACK_TIME);
        while is_up.load(SeqCst)
            && !self.has_ended.load(SeqCst)
            && leaves.is_none_or(|leaves| Instant::now() < leaves)
        {
            let events = link.exchange()?;
            let mut actor = actor.lock().unwrap();
            for event in events {
                match event {
                    Event::TurnedAway(_) => return None,
                    Event::Connected { .. } => leaves = stay.map(|stay| Instant::now() + stay),
                    _ => {}
                }
                actor.handle(event, &mut link);
            }
            actor.act(&mut link);
        }
        Some(())
    }
}

/// No subscriber may get a copy at QoS 2, or pass over a message that was not refused.
pub struct Load {
    balancer: Arc<Balancer>,
    publishers: Vec<Arc<Mutex<Publisher>>>,
    subscribers: Vec<Arc<Mutex<Subscriber>>>,
    threads: Vec<JoinHandle<()>>,
    /// The longest time for which a subscriber had nothing new from some publisher.
    longest_pause: Arc<Mutex<Duration>>,
    /// How often the watch has looked at every subscriber.
    rounds: Arc<AtomicU64>,
}

impl Load {
    pub fn start(gateways: &[Gateway], longest_pause_ms: u64) -> Self {
        let up = |gateway: &Gateway| (gateway.into(), AtomicBool::new(true));
        let mut load = Self {
            balancer: Arc::new(Balancer {
                gateways: gateways.iter().map(up).collect(),
                has_ended: AtomicBool::new(false),
            }),
            publishers: Vec::new(),
            subscribers: Vec::new(),
            threads: Vec::new(),
            longest_pause: Arc::default(),
            rounds: Arc::default(),
        };
        for (node, (protocol, qos, roams)) in (0..).zip(CLIENTS) {
            let mut subscriber = Subscriber::new(&gateways[0], protocol, 101 + node, qos);
            subscriber.skipped = Some(Vec::new());
            let subscriber = load.spawn(subscriber, node + 1, roams);
            load.subscribers.push(subscriber);
        }
        for (node, (protocol, qos, roams)) in (0..).zip(CLIENTS) {
            let mut publisher = Publisher::new(protocol, 1 + node, qos, Rng::new());
            publisher.longest_pause_ms = longest_pause_ms;
            publisher.refused = Some(Vec::new());
            let publisher = load.spawn(publisher, node, roams);
            load.publishers.push(publisher);
        }
        load.wait_for_new_messages();
        load.watch();
        load
    }

    fn spawn<A: Actor + 'static>(&mut self, actor: A, first: u16, roams: bool) -> Arc<Mutex<A>> {
        let actor = Arc::new(Mutex::new(actor));
        let (balancer, shared) = (self.balancer.clone(), actor.clone());
        let serve = move || balancer.serve(&shared, first.into(), roams);
        self.threads.push(thread::spawn(serve));
        actor
    }

    fn watch(&mut self) {
        let (balancer, subscribers) = (self.balancer.clone(), self.subscribers.clone());
        let (longest, rounds) = (self.longest_pause.clone(), self.rounds.clone());
        self.threads.push(thread::spawn(move || {
            let mut latest = BTreeMap::new();
            while !balancer.has_ended.load(SeqCst) {
                for (index, subscriber) in subscribers.iter().enumerate() {
                    let Ok(subscriber) = subscriber.lock() else {
                        return;
                    };
                    for (&publisher, &count) in &subscriber.received {
                        let now = (count, Instant::now());
                        let last = latest.entry((index, publisher)).or_insert(now);
                        let mut longest = longest.lock().unwrap();
                        *longest = last.1.elapsed().max(*longest);
                        if last.0 != count {
                            *last = now;
                        }
                    }
                }
                rounds.fetch_add(1, SeqCst);
                thread::sleep(POLL);
            }
        }));
    }

    /// What a balancer's health check does: a gateway that is down loses its connections.
    pub fn set_up(&self, gateway: usize, is_up: bool) {
        self.balancer.gateways[gateway].1.store(is_up, SeqCst);
    }

    pub fn sent(&self) -> Counts {
        self.count(|publisher| publisher.next)
    }

    pub fn acknowledged(&self) -> Counts {
        self.count(|publisher| publisher.acknowledged)
    }

    fn count(&self, count: impl Fn(&Publisher) -> u64) -> Counts {
        let publishers = self.publishers.iter().map(|it| it.lock().unwrap());
        publishers.map(|it| (it.node, count(&it))).collect()
    }

    /// Waits until every subscriber has, from every publisher, a message first sent from now on.
    #[track_caller]
    pub fn wait_for_new_messages(&self) {
        let sent = self.sent();
        self.wait_for_subscribers(|received| {
            let has_more = |(node, sent)| received.get(node) > Some(sent);
            sent.iter().all(has_more)
        });
    }

    /// The longest pause since the last call.
    pub fn take_longest_pause(&self) -> Duration {
        // The watch must first see the messages that ended the pause, in a round that begins now.
        let before = self.rounds.load(SeqCst);
        self.wait(|| self.rounds.load(SeqCst) >= before + 2);
        std::mem::take(&mut self.longest_pause.lock().unwrap())
    }

    /// Waits until all that was sent is answered and received. Says how many messages were
    /// acknowledged, and how many refused.
    #[track_caller]
    pub fn finish(self) -> (u64, usize) {
        // Each ends with one new message, behind which no late copy can hide.
        let publishers = || self.publishers.iter().map(|it| it.lock().unwrap());
        publishers().for_each(|mut publisher| publisher.finish());
        self.wait(|| publishers().all(|publisher| publisher.is_finished()));
        let sent = self.sent();
        self.wait_for_subscribers(|received| *received == sent);
        let mut refused = Vec::new();
        for publisher in publishers() {
            let numbers = publisher.refused.iter().flatten();
            refused.extend(numbers.map(|&number| (publisher.node, number)));
        }
        for subscriber in self.subscribers.iter().map(|it| it.lock().unwrap()) {
            let skipped = subscriber.skipped.iter().flatten();
            let lost: Vec<_> = skipped.filter(|it| !refused.contains(it)).collect();
            assert!(lost.is_empty(), "lost or late: {lost:?}: {subscriber:?}");
        }
        (self.acknowledged().values().sum(), refused.len())
    }

    #[track_caller]
    fn wait_for_subscribers(&self, holds: impl Fn(&Counts) -> bool) {
        let holds = |subscriber: &Arc<Mutex<Subscriber>>| {
            let subscriber = subscriber.lock().expect("a subscriber found a fault");
            holds(&subscriber.received)
        };
        self.wait(|| self.subscribers.iter().all(holds));
    }

    #[track_caller]
    fn wait(&self, holds: impl Fn() -> bool) {
        let has_held = holds_within(STUCK, || {
            let has_failed = self.threads.iter().any(JoinHandle::is_finished);
            assert!(!has_failed, "a client found a fault");
            holds()
        });
        assert!(
            has_held,
            "stuck: sent {:?}, acknowledged {:?}, {:#?}",
            self.sent(),
            self.acknowledged(),
            Vec::from_iter(self.subscribers.iter().map(|it| it.lock()))
        );
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.balancer.has_ended.store(true, SeqCst);
        let failures = self.threads.drain(..).filter_map(|it| it.join().err());
        let has_failed = failures.count() > 0;
        assert!(!has_failed || thread::panicking(), "a client found a fault");
    }
}
