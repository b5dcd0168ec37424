//! The REST API, a front on the same admission, log, filters and rules as MQTT.
//!
//! A request passes `guard`, then `caller` and `load`, and reaches the handler of one module.
//! A module joins the router and the OpenAPI document by one line in `modules`.

mod accounts;
mod api;
mod callbacks;
mod caller;
mod channel;
mod config;
mod extract;
mod gateways;
mod guard;
mod history;
mod load;
mod message;
mod mirror;
mod openapi;
mod page;
mod problem;
mod publications;
mod secret;
mod subscriptions;
mod table;
mod time;
mod tokens;
mod topics;
mod turns;

pub use api::{Api, Reload, Routes, Setup, StartError};
pub use caller::{Admin, Caller, Peer};
pub use channel::Channel;
pub use config::Config;
pub use extract::{Json, Path, Payload, Query};
pub use message::{Encoding, Message};
pub use openapi::router;
pub use page::{Page, Paging};
pub use problem::{Problem, Result};
pub use time::Time;

fn modules() -> Routes {
    Routes::default()
        .merge(accounts::routes())
        .merge(tokens::routes())
        .merge(topics::routes())
        .merge(publications::routes())
        .merge(subscriptions::routes())
        .merge(history::routes())
}
