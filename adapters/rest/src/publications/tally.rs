//! Counts the deliveries of each publication, and the rank that they earn its publisher. Counts
//! gather in memory and are added to the store once a second, so a delivery costs no write.

use std::{collections::HashMap, mem};

use parking_lot::Mutex;
use pith_clock::steady_ms;
use pith_plugin::Context;

use super::{
    edition::{Edition, Event, Mark},
    record::Record,
};
use crate::table::{Edit, Table};

const HIGHEST_RANK: u32 = 4;
/// A message can be delivered this long before its publication's record arrives, if the gateway
/// that was storing both has died.
const RECORD_LATE_MS: u64 = 60_000;

pub struct Tally {
    context: Context,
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
            context: context.clone(),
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

    /// `reader` is the owner of the subscription, or `None` for a session.
    pub fn count(&self, mark: &Mark, reader: Option<&str>, more: u64) {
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

    /// Counts the deliveries to sessions, and says whether there is anything to save.
    pub fn collect(&self) -> bool {
        for (edition, more) in self.context.log().take_delivery_counts() {
            self.count(&Edition(edition).mark(), None, more);
        }
        !self.unsaved.lock().is_empty()
    }

    /// Adds the counts in memory to the stored ones. If the store fails, they wait for the next
    /// call.
    pub async fn save(&self, records: &Table<Record>) {
        let mut unsaved = mem::take(&mut *self.unsaved.lock()).into_iter();
        while unsaved.len() > 0 {
            let (mut edit, mut earned) = (Edit::default(), HashMap::<_, u64>::new());
            let mut taken = Vec::new();
            while !edit.is_full()
                && let Some((id, count)) = unsaved.next()
            {
                if let Some(record) = records.get(&id) {
                    let all = count.readers.values().sum();
                    // Deliveries to the publisher itself earn it nothing.
                    let own = count.readers.get(&Some(record.owner.clone()));
                    add(&mut edit, &self.deliveries, &id, all);
                    *earned.entry(record.owner.clone()).or_default() += all - own.unwrap_or(&0);
                    taken.push((id, count));
                } else if steady_ms() < count.latest_ms + RECORD_LATE_MS {
                    self.put_back(&id, count);
                }
            }
            for (publisher, &more) in &earned {
                add(&mut edit, &self.earned, publisher, more);
            }
            if edit.commit_behind(&self.context).await.is_err() {
                for (id, count) in taken.into_iter().chain(unsaved) {
                    self.put_back(&id, count);
                }
                return;
            }
        }
    }
}

fn add(edit: &mut Edit, table: &Table<u64>, key: &str, more: u64) {
    let old = table.get(key);
    let sum = old.as_deref().unwrap_or(&0) + more;
    edit.set(table, key, old.as_ref(), Some(sum));
}
