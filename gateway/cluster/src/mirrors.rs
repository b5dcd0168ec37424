//! Copies of whole spaces, kept up with the state's stream.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use pith_store::{Mirror, Space};
use tokio::sync::watch;

use crate::{log::raise, member::Member, reader::Reader, state::Cell};

pub const REFRESH: &str = "refresh";

/// By the number of the space.
#[derive(Default)]
pub struct Mirrors(Mutex<HashMap<u8, Arc<Progress>>>);

/// Sequences: the first that is not applied yet, and one that someone waits for.
#[derive(Default)]
struct Progress {
    reached: watch::Sender<u64>,
    awaited: watch::Sender<u64>,
}

impl Member {
    pub async fn mirror(self: &Arc<Self>, space: Space, mut mirror: Mirror) {
        let progress = Arc::new(Progress::default());
        self.mirrors.0.lock().insert(space as u8, progress.clone());
        self.spawn(async move |member| {
            let subjects = vec![member.state.filter(&space.key(""))];
            let mut reader = Reader::new(&member.state.stream, subjects, 1);
            let mut awaited = progress.awaited.subscribe();
            loop {
                for stored in reader.more(&mut awaited).await {
                    let Cell { name, value, .. } = Cell::read(&stored);
                    mirror(name, value);
                }
                raise(&progress.reached, reader.next);
            }
        });
        self.refresh(space as u8).await;
    }

    pub async fn refresh(&self, space: u8) {
        let Some(progress) = self.mirrors.0.lock().get(&space).cloned() else {
            return;
        };
        let end = self.state.stream.sequences().await.end;
        raise(&progress.awaited, end);
        let mut reached = progress.reached.subscribe();
        let _ = reached.wait_for(|&reached| reached >= end).await;
    }

    /// A gateway that does not answer catches up by itself, or is soon dead.
    pub async fn spread(&self, space: Space) {
        let others = self.others().into_iter();
        let asked = others.map(|gateway| self.ask(gateway, REFRESH, vec![space as u8].into()));
        tokio::join!(self.refresh(space as u8), join_all(asked));
    }
}
