//! Packets that are damaged, odd or newer than the set.

use crc::{CRC_16_MCRF4XX, Crc};
use pith_mavlink::{Dialect, Error, Packet, Stream};
use pith_model::Reading;

const SET: &str = r#"
name = "test"
[[message]]
id = 1
name = "NOTE"
mavlink = { id = 7, crc_extra = 99 }
fields = [
  { name = "text", type = "string", max_len = 6 },
  { name = "level", type = "i16", scale = 0.1, max = 100 },
  { name = "state", type = "enum", mavlink_bits = 8, values = { idle = 0 }, open = true },
  { name = "ratio", type = "f32", since = 2 },
]"#;
const EMPTY: &str = r#"{"text":"","level":0,"state":"idle","ratio":0}"#;

fn dialect() -> Dialect {
    Dialect::new(&pith_compiler::load_str("set", SET).unwrap())
}

fn sealed(header: &[u8], payload: &[u8]) -> Vec<u8> {
    let checksum =
        Crc::<u16>::new(&CRC_16_MCRF4XX).checksum(&[&header[1..], payload, &[99]].concat());
    [header, payload, &checksum.to_le_bytes()].concat()
}

fn packet(id: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
    sealed(
        &[0xFD, payload.len() as u8, flags, 0, 5, 1, 1, id, 0, 0],
        payload,
    )
}

/// The JSON, or the reason for a refusal.
fn outcome(packet: Result<Packet<'_>, Error>) -> String {
    let (mut reading, mut json) = (Reading::default(), Vec::new());
    match packet.and_then(|packet| packet.read(&mut reading).map(|_| packet)) {
        Ok(packet) => packet.message().write_json(&reading, &mut json),
        Err(error) => json.extend(error.reason().bytes()),
    }
    String::from_utf8(json).unwrap()
}

fn outcomes(datagram: &[u8]) -> Vec<String> {
    dialect().packets(datagram).map(outcome).collect()
}

#[test]
fn a_fault_costs_only_its_own_packet() {
    let good = packet(7, 0, &[0]);
    let mut carrier = packet(7, 0, &good);
    carrier[4] ^= 1;
    for (bad, reason) in [
        (packet(8, 0, &[1, 2]), "unknown_message"),
        (packet(7, 2, &[0]), "malformed"),
        (packet(7, 0, &1001u16.to_le_bytes()), "schema"),
        (sealed(&[0xFE, 8, 0, 1, 1, 7], &[0; 8]), "length"),
        (carrier, "crc"),
        (b"boot\xfd\xfe".into(), "malformed"),
    ] {
        assert_eq!(
            outcomes(&[&good[..], &bad, &good].concat()),
            [EMPTY, reason, EMPTY]
        );
    }
    let signed = [packet(7, 1, &[0]), vec![0xFD; 13]].concat();
    assert_eq!(outcomes(&signed), [EMPTY]);
    for len in 1..signed.len() {
        assert_eq!(outcomes(&signed[..len]), ["length"]);
    }
}

fn outcomes_of_stream<'a>(datagrams: impl IntoIterator<Item = &'a [u8]>) -> Vec<String> {
    let (dialect, mut stream, mut whole) = (dialect(), Stream::default(), Vec::new());
    let mut outcomes = Vec::new();
    for datagram in datagrams {
        outcomes.extend(
            stream
                .push(&dialect, datagram, &mut whole)
                .map(Err)
                .map(outcome),
        );
        outcomes.extend(dialect.packets(&whole).map(outcome));
    }
    outcomes.extend(stream.end().map(Err).map(outcome));
    outcomes
}

#[test]
fn packets_arrive_wherever_datagrams_end() {
    let good = packet(7, 0, &[0]);
    let signed = [packet(7, 1, &[0]), vec![0xFD; 13]].concat();
    let bytes = [&good[..], &packet(8, 0, &[0xFE; 30]), &signed, &good].concat();
    let after_noise = [b"boot\xfd\xfe", &good[..], &good].concat();
    for size in 1..=bytes.len() {
        assert_eq!(
            outcomes_of_stream(bytes.chunks(size)),
            [EMPTY, "unknown_message", EMPTY, EMPTY]
        );
    }
    for size in 7..=after_noise.len() {
        let mut outcomes = outcomes_of_stream(after_noise.chunks(size));
        outcomes.retain(|outcome| outcome != "malformed");
        assert_eq!(outcomes, [EMPTY, EMPTY], "{size}");
    }
}

#[test]
fn a_lost_datagram_costs_only_the_packet_that_it_ended() {
    let good = packet(7, 0, &[0]);
    for cut in [
        packet(7, 0, &[1; 100]),
        [packet(7, 1, &[0]), vec![1; 13]].concat(),
    ] {
        for len in 1..cut.len() {
            assert_eq!(outcomes_of_stream([&cut[..len], &good]), ["length", EMPTY]);
        }
    }
}

#[test]
fn odd_values_are_kept() {
    for (text, shown) in [
        (b"ab\0old", "ab"),
        (b"filled", "filled"),
        (b"20\xb0C\0\0", "20\u{fffd}C"),
        (b"20\xb0C\xff!", "20?C?!"),
        (b"\xc2\xb0C\0\xff\0", "°C"),
    ] {
        let payload = [
            &(-5i16).to_le_bytes()[..],
            text,
            &[200],
            &f32::NAN.to_le_bytes(),
        ]
        .concat();
        assert_eq!(
            outcomes(&packet(7, 0, &payload)),
            [format!(
                r#"{{"text":"{shown}","level":-0.5,"state":200,"ratio":null}}"#
            )]
        );
    }
}

#[test]
fn newer_extensions_are_counted() {
    let (dialect, bytes) = (dialect(), packet(7, 0, &[0; 255]));
    let packet = dialect.packets(&bytes).next().unwrap().unwrap();
    assert_eq!(packet.read(&mut Reading::default()), Ok(255 - 13));
}

#[test]
fn a_log_gets_back_in_step() {
    let record = |time: u64| [&time.to_be_bytes()[..], &packet(7, 0, &[0])].concat();
    let log = [
        &record(1)[..],
        &record(2)[11..],
        &record(3),
        &record(4)[..5],
    ]
    .concat();
    let dialect = dialect();
    let records: Vec<_> = dialect.records(&log).collect();
    assert_eq!((records[2].offset, records[2].time_us), (31, 3));
    let outcomes: Vec<_> = records
        .into_iter()
        .map(|record| outcome(record.packet))
        .collect();
    assert_eq!(outcomes, [EMPTY, "malformed", EMPTY, "length"]);
}

#[test]
fn no_flipped_bit_is_accepted() {
    let (dialect, mut rng) = (dialect(), fastrand::Rng::with_seed(1));
    for _ in 0..3000 {
        let payload: Vec<_> = (0..rng.usize(..40)).map(|_| rng.u8(..)).collect();
        let mut bytes = packet(7, 0, &payload);
        assert!(dialect.packets(&bytes).all(|packet| packet.is_ok()));
        let at = rng.usize(..bytes.len());
        bytes[at] ^= 1 << rng.u8(..8);
        assert!(dialect.packets(&bytes).all(|packet| packet.is_err()));
        assert!(dialect.records(&bytes).all(|record| record.packet.is_err()));
    }
}
