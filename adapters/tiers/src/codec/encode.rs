//! Writes the frames of one connection, and leaves out whatever the other end has in its tables.

use std::sync::Arc;

use bytes::BytesMut;
use foldhash::HashMap;
use pith_plugin::Name;
use pith_wire::{batch, varint};
use prost::Message as _;

use super::{super::frame::*, format::*};

#[derive(Default)]
pub struct Encoder {
    texts: HashMap<Arc<str>, u64>,
    interests: HashMap<Name, Arc<Interests>>,
    pub table_bytes: usize,
    recent: Recent,
    /// For each recent message, how many had crossed in full before it.
    places: HashMap<Arc<Message>, u64>,
    crossed: u64,
    offset: u64,
    received_ms: u64,
}

impl Encoder {
    pub fn write(&mut self, frame: &Frame, out: &mut BytesMut) {
        if self.table_bytes >= RESET_BYTES {
            *self = Self::default();
            put_frame(out, &[RESET]);
        }
        let mut body = Vec::new();
        match frame {
            Frame::Beat(frames) => {
                body.push(BEAT);
                put_number(&mut body, *frames);
            }
            Frame::Offer(offer) => self.offer(offer, &mut body),
            Frame::Withdraw(name) => {
                body.push(WITHDRAW);
                self.text(name, &mut body);
            }
            Frame::Packet(packet) => self.packet(packet, &mut body),
        }
        put_frame(out, &body);
    }

    fn text(&mut self, text: &str, out: &mut Vec<u8>) {
        if let Some(&number) = self.texts.get(text) {
            return put_number(out, number);
        }
        self.texts.insert(text.into(), self.texts.len() as u64 + 1);
        self.table_bytes += ENTRY_BYTES + text.len();
        out.push(0);
        put_chunk(out, text.as_bytes());
    }

    fn way(&mut self, way: &[Name], out: &mut Vec<u8>) {
        put_number(out, way.len() as u64);
        way.iter().for_each(|name| self.text(name, out));
    }

    fn offer(&mut self, Offer { way, interests }: &Offer, out: &mut Vec<u8>) {
        out.push(OFFER);
        self.way(way, out);
        out.extend(interests.store.to_be_bytes());
        put_number(out, interests.version);
        let gateway = way[way.len() - 1].clone();
        let before = (self.interests.insert(gateway, interests.clone())).unwrap_or_default();
        let changed = Vec::from_iter(interests.filters.symmetric_difference(&before.filters));
        put_number(out, changed.len() as u64);
        for filter in changed {
            self.table_bytes += ENTRY_BYTES + filter.len();
            put_chunk(out, filter.as_bytes());
        }
    }

    fn packet(&mut self, packet: &Packet, out: &mut Vec<u8>) {
        out.push(
            packet.lane
                | match packet.body {
                    Body::Batch { .. } => BATCH,
                    Body::Probe => PROBE,
                    Body::Stored => STORED,
                    Body::Gap => GAP,
                    Body::Verdict { .. } => VERDICT,
                },
        );
        self.way(&packet.way, out);
        out.extend(packet.run.to_be_bytes());
        put_number(out, packet.number);
        if let Body::Batch { store, messages } = &packet.body {
            if packet.number == 0 {
                out.extend(store.to_be_bytes());
            }
            self.messages(messages, out);
        }
        if let Body::Verdict { session, verdict } = packet.body {
            put_number(out, session);
            put_number(out, verdict as u64);
        }
    }

    fn messages(&mut self, messages: &[Arc<Message>], out: &mut Vec<u8>) {
        put_number(out, messages.len() as u64);
        let mut new = Vec::<&Arc<Message>>::new();
        for message in messages {
            if let Some(place) = self.places.get(message) {
                out.push(REPEAT);
                put_number(out, self.crossed - place);
            } else {
                self.head(message, new.last().map(|last| &***last), out);
                new.push(message);
            }
        }
        for group in groups(new.iter().map(|it| (&it.topic, &it.definition))) {
            let group: Vec<_> = group.iter().map(|&place| &**new[place]).collect();
            payloads(&group, out);
        }
        for message in new {
            self.places.insert(message.clone(), self.crossed);
            self.crossed += 1;
            self.recent
                .push(message.clone(), |oldest| _ = self.places.remove(oldest));
        }
    }

    fn head(&mut self, message: &Message, before: Option<&Message>, out: &mut Vec<u8>) {
        let flag = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
        let step = |last: &mut u64, now: u64| {
            varint::zigzag(now.wrapping_sub(std::mem::replace(last, now)) as i64)
        };
        let same_topic = before.is_some_and(|before| {
            (&before.topic, &before.definition) == (&message.topic, &message.definition)
        });
        let rare = message.rare.encode_to_vec();
        out.push(
            message.qos
                | flag(message.retain, RETAIN)
                | flag(message.offset.is_some(), HAS_OFFSET)
                | flag(!rare.is_empty(), HAS_RARE)
                | flag(!same_topic && message.definition.is_some(), HAS_DEFINITION)
                | flag(same_topic, SAME_TOPIC),
        );
        if !same_topic {
            self.text(&message.topic, out);
            if let Some(definition) = &message.definition {
                self.text(&definition.text, out);
            }
        }
        if let Some(offset) = message.offset {
            put_number(out, step(&mut self.offset, offset));
        }
        put_number(out, step(&mut self.received_ms, message.received_ms));
        if !rare.is_empty() {
            put_chunk(out, &rare);
        }
    }
}

/// Writes the payloads of one topic: as columns if that is shorter, or else one after another.
fn payloads(group: &[&Message], out: &mut Vec<u8>) {
    let payloads = group.iter().map(|message| &message.payload[..]);
    if let [first, _, ..] = group
        && let Some(definition) = &first.definition
    {
        let mut columns = vec![0; payloads.clone().map(<[u8]>::len).sum()];
        let length = batch::encode(&definition.layout, payloads.clone(), &mut columns).unwrap_or(0);
        put_chunk(out, &columns[..length]);
        if length > 0 {
            return;
        }
    }
    payloads.for_each(|payload| put_chunk(out, payload));
}
