//! The REST API, as its users meet it.

mod accounts;
mod callbacks;
mod clock_steps;
mod lifetimes;
mod openapi;
mod publications;
mod released_data;
mod repeats;
mod requests;
mod restarts;
mod streams;
mod subscriptions;
mod tiers;
mod tls;
