//! Counts the bytes that devices send, and what the same readings would take as MQTT with JSON. The
//! console shows the two as the savings.
//!
//! Writing JSON only to measure it would slow a flood. So past a rate, a reading is counted at the
//! size last measured for its message.

use std::mem;

use foldhash::HashMap;
use metrics::{Counter, counter, describe_counter};
use pith_link::Millis;
use pith_model::{Catalog, NodeId, Reading};
use pith_plugin::Context;
use pith_wire::{Publish, QoS};

const MEASURED_A_SECOND: u32 = 1000;
/// Past that rate, one reading in this many is measured. It is a prime, so that it does not keep
/// step with a cycle of messages.
const MEASURE_ONE_IN: u64 = 251;

/// A counter that is added to once a round.
struct Tally {
    counter: Counter,
    unreported: u64,
}

impl Tally {
    fn new(name: &'static str, help: &'static str) -> Self {
        describe_counter!(name, help);
        Self {
            counter: counter!(name),
            unreported: 0,
        }
    }
}

pub(crate) struct Savings {
    received: Tally,
    as_mqtt: Tally,
    readings: Tally,
    estimated: Tally,
    second: Millis,
    left_to_measure: u32,
    count: u64,
    /// For each message id, the bytes of the topic and JSON last measured.
    sizes: HashMap<u16, usize>,
    reading: Reading,
    json: Vec<u8>,
    topic: String,
}

impl Savings {
    pub fn new() -> Self {
        Self {
            received: Tally::new(
                "pith_compact_received_bytes_total",
                "Bytes of the compact protocol, good or bad",
            ),
            as_mqtt: Tally::new(
                "pith_compact_as_mqtt_bytes_total",
                "Bytes that its readings would take as MQTT PUBLISH packets with JSON",
            ),
            readings: Tally::new("pith_compact_readings_total", "Messages accepted from it"),
            estimated: Tally::new(
                "pith_compact_readings_estimated_total",
                "Readings whose size as MQTT was taken from a sample",
            ),
            second: 0,
            left_to_measure: MEASURED_A_SECOND,
            count: 0,
            sizes: HashMap::default(),
            reading: Reading::default(),
            json: Vec::new(),
            topic: String::new(),
        }
    }

    pub fn note_received(&mut self, bytes: usize) {
        self.received.unreported += bytes as u64;
    }

    #[inline]
    pub fn note_accepted(&mut self, context: &Context, node: NodeId, publish: Publish) {
        self.count += 1;
        let is_due = self.left_to_measure > 0 || self.count.is_multiple_of(MEASURE_ONE_IN);
        let content = if publish.message == 0 {
            publish.topic.len() + publish.payload.len()
        } else if !is_due && let Some(&size) = self.sizes.get(&publish.message) {
            self.estimated.unreported += 1;
            size
        } else {
            self.measure(&context.catalog(), node, publish)
        };
        self.readings.unreported += 1;
        self.as_mqtt.unreported += packet_bytes(content, publish.qos);
    }

    fn measure(&mut self, catalog: &Catalog, node: NodeId, publish: Publish) -> usize {
        self.left_to_measure = self.left_to_measure.saturating_sub(1);
        self.json.clear();
        publish.topic.clone_into(&mut self.topic);
        // This fails only if the schemas were reloaded after the reading was admitted.
        if let Some(message) = catalog.by_id(publish.message)
            && message.decode(publish.payload, &mut self.reading).is_ok()
        {
            message.write_json(&self.reading, &mut self.json);
            if self.topic.is_empty() {
                catalog.write_topic(message, node, &mut self.topic);
            }
        }
        let size = self.topic.len() + self.json.len();
        self.sizes.insert(publish.message, size);
        size
    }

    pub fn finish_round(&mut self, now: Millis) {
        if mem::replace(&mut self.second, now / 1000) != self.second {
            self.left_to_measure = MEASURED_A_SECOND;
        }
        for tally in [
            &mut self.received,
            &mut self.as_mqtt,
            &mut self.estimated,
            &mut self.readings,
        ] {
            tally.counter.increment(mem::take(&mut tally.unreported));
        }
    }
}

/// An MQTT 3.1.1 PUBLISH whose topic and payload have `content` bytes together.
fn packet_bytes(content: usize, qos: QoS) -> u64 {
    let (topic_length, packet_id) = (2, if qos == QoS::AtMostOnce { 0 } else { 2 });
    let remaining = content as u64 + topic_length + packet_id;
    let remaining_length = remaining.ilog2() / 7 + 1;
    1 + u64::from(remaining_length) + remaining
}
