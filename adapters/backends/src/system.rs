//! What each kind of back end implements.

use futures_util::future::BoxFuture;
use pith_access::DeviceId;
use pith_plugin::Context;

use crate::{
    event::{Event, Route},
    queue::{Downlink, Habits, Pushed},
};

/// A webhook's request, up to its body.
pub struct Head<'a> {
    pub authorization: &'a str,
    pub query: &'a str,
}

pub trait System: Send + Sync {
    fn habits(&self) -> Habits;

    /// The largest downlink at any data rate.
    fn most_bytes(&self) -> u16;

    /// Whether the link has ports. If not, a bare payload starts with its port.
    fn has_ports(&self) -> bool {
        true
    }

    /// Checks that a post comes from the back end. The error says what it must show.
    fn admit(&self, head: &Head<'_>) -> Result<(), &'static str>;

    /// Reads one event, which came on `topic` if it came by MQTT. `None` for an event that means
    /// nothing to the gateway.
    fn read(&self, topic: &str, body: &[u8]) -> Result<Option<Event>, String>;

    /// The route to a device that has not been heard, if its id is enough.
    fn route_to(&self, _: &DeviceId) -> Option<Route> {
        None
    }

    /// What the configuration lacks for downlinks, if anything.
    fn lacks(&self) -> Option<&'static str>;

    /// Hands the back end one downlink. No secret is in the result.
    fn push<'a>(
        &'a self,
        context: &'a Context,
        id: &'a DeviceId,
        route: &'a Route,
        downlink: &'a Downlink,
    ) -> BoxFuture<'a, Pushed>;
}
