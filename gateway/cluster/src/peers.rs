//! Questions between gateways, as plain NATS requests.
//!
//! Leases, mirrors and the clock ask through this, as do plugins by way of their coordinator. A
//! question is not stored or repeated, because its asker knows best whether to try again.

use std::sync::Arc;

use async_nats::Message;
use bytes::Bytes;
use foldhash::HashMap;
use futures_util::StreamExt;
use parking_lot::RwLock;
use pith_store::{Answerer, GatewayId};

use crate::{
    member::{Member, with_timeout},
    stream::{Result, unavailable},
};

/// The first byte of a reply. The reason follows a failure.
const ANSWERED: u8 = b'+';
const FAILED: u8 = b'-';
/// Further questions wait in the subscription, and their askers try again.
const MOST_AT_ONCE: usize = 4096;

/// What this gateway answers, by subject.
pub type Answerers = RwLock<HashMap<&'static str, Answerer>>;

pub async fn ask(
    member: &Member,
    gateway: GatewayId,
    subject: &str,
    question: Bytes,
) -> Result<Bytes> {
    let reply = member
        .client
        .request(address(member, gateway, subject), question)
        .await;
    let reply = reply.map_err(unavailable)?.payload;
    match reply.split_first() {
        Some((&ANSWERED, _)) => Ok(reply.slice(1..)),
        Some((_, why)) => Err(unavailable(String::from_utf8_lossy(why))),
        None => Err(unavailable("another gateway's answer is empty")),
    }
}

fn address(member: &Member, gateway: GatewayId, subject: &str) -> String {
    format!("{}.ask.{gateway:x}.{subject}", member.cluster)
}

/// Answers the other gateways' questions until this one leaves.
pub async fn serve(member: &Arc<Member>, answerers: Arc<Answerers>) -> Result<()> {
    let questions = member
        .client
        .subscribe(address(member, member.id, "*"))
        .await;
    let questions = questions.map_err(unavailable)?;
    member.spawn(async move |member| {
        let reply = |question| reply(&member, &answerers, question);
        questions.for_each_concurrent(MOST_AT_ONCE, reply).await;
    });
    Ok(())
}

async fn reply(member: &Member, answerers: &Answerers, question: Message) {
    let subject = question.subject.rsplit('.').next().unwrap_or_default();
    let pending = answerers.read().get(subject).map(|it| it(question.payload));
    let answer = match pending {
        Some(pending) => with_timeout(pending).await.flatten(),
        None => Err(unavailable("the gateway is starting")),
    };
    let reply = match answer {
        Ok(answer) if answer.len() <= member.max_record_bytes => [&[ANSWERED], &*answer].concat(),
        Ok(_) => [&[FAILED], &b"the answer is too large for NATS"[..]].concat(),
        Err(error) => [&[FAILED], error.to_string().as_bytes()].concat(),
    };
    if let Some(inbox) = question.reply {
        let _ = member.client.publish(inbox, reply.into()).await;
    }
}
