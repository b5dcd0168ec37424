//! In a cluster, one gateway at a time runs each bridge, and one the tiers.
//!
//! It keeps a duty until it stops or dies. While the cluster holds its writes back, its links
//! stay down, since another gateway may be about to take over.

use std::{io, pin::Pin, sync::Arc, time::Duration};

use pith_plugin::{Context, Coordinator, Lease};
use tokio::{task::JoinSet, time::sleep};

use crate::Error;

/// How often a gateway that stands by asks for the duty.
const ASK: Duration = Duration::from_millis(500);
/// After a failed beginning, so that the others get their turn.
const STAND_BACK: Duration = Duration::from_secs(5);
const LOOK: Duration = Duration::from_millis(100);

pub type Work = Pin<Box<dyn Future<Output = ()> + Send>>;

pub trait Duty: Send + 'static {
    fn name(&self) -> String;

    /// Reads what is stored, which until now another gateway may have changed.
    fn begin(&mut self) -> impl Future<Output = Result<Vec<Work>, Error>> + Send;
}

/// Begins at once if the duty is free, and otherwise stands by for it.
pub async fn assume(
    context: &Context,
    mut duty: impl Duty,
    tasks: &mut JoinSet<()>,
) -> Result<(), Error> {
    let mut work = JoinSet::new();
    let mut is_taken = try_take(context, &mut duty, tasks).await?;
    if !is_taken {
        tracing::info!(duty = duty.name(), "standing by");
    }
    let context = context.clone();
    tasks.spawn(async move {
        while !is_taken {
            sleep(ASK).await;
            match try_take(&context, &mut duty, &mut work).await {
                Ok(taken) => is_taken = taken,
                Err(error) => {
                    tracing::error!(duty = duty.name(), %error, "cannot take over");
                    sleep(STAND_BACK).await;
                }
            }
        }
        while work.join_next().await.is_some() {}
    });
    Ok(())
}

async fn try_take(
    context: &Context,
    duty: &mut impl Duty,
    tasks: &mut JoinSet<()>,
) -> Result<bool, Error> {
    let mut claim: Option<Arc<Lease>> = None;
    if let Some(cluster) = context.cluster() {
        let Some(taken) = self::claim(cluster, &duty.name()).await else {
            return Ok(false);
        };
        tracing::info!(duty = duty.name(), "taking the duty");
        claim = Some(taken.into());
    }
    for work in duty.begin().await? {
        let claim = claim.clone();
        tasks.spawn(async move {
            // Freed only after the last task that could write under it.
            let _claim = claim;
            work.await;
        });
    }
    Ok(true)
}

/// `None` if another gateway has the duty, or the cluster does not answer.
pub async fn claim(cluster: &dyn Coordinator, duty: &str) -> Option<Lease> {
    let name = format!("r{duty}").into();
    cluster
        .acquire(name, None, Box::new(|_| false))
        .await
        .ok()?
}

/// A link ends on this error, rather than by being cancelled in the middle of a write.
pub fn check(context: &Context) -> io::Result<()> {
    match context.cluster() {
        Some(cluster) if !cluster.is_ready() => Err(io::Error::other(
            "it pauses while this gateway cannot reach its cluster",
        )),
        _ => Ok(()),
    }
}

pub async fn until_ready(context: &Context) {
    while check(context).is_err() {
        sleep(LOOK).await;
    }
}
