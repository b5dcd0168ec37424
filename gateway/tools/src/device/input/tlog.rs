//! `--tlog`: a MAVLink recording, as the messages of an imported set.

use std::collections::BTreeMap;
use std::path::Path;

use miette::ensure;
use pith_mavlink::Dialect;
use pith_model::{Catalog, Reading};

use super::items::{Input, Item, encode, read_at_most};

/// The whole recording is held in memory, to be sorted by node.
const MAX_BYTES: u64 = 512 << 20;

/// An input for each system in the recording, or one for all of it under `node`.
pub fn tlog(
    path: &Path,
    catalog: &Catalog,
    node: Option<u16>,
) -> miette::Result<Vec<(u16, Input)>> {
    let dialect = Dialect::new(catalog);
    ensure!(
        !dialect.is_empty(),
        help = "make one with `pith schema import ardupilotmega.xml --first-id 1000`",
        "--tlog needs a MAVLink message set in --schemas"
    );
    let log = read_at_most(path, MAX_BYTES)?;
    ensure!(
        log.len() as u64 <= MAX_BYTES,
        "{} is larger than 512 MiB; split it",
        path.display()
    );

    let mut by_node = BTreeMap::<u16, Vec<Item>>::new();
    let (mut faults, mut reading) = (Vec::new(), Reading::default());
    for record in dialect.records(&log) {
        match (record.packet).and_then(|packet| packet.read(&mut reading).map(|_| packet)) {
            Ok(packet) => {
                let items = by_node.entry(node.unwrap_or(packet.node())).or_default();
                items.push(encode(None, packet.message(), &reading));
            }
            Err(error) => faults.push(Item::Bad(format!("byte {}: {error}", record.offset))),
        }
    }
    let Some(mut first) = by_node.first_entry() else {
        miette::bail!(
            help = "a tlog has an 8-byte timestamp before each packet, and --schemas must have its dialect",
            "{} holds no MAVLink message that can be read",
            path.display()
        );
    };
    first.get_mut().append(&mut faults);
    let inputs = by_node.into_iter();
    Ok(inputs
        .map(|(node, items)| (node, Input::of(items)))
        .collect())
}
