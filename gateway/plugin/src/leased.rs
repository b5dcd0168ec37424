//! Work that one gateway at a time must do, such as running a bridge.
//!
//! The gateway that gets the lease keeps it until it stops or dies, and the others stand by. A
//! gateway on its own always gets the lease, so it begins at once and logs nothing.

use std::{fmt::Display, pin::Pin, sync::Arc, time::Duration};

use tokio::{task::JoinSet, time::sleep};

use crate::{Context, Lease};

/// How often a gateway that stands by asks for the lease.
const ASK_INTERVAL: Duration = Duration::from_millis(500);
/// The pause after a takeover has failed, so that another gateway can try.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const READY_INTERVAL: Duration = Duration::from_millis(100);

/// A future that is to run as a task of its own.
pub type Job = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Runs the jobs that `begin` makes under the lease `name`, standing by until that is free.
///
/// `begin` is called once the lease is held. It should read the stored state then, because another
/// gateway may have changed it until that moment. If the lease is free, `begin` has finished when
/// this returns, and its error is returned. After standing by, an error is logged and the lease is
/// asked for again. The caller spawns the returned jobs, and the lease ends with the last of them.
pub async fn run_leased<F, E>(
    context: &Context,
    name: &str,
    mut begin: impl FnMut() -> F + Send + 'static,
) -> Result<Vec<Job>, E>
where
    F: Future<Output = Result<Vec<Job>, E>> + Send,
    E: Display,
{
    if let Some(lease) = try_lease(context, name).await {
        return Ok(holding(lease, begin().await?));
    }
    tracing::info!(lease = name, "standing by");
    let (context, name) = (context.clone(), name.to_owned());
    let stand_by = async move {
        let jobs = loop {
            sleep(ASK_INTERVAL).await;
            let Some(lease) = try_lease(&context, &name).await else {
                continue;
            };
            tracing::info!(lease = name, "taking over");
            match begin().await {
                Ok(jobs) => break holding(lease, jobs),
                Err(error) => tracing::error!(lease = name, %error, "cannot take over"),
            }
            drop(lease);
            sleep(PAUSE_AFTER_FAILURE).await;
        };
        JoinSet::from_iter(jobs).join_all().await;
    };
    Ok(vec![Box::pin(stand_by)])
}

/// Takes the lease that [`run_leased`] uses for `name`. Gives `None` if another gateway holds it,
/// or if the cluster does not answer.
pub async fn try_lease(context: &Context, name: &str) -> Option<Lease> {
    // The prefix keeps these leases apart from those of sessions and devices.
    let (name, keep) = (format!("r{name}").into(), Box::new(|_: &[u8]| false));
    context.coordinator().acquire(name, None, keep).await.ok()?
}

/// Waits while this gateway's leases are in doubt, since another gateway may be about to take over.
pub async fn until_ready(context: &Context) {
    while !context.coordinator().is_ready() {
        sleep(READY_INTERVAL).await;
    }
}

/// Gives each job a share of the lease, so that no job can still write once the lease is free.
fn holding(lease: Lease, jobs: Vec<Job>) -> Vec<Job> {
    let lease = Arc::new(lease);
    let hold = |job: Job| -> Job {
        let lease = lease.clone();
        Box::pin(async move {
            let _lease = lease;
            job.await;
        })
    };
    jobs.into_iter().map(hold).collect()
}
