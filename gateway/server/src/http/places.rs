//! Bounds the HTTP port's connections, in such a way that health and metrics always find room.
//!
//! A new connection waits for its first request in one of the ordinary places. If those are taken,
//! or descriptors or memory are short, it gets a spare place, which it must soon give up to the
//! next. With its first request it moves to a serving place. A connection that gets none is still
//! answered once, but only about health and metrics.

use std::{future::pending, sync::Arc, time::Duration};

use parking_lot::Mutex;
use pith_plugin::{Budget, Purpose, Refusal, Reservation, Shortage};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, sleep_until},
};

/// A request's head must fit in this, and no more of a body is read or written at a time.
pub const BUFFER_BYTES: usize = 64 << 10;
const CONNECTION_BYTES: usize = BUFFER_BYTES + (8 << 10);
const SERVING: usize = 1024;
/// There is one ordinary place for so much of the budget, so that silent connections take little
/// of it.
const BUDGET_FOR_A_PLACE: usize = 1 << 20;
/// So many are served however full the budget is, so that an administrator can still act.
const ALWAYS_SERVING: usize = 8;
const SPARE: usize = 32;
/// How long a connection is sure of a spare place: for its request, and then for its answer.
const TIME_TO_ASK: Duration = Duration::from_millis(100);
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);

pub struct Places {
    budget: Budget,
    ordinary: Arc<Semaphore>,
    spare: Arc<Semaphore>,
    serving: Arc<Semaphore>,
    is_spare_wanted: watch::Sender<bool>,
}

/// One connection's place, which dropping it gives back.
pub struct Place {
    places: Arc<Places>,
    /// Whether the connection's descriptor is one of those that are kept back from clients.
    is_kept_back: bool,
    held: Mutex<Held>,
}

struct Held {
    standing: Standing,
    _permit: OwnedSemaphorePermit,
    _memory: Reservation,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Ordinary,
    Spare { until: Instant },
    Serving,
}

impl Places {
    pub fn new(budget: Budget, memory_bytes: usize) -> Arc<Self> {
        let places = |count| Arc::new(Semaphore::new(count));
        Arc::new(Self {
            budget,
            ordinary: places(SERVING.min(memory_bytes / BUDGET_FOR_A_PLACE)),
            spare: places(SPARE),
            serving: places(SERVING),
            is_spare_wanted: watch::Sender::new(false),
        })
    }

    /// Waits only while every spare place is held by a connection that has just come.
    pub async fn enter(self: &Arc<Self>, is_kept_back: bool) -> Arc<Place> {
        let ordinary = (!is_kept_back && self.has_memory()).then(|| self.ordinary.clone());
        let (standing, _permit) = match ordinary.and_then(|it| it.try_acquire_owned().ok()) {
            Some(permit) => (Standing::Ordinary, permit),
            None => {
                self.is_spare_wanted
                    .send_replace(self.spare.available_permits() == 0);
                let permit = self.spare.clone().acquire_owned().await;
                self.is_spare_wanted.send_replace(false);
                let until = Instant::now() + TIME_TO_ASK;
                (Standing::Spare { until }, permit.expect("never closed"))
            }
        };
        let held = Held {
            standing,
            _permit,
            _memory: self.budget.charge(Purpose::Connections, CONNECTION_BYTES),
        };
        Arc::new(Place {
            places: self.clone(),
            is_kept_back,
            held: Mutex::new(held),
        })
    }

    fn serves_few(&self) -> bool {
        SERVING - self.serving.available_permits() < ALWAYS_SERVING
    }

    /// An HTTP connection asks as a large holder would, so that it leaves room for devices.
    fn has_memory(&self) -> bool {
        let all = self.budget.used(Purpose::Connections);
        (self.budget).has_room(Purpose::Connections, all, CONNECTION_BYTES)
    }
}

impl Place {
    /// Takes a serving place, unless the connection has one. The error words and counts the
    /// refusal, for a request that needs the place.
    pub fn serve(&self) -> Result<(), impl FnOnce() -> Refusal> {
        let (mut held, places) = (self.held.lock(), &self.places);
        let shortage = match held.standing {
            Standing::Serving => return Ok(()),
            _ if self.is_kept_back => Some(Shortage::OpenFiles),
            Standing::Spare { .. } if !places.has_memory() && !places.serves_few() => None,
            _ => match places.serving.clone().try_acquire_owned() {
                Ok(permit) => {
                    (held.standing, held._permit) = (Standing::Serving, permit);
                    return Ok(());
                }
                Err(_) => Some(Shortage::HttpConnections),
            },
        };
        if let Standing::Spare { until } = &mut held.standing {
            *until = Instant::now() + TIME_TO_ANSWER;
        }
        Err(move || shortage.map_or_else(|| places.budget.refuse(), Shortage::refuse))
    }

    /// Resolves once the connection must end, because a new one needs its spare place.
    pub async fn lost(&self) {
        let mut is_wanted = self.places.is_spare_wanted.subscribe();
        let standing = || self.held.lock().standing;
        while let before @ Standing::Spare { until } = standing() {
            sleep_until(until).await;
            is_wanted.wait_for(|&is_wanted| is_wanted).await.ok();
            if standing() == before {
                return match self.is_kept_back {
                    true => Shortage::OpenFiles.count(1),
                    false => Shortage::HttpConnections.count(1),
                };
            }
        }
        pending().await
    }
}
