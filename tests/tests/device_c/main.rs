//! The generated C library: its bytes, its rules, its builds, and its talks with the gateway.

mod agent;
mod build;
mod damage;
mod deadlines;
mod forms;
mod live;
mod long;
mod payloads;
mod receiving;
mod sending;
mod sessions;
mod stored;
mod toolchains;
mod transfers;
mod unreadable;
mod vectors;
mod weak_links;
