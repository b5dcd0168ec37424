//! Administration under `/v1`, and the console at `/`, which is one more client of the API.
//!
//! Each module serves one resource. The page's own files are in `page/`, served as they are.
//! In a cluster, a module's `answer` serves the same resource to the other gateways.

mod clients;
mod control;
mod devices;
mod everywhere;
mod filter;
mod gateways;
mod links;
mod live;
mod overview;
mod page;
mod plugin;
mod rejects;
mod schemas;
mod state;
mod totals;
mod users;

pub use plugin::ConsolePlugin;
use state::Console;
