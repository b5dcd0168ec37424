use std::sync::Arc;

use fastrand::Rng;
use pith_filter::{Content, Filter, Index, Matcher, Postponed, Scan, Subject, UNDECIDED, topic};

use crate::common::{CATALOG, CLIMATE, compile, read};
use crate::random::{self, pick};
use crate::topics::paths;

#[derive(Default)]
struct Pair {
    index: Index,
    scan: Scan,
    matches: usize,
}

impl Pair {
    fn insert(&mut self, id: u32, filter: Filter) {
        let filter = Arc::new(filter);
        self.index.insert(id, filter.clone());
        self.scan.insert(id, filter);
    }

    fn remove(&mut self, id: u32) {
        self.index.remove(id);
        self.scan.remove(id);
    }

    fn compare(&mut self, topic: &str, node: Option<u16>, content: Content) {
        let subject = Subject::new(topic, node.map(Into::into), content);
        // What is already in the list must stay there, and stay first.
        let (mut found, mut expected) = (vec![u32::MAX], vec![u32::MAX]);
        self.index.matches(&subject, &mut found);
        self.scan.matches(&subject, &mut expected);
        found[1..].sort_unstable();
        assert_eq!(found, expected, "{topic} {content:?}");
        self.matches += found.len() - 1;
        // Whatever the allowance, the index leaves open all that it cannot decide.
        for allowance in [0, 100, 2000] {
            let mut subject = Subject::new(topic, node.map(Into::into), content);
            subject.allow(allowance, 40);
            let mut found = Vec::new();
            self.index.matches(&subject, &mut found);
            found.retain(|id| id & UNDECIDED == 0 || expected.contains(&(id & !UNDECIDED)));
            found.iter_mut().for_each(|id| *id &= !UNDECIDED);
            found.sort_unstable();
            assert_eq!(
                found,
                expected[1..],
                "{topic} {content:?} within {allowance}"
            );
        }
    }

    /// Fills the ids, then churns them, by turns growing and shrinking, and compares as it goes.
    fn churn(
        seed: u64,
        ids: u32,
        filter: impl Fn(&mut Rng) -> Filter,
        compare: impl Fn(&mut Rng, &mut Self),
    ) {
        let mut rng = Rng::with_seed(seed);
        let mut pair = Self::default();
        for id in 0..ids {
            pair.insert(id, filter(&mut rng));
        }
        for round in 0..80 {
            for _ in 0..ids / 10 {
                match rng.u8(..10) < if round / 20 % 2 == 0 { 1 } else { 9 } {
                    true => pair.insert(rng.u32(..ids), filter(&mut rng)),
                    false => pair.remove(rng.u32(..ids)),
                }
            }
            for _ in 0..3 {
                compare(&mut rng, &mut pair);
            }
        }
        assert!(pair.matches > 200, "only {} matches", pair.matches);
    }
}

fn any_filter(rng: &mut Rng) -> Filter {
    let fields = [random::ALIKE, random::OTHERS].concat();
    let depth = rng.u32(..4);
    compile(
        pick(rng, &["#", "#", "#", "a/+", "a/b", "a/#"]),
        &random::expression(rng, &fields, depth),
    )
}

#[test]
fn equals_the_scan_on_any_topic() {
    let mut filters = paths(&["a", "", "$s", "+", "#"], 3);
    filters.retain(|filter| topic::check_filter(filter).is_ok());
    let names = paths(&["a", "b", "", "$s"], 4);
    let mut pair = Pair::default();
    for (id, filter) in (0..).zip(filters.iter().chain(&filters)) {
        pair.insert(id, Filter::compile(filter, None).unwrap());
    }
    let mut ids: Vec<_> = (0..2 * filters.len() as u32).collect();
    Rng::with_seed(6).shuffle(&mut ids);
    for leaving in ids.chunks(40) {
        for name in names.iter().filter(|name| !name.is_empty()) {
            pair.compare(name, None, Content::Bytes(b""));
        }
        leaving.iter().for_each(|&id| pair.remove(id));
    }
}

#[test]
fn equals_the_scan_on_the_whole_language() {
    let sample = CATALOG.by_name("sample").unwrap();
    let climate = CATALOG.by_name("room_climate").unwrap();
    for (seed, ids) in [(7, 30), (8, 150), (9, 700)] {
        Pair::churn(seed, ids, any_filter, |rng, pair| {
            let (topic, node) = (
                pick(rng, &["a", "a/b", "c"]),
                pick(rng, &[None, Some(1), Some(2)]),
            );
            match rng.u8(..8) {
                0 => pair.compare(
                    topic,
                    node,
                    Content::Reading(climate, &read(climate, CLIMATE)),
                ),
                1..4 => pair.compare(topic, node, Content::Bytes(random::plain(rng).as_bytes())),
                _ => pair.compare(
                    topic,
                    node,
                    Content::Reading(sample, &read(sample, &random::sample(rng, false))),
                ),
            }
        });
    }
}

/// Compares on JSON whose fields `f0`, `f1`… hold small integers.
fn on_numbers(fields: usize) -> impl Fn(&mut Rng, &mut Pair) {
    move |rng, pair| {
        let members: Vec<_> = (0..fields)
            .map(|at| format!("\"f{at}\":{}", rng.i32(-20..20)))
            .collect();
        pair.compare(
            "t",
            None,
            Content::Bytes(format!("{{{}}}", members.join(",")).as_bytes()),
        );
    }
}

fn range(rng: &mut Rng, field: usize) -> String {
    let low = rng.i32(-20..20);
    match rng.u8(..5) {
        0 => format!("f{field} = {low}"),
        1 | 2 => format!("f{field} {} {low}", pick(rng, &["<", "<=", ">", ">="])),
        _ => format!("f{field} between {low} and {}", low + rng.i32(0..30)),
    }
}

#[test]
fn equals_the_scan_in_crowded_cells() {
    let filter = |rng: &mut Rng| {
        let ranges: Vec<_> = (0..rng.usize(1..4))
            .map(|field| range(rng, field))
            .collect();
        compile("t", &ranges.join(" and "))
    };
    Pair::churn(10, 2500, filter, on_numbers(3));
}

#[test]
fn equals_the_scan_on_hundreds_of_fields() {
    let filter = |rng: &mut Rng| {
        let fields = [rng.usize(..200), rng.usize(..200)];
        compile("t", &fields.map(|field| range(rng, field)).join(" and "))
    };
    Pair::churn(11, 600, filter, on_numbers(100));
}

#[test]
fn equals_the_scan_past_the_limits_of_a_plan() {
    let list = |rng: &mut Rng| {
        (0..30)
            .map(|_| rng.i32(-20..20).to_string())
            .collect::<Vec<_>>()
            .join(",")
    };
    let filter = |rng: &mut Rng| {
        let count = rng.usize(..24);
        let mut parts: Vec<_> = (2..2 + count)
            .map(|field| format!("f{field} > {}", rng.i32(-21..-16)))
            .collect();
        for field in 0..2 {
            parts.push(match rng.u8(..3) {
                0 => format!("f{field} in ({})", list(rng)),
                1 => format!("({} or {})", range(rng, field), range(rng, field + 1)),
                _ => format!("f{field} != 0"),
            });
        }
        compile("t", &parts.join(" and "))
    };
    Pair::churn(12, 100, filter, on_numbers(26));
}

#[test]
fn an_expression_is_indexable_when_each_alternative_has_an_equality_or_a_bound() {
    let nodes = (1..=1000)
        .map(|node| node.to_string())
        .collect::<Vec<_>>()
        .join(",");
    let product = (0..40)
        .map(|at| format!("(a{at} = 1 or b{at} = 1)"))
        .collect::<Vec<_>>()
        .join(" and ");
    for expression in [
        "a = 'x'",
        "a > 1 or not b",
        "a != 1 and b < 2",
        "a not between 1 and 2",
        &format!("$node in ({nodes}) and a != 1"),
        &product,
    ] {
        assert!(compile("#", expression).is_indexable(), "{expression}");
    }
    for expression in [
        "a != 1",
        "a contains 'x'",
        "a is null",
        "a > 'x'",
        "a = 1 or b not in (1, 2)",
    ] {
        assert!(!compile("#", expression).is_indexable(), "{expression}");
    }
    assert!(Filter::compile("#", None).unwrap().is_indexable());
}

#[test]
fn matching_allocates_nothing() {
    let mut rng = Rng::with_seed(13);
    let mut pair = Pair::default();
    (0..500).for_each(|id| pair.insert(id, any_filter(&mut rng)));
    let sample = CATALOG.by_name("sample").unwrap();
    let mut out = Vec::with_capacity(10_000);
    for matcher in [&pair.index as &(dyn Matcher + Send + Sync), &pair.scan] {
        let reading = read(sample, &random::sample(&mut rng, false));
        let subject = Subject::new("a/b", Some(1.into()), Content::Reading(sample, &reading));
        // The subject itself keeps the text of `bytes` fields.
        compile("#", "blob = ''").matches(&subject);
        out.clear();
        assert_eq!(
            allocation_counter::measure(|| matcher.matches(&subject, &mut out)).count_total,
            0
        );
        assert!(!out.is_empty());
    }
}

#[test]
fn a_paced_filter_stays_undecided_until_its_earlier_verdicts_are_in() {
    let filter = Arc::new(compile("#", "changed(n) and text contains 'b'"));
    let mut index = Index::default();
    index.insert(7, filter.clone());
    let live = |payload: &'static str, allowance, payload_bytes| {
        let mut subject = Subject::new("t", None, Content::Bytes(payload.as_bytes()));
        subject.arrived_at(1);
        subject.allow(allowance, payload_bytes);
        let mut found = Vec::new();
        index.matches(&subject, &mut found);
        (subject, found)
    };
    let (one, two) = (r#"{"n":1,"text":"ab"}"#, r#"{"n":2,"text":"ab"}"#);
    let (large, found) = live(one, 10_000, 1 << 20);
    assert_eq!(found, [7 | UNDECIDED]);
    let first = Postponed::new(filter.clone());
    let (small, found) = live(one, 10_000, 20);
    assert_eq!(found, [7 | UNDECIDED]);
    let second = Postponed::new(filter.clone());
    assert!(first.decide(&large) && first.decide(&large));
    assert!(!second.decide(&small));
    assert_eq!(live(two, 10_000, 20).1, [7]);

    let overtaken = Postponed::new(filter.clone());
    filter.forget();
    assert!(overtaken.decide(&large));
    assert_eq!(
        live(one, 10_000, 20).1,
        [7],
        "a new subscriber's first value"
    );
}

#[test]
fn removal_gives_the_memory_back() {
    let mut rng = Rng::with_seed(14);
    let mut index = Index::default();
    let mut come_and_go = |round: u32| {
        for id in 0..1000 {
            let filter = match id % 3 {
                0 => compile(&format!("replies/{round}/{id}/+"), "a"),
                1 => compile("#", &format!("f{round}_{id} = 1")),
                _ => any_filter(&mut rng),
            };
            index.insert(id, Arc::new(filter));
        }
        (0..1000).for_each(|id| index.remove(id));
    };
    // The first round leaves the table of ids behind.
    come_and_go(0);
    let later = allocation_counter::measure(|| come_and_go(1));
    assert!(later.bytes_max > 100_000);
    assert_eq!(later.bytes_current, 0);
}
