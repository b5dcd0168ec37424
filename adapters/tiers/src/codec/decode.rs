//! Reads the frames of one connection. The bytes are not trusted, so every count has a limit.

use std::{io, sync::Arc};

use bytes::BytesMut;
use foldhash::HashMap;
use pith_plugin::Name;
use pith_wire::{Publish, QoS, batch::Readings, varint};
use prost::Message as _;

use super::{super::frame::*, format::*};

#[derive(Default)]
pub struct Decoder {
    texts: Vec<Arc<str>>,
    definitions: HashMap<usize, Arc<Definition>>,
    interests: HashMap<Name, Arc<Interests>>,
    pub table_bytes: usize,
    recent: Recent,
    offset: u64,
    received_ms: u64,
}

impl Decoder {
    /// `None` until a whole frame has come. After an error the connection must end.
    pub fn read(&mut self, input: &mut BytesMut) -> io::Result<Option<Frame>> {
        while let Some(body) = take_frame(input, MAX_FRAME_BYTES)? {
            if body[..] == [RESET] {
                *self = Self::default();
                continue;
            }
            let mut reader = Reader(&body);
            let frame = (self.table_bytes < RESET_BYTES).then(|| self.frame(&mut reader));
            let frame = frame.flatten().filter(|_| reader.0.is_empty());
            return frame.map(Some).ok_or_else(malformed);
        }
        Ok(None)
    }

    fn frame(&mut self, reader: &mut Reader<'_>) -> Option<Frame> {
        Some(match reader.byte()? {
            BEAT => Frame::Beat(reader.number()?),
            OFFER => Frame::Offer(self.offer(reader)?),
            WITHDRAW => Frame::Withdraw(self.name(reader)?),
            kind => Frame::Packet(self.packet(kind, reader)?),
        })
    }

    /// A text's place in the table.
    fn place(&mut self, reader: &mut Reader<'_>) -> Option<usize> {
        if let Some(place) = reader.up_to(self.texts.len())?.checked_sub(1) {
            return Some(place);
        }
        let text = reader.text()?;
        self.table_bytes += ENTRY_BYTES + text.len();
        self.texts.push(text.into());
        Some(self.texts.len() - 1)
    }

    fn text(&mut self, reader: &mut Reader<'_>) -> Option<Arc<str>> {
        self.place(reader).map(|place| self.texts[place].clone())
    }

    fn name(&mut self, reader: &mut Reader<'_>) -> Option<Name> {
        Name::new(&self.text(reader)?).ok()
    }

    fn definition(&mut self, reader: &mut Reader<'_>) -> Option<Arc<Definition>> {
        let place = self.place(reader)?;
        if !self.definitions.contains_key(&place) {
            self.definitions
                .insert(place, Definition::parse(&self.texts[place])?.into());
        }
        self.definitions.get(&place).cloned()
    }

    /// Refuses a way that is empty, or that passes a gateway twice.
    fn way(&mut self, reader: &mut Reader<'_>) -> Option<Way> {
        let way: Way = (0..reader.up_to(MAX_WAY)?)
            .map(|_| self.name(reader))
            .collect::<Option<_>>()?;
        let has_loop = (0..way.len()).any(|at| way[..at].contains(&way[at]));
        (!way.is_empty() && !has_loop).then_some(way)
    }

    fn offer(&mut self, reader: &mut Reader<'_>) -> Option<Offer> {
        let way = self.way(reader)?;
        let gateway = way.last()?.clone();
        let mut interests =
            Arc::unwrap_or_clone(self.interests.remove(&gateway).unwrap_or_default());
        (interests.store, interests.version) = (reader.word()?, reader.number()?);
        for _ in 0..reader.up_to(2 * MAX_FILTERS)? {
            let filter = reader.text()?;
            self.table_bytes += ENTRY_BYTES + filter.len();
            if !interests.filters.remove(filter) {
                interests.filters.insert(filter.into());
            }
        }
        let bytes: usize = interests.filters.iter().map(String::len).sum();
        let interests = (interests.filters.len() <= MAX_FILTERS && bytes <= MAX_FILTERS_BYTES)
            .then(|| Arc::new(interests))?;
        self.interests.insert(gateway, interests.clone());
        Some(Offer { way, interests })
    }

    fn packet(&mut self, kind: u8, reader: &mut Reader<'_>) -> Option<Packet> {
        let (way, run, number) = (self.way(reader)?, reader.word()?, reader.number()?);
        let body = match kind & !LANE {
            BATCH => Body::Batch {
                store: if number == 0 { reader.word()? } else { 0 },
                messages: self.messages(reader)?,
            },
            PROBE => Body::Probe,
            STORED => Body::Stored,
            GAP => Body::Gap,
            VERDICT => Body::Verdict {
                session: reader.number()?,
                verdict: i32::try_from(reader.number()?).ok()?.try_into().ok()?,
            },
            _ => return None,
        };
        Some(Packet {
            way,
            lane: kind & LANE,
            run,
            number,
            body,
        })
    }

    fn messages(&mut self, reader: &mut Reader<'_>) -> Option<Vec<Arc<Message>>> {
        let (mut repeats, mut new) = (Vec::new(), Vec::new());
        for _ in 0..reader.up_to(MAX_BATCH)? {
            repeats.push(match reader.byte()? {
                REPEAT => {
                    let recent = &self.recent.messages;
                    let back = reader.up_to(recent.len())?;
                    Some(recent.get(recent.len() - back)?.clone())
                }
                flags => {
                    new.push(self.head(flags, new.last(), reader)?);
                    None
                }
            });
        }
        for group in groups(new.iter().map(|it| (&it.topic, &it.definition))) {
            let has_columns = group.len() > 1 && new[group[0]].definition.is_some();
            let payloads = payloads(group.len(), has_columns, reader)?;
            for (place, payload) in group.iter().zip(payloads) {
                new[*place].payload = payload;
            }
        }
        let mut new = new
            .into_iter()
            .map(Arc::new)
            .inspect(|message| self.recent.push(message.clone(), |_| {}));
        let messages: Vec<_> = repeats
            .into_iter()
            .map(|repeat| repeat.or_else(|| new.next()))
            .collect::<Option<_>>()?;
        let bytes: usize = messages.iter().map(|message| message.size()).sum();
        (bytes <= MAX_FRAME_BYTES).then_some(messages)
    }

    fn head(
        &mut self,
        flags: u8,
        before: Option<&Message>,
        reader: &mut Reader<'_>,
    ) -> Option<Message> {
        let has = |flag: u8| flags & flag != 0;
        let step = |last: &mut u64, reader: &mut Reader<'_>| {
            *last = last.wrapping_add_signed(varint::unzigzag(reader.number()?));
            Some(*last)
        };
        if has(REPEAT) || flags & QOS > 2 {
            return None;
        }
        let mut message = Message {
            qos: flags & QOS,
            retain: has(RETAIN),
            ..Message::default()
        };
        if has(SAME_TOPIC) {
            (message.topic, message.definition) =
                (before?.topic.clone(), before?.definition.clone());
        } else {
            message.topic = self.text(reader)?;
            if has(HAS_DEFINITION) {
                message.definition = Some(self.definition(reader)?);
            }
        }
        if has(HAS_OFFSET) {
            message.offset = Some(step(&mut self.offset, reader)?);
        }
        message.received_ms = step(&mut self.received_ms, reader)?;
        if has(HAS_RARE) {
            message.rare = Rare::decode(reader.chunk()?).ok()?;
        }
        Some(message)
    }
}

fn payloads(count: usize, has_columns: bool, reader: &mut Reader<'_>) -> Option<Vec<Vec<u8>>> {
    let payload = if has_columns { reader.chunk()? } else { &[] };
    if payload.is_empty() {
        return (0..count).map(|_| reader.chunk().map(Vec::from)).collect();
    }
    // The codec asks only that the message id is not that of opaque bytes.
    let readings = Readings::decode(&Publish {
        message: 1,
        qos: QoS::AtMostOnce,
        topic: "",
        payload,
    })
    .ok()?;
    (readings.iter().len() == count).then(|| readings.iter().map(Vec::from).collect())
}
