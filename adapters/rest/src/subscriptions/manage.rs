//! Making, changing and ending subscriptions, and keeping them across restarts.

use std::sync::Arc;

use parking_lot::Mutex;
use pith_access::Identity;
use pith_clock::{steady_ms, to_wall};
use pith_filter::{Filter, FilterError, Selector, Views};
use pith_plugin::Watch;
use tokio::sync::watch;

use super::{
    Plan, Subscription, expiry,
    feed::Presence,
    keywords::Keywords,
    record::{Callback, Lifetime, Progress, Record, Selection},
    routes::{NewSubscription, Start, SubscriptionChange},
};
use crate::{
    Api, Caller, Problem, Result, StartError, callbacks, secret,
    table::{Copied, owned},
    time,
};

/// A gateway of a cluster stops following a subscription's topics this long after its last reader.
const LINGER_MS: u64 = 5000;
const UNREADABLE: StartError = StartError::Unreadable("subscription");

pub async fn create(
    api: &Arc<Api>,
    caller: &Caller,
    new: NewSubscription,
) -> Result<Arc<Subscription>> {
    let (all, owner, who) = (&api.subscriptions, caller.name(), &caller.identity);
    if api.owner(owner).is_none() {
        // It would be taken for a removed user's, and ended at once.
        return Err(Problem::forbidden(
            "a subscription needs a listed user; ask an administrator to run `pith user add NAME \
             --certificate`",
        ));
    }
    Keywords::check(&new.keywords)?;
    let now_ms = steady_ms();
    let (lifetime, expires_ms) = expiry::choose(api, who, new.lifetime_s, now_ms)?;
    let callback = new.callback.map(|url| callback(api, url)).transpose()?;
    let _turn = all.turns.take(&api.context, &[owner]).await?;
    let most = api.setup().config.subscriptions.get();
    if all.records.of(owner, "", |own| own.count()) >= most as usize {
        return Err(Problem::conflict(format!(
            "you have `rest.subscriptions` = {most} already; cancel one"
        )));
    }
    let (selection, watch) = select(api, who, new.topic, new.r#where).await?;
    let record = Record {
        start: if new.start == Start::Stored {
            0
        } else {
            selection.since
        },
        selection,
        keywords: new.keywords,
        callback,
        is_paused: false,
        created_ms: to_wall(now_ms),
        expires_ms,
        lifetime: Some(lifetime),
        revision: 0,
    };
    // With the time in front, a list by id is oldest first.
    let id = format!(
        "{:012x}{}",
        steady_ms(),
        hex::encode(secret::random::<4>()?)
    );
    let key = owned(owner, &id);
    all.records.write(&key, None, Some(record)).await?;
    run_own(api, &key, watch)?;
    all.find(owner, &id)
}

/// A new topic, filter or keywords apply to all that has not been read.
pub async fn update(
    api: &Arc<Api>,
    who: &Identity,
    subscription: &Arc<Subscription>,
    change: SubscriptionChange,
) -> Result<()> {
    let all = &api.subscriptions;
    let _turn = all.turns.take(&api.context, &[&subscription.owner]).await?;
    let old = subscription.current()?;
    let (mut record, mut watch) = (Record::clone(&old.record), old.watch.lock().await.clone());
    record.revision += 1;
    record.is_paused = change.paused.unwrap_or(record.is_paused);
    if let Some(keywords) = change.keywords {
        Keywords::check(&keywords)?;
        record.keywords = keywords;
    }
    let (lifetime, expires_ms) = match (change.lifetime_s, old.lifetime) {
        (Some(_), _) => expiry::choose(api, who, change.lifetime_s, steady_ms())?,
        (None, Lifetime::Idle(idle_s)) => (old.lifetime, time::after(steady_ms(), idle_s)),
        (None, Lifetime::Given) => (old.lifetime, record.expires_ms),
    };
    (record.lifetime, record.expires_ms) = (Some(lifetime), expires_ms);
    if let Some(url) = change.callback {
        record.callback = url.map(|url| callback(api, url)).transpose()?;
        if let Some((new, old)) = record.callback.as_mut().zip(old.record.callback.as_ref()) {
            new.key = old.key;
        }
    }
    if change.topic.is_some() || change.r#where.is_some() {
        let topic = change.topic.unwrap_or(record.selection.topic);
        let r#where = change.r#where.unwrap_or(record.selection.r#where);
        (record.selection, watch) = select(api, who, topic, r#where).await?;
        // In a cluster the new watch finds earlier messages too, which history may not have.
        if watch.is_none() {
            record.selection.since = old.record.selection.since;
        }
    }
    let key = subscription.key();
    all.records
        .write(&key, Some(&old.record), Some(record))
        .await?;
    run_own(api, &key, watch)
}

/// Ends a subscription, if `is_due` holds for it once no other change is under way. Says
/// whether it did.
pub async fn end(
    api: &Arc<Api>,
    subscription: &Subscription,
    is_due: impl Fn() -> bool,
) -> Result<bool> {
    let (all, key) = (&api.subscriptions, subscription.key());
    let _turn = all.turns.take(&api.context, &[&subscription.owner]).await?;
    let Some(record) = all.records.get(&key).filter(|_| is_due()) else {
        return Ok(false);
    };
    let plan = subscription.plan.borrow().clone();
    all.records.write(&key, Some(&record), None).await?;
    run_own(api, &key, None)?;
    if let Some(plan) = plan {
        expiry::count_unread(api, subscription, plan);
    }
    Ok(true)
}

/// Makes the watches of a gateway on its own again. It must finish before anything can publish.
pub async fn restore(api: &Arc<Api>) -> Result<(), StartError> {
    for (key, record) in api.subscriptions.records.find(|_, _| true) {
        let (selector, filter) = compile(&record.selection).map_err(|_| UNREADABLE)?;
        let watch = api
            .context
            .log()
            .watch(record.selection.watch, &selector, filter);
        run(api, &key, Some(Arc::new(watch.await?)))?;
    }
    Ok(())
}

/// Acts on a change that any gateway of the cluster has made.
pub fn follow(api: &Arc<Api>, kind: &str, key: &str) -> Result<(), StartError> {
    let all = &api.subscriptions;
    if kind == all.records.kind() {
        run(api, key, None)?;
    } else if kind == all.saved.kind()
        && let Some(saved) = all.saved.get(key)
        && let Some(subscription) = all.live.read().get(key)
    {
        subscription.progress.lock().merge(&saved);
    }
    Ok(())
}

/// Ends what has expired or lost its owner. If the store fails, the next call finds it again.
pub async fn keep_house(api: &Arc<Api>) {
    let cluster = api.context.cluster();
    let mut may_end = cluster.is_none_or(|it| it.is_leader() && it.is_ready());
    for subscription in api.subscriptions.all() {
        let (owner, id) = (&subscription.owner, &subscription.id);
        let is_orphan = || api.owner(owner).is_none();
        if may_end && (is_orphan() || expiry::is_due(api, &subscription).await) {
            let is_over = || is_orphan() || subscription.has_expired(api);
            match end(api, &subscription, is_over).await {
                Ok(true) if !is_orphan() => tracing::warn!(owner, id, "a subscription has expired"),
                Ok(_) => {}
                Err(_) => may_end = false,
            }
        } else if cluster.is_some() {
            drop_idle_watch(&subscription);
        }
    }
}

fn drop_idle_watch(subscription: &Subscription) {
    let is_idle = subscription.presence.lock().read_ms() + LINGER_MS < steady_ms();
    let plan = subscription.plan.borrow().clone();
    if let Some(plan) = plan.filter(|_| is_idle)
        && let Ok(mut watch) = plan.watch.try_lock()
    {
        watch.take_if(|watch| !watch.is_costly_to_replace());
    }
}

/// After a change that was made here. In a cluster, [`follow`] has seen to it.
fn run_own(api: &Arc<Api>, key: &str, watch: Option<Arc<Watch>>) -> Result<()> {
    match api.context.cluster() {
        Some(_) => Ok(()),
        None => run(api, key, watch).map_err(Problem::unavailable),
    }
}

/// Starts, changes or ends what runs under a key, to agree with its record.
fn run(api: &Arc<Api>, key: &str, watch: Option<Arc<Watch>>) -> Result<(), StartError> {
    let all = &api.subscriptions;
    let Some(record) = all.records.get(key) else {
        let ended = all.live.write().remove(key);
        if let Some(subscription) = ended {
            subscription.plan.send_replace(None);
            metrics::gauge!("pith_http_subscriptions").decrement(1);
        }
        return Ok(());
    };
    let (owner, id) = key.split_once('\0').ok_or(UNREADABLE)?;
    let (selector, filter) = compile(&record.selection).map_err(|_| UNREADABLE)?;
    let new = || {
        metrics::gauge!("pith_http_subscriptions").increment(1);
        let progress = all.saved.get(key).as_deref().cloned();
        Arc::new(Subscription {
            owner: owner.to_owned(),
            id: id.to_owned(),
            plan: watch::Sender::new(None),
            progress: Mutex::new(progress.unwrap_or_else(|| Progress::at(record.start))),
            presence: Mutex::new(Presence::new()),
            writing: Arc::default(),
        })
    };
    let subscription = (all.live.write().entry(key.to_owned()).or_insert_with(new)).clone();
    subscription.plan.send_replace(Some(Arc::new(Plan {
        record: record.clone(),
        lifetime: expiry::lifetime_of(api, owner, &record),
        watch: watch.into(),
        selector,
        filter,
        keywords: Keywords::new(&record.keywords),
        ledger: tokio::sync::Mutex::default(),
    })));
    if !record.is_paused {
        callbacks::start(api, &subscription, &record);
    }
    Ok(())
}

pub fn watch_id() -> Result<u64> {
    Ok(u64::from_le_bytes(secret::random()?) >> 2)
}

/// In a cluster, the watch is left to the gateways that come to serve it.
async fn select(
    api: &Api,
    who: &Identity,
    topic: String,
    r#where: Option<String>,
) -> Result<(Selection, Option<Arc<Watch>>)> {
    let r#where = r#where.filter(|text| !text.trim().is_empty());
    let (selector, filter) = api
        .context
        .rules()
        .select(who, &topic, r#where.as_deref())?;
    if selector.needs_session() {
        return Err(Problem::invalid(
            "of the prefixes, `topic` takes only $as, $where and $view here",
        ));
    }
    let id = watch_id()?;
    let (since, watch) = if api.context.cluster().is_some() {
        (api.context.log().settle().await?, None)
    } else {
        let watch = api.context.log().watch(id, &selector, filter).await?;
        (watch.since(), Some(Arc::new(watch)))
    };
    let selection = Selection {
        topic,
        r#where,
        topic_filter: selector.topic_filter,
        expression: selector.expression,
        format: selector.format,
        watch: id,
        since,
    };
    Ok((selection, watch))
}

fn compile(selection: &Selection) -> Result<(Selector, Filter), FilterError> {
    let (topics, expression) = (&selection.topic_filter, selection.expression.as_deref());
    let filter = Filter::compile(topics, expression)?;
    Ok((Selector::parse(topics, expression, &Views::new())?, filter))
}

fn callback(api: &Api, url: String) -> Result<Callback> {
    callbacks::check(api, &url)?;
    Ok(Callback {
        url,
        key: secret::random()?,
    })
}
