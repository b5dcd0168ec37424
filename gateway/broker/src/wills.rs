//! Publishes wills, and keeps those that the store cannot take until it can.
//!
//! A will has no publisher that could repeat it after a refusal, so the gateway does that.

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use pith_access::Identity;

use crate::{Broker, Dropped, Origin, Publish, Publisher, RateLimiter, Reason, Will};

/// The most that waiting wills may take together. Any more are dropped, and counted.
const WAITING_BYTES: usize = 64 << 20;
/// How much of them goes into one write.
const BATCH_BYTES: usize = 512 << 10;

/// A will whose connection has ended, with the identity that it is published under.
pub(crate) struct DueWill {
    pub will: Box<Will>,
    pub identity: Identity,
}

impl DueWill {
    fn size(&self) -> usize {
        let Will {
            topic,
            payload,
            properties,
            ..
        } = &*self.will;
        size_of::<Self>() + size_of::<Will>() + topic.len() + payload.len() + properties.len()
    }
}

#[derive(Default)]
pub(crate) struct WaitingWills {
    /// Oldest first, with their size together.
    queue: Mutex<(VecDeque<DueWill>, usize)>,
    /// Spares each publish the lock while no will waits.
    has_any: AtomicBool,
}

impl WaitingWills {
    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Ordering::Relaxed)
    }

    fn push(&self, due: DueWill) {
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

    fn take(&self, is_wanted: impl Fn(&DueWill) -> bool) -> Option<DueWill> {
        self.change(|queue, bytes| {
            let due = queue.remove(queue.iter().position(is_wanted)?)?;
            *bytes -= due.size();
            Some(due)
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut VecDeque<DueWill>, &mut usize) -> T) -> T {
        let (queue, bytes) = &mut *self.queue.lock();
        let result = change(queue, bytes);
        self.has_any.store(!queue.is_empty(), Ordering::Relaxed);
        result
    }
}

impl Publisher {
    /// Adds a will to the batch, or leaves it waiting for the store. Any other refusal is final,
    /// and has been reported.
    pub(crate) fn admit_will(&mut self, mut due: DueWill) {
        if !self.broker.policy().still_admits(&due.identity) {
            return;
        }
        let DueWill { will, identity } = &due;
        let publish = Publish {
            qos: will.qos as u8,
            retain: will.retain,
            expiry_s: will.expiry_s,
            properties: &will.properties,
            ..Publish::new(Origin::Client(&identity.client), &will.topic, &will.payload)
        };
        let admitted = self.admit_one(identity, &mut RateLimiter::default(), &publish);
        match admitted.map_err(|refusal| refusal.reason) {
            Ok(_) if will.qos > 0 => self.batch.wills.push(due),
            Err(Reason::Store) => self.broker.wills.push(due),
            // With no room for another retained message, subscribers can still be told.
            Err(Reason::Limit) if mem::take(&mut due.will.retain) => self.admit_will(due),
            Ok(_) | Err(_) => {}
        }
    }

    /// A client that is back and publishes on its waiting will's topic must not be followed by
    /// that will, which would leave "offline" as its last word. So the will goes first, and at
    /// QoS 0 if only that can pass.
    #[cold]
    pub(crate) fn admit_earlier_wills(&mut self, who: &Identity, publish: &Publish<'_>) {
        let is_earlier =
            |due: &DueWill| due.identity.client == who.client && due.will.topic == publish.topic;
        loop {
            let is_writable = self.broker.store.is_writable();
            if !is_writable && publish.qos > 0 {
                return;
            }
            let Some(mut due) = self.broker.wills.take(is_earlier) else {
                return;
            };
            if !is_writable {
                due.will.qos = 0;
            }
            self.admit_will(due);
        }
    }
}

impl Broker {
    /// Publishes the waiting wills in their order, for as long as the store takes writes.
    pub(crate) async fn publish_waiting_wills(self: &Arc<Self>) {
        let mut publisher = self.publisher();
        while self.wills.has_any() && self.store.is_writable() {
            while publisher.bytes() < BATCH_BYTES
                && self.store.is_writable()
                && let Some(due) = self.wills.take(|_| true)
            {
                publisher.admit_will(due);
            }
            if publisher.flush().await.await.is_err() {
                return;
            }
        }
    }
}
