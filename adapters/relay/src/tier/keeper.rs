//! Keeps a backlog for each gateway that wants something.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    task::{self, Wake, Waker},
    time::Duration,
};

use pith_filter::{Filter, Selector, Views};
use pith_plugin::Refusal;
use tokio::sync::mpsc;

use super::{
    Hub, OWNER,
    frame::Wants,
    saved::{self, Version},
};
use crate::{
    Name,
    lanes::{self, Lanes},
};

const TICK: Duration = Duration::from_millis(200);
const FORGET_AFTER_S: u32 = 7 * 24 * 3600;

/// It is woken under a session's lock, so it only leaves word.
struct Bell {
    lane: (Name, u8),
    news: mpsc::UnboundedSender<(Name, u8)>,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.news.send(self.lane.clone());
    }
}

pub struct Keeper {
    hub: Arc<Hub>,
    /// What each gateway's lanes are subscribed to.
    versions: BTreeMap<Name, Version>,
    /// A lane rings once between two drains, which bounds it.
    news: mpsc::UnboundedSender<(Name, u8)>,
    rung: mpsc::UnboundedReceiver<(Name, u8)>,
}

impl Keeper {
    /// Takes up the backlogs of the last run.
    pub async fn new(
        hub: Arc<Hub>,
        mut versions: BTreeMap<Name, Version>,
    ) -> Result<Self, Refusal> {
        let mut gateways: BTreeSet<_> = (lanes::owners(&hub.context, OWNER).iter())
            .filter_map(|owner| Name::new(&owner[OWNER.len()..]).ok())
            .collect();
        if hub.context.cluster().is_some() {
            // Their sessions may be at any of its gateways.
            gateways.extend(versions.keys().cloned());
        }
        versions.retain(|gateway, _| gateways.contains(gateway));
        let (news, rung) = mpsc::unbounded_channel();
        let mut keeper = Self {
            hub,
            versions,
            news,
            rung,
        };
        for gateway in &gateways {
            let lanes = keeper.open(gateway).await?;
            // One that has lapsed, or was ended, must be subscribed anew.
            if lanes.sessions.iter().any(|it| it.filters().is_empty()) {
                keeper.versions.remove(gateway);
            }
        }
        Ok(keeper)
    }

    pub async fn run(mut self) {
        let wake = self.hub.router.lock().host.wake_keeper.clone();
        let mut ticks = tokio::time::interval(TICK);
        loop {
            tokio::select! {
                Some((gateway, lane)) = self.rung.recv() => self.hub.router.lock().news(&gateway, lane),
                () = wake.notified() => self.settle_all().await,
                _ = ticks.tick() => {
                    for gateway in self.tick() {
                        self.release(&gateway).await;
                    }
                }
            }
        }
    }

    async fn open(&self, gateway: &Name) -> Result<Arc<Lanes>, Refusal> {
        let lanes = Lanes::open(
            &self.hub.context,
            &format!("{OWNER}{gateway}"),
            &self.hub.identity,
            self.hub.expiry_s,
        )
        .await?;
        let lanes = Arc::new(lanes);
        self.hub.router.lock().host.remote(gateway).lanes = Some(lanes.clone());
        for (lane, session) in (0..).zip(&lanes.sessions) {
            let waker = Waker::from(Arc::new(Bell {
                lane: (gateway.clone(), lane),
                news: self.news.clone(),
            }));
            if session
                .poll_ready(&task::Context::from_waker(&waker))
                .is_ready()
            {
                waker.wake();
            }
        }
        Ok(lanes)
    }

    async fn settle_all(&mut self) {
        let unsettled = std::mem::take(&mut self.hub.router.lock().host.unsettled);
        for gateway in unsettled {
            let (lanes, wants, report) = {
                let mut router = self.hub.router.lock();
                let remote = router.host.remote(&gateway);
                (
                    remote.lanes.clone(),
                    remote.wants.clone(),
                    remote.report.clone(),
                )
            };
            if let Some(wants) = wants
                && let Err(refusal) = self.settle(&gateway, lanes, &wants).await
            {
                report.complain(format!("not all that it wants is kept for it: {refusal}"));
            }
        }
    }

    async fn settle(
        &mut self,
        gateway: &Name,
        lanes: Option<Arc<Lanes>>,
        wants: &Wants,
    ) -> Result<(), Refusal> {
        // A slow way may bring what it wanted earlier, and that would drop part of its backlog.
        let is_old = |&(store, version): &Version| store == wants.store && version >= wants.version;
        let lanes = match lanes {
            _ if self.versions.get(gateway).is_some_and(is_old) => return Ok(()),
            None if wants.filters.is_empty() => return Ok(()),
            None => self.open(gateway).await?,
            Some(lanes) => lanes,
        };
        // Without it, new filters only start a little earlier.
        let _ = self.hub.context.log().catch_up().await;
        let held: BTreeSet<_> = lanes.sessions[lanes::LANES - 1]
            .filters()
            .into_iter()
            .collect();
        let catalog = self.hub.context.catalog();
        let usable = |filter: &String| {
            if held.contains(&**filter) {
                return Some(filter.clone());
            }
            let Selector {
                topic_filter,
                expression,
                ..
            } = Selector::parse(filter, None, &Views::new()).ok()?;
            // What this gateway's schemas cannot judge is left to the one that asked.
            let expression =
                expression.filter(|it| Filter::check(&topic_filter, Some(it), &catalog).is_ok());
            (!topic_filter.starts_with('$'))
                .then(|| lanes::selector(&topic_filter, expression.as_deref()))
        };
        let wanted: BTreeSet<_> = wants.filters.iter().filter_map(usable).collect();
        let new = wanted.iter().filter(|filter| !held.contains(&***filter));
        // The new come first, so that nothing falls between a filter and its replacement;
        // those that find no room get it once the old have gone.
        let refused: Vec<_> = new
            .filter(|filter| lanes.subscribe(filter, 2, true).is_err())
            .collect();
        lanes.keep_only(&wanted);
        let outcome = refused
            .iter()
            .map(|filter| lanes.subscribe(filter, 2, true))
            .fold(Ok(()), Result::and);
        lanes
            .sessions
            .iter()
            .for_each(|session| drop(session.save()));
        self.note_version(gateway, Some((wants.store, wants.version)))
            .await;
        outcome
    }

    async fn note_version(&mut self, gateway: &Name, version: Option<Version>) {
        match version {
            Some(version) => self.versions.insert(gateway.clone(), version),
            None => self.versions.remove(gateway),
        };
        let mut publisher = self.hub.context.publisher();
        publisher.record_behind(saved::version(gateway, version));
        publisher.flush().await;
    }

    /// Holds the backlogs to their limit. Returns the gateways whose backlogs are to end.
    fn tick(&self) -> Vec<Name> {
        let Hub {
            context, config, ..
        } = &*self.hub;
        let limit = config
            .backlog_messages
            .unwrap_or(context.limits().backlog_messages);
        let forget_after_s = config.forget_after_s.map_or(FORGET_AFTER_S, u32::from);
        let mut router = self.hub.router.lock();
        router.tick(self.hub.now_ms());
        let (mut behind, mut ending) = (BTreeMap::<&Name, u64>::new(), Vec::new());
        for (gateway, remote) in &router.host.remotes {
            let (backlog, shed) = remote
                .lanes
                .as_ref()
                .map_or((0, 0), |lanes| lanes.shed_to(limit));
            remote
                .report
                .update(|status| (status.backlog, status.shed) = (backlog, status.shed + shed));
            if let Ok(peer) = &remote.via {
                *behind.entry(peer).or_default() += backlog;
            }
            let is_lost = remote
                .via
                .as_ref()
                .is_err_and(|since| since.elapsed().as_secs() >= forget_after_s.into());
            if is_lost
                || remote
                    .lanes
                    .as_ref()
                    .is_some_and(|lanes| lanes.is_dismissed())
            {
                ending.push(gateway.clone());
            }
        }
        for (peer, link) in &router.host.links {
            link.report
                .update(|status| status.backlog = behind.get(peer).copied().unwrap_or(0));
        }
        ending
    }

    /// A gateway that is lost for good, or whose sessions an administrator has taken away.
    async fn release(&mut self, gateway: &Name) {
        let Some(remote) = self.hub.router.lock().host.remotes.remove(gateway) else {
            return;
        };
        let was_dismissed = remote.lanes.is_some_and(|lanes| lanes.is_dismissed());
        self.hub.router.lock().forget(gateway);
        if was_dismissed {
            if let Err(refusal) = self.open(gateway).await {
                remote.report.complain(refusal.detail);
            }
        } else {
            let owner = format!("{OWNER}{gateway}");
            tracing::warn!(
                name = &**gateway,
                dropped = lanes::unfinished(&self.hub.context, &owner),
                "a gateway that has been out of reach is forgotten"
            );
            lanes::end(&self.hub.context, &owner);
        }
        self.note_version(gateway, None).await;
    }
}
