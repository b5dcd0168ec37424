//! The filter index alone, against the `a-tree` crate, which must find the same matches.

use std::sync::Arc;
use std::time::Instant;

use a_tree::{ATree, AttributeDefinition};
use fastrand::Rng;
use pith_filter::{Content, Filter, Index, Matcher, Subject};
use pith_model::{Field, Integer, Kind, MessageType, Reading, Template, Value};

use crate::report::{Report, Series, Target};

const NAMES: [&str; 9] = ["f0", "f1", "f2", "f3", "f4", "f5", "f6", "f7", "device"];
const FIELDS: usize = NAMES.len() - 1;
/// Every field but `device` is uniform below this.
const SPAN: u64 = 10_000;
const FILTERS: u32 = 10_000;
const READINGS: usize = 500;

type Workload = fn(&mut Rng, u64) -> String;

const WORKLOADS: [(&str, Workload, f64); 3] = [
    ("equality, threshold", threshold, 50.0),
    (
        "two 1% ranges",
        |random, _| ranges(random, 2, SPAN / 100),
        50.0,
    ),
    (
        "four 10% ranges",
        |random, _| ranges(random, 4, SPAN / 10),
        10.0,
    ),
];

fn threshold(random: &mut Rng, devices: u64) -> String {
    let (device, field) = (random.u64(..devices), random.usize(..FIELDS));
    format!("device = {device} and f{field} > {}", random.u64(..SPAN))
}

fn ranges(random: &mut Rng, count: usize, width: u64) -> String {
    let ranges = random
        .choose_multiple(0..FIELDS, count)
        .into_iter()
        .map(|field| {
            let low = random.u64(..=SPAN - width);
            format!("f{field} >= {low} and f{field} < {}", low + width)
        });
    ranges.collect::<Vec<_>>().join(" and ")
}

/// Ten filters for each device.
fn expressions(workload: Workload, count: u32) -> impl Iterator<Item = (u32, String)> {
    let mut random = Rng::with_seed(1);
    (0..count).map(move |id| (id, workload(&mut random, (count / 10).into())))
}

fn index(workload: Workload, count: u32) -> Index {
    let mut index = Index::default();
    for (id, text) in expressions(workload, count) {
        index.insert(id, Arc::new(Filter::compile("#", Some(&text)).unwrap()));
    }
    index
}

pub fn against_a_tree(report: &mut Report) {
    let fields = NAMES.map(|name| Field::new(name, Kind::Integer(Integer::new(false, 32))));
    let kind = MessageType::new(
        1,
        "m",
        Template::parse(Template::DEFAULT, "m").unwrap(),
        Vec::from(fields),
    );
    let mut random = Rng::with_seed(2);
    let mut draw = |place| {
        random.u64(
            ..if place < FIELDS {
                SPAN
            } else {
                (FILTERS / 10).into()
            },
        )
    };
    let values: Vec<[u64; NAMES.len()]> = (0..READINGS)
        .map(|_| std::array::from_fn(&mut draw))
        .collect();
    let readings: Vec<_> = values.iter().map(|values| reading(&kind, values)).collect();
    for (name, workload, factor) in WORKLOADS {
        let mut tree = ATree::new(&NAMES.map(AttributeDefinition::integer)).unwrap();
        expressions(workload, FILTERS).for_each(|(id, text)| tree.insert(&id, &text).unwrap());
        let event = |values: &[u64; NAMES.len()]| {
            let mut event = tree.make_event();
            NAMES
                .iter()
                .zip(values)
                .for_each(|(name, &value)| event.with_integer(name, value as i64).unwrap());
            event.build().unwrap()
        };
        let events: Vec<_> = values.iter().map(event).collect();
        let [usual, tenfold] = [FILTERS, 10 * FILTERS].map(|count| index(workload, count));
        let subject = |place: usize| {
            Subject::new(
                "nodes/1/m",
                Some(1.into()),
                Content::Reading(&kind, &readings[place]),
            )
        };
        type Side<'a> = &'a dyn Fn(usize, &mut Vec<u32>);
        let sides: [Side; 3] = [
            &|place, ids| usual.matches(&subject(place), ids),
            &|place, ids| {
                ids.extend(
                    tree.search(&events[place])
                        .unwrap()
                        .matches()
                        .iter()
                        .copied(),
                )
            },
            &|place, ids| tenfold.matches(&subject(place), ids),
        ];
        let runs = report.turn_about(&sides, |matches| timed(matches));
        assert!(runs[0][0].1 == runs[1][0].1, "the index and a-tree differ");
        let [ours, theirs, larger] = runs.map(|runs| Series::of(&runs, |it| it.0));
        report.show(&format!("{name}: µs at 10,000"), &ours);
        report.show(&format!("{name}: µs at 100,000"), &larger);
        report.judge(
            &format!("{name}: a-tree over Pith"),
            &theirs.over(&ours),
            Target::AtLeast(factor),
        );
    }
    for (name, workload, _) in WORKLOADS {
        let held = allocation_counter::measure(|| drop(index(workload, 1_000_000))).bytes_max;
        let mib = Series::of(&[held], |&bytes| bytes as f64 / f64::from(1 << 20));
        report.judge(
            &format!("{name}: MiB for a million"),
            &mib,
            Target::Under(1024.0),
        );
    }
}

/// Microseconds for each reading, and the ids that each matched.
fn timed(matches: impl Fn(usize, &mut Vec<u32>)) -> (f64, Vec<Vec<u32>>) {
    let mut found = vec![Vec::new(); READINGS];
    let started = Instant::now();
    found
        .iter_mut()
        .enumerate()
        .for_each(|(place, ids)| matches(place, ids));
    let micros = started.elapsed().as_secs_f64() * 1e6 / READINGS as f64;
    found.iter_mut().for_each(|ids| ids.sort_unstable());
    (micros, found)
}

fn reading(kind: &MessageType, values: &[u64]) -> Reading {
    let mut reading = Reading::default();
    let mut builder = kind.builder(&mut reading);
    for (place, &value) in values.iter().enumerate() {
        builder.set(place, Value::Unsigned(value)).unwrap();
    }
    builder.finish().unwrap();
    reading
}
