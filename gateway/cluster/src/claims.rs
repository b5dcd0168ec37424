//! Names that one gateway holds at a time, for as long as its lease.

use std::{mem, sync::Arc, time::Duration};

use bytes::{Buf, Bytes};
use foldhash::HashMap;
use parking_lot::Mutex;
use pith_store::{GatewayId, OnHandoverRequest, Space};
use prost::Message as _;
use tokio::{sync::watch, time::sleep};

use crate::{
    member::Member,
    state::Cell,
    stream::{Result, unavailable},
};

pub const PLEA: &str = "plea";
const KEPT: &[u8] = b"kept";
const ASK_AGAIN: Duration = Duration::from_millis(200);

/// The names that this gateway holds, or is taking or freeing. Only a held one has an `OnHandoverRequest`.
#[derive(Default)]
pub struct Claims(Mutex<HashMap<Bytes, watch::Sender<Option<Arc<OnHandoverRequest>>>>>);

#[derive(prost::Message)]
struct Plea {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    plea: Bytes,
}

/// The sole right to a name within this gateway.
pub struct Turn {
    member: Arc<Member>,
    name: Bytes,
    /// The stream may name this gateway as the holder.
    is_stored: bool,
}

pub fn holder(value: Option<Bytes>) -> Option<GatewayId> {
    value?.try_get_u64().ok()
}

impl Member {
    pub async fn claim(
        self: &Arc<Self>,
        name: Bytes,
        plea: Option<Bytes>,
        on_plea: OnHandoverRequest,
    ) -> Option<Turn> {
        let mut turn = self.turn(&name, plea.as_deref()).await?;
        let key = Space::Claims.key(name.clone());
        loop {
            let (sequence, cell) = self.state.get(&key).await;
            match holder(cell.value) {
                Some(holder) if holder != self.id && !self.is_gone(holder).await => {
                    let (name, plea) = (name.clone(), plea.clone()?);
                    let plea = Plea { name, plea }.encode_to_vec();
                    match self.ask(holder, PLEA, plea.into()).await {
                        Ok(answer) if answer == KEPT => return None,
                        Ok(_) => {}
                        Err(_) => sleep(ASK_AGAIN).await,
                    }
                }
                _ => {
                    turn.is_stored = true;
                    self.lease.held().await;
                    let own = Cell::new(&key, Some(self.id.to_be_bytes().to_vec().into()));
                    if self.state.swap(&key, sequence, own).await {
                        turn.answer_with(Some(Arc::new(on_plea)));
                        return Some(turn);
                    }
                }
            }
        }
    }

    /// Answers once the name is free, or its holder has refused.
    pub async fn hear_plea(self: &Arc<Self>, question: Bytes) -> Result<Bytes> {
        let Plea { name, plea } = Plea::decode(question).map_err(unavailable)?;
        let Some(_turn) = self.turn(&name, Some(&plea)).await else {
            return Ok(KEPT.into());
        };
        // A swap that was given up may have been stored after all.
        self.free(name).await;
        Ok(Bytes::new())
    }

    async fn turn(self: &Arc<Self>, name: &Bytes, plea: Option<&[u8]>) -> Option<Turn> {
        loop {
            let mut taken = {
                let mut claims = self.claims.0.lock();
                let Some(taken) = claims.get(name) else {
                    // A copy, so as not to keep alive whatever the name is a part of.
                    let name = Bytes::copy_from_slice(name);
                    claims.insert(name.clone(), watch::Sender::default());
                    return Some(Turn {
                        member: self.clone(),
                        name,
                        is_stored: false,
                    });
                };
                taken.subscribe()
            };
            let on_plea = taken.borrow_and_update().clone();
            if on_plea.is_some_and(|on_plea| !plea.is_some_and(|plea| on_plea(plea))) {
                return None;
            }
            let _ = taken.changed().await;
        }
    }

    async fn free(&self, name: Bytes) {
        let key = Space::Claims.key(name);
        while let (sequence, cell) = self.state.get(&key).await
            && holder(cell.value) == Some(self.id)
            && !self.state.swap(&key, sequence, Cell::new(&key, None)).await
        {}
    }
}

impl Turn {
    fn answer_with(&self, on_plea: Option<Arc<OnHandoverRequest>>) {
        let claims = self.member.claims.0.lock();
        let old = claims.get(&self.name).map(|it| it.send_replace(on_plea));
        // What it captured may hold other claims.
        drop(claims);
        drop(old);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if !self.is_stored {
            self.member.claims.0.lock().remove(&self.name);
            return;
        }
        self.answer_with(None);
        let (name, written) = (mem::take(&mut self.name), self.member.written());
        self.member.spawn(async move |member| {
            written.await;
            member.free(name.clone()).await;
            member.claims.0.lock().remove(&name);
        });
    }
}
