//! Gateways in tiers.
//!
//! `greet` makes a `link`, which passes frames between the `codec` and the router in `core`. The
//! router takes from the backlogs of the `keeper` through its `host`, and hands what has come to
//! `arrivals`. Its lock is taken before any of the broker's.

mod admission;
mod arrivals;
mod codec;
pub mod config;
mod core;
mod frame;
mod greet;
mod host;
mod interests;
mod keeper;
mod link;
mod port;
mod saved;

use std::sync::Arc;

pub use greet::Listener;
pub use interests::{Local, carry_over};
use parking_lot::Mutex;
use pith_access::Identity;
use pith_plugin::Context;
use tokio::time::Instant;

use self::{
    arrivals::Arrivals,
    config::Tier,
    core::Router,
    frame::Wants,
    greet::Uplink,
    host::{Epoch, Gateway},
    keeper::Keeper,
    port::Port,
    saved::Saved,
};
use crate::{
    Error, Kind, Name, Site, Statuses,
    aside::{Inbox, Owner},
    duty::{Duty, Work},
};

/// Starts the name of the sessions that are another gateway's backlog.
pub const OWNER: &str = "$tier/";

struct Hub {
    name: Name,
    config: Tier,
    context: Context,
    /// Owns the backlogs and publishes what arrives, so that the one never holds the other.
    identity: Identity,
    expiry_s: u32,
    statuses: Statuses,
    router: Mutex<Router<Gateway>>,
    started: Instant,
}

impl Hub {
    fn ms_at(&self, instant: Instant) -> u64 {
        instant.duration_since(self.started).as_millis() as u64
    }

    fn now_ms(&self) -> u64 {
        self.ms_at(Instant::now())
    }
}

/// The gateway's place in the tiers, with its configuration checked.
pub struct Plan {
    site: Site,
    config: Tier,
    port: Option<Port>,
    local: Local,
}

impl Plan {
    pub fn new(
        site: &Site,
        config: &Tier,
        listener: Option<Listener>,
        local: Local,
    ) -> Result<Self, Error> {
        for parent in &config.parent {
            greet::prepare(&site.name, parent)?;
        }
        let is_clustered = site.context.cluster().is_some();
        let port = listener.map(|listener| Port::new(listener, is_clustered));
        Ok(Self {
            site: site.clone(),
            config: config.clone(),
            port: port.transpose()?,
            local,
        })
    }
}

impl Duty for Plan {
    fn name(&self) -> String {
        OWNER.into()
    }

    async fn begin(&mut self) -> Result<Vec<Work>, Error> {
        let Site {
            context,
            name,
            statuses,
            expiry_s,
        } = self.site.clone();
        let Saved {
            own,
            marks,
            versions,
            retained,
            interests,
        } = Saved::load(&context).await?;
        // Complete from the first offer on, or the others would drop what they have kept for it.
        let wants = Wants {
            filters: interests::at_first(&self.local, &interests),
            ..own
        };
        let epoch = Epoch {
            id: fastrand::u32(1..),
            first_offset: context.log().settle().await?,
        };
        let owner = Owner {
            context: context.clone(),
            name: OWNER.into(),
            kind: Kind::Gateway,
            link: "all".into(),
            max_messages: (self.config.backlog_messages)
                .unwrap_or(context.limits().backlog_messages),
        };
        let inbox = Inbox::open(owner, Identity::service(OWNER)).await?;
        let host = Gateway::new(context.clone(), statuses.clone(), epoch);
        let router = Router::new(host, name.clone(), wants, marks, fastrand::u64(..));
        let hub = Arc::new(Hub {
            router: Mutex::new(router),
            name,
            config: self.config.clone(),
            context,
            identity: Identity::service(OWNER),
            expiry_s,
            statuses,
            started: Instant::now(),
        });
        let weak_hub = Arc::downgrade(&hub);
        hub.context
            .ingest()
            .return_verdicts_by(Box::new(move |source, ticket, verdict| {
                if let (Some(hub), Ok(source)) = (weak_hub.upgrade(), Name::new(source)) {
                    hub.router.lock().return_verdict(&source, ticket, verdict);
                }
            }));
        let arrivals = Arrivals {
            hub: hub.clone(),
            retained,
            inbox,
        };
        let keeper = Keeper::new(hub.clone(), versions).await?;
        let announce = interests::announce(hub.clone(), self.local.clone(), interests);
        let mut work: Vec<Work> = vec![
            Box::pin(keeper.run()),
            Box::pin(announce),
            Box::pin(arrivals.run()),
        ];
        for parent in &self.config.parent {
            work.push(Box::pin(Uplink::new(&hub, parent)?.run()));
        }
        if let Some(port) = &mut self.port {
            work.push(Box::pin(port.open()?.serve(hub)));
        }
        Ok(work)
    }
}
