//! Takes the events of a back end that publishes them over MQTT.
//!
//! It reads them from the log as an output does, so an event that the gateway has accepted is
//! acted on even after a crash, and by one gateway of a cluster.

use std::{collections::HashSet, sync::Arc};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use pith_plugin::{Consumer, Offset, PluginError, Reason, Record, Refusal, Reject};

use crate::{
    event::Event,
    intake,
    shared::{DEVICES_AT_ONCE, Shared, by_device},
};

/// A limit that holds for this many attempts, or about a minute, may hold for good. The event is
/// then passed over, so that it does not hold up all others.
const MOST_ATTEMPTS: u32 = 10;

pub struct Subscriber {
    shared: Arc<Shared>,
    /// The back end's place in the list.
    backend: usize,
    /// What is finished of a batch that has to be repeated.
    done: Mutex<HashSet<Offset>>,
    attempts: u32,
}

impl Subscriber {
    pub fn new(shared: Arc<Shared>, backend: usize) -> Self {
        Self {
            shared,
            backend,
            done: Mutex::default(),
            attempts: 0,
        }
    }

    fn read(&self, record: &Record) -> Option<Event> {
        let backend = &self.shared.backends[self.backend];
        // Two back ends may share their topics, and only the label says whose an event is.
        if *record.extras.label != *backend.name || self.done.lock().contains(&record.offset) {
            return None;
        }
        let event = backend.system.read(&record.topic, &record.payload);
        event.unwrap_or_else(|why| {
            let about = Reject {
                client: Some(&backend.name),
                topic: Some(&record.topic),
                ..Reject::default()
            };
            (self.shared.context).reject(&Refusal::new(Reason::Malformed, why), about);
            self.done.lock().insert(record.offset);
            None
        })
    }

    /// Takes one device's events in their order.
    async fn take(&self, events: Vec<(Offset, Event)>) -> Result<(), Refusal> {
        let backend = &self.shared.backends[self.backend];
        for (offset, event) in events {
            match intake::take(&self.shared, backend, &event).await {
                Err(refusal)
                    if refusal.reason == Reason::Limit && self.attempts >= MOST_ATTEMPTS =>
                {
                    backend.count_uplink("rejected", 1);
                }
                taken => taken?,
            }
            self.done.lock().insert(offset);
        }
        Ok(())
    }
}

impl Consumer for Subscriber {
    async fn write(&mut self, batch: &[Record]) -> Result<(), PluginError> {
        self.attempts += 1;
        let events = batch.iter().filter_map(|record| {
            let event = self.read(record)?;
            Some((event.id.clone(), (record.offset, event)))
        });
        let devices = by_device(events).into_iter();
        let work: Vec<_> = devices.map(|(_, events)| self.take(events)).collect();
        let outcomes = stream::iter(work).buffer_unordered(DEVICES_AT_ONCE);
        // Every device's work is finished first, since one that is cut short would lose its lock
        // before its write is stored.
        (outcomes.collect::<Vec<_>>().await.into_iter()).collect::<Result<(), _>>()?;
        self.attempts = 0;
        self.done.lock().clear();
        Ok(())
    }
}
