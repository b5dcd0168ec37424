//! Reads the table of a fleet into devices, for `import`.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use miette::{IntoDiagnostic, Result, bail};
use pith_access::DeviceId;
use pith_access::devices::{self, Device};
use pith_model::{NodeId, spreadsheet};

use crate::table::heading::{Heading, is_among};
use crate::table::{self, Mapping, Spelling, Supply, Table};

// The first name of each list is the one that `--map` takes.
const NODE: &[&str] = &["node", "node id"];
const ID: &[&str] = &["id", "dev eui", "deveui", "imei"];
const SET: &[&str] = &["set"];
const NETWORK: &[&str] = &["network"];
const NAME: &[&str] = &["name", "device name"];
const KEY: &[&str] = &["key"];
const MOST_ERRORS_SHOWN: usize = 50;

/// A row without a node has an id.
pub(super) type Row = (Option<NodeId>, Device);

#[derive(Clone, Copy)]
struct Columns {
    node: Option<usize>,
    network: Option<usize>,
    name: Option<usize>,
    key: Option<usize>,
    id: Option<usize>,
    /// A column `id` may hold DevEUIs or IMEIs, nodes, or numbers that are not Pith's concern.
    plain_id: Option<usize>,
    set: Option<usize>,
}

/// The column that `--map` gives for `names`, if any.
fn mapped<'a>(mappings: &'a [Mapping], names: &[&str]) -> Option<&'a str> {
    let mapping = (mappings.iter()).rfind(|it| it.field.eq_ignore_ascii_case(names[0]));
    mapping.map(|it| &*it.column)
}

fn open(file: &Path, spelling: &Spelling) -> Result<Table> {
    let fields = [NODE, ID, NETWORK, NAME, SET, KEY].map(|names| names[0]);
    for Mapping { field, column } in &spelling.map {
        if !fields.iter().any(|it| it.eq_ignore_ascii_case(field)) {
            bail!(
                "--map {field}={column}: write one of {} first",
                fields.join(", ")
            );
        }
    }
    let given = [NODE, ID].map(|names| mapped(&spelling.map, names));
    let names: Vec<_> = given.iter().flatten().chain(NODE).chain(ID).collect();
    let is_header = |columns: &[Heading]| names.iter().any(|name| is_among(name, columns));
    let source = File::open(file).into_diagnostic()?;
    Table::open(source, Supply::Stored, spelling.clone(), is_header).into_diagnostic()
}

impl Columns {
    fn of(table: &mut Table, mappings: &[Mapping]) -> Result<Self> {
        let mut find = |field: &[&str], names: &[&str]| -> Result<_> {
            let given = mapped(mappings, field);
            let names = given.as_ref().map_or(names, std::slice::from_ref);
            match (
                names.iter().find(|name| is_among(name, table.columns())),
                given,
            ) {
                (Some(name), _) => table.locate(name, "").into_diagnostic(),
                (None, Some(column)) => bail!("there is no column {column:?}, which --map names"),
                (None, None) => Ok(None),
            }
        };
        let columns = Self {
            node: find(NODE, NODE)?,
            id: find(ID, &ID[1..])?,
            plain_id: find(ID, &ID[..1])?,
            network: find(NETWORK, NETWORK)?,
            name: find(NAME, NAME)?,
            key: find(KEY, KEY)?,
            set: find(SET, SET)?,
        };
        if columns.node.or(columns.id).or(columns.plain_id).is_none() {
            let names: Vec<_> = table.columns().iter().map(|it| &*it.text).collect();
            bail!(
                "there is no column `node` among {}, and no column `id`; name it with --map node=COLUMN or, if the table has no header, add --columns node,name",
                names.join(", ")
            );
        }
        Ok(columns)
    }

    /// A note that names the columns which were not read, if there are any.
    fn unread(&self, table: &Table) -> Option<String> {
        let read = [
            self.node,
            self.network,
            self.name,
            self.key,
            self.id,
            self.set,
        ];
        let read: Vec<_> = (read.into_iter().flatten())
            .flat_map(|it| table.parts(it))
            .collect();
        let unread = (table.columns().iter().enumerate())
            .filter(|(column, heading)| !read.contains(column) && !heading.text.is_empty());
        let names: Vec<_> = unread.map(|(_, it)| format!("{:?}", it.text)).collect();
        let field = if self.name.is_none() { "name" } else { "FIELD" };
        let advice = format!("to read one, import the file again with --map {field}=COLUMN");
        (!names.is_empty()).then(|| format!("columns not read: {}; {advice}", names.join(", ")))
    }

    /// Finds out from the present row what a column `id` holds, unless an earlier row has told.
    fn place_plain_id(&mut self, table: &Table) -> Result<(), table::Error> {
        let Some(plain) = self.plain_id else {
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

/// The rows, and notes on what was not read.
pub(super) fn read(file: &Path, spelling: &Spelling) -> Result<(Vec<Row>, Vec<String>)> {
    let mut table = open(file, spelling)?;
    let mut columns = Columns::of(&mut table, &spelling.map)?;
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
    let mut notes = table.take_notes();
    notes.extend(columns.unread(&table));
    Ok((rows, notes))
}

fn row(table: &mut Table, columns: Columns) -> Result<Row, table::Error> {
    let Columns {
        node,
        network,
        name,
        key,
        id,
        set,
        ..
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
    // Unlike an empty cell, `#REF!` or `NaN` shows that the number was lost.
    let text = match table.whole_number(column)? {
        Some(number) => number,
        None => table.text(column)?.unwrap_or_default().into(),
    };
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::Mark;

    /// Each device as `node name`, and then the notes.
    fn listed(text: &str, spelling: &Spelling) -> Result<String, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let (rows, notes) = read(file.path(), spelling).map_err(|error| error.to_string())?;
        let show =
            |(node, device): Row| format!("{} {}", node.unwrap(), device.name.unwrap_or_default());
        Ok(Vec::from_iter(rows.into_iter().map(show).chain(notes)).join("; "))
    }

    #[test]
    fn columns_that_are_not_read_are_named_and_can_be_mapped() {
        let text = "node,label,remarks\n1,pump,new\n";
        let plain = listed(text, &Spelling::default()).unwrap();
        assert!(
            plain.starts_with("1 ; columns not read: \"label\", \"remarks\""),
            "{plain}"
        );
        assert!(plain.ends_with("--map name=COLUMN"), "{plain}");
        let spelling = Spelling {
            map: vec!["name=label".parse().unwrap()],
            ..Spelling::default()
        };
        let mapped = listed(text, &spelling).unwrap();
        assert!(
            mapped.starts_with("1 pump; columns not read: \"remarks\";"),
            "{mapped}"
        );
    }

    #[test]
    fn a_thousands_mark_is_read_or_its_option_is_named() {
        let comma = Spelling {
            decimal: Some(Mark::Comma),
            ..Spelling::default()
        };
        for text in ["node;name\n1.000;pump\n", "node,name\n1.000,pump\n"] {
            let error = listed(text, &Spelling::default()).unwrap_err();
            assert!(
                error.contains("line 2") && error.contains("--decimal comma"),
                "{error}"
            );
            assert_eq!(listed(text, &comma).unwrap(), "1000 pump");
        }
        for text in ["Node-ID;name\n1.200;pump\n", "node,name\n\"1,200\",pump\n"] {
            assert_eq!(listed(text, &Spelling::default()).unwrap(), "1200 pump");
        }
    }

    #[test]
    fn a_list_without_a_header_takes_its_columns_from_the_user() {
        let text = "1,pump\n2,fan\n";
        assert!(
            listed(text, &Spelling::default())
                .unwrap_err()
                .contains("--columns")
        );
        let spelling = Spelling {
            columns: vec!["node".into(), "name".into()],
            ..Spelling::default()
        };
        assert_eq!(listed(text, &spelling).unwrap(), "1 pump; 2 fan");
    }
}
