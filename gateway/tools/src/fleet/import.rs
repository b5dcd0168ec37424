//! `pith device import`: all of a fleet's file, or none of it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::{self, File, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use miette::{IntoDiagnostic, Result, bail, miette};
use pith_access::devices::{self, Device, DeviceKey, Devices};
use pith_access::{DeviceId, Place};
use pith_model::{NodeId, spreadsheet};

use super::hand_over;
use crate::table::{self, Spelling, Supply, Table};

const NODE_COLUMN: [&str; 3] = ["node", "node id", "node_id"];
const ID_COLUMN: [&str; 4] = ["dev_eui", "deveui", "dev eui", "imei"];
/// Such a column may hold DevEUIs or IMEIs, nodes, or numbers that are not Pith's concern.
const PLAIN_ID_COLUMN: [&str; 1] = ["id"];
const SET_COLUMN: [&str; 1] = ["set"];
const NETWORK_COLUMN: [&str; 1] = ["network"];
const NAME_COLUMN: [&str; 3] = ["name", "device name", "device_name"];
const KEY_COLUMN: [&str; 1] = ["key"];
const MOST_ERRORS_SHOWN: usize = 50;

type Fleet = BTreeMap<NodeId, Device>;
/// A row without a node has an id.
type Row = (Option<NodeId>, Device);

#[derive(Clone, Copy)]
struct Columns {
    node: Option<usize>,
    network: Option<usize>,
    name: Option<usize>,
    key: Option<usize>,
    id: Option<usize>,
    set: Option<usize>,
}

pub fn run(registry: &Place, file: &Path, out: Option<&Path>, no_key: bool) -> Result<()> {
    let rows = read(file).map_err(|error| miette!("{}: {error}", file.display()))?;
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

fn column(columns: &[String], names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| {
        columns
            .iter()
            .position(|column| column.eq_ignore_ascii_case(name))
    })
}

fn open(file: &Path) -> Result<Table> {
    let names = [&NODE_COLUMN[..], &ID_COLUMN, &PLAIN_ID_COLUMN].concat();
    let is_header = |columns: &[String]| column(columns, &names).is_some();
    let source = File::open(file).into_diagnostic()?;
    Table::open(source, Supply::Stored, Spelling::default(), is_header).into_diagnostic()
}

impl Columns {
    fn of(table: &Table) -> Result<Self> {
        let find = |names| column(table.columns(), names);
        let (node, id) = (find(&NODE_COLUMN), find(&ID_COLUMN));
        if node.or(id).or(find(&PLAIN_ID_COLUMN)).is_none() {
            let columns = table.columns().join(", ");
            bail!("there is no column `node` among {columns}, and no column `id`");
        }
        Ok(Self {
            node,
            id,
            network: find(&NETWORK_COLUMN),
            name: find(&NAME_COLUMN),
            key: find(&KEY_COLUMN),
            set: find(&SET_COLUMN),
        })
    }

    /// Finds out from the present row what a column `id` holds, unless an earlier row has told.
    fn place_plain_id(&mut self, table: &Table) -> Result<(), table::Error> {
        let Some(plain) = column(table.columns(), &PLAIN_ID_COLUMN) else {
            return Ok(());
        };
        let text = table.text(plain)?.unwrap_or_default();
        // A spreadsheet may have rounded an IMEI to 3.00234E+14, which must not pass in silence.
        let is_id = text.parse::<DeviceId>().is_ok() || text.parse().is_ok_and(|it: f64| it > 1e13);
        if is_id {
            self.id.get_or_insert(plain);
        } else if self.node.or(self.id).is_none() {
            self.node = Some(plain);
        }
        Ok(())
    }
}

fn read(file: &Path) -> Result<Vec<Row>> {
    let mut table = open(file)?;
    let mut columns = Columns::of(&table)?;
    let (mut rows, mut listed, mut errors) = (Vec::new(), HashSet::new(), Vec::new());
    while errors.len() < MOST_ERRORS_SHOWN {
        let mut next = || {
            if !table.advance()? {
                return Ok(None);
            }
            columns.place_plain_id(&table)?;
            let (node, device) = row(&mut table, columns)?;
            let named = [
                (columns.node).zip(node.map(|node| format!("node {node}"))),
                (columns.id).zip(device.id.as_ref().map(|id| format!("id {}", id.folded()))),
            ];
            for (column, what) in named.into_iter().flatten() {
                if !listed.insert(what.clone()) {
                    return Err(table.wrong_cell(column, format!("{what} is listed twice")));
                }
            }
            Ok(Some((node, device)))
        };
        match next() {
            Ok(None) => break,
            Ok(Some(row)) => rows.push(row),
            Err(error @ (table::Error::Row { .. } | table::Error::Cell { .. })) => {
                errors.push(error.to_string())
            }
            Err(error) => bail!("{error}"),
        }
    }
    if !errors.is_empty() {
        bail!("nothing is registered, because of\n{}", errors.join("\n"));
    }
    Ok(rows)
}

fn row(table: &mut Table, columns: Columns) -> Result<Row, table::Error> {
    let Columns {
        node,
        network,
        name,
        key,
        id,
        set,
    } = columns;
    let mut device = Device::default();
    if let Some(column) = id {
        let text = table.text(column)?.unwrap_or_default();
        if !text.is_empty() || node.is_none() {
            device.id = Some(
                text.parse()
                    .map_err(|why: String| table.wrong_cell(column, why))?,
            );
        }
    }
    if let (Some(column), Some(_)) = (set, &device.id) {
        device.set =
            (table.text(column)?.filter(|text| !text.is_empty())).map(spreadsheet::unguard);
    }
    let mut number = None;
    if let Some(node) = node
        && (device.id.is_none() || table.text(node)?.is_some_and(|text| !text.is_empty()))
    {
        let node = whole(table, node, "node", 1)?;
        let network = network.map(|column| whole(table, column, "network", 0));
        number = Some(NodeId::new(network.transpose()?.unwrap_or(0), node));
    }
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
