//! Follows the cluster's store, and matches each new record against this gateway's routes.
//!
//! The result is the batch that a single gateway would have made at admission, so everything from
//! the dispatcher on is the same.

use std::sync::Arc;

use pith_model::Reading;
use pith_store::{Record, Step};
use tokio::sync::{Mutex, mpsc};

use super::{
    logged::{Logged, learn_schemas, named_members},
    store::ClusterStore,
};
use crate::{
    log::Batch,
    message::{Message, messages_of},
    parts::Parts,
    routes::{Matched, Subscriber},
};

pub(super) async fn follow(
    parts: Arc<Parts>,
    cluster: ClusterStore,
    following: Arc<Mutex<()>>,
    mut steps: mpsc::Receiver<Step>,
) {
    let (mut reading, mut matched) = (Reading::default(), Matched::default());
    let engine = &parts.dispatcher.engine;
    'steps: while let Some(step) = steps.recv().await {
        while learn_schemas(&parts, &*cluster, &step.records)
            .await
            .is_err()
        {}
        let _following = following.lock().await;
        for record in &step.records {
            let room = engine.reserve_segment().await;
            let mut recipients = recipients(&parts, record).into_iter();
            let table = parts.routes.read();
            // The end moves under the table's lock, so that a new route begins exactly at the end.
            if !cluster.advance(step.epoch, record.offset + u64::from(record.count)) {
                engine.cancel(room);
                continue 'steps;
            }
            let mut batch = Batch::default();
            for (offset, (head, message)) in (record.offset..).zip(messages_of(&record.bytes)) {
                let mut logged = Logged::new(message, &table.rules, &mut reading);
                logged.matches(&table, true, &mut matched);
                table.note_passed(&matched, offset);
                for session in recipients.next().unwrap_or_default() {
                    session.personal_routes(message.topic, &mut matched);
                    parts.announcements.note_fetch(&message);
                }
                matched.routes.extend(named_members(head));
                matched.durable_routes.clear();
                logged.finish(matched.needs_offset || !matched.watches.is_empty());
                batch.push(&logged.message, &matched);
                batch.render(&table.rules, &logged.message, logged.fields, &matched);
            }
            drop(table);
            parts.watches.wake(&batch.durable_matches);
            parts.announcements.hand_out_bodies(record);
            batch.dispatch(&parts, &batch.record, Some(record.offset), room, false);
        }
        let _table = parts.routes.read();
        cluster.advance(step.epoch, step.next);
    }
}

/// For each message of a directed run, its sessions at this gateway. They are found before the run
/// is matched, because the registry's lock comes before the table's.
fn recipients(parts: &Parts, record: &Record) -> Vec<Vec<Arc<dyn Subscriber>>> {
    let messages = messages_of(&record.bytes).map(|(_, message)| message);
    let directed = messages.take_while(|message| message.notes().is_directed);
    let sessions = |it: Message<'_>| {
        it.recipient()
            .map_or_else(Vec::new, |key| parts.directory.recipients(&key))
    };
    directed.map(sessions).collect()
}
