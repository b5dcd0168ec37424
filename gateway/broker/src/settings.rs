//! What the server gives the broker at a start or a reload, and how a start can fail.

use std::sync::Arc;

use pith_access::Policy;
use pith_filter::Views;
use pith_model::Catalog;
use pith_plugin::{Limits, StoreError};
use serde::Deserialize;

use crate::{
    dispatch::EngineError,
    rules::{SchemaError, Topics},
};

/// What is fixed for as long as the broker runs.
#[derive(Debug, Clone)]
pub struct Settings {
    pub limits: Limits,
    pub overlap: Overlap,
    pub workers: usize,
}

/// What an MQTT client gets when several of its subscriptions match one message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Overlap {
    /// A copy for each.
    #[default]
    Each,
    /// One copy, with all their identifiers and the highest QoS.
    Once,
}

/// What a reload replaces.
pub struct Setup {
    pub catalog: Arc<Catalog>,
    pub policy: Arc<Policy>,
    pub views: Views,
    pub topics: Topics,
    /// Whether the catalog may change what the bytes of a message in use mean.
    pub accepts_breaking: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Schemas(#[from] SchemaError),
    #[error("{0} in the data directory cannot be read; restore a backup")]
    Unreadable(&'static str),
}
