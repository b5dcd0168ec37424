//! Keeps a backlog for each other gateway, subscribed to the filters that it wants. One task does
//! so, because opening and subscribing sessions must wait, which the router cannot.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    task::{self, Wake, Waker},
    time::Duration,
};

use pith_filter::{Filter, Selector, Views};
use pith_plugin::{Name, Refusal};
use pith_relay::backlog::{self, Backlog, LANES};
use tokio::sync::mpsc;

use crate::{
    frame::Interests,
    saved::{self, Version},
    shared::{OWNER, Shared},
};

const TICK: Duration = Duration::from_millis(200);
const FORGET_AFTER_S: u32 = 7 * 24 * 3600;

/// Tells the task that a lane has messages. It is woken under a session's lock, where the router's
/// lock must not be taken.
struct LaneWaker {
    lane: (Name, u8),
    wake: mpsc::UnboundedSender<(Name, u8)>,
}

impl Wake for LaneWaker {
    fn wake(self: Arc<Self>) {
        let _ = self.wake.send(self.lane.clone());
    }
}

pub struct Backlogs {
    shared: Arc<Shared>,
    /// For each gateway, the version of its filters that its backlog is subscribed to.
    versions: BTreeMap<Name, Version>,
    /// A lane wakes only once between two drains, which bounds this channel.
    wake: mpsc::UnboundedSender<(Name, u8)>,
    woken: mpsc::UnboundedReceiver<(Name, u8)>,
}

impl Backlogs {
    /// Takes up the backlogs of the last run.
    pub async fn new(
        shared: Arc<Shared>,
        versions: BTreeMap<Name, Version>,
    ) -> Result<Self, Refusal> {
        let here = backlog::owners(&shared.site.context, OWNER);
        // The stored versions also name the backlogs whose sessions are at other gateways.
        let named = here.iter().filter_map(|name| Name::new(name).ok());
        let gateways: BTreeSet<_> = named.chain(versions.keys().cloned()).collect();
        let (wake, woken) = mpsc::unbounded_channel();
        let mut backlogs = Self {
            shared,
            versions,
            wake,
            woken,
        };
        for gateway in &gateways {
            let backlog = backlogs.open(gateway).await?;
            // A backlog that has expired, or was ended, must be subscribed anew.
            if backlog.lanes.iter().any(|lane| lane.filters().is_empty()) {
                backlogs.versions.remove(gateway);
            }
            if !here.contains(&**gateway) && backlog.lanes.iter().all(|it| it.filters().is_empty())
            {
                backlogs.shared.router.lock().host.remotes.remove(gateway);
                drop(backlog);
                backlog::end(&backlogs.shared.site.context, &format!("{OWNER}{gateway}"));
                backlogs.note_version(gateway, None).await;
            }
        }
        Ok(backlogs)
    }

    pub async fn run(mut self) {
        let wake = self.shared.router.lock().host.wake_backlogs.clone();
        let mut ticks = tokio::time::interval(TICK);
        loop {
            tokio::select! {
                Some((gateway, lane)) = self.woken.recv() => self.shared.router.lock().wake_lane(&gateway, lane),
                () = wake.notified() => self.settle_all().await,
                _ = ticks.tick() => {
                    for gateway in self.tick() {
                        self.release(&gateway).await;
                    }
                }
            }
        }
    }

    async fn open(&self, gateway: &Name) -> Result<Arc<Backlog>, Refusal> {
        let (site, owner) = (&self.shared.site, format!("{OWNER}{gateway}"));
        let backlog = Arc::new(Backlog::open(&site.context, &owner, OWNER, site.expiry_s).await?);
        self.shared.router.lock().host.remote(gateway).backlog = Some(backlog.clone());
        for (lane, session) in (0..).zip(&backlog.lanes) {
            let waker = Waker::from(Arc::new(LaneWaker {
                lane: (gateway.clone(), lane),
                wake: self.wake.clone(),
            }));
            let cx = task::Context::from_waker(&waker);
            if session.poll_ready(&cx).is_ready() {
                waker.wake();
            }
        }
        Ok(backlog)
    }

    async fn settle_all(&mut self) {
        let unsettled = std::mem::take(&mut self.shared.router.lock().host.unsettled);
        for gateway in unsettled {
            let (backlog, interests, report) = {
                let mut router = self.shared.router.lock();
                let remote = router.host.remote(&gateway);
                let report = remote.report.clone();
                (remote.backlog.clone(), remote.interests.clone(), report)
            };
            if let Some(interests) = interests
                && let Err(refusal) = self.settle(&gateway, backlog, &interests).await
            {
                report.complain(format!("not all that it wants is kept for it: {refusal}"));
            }
        }
    }

    /// Subscribes a gateway's backlog to the filters that it wants.
    async fn settle(
        &mut self,
        gateway: &Name,
        backlog: Option<Arc<Backlog>>,
        interests: &Interests,
    ) -> Result<(), Refusal> {
        // A slow way may bring older filters late, and going back to them would drop messages.
        let is_old =
            |&(store, version): &Version| store == interests.store && version >= interests.version;
        let backlog = match backlog {
            _ if self.versions.get(gateway).is_some_and(is_old) => return Ok(()),
            None if interests.filters.is_empty() => return Ok(()),
            None => self.open(gateway).await?,
            Some(backlog) => backlog,
        };
        // If this fails, new filters only start a little earlier in the log.
        let _ = self.shared.site.context.log().catch_up().await;
        let held: BTreeSet<_> = backlog.lanes[LANES - 1].filters().into_iter().collect();
        let catalog = self.shared.site.context.catalog();
        let usable = |filter: &String| {
            if held.contains(&**filter) {
                return Some(filter.clone());
            }
            let selector = Selector::parse(filter, None, &Views::new()).ok()?;
            let topics = &selector.topic_filter;
            // A content filter that does not fit the schemas here is left to the gateway that
            // asked.
            let fits = |it: &&str| Filter::check(topics, Some(it), &catalog).is_ok();
            let expression = selector.expression.as_deref().filter(fits);
            (!topics.starts_with('$')).then(|| backlog::selector(topics, expression))
        };
        let wanted: BTreeSet<_> = interests.filters.iter().filter_map(usable).collect();
        let new = wanted.iter().filter(|filter| !held.contains(&***filter));
        // New filters come first, so that no message falls between a filter and its replacement.
        // Those that exceed the limit on subscriptions are tried again once the old ones have gone.
        let subscribe = |filter: &String| backlog.subscribe(filter, 2, true);
        let refused: Vec<_> = new.filter(|filter| subscribe(filter).is_err()).collect();
        backlog.keep_only(&wanted);
        let outcome = refused.into_iter().map(subscribe).fold(Ok(()), Result::and);
        backlog.save();
        self.note_version(gateway, Some((interests.store, interests.version)))
            .await;
        outcome
    }

    async fn note_version(&mut self, gateway: &Name, version: Option<Version>) {
        match version {
            Some(version) => self.versions.insert(gateway.clone(), version),
            None => self.versions.remove(gateway),
        };
        let mut publisher = self.shared.site.context.publisher();
        publisher.record_behind(saved::version(gateway, version));
        publisher.flush().await;
    }

    /// Holds the backlogs to their limit. Returns the gateways whose backlogs are to end.
    fn tick(&self) -> Vec<Name> {
        let Shared { site, config, .. } = &*self.shared;
        let limit = site.backlog_limit(config.backlog_messages);
        let forget_after_s = config.forget_after_s.map_or(FORGET_AFTER_S, u32::from);
        let mut router = self.shared.router.lock();
        router.tick(self.shared.now_ms());
        for (gateway, lane) in std::mem::take(&mut router.host.starved) {
            router.wake_lane(&gateway, lane);
        }
        let (mut behind, mut ending) = (BTreeMap::<&Name, u64>::new(), Vec::new());
        for (gateway, remote) in &router.host.remotes {
            let backlog = remote.backlog.as_ref();
            let waiting = backlog.map_or(0, |it| it.shed_to(limit, &remote.report));
            let is_lost = match &remote.via {
                Ok(peer) => {
                    *behind.entry(peer).or_default() += waiting;
                    false
                }
                Err(since) => since.elapsed().as_secs() >= forget_after_s.into(),
            };
            if is_lost || backlog.is_some_and(|it| it.is_disconnected()) {
                ending.push(gateway.clone());
            }
        }
        for (peer, link) in &router.host.links {
            link.report
                .update(|status| status.backlog = behind.get(peer).copied().unwrap_or(0));
        }
        ending
    }

    /// Ends the backlog of a gateway that is lost for good, or opens one again whose sessions an
    /// administrator has taken away.
    async fn release(&mut self, gateway: &Name) {
        let Some(remote) = self.shared.router.lock().host.remotes.remove(gateway) else {
            return;
        };
        let was_disconnected = remote.backlog.is_some_and(|it| it.is_disconnected());
        self.shared.router.lock().forget(gateway);
        if was_disconnected {
            if let Err(refusal) = self.open(gateway).await {
                remote.report.complain(refusal.detail);
            }
        } else {
            let owner = format!("{OWNER}{gateway}");
            tracing::warn!(
                name = &**gateway,
                dropped = backlog::unfinished(&self.shared.site.context, &owner),
                "a gateway that has been out of reach is forgotten"
            );
            backlog::end(&self.shared.site.context, &owner);
        }
        self.note_version(gateway, None).await;
    }
}
