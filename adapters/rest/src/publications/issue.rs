//! Creates, updates and cancels publications, for `routes`. Each change is one write of the message
//! and its records, so a crash cannot keep one without the other.

use pith_access::Identity;
use pith_clock::{steady_ms, to_wall, wall_ms};
use pith_filter::{Format, topic};
use pith_plugin::{
    Envelope, Extras, Origin, Publish, Publisher, RateLimiter, Reason, write_user_property,
};

use super::{
    Publications, content,
    edition::{Edition, Event},
    record::{Attempt, Record, Visibility},
};
use crate::{
    Problem, Result,
    page::within,
    secret,
    table::{Edit, Row, owned},
    time,
};

const MOST_VERSIONS: u16 = 10_000;
const KEY_LIFETIME_S: u32 = 86_400;

pub struct Draft {
    pub topic: String,
    pub payload: Vec<u8>,
    pub retain: bool,
    pub visibility: Visibility,
    pub lifetime_s: Option<u32>,
}

pub struct Revision {
    pub payload: Option<Vec<u8>>,
    pub visibility: Option<Visibility>,
    pub lifetime_s: Option<u32>,
}

/// Gives the publication's id, and whether it is new.
pub async fn create(
    all: &Publications,
    who: &Identity,
    draft: Draft,
    key: Option<&[u8]>,
) -> Result<(String, bool)> {
    let owner = who.user.as_deref().unwrap_or_default();
    topic::check_name(&draft.topic).map_err(|why| Problem::invalid(format!("`topic`: {why}")))?;
    if draft.topic.starts_with('$') {
        return Err(Problem::invalid(
            "a publication's topic cannot start with `$`",
        ));
    }
    let digest = content::digest(&all.env.context, owner, &draft.topic, &draft.payload);
    let terms = serde_json::json!([draft.retain, draft.visibility, draft.lifetime_s]).to_string();
    let request = secret::digest(&[digest.as_bytes(), terms.as_bytes()]);
    let key = key.map(|key| secret::digest(&[owner.as_bytes(), key]));

    let _guard = all.lock(owner, &draft.topic).await?;
    let earlier = key.as_ref().and_then(|key| all.attempts.get(key));
    if let Some(earlier) = earlier.as_ref().filter(|it| it.expires_ms > steady_ms()) {
        if earlier.request != request {
            return Err(Problem::conflict(
                "this Idempotency-Key came with another request; use a new key for each",
            ));
        }
        return Ok((earlier.publication.clone(), false));
    }
    let lifetime_s = lifetime(all, owner, draft.lifetime_s)?;
    let listed = all.by_content.get(&digest);
    let twin = find_twin(all, listed.as_ref(), &digest);
    let is_new = twin.is_none();
    let record = match twin {
        Some(twin) if twin.visibility == draft.visibility && twin.retain == draft.retain => twin,
        Some(twin) => return Err(is_taken(&twin)),
        None => first_version(all, owner, &draft, digest, lifetime_s)?,
    };
    check_room(all, owner, is_new, key.is_some())?;
    all.records.check_room()?;
    let (id, mut edit) = (record.id(), Edit::default());
    if let Some(key) = &key {
        let attempt = Attempt {
            owner: owner.to_owned(),
            request,
            publication: id.clone(),
            expires_ms: time::after(steady_ms(), KEY_LIFETIME_S),
        };
        edit.set(&all.attempts, key, earlier.as_ref(), Some(attempt));
    }
    let mut publisher = all.env.context.publisher();
    if is_new {
        let place = owned(owner, &format!("{:012x}{id}", steady_ms()));
        admit_version(all, &mut publisher, who, &record, &draft.payload)?;
        // The record goes first, so that a sweep cannot take the index entries for orphans.
        edit.set(&all.records, &id, None, Some(record.clone()));
        edit.set(&all.by_owner, &place, None, Some(id.clone()));
        let digest = &record.digest;
        edit.set(&all.by_content, digest, listed.as_ref(), Some(id.clone()));
    }
    commit(all, publisher, edit).await?;
    Ok((id, is_new))
}

pub async fn update(
    all: &Publications,
    who: &Identity,
    id: &str,
    revision: Revision,
) -> Result<()> {
    let (_guard, old) = all.lock_own(who, id).await?;
    if !old.is_active() {
        return Err(Problem::conflict(
            "it is cancelled or has expired; make a new publication",
        ));
    }
    let now_ms = steady_ms();
    let expires_ms = match revision.lifetime_s {
        Some(_) => time::after(now_ms, lifetime(all, &old.owner, revision.lifetime_s)?),
        None => old.expires_ms,
    };
    let trimmed = || Problem::conflict("the log no longer holds its content; send `payload` too");
    let payload = match revision.payload {
        Some(payload) => payload,
        None => current_bytes(all, &old).await?.ok_or_else(trimmed)?,
    };
    let digest = content::digest(&all.env.context, &old.owner, &old.topic, &payload);
    let visibility = revision
        .visibility
        .unwrap_or_else(|| old.visibility.clone());
    if (&digest, &visibility, expires_ms) == (&old.digest, &old.visibility, old.expires_ms) {
        return Ok(());
    }
    if old.version == MOST_VERSIONS {
        return Err(Problem::conflict(format!(
            "it has had {MOST_VERSIONS} versions; make a new publication"
        )));
    }
    let mut edit = Edit::default();
    if digest != old.digest {
        let listed = all.by_content.get(&digest);
        if let Some(twin) = find_twin(all, listed.as_ref(), &digest) {
            return Err(is_taken(&twin));
        }
        let outdated = all.by_content.get(&old.digest);
        edit.set(&all.by_content, &digest, listed.as_ref(), Some(id.into()));
        edit.set(&all.by_content, &old.digest, outdated.as_ref(), None);
    }
    let new = Record {
        visibility,
        version: old.version + 1,
        digest,
        logged_from: all.env.context.log().end(),
        updated_ms: to_wall(now_ms),
        expires_ms,
        last_expiry_ms: expires_ms.max(old.last_expiry_ms),
        ..Record::clone(&old)
    };
    let mut publisher = all.env.context.publisher();
    admit_version(all, &mut publisher, who, &new, &payload)?;
    edit.set(&all.records, id, Some(&old), Some(new));
    commit(all, publisher, edit).await?;
    Ok(())
}

pub async fn cancel(all: &Publications, who: &Identity, id: &str) -> Result<()> {
    let (_guard, old) = all.lock_own(who, id).await?;
    if !old.is_active() {
        return Ok(());
    }
    let content = current_bytes(all, &old).await?.unwrap_or_default();
    let new = Record {
        updated_ms: wall_ms(),
        is_cancelled: true,
        ..Record::clone(&old)
    };
    let mut publisher = all.env.context.publisher();
    for (part, envelope) in [
        (Edition::ECHO, Envelope::None),
        (Edition::NOTICE, Envelope::Retract),
    ] {
        let told = with_message(&new, part, who, &content, |&notice| {
            let notice = Publish { envelope, ..notice };
            publisher.admit(who, &mut RateLimiter::default(), &notice)
        });
        // A rule or a schema that has changed since must not keep a publication in force.
        if let Err(refusal) = told
            && refusal.reason == Reason::Store
        {
            return Err(refusal.into());
        }
    }
    let mut edit = Edit::default();
    edit.set(&all.records, id, Some(&old), Some(new));
    commit(all, publisher, edit).await?;
    Ok(())
}

/// Checks a lifetime. Each rank allows `rest.publication_lifetime_s` once more.
fn lifetime(all: &Publications, owner: &str, asked: Option<u32>) -> Result<u32> {
    let times = 1 + u32::from(all.tally.rank(owner));
    let at_rank_0 = all.env.setup().config.publication_lifetime_s.get();
    let longest = at_rank_0.saturating_mul(times);
    within("lifetime_s", asked.unwrap_or(longest), 1..=longest)
}

fn check_room(all: &Publications, owner: &str, for_record: bool, for_key: bool) -> Result<()> {
    let most = all.env.setup().config.publications.get();
    let (records, keys) = all.held.lock().get(owner).copied().unwrap_or_default();
    if for_record && records >= most || for_key && keys >= most {
        return Err(Problem::conflict(format!(
            "you hold `rest.publications` = {most} publications or idempotency keys; wait for \
             some to expire, or send readings to POST /v1/topics/TOPIC"
        )));
    }
    Ok(())
}

fn first_version(
    all: &Publications,
    owner: &str,
    draft: &Draft,
    digest: String,
    lifetime_s: u32,
) -> Result<Record> {
    let now_ms = steady_ms();
    let expires_ms = time::after(now_ms, lifetime_s);
    Ok(Record {
        number: u64::from_le_bytes(secret::random()?) >> 16,
        owner: owner.to_owned(),
        topic: draft.topic.clone(),
        retain: draft.retain,
        visibility: draft.visibility.clone(),
        version: 1,
        digest,
        logged_from: all.env.context.log().end(),
        created_ms: to_wall(now_ms),
        updated_ms: to_wall(now_ms),
        expires_ms,
        last_expiry_ms: expires_ms,
        is_cancelled: false,
    })
}

/// The active publication that already has this content.
fn find_twin(all: &Publications, listed: Option<&Row<String>>, digest: &str) -> Option<Record> {
    let record = all.records.get(listed?)?;
    (record.is_active() && record.digest == digest).then(|| Record::clone(&record))
}

fn is_taken(twin: &Record) -> Problem {
    Problem::conflict(format!(
        "you have published this content on this topic as /v1/publications/{}; update or cancel that",
        twin.id()
    ))
}

async fn current_bytes(all: &Publications, record: &Record) -> Result<Option<Vec<u8>>> {
    content::read(&all.env.context, record, |stored| {
        stored.content.payload(Format::Json).map(Vec::from)
    })
    .await
}

fn admit_version(
    all: &Publications,
    publisher: &mut Publisher,
    who: &Identity,
    record: &Record,
    payload: &[u8],
) -> Result<()> {
    if record.retain && payload.is_empty() {
        return Err(Problem::invalid(
            "a retained publication needs a payload that is not empty",
        ));
    }
    with_message(record, record.version, who, payload, |version| {
        all.env.admit(publisher, who, version)
    })
    .map(drop)
}

/// Gives `admit` one of a publication's messages, marked for MQTT 5 subscribers.
fn with_message<T>(
    record: &Record,
    part: u16,
    who: &Identity,
    payload: &[u8],
    admit: impl FnOnce(&Publish<'_>) -> T,
) -> T {
    let edition = Edition::new(record.number, part);
    let (mark, mut properties) = (edition.mark(), Vec::new());
    write_user_property("publication", &mark.id, &mut properties);
    write_user_property("event", mark.event.name(), &mut properties);
    if let Some(version) = mark.version {
        write_user_property("version", &version.to_string(), &mut properties);
    }
    let extras = Extras {
        visibility: record.audience(),
        publication: Some(edition.0),
        is_withdrawn: part == Edition::ECHO,
        ..Extras::default()
    };
    let left_s = record.expires_ms.saturating_sub(steady_ms()).div_ceil(1000);
    admit(&Publish {
        qos: 1,
        // An empty retained notice would clear what another has retained since.
        retain: record.retain && mark.event != Event::Cancelled,
        expiry_s: Some(u32::try_from(left_s).unwrap_or(u32::MAX)),
        properties: &properties,
        extras: Some(&extras),
        ..Publish::new(Origin::Client(&who.client), &record.topic, payload)
    })
}

async fn commit(all: &Publications, mut publisher: Publisher, edit: Edit) -> Result<()> {
    let write = move |changes: Vec<_>| async move {
        changes.into_iter().for_each(|it| publisher.record(it));
        publisher.flush().await.await
    };
    Ok(edit.commit_with(&all.env.context, write).await?)
}
