//! A plugin's table in the configuration, with its type erased.

use std::{
    any::{Any, TypeId, type_name},
    fmt::Debug,
    path::Path,
};

use pith_plugin::{Declaration, Plugin, PluginError};

use super::source::Source;

/// What is known of a plugin without an instance of it.
pub struct Kind {
    pub name: &'static str,
    pub provides: &'static str,
    /// The crate that has the plugin, which is the target of its log lines.
    pub crate_name: &'static str,
    pub table: Option<&'static str>,
    /// The table is written `[[table]]`, so it has no keys of its own.
    pub is_list: bool,
    read: Read,
    declare: fn(&mut dyn Any, &mut Declaration) -> Result<(), PluginError>,
}

type Read = fn(Source<'_>, Option<&str>) -> Result<Box<dyn Contents>, String>;

/// A plugin's `Config`.
pub trait Contents: Any + Debug + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Any + Debug + PartialEq + Send + Sync> Contents for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

pub struct Table {
    pub kind: &'static Kind,
    pub contents: Box<dyn Contents>,
    pub declaration: Declaration,
}

const OWN_TABLE: &str = "a plugin is given the table that its own kind has read";

impl Kind {
    pub fn of<P: Plugin>() -> Self {
        Self {
            name: P::NAME,
            provides: P::PROVIDES,
            crate_name: type_name::<P>().split("::").next().unwrap_or_default(),
            table: (TypeId::of::<P::Config>() != TypeId::of::<()>()).then_some(P::TABLE),
            is_list: format!("{:?}", P::Config::default()) == "[]",
            read: |source, table| {
                let contents = table.map(|key| source.table::<P::Config>(key));
                Ok(Box::new(contents.transpose()?.unwrap_or_default()))
            },
            declare: |it, declaration| P::declare(it.downcast_mut().expect(OWN_TABLE), declaration),
        }
    }

    /// The table has declared nothing yet.
    pub fn read(&'static self, source: Source<'_>) -> Result<Table, String> {
        Ok(Table {
            kind: self,
            contents: (self.read)(source, self.table)?,
            declaration: Declaration::default(),
        })
    }
}

impl Table {
    /// `folder` is where relative paths start.
    pub fn declare(&mut self, folder: &Path) -> Result<(), PluginError> {
        self.declaration = Declaration::new(folder);
        (self.kind.declare)(&mut *self.contents, &mut self.declaration)
    }

    pub fn get<P: Plugin>(&self) -> &P::Config {
        let contents: &dyn Any = &*self.contents;
        contents.downcast_ref().expect(OWN_TABLE)
    }

    pub fn differs_from(&self, other: &Self) -> bool {
        !(*self.contents).equals(&*other.contents)
    }
}
