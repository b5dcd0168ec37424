//! Packed payloads, objects, ages and ports. The expected bytes are worked out from the manual.

use std::sync::Arc;

use pith_model::{Catalog, Direction, MessageType, PortError, Reading};

use crate::{json_of, message_with, payload_of, repository, set_with};

/// 2027-01-15T08:00:00.900Z
const RECEIVED_MS: u64 = 1_800_000_000_900;

fn load(text: &str) -> Catalog {
    pith_compiler::load_str("test", text).unwrap_or_else(|errors| panic!("{errors}"))
}

pub fn packed_set(keys: &str, fields: &str) -> String {
    set_with(fields) + "encoding = 'packed'\n" + keys
}

fn packed(keys: &str, fields: &str) -> Arc<MessageType> {
    load(&packed_set(keys, fields)).by_id(1).unwrap().clone()
}

fn decode(message: &MessageType, payload: &str) -> String {
    let (payload, mut reading) = (hex::decode(payload).unwrap(), Reading::default());
    match message.decode_at(&payload, RECEIVED_MS, &mut reading) {
        Ok(_) => json_of(message, &reading),
        Err(misfit) => misfit.detail,
    }
}

fn encode(message: &MessageType, json: &str) -> String {
    let mut reading = Reading::default();
    match message.parse_json_at(json.as_bytes(), RECEIVED_MS, &mut reading) {
        Ok(()) => hex::encode(payload_of(message, &reading)),
        Err(misfit) => misfit.detail,
    }
}

#[track_caller]
fn both_ways(message: &MessageType, json: &str, payload: &str) {
    assert_eq!(encode(message, json), payload);
    assert_eq!(decode(message, payload), json);
}

#[test]
fn a_fix_takes_11_bytes_and_no_other_length_is_read() {
    let catalog = pith_compiler::load(&[repository().join("schemas/examples/tracker.toml")]);
    let fix = catalog.unwrap().by_name("fix").unwrap().clone();
    both_ways(
        &fix,
        r#"{"lat":52.43639,"lon":13.40499,"altitude":46,"speed":42,"battery":81,"moving":true}"#,
        "6cab9ba4e39a6111155180",
    );
    for (payload, reason) in [
        ("", "lat is cut short: the payload has 0 bytes, and needs 4"),
        (
            "6cab9ba4e39a61111551",
            "moving is cut short: the payload has 10 bytes, and needs 11",
        ),
        (
            "6cab9ba4e39a611115518000",
            "the payload has 1 byte left over",
        ),
        (
            "6cab9ba4e39a6111157f80",
            "battery is 127, above its max of 100",
        ),
        (
            "ffab9ba4e39a6111155180",
            "lat is 245.11223, above its max of 90",
        ),
        (
            "6cab9ba4e39a6111155181",
            "the payload has a bit set in the padding from bit 81",
        ),
    ] {
        let said = decode(&fix, payload);
        assert!(said.starts_with(reason), "{said}");
    }
}

#[test]
fn bits_fill_bytes_in_either_order() {
    let fields = "{ name = 'a', type = 'u8', bits = 3 }, { name = 'b', type = 'i16', bits = 12 },
        { name = 'c', type = 'bool' }, { name = 'd', type = 'u16' }";
    let json = r#"{"a":5,"b":-2,"c":true,"d":4660}"#;
    both_ways(&packed("", fields), json, "bffd1234");
    both_ways(&packed("endian = 'little'", fields), json, "bffd3412");
    both_ways(&packed("bit_order = 'lsb'", fields), json, "f5ff3412");
    both_ways(
        &packed("bit_order = 'lsb'\nendian = 'big'", fields),
        json,
        "f5ff1234",
    );
    let said = encode(&packed("", fields), &json.replace("-2", "2048"));
    assert_eq!(
        said,
        "b is 2048, above 2047, the most that its 12 bits hold"
    );
}

#[test]
fn the_messages_endian_is_for_whole_bytes_that_always_start_on_a_byte() {
    let message = packed(
        "endian = 'little'",
        "{ const = 0x0102, bits = 16 }, { name = 'f', type = 'f32' },
        { name = 'big', type = 'u16', endian = 'big' }, { skip = 4 }, { name = 'odd', type = 'u16' },
        { name = 'later', type = 'u32', bits = 24, count = 2, since = 2 }",
    );
    let json = r#"{"f":1.5,"big":258,"odd":4660,"later":[1,2]}"#;
    both_ways(&message, json, "02010000c03f0102012340010000020000");
    assert_eq!(
        decode(&message, "01020000c03f0102012340"),
        "the `const` at bit 0 is 513 (0x201), but must be 258 (0x102)"
    );
    let skipped = decode(&message, "02010000c03f0102f12340");
    assert_eq!(skipped, json.replace("[1,2]", "null"));
}

#[test]
fn an_offset_is_exact_and_halves_round_away_from_zero() {
    let kelvin = packed(
        "",
        "{ name = 't', type = 'u16', scale = 0.1, offset = -273.15 }",
    );
    both_ways(&kelvin, r#"{"t":21.85}"#, "0b86");
    both_ways(&kelvin, r#"{"t":-273.15}"#, "0000");
    for (given, shown) in [("0.1", "0.15"), ("-0.1", "-0.15"), ("-0.0999", "-0.05")] {
        let payload = encode(&kelvin, &format!("{{\"t\":{given}}}"));
        assert_eq!(decode(&kelvin, &payload), format!("{{\"t\":{shown}}}"));
    }
    assert!(encode(&kelvin, r#"{"t":-1e99}"#).starts_with("t is -1e99, below -273.15"));
    let bounded = packed(
        "",
        "{ name = 't', type = 'u8', offset = -40, min = -20, max = 85, bits = 8 }",
    );
    both_ways(&bounded, r#"{"t":0}"#, "28");
    assert_eq!(decode(&bounded, "13"), "t is -21, below its min of -20");
    assert!(encode(&bounded, r#"{"t":0.5}"#).contains("takes no fraction"));
}

#[test]
fn an_absent_value_takes_the_place_of_a_presence_bit() {
    let message = packed(
        "",
        "{ name = 'probe', type = 'i16', optional = true, absent = -32768 },
        { name = 'level', type = 'u8', min = 1, max = 100, optional = true, absent = 127 },
        { name = 'extra', type = 'u8', optional = true }",
    );
    both_ways(
        &message,
        r#"{"probe":null,"level":null,"extra":null}"#,
        "8000fe",
    );
    both_ways(&message, r#"{"probe":-1,"level":2,"extra":7}"#, "ffff0307");
    assert_eq!(
        encode(&message, r#"{"probe":-32768}"#),
        "probe is -32768, which is its `absent` value, and would be read as null"
    );
}

#[test]
fn enums_times_strings_and_arrays_keep_to_their_bits() {
    let message = packed(
        "",
        "{ name = 'e', type = 'enum', values = { a = 0, b = 2 }, open = true },
        { name = 'list', type = 'bool', max_count = 2 }, { name = 's', type = 'string', max_len = 5 },
        { name = 't', type = 'time' }",
    );
    let json = r#"{"e":"b","list":[true,false],"s":"hi","t":"2106-02-07T06:28:15Z"}"#;
    both_ways(&message, json, "a9006869ffffffff");
    assert!(encode(&message, &json.replace("\"b\"", "4")).starts_with("e is 4, above 3"));
    assert!(encode(&message, &json.replace(":15Z", ":16Z")).contains("its 32 bits hold"));
    assert_eq!(
        decode(&message, "b0"),
        "list has 3 elements, above its max_count of 2"
    );
}

const NESTED: &str = "{ name = 'position', optional = true, fields = [
        { name = 'lat', type = 'i8', unit = '°' }, { name = 'fix', type = 'bool', optional = true }] },
    { name = 'cells', max_count = 3, fields = [{ name = 'ids', type = 'u8', max_count = 2, max = 9 }] }";

#[test]
fn objects_nest_in_both_encodings_and_misfits_give_their_path() {
    let json = r#"{"position":{"lat":-1,"fix":null},"cells":[{"ids":[1,2]},{"ids":[]}]}"#;
    let (plain, packed) = (message_with(NESTED), packed("", NESTED));
    both_ways(&plain, json, "0100010202010200");
    both_ways(&packed, json, "ffa80408");
    assert_eq!(
        decode(&plain, "000200010a"),
        "cells[1].ids[0] is 10, above its max of 9"
    );
    for (from, to, reason) in [
        ("-1", "200", "position.lat is 200, above 127"),
        ("\"lat\":-1,", "", "position.lat is missing"),
        (
            "\"fix\"",
            "\"fox\"",
            "position: \"fox\" is not a field of position, which has lat, fix",
        ),
        (
            "{\"ids\":[]}",
            "null",
            "cells[1] is null, but must be a JSON object",
        ),
    ] {
        let said = encode(&packed, &json.replace(from, to));
        assert!(said.starts_with(reason), "{said}");
    }
    let mut units = Vec::new();
    plain.write_units(&mut units);
    assert_eq!(units, r#"{"position.lat":"°"}"#.as_bytes());
}

#[test]
fn flags_are_listed_by_name_and_lose_no_bit() {
    let flags = "flags = { none = 0, low = 1, both = 6 }";
    let message = message_with(&format!(
        "{{ name = 'f', type = 'u8', json = 'names', {flags} }}"
    ));
    both_ways(&message, r#"{"f":[]}"#, "00");
    both_ways(&message, r#"{"f":["low","both"]}"#, "07");
    both_ways(&message, r#"{"f":["low",66]}"#, "43");
    assert_eq!(encode(&message, r#"{"f":3}"#), "03");
    assert_eq!(
        encode(&message, r#"{"f":["lo"]}"#),
        "f has \"lo\", which is not among its flags: none, low, both"
    );
    assert!(encode(&message, r#"{"f":"low"}"#).contains("must be a JSON array"));
}

#[test]
fn an_age_counts_back_from_the_receipt() {
    let message = packed("", "{ name = 'at', type = 'time', age = true, bits = 8 }");
    both_ways(&message, r#"{"at":"2027-01-15T07:58:30Z"}"#, "5a");
    assert_eq!(encode(&message, r#"{"at":90}"#), "5a");
    assert_eq!(encode(&message, r#"{"at":"2027-01-15T08:00:00.9Z"}"#), "00");
    assert!(encode(&message, r#"{"at":"2027-01-15T08:00:02Z"}"#).contains("in the future"));
    assert_eq!(
        encode(&message, r#"{"at":"2027-01-15T07:00:00Z"}"#),
        "at is 3600 s ago, above 255, the most that its 8 bits hold"
    );
    let mut reading = Reading::default();
    message.decode_at(&[90], RECEIVED_MS, &mut reading).unwrap();
    assert_eq!(message.time_ms(&reading), Some(1_799_999_910_000));

    let nested = packed(
        "",
        "{ name = 'o', fields = [{ name = 'at', type = 'time', age = true }] }",
    );
    assert_eq!(
        decode(&nested, "ffffffff"),
        "o.at is 4294967295 s ago, which is before 1970"
    );
}

#[test]
fn a_bare_payload_is_found_by_set_direction_port_and_constants() {
    let message = |id: u8, direction: &str, port: u8, kind: u8| {
        format!(
            "[[message]]\nid = {id}\nname = 'm{id}'\ndirection = '{direction}'\nport = {port}
            encoding = 'packed'\nfields = [{{ name = 'v', type = 'u16', bits = 12 }}, {{ const = {kind}, bits = 4 }}]\n"
        )
    };
    let messages = [(1, "up", 2, 1), (2, "up", 2, 2), (3, "down", 2, 1)];
    let text = String::from_iter(messages.map(|it| message(it.0, it.1, it.2, it.3)));
    let catalog = load(&format!("name = 'soil'\n{text}"));
    let find = |set, direction, port, payload: &[u8]| {
        (catalog.by_port(set, direction, port, payload)).map(|message| message.id)
    };
    assert_eq!(find("soil", Direction::Up, 2, &[0xff, 0xf1]), Ok(1));
    assert_eq!(find("soil", Direction::Up, 2, &[0, 2]), Ok(2));
    assert_eq!(find("soil", Direction::Down, 2, &[]), Ok(3));
    assert_eq!(
        find("soil", Direction::Up, 3, &[0, 1]),
        Err(PortError::NoMessage)
    );
    assert_eq!(
        find("other", Direction::Up, 2, &[0, 1]),
        Err(PortError::NoMessage)
    );
    assert_eq!(
        find("soil", Direction::Up, 2, &[0, 3])
            .unwrap_err()
            .to_string(),
        "the payload starts with 0003, which fits the `const` fields of no message on port 2: m1, m2"
    );
    // A cluster passes each message on alone, and must still know its set.
    let alone = load(&pith_compiler::print_message(catalog.by_id(1).unwrap()));
    assert!(alone.has_ports("soil") && !alone.has_ports("m1"));
}
