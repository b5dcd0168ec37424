//! Keeps copies of whole spaces in step with the state's stream, one task for each space.
//!
//! A gateway reads users, retained messages and the like from such a copy, so that no message waits
//! for a round trip to NATS.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use pith_store::{Mirror, Space};
use tokio::sync::watch;

use crate::{log::raise, member::Member, peers::ask, reader::Reader, state::Entry, stream::Result};

pub const REFRESH: &str = "refresh";

pub struct Mirrors {
    member: Arc<Member>,
    /// By the number of the space.
    spaces: Mutex<HashMap<u8, Arc<Progress>>>,
}

/// `reached` is the first sequence that is not applied yet, and `awaited` one that a caller needs.
#[derive(Default)]
struct Progress {
    reached: watch::Sender<u64>,
    awaited: watch::Sender<u64>,
}

impl Mirrors {
    pub fn new(member: Arc<Member>) -> Self {
        let spaces = Mutex::default();
        Self { member, spaces }
    }

    pub async fn mirror(&self, space: Space, mut mirror: Mirror) {
        let progress = Arc::new(Progress::default());
        self.spaces.lock().insert(space as u8, progress.clone());
        self.member.spawn(async move |member| {
            let subjects = vec![member.state.filter(&space.key(""))];
            let mut reader = Reader::new(&member.state.stream, subjects, 1);
            let mut awaited = progress.awaited.subscribe();
            loop {
                for stored in reader.more(&mut awaited).await {
                    let Entry { name, value, .. } = Entry::read(&stored);
                    mirror(name, value);
                }
                raise(&progress.reached, reader.next);
            }
        });
        self.refresh(space as u8).await;
    }

    pub async fn refresh(&self, space: u8) {
        let Some(progress) = self.spaces.lock().get(&space).cloned() else {
            return;
        };
        let end = self.member.state.stream.sequences().await.end;
        raise(&progress.awaited, end);
        let mut reached = progress.reached.subscribe();
        let _ = reached.wait_for(|&reached| reached >= end).await;
    }

    /// Serves another gateway's [`Self::spread`], whose question is the number of a space.
    pub async fn answer(self: Arc<Self>, question: Bytes) -> Result<Bytes> {
        if let [space] = *question {
            self.refresh(space).await;
        }
        Ok(Bytes::new())
    }

    /// Refreshes the mirror at every gateway. One that does not answer will catch up or be found
    /// dead.
    pub async fn spread(&self, space: Space) {
        let others = self.member.others().into_iter();
        let asked =
            others.map(|gateway| ask(&self.member, gateway, REFRESH, vec![space as u8].into()));
        tokio::join!(self.refresh(space as u8), join_all(asked));
    }
}
