//! Finds a subscription's messages in the log, a page at a time, for `feed` and `backlog`. The
//! access rules and keywords are applied here, so that the policy now in force decides.

use std::{ops::Range, sync::Arc};

use pith_access::Identity;
use pith_clock::steady_ms;
use pith_filter::{Filter, Format};
use pith_plugin::{Context, Offset, Stored, Watch};

use super::keywords::Keywords;
use crate::{Result, publications::edition::Edition};

const PAGE_BYTES: usize = 64 << 10;

/// A plan, read on behalf of its owner.
pub struct Scan<'a> {
    pub context: &'a Context,
    /// Messages from this offset on are live, and the watch finds them. Earlier ones are searched for.
    pub since: Offset,
    pub watch: Arc<Watch>,
    pub filter: &'a Filter,
    pub keywords: &'a Keywords,
    pub who: Identity,
}

pub struct Scanned {
    pub next: Offset,
    /// Retention has removed live messages that were not read.
    pub trimmed: bool,
    /// The live matches that expired unread.
    pub expired: Vec<Offset>,
}

impl Scan<'_> {
    /// Visits the matches in the first page of `span`. A page holds history or live messages, never
    /// both.
    pub async fn page(
        &self,
        span: Range<Offset>,
        mut visit: impl FnMut(&mut Stored<'_>),
    ) -> Result<Scanned> {
        let is_live = span.start >= self.since;
        let (page, end) = match is_live {
            true => (self.watch.read(span.start, PAGE_BYTES), span.end),
            false => {
                let page = self.context.log().read(span.start, PAGE_BYTES);
                (page, span.end.min(self.since))
            }
        };
        let page = page.await?;
        let (mut expired, now_ms) = (Vec::new(), steady_ms());
        page.for_each(|stored| {
            if stored.offset >= end || !is_live && !stored.content.matches(self.filter) {
                return;
            }
            if stored.expires_ms.is_some_and(|expiry| expiry <= now_ms) {
                expired.extend(is_live.then_some(stored.offset));
            } else if self.may_see(stored) && self.has_keywords(stored) {
                visit(stored);
            }
        });
        Ok(Scanned {
            next: page.next.min(end),
            trimmed: is_live && page.trimmed,
            expired,
        })
    }

    /// Visits every match in `span`.
    pub async fn all(&self, mut span: Range<Offset>, mut visit: impl FnMut(Offset)) -> Result<()> {
        while !span.is_empty() {
            span.start = self.page(span.clone(), |it| visit(it.offset)).await?.next;
        }
        Ok(())
    }

    pub async fn count(&self, span: Range<Offset>) -> Result<u64> {
        let mut count = 0;
        self.all(span, |_| count += 1).await?;
        Ok(count)
    }

    fn may_see(&self, stored: &Stored<'_>) -> bool {
        let extras = stored.content.extras();
        match extras.publication.map(|number| Edition(number).part()) {
            Some(Edition::NOTICE) => false,
            Some(Edition::ECHO) => {
                let policy = self.context.policy();
                policy.may_receive(&self.who, stored.topic)
                    && extras
                        .visibility
                        .is_none_or(|it| it.admits(&policy, &self.who))
            }
            _ => stored.content.is_for(&self.who),
        }
    }

    fn has_keywords(&self, stored: &mut Stored<'_>) -> bool {
        let occur = |payload| self.keywords.occur_in(payload);
        self.keywords.is_empty() || stored.content.payload(Format::Json).is_some_and(occur)
    }
}
