//! Keeps file descriptors back from clients, so that the store, health and metrics never lack one.
//!
//! The system always gives out the lowest free number. So a connection is closed if its number is
//! among the highest that the process may have, and those stay free without anything being counted.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
};

use rustix::process::{Resource, getrlimit};

use crate::{Reason, Refusal};

/// The store keeps up to 128 files open. The rest are for its writes, the index of history, the
/// control socket, links and the spare HTTP connections.
const KEPT_BACK: u64 = 256;

/// Where a descriptor lies among those that the process may have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Descriptor {
    ForClients,
    /// In the first eighth of those that are kept back, which may be lent for a short exchange.
    Lent,
    KeptBack,
}

impl Descriptor {
    pub fn of(file: &impl AsRawFd) -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let kept_back = KEPT_BACK.min(limit / 2);
        match (file.as_raw_fd() as u64).checked_sub(limit - kept_back) {
            None => Self::ForClients,
            Some(beyond) if beyond < kept_back / 8 => Self::Lent,
            Some(_) => Self::KeptBack,
        }
    }
}

/// To be asked before connecting out on a client's behalf, as for a callback.
pub fn check_descriptors() -> Result<(), Refusal> {
    let next = io::stderr().as_fd().try_clone_to_owned();
    match next.is_ok_and(|next| Descriptor::of(&next) != Descriptor::KeptBack) {
        true => Ok(()),
        false => Err(Shortage::OpenFiles.refuse()),
    }
}

/// Why a connection is refused, besides the keys of `[limits]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shortage {
    OpenFiles,
    HttpConnections,
}

impl Shortage {
    pub const ALL: [Self; 2] = [Self::OpenFiles, Self::HttpConnections];

    pub fn count(self, connections: u64) {
        let reason = match self {
            Self::OpenFiles => "open_files",
            Self::HttpConnections => "http_connections",
        };
        metrics::counter!("pith_connections_refused_total", "reason" => reason)
            .increment(connections);
    }

    /// Counts a refused connection, and words the refusal.
    pub fn refuse(self) -> Refusal {
        self.count(1);
        let detail = match self {
            Self::OpenFiles => "the limit on open files is nearly reached; raise `ulimit -n`",
            Self::HttpConnections => "the HTTP port has all the connections that it takes",
        };
        Refusal::new(Reason::Limit, detail)
    }
}
