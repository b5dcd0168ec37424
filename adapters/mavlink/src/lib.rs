//! Reads MAVLink 1 and 2 packets as the messages of an imported set.
//!
//! `listener` is the gateway's plugin. The rest does no I/O, and `pith decode` uses it too:
//!
//! ```
//! # fn publish(_: u16, _: &pith_model::MessageType, _: &[u8]) {}
//! # fn receive(catalog: &pith_model::Catalog, datagram: &[u8]) -> Result<(), pith_mavlink::Error> {
//! let dialect = pith_mavlink::Dialect::new(catalog);
//! let mut reading = pith_model::Reading::default();
//! for packet in dialect.packets(datagram) {
//!     let packet = packet?;
//!     packet.read(&mut reading)?;
//!     let mut payload = Vec::new();
//!     packet.message().encode(&reading, &mut payload);
//!     publish(packet.node(), packet.message(), &payload);
//! }
//! # Ok(())
//! # }
//! ```

mod dialect;
mod error;
mod layout;
mod listener;
mod packet;
mod signing;
mod stream;

pub use dialect::{Dialect, Record};
pub use error::Error;
pub use listener::{Config, Mavlink};
pub use packet::{Header, Packet};
pub use signing::{SignatureError, SigningKey, Stamp, Timestamps};
pub use stream::Stream;
