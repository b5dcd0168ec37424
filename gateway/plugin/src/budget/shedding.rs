//! Makes room when memory is short, by shedding those who hold most.

use std::{
    cmp::Reverse,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use foldhash::HashMap;
use metrics::{describe_gauge, gauge};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::account::{Budget, Purpose};
use crate::{Limit, off_thread};

/// The pause after a shedding, in which the holders that were shed give their memory back.
const PAUSE: Duration = Duration::from_millis(20);
const REPORT_EVERY: Duration = Duration::from_secs(1);

/// Holds input, messages or output for one client, and can give them up.
pub trait Holder: Send + Sync {
    /// The bytes that [`Self::shed`] would let go of.
    fn held(&self) -> usize;

    /// Lets go of them, now or soon.
    fn shed(&self);
}

/// Keyed by the holder's address.
#[derive(Default)]
pub(super) struct Holders(Mutex<HashMap<usize, Weak<dyn Holder>>>);

/// Keeps a holder known to the budget. A holder has at most one at a time.
#[must_use]
pub struct Registration {
    budget: Budget,
    key: usize,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.budget.0.holders.0.lock().remove(&self.key);
    }
}

impl Budget {
    pub fn register(&self, holder: &Arc<impl Holder + 'static>) -> Registration {
        let (key, holder) = (Arc::as_ptr(holder).addr(), Arc::downgrade(holder));
        self.0.holders.0.lock().insert(key, holder);
        Registration {
            budget: self.clone(),
            key,
        }
    }

    /// Sheds holders whenever memory is short, and keeps the metrics current. The broker runs it.
    pub async fn keep(self) {
        describe_gauge!(
            "pith_memory_bytes",
            "The use of the memory budget, by purpose; `gateway` is set aside for the program and the store"
        );
        describe_gauge!(
            "pith_memory_limit_bytes",
            "The value of limits.memory_bytes"
        );
        gauge!("pith_memory_limit_bytes").set(self.0.limit as f64);
        let gauge = |purpose: &'static str| gauge!("pith_memory_bytes", "purpose" => purpose);
        gauge("gateway").set((self.0.limit - self.0.capacity) as f64);
        let gauges = Purpose::NAMES.map(|(purpose, name)| (purpose, gauge(name)));
        loop {
            for (purpose, gauge) in &gauges {
                gauge.set(self.used(*purpose) as f64);
            }
            if !self.is_short() {
                let _ = timeout(REPORT_EVERY, self.0.shortage.notified()).await;
            }
            let wanted = self.0.wanted.swap(0, Relaxed);
            if wanted > 0 || self.is_short() {
                off_thread(|| self.shed(wanted));
                sleep(PAUSE).await;
            }
        }
    }

    /// Sheds until a quarter of the room would be free, and there would be room for `wanted`.
    fn shed(&self, wanted: usize) {
        let room = self.traffic_room();
        let to_free = (room / 4).max(room / 8 + wanted.min(room / 2));
        let mut excess = (self.traffic() + to_free).saturating_sub(room);
        let all = Vec::from_iter(self.0.holders.0.lock().values().filter_map(Weak::upgrade));
        let holders = all.iter().map(|holder| (holder.held(), holder));
        let mut holders = Vec::from_iter(holders.filter(|&(held, _)| held > 0));
        holders.sort_unstable_by_key(|&(held, _)| Reverse(held));
        // All those below this hold too little together to be the cause of the shortage.
        let least = room / 8 / holders.len().max(1);
        for (held, holder) in holders {
            if excess == 0 || held < least {
                break;
            }
            holder.shed();
            Limit::MemoryBytes.count(1);
            excess = excess.saturating_sub(held);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reservation;

    struct Queue(Mutex<Reservation>);

    impl Holder for Queue {
        fn held(&self) -> usize {
            self.0.lock().bytes()
        }

        fn shed(&self) {
            self.0.lock().resize(0);
        }
    }

    /// What queues of these sizes in MiB keep, when the room is 32 MiB and `other` MiB are taken.
    fn after_shedding<const N: usize>(sizes: [usize; N], other: usize) -> [usize; N] {
        let budget = Budget::new(64 << 20);
        let charge = |size: usize| budget.charge(Purpose::Messages, size << 20);
        let queues = sizes.map(|size| Arc::new(Queue(charge(size).into())));
        let _registered = queues.each_ref().map(|queue| budget.register(queue));
        let _other = charge(other);
        budget.shed(0);
        queues.map(|queue| queue.held() >> 20)
    }

    #[test]
    fn the_largest_holders_are_shed_and_no_more_of_them_than_needed() {
        assert_eq!(after_shedding([4, 6, 5, 7, 4, 5], 0), [4, 6, 5, 0, 4, 5]);
        assert_eq!(after_shedding([4, 6, 5, 7, 4, 5], 4), [4, 0, 5, 0, 4, 5]);
    }

    #[test]
    fn small_holders_do_not_pay_for_a_shortage_that_they_cannot_end() {
        assert_eq!(after_shedding([1, 1], 40), [1, 1]);
    }
}
