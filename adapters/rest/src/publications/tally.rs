//! Deliveries for each publication, and the rank that they earn its publisher.

use pith_plugin::{Context, State};
use std::{collections::HashMap, mem};

use parking_lot::Mutex;
use pith_clock::steady_ms;

use super::edition::{Edition, Event, Mark};
use crate::{
    Api,
    table::{Edit, Table},
};

const HIGHEST_RANK: u32 = 4;
/// In a cluster, a message can be delivered before its publication's record is stored: this much
/// before, if the gateway that was storing both has died.
const RECORD_LATE_MS: u64 = 60_000;

pub struct Tally {
    pub(super) deliveries: Table<u64>,
    /// All that each publisher has ever had delivered.
    pub(super) earned: Table<u64>,
    /// By publication.
    unsaved: Mutex<HashMap<String, Count>>,
}

#[derive(Default)]
struct Count {
    /// By the owner of the subscription; `None` for sessions.
    readers: HashMap<Option<String>, u64>,
    latest_ms: u64,
}

impl Tally {
    pub fn new(context: &Context) -> Self {
        Self {
            deliveries: Table::new("deliveries", context),
            earned: Table::new("rank", context),
            unsaved: Mutex::default(),
        }
    }

    pub fn of(&self, publication: &str) -> u64 {
        self.deliveries.get(publication).map_or(0, |count| *count)
    }

    /// 1 from ten deliveries, 2 from a hundred, and so on.
    pub fn rank(&self, publisher: &str) -> u8 {
        let rank = self
            .earned
            .get(publisher)
            .and_then(|it| it.checked_ilog10());
        rank.unwrap_or(0).min(HIGHEST_RANK) as u8
    }

    fn count(&self, mark: &Mark, reader: Option<&str>, more: u64) {
        if mark.event != Event::Cancelled {
            self.note(&mark.id, reader.map(String::from), more, steady_ms());
        }
    }

    fn note(&self, publication: &str, reader: Option<String>, more: u64, at_ms: u64) {
        let mut unsaved = self.unsaved.lock();
        let count = unsaved.entry(publication.to_owned()).or_default();
        *count.readers.entry(reader).or_default() += more;
        count.latest_ms = count.latest_ms.max(at_ms);
    }

    fn put_back(&self, publication: &str, count: Count) {
        for (reader, more) in count.readers {
            self.note(publication, reader, more, count.latest_ms);
        }
    }
}

/// Counts a delivery to one of `reader`'s subscriptions.
pub fn count_read(api: &Api, mark: &Mark, reader: &str) {
    api.publications.tally.count(mark, Some(reader), 1);
}

/// Counts the deliveries to sessions, and says whether there is anything to save.
pub fn collect(api: &Api) -> bool {
    let tally = &api.publications.tally;
    for (edition, more) in api.context.log().take_delivery_counts() {
        tally.count(&Edition(edition).mark(), None, more);
    }
    !tally.unsaved.lock().is_empty()
}

/// Adds what has been counted to what is stored. If the store fails, that waits for the next call.
pub async fn save(api: &Api) {
    let (tally, context) = (&api.publications.tally, &api.context);
    let mut unsaved = mem::take(&mut *tally.unsaved.lock()).into_iter();
    while unsaved.len() > 0 {
        let (mut edit, mut earned) = (Edit::default(), HashMap::<_, u64>::new());
        let mut taken = Vec::new();
        while !edit.is_full()
            && let Some((id, count)) = unsaved.next()
        {
            if let Some(record) = api.publications.records.get(&id) {
                let all = count.readers.values().sum();
                // Those to the publisher itself earn it nothing.
                let own = count.readers.get(&Some(record.owner.clone()));
                add(&mut edit, &tally.deliveries, &id, all);
                *earned.entry(record.owner.clone()).or_default() += all - own.unwrap_or(&0);
                taken.push((id, count));
            } else if context.cluster().is_some() && steady_ms() < count.latest_ms + RECORD_LATE_MS
            {
                tally.put_back(&id, count);
            }
        }
        for (publisher, &more) in &earned {
            add(&mut edit, &tally.earned, publisher, more);
        }
        if edit.commit_behind(context).await.is_err() {
            for (id, count) in taken.into_iter().chain(unsaved) {
                tally.put_back(&id, count);
            }
            return;
        }
    }
}

fn add<'a>(edit: &mut Edit<'a>, table: &'a Table<u64>, key: &str, more: u64) {
    let old = table.get(key);
    edit.set(
        table,
        key,
        old.as_ref(),
        Some(old.as_deref().unwrap_or(&0) + more),
    );
}
