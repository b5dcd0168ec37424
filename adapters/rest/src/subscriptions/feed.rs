//! A subscription's next messages, for a poll, a stream or a callback.

use std::{mem, ops::Range, sync::Arc, time::Duration};

use pith_clock::steady_ms;
use pith_plugin::{Dropped, Offset};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;

use super::{Plan, Subscription, backlog, ended, scan::Scan};
use crate::{Api, Message, Problem, Result, publications::tally, time};

/// A batch ends with the message that takes it past this.
const BATCH_BYTES: usize = 1 << 20;
/// How long a batch searches the log for more, once its wait is over.
const SEARCH_TIME: Duration = Duration::from_secs(1);

#[derive(Default, Serialize, ToSchema)]
pub struct Batch {
    /// Oldest first.
    pub messages: Vec<Message>,
    /// The cursor to go on from.
    pub next: u64,
    /// Whether the log has more to look through already.
    pub more: bool,
    /// The messages that the subscription has lost so far to its tier's limits.
    pub dropped: u64,
    /// Whether retention removed part of the log before it was read.
    pub trimmed: bool,
}

pub struct Presence {
    readers: u32,
    /// When this gateway learnt of it, which is as good as a read.
    known_ms: u64,
    last_read_ms: u64,
    /// Where the log ended when it came back online, until what waited then has been dealt with.
    back_at: Option<Offset>,
}

impl Presence {
    pub fn new() -> Self {
        Self {
            readers: 0,
            known_ms: steady_ms(),
            last_read_ms: 0,
            back_at: None,
        }
    }

    /// When it last had a reader at this gateway.
    pub fn read_ms(&self) -> u64 {
        match self.readers {
            0 => self.last_read_ms,
            _ => steady_ms(),
        }
    }
}

/// Keeps a subscription online.
pub struct Reader<'a>(&'a Subscription);

impl<'a> Reader<'a> {
    pub fn arrive(api: &Api, subscription: &'a Subscription) -> Self {
        let grace_s = api.setup().config.tiers.offline_after_s.get();
        let elsewhere_ms = subscription.progress.lock().read_ms;
        let mut presence = subscription.presence.lock();
        let read_ms = presence.read_ms().max(presence.known_ms).max(elsewhere_ms);
        if steady_ms() > time::after(read_ms, grace_s) {
            presence.back_at = Some(api.context.log().end());
        }
        presence.readers += 1;
        Self(subscription)
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        let mut presence = self.0.presence.lock();
        (presence.readers, presence.last_read_ms) = (presence.readers - 1, steady_ms());
    }
}

impl Subscription {
    /// Up to `limit` messages from `cursor` on, waiting up to `wait` for the first.
    pub async fn next(
        &self,
        api: &Api,
        cursor: Offset,
        limit: usize,
        wait: Duration,
    ) -> Result<Batch> {
        let (deadline, mut plans) = (Instant::now() + wait, self.plan.subscribe());
        self.running()?;
        let _reader = Reader::arrive(api, self);
        let mut batch = Batch {
            next: cursor,
            ..Batch::default()
        };
        loop {
            plans.mark_unchanged();
            let plan = self.running()?;
            let watch = plan.watch(&api.context).await?;
            let logged = watch.changed();
            let who = api.owner(&self.owner).ok_or_else(ended)?;
            self.fill(
                &Scan {
                    api,
                    plan: &plan,
                    watch: &watch,
                    who,
                },
                &mut batch,
                limit,
            )
            .await?;
            if !batch.messages.is_empty() || Instant::now() >= deadline {
                return Ok(batch);
            }
            if !batch.more {
                let left_ms = plan.deadline_ms().map(|it| it.saturating_sub(steady_ms()));
                let left = left_ms.map_or(wait, Duration::from_millis);
                let change = async {
                    tokio::select! { () = logged => {}, _ = plans.changed() => {} }
                };
                let _ = timeout_at(deadline.min(Instant::now() + left), change).await;
            }
        }
    }

    /// Up to `limit` messages of a span that has been read before, as they would be given now.
    /// The reason says where any that are missing have gone.
    pub async fn reread(
        &self,
        api: &Api,
        span: Range<Offset>,
        limit: usize,
    ) -> Result<(Vec<Message>, Dropped)> {
        let plan = self.running()?;
        let watch = plan.watch(&api.context).await?;
        let scan = Scan {
            api,
            plan: &plan,
            watch: &watch,
            who: api.owner(&self.owner).ok_or_else(ended)?,
        };
        api.context.log().catch_up().await?;
        let mut span = span.start..span.end.min(api.context.log().end());
        let (mut messages, mut reason) = (Vec::new(), Dropped::Unsubscribed);
        while !span.is_empty() && messages.len() < limit {
            let page = scan.page(span.clone(), |stored| {
                if messages.len() < limit {
                    messages.extend(Message::in_format(stored, plan.record.selection.format));
                }
            });
            let page = page.await?;
            if page.trimmed {
                reason = Dropped::Retention;
            } else if !page.expired.is_empty() {
                reason = Dropped::Expired;
            }
            span.start = page.next;
        }
        Ok((messages, reason))
    }

    /// Notes that the subscriber has all that lies before `cursor`.
    pub fn acknowledge(&self, cursor: Offset) {
        let mut progress = self.progress.lock();
        progress.cursor = progress.cursor.max(cursor);
    }

    /// Counts the messages of a batch that the subscriber has not been given before.
    pub fn count(&self, api: &Api, batch: &Batch) {
        let mut progress = self.progress.lock();
        let known = (batch.messages).partition_point(|it| it.offset < progress.handed);
        if let fresh @ [.., last] = &batch.messages[known..] {
            progress.handed = last.offset + 1;
            drop(progress);
            self.count_delivered(api, fresh);
        }
    }

    pub fn count_delivered(&self, api: &Api, messages: &[Message]) {
        for mark in messages.iter().filter_map(|it| it.publication.as_ref()) {
            tally::count_read(api, mark, &self.owner);
        }
        self.progress.lock().delivered += messages.len() as u64;
        metrics::counter!("pith_messages_delivered_total").increment(messages.len() as u64);
    }

    pub(super) fn running(&self) -> Result<Arc<Plan>> {
        let plan = Some(self.current()?).filter(|plan| !plan.record.is_paused);
        plan.ok_or_else(|| {
            Problem::conflict(r#"the subscription is paused; PATCH it with {"paused": false}"#)
        })
    }

    async fn fill(&self, scan: &Scan<'_>, batch: &mut Batch, limit: usize) -> Result<()> {
        let (format, log) = (scan.plan.record.selection.format, scan.api.context.log());
        let (started, end, mut bytes) = (Instant::now(), log.end(), 0);
        let mut has_shed = false;
        batch.next = batch.next.max(scan.plan.record.start);
        loop {
            if batch.next >= scan.since() && !mem::replace(&mut has_shed, true) {
                batch.next = self.shed(scan, batch.next).await?;
            }
            if batch.next >= end {
                break;
            }
            let (mut left_at, mut lost) = (None, Vec::new());
            let page = scan.page(batch.next..end, |stored| {
                if batch.messages.len() >= limit || bytes >= BATCH_BYTES {
                    left_at.get_or_insert(stored.offset);
                } else if let Some(message) = Message::in_format(stored, format) {
                    bytes += message.topic.len() + message.payload.get().len();
                    batch.messages.push(message);
                } else {
                    lost.push((stored.offset, Dropped::Store));
                }
            });
            let page = page.await?;
            batch.next = left_at.unwrap_or(page.next);
            batch.trimmed |= page.trimmed;
            lost.extend(page.expired.iter().map(|&at| (at, Dropped::Expired)));
            self.count_lost(lost, batch.next);
            if left_at.is_some() || started.elapsed() > SEARCH_TIME {
                break;
            }
        }
        (batch.more, batch.dropped) = (batch.next < end, self.progress.lock().dropped);
        Ok(())
    }

    /// Counts each message that has expired or cannot be read once, however often it is met.
    fn count_lost(&self, lost: Vec<(Offset, Dropped)>, before: Offset) {
        let mut progress = self.progress.lock();
        let unseen = progress.handed.max(progress.expired_to)..before;
        for (offset, reason) in lost.into_iter().filter(|(at, _)| unseen.contains(at)) {
            progress.expired_to = progress.expired_to.max(offset + 1);
            reason.count(1);
        }
    }

    /// Applies the owner's tier to the live messages from `cursor` on, and says where to go on.
    async fn shed(&self, scan: &Scan<'_>, cursor: Offset) -> Result<Offset> {
        let mut ledger = scan.plan.ledger.lock().await;
        let mut cursor = cursor.max(self.progress.lock().floor);
        let tier = scan
            .api
            .setup()
            .config
            .tiers
            .of(&scan.api.context.policy(), &scan.who);
        let back_at = self.presence.lock().back_at;
        if let Some(back_at) = back_at.filter(|&at| at > cursor && !tier.keep_offline) {
            let missed = backlog::count(scan, cursor..back_at).await?;
            self.note_loss(Dropped::Offline, missed, back_at);
            cursor = back_at;
        }
        self.presence.lock().back_at = None;
        let (next, dropped) = ledger.shed(scan, cursor, tier.backlog_messages).await?;
        self.note_loss(Dropped::Backlog, dropped, next);
        Ok(next)
    }

    fn note_loss(&self, reason: Dropped, dropped: u64, floor: Offset) {
        if dropped > 0 {
            reason.count(dropped);
            let mut progress = self.progress.lock();
            progress.floor = progress.floor.max(floor);
            progress.dropped += dropped;
        }
    }
}
