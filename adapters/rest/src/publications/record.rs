//! What the store keeps about a publication. The field names are part of the stored format.

use pith_access::Identity;
use pith_clock::steady_ms;
use pith_plugin::{Context, Offset};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::edition::Edition;
use crate::{Problem, Result, page::within};

const MOST_USERS: usize = 1000;
const MOST_NAME_BYTES: usize = 256;
/// A publication's record is kept this long after its end, so that its publisher can read the
/// results.
const AFTERLIFE_MS: u64 = 3_600_000;

/// Who may receive it besides its publisher: the named users, and everyone from a tier up. With
/// neither key it is public. The access rules apply as well.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Visibility {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 4)]
    lowest_tier: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_items = 1000)]
    users: Option<Vec<String>>,
}

impl Visibility {
    /// Checks the limits, and sorts the users so that equal visibilities compare equal.
    pub fn checked(mut self, publisher: &Identity) -> Result<Self> {
        if publisher.user.is_none() && self != Self::default() {
            return Err(Problem::unauthorized(
                "log in to set a visibility; without a login, everyone is the publisher",
            ));
        }
        if let Some(tier) = self.lowest_tier {
            within("visibility.lowest_tier", tier, 1..=4)?;
        }
        if let Some(users) = &mut self.users {
            if users.len() > MOST_USERS || users.iter().any(|it| it.len() > MOST_NAME_BYTES) {
                return Err(Problem::invalid(format!(
                    "`visibility.users` takes up to {MOST_USERS} names of up to \
                     {MOST_NAME_BYTES} bytes; for more, use a tier"
                )));
            }
            users.sort();
            users.dedup();
        }
        Ok(self)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub number: u64,
    pub owner: String,
    pub topic: String,
    pub retain: bool,
    pub visibility: Visibility,
    pub version: u16,
    /// Its key in the table by content.
    pub digest: String,
    /// The log's end just before this version was written. The search for the message starts there.
    pub logged_from: Offset,
    /// These two are wall times, and only shown. The expiries are steady times.
    pub created_ms: u64,
    pub updated_ms: u64,
    pub expires_ms: u64,
    /// The latest expiry of any version.
    pub last_expiry_ms: u64,
    pub is_cancelled: bool,
}

/// A request that came with an idempotency key.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub owner: String,
    /// The digest of what it asked for.
    pub request: String,
    pub publication: String,
    pub expires_ms: u64,
}

/// One user's feedback on a publication.
#[derive(Serialize, Deserialize)]
pub struct Rating {
    pub rating: u32,
    pub comment: String,
    pub version: u16,
    pub given_ms: u64,
}

impl Record {
    pub fn edition(&self) -> Edition {
        Edition::new(self.number, self.version)
    }

    pub fn id(&self) -> String {
        self.edition().id()
    }

    pub fn is_owned_by(&self, who: &Identity) -> bool {
        who.user.as_deref().unwrap_or_default() == self.owner
    }

    pub fn is_active(&self) -> bool {
        !self.is_cancelled && steady_ms() < self.expires_ms
    }

    pub fn kept_ms(&self) -> u64 {
        self.last_expiry_ms + AFTERLIFE_MS
    }

    /// The visibility as the message carries it, with the publisher among the users.
    pub fn audience(&self) -> Option<pith_plugin::Visibility> {
        let Visibility { lowest_tier, users } = &self.visibility;
        let named = users.iter().flatten().chain([&self.owner]);
        (lowest_tier.is_some() || users.is_some()).then(|| pith_plugin::Visibility {
            lowest_tier: *lowest_tier,
            users: named.filter(|name| !name.is_empty()).cloned().collect(),
        })
    }

    /// Stops deliveries of the versions from `first` on that are replaced or cancelled. The log
    /// neither stores nor shares withdrawals, so each gateway repeats them from the record.
    pub fn withdraw_outdated(&self, context: &Context, first: u16) {
        let cancelled = self.is_cancelled.then_some([self.version, Edition::ECHO]);
        for part in (first..self.version).chain(cancelled.into_iter().flatten()) {
            let edition = Edition::new(self.number, part);
            context.log().withdraw(edition.0, self.kept_ms());
        }
    }
}
