//! `pith device import`: all of a fleet's file, or none of it.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use miette::{IntoDiagnostic, Result, bail, miette};
use pith_access::devices::{Device, DeviceKey, Devices};
use pith_access::{DeviceId, Place};
use pith_model::{NodeId, spreadsheet};

use super::hand_over;
use super::list::{self, Row};
use crate::table::Spelling;

type Fleet = BTreeMap<NodeId, Device>;

pub fn run(
    registry: &Place,
    file: &Path,
    out: Option<&Path>,
    no_key: bool,
    spelling: &Spelling,
) -> Result<()> {
    let read = list::read(file, spelling);
    let (rows, notes) = read.map_err(|error| miette!("{}: {error}", file.display()))?;
    for note in notes {
        eprintln!("note: {note}");
    }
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
    let registered = Devices::edit(registry, |devices| register_all(devices, rows, no_key));
    if let (Err(_), Some(path)) = (&registered, out) {
        fs::remove_file(path).into_diagnostic()?;
    }
    let fleet = registered?;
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

fn register_all(devices: &mut Devices, mut rows: Vec<Row>, no_key: bool) -> Result<Fleet> {
    // The rows that name their node go first, so that no other is given it.
    rows.sort_by_key(|(node, _)| node.is_none());
    let by_id: HashMap<_, _> = (devices.device.iter())
        .filter_map(|(&node, device)| Some((device.id.clone()?, node)))
        .collect();
    let mut fleet = Fleet::new();
    for (named, mut device) in rows {
        let by_id = |id| (by_id.get(id).copied()).or_else(|| devices.free_node(id, |_| false));
        let node = named.or_else(|| by_id(device.id.as_ref()?));
        let node = node.ok_or_else(|| miette!("no node is free"))?;
        if fleet.contains_key(&node) {
            bail!("node {node} is listed twice: by its number, and by its id");
        }
        register(devices, node, &mut device, no_key || named.is_none())?;
        fleet.insert(node, device);
    }
    Ok(fleet)
}

/// A device that is known keeps its key, so that importing a file again breaks nothing.
fn register(devices: &mut Devices, node: NodeId, device: &mut Device, no_key: bool) -> Result<()> {
    let known = devices.device.remove(&node).unwrap_or_else(|| Device {
        name: device.id.as_ref().map(DeviceId::to_string),
        ..Device::default()
    });
    if device.key.is_some() && known.must_seal() && device.key != known.key {
        bail!(
            "node {node} has another key, or is revoked; `pith device remove {node}` lets the file's key in"
        );
    }
    device.name = device.name.take().or(known.name);
    device.key = device.key.take().or(known.key);
    device.revoked = known.revoked;
    // A key would shut out a device whose back end vouches for it.
    let is_carried = known.id.is_some() || device.set.is_some();
    device.id = device.id.take().or(known.id);
    device.set = device.set.take().or(known.set);
    if !no_key && !is_carried && !device.must_seal() {
        device.key = Some(DeviceKey::generate()?);
    }
    devices.device.insert(node, device.clone());
    Ok(())
}

fn export(fleet: &Fleet, out: impl Write) -> csv::Result<()> {
    let mut out = csv::Writer::from_writer(out);
    let has_networks = fleet.keys().any(|id| id.network != 0);
    let has_ids = fleet.values().any(|device| device.id.is_some());
    let mut write = |cells: [&str; 6]| {
        let is_shown = [true, true, true, has_networks, has_ids, has_ids];
        let cells = cells.into_iter().zip(is_shown);
        out.write_record(cells.filter_map(|(cell, is_shown)| is_shown.then_some(cell)))
    };
    write(["node", "name", "key", "network", "id", "set"])?;
    for (node, device) in fleet {
        let text = |text: &Option<String>| spreadsheet::guard(text.as_deref().unwrap_or(""));
        let key = device.key.as_ref().map(DeviceKey::to_hex);
        write([
            &node.node.to_string(),
            &text(&device.name),
            &key.unwrap_or_default(),
            &node.network.to_string(),
            device.id.as_ref().map_or("", DeviceId::as_str),
            &text(&device.set),
        ])?;
    }
    Ok(out.flush()?)
}
