//! Carries messages to and from other brokers: `bridge` speaks MQTT to any of them, and `tier`
//! joins Pith gateways into one network.
//!
//! What waits for a link lies in the log, behind four `lanes`. A `wire` holds the rate cap, and
//! a `window` keeps so little in flight that an alarm need not queue. What a receiver refuses
//! is set `aside`. In a cluster, each link is one gateway's `duty`.

mod aside;
mod backoff;
mod bridge;
mod dial;
mod duty;
mod lanes;
mod name;
mod status;
mod stored;
mod tier;
mod window;
mod wire;

use std::{collections::BTreeSet, sync::Arc};

pub use bridge::config::Bridge;
use bytes::Bytes;
pub use dial::ClientTls;
pub use name::Name;
use pith_plugin::{Context, Interest, Key, NEVER_EXPIRES, Refusal, StoreError};
pub use status::{Kind, State, Status, Statuses};
pub use tier::{Listener, config::Tier};
use tokio::task::JoinSet;

const DAY_S: u64 = 24 * 3600;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// What the configuration says of other brokers.
pub struct Setup<'a> {
    pub name: Option<Name>,
    pub bridges: &'a [Bridge],
    pub tier: &'a Tier,
    /// Bound to `tier.listen`.
    pub listener: Option<Listener>,
    /// How long the log keeps a message.
    pub max_age_s: u64,
}

/// What every link starts from.
#[derive(Clone)]
struct Site {
    context: Context,
    name: Name,
    statuses: Statuses,
    /// How long a backlog outlives the last gateway that ran its link.
    expiry_s: u32,
}

/// Starts the links as `tasks`, which must end before the broker stops. Whatever subscribes
/// at the gateway's start must have done so, or other gateways drop what they have kept for it.
pub async fn start(
    context: &Context,
    setup: Setup<'_>,
    tasks: &mut JoinSet<()>,
) -> Result<Statuses, Error> {
    let statuses = Statuses::default();
    let is_clustered = context.cluster().is_some();
    let mut local = tier::Local {
        context: context.clone(),
        for_bridges: Arc::new([]),
    };
    let lapse_s = setup.max_age_s.clamp(DAY_S, (NEVER_EXPIRES - 1).into()) as u32;
    let backlogs = bridge::Backlogs::find(context, setup.bridges, lapse_s).await?;
    if !setup.bridges.is_empty() || setup.tier.is_used() {
        let site = Site {
            context: context.clone(),
            name: Name::settle(context, setup.name).await?,
            statuses: statuses.clone(),
            // One gateway of a cluster cannot tell that a link has left every configuration.
            expiry_s: if is_clustered { lapse_s } else { NEVER_EXPIRES },
        };
        let mut bridges = Vec::new();
        for (place, config) in setup.bridges.iter().enumerate() {
            let (backlog, earlier) = (&backlogs.taken[place], &setup.bridges[..place]);
            bridges.push(bridge::Plan::new(&site, config, backlog, earlier)?);
        }
        local.for_bridges = bridges.iter().flat_map(|it| it.interests.clone()).collect();
        let tier = (setup.tier.is_used())
            .then(|| tier::Plan::new(&site, setup.tier, setup.listener, local.clone()))
            .transpose()?;
        backlogs.save(context).await;
        for bridge in bridges {
            duty::assume(context, bridge, tasks).await?;
        }
        if let Some(tier) = tier {
            duty::assume(context, tier, tasks).await?;
        }
        tasks.spawn(statuses.clone().export());
    }
    local.offer(tasks);
    // Last, so that a configuration that is refused costs no backlog.
    if !is_clustered {
        backlogs.park_the_rest(context, lapse_s).await?;
        if !setup.tier.is_used() {
            for owner in lanes::owners(context, tier::OWNER) {
                lanes::park(context, &owner, &owner[tier::OWNER.len()..], 0, lapse_s).await?;
            }
        }
    }
    Ok(statuses)
}

/// What a cluster needs, besides all that `source` holds, to take over a single gateway's links.
pub async fn carry_over(
    source: &dyn pith_plugin::State,
    name: Option<&Name>,
    interests: &BTreeSet<Interest>,
) -> Result<Vec<(Key, Bytes)>, StoreError> {
    let mut keys = tier::carry_over(source, interests).await?;
    keys.extend(name.map(|name| (Name::key(), name.to_string().into())));
    Ok(keys)
}
