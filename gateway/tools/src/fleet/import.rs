//! `pith device import`: all of a fleet's file, or none of it.

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use miette::{IntoDiagnostic, Result, bail, miette};
use pith_access::Place;
use pith_access::devices::{self, Device, DeviceKey, Devices};
use pith_model::{NodeId, spreadsheet};

use super::hand_over;
use crate::table::{self, Spelling, Supply, Table};

const NODE_COLUMN: [&str; 4] = ["node", "node id", "node_id", "id"];
const NETWORK_COLUMN: [&str; 1] = ["network"];
const NAME_COLUMN: [&str; 3] = ["name", "device name", "device_name"];
const KEY_COLUMN: [&str; 1] = ["key"];
const MOST_ERRORS_SHOWN: usize = 50;

type Fleet = BTreeMap<NodeId, Device>;

pub fn run(registry: &Place, file: &Path, out: Option<&Path>, no_key: bool) -> Result<()> {
    let mut fleet = read(file).map_err(|error| miette!("{}: {error}", file.display()))?;
    // Made first, so that no key is registered that cannot be handed over.
    let keys_file = match out {
        None => None,
        Some(path) => {
            let created = OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(path);
            Some(created.map_err(|error| miette!("cannot make {}: {error}", path.display()))?)
        }
    };
    let registered = Devices::edit(registry, |devices| {
        fleet
            .iter_mut()
            .try_for_each(|(&node, device)| register(devices, node, device, no_key))
    });
    if let (Err(_), Some(path)) = (&registered, out) {
        fs::remove_file(path).into_diagnostic()?;
    }
    registered?;
    match keys_file {
        Some(file) => export(&fleet, file).into_diagnostic()?,
        None => {
            let mut keys = Vec::new();
            export(&fleet, &mut keys).into_diagnostic()?;
            let advice = "the keys are saved, but not all were printed; import the file again";
            hand_over(&String::from_utf8_lossy(&keys), advice)?;
        }
    }
    eprintln!("Registered {} devices.", fleet.len());
    Ok(())
}

/// A device that is known keeps its key, so that importing a file again breaks nothing.
fn register(devices: &mut Devices, node: NodeId, device: &mut Device, no_key: bool) -> Result<()> {
    let known = devices.device.remove(&node).unwrap_or_default();
    if device.key.is_some() && known.must_seal() && device.key != known.key {
        bail!(
            "node {node} has another key, or is revoked; `pith device remove {node}` lets the file's key in"
        );
    }
    device.name = device.name.take().or(known.name);
    device.key = device.key.take().or(known.key);
    device.revoked = known.revoked;
    if !no_key && !device.must_seal() {
        device.key = Some(DeviceKey::generate()?);
    }
    devices.device.insert(node, device.clone());
    Ok(())
}

fn column(columns: &[String], names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| {
        columns
            .iter()
            .position(|column| column.eq_ignore_ascii_case(name))
    })
}

fn read(file: &Path) -> Result<Fleet> {
    let is_header = |columns: &[String]| column(columns, &NODE_COLUMN).is_some();
    let source = File::open(file).into_diagnostic()?;
    let mut table =
        Table::open(source, Supply::Stored, Spelling::default(), is_header).into_diagnostic()?;
    let [node, network, name, key] = [&NODE_COLUMN[..], &NETWORK_COLUMN, &NAME_COLUMN, &KEY_COLUMN]
        .map(|names| column(table.columns(), names));
    let Some(node) = node else {
        bail!(
            "there is no column `node` among {}",
            table.columns().join(", ")
        )
    };
    let (mut fleet, mut errors) = (Fleet::new(), Vec::new());
    while errors.len() < MOST_ERRORS_SHOWN {
        let row = table.advance().and_then(|more| {
            more.then(|| row(&mut table, node, network, name, key))
                .transpose()
        });
        match row {
            Ok(None) => break,
            Ok(Some((number, device))) => {
                if fleet.insert(number, device).is_some() {
                    errors.push(
                        table
                            .wrong_cell(node, format!("node {number} is listed twice"))
                            .to_string(),
                    );
                }
            }
            Err(error @ (table::Error::Row { .. } | table::Error::Cell { .. })) => {
                errors.push(error.to_string())
            }
            Err(error) => bail!("{error}"),
        }
    }
    if !errors.is_empty() {
        bail!("nothing is registered, because of\n{}", errors.join("\n"));
    }
    Ok(fleet)
}

fn row(
    table: &mut Table,
    node: usize,
    network: Option<usize>,
    name: Option<usize>,
    key: Option<usize>,
) -> Result<(NodeId, Device), table::Error> {
    let node = whole(table, node, "node", 1)?;
    let network = network.map(|column| whole(table, column, "network", 0));
    let number = NodeId::new(network.transpose()?.unwrap_or(0), node);
    let mut device = Device::default();
    if let Some(column) = name
        && let Some(text) = table.text(column)?.filter(|text| !text.is_empty())
    {
        let text = spreadsheet::unguard(text);
        devices::check_name(&text).map_err(|why| table.wrong_cell(column, why))?;
        device.name = Some(text);
    }
    if let Some(column) = key
        && let Some(text) = table.text(column)?.filter(|text| !text.is_empty())
    {
        device.key = Some(
            text.parse()
                .map_err(|why: &str| table.wrong_cell(column, why))?,
        );
    }
    Ok((number, device))
}

/// An empty cell is 0.
fn whole(table: &mut Table, column: usize, what: &str, least: u16) -> Result<u16, table::Error> {
    let text = table.number(column)?.unwrap_or_default();
    // A spreadsheet may save 300 as 300.0 or 3e2.
    let number = if text.is_empty() {
        Ok(0.0)
    } else {
        text.parse::<f64>()
    };
    let fits = |it: &f64| it.fract() == 0.0 && (f64::from(least)..=u16::MAX.into()).contains(it);
    let wrong = || {
        table.wrong_cell(
            column,
            format!("{text:?} is not a {what} from {least} to 65535"),
        )
    };
    (number.ok().filter(fits).map(|it| it as u16)).ok_or_else(wrong)
}

fn export(fleet: &Fleet, out: impl Write) -> csv::Result<()> {
    let mut out = csv::Writer::from_writer(out);
    let columns = 3 + usize::from(fleet.keys().any(|id| id.network != 0));
    out.write_record(&["node", "name", "key", "network"][..columns])?;
    for (id, device) in fleet {
        let name = spreadsheet::guard(device.name.as_deref().unwrap_or(""));
        let key = device
            .key
            .as_ref()
            .map(DeviceKey::to_hex)
            .unwrap_or_default();
        let (node, network) = (id.node.to_string(), id.network.to_string());
        out.write_record(&[node, name, key, network][..columns])?;
    }
    Ok(out.flush()?)
}
