//! Tells the `sender` that a device has work, and keeps it to one task for each device.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use pith_access::DeviceId;
use tokio::sync::{Notify, mpsc};

/// What one device's task waits on.
#[derive(Default)]
pub struct Wakeup {
    pub signal: Notify,
    /// A command may wait in the device's compact session.
    has_mail: AtomicBool,
    is_woken: AtomicBool,
}

impl Wakeup {
    /// Starts a round of work, and says whether it must look for mail.
    pub fn begin(&self) -> bool {
        self.is_woken.store(false, Ordering::SeqCst);
        self.has_mail.swap(false, Ordering::SeqCst)
    }
}

pub type Started = mpsc::UnboundedReceiver<(DeviceId, Arc<Wakeup>)>;

pub struct Wakeups {
    running: Mutex<HashMap<DeviceId, Arc<Wakeup>>>,
    /// It holds at most one entry for each device.
    start: mpsc::UnboundedSender<(DeviceId, Arc<Wakeup>)>,
}

impl Wakeups {
    /// Also gives the devices that need a task.
    pub fn new() -> (Self, Started) {
        let (start, started) = mpsc::unbounded_channel();
        let running = Mutex::default();
        (Self { running, start }, started)
    }

    pub fn wake(&self, id: &DeviceId, has_mail: bool) {
        let mut running = self.running.lock();
        let entry = running.entry(id.clone());
        let is_new = matches!(entry, Entry::Vacant(_));
        let wakeup = entry.or_default();
        wakeup.has_mail.fetch_or(has_mail, Ordering::SeqCst);
        wakeup.is_woken.store(true, Ordering::SeqCst);
        match is_new {
            true => drop(self.start.send((id.clone(), wakeup.clone()))),
            false => wakeup.signal.notify_one(),
        }
    }

    /// Whether a task may end, which it may not if it was woken during its last round.
    pub fn retire(&self, id: &DeviceId, wakeup: &Wakeup) -> bool {
        let mut running = self.running.lock();
        !wakeup.is_woken.load(Ordering::SeqCst) && running.remove(id).is_some()
    }
}
