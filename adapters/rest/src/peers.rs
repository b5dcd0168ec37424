//! Questions to the other gateways, in JSON. Subscriptions and the console use them for what is
//! not in the store. A gateway on its own has no peers, and so gets no answers.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use pith_plugin::{Context, GatewayId, StoreError};
use serde::{Serialize, de::DeserializeOwned};

/// A hung gateway delays a request this long, until the cluster declares it dead.
const TIMEOUT: Duration = Duration::from_secs(3);

/// Sets what this gateway answers on `subject`, for as long as `state` lives.
pub fn answer<S, Q, F>(
    context: &Context,
    state: &Arc<S>,
    subject: &'static str,
    answer: impl Fn(Arc<S>, Q) -> F + Send + Sync + 'static,
) where
    S: Send + Sync + 'static,
    Q: DeserializeOwned,
    F: Future<Output: Serialize> + Send + 'static,
{
    let state = Arc::downgrade(state);
    let answerer: pith_plugin::Answerer = Box::new(move |question| {
        let asked = state.upgrade().zip(serde_json::from_slice(&question).ok());
        let answer = asked.map(|(state, question)| answer(state, question));
        Box::pin(async move {
            let unable = || StoreError::Unavailable(format!("no answer about {subject}"));
            let answer = answer.ok_or_else(unable)?.await;
            (serde_json::to_vec(&answer).map(Bytes::from)).map_err(|_| unable())
        })
    });
    context.coordinator().answer(subject, answerer);
}

/// The other gateways that are alive.
pub fn others(context: &Context) -> Vec<GatewayId> {
    let mut others = context.coordinator().gateways().borrow().clone();
    others.retain(|&id| id != context.coordinator().id());
    others
}

/// The answer of each other gateway, or `None` for one that gave none in time.
pub async fn ask<A: DeserializeOwned>(
    context: &Context,
    subject: &'static str,
    question: &impl Serialize,
) -> Vec<(GatewayId, Option<A>)> {
    let question = Bytes::from(serde_json::to_vec(question).unwrap_or_default());
    let (coordinator, others) = (context.coordinator(), others(context));
    let ask = |&id| tokio::time::timeout(TIMEOUT, coordinator.ask(id, subject, question.clone()));
    let asked: Vec<_> = others.iter().map(ask).collect();
    let answers = join_all(asked).await.into_iter();
    let answers = answers.map(|answer| serde_json::from_slice(&answer.ok()?.ok()?).ok());
    others.into_iter().zip(answers).collect()
}
