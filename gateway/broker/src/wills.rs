//! The wills that wait until the store can take them.
//!
//! A will has no publisher that could repeat it after a refusal, so the gateway keeps it here, and
//! `ingest` publishes it later.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use pith_access::Identity;
use pith_plugin::{Budget, Dropped, Purpose, Reservation, Will};

/// The most that waiting wills may take together. Any more are dropped, and counted.
const WAITING_BYTES: usize = 64 << 20;

/// A will whose connection has ended, with the identity that it is published under.
pub(crate) struct DueWill {
    pub will: Box<Will>,
    pub identity: Identity,
}

impl DueWill {
    fn size(&self) -> usize {
        let will = &*self.will;
        let parts = will.topic.len() + will.payload.len() + will.properties.len();
        size_of::<Self>() + size_of::<Will>() + parts
    }
}

pub(crate) struct WaitingWills {
    /// Oldest first, with their size together.
    queue: Mutex<(VecDeque<DueWill>, Reservation)>,
    /// Spares each publish the lock while no will waits.
    has_any: AtomicBool,
}

impl WaitingWills {
    pub fn new(budget: &Budget) -> Self {
        Self {
            queue: Mutex::new((VecDeque::new(), budget.charge(Purpose::Sessions, 0))),
            has_any: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Ordering::Relaxed)
    }

    pub fn push(&self, due: DueWill) {
        self.change(|queue, bytes| match *bytes + due.size() {
            total @ ..=WAITING_BYTES => {
                *bytes = total;
                queue.push_back(due);
            }
            _ => Dropped::Store.count(1),
        });
    }

    /// Takes back the wills of a batch that the store refused, ahead of all later ones.
    pub fn put_back(&self, wills: Vec<DueWill>) {
        self.change(|queue, bytes| {
            for due in wills.into_iter().rev() {
                *bytes += due.size();
                queue.push_front(due);
            }
        });
    }

    pub fn take(&self, is_wanted: impl Fn(&DueWill) -> bool) -> Option<DueWill> {
        self.change(|queue, bytes| {
            let due = queue.remove(queue.iter().position(is_wanted)?)?;
            *bytes -= due.size();
            Some(due)
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut VecDeque<DueWill>, &mut usize) -> T) -> T {
        let (queue, memory) = &mut *self.queue.lock();
        let mut bytes = memory.bytes();
        let result = change(queue, &mut bytes);
        // Each will had its room as part of a session, and new sessions are refused in its place.
        memory.resize(bytes);
        self.has_any.store(!queue.is_empty(), Ordering::Relaxed);
        result
    }
}
