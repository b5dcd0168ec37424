//! The REST API, as its users meet it.

mod accounts;
mod callbacks;
mod clock_steps;
mod events;
mod lifetimes;
mod openapi;
mod publications;
mod receiver;
mod released_data;
mod repeats;
mod requests;
mod streams;
mod subscriptions;
mod support;
mod tiers;
mod tls;
