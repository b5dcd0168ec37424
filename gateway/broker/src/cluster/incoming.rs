//! Matches what the cluster's log holds against this gateway's rows, live or when read back.
//!
//! The result is the record that a single gateway would have logged, so that all from the engine
//! on is the same.

use std::sync::Arc;

use pith_filter::{Index, Matcher, Subject};
use pith_model::{MessageType, Reading};
use pith_store::{Cluster, Offset, Page, Record, RowId, Space, Step, StoreError};
use tokio::sync::mpsc;

use super::arrival;
use crate::{
    Broker,
    broker::Rules,
    entry::{self, Entry},
    extras::Notes,
    history,
    log::Sought,
    message::{Head, Message, messages_of},
    publisher::Batch,
    route,
    session::Shared,
    table::{Holder, Matched, Table},
};

/// A message as its publisher's gateway logged it.
pub(super) struct Logged<'a> {
    message: Message<'a>,
    notes: Notes,
    decoded: Option<(&'a MessageType, &'a Reading)>,
}

impl<'a> Logged<'a> {
    pub fn new(message: Message<'a>, rules: &'a Rules, reading: &'a mut Reading) -> Self {
        let kind = rules.schemas.decode(&message, reading);
        Self {
            message,
            notes: message.notes(),
            decoded: kind.map(|kind| (kind, &*reading)),
        }
    }

    /// `None` for a message that no filter is to match.
    fn subject(&self) -> Option<Subject<'a>> {
        let is_public = !self.notes.is_directed && self.notes.body_of.is_none();
        // An announcement's payload is only its publisher's tag.
        let payload = if self.is_announcement() {
            &[]
        } else {
            self.message.payload
        };
        is_public.then(|| {
            route::subject(
                &Message {
                    payload,
                    ..self.message
                },
                self.decoded,
            )
        })
    }

    /// As [`Self::subject`], for a filter that is to remember the message.
    pub fn live_subject(&self) -> Option<Subject<'a>> {
        let mut subject = self.subject()?;
        if !self.is_announcement() && !self.notes.is_retraction {
            subject.arrived_at(arrival::steady_ms(&self.message));
        }
        Some(subject)
    }

    fn is_announcement(&self) -> bool {
        self.notes.announced_bytes.is_some()
    }

    /// A retraction has its payload only to be matched by.
    fn finish(&mut self, is_pulled_or_watched: bool) {
        self.message.is_kept |= is_pulled_or_watched;
        if self.notes.is_retraction {
            (self.message.payload, self.message.schema, self.decoded) = (&[], None, None);
        }
    }
}

/// The seats that its publisher's gateway chose. A migrated record names other rows too.
fn seats(head: Head<'_>) -> impl Iterator<Item = RowId> {
    head.rows.filter(|&row| !history::is_watch(row))
}

impl Table {
    fn match_logged(
        &self,
        broker: &Broker,
        logged: &Logged<'_>,
        is_live: bool,
        into: &mut Matched,
    ) {
        let subject = match is_live {
            true => logged.live_subject(),
            false => logged.subject(),
        };
        let Some(subject) = subject else {
            return self.start_matching(into);
        };
        self.matches(
            broker,
            &logged.message,
            &subject,
            logged.is_announcement(),
            into,
        );
    }
}

impl Broker {
    pub(super) async fn follow(self: Arc<Self>, mut steps: mpsc::Receiver<Step>) {
        let (mut reading, mut matched) = (Reading::default(), Matched::default());
        let following = self.table.read().following.clone();
        'steps: while let (Some(step), Some(cluster)) = (steps.recv().await, self.cluster()) {
            while self.learn_schemas(cluster, &step.records).await.is_err() {}
            let _following = following.lock().await;
            for record in &step.records {
                let room = self.engine.reserve_segment().await;
                let recipients = self.recipients(record);
                let table = self.table.read();
                // Under the table's lock, so that a new row begins exactly at the end.
                if !cluster.advance(step.epoch, record.offset + u64::from(record.count)) {
                    self.engine.cancel(room);
                    continue 'steps;
                }
                let batch = self.match_live(&table, record, recipients, &mut reading, &mut matched);
                drop(table);
                self.watches.wake(&batch.durable_matches);
                self.hand_out_bodies(record);
                if batch.has_subscribers {
                    let entry = entry::pack(Some(record.offset), &batch.record, &batch.renderings);
                    self.engine.send(room, entry);
                } else {
                    self.engine.cancel(room);
                }
            }
            let _table = self.table.read();
            cluster.advance(step.epoch, step.next);
        }
    }

    fn match_live(
        &self,
        table: &Table,
        record: &Record,
        recipients: Vec<Vec<Arc<Shared>>>,
        reading: &mut Reading,
        matched: &mut Matched,
    ) -> Batch {
        let (mut batch, mut recipients) = (Batch::default(), recipients.into_iter());
        for (offset, (head, message)) in (record.offset..).zip(messages_of(&record.bytes)) {
            let mut logged = Logged::new(message, &table.rules, reading);
            table.match_logged(self, &logged, true, matched);
            table.note_passed(matched, offset);
            for session in recipients.next().unwrap_or_default() {
                session.personal_rows(message.topic, matched);
                self.announcements.note_fetch(&message);
            }
            matched.rows.extend(seats(head));
            matched.durable_rows.clear();
            logged.finish(matched.needs_offset || !matched.watches.is_empty());
            batch.push(&logged.message, matched);
            batch.render(&table.rules, &logged.message, logged.decoded, matched);
        }
        batch
    }

    /// For each message of a directed run, its sessions that are here. The registry's lock
    /// comes before the table's.
    fn recipients(&self, record: &Record) -> Vec<Vec<Arc<Shared>>> {
        let messages = messages_of(&record.bytes).map(|(_, message)| message);
        let directed = messages.take_while(|message| message.notes().is_directed);
        directed
            .map(|it| {
                it.recipient()
                    .map_or_else(Vec::new, |key| self.registry.recipients(&key))
            })
            .collect()
    }

    fn hand_out_bodies(&self, record: &Record) {
        if !self.announcements.is_waiting() {
            return;
        }
        for (index, (_, message)) in (0..).zip(messages_of(&record.bytes)) {
            if let Some(announced_at) = message.notes().body_of {
                let body = Entry::from_log(record.clone(), &mut Vec::new()).extract([index]);
                self.announcements.fulfil(self, announced_at, body);
            }
        }
    }

    /// A definition is stored before its first message, but the mirror may be behind.
    pub(super) async fn learn_schemas(
        &self,
        cluster: &dyn Cluster,
        records: &[Record],
    ) -> Result<(), StoreError> {
        let rules = self.rules();
        let is_unknown = |(_, message): (_, Message<'_>)| {
            message.schema.is_some() && rules.schemas.of(&message).is_none()
        };
        if (records.iter()).any(|record| messages_of(&record.bytes).any(is_unknown)) {
            cluster.refresh(Space::Schemas).await?;
        }
        Ok(())
    }

    /// The rows here that a stored message is for.
    pub(crate) fn rows_for(&self, stored: &[u8]) -> Vec<RowId> {
        let Some((head, message)) = messages_of(stored).next() else {
            return Vec::new();
        };
        let (table, mut reading, mut matched) =
            (self.table.read(), Reading::default(), Matched::default());
        let logged = Logged::new(message, &table.rules, &mut reading);
        table.match_logged(self, &logged, false, &mut matched);
        matched.rows.into_iter().chain(seats(head)).collect()
    }

    pub(crate) async fn read_cluster(
        &self,
        cluster: &dyn Cluster,
        from: Offset,
        sought: Sought,
        max_bytes: usize,
    ) -> Result<Page, StoreError> {
        let filters = match &sought.rows {
            Some(rows) => rows
                .iter()
                .map(|(_, key, ..)| key.topic_filter.clone())
                .collect(),
            None => vec!["#".into()],
        };
        let mut page = cluster.read_topics(from, filters, max_bytes).await?;
        self.learn_schemas(cluster, &page.records).await?;
        let mut passed = Vec::new();
        for (slot, (_, _, filter, pace)) in (0..).zip(sought.rows.iter().flatten()) {
            if let Some(pace) = pace {
                let span = from..page.next;
                let offsets = self.paced_offsets(cluster, (pace, filter), &page.records, span);
                passed.extend(offsets.await?.into_iter().map(|offset| (offset, slot)));
            }
        }
        passed.sort_unstable();
        self.match_again(&mut page.records, sought, &passed);
        Ok(page)
    }

    /// `passed` has, in order, each offset that a row with `changed` or `every` let through, and
    /// that row's place among those that are sought.
    fn match_again(&self, records: &mut [Record], sought: Sought, passed: &[(Offset, u32)]) {
        let (rows, rules) = (sought.rows.unwrap_or_default(), self.rules());
        let mut index = Index::default();
        for (slot, (_, key, filter, pace)) in (0..).zip(&rows) {
            if key.share.is_none() && pace.is_none() {
                index.insert(slot, filter.clone());
            }
        }
        let (mut reading, mut slots, mut named) = (Reading::default(), Vec::new(), Vec::new());
        for record in records {
            let mut rewritten = Vec::with_capacity(record.bytes.len());
            for (offset, (head, message)) in (record.offset..).zip(messages_of(&record.bytes)) {
                let mut logged = Logged::new(message, &rules, &mut reading);
                let is_recipient = logged.notes.is_directed
                    && sought.session.is_some()
                    && message.recipient() == sought.session;
                slots.clear();
                if is_recipient {
                    self.announcements.note_fetch(&message);
                    index.matches(&route::subject(&message, None), &mut slots);
                } else if let Some(subject) = logged.subject() {
                    index.matches(&subject, &mut slots);
                }
                let here = &passed[passed.partition_point(|&(at, _)| at < offset)..];
                let here = here.iter().take_while(|&&(at, _)| at == offset);
                slots.extend(here.map(|&(_, slot)| slot));
                let found = slots.iter().map(|&slot| &rows[slot as usize]);
                let found = found.filter(|(_, key, ..)| {
                    matches!(key.holder, Holder::Personal(_)) == is_recipient
                        && key.holder.takes(&message, logged.is_announcement())
                });
                named.clear();
                named.extend(found.map(|&(row, ..)| row).chain(seats(head)));
                logged.finish(named.iter().copied().any(history::is_watch));
                logged.message.write(&named, &mut rewritten);
            }
            record.bytes = rewritten.into();
        }
    }
}
