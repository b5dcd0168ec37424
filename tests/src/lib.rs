//! The harness for tests and benchmarks that drive the real binary.
//!
//! It blocks, and panics with the cause when something goes wrong. It does not build the binary:
//! run `cargo build` first, or name another in `PITH_BIN`. With `PITH_TESTS_CLUSTER=1`, each
//! gateway runs on a NATS server in place of its embedded store.

pub mod actors;
mod background;
mod certificates;
mod clock;
pub mod compact;
mod gateway;
pub mod http;
mod line;
mod metrics;
mod mosquitto;
pub mod mqtt;
mod nats;
mod paths;
mod process;
mod usage;
mod wait;

pub use background::Background;
pub use certificates::{Authority, Identity};
pub use clock::WallClock;
pub use gateway::{ALL_TOPICS, Gateway, GatewayBuilder, always_clustered, pith};
pub use line::Line;
pub use metrics::Metrics;
pub use mosquitto::{Mosquitto, free_address};
pub use nats::{Nats, NatsServer};
pub use paths::{repository, schema_sets, shared, shipped_sets};
pub use process::Process;
pub use usage::{cap_memory, cpu_time, peak_resident_bytes, resident_bytes};
pub use wait::{PATIENCE, eventually};
