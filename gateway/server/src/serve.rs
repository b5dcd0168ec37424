//! `pith serve`: runs the gateway until a signal or a command says otherwise.

use std::{env, os::unix::process::CommandExt, process::Command};

use miette::{IntoDiagnostic, Result, bail, miette};
use pith_store::control::Request;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    config::{Config, Flags, Written},
    gateway::{Addresses, Gateway},
    log, panics, site,
};

pub enum Ending {
    Stop,
    /// A restore waits in the data directory, or the gateway has lost its place in the cluster.
    Restart,
}

pub fn run(flags: Flags) -> Result<()> {
    let program = env::current_exe().into_diagnostic()?;
    let mut arguments: Vec<_> = env::args_os().skip(1).collect();
    let ready = |_| {
        // The flag vouches for the schemas of this start, and not for later edits.
        arguments.retain(|argument| argument != "--accept-breaking");
        tell_systemd();
    };
    match until_stopped(&flags, ready)? {
        Ending::Stop => Ok(()),
        Ending::Restart => {
            let error = Command::new(program).args(arguments).exec();
            Err(miette!("cannot start again: {error}"))
        }
    }
}

/// Calls `ready` once every listener accepts.
pub fn until_stopped(flags: &Flags, ready: impl FnOnce(Addresses)) -> Result<Ending> {
    let (config, written) = flags.load_written()?;
    log::start(config.log);
    if let Some(file) = &flags.location.config {
        tracing::info!(file = %file.display(), "configured");
    }
    allow_all_open_files();
    let runtime = tokio::runtime::Runtime::new().into_diagnostic()?;
    let serving = start_and_serve(config, written, flags, ready);
    let ending = panics::exit_on_panic(|| runtime.block_on(serving));
    runtime.shutdown_background();
    ending
}

async fn start_and_serve(
    config: Config,
    written: Written,
    flags: &Flags,
    ready: impl FnOnce(Addresses),
) -> Result<Ending> {
    let listen = |kind| signal(kind).into_diagnostic();
    let mut hangup = listen(SignalKind::hangup())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    // In a cluster the start waits for NATS.
    let is_clustered = config.cluster.url.is_some();
    // A cluster's users and devices are in no files.
    let single = (!is_clustered).then(|| config.clone());
    single.iter().try_for_each(site::loaded::compare)?;
    let started = tokio::select! {
        started = Gateway::start(config, written, flags.accept_breaking) => started?,
        _ = terminate.recv(), if is_clustered => return Ok(Ending::Stop),
        _ = interrupt.recv(), if is_clustered => return Ok(Ending::Stop),
    };
    let Some(mut gateway) = started else {
        return Ok(Ending::Restart);
    };
    single
        .iter()
        .for_each(|config| site::loaded::remember(config, config.data()));
    let reload = async |gateway: &mut Gateway, accepts_breaking| {
        let outcome = gateway.reload(flags, accepts_breaking).await;
        if let (Ok(_), Some(running), Ok(config)) = (&outcome, &single, flags.load()) {
            site::loaded::remember(&config, running.data());
        }
        outcome
    };
    let mut ousted = std::pin::pin!(gateway.ousted());
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "ready");
    ready(gateway.addresses);
    let ending = loop {
        tokio::select! {
            _ = terminate.recv() => break Ending::Stop,
            _ = interrupt.recv() => break Ending::Stop,
            _ = hangup.recv() => drop(reload(&mut gateway, false).await),
            Some(request) = gateway.requests.recv() => match request {
                Request::Reload { accepts_breaking, reply } => {
                    drop(reply.send(reload(&mut gateway, accepts_breaking).await));
                }
                Request::Converse(conversation) => gateway.converse(conversation),
                Request::Restart => break Ending::Restart,
            },
            cause = &mut ousted => {
                tracing::error!(cause, "starting again");
                return Ok(Ending::Restart);
            }
            cause = gateway.broker.failed() => {
                bail!("messages can no longer be delivered: {cause}")
            }
            () = gateway.compact.failed() => bail!("the compact listener has failed"),
        }
    };
    tracing::info!("stopping");
    gateway.stop().await?;
    tracing::info!("stopped");
    Ok(ending)
}

/// Does nothing unless the gateway runs as a unit of `Type=notify`.
fn tell_systemd() {
    if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
        tracing::warn!(%error, "cannot tell systemd that the gateway is ready");
    }
}

/// The usual soft limit of 1,024 would refuse clients long before `limits.connections`.
fn allow_all_open_files() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    ) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}
