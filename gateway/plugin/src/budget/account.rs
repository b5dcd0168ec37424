//! Counts the memory in use, and decides what still fits.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use tokio::sync::Notify;

use super::shedding::Holders;
use crate::{Limit, Refusal};

/// The most that is set aside for the program, the store's buffers and the engine.
const GATEWAY_BYTES: usize = 128 << 20;
/// What a connection may read or write at a time however short memory is. Its own charge covers it.
const LEAST_BUFFER_BYTES: usize = 512;
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// What memory is held for. Each is a label of `pith_memory_bytes`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Connections,
    /// Sessions, and whatever else is kept for a client or device between its connections.
    Sessions,
    Subscriptions,
    Retained,
    /// Packets, bodies and long messages that are being read.
    Input,
    /// Messages on their way to the store, or in queues.
    Messages,
    /// Deliveries and answers that wait for their peer to read them.
    Output,
}

impl Purpose {
    pub(super) const NAMES: [(Self, &str); 7] = [
        (Self::Connections, "connections"),
        (Self::Sessions, "sessions"),
        (Self::Subscriptions, "subscriptions"),
        (Self::Retained, "retained"),
        (Self::Input, "input"),
        (Self::Messages, "messages"),
        (Self::Output, "output"),
    ];

    /// Whether the memory stays until a client gives it up, so that waiting for it is of no use.
    fn lasts(self) -> bool {
        !matches!(self, Self::Input | Self::Messages | Self::Output)
    }
}

/// A handle on the gateway's one budget. It is cheap to clone.
#[derive(Clone)]
pub struct Budget(pub(super) Arc<Account>);

pub(super) struct Account {
    pub limit: usize,
    /// The part of the limit that is for clients.
    pub capacity: usize,
    used: [AtomicUsize; Purpose::NAMES.len()],
    /// The largest request that has found no room since the last shedding.
    pub wanted: AtomicUsize,
    pub shortage: Notify,
    pub holders: Holders,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Account {
            limit,
            capacity: limit - GATEWAY_BYTES.min(limit / 2),
            used: Default::default(),
            wanted: AtomicUsize::new(0),
            shortage: Notify::new(),
            holders: Holders::default(),
        }))
    }

    /// Counts memory that exists already, or is too little to refuse. It may overdraw the budget.
    pub fn charge(&self, purpose: Purpose, bytes: usize) -> Reservation {
        let mut reservation = Reservation {
            budget: self.clone(),
            purpose,
            bytes: 0,
        };
        reservation.resize(bytes);
        reservation
    }

    /// Reserves memory if there is room now. A refusal has been counted.
    pub fn try_reserve(&self, purpose: Purpose, bytes: usize) -> Result<Reservation, Refusal> {
        let mut reservation = self.charge(purpose, 0);
        reservation.try_resize(bytes).map(|()| reservation)
    }

    /// Waits until there is room for input, messages or output. Smaller requests find room sooner.
    /// A request for more than half the room waits for that half, so that it cannot wait for ever.
    pub fn reserve(
        &self,
        purpose: Purpose,
        bytes: usize,
    ) -> impl Future<Output = Reservation> + Send + use<> {
        let (mut reservation, mut pause) = (self.charge(purpose, 0), FIRST_PAUSE);
        async move {
            while !reservation.grow_to(bytes.min(reservation.budget.traffic_room() / 2)) {
                Limit::MemoryBytes.count((pause == FIRST_PAUSE).into());
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
            reservation.resize(bytes);
            reservation
        }
    }

    /// Whether a holder that has `held` bytes for this purpose may take `more`. The more it holds,
    /// the more it must leave, up to an eighth, so that those who hold least are refused last.
    pub fn has_room(&self, purpose: Purpose, held: usize, more: usize) -> bool {
        let (used, room) = match purpose.lasts() {
            true => (self.used(purpose), self.share_of(purpose)),
            false => (self.traffic(), self.traffic_room()),
        };
        let to_leave = held.saturating_add(more).saturating_mul(16).min(room / 8);
        used.saturating_add(more) <= room - to_leave
    }

    /// Counts a refusal for want of memory, and words it.
    pub fn refuse(&self) -> Refusal {
        Limit::MemoryBytes.refuse(self.0.limit)
    }

    /// What is left for input, messages and output.
    pub fn free(&self) -> usize {
        self.traffic_room().saturating_sub(self.traffic())
    }

    /// How much a connection should read or write at a time: `most`, or less when memory is short.
    pub fn buffer_bytes(&self, most: usize) -> usize {
        (self.free() / 64).max(LEAST_BUFFER_BYTES).min(most)
    }

    pub fn used(&self, purpose: Purpose) -> usize {
        self.0.used[purpose as usize].load(Relaxed)
    }

    /// All that clients make the gateway hold now.
    pub fn total(&self) -> usize {
        self.lasting() + self.traffic()
    }

    fn lasting(&self) -> usize {
        self.sum(true)
    }

    pub(super) fn traffic(&self) -> usize {
        self.sum(false)
    }

    fn sum(&self, lasts: bool) -> usize {
        let purposes = Purpose::NAMES.iter().filter(|it| it.0.lasts() == lasts);
        purposes.map(|it| self.used(it.0)).sum()
    }

    /// A lasting purpose gets four fifths of what the others leave, so that none shuts another out.
    /// That holds even if a start has loaded more for the others than their shares.
    fn share_of(&self, purpose: Purpose) -> usize {
        let (room, all) = (self.lasting_room(), Purpose::NAMES.iter().map(|it| it.0));
        let others = all.filter(|&other| other.lasts() && other != purpose);
        let taken = others.map(|other| self.used(other).min(room / 5 * 4)).sum();
        room.saturating_sub(taken).max(room / 128) / 5 * 4
    }

    fn lasting_room(&self) -> usize {
        self.0.capacity / 4 * 3
    }

    /// Messages keep a quarter, even if a start has loaded more stored state than the budget holds.
    pub(super) fn traffic_room(&self) -> usize {
        self.0.capacity - self.lasting().min(self.lasting_room())
    }

    /// Whether traffic has taken so much that holders are to be shed.
    pub(super) fn is_short(&self) -> bool {
        self.traffic() > self.traffic_room() / 8 * 7
    }
}

/// Some memory that counts against the budget until this is dropped.
#[must_use]
pub struct Reservation {
    budget: Budget,
    purpose: Purpose,
    bytes: usize,
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Like [`Budget::charge`], this always succeeds.
    #[inline]
    pub fn resize(&mut self, bytes: usize) {
        if bytes == self.bytes {
            return;
        }
        let account = &*self.budget.0;
        account.used[self.purpose as usize].fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        if bytes > self.bytes && self.budget.is_short() {
            account.shortage.notify_one();
        }
        self.bytes = bytes;
    }

    /// Grows only if there is room. A refusal changes nothing, and has been counted.
    pub fn try_resize(&mut self, bytes: usize) -> Result<(), Refusal> {
        match self.grow_to(bytes) {
            true => Ok(()),
            false => Err(self.budget.refuse()),
        }
    }

    /// Like [`Self::try_resize`], for one message that may be larger than the budget allows for,
    /// because another broker took it. It fits at any size while others leave half of the room.
    pub fn try_stretch(&mut self, bytes: usize) -> Result<(), Refusal> {
        let others = self.budget.traffic().saturating_sub(self.bytes);
        if others < self.budget.traffic_room() / 2 {
            self.resize(bytes);
        }
        self.try_resize(bytes)
    }

    fn grow_to(&mut self, bytes: usize) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        let fits = more == 0 || self.budget.has_room(self.purpose, self.bytes, more);
        if fits {
            self.resize(bytes);
        } else if !self.purpose.lasts() {
            self.budget.0.wanted.fetch_max(more, Relaxed);
            self.budget.0.shortage.notify_one();
        }
        fits
    }

    /// Moves some of the bytes to a reservation of their own.
    pub fn split_off(&mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self {
            budget: self.budget.clone(),
            purpose: self.purpose,
            bytes,
        }
    }

    /// Ties the reservation to some bytes. It ends when their last clone or slice is dropped, so
    /// they are counted once however many hold them.
    pub fn attach(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        struct Charged<T> {
            bytes: T,
            _reservation: Reservation,
        }
        impl<T: AsRef<[u8]>> AsRef<[u8]> for Charged<T> {
            fn as_ref(&self) -> &[u8] {
                self.bytes.as_ref()
            }
        }
        Bytes::from_owner(Charged {
            bytes,
            _reservation: self,
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

impl std::fmt::Debug for Reservation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} B for {:?}", self.bytes, self.purpose)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// Takes reservations of this size until one is refused.
    fn fill(budget: &Budget, purpose: Purpose, bytes: usize) -> Vec<Reservation> {
        std::iter::from_fn(|| budget.try_reserve(purpose, bytes).ok()).collect()
    }

    #[test]
    fn shared_bytes_count_once_and_until_their_last_slice_is_gone() {
        let budget = Budget::new(64 * MIB);
        let bytes = budget.charge(Purpose::Messages, 100).attach(vec![7; 100]);
        let slices = [bytes.slice(..10), bytes.slice(90..)];
        drop(bytes);
        assert_eq!(budget.total(), 100);
        drop(slices);
        assert_eq!(budget.total(), 0);
    }

    #[test]
    fn large_holders_leave_room_for_small_ones() {
        for purpose in [Purpose::Input, Purpose::Subscriptions] {
            let budget = Budget::new(64 * MIB);
            let _large = fill(&budget, purpose, MIB);
            assert!(fill(&budget, purpose, 1024).len() > 2000, "{purpose:?}");
        }
    }

    #[test]
    fn no_purpose_shuts_another_out_and_the_sum_stays_within_the_limit() {
        let budget = Budget::new(256 * MIB);
        let held = Purpose::NAMES[..5]
            .iter()
            .map(|it| fill(&budget, it.0, 1024));
        let held = Vec::from_iter(held);
        assert!(held.iter().all(|held| held.len() > 100));
        assert!(budget.total() <= 128 * MIB);
    }

    #[tokio::test]
    async fn a_request_beyond_the_whole_budget_waits_until_others_have_left() {
        let budget = Budget::new(64 * MIB);
        let others = fill(&budget, Purpose::Input, MIB);
        let mut request = Box::pin(budget.reserve(Purpose::Input, 100 * MIB));
        let at_once = tokio::time::timeout(Duration::ZERO, &mut request).await;
        assert!(at_once.is_err());
        drop(others);
        assert_eq!(request.await.bytes(), 100 * MIB);
    }
}
