//! Matching: which subscriptions a message is for.
//!
//! The `table` has one route for each distinct filter. Sessions and watches bind to routes, and the
//! log has the table match each message. The rules in force share the table's lock, so that
//! admitting and matching a message take one lock together.

mod members;
pub(crate) mod pace;
mod route;
mod subscriber;
mod table;
pub(crate) mod watches;

use std::sync::Arc;

use metrics::Gauge;
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use pith_access::{Identity, Policy};
use pith_filter::{Filter, Selector};
use pith_model::Catalog;
use pith_plugin::{Limits, Refusal};

pub(crate) use self::{
    members::ShareMember,
    route::*,
    subscriber::*,
    table::{Member, Table},
    watches::Watches,
};
use crate::rules::Rules;

pub(crate) struct Routes {
    table: RwLock<Table>,
    limits: Limits,
}

impl Routes {
    pub fn new(rules: Rules, limits: Limits, gauge: Gauge) -> Self {
        Self {
            table: Table::new(rules, gauge).into(),
            limits,
        }
    }

    #[inline]
    pub fn read(&self) -> RwLockReadGuard<'_, Table> {
        self.table.read()
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Table> {
        self.table.write()
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.read().rules.clone()
    }
}

impl pith_plugin::Rules for Routes {
    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn policy(&self) -> Arc<Policy> {
        self.read().rules.policy.clone()
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.read().rules.catalog.clone()
    }

    fn select(
        &self,
        who: &Identity,
        subscription: &str,
        expression: Option<&str>,
    ) -> Result<(Selector, Filter), Refusal> {
        self.rules().select(who, subscription, expression)
    }
}
