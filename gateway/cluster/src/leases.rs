//! Leases: names that one gateway at a time holds, such as a session or a bridge.
//!
//! The state records each name's holder. A lease needs no renewal of its own, because it lasts as
//! long as its holder's heartbeat. Another gateway gets it by a handover request, or once the
//! holder is gone.

use std::{mem, sync::Arc, time::Duration};

use bytes::{Buf, Bytes};
use foldhash::HashMap;
use parking_lot::Mutex;
use pith_store::{GatewayId, OnHandoverRequest, Space};
use prost::Message as _;
use tokio::{sync::watch, time::sleep};

use crate::{
    member::Member,
    peers::ask,
    stream::{Result, unavailable},
    writer::Writer,
};

/// The subject of a handover request, which gateways of every release must agree on.
pub const HANDOVER: &str = "plea";
const KEPT: &[u8] = b"kept";
const ASK_AGAIN: Duration = Duration::from_millis(200);

pub struct Leases {
    member: Arc<Member>,
    writer: Writer,
    /// The names that this gateway holds, or is taking or freeing. Only a held one has a callback.
    local: Mutex<HashMap<Bytes, watch::Sender<Option<Arc<OnHandoverRequest>>>>>,
}

#[derive(prost::Message)]
struct HandoverRequest {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    payload: Bytes,
}

/// The sole right to a name within this gateway. Once it is stored, it is the lease.
pub struct Guard {
    leases: Arc<Leases>,
    name: Bytes,
    /// Whether the state may name this gateway as the holder, so that the name must be freed there.
    is_stored: bool,
}

pub fn holder(value: Option<Bytes>) -> Option<GatewayId> {
    value?.try_get_u64().ok()
}

impl Leases {
    pub fn new(member: Arc<Member>, writer: Writer) -> Self {
        let local = Mutex::default();
        Self {
            member,
            writer,
            local,
        }
    }

    /// See [`pith_store::Coordinator::acquire`].
    pub async fn acquire(
        self: &Arc<Self>,
        name: Bytes,
        request: Option<Bytes>,
        on_request: OnHandoverRequest,
    ) -> Option<Guard> {
        let mut guard = self.lock_name(&name, request.as_deref()).await?;
        let key = Space::Claims.key(name.clone());
        loop {
            let (sequence, entry) = self.member.state.get(&key).await;
            match holder(entry.value) {
                Some(holder) if holder != self.member.id && !self.member.is_gone(holder).await => {
                    let (name, payload) = (name.clone(), request.clone()?);
                    let request = HandoverRequest { name, payload }.encode_to_vec();
                    match ask(&self.member, holder, HANDOVER, request.into()).await {
                        Ok(answer) if answer == KEPT => return None,
                        Ok(_) => {}
                        Err(_) => sleep(ASK_AGAIN).await,
                    }
                }
                _ => {
                    guard.is_stored = true;
                    self.member.heartbeat.fresh().await;
                    let own = self.member.id.to_be_bytes().to_vec();
                    if self.member.state.put(&key, sequence, Some(own)).await {
                        guard.set_callback(Some(Arc::new(on_request)));
                        return Some(guard);
                    }
                }
            }
        }
    }

    /// Answers a handover request once the name is free, or its holder has refused.
    pub async fn answer_request(self: Arc<Self>, question: Bytes) -> Result<Bytes> {
        let HandoverRequest { name, payload } =
            HandoverRequest::decode(question).map_err(unavailable)?;
        let Some(_guard) = self.lock_name(&name, Some(&payload)).await else {
            return Ok(KEPT.into());
        };
        // An `acquire` that timed out may have stored this gateway as the holder after all.
        self.free(name).await;
        Ok(Bytes::new())
    }

    async fn lock_name(self: &Arc<Self>, name: &Bytes, request: Option<&[u8]>) -> Option<Guard> {
        loop {
            let mut taken = {
                let mut local = self.local.lock();
                let Some(taken) = local.get(name) else {
                    // The name is copied, since it may be a slice that would keep a large buffer
                    // alive.
                    let name = Bytes::copy_from_slice(name);
                    local.insert(name.clone(), watch::Sender::default());
                    return Some(Guard {
                        leases: self.clone(),
                        name,
                        is_stored: false,
                    });
                };
                taken.subscribe()
            };
            let on_request = taken.borrow_and_update().clone();
            if on_request
                .is_some_and(|on_request| !request.is_some_and(|request| on_request(request)))
            {
                return None;
            }
            let _ = taken.changed().await;
        }
    }

    async fn free(&self, name: Bytes) {
        let key = Space::Claims.key(name);
        while let (sequence, entry) = self.member.state.get(&key).await
            && holder(entry.value) == Some(self.member.id)
            && !self.member.state.put(&key, sequence, None).await
        {}
    }
}

impl Guard {
    fn set_callback(&self, on_request: Option<Arc<OnHandoverRequest>>) {
        let local = self.leases.local.lock();
        let old = local.get(&self.name).map(|it| it.send_replace(on_request));
        // The old callback may own other leases, and dropping those takes the same lock.
        drop(local);
        drop(old);
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if !self.is_stored {
            self.leases.local.lock().remove(&self.name);
            return;
        }
        self.set_callback(None);
        let (name, written) = (mem::take(&mut self.name), self.leases.writer.flushed());
        let leases = self.leases.clone();
        self.leases.member.spawn(async move |_| {
            written.await;
            leases.free(name.clone()).await;
            leases.local.lock().remove(&name);
        });
    }
}
