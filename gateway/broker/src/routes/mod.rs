//! Matching: which subscriptions a message is for.
//!
//! The `table` has one route for each distinct filter. Sessions and watches bind to routes, and the
//! log has the table match each message. Every client needs the table's lock, so `undecided` keeps
//! costly work out of it. The rules in force have a lock of their own.

mod conditions;
mod members;
pub(crate) mod pace;
mod route;
mod subscriber;
mod table;
mod undecided;
pub(crate) mod watches;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use metrics::Gauge;
use parking_lot::{RwLock, RwLockReadGuard, RwLockUpgradableReadGuard, RwLockWriteGuard};
use pith_access::{Identity, Policy};
use pith_filter::{Filter, Selector};
use pith_model::Catalog;
use pith_plugin::{Budget, Limits, Refusal, off_thread, off_thread_if};

pub(crate) use self::{
    members::ShareMember,
    route::*,
    subscriber::*,
    table::{Member, Table},
    undecided::*,
    watches::Watches,
};
use crate::rules::Rules;

pub(crate) type TableGuard<'a> = RwLockReadGuard<'a, Table>;

pub(crate) struct Routes {
    table: RwLock<Table>,
    /// Nothing else is locked while this is.
    rules: RwLock<Arc<Rules>>,
    /// Counts the changes of the rules.
    rules_version: AtomicU64,
    limits: Limits,
}

/// A publisher's copy of the rules, which spares each message of a batch their lock.
#[derive(Default)]
pub(crate) struct CachedRules(Option<(u64, Arc<Rules>)>);

impl CachedRules {
    #[inline]
    pub fn current(&mut self, routes: &Routes) -> &Rules {
        let version = routes.rules_version.load(Ordering::Acquire);
        self.0.take_if(|cached| cached.0 != version);
        &self.0.get_or_insert_with(|| (version, routes.rules())).1
    }
}

/// Gives up the table's lock and the thread for the time of some work, if that `is_long`.
#[inline]
pub(crate) fn unlocked_if<T>(
    is_long: bool,
    table: &mut TableGuard<'_>,
    work: impl FnOnce() -> T,
) -> T {
    match is_long {
        true => RwLockReadGuard::unlocked(table, || off_thread(work)),
        false => work(),
    }
}

impl Routes {
    pub fn new(rules: Rules, limits: Limits, budget: &Budget, gauge: Gauge) -> Self {
        Self {
            table: Table::new(budget, gauge).into(),
            rules: Arc::new(rules).into(),
            rules_version: 0.into(),
            limits,
        }
    }

    #[inline]
    pub fn read(&self) -> TableGuard<'_> {
        self.table.read()
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Table> {
        self.table.write()
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.read().clone()
    }

    /// Replaces the rules by a changed copy.
    pub fn change_rules<T>(&self, change: impl FnOnce(&mut Rules) -> T) -> T {
        // This keeps other changes out, and lets readers in until the new rules are ready.
        let current = self.rules.upgradable_read();
        let mut rules = Rules::clone(&current);
        let outcome = change(&mut rules);
        *RwLockUpgradableReadGuard::upgrade(current) = Arc::new(rules);
        self.rules_version.fetch_add(1, Ordering::Release);
        outcome
    }

    /// Takes the lock anew for each binding, so that messages are matched in between.
    pub fn unbind_all(&self, bindings: Vec<Binding>) {
        off_thread_if(!bindings.is_empty(), || {
            for binding in bindings {
                let mut table = self.write();
                table.unbind(&binding);
                RwLockWriteGuard::unlock_fair(table);
            }
        });
    }
}

impl pith_plugin::Rules for Routes {
    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn policy(&self) -> Arc<Policy> {
        self.rules.read().policy.clone()
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.rules.read().catalog.clone()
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
