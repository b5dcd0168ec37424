//! Finds a subscription's messages in the log, a page at a time.

use std::ops::Range;

use pith_access::Identity;
use pith_clock::steady_ms;
use pith_filter::Format;
use pith_plugin::{Offset, Stored, Watch};

use super::Plan;
use crate::{Api, Result, publications::edition::Edition};

const PAGE_BYTES: usize = 64 << 10;

/// A plan, read on behalf of its owner.
pub struct Scan<'a> {
    pub api: &'a Api,
    pub plan: &'a Plan,
    pub watch: &'a Watch,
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
    pub fn since(&self) -> Offset {
        self.plan.record.selection.since
    }

    /// Visits the matches in the first page of `span`. A page is stored or live, never both.
    pub async fn page(
        &self,
        span: Range<Offset>,
        mut visit: impl FnMut(&mut Stored<'_>),
    ) -> Result<Scanned> {
        let is_live = span.start >= self.since();
        let end = if is_live {
            span.end
        } else {
            span.end.min(self.since())
        };
        let page = match is_live {
            true => self.watch.read(span.start, PAGE_BYTES).await?,
            false => self.api.context.log().read(span.start, PAGE_BYTES).await?,
        };
        let (mut expired, now_ms) = (Vec::new(), steady_ms());
        page.for_each(|stored| {
            if stored.offset >= end || !is_live && !stored.content.matches(&self.plan.filter) {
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

    fn may_see(&self, stored: &Stored<'_>) -> bool {
        let extras = stored.content.extras();
        match extras.publication.map(|number| Edition(number).part()) {
            Some(Edition::NOTICE) => false,
            Some(Edition::ECHO) => {
                let policy = self.api.context.policy();
                policy.may_receive(&self.who, stored.topic)
                    && extras
                        .visibility
                        .is_none_or(|it| it.admits(&policy, &self.who))
            }
            _ => stored.content.is_for(&self.who),
        }
    }

    fn has_keywords(&self, stored: &mut Stored<'_>) -> bool {
        let keywords = &self.plan.keywords;
        keywords.is_empty()
            || stored
                .content
                .payload(Format::Json)
                .is_some_and(|it| keywords.occur_in(it))
    }
}
