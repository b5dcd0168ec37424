//! The import of MAVLink XML, and packets and logs read by what it gives.

use std::fs;
use std::path::Path;

use pith_compiler::{import::import_mavlink, load_str};
use pith_mavlink::{Dialect, Error};
use pith_model::Reading;

use crate::{inputs::parts, payloads, schemas};

const INCLUDES: [&str; 2] = ["<include>main.xml</include>", "<include>base.xml</include>"];

/// Two files, which may include each other, and a datagram.
pub fn check(input: &[u8]) {
    let [main, base, datagram] = parts(input);
    if !includes_only_ours(main) || !includes_only_ours(base) {
        return;
    }
    fs::write("main.xml", main).unwrap();
    fs::write("base.xml", base).unwrap();
    let catalog = match import_mavlink(Path::new("main.xml"), 1) {
        Ok(text) => load_str("imported", &text).unwrap(),
        Err(errors) => return schemas::show(&errors),
    };
    let dialect = Dialect::new(&catalog);
    assert!(!dialect.is_empty());

    let mut datagram = datagram.to_vec();
    let first = dialect.packets(&datagram).next().and_then(Result::err);
    if let Some(Error::Crc {
        header, computed, ..
    }) = first
    {
        let at = usize::from(datagram[1]) + if header.version == 1 { 6 } else { 10 };
        datagram[at..at + 2].copy_from_slice(&computed.to_le_bytes());
    }
    let logged = dialect.records(&datagram).map(|record| record.packet);
    let mut reading = Reading::default();
    for packet in dialect.packets(&datagram).chain(logged).flatten() {
        if packet.read(&mut reading).is_ok() {
            let mut payload = Vec::new();
            packet.message().encode(&reading, &mut payload);
            packet.message().decode(&payload, &mut reading).unwrap();
            payloads::exercise(packet.message(), &payload);
        }
    }
}

/// Any other include would have the import open a file that the fuzzer has named.
fn includes_only_ours(xml: &[u8]) -> bool {
    let text = String::from_utf8_lossy(xml).into_owned();
    let rest = (INCLUDES.iter()).fold(text, |text, ours| text.replace(ours, " "));
    !rest.contains("include")
}
