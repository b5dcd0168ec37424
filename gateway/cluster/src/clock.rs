//! The one steady clock that the gateways of a cluster share, whatever their wall clocks say.
//!
//! A gateway that joins takes the time from one that runs. The first to start resumes from the
//! stored checkpoint. Machines drift apart, so each gateway also keeps up with the fastest.

use std::{sync::Arc, time::Duration};

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream::FuturesUnordered};
use pith_clock::{Checkpoint, set_steady_ms, steady_ms};
use pith_store::{GatewayId, Key, Space};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use crate::{
    member::{CALL_TIMEOUT, Member},
    mirrors::Mirrors,
    peers::ask,
    stream::Result,
};

pub const CLOCK: &str = "clock";
const ROUND: Duration = Duration::from_secs(5);
const ASK_AGAIN: Duration = Duration::from_millis(200);

pub struct Clock {
    member: Arc<Member>,
    /// Whether this process has the cluster's time. It is locked while a checkpoint is being
    /// resumed, so that a gateway which has seen the new checkpoint gets the time that goes with it.
    is_set: Mutex<bool>,
}

enum Heard {
    Time(u64),
    /// Every other gateway has said that it has no time yet.
    NoTime,
    Silence,
}

pub fn key() -> Key {
    Space::Settings.key("clock")
}

impl Clock {
    pub fn new(member: Arc<Member>) -> Self {
        let is_set = Mutex::new(false);
        Self { member, is_set }
    }

    /// The time for another gateway. A command, or a gateway that is still joining, answers
    /// nothing.
    pub async fn answer(self: Arc<Self>) -> Result<Bytes> {
        let time = self.is_set.lock().await.then(steady_ms);
        Ok(time.map_or_else(Bytes::new, |time| time.to_be_bytes().to_vec().into()))
    }

    /// Sets this process's steady clock, before any deadline is read or made.
    pub async fn join(&self, mirrors: &Mirrors) {
        let started = Instant::now();
        loop {
            let (sequence, entry) = self.member.state.get(&key()).await;
            let stored = entry.value.and_then(|it| Checkpoint::from_bytes(&it));
            mirrors.refresh(Space::Gateways as u8).await;
            // A checkpoint from another machine, or another boot, gives only an estimate. A
            // gateway that is silent may know better, so it is waited for until it is found dead.
            let is_estimate = stored.is_some_and(|it| it.boot != Checkpoint::now().boot);
            match self.ask_for_time(self.member.others()).await {
                Heard::Time(time) => {
                    set_steady_ms(time);
                    *self.is_set.lock().await = true;
                    return;
                }
                Heard::Silence if is_estimate && started.elapsed() < CALL_TIMEOUT => {
                    sleep(ASK_AGAIN).await;
                }
                _ if self.resume(sequence, stored).await => return,
                _ => {}
            }
        }
    }

    /// False if another gateway has stored a checkpoint since `sequence`.
    async fn resume(&self, sequence: u64, stored: Option<Checkpoint>) -> bool {
        let (mut is_set, now) = (self.is_set.lock().await, Checkpoint::now());
        // A cluster without a checkpoint is new, or has its deadlines in wall time.
        let last = stored.or(self
            .member
            .state
            .stream
            .found_last_ms()
            .map(Checkpoint::at_wall));
        set_steady_ms(last.map_or(now.wall_ms, |last| last.resumed_ms(&now)));
        *is_set = self.store_checkpoint(sequence).await;
        *is_set
    }

    /// An answer is already old when it arrives, so adopting it never puts a clock ahead.
    async fn ask_for_time(&self, gateways: impl IntoIterator<Item = GatewayId>) -> Heard {
        let ask = |gateway| ask(&self.member, gateway, CLOCK, Bytes::new());
        let mut answers: FuturesUnordered<_> = gateways.into_iter().map(ask).collect();
        let mut heard = Heard::NoTime;
        while let Some(answer) = answers.next().await {
            match answer.map(|mut time| time.try_get_u64()) {
                Ok(Ok(time)) => return Heard::Time(time),
                Ok(Err(_)) => {}
                Err(_) => heard = Heard::Silence,
            }
        }
        heard
    }

    pub async fn keep_time(self: Arc<Self>) {
        loop {
            sleep(ROUND).await;
            if let Heard::Time(time) = self
                .ask_for_time(fastrand::choice(self.member.others()))
                .await
                && time > steady_ms()
            {
                set_steady_ms(time);
            }
            self.save().await;
        }
    }

    pub async fn save(&self) {
        if *self.is_set.lock().await {
            self.store_checkpoint(self.member.state.get(&key()).await.0)
                .await;
        }
    }

    async fn store_checkpoint(&self, sequence: u64) -> bool {
        let checkpoint = Checkpoint::now().to_bytes();
        self.member
            .state
            .put(&key(), sequence, Some(checkpoint))
            .await
    }
}
