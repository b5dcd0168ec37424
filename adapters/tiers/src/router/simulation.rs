//! Random tiers in virtual time, with cuts, delay, restarts and failing disks.

use std::collections::VecDeque;

use bytes::BytesMut;
use fastrand::Rng;

use super::*;
use crate::codec::{Decoder, Encoder};

const STEP_MS: u64 = 250;
const TOPICS: [&str; 3] = ["a", "b", "c"];

#[derive(Default)]
struct Backlog {
    messages: Vec<Arc<Message>>,
    taken: usize,
    confirmed: usize,
}

/// What outlives a restart, and the wake-ups that the router has asked for.
#[derive(Default)]
struct Disk {
    interests: BTreeMap<Name, Arc<Interests>>,
    backlogs: BTreeMap<(Name, u8), Backlog>,
    marks: BTreeMap<Flow, Mark>,
    stored: BTreeMap<Flow, Vec<u64>>,
    ways: BTreeMap<Name, Way>,
    woken: BTreeSet<Name>,
    store_is_woken: bool,
}

impl RouterHost for Disk {
    fn budget(&self) -> &pith_plugin::Budget {
        static AMPLE: std::sync::OnceLock<pith_plugin::Budget> = std::sync::OnceLock::new();
        AMPLE.get_or_init(|| pith_plugin::Budget::new(1 << 30))
    }

    fn learn(&mut self, gateway: &Name, found: Option<(&Way, &Arc<Interests>)>) {
        self.ways.remove(gateway);
        if let Some((way, interests)) = found {
            self.ways.insert(gateway.clone(), way.clone());
            if self
                .interests
                .get(gateway)
                .is_none_or(|old| old.version < interests.version)
            {
                self.interests.insert(gateway.clone(), interests.clone());
            }
        }
    }

    fn take(&mut self, gateway: &Name, lane: u8, _: usize) -> Batch {
        let Some(backlog) = self.backlogs.get_mut(&(gateway.clone(), lane)) else {
            return Batch::default();
        };
        let places = backlog.taken..backlog.messages.len().min(backlog.taken + 2);
        backlog.taken = places.end;
        Batch {
            messages: backlog.messages[places.clone()].into(),
            ids: places.map(|place| place as u16).collect(),
            _memory: None,
        }
    }

    fn take_verdict(&mut self, ticket: Ticket, _: Verdict) {
        panic!("no message here has a ticket, yet {ticket:?} came back");
    }

    fn confirm(&mut self, gateway: &Name, lane: u8, ids: &[u16]) {
        for &ticket in ids {
            let backlog = self.backlogs.get_mut(&(gateway.clone(), lane)).unwrap();
            assert_eq!(usize::from(ticket), backlog.confirmed);
            backlog.confirmed += 1;
        }
    }

    fn apply_rules(&mut self, _: &Name, _: Crossing, _: &mut Vec<Arc<Message>>) {}

    fn wake_link(&mut self, peer: &Name) {
        self.woken.insert(peer.clone());
    }

    fn wake_store(&mut self) {
        self.store_is_woken = true;
    }

    fn count(&mut self, _: Loss, _: u64) {}
}

struct Node {
    name: Name,
    router: Router<Disk>,
    filters: BTreeSet<String>,
    commit: Option<Commit>,
    published: u64,
    starts: u64,
}

#[derive(Default)]
struct Pipe {
    encoder: Encoder,
    decoder: Decoder,
    flying: VecDeque<(u64, BytesMut)>,
}

struct Edge {
    /// The child, then the parent.
    ends: [usize; 2],
    delay_ms: u64,
    /// From each end, while it is connected.
    pipes: Option<[Pipe; 2]>,
    /// The ends that have not noticed a cut yet.
    unaware: [bool; 2],
}

#[derive(Default)]
struct World {
    random: Rng,
    nodes: Vec<Node>,
    edges: Vec<Edge>,
    now_ms: u64,
    frames: u64,
    copies: u64,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut world = Self {
            random: Rng::with_seed(seed),
            ..Self::default()
        };
        for tier_starts in [0, 1, 1, 3, 3] {
            let own = world.nodes.len();
            let name = Name::new(&format!("g{own}")).unwrap();
            let filters = TOPICS
                .into_iter()
                .filter(|_| world.random.bool())
                .map(String::from)
                .collect();
            let router = Router::new(
                Disk::default(),
                name.clone(),
                Interests::default(),
                BTreeMap::new(),
                0,
            );
            world.nodes.push(Node {
                name,
                router,
                filters,
                commit: None,
                published: 0,
                starts: 0,
            });
            world.restart(own);
            let mut parents = BTreeSet::new();
            if tier_starts > 0 {
                parents.extend([world.random.usize(..tier_starts), tier_starts - 1]);
                // Now and then a parent is taken from below, which closes a ring of parents.
                parents.extend((own == 1 && world.random.u8(..4) == 0).then_some(4));
            }
            parents.extend((own == 3).then_some(1).filter(|_| world.random.bool()));
            for parent in parents {
                let delay_ms = world.random.u64(..700);
                world.edges.push(Edge {
                    ends: [own, parent],
                    delay_ms,
                    pipes: None,
                    unaware: [false; 2],
                });
            }
        }
        let mut linked = BTreeSet::new();
        world
            .edges
            .retain(|edge| linked.insert(BTreeSet::from(edge.ends)));
        world
    }

    fn restart(&mut self, number: usize) {
        let node = &mut self.nodes[number];
        let mut disk = std::mem::take(&mut node.router.host);
        // Progress is written behind.
        for backlog in disk.backlogs.values_mut() {
            backlog.confirmed = self.random.usize(..=backlog.confirmed);
            backlog.taken = backlog.confirmed;
        }
        disk.ways.clear();
        node.starts += 1;
        let interests = Interests {
            store: number as u32,
            version: node.starts << 32,
            filters: node.filters.clone(),
        };
        let marks = disk.marks.clone();
        node.router = Router::new(
            disk,
            node.name.clone(),
            interests,
            marks,
            self.random.u64(..),
        );
        node.commit = None;
        for edge in &mut self.edges {
            if edge.ends.contains(&number) {
                edge.pipes = None;
                edge.unaware = edge.ends.map(|end| end != number);
            }
        }
    }

    fn connect(&mut self, edge: usize) {
        let edge = &mut self.edges[edge];
        (edge.pipes, edge.unaware) = (Some(Default::default()), [false; 2]);
        for (side, role) in [(0, Role::Parent), (1, Role::Child)] {
            let peer = self.nodes[edge.ends[1 - side]].name.clone();
            let router = &mut self.nodes[edge.ends[side]].router;
            router.link_up(&peer, role);
            router.host.woken.insert(peer);
        }
    }

    fn cut(&mut self, edge: usize) {
        if self.edges[edge].pipes.take().is_some() {
            self.edges[edge].unaware = [true; 2];
        }
    }

    fn publish(&mut self, number: usize) {
        let (node, topic) = (&mut self.nodes[number], self.random.usize(..TOPICS.len()));
        node.published += 1;
        let message = Arc::new(Message {
            offset: Some(node.published),
            received_ms: self.now_ms,
            topic: TOPICS[topic].into(),
            qos: 1,
            ..Message::default()
        });
        let wanting = node
            .router
            .host
            .interests
            .iter()
            .filter(|(_, interests)| interests.filters.contains(TOPICS[topic]));
        for gateway in Vec::from_iter(wanting.map(|(gateway, _)| gateway.clone())) {
            let backlog = node
                .router
                .host
                .backlogs
                .entry((gateway.clone(), topic as u8))
                .or_default();
            backlog.messages.push(message.clone());
            node.router.wake_lane(&gateway, topic as u8);
        }
    }

    fn step(&mut self, disks_fail: bool) {
        self.now_ms += STEP_MS;
        for edge in 0..self.edges.len() {
            (0..2).for_each(|side| self.carry(edge, side));
        }
        for node in &mut self.nodes {
            if self.now_ms.is_multiple_of(1000) {
                node.router.tick(self.now_ms);
            }
            // A write takes a step, and so does its receipt: a restart can fall between them.
            if let Some(commit) = node.commit.take() {
                node.router.finish_commit(commit, true);
            }
            if !node.router.host.store_is_woken {
                continue;
            }
            match node.router.begin_commit() {
                None => node.router.host.store_is_woken = false,
                Some(commit) if disks_fail && self.random.u8(..10) == 0 => {
                    node.router.finish_commit(commit, false)
                }
                Some(commit) => {
                    let disk = &mut node.router.host;
                    for (way, message) in &commit.messages {
                        let lane = TOPICS
                            .iter()
                            .position(|topic| **topic == *message.topic)
                            .unwrap();
                        disk.stored
                            .entry((way[0].clone(), lane as u8))
                            .or_default()
                            .extend(message.offset);
                    }
                    disk.marks.extend(commit.marks.clone());
                    self.copies += commit.copies;
                    node.commit = Some(commit);
                }
            }
        }
    }

    fn carry(&mut self, edge: usize, side: usize) {
        let edge = &mut self.edges[edge];
        let [from, to] = self
            .nodes
            .get_disjoint_mut([edge.ends[side], edge.ends[1 - side]])
            .unwrap();
        let Some(pipes) = &mut edge.pipes else {
            if edge.unaware[side] && self.random.u8(..4) == 0 {
                edge.unaware[side] = false;
                from.router.link_down(&to.name);
            }
            return;
        };
        let pipe = &mut pipes[side];
        for _ in 0..4 {
            if !from.router.host.woken.contains(&to.name) {
                break;
            }
            let Some(frame) = from.router.next_frame(&to.name, 1024, self.now_ms) else {
                from.router.host.woken.remove(&to.name);
                break;
            };
            let mut bytes = BytesMut::new();
            pipe.encoder.write(&frame, &mut bytes);
            pipe.flying.push_back((self.now_ms + edge.delay_ms, bytes));
            self.frames += 1;
        }
        while let Some((_, mut bytes)) =
            pipe.flying.pop_front_if(|(at_ms, _)| *at_ms <= self.now_ms)
        {
            let frame = pipe.decoder.read(&mut bytes).unwrap().unwrap();
            to.router.receive(&from.name, frame, self.now_ms).unwrap();
        }
    }

    /// Runs until no frame has been sent for longer than any timer here takes.
    fn settle(&mut self, quiet_ms: u64) {
        let (deadline_ms, mut last) = (self.now_ms + 600_000, (self.frames, self.now_ms));
        while self.now_ms < last.1 + quiet_ms
            || self.edges.iter().any(|edge| edge.unaware != [false; 2])
        {
            assert!(self.now_ms < deadline_ms, "it never falls quiet");
            self.step(false);
            if self.frames != last.0 || self.is_waiting() {
                last = (self.frames, self.now_ms);
            }
        }
    }

    fn is_waiting(&self) -> bool {
        self.nodes.iter().any(|node| {
            let Disk { backlogs, ways, .. } = &node.router.host;
            backlogs.iter().any(|((gateway, _), backlog)| {
                backlog.confirmed < backlog.messages.len() && ways.contains_key(gateway)
            })
        })
    }

    fn trouble(&mut self) {
        let (node, edge) = (
            self.random.usize(..self.nodes.len()),
            self.random.usize(..self.edges.len()),
        );
        match self.random.u8(..20) {
            0 => self.restart(node),
            1 | 2 => self.cut(edge),
            3 => {
                let node = &mut self.nodes[node];
                if !node.filters.remove("passing") {
                    node.filters.insert("passing".into());
                }
                node.router.set_filters(node.filters.clone());
            }
            4..12 if self.edges[edge].pipes.is_none() => self.connect(edge),
            _ => {}
        }
    }

    /// The fewest links on a way that climbs and then descends, found apart from the router.
    fn distance(&self, from: usize, to: usize) -> Option<usize> {
        let mut reached = BTreeSet::from([(from, true)]);
        (1..=self.nodes.len()).find(|_| {
            for (node, may_climb) in reached.clone() {
                for edge in self.edges.iter().filter(|edge| edge.pipes.is_some()) {
                    reached.extend(
                        (edge.ends[0] == node && may_climb).then_some((edge.ends[1], true)),
                    );
                    reached.extend((edge.ends[1] == node).then_some((edge.ends[0], false)));
                }
            }
            reached.iter().any(|&(node, _)| node == to)
        })
    }

    fn check(&self, from: usize, to: usize) {
        let (source, recipient) = (&self.nodes[from], &self.nodes[to]);
        let (disk, distance) = (&source.router.host, self.distance(from, to));
        assert_eq!(
            disk.ways.get(&recipient.name).map(|way| way.len() - 1),
            distance
        );
        if distance.is_some() {
            assert_eq!(disk.interests[&recipient.name].filters, recipient.filters);
        }
        for ((_, lane), backlog) in disk
            .backlogs
            .iter()
            .filter(|(flow, _)| flow.0 == recipient.name)
        {
            let sent: Vec<_> = backlog
                .messages
                .iter()
                .filter_map(|message| message.offset)
                .collect();
            let stored = recipient
                .router
                .host
                .stored
                .get(&(source.name.clone(), *lane));
            let stored = stored.map_or(&[][..], |stored| stored);
            assert!(sent.starts_with(stored), "{stored:?} of {sent:?}");
            assert!(
                stored.len()
                    >= if distance.is_some() {
                        sent.len()
                    } else {
                        backlog.confirmed
                    }
            );
        }
    }
}

fn run(seed: u64) -> World {
    let mut world = World::new(seed);
    (0..world.edges.len()).for_each(|edge| world.connect(edge));
    world.settle(1000);
    for _ in 0..30 {
        let node = world.random.usize(..world.nodes.len());
        world.publish(node);
        world.trouble();
        world.step(true);
    }
    // One gateway never comes back, whatever it was carrying.
    let lost = world.random.usize(..world.nodes.len());
    world.restart(lost);
    for edge in 0..world.edges.len() {
        if world.edges[edge].pipes.is_none() && !world.edges[edge].ends.contains(&lost) {
            world.connect(edge);
        }
    }
    world.settle(2000);
    for from in 0..world.nodes.len() {
        (0..world.nodes.len())
            .filter(|&to| to != from)
            .for_each(|to| world.check(from, to));
    }
    world
}

#[test]
fn every_message_arrives_once_and_in_order_by_the_shortest_way() {
    let (mut stored, mut copies) = (0, 0);
    for seed in 0..1000 {
        let world =
            std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed}"));
        let flows = world
            .nodes
            .iter()
            .flat_map(|node| node.router.host.stored.values());
        stored += flows.map(Vec::len).sum::<usize>();
        copies += world.copies;
    }
    println!("{stored} messages stored, {copies} copies turned away");
    assert!(stored > 30_000 && copies > 1000, "the runs were too gentle");
}

#[test]
fn a_source_restored_from_a_backup_is_not_taken_for_a_repeat() {
    let mut world = World::new(0);
    world.nodes[0].filters = TOPICS.map(String::from).into();
    world.restart(0);
    for _ in 0..2 {
        world.nodes[1].published = 0;
        world.nodes[1].router.host.backlogs.clear();
        world.restart(1);
        (0..world.edges.len()).for_each(|edge| world.connect(edge));
        world.settle(2000);
        (0..20).for_each(|_| world.publish(1));
        world.settle(2000);
    }
    assert_eq!(
        world.nodes[0]
            .router
            .host
            .stored
            .values()
            .map(Vec::len)
            .sum::<usize>(),
        40
    );
}
