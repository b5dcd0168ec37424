//! What this gateway wants from the tiers. In a cluster, that is what any of its gateways wants.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bytes::{Buf, Bytes};
use pith_plugin::{Change, Context, Coordinator, GatewayId, Interest, Key, State, StoreError};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{
    Hub,
    frame::{MAX_FILTERS, MAX_FILTERS_BYTES},
    saved,
};
use crate::lanes;

type Filters = BTreeSet<String>;

/// Between two looks at the subscriptions, so that a crowd's arrival is one change.
const GATHER: Duration = Duration::from_millis(20);
const MATTER: &str = "interests";
/// How long a gateway holds a question open, waiting for its subscriptions to change.
const HOLD: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(200);
/// A session that moves, or whose gateway has died, is at none for a while. Were its filters
/// given up meanwhile, the sources would drop what they have kept for it.
const LINGER: Duration = Duration::from_secs(60);

/// What subscribers and bridges at this gateway want.
#[derive(Clone)]
pub struct Local {
    pub context: Context,
    pub for_bridges: Arc<[Interest]>,
}

impl Local {
    pub fn filters(&self) -> Filters {
        crossing(
            self.for_bridges
                .iter()
                .chain(&self.context.sessions().interests()),
        )
    }

    /// Answers whichever gateway of the cluster runs the tiers. The question is the version that
    /// it has; the answer is nothing, or a newer version and its filters.
    pub fn offer(self, tasks: &mut JoinSet<()>) {
        let context = self.context.clone();
        let Some(cluster) = context.cluster() else {
            return;
        };
        let (count, version) = watch::channel(1_u64);
        let mut changed = context.sessions().interests_changed();
        tasks.spawn(async move {
            while changed.changed().await.is_ok() {
                count.send_modify(|version| *version += 1);
            }
        });
        let most_bytes = context.state().max_record_bytes();
        let answerer = move |mut question: Bytes| -> pith_plugin::Pending<'static, Bytes> {
            let (local, mut version) = (self.clone(), version.clone());
            Box::pin(async move {
                let known = question.try_get_u64().unwrap_or(0);
                let news = async { version.wait_for(|&now| now != known).await.map(|now| *now) };
                Ok(match timeout(HOLD, news).await {
                    Ok(Ok(now)) => pack(now, &local.filters(), most_bytes),
                    _ => Bytes::new(),
                })
            })
        };
        cluster.answer(MATTER, Box::new(answerer));
    }
}

/// A cluster's first offer must have the filters of sessions that it is still loading.
pub async fn carry_over(
    source: &dyn State,
    interests: &BTreeSet<Interest>,
) -> Result<Vec<(Key, Bytes)>, StoreError> {
    let is_in_tiers = saved::exists(source).await?;
    let filters = crossing(interests.iter().filter(|_| is_in_tiers)).into_iter();
    Ok(filters
        .map(|it| (saved::interest(&it), it.into()))
        .collect())
}

fn crossing<'a>(interests: impl Iterator<Item = &'a Interest>) -> Filters {
    let interests = interests.filter(|it| !it.topic_filter.starts_with('$'));
    bounded(interests.map(|it| lanes::selector(&it.topic_filter, it.expression.as_deref())))
}

/// Past the limits, a gateway asks for everything.
fn bounded(all: impl Iterator<Item = String>) -> Filters {
    let (mut filters, mut bytes) = (Filters::new(), 0);
    for filter in all {
        bytes += filter.len();
        if filters.len() + 1 >= MAX_FILTERS || bytes >= MAX_FILTERS_BYTES {
            filters.insert("#".into());
            break;
        }
        filters.insert(filter);
    }
    filters
}

/// No filter holds a zero byte, so one ends each.
fn pack(version: u64, filters: &Filters, most_bytes: usize) -> Bytes {
    let mut answer = version.to_be_bytes().to_vec();
    for filter in filters {
        if answer.len() + filter.len() + b"\0#\0".len() > most_bytes {
            answer.extend(b"#\0");
            break;
        }
        answer.extend(filter.bytes().chain([0]));
    }
    answer.into()
}

fn unpack(mut answer: Bytes) -> Option<(u64, Filters)> {
    let version = answer.try_get_u64().ok()?;
    let filters = str::from_utf8(&answer).ok()?.split_terminator('\0');
    Some((version, filters.map(String::from).collect()))
}

/// A cluster starts from what it wanted last, as not all of its gateways have been heard yet.
pub fn at_first(local: &Local, stored: &Filters) -> Filters {
    match local.context.cluster() {
        None => local.filters(),
        Some(_) => bounded(stored.union(&local.filters()).cloned()),
    }
}

/// Keeps the other gateways in the tiers told of what is wanted here.
pub async fn announce(hub: Arc<Hub>, local: Local, stored: Filters) {
    if let Some(cluster) = hub.context.cluster() {
        return gather(&hub, cluster, &local, stored).await;
    }
    let mut changed = hub.context.sessions().interests_changed();
    loop {
        let filters = local.filters();
        hub.router.lock().want(filters);
        if changed.changed().await.is_err() {
            return;
        }
        sleep(GATHER).await;
    }
}

async fn gather(hub: &Hub, cluster: &dyn Coordinator, local: &Local, mut stored: Filters) {
    let mut held = Held::default();
    held.renew(at_first(local, &stored).iter(), Instant::now(), false);
    let mut gateways = cluster.gateways();
    // `None` until a gateway has answered.
    let mut heard = BTreeMap::<GatewayId, Option<Filters>>::new();
    let mut questions = JoinSet::new();
    let ask = |questions: &mut JoinSet<_>, gateway, known| {
        questions.spawn(question(hub.context.clone(), gateway, known));
    };
    let mut is_stale = true;
    let mut renewed = Instant::now();
    loop {
        for &gateway in &*gateways.borrow_and_update() {
            heard.entry(gateway).or_insert_with(|| {
                ask(&mut questions, gateway, 0);
                None
            });
        }
        if is_stale || renewed.elapsed() >= HOLD {
            let is_complete = cluster.is_ready() && heard.values().all(Option::is_some);
            renewed = Instant::now();
            let filters = held.renew(heard.values().flatten().flatten(), renewed, is_complete);
            // Stored first, so that whoever takes over knows all that was asked for.
            if filters != stored && store(hub.context.state(), &stored, &filters).await {
                stored.clone_from(&filters);
            }
            hub.router.lock().want(filters);
        }
        is_stale = false;
        tokio::select! {
            Some(Ok((gateway, known, news))) = questions.join_next() => {
                if !gateways.borrow().contains(&gateway) {
                    heard.remove(&gateway);
                    continue;
                }
                if news.is_some() {
                    heard.insert(gateway, news);
                    is_stale = true;
                }
                ask(&mut questions, gateway, known);
            }
            Ok(()) = gateways.changed() => {}
            else => return,
        }
    }
}

/// Gives the gateway, the version that is now known of it, and its filters if they are new.
async fn question(
    context: Context,
    gateway: GatewayId,
    known: u64,
) -> (GatewayId, u64, Option<Filters>) {
    sleep(GATHER).await;
    let question = known.to_be_bytes().to_vec().into();
    if let Some(cluster) = context.cluster()
        && let Ok(answer) = cluster.ask(gateway, MATTER, question).await
    {
        let (version, filters) = unpack(answer).unzip();
        return (gateway, version.unwrap_or(known), filters);
    }
    sleep(RETRY).await;
    (gateway, known, None)
}

async fn store(state: &dyn State, old: &Filters, new: &Filters) -> bool {
    let gone = (old.difference(new)).map(|filter| Change::Delete(saved::interest(filter)));
    let come = (new.difference(old))
        .map(|filter| Change::Put(saved::interest(filter), filter.clone().into()));
    state.write(gone.chain(come).collect(), false).await.is_ok()
}

/// Each filter that the cluster asks for, with when some gateway last wanted it.
#[derive(Default)]
struct Held(BTreeMap<String, Instant>);

impl Held {
    /// Unless `wanted` is complete, nothing ages.
    fn renew<'a>(
        &mut self,
        wanted: impl Iterator<Item = &'a String>,
        now: Instant,
        is_complete: bool,
    ) -> Filters {
        if !is_complete {
            self.0.values_mut().for_each(|last| *last = now);
        }
        self.0.extend(wanted.map(|filter| (filter.clone(), now)));
        self.0.retain(|_, last| now - *last < LINGER);
        let filters = bounded(self.0.keys().cloned());
        if self.0.keys().ne(&filters) {
            self.0.retain(|filter, _| filters.contains(filter));
            self.0.insert("#".into(), now);
        }
        filters
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(filters: &[&str]) -> Filters {
        filters.iter().map(|&filter| filter.into()).collect()
    }

    #[test]
    fn a_filter_goes_once_every_gateway_has_done_without_it_for_a_while() {
        let (mut held, start) = (Held::default(), Instant::now());
        let (both, one) = (set(&["a", "b"]), set(&["a"]));
        assert_eq!(held.renew(both.iter(), start, true), both);
        assert_eq!(held.renew(one.iter(), start + LINGER / 2, true), both);
        assert_eq!(held.renew(one.iter(), start + LINGER * 2, false), both);
        assert_eq!(held.renew(one.iter(), start + LINGER * 3, true), one);
    }

    #[test]
    fn what_finds_no_room_is_covered_by_a_wildcard() {
        let many: Filters = (0..MAX_FILTERS * 2).map(|n| format!("t/{n}")).collect();
        let (mut held, start) = (Held::default(), Instant::now());
        let asked = held.renew(many.iter(), start, true);
        assert!(asked.len() <= MAX_FILTERS && asked.contains("#"));
        assert!(
            held.renew([].iter(), start + LINGER / 2, true)
                .contains("#")
        );
        assert_eq!(held.renew([].iter(), start + LINGER * 2, true), set(&[]));

        let answer = pack(7, &many, 100);
        assert!(answer.len() <= 100 && unpack(answer).unwrap().1.contains("#"));
        assert_eq!(unpack(pack(7, &many, usize::MAX)), Some((7, many)));
    }
}
