//! Every error of the language, at its line.

use pith_compiler::load_str;

use crate::packed::packed_set;
use crate::set_with;

/// Each line that ends in `#! TEXT` must get one error that holds TEXT, and no other line any.
#[track_caller]
fn check(text: &str) {
    let expected: Vec<_> = text
        .lines()
        .zip(1..)
        .filter_map(|(line, number)| Some((number, line.split_once("#! ")?.1)))
        .collect();
    let errors = load_str("set.toml", text).unwrap_err();
    let lines: Vec<_> = errors.0.iter().map(|error| error.line.unwrap()).collect();
    assert_eq!(
        lines,
        expected.iter().map(|&(line, _)| line).collect::<Vec<_>>(),
        "{errors}"
    );
    for (shown, (line, words)) in errors.to_string().lines().zip(expected) {
        assert!(
            shown.starts_with(&format!("set.toml:{line}: ")) && shown.contains(words),
            "{shown}"
        );
    }
}

#[test]
fn in_fields() {
    check(&set_with(
        r#"{ type = "u8" }, #! has no `name`
        { name = "a" }, #! field `a` has no `type`
        { name = "a", type = "u8" }, #! already used by the field at set.toml:7
        { name = "2b", type = "u8" }, #! not a valid name
        { name = "", type = "u8" }, #! not a valid name
        { name = 5, type = "u8" }, #! must be a string
        "level", #! must be a table
        { name = "b", type = "U16" }, #! did you mean "u16"?
        { name = "c", type = "u8", scael = 1 }, #! did you mean `scale`?
        { name = "d", type = "u8", colour = 1 }, #! the keys are name, alias, type
        { name = "d1", type = "u8", state_class = "sum" }, #! "total" or "total_increasing"
        { name = "d2", type = "bool", state_class = "total" }, #! `state_class` does not apply
        { name = "d3", type = "u8", device_class = "{{ 1 }}" }, #! not a valid name
        { name = "e", type = "f32", scale = 0.1 }, #! `scale` does not apply
        { name = "f", type = "u8", scale = 0 }, #! not a usable scale
        { name = "g", type = "u8", scale = -1 }, #! not a usable scale
        { name = "h", type = "u8", scale = 1e-31 }, #! not a usable scale
        { name = "i", type = "u8", scale = nan }, #! finite
        { name = "j", type = "u8", scale = "0.1" }, #! must be a number
        { name = "k", type = "u8", min = -1 }, #! holds only 0 to 255
        { name = "l", type = "i16", scale = 0.01, max = 400 }, #! holds only -327.68 to 327.67
        { name = "m", type = "u8", min = 5, max = 4 }, #! no value lies
        { name = "n", type = "u8", min = 4.2, max = 4.8 }, #! no value lies
        { name = "o", type = "f64", min = 5, max = 4 }, #! no value lies
        { name = "p", type = "f32", max = 1e39 }, #! too large for an f32
        { name = "q", type = "bool", min = 0 }, #! `min` does not apply
        { name = "r", type = "enum" }, #! has no `values`
        { name = "s", type = "enum", values = {} }, #! is empty
        { name = "t", type = "enum", values = ["a"] }, #! must be a table
        { name = "u", type = "enum", values = { a = 1, b = 1 } }, #! already used by `a`
        { name = "v", type = "enum", values = { a = -1 } }, #! out of range
        { name = "w", type = "enum", values = { "" = 1 } }, #! cannot name a value
        { name = "x", type = "u8", open = true }, #! `open` does not apply
        { name = "y", type = "u8", values = { a = 1 } }, #! `values` does not apply
        { name = "z", type = "u8", max_len = 4 }, #! `max_len` does not apply
        { name = "A", type = "string", max_len = 0 }, #! out of range
        { name = "B", type = "u8", count = 2, max_count = 3 }, #! both
        { name = "C", type = "u8", count = 65536 }, #! from 1 to 65535
        { name = "D", type = "u8", max_count = 1.5 }, #! whole number
        { name = "E", type = "time", resolution = "ns" }, #! write "s" or "ms" or "us"
        { name = "F", type = "u8", resolution = "s" }, #! `resolution` does not apply
        { name = "G", type = "u32", json = "string" }, #! u64, i64
        { name = "H", type = "u64", json = "number" }, #! write "string"
        { name = "I", type = "u8", optional = "yes" }, #! must be a boolean
        { name = "J", type = "u8", unit = 1 }, #! must be a string
        { name = "K", type = "u8", flags = { a = 0x100 } }, #! from 0 to 255
        { name = "L", type = "u8", flags = { a = 1 }, scale = 2 }, #! cannot have a `scale`
        { name = "M", type = "u8", since = 0 }, #! out of range
        { name = "N", type = "u64", since = 3, min = 1_000, max = 0xffff_ffff_ffff_fffe },
        { name = "O", type = "u8", since = 2 }, #! write since = 3
        { name = "P", type = "u8" }, #! never falls"#,
    ));
}

#[test]
fn in_sets_and_messages() {
    check(
        r#"description = "x" #! the set has no `name`
        version = 2 #! not a key of a set
        [[message]] #! has no `id`
        name = "a"
        fields = []
        retain = 1 #! must be a boolean
        enforce = "off" #! write "strict" or "warn"
        topics = "a" #! did you mean `topic`?
        [[message]] #! has no `name`
        id = 0 #! from 1 to 16383
        fields = 3 #! list of tables
        [[message]] #! has no `fields`
        id = 16384 #! from 1 to 16383
        name = "a" #! already used by the message at set.toml:4
        [[message]]
        id = 5
        name = "b"
        topic = "nodes/7/a" #! same topic as "nodes/{node}/a" of message `a` at set.toml:3
        fields = []
        [[message]]
        id = 5 #! already used by message `b` at set.toml:16
        id = 6 #! duplicate key
        name = "c/d" #! not a valid name
        fields = []"#,
    );
}

#[test]
fn in_topics() {
    let long = "a/".repeat(32);
    for (topic, help) in [
        ("", "write a topic"),
        ("$SYS/x", "leading $"),
        ("a/+", "wildcard"),
        ("a/#", "wildcard"),
        ("a\\u0000", "control character"),
        ("room{node}", "whole level"),
        ("a/{device}", "whole level"),
        ("{node}/{node}", "only once"),
        (&long, "32 levels"),
    ] {
        check(&format!("{}topic = \"{topic}\" #! {help}", set_with("")));
    }
}

#[test]
fn in_syntax() {
    check(
        "name = 'a'\n[[message]]\nid = #! not valid TOML\nname = 'm'\ntopic = “a” #! straight quotes\nfields = []",
    );
    check("name = 'a'\n[message] #! write it as [[message]]\nid = 1");
}

#[test]
fn past_the_field_limit() {
    let fields: String = (0..1024)
        .map(|index| format!("{{ name = 'f{index}', type = 'u8' }},\n"))
        .collect();
    assert!(load_str("set.toml", &set_with(&fields)).is_ok());
    check(&set_with(&format!(
        "{fields}{{ name = 'x', type = 'u8' }} #! limit of 1024"
    )));
}

#[test]
fn in_mavlink_keys() {
    check(
        r#"name = "a"
        [[message]]
        id = 1
        name = "a"
        mavlink = { id = 5, crc_extra = 256 } #! from 0 to 255
        fields = [
          { name = "a", type = "enum", values = { a = 1 } }, #! no fixed size
          { name = "b", type = "u8", optional = true }, #! no fixed size
          { name = "c", type = "string" }, #! no fixed size
          { name = "d", type = "time", mavlink_bits = 24 }, #! 8, 16, 32 or 64
          { name = "e", type = "u8", mavlink_bits = 8 }, #! does not apply
        ]
        [[message]]
        id = 2
        name = "b"
        mavlink = { id = 5, crc_extra = 0 } #! already used by message `a`
        fields = []
        [[message]]
        id = 3
        name = "c"
        mavlink = { id = 6, crc_extra = 0 } #! takes 256 bytes
        fields = [{ name = "a", type = "f32", count = 64 }]"#,
    );
}

#[test]
fn in_packed_fields() {
    check(&packed_set(
        "bit_order = 'little' #! write \"msb\" or \"lsb\"\nport = 224 #! from 1 to 223",
        r#"{ name = "a", type = "u8", bits = 9 }, #! more than a u8 has
        { name = "b", type = "u8", bits = 0 }, #! out of range
        { name = "c", type = "u8", bits = 4, max = 16 }, #! its 4 bits hold only 0 to 15
        { name = "d", type = "f32", bits = 16 }, #! `bits` does not apply
        { name = "e", type = "enum", values = { x = 4 }, bits = 2 }, #! too few for the number 4
        { name = "f", type = "string" }, #! of a packed message has no `max_len`
        { name = "g", type = "i16", absent = 0x8000 }, #! write it with its sign, as -32768
        { name = "h", type = "u8", min = 0, max = 100, absent = 255 }, #! 7 bits hold only 0 to 127
        { name = "i", type = "u8", count = 2, absent = 1 }, #! use `invalid`
        { name = "j", type = "u8", optional = false, absent = 1 }, #! not optional
        { name = "k", type = "u8", offset = 1e-30 }, #! not a usable offset
        { name = "l", type = "u8", offset = 1, flags = { x = 1 } }, #! cannot have an `offset`
        { name = "m", type = "time", bits = 8, invalid = 256 }, #! does not fit the field's 8 bits
        { const = 256, bits = 8 }, #! from 0 to 255
        { const = 1 }, #! has no `bits`
        { name = "n", skip = 8 }, #! `name` is not a key of a `skip`
        { skip = 0 }, #! out of range"#,
    ));
    check(&packed_set(
        "",
        r#"{ name = "a", type = "u16", bits = 12, endian = "little" }, #! not whole bytes
        { name = "b", type = "u16", endian = "little" }, #! put { skip = 4 } before
        { name = "c", type = "u8", bits = 3, optional = true },
        { name = "d", type = "u16", endian = "big" }, #! does not always start on a byte
        { name = "e", type = "u16", endian = "little", since = 2 },
        { name = "f", since = 2, count = 2, fields = [
          { name = "g", type = "u16", endian = "little" }, #! does not always start on a byte
          { name = "h", type = "bool" }] },
        { skip = 8, since = 3 }, #! version 3 of the message has only `skip` and `const`"#,
    ));
}

#[test]
fn in_objects_and_keys_that_need_packing() {
    let deep = "{ name = 'x', fields = [".repeat(9) + &"] }".repeat(9);
    let fields = r#"{ name = "a", type = "u8", bits = 4 }, #! give the message encoding = "packed"
        { skip = 4 }, #! the message is not packed
        { name = "b", fields = [] }, #! without fields
        { name = "c", type = "u8", fields = [{ name = "x", type = "u8" }] }, #! `fields` does not apply
        { name = "d", fields = [{ name = "x", type = "u8", since = 2 }] }, #! inside an object
        { name = "e", count = 600, fields = [{ name = "x", type = "u8", count = 600 }] }, #! 360000 values
        { name = "f", type = "u8", json = "names" }, #! has no `flags`
        { name = "g", type = "u8", age = true }, #! `age` does not apply
        { name = "h", type = "time", age = true }, #! this message goes down"#;
    let set = set_with(&format!("{fields}\n{deep} #! deeper than the limit of 8"));
    check(&(set + "direction = 'down'\nendian = 'little' #! the message is not packed"));
}

#[test]
fn in_ports() {
    let messages = [
        ("direction = 'up'", "{ const = 1, bits = 4 }", ""),
        ("direction = 'down'", "", ""),
        ("direction = 'up'", "{ const = 0x20, bits = 8 }", ""),
        (
            "direction = 'up'",
            "{ const = 0x12, bits = 8 }",
            "#! already used by message `m1`",
        ),
        (
            "direction = 'up'",
            "{ skip = 8 }, { const = 3, bits = 8 }",
            "#! `const` fields",
        ),
        (
            "",
            "{ const = 4, bits = 4 }",
            "#! already used by message `m2`",
        ),
    ];
    let tables = messages
        .iter()
        .zip(1..)
        .map(|((direction, fields, error), id)| {
            format!(
                "[[message]]\nid = {id}\nname = 'm{id}'\nencoding = 'packed'\n{direction}
            port = 2 {error}\nfields = [{fields}]\n"
            )
        });
    check(&format!("name = 's'\n{}", String::from_iter(tables)));
}
