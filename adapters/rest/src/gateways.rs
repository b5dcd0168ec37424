//! Questions to the other gateways of a cluster, in JSON. A gateway on its own has none to ask.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use pith_plugin::{GatewayId, StoreError};
use serde::{Serialize, de::DeserializeOwned};

use crate::Api;

/// One that hangs holds up a request this long, until the others declare it dead.
const PATIENCE: Duration = Duration::from_secs(3);

impl Api {
    /// Sets what this gateway answers when another asks about `matter`.
    pub fn answer<Q, A, F>(
        self: &Arc<Self>,
        matter: &'static str,
        answer: impl Fn(Arc<Self>, Q) -> F + Send + Sync + 'static,
    ) where
        Q: DeserializeOwned,
        A: Serialize,
        F: Future<Output = A> + Send + 'static,
    {
        let Some(cluster) = self.context.cluster() else {
            return;
        };
        let api = Arc::downgrade(self);
        cluster.answer(
            matter,
            Box::new(move |question| {
                let asked = api.upgrade().zip(serde_json::from_slice(&question).ok());
                let answer = asked.map(|(api, question)| answer(api, question));
                Box::pin(async move {
                    let unable = || StoreError::Unavailable(format!("no answer about {matter}"));
                    let answer = answer.ok_or_else(unable)?.await;
                    (serde_json::to_vec(&answer).map(Bytes::from)).map_err(|_| unable())
                })
            }),
        );
    }

    /// The answer of each other gateway, or `None` for one that gave none in time.
    pub async fn ask_others<A: DeserializeOwned>(
        &self,
        matter: &'static str,
        question: &impl Serialize,
    ) -> Vec<(GatewayId, Option<A>)> {
        let Some(cluster) = self.context.cluster() else {
            return Vec::new();
        };
        let question = Bytes::from(serde_json::to_vec(question).unwrap_or_default());
        let mut others = cluster.gateways().borrow().clone();
        others.retain(|&id| id != cluster.id());
        let ask = |&id| tokio::time::timeout(PATIENCE, cluster.ask(id, matter, question.clone()));
        let asked: Vec<_> = others.iter().map(ask).collect();
        let answers = join_all(asked).await.into_iter();
        let answers = answers.map(|answer| serde_json::from_slice(&answer.ok()?.ok()?).ok());
        others.into_iter().zip(answers).collect()
    }
}
