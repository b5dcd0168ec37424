//! A notice: what `drain` gives a subscriber in the place of a message that it may then pull.

use pith_filter::Format;
use pith_plugin::Offset;
use pith_wire::varint;
use serde::Serialize;

use crate::{
    announcements::id_of,
    message::{Message, arrival},
};

/// Marks a notice to a device, whose deliveries carry no prefix of their subscription.
pub(super) const DEVICE_PREFIX: &str = "$notice/";

#[derive(Serialize)]
pub(super) struct Notice<'a> {
    topic: &'a str,
    size: u64,
    age_s: u64,
    /// `None` if the message is valid for as long as the log keeps it.
    validity_s: Option<u32>,
    /// `None` for a retained message, which a subscription to its topic brings.
    id: Option<u64>,
    /// The filter to subscribe to in order to get the message.
    pull: String,
}

impl<'a> Notice<'a> {
    pub fn new(
        message: &Message<'a>,
        offset: Option<Offset>,
        size: u64,
        validity_s: Option<u32>,
        steady_ms: u64,
    ) -> Self {
        let age_s = steady_ms.saturating_sub(arrival::steady_ms(message)) / 1000;
        Self {
            topic: message.topic,
            size,
            age_s,
            validity_s,
            id: offset.map(id_of),
            pull: String::new(),
        }
    }

    /// JSON for a subscriber that takes a format, and four varints for a device.
    pub fn into_bytes(mut self, format: Option<Format>) -> Vec<u8> {
        let Some(format) = format else {
            let validity_s = self.validity_s.map_or(0, |seconds| seconds.max(1).into());
            let numbers = [self.id.unwrap_or(0), self.size, self.age_s, validity_s];
            return numbers
                .iter()
                .flat_map(|&number| varint::encode(number).as_ref().to_vec())
                .collect();
        };
        if let Some(id) = self.id {
            self.pull = format!("$pull/{id}/");
        }
        if format != Format::default() {
            self.pull.extend(["$as/", format.name(), "/"]);
        }
        self.pull.push_str(self.topic);
        serde_json::to_vec(&self).unwrap_or_default()
    }
}
