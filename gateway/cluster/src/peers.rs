//! Questions between gateways, as plain NATS requests.

use std::sync::Arc;

use async_nats::{Message, Subscriber};
use bytes::Bytes;
use foldhash::HashMap;
use futures_util::StreamExt;
use parking_lot::RwLock;
use pith_store::{Answerer, GatewayId};

use crate::{
    claims::PLEA,
    clock::CLOCK,
    member::{Member, patiently},
    mirrors::REFRESH,
    stream::{Result, unavailable},
};

/// The first byte of a reply. The reason follows a failure.
const ANSWERED: u8 = b'+';
const FAILED: u8 = b'-';
/// Further questions wait in the subscription, and their askers try again.
const MOST_AT_ONCE: usize = 4096;

pub struct Peers {
    prefix: String,
    pub answerers: RwLock<HashMap<&'static str, Answerer>>,
}

impl Peers {
    pub fn new(cluster: &str) -> Self {
        Self {
            prefix: format!("{cluster}.ask."),
            answerers: RwLock::default(),
        }
    }

    pub fn subject(&self, gateway: GatewayId, matter: &str) -> String {
        format!("{}{gateway:x}.{matter}", self.prefix)
    }
}

impl Member {
    pub async fn ask(&self, gateway: GatewayId, matter: &str, question: Bytes) -> Result<Bytes> {
        let asked = (self.client).request(self.peers.subject(gateway, matter), question);
        let reply = asked.await.map_err(unavailable)?.payload;
        match reply.split_first() {
            Some((&ANSWERED, _)) => Ok(reply.slice(1..)),
            Some((_, why)) => Err(unavailable(String::from_utf8_lossy(why))),
            None => Err(unavailable("another gateway's answer is empty")),
        }
    }

    pub async fn answer_peers(self: Arc<Self>, questions: Subscriber) {
        let reply = |question| self.reply(question);
        questions.for_each_concurrent(MOST_AT_ONCE, reply).await;
    }

    async fn reply(self: &Arc<Self>, question: Message) {
        let matter = question.subject.rsplit('.').next().unwrap_or_default();
        let answer = patiently(self.answer(matter, question.payload)).await;
        let reply = match answer.flatten() {
            Ok(answer) if answer.len() <= self.max_record_bytes => [&[ANSWERED], &*answer].concat(),
            Ok(_) => [&[FAILED], &b"the answer is too large for NATS"[..]].concat(),
            Err(error) => [&[FAILED], error.to_string().as_bytes()].concat(),
        };
        if let Some(inbox) = question.reply {
            let _ = self.client.publish(inbox, reply.into()).await;
        }
    }

    async fn answer(self: &Arc<Self>, matter: &str, question: Bytes) -> Result<Bytes> {
        match (matter, &*question) {
            (PLEA, _) => self.hear_plea(question).await,
            (CLOCK, _) => Ok(self.clock.answer().await),
            (REFRESH, &[space]) => {
                self.refresh(space).await;
                Ok(Bytes::new())
            }
            _ => {
                let answer =
                    (self.peers.answerers.read().get(matter)).map(|answer| answer(question));
                answer
                    .ok_or_else(|| unavailable("the gateway is starting"))?
                    .await
            }
        }
    }
}
