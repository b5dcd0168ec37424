//! Which changes break deployed devices.

use pith_compiler::compare::{compare, misreadings};
use pith_compiler::load_str;

const OLD: &str = "name = 's'
[[message]]
id = 1
name = 'm'
topic = 't/{node}'
extensible = true
fields = [
  { name = 'a', type = 'u16', scale = 0.1, max = 50, unit = 'V' },
  { name = 'e', type = 'enum', values = { x = 0, y = 1 } },
  { name = 'o', type = 'enum', values = { p = 0, q = 1 }, open = true },
  { name = 's', type = 'string', max_len = 8, max_count = 2 },
  { name = 'f', type = 'f32', min = 0 },
  { name = 't', type = 'time', since = 2 },
  { name = 'n', type = 'u8', since = 2 },
]";

#[track_caller]
fn check(from: &str, to: &str, expected: &[&str]) {
    assert!(OLD.contains(from));
    let [old, new] = [OLD, &OLD.replace(from, to)].map(|text| load_str("set", text).unwrap());
    let changes: Vec<_> = compare(&old, &new)
        .iter()
        .map(ToString::to_string)
        .collect();
    let fits = changes
        .iter()
        .zip(expected)
        .all(|(change, start)| change.starts_with(start));
    assert!(fits && changes.len() == expected.len(), "{changes:#?}");
}

#[test]
fn growth_breaks_nothing() {
    check(
        "\n]",
        "{ name = 'z', type = 'u8', since = 3 }]\n[[message]]\nid = 2\nname = 'k'\nfields = []",
        &[],
    );
    check("q = 1", "q = 1, r = 2", &[]);
    check("since = 2", "since = 5, description = 'new'", &[]);
    check(
        "'u8'",
        "'u32'",
        &["note: m.n: the range changed from u8 [0, 255] to u32"],
    );
    check("max_len = 8", "max_len = 9", &["note: m.s: `max_len`"]);
    check("name = 'a'", "name = 'b'", &["note: m.a: was renamed to b"]);
    check("name = 'm'", "name = 'k'", &["note: m: was renamed to k"]);
    check(
        "y = 1",
        "z = 1",
        &["note: m.e: the value y was renamed to z"],
    );
    check(", q = 1", "", &["note: m.o: the value q was removed"]);
}

#[test]
fn what_an_older_device_cannot_read_is_noted_unless_the_message_only_goes_up() {
    let growth = [
        ("y = 1", "y = 1, z = 2", "note: m.e: the value z was added"),
        (
            "y = 1 }",
            "y = 1 }, open = true",
            "note: m.e: is now `open`",
        ),
        (
            "\n]",
            "{ name = 'z', type = 'u8', since = 3 }]",
            "note: m.z: was appended",
        ),
    ];
    for (key, notes) in [("", 1), ("direction = 'down'", 1), ("direction = 'up'", 0)] {
        let old = OLD.replace("extensible = true", key);
        for (from, to, start) in growth {
            let [old, new] = [&old, &old.replace(from, to)].map(|it| load_str("set", it).unwrap());
            let changes = compare(&old, &new);
            assert_eq!(changes.len(), notes, "{key} {to}");
            assert!(changes.iter().all(|it| it.to_string().starts_with(start)));
        }
    }
}

#[test]
fn a_message_that_is_turned_round_breaks() {
    let with = |key| load_str("set", &OLD.replace("extensible = true", key)).unwrap();
    let [both, up, down] = ["", "direction = 'up'", "direction = 'down'"].map(with);
    let verdicts =
        |old, new| -> Vec<_> { compare(old, new).iter().map(|it| it.breaks()).collect() };
    assert_eq!(verdicts(&up, &down), [true]);
    assert_eq!(verdicts(&both, &down), [false]);
    assert!(verdicts(&up, &both).is_empty());
}

#[test]
fn only_another_meaning_for_the_same_bytes_is_a_misreading() {
    let old = OLD
        .replace("type = 'u8'", "type = 'u8', flags = { low = 1, hot = 2 }")
        .replace("min = 0", "min = 0, invalid = 9");
    let message = load_str("set", &old).unwrap().by_id(1).unwrap().clone();
    let cases: [(&[(&str, &str)], bool); 12] = [
        (&[(", invalid = 9", "")], true),
        (&[("0.1", "0.01")], true),
        (&[("low = 1, hot = 2", "low = 2, hot = 1")], true),
        (&[("x = 0, y = 1", "x = 1, y = 0")], true),
        (&[("id = 1", "id = 2")], true),
        (&[("'m'", "'k'"), ("'a'", "'b'")], true),
        (&[("'m'", "'k'")], false),
        (&[("'a'", "'b'")], false),
        (&[("'m'", "'k'"), ("id = 1", "id = 2")], false),
        (&[("max = 50", "max = 40")], false),
        (&[(", y = 1", "")], false),
        (&[("t/{node}", "u/{node}")], false),
    ];
    for (edits, misreads) in cases {
        let new = (edits.iter()).fold(old.clone(), |text, (from, to)| text.replace(from, to));
        let found = misreadings(&message, &load_str("set", &new).unwrap());
        assert_eq!(!found.is_empty(), misreads, "{edits:?}: {found:?}");
    }
}

#[test]
fn other_bytes_or_fewer_values_break() {
    for (from, to, start) in [
        ("id = 1", "id = 2", "m: `id` changed from 1 to 2"),
        ("id = 1\nname = 'm'", "id = 2\nname = 'k'", "m: was removed"),
        ("t/{node}", "u/{node}", "m: `topic`"),
        ("extensible = true", "", "m: is no longer `extensible`"),
        ("'u16'", "'i16'", "m.a: `type` changed from u16 to i16"),
        (
            "'u16', scale = 0.1, max = 50",
            "'u8', scale = 0.1",
            "m.a: the range",
        ),
        ("0.1", "0.01", "m.a: `scale` changed from 0.1 to 0.01"),
        ("max = 50", "max = 49.9", "m.a: the range"),
        ("'V'", "'mV'", "m.a: `unit`"),
        ("'V'", "'V', optional = true", "m.a: `optional`"),
        (", y = 1", "", "m.e: the value y was removed"),
        ("y = 1", "y = 2", "m.e: the number of y"),
        (", open = true", "", "m.o: is no longer `open`"),
        ("max_len = 8", "max_len = 7", "m.s: `max_len`"),
        ("max_count = 2", "max_count = 1", "m.s: `max_count`"),
        ("max_count = 2", "count = 2", "m.s: its shape"),
        ("'f32'", "'f64'", "m.f: `type`"),
        ("min = 0", "min = 0, max = 1", "m.f: the range"),
        ("min = 0", "min = 0, since = 2", "m.f: its group"),
        ("'time'", "'time', resolution = 'ms'", "m.t: `resolution`"),
        (
            "{ name = 'n', type = 'u8', since = 2 },",
            "",
            "m.n: was removed",
        ),
        (
            "\n]",
            "{ name = 'z', type = 'u8', since = 2, optional = true }]",
            "m.z: was added to a version",
        ),
    ] {
        check(from, to, &[&format!("breaks: {start}")]);
    }
    check(
        "{ name = 't', type = 'time', since = 2 },\n  { name = 'n', type = 'u8', since = 2 }",
        "{ name = 'n', type = 'u8', since = 2 }, { name = 't', type = 'time', since = 2 }",
        &[
            "breaks: m.t: its place in the list changed from 6 to 7",
            "breaks: m.n: its place",
        ],
    );
}

#[test]
fn any_edit_that_moves_a_packed_bit_misreads() {
    let old = crate::packed::packed_set(
        "port = 2",
        "{ const = 1, bits = 8 }, { name = 'w', type = 'u16', offset = 1, absent = 9 },
        { name = 'r', type = 'i8', min = -3, max = 10 }, { skip = 2 },
        { name = 'e', type = 'enum', values = { x = 2 } }, { name = 't', type = 'time' },
        { name = 'o', max_count = 2, fields = [{ name = 'n', type = 'bool' }] },",
    );
    let found = |from: &str, to: &str| {
        assert!(old.contains(from));
        let [old, new] = [&old, &old.replace(from, to)].map(|text| load_str("set", text).unwrap());
        let changes = misreadings(old.by_id(1).unwrap(), &new);
        String::from_iter(changes.iter().map(ToString::to_string))
    };
    for (from, to, reason) in [
        ("port = 2", "port = 3", "m: `port` changed"),
        ("port = 2", "bit_order = 'lsb'", "m: `encoding` changed"),
        ("port = 2", "endian = 'little'", "m.w: `endian` changed"),
        ("const = 1", "const = 2", "m: a `skip` or `const`"),
        ("{ skip = 2 },", "", "m: a `skip` or `const`"),
        ("offset = 1", "offset = 2", "m.w: `offset` changed"),
        ("absent = 9", "absent = 8", "m.w: `absent` changed"),
        ("'u16'", "'u32'", "m.w: its number of bits"),
        ("min = -3", "min = -4", "m.r: what its bits hold"),
        ("max = 10", "max = 13", "m.r: its number of bits"),
        ("x = 2", "x = 2, y = 4", "m.e: its number of bits"),
        ("'time'", "'time', age = true", "m.t: `age` changed"),
        (
            "max_count = 2",
            "max_count = 4",
            "m.o: the number of bits of its length",
        ),
        (
            "'bool' }",
            "'bool' }, { name = 'k', type = 'bool' }",
            "m.o.k: was added to an object",
        ),
    ] {
        assert!(found(from, to).contains(reason), "{}", found(from, to));
    }
    for (from, to) in [
        ("max = 10", "max = 12"),
        ("x = 2", "x = 2, y = 3"),
        ("max_count = 2", "max_count = 3"),
        (
            "}] },",
            "}] }, { skip = 1, since = 2 }, { name = 'z', type = 'u8', since = 2 }",
        ),
    ] {
        assert_eq!(found(from, to), "");
    }
}
