//! Plain frames as values, and the encodings inside them.

const CONTROL: u16 = 3;
const ENVELOPE: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Connect = 1,
    ConnAck,
    PubAck,
    PubRec,
    PubRel,
    PubComp,
    Subscribe,
    SubAck,
    Unsubscribe,
    UnsubAck,
    Ping,
    Pong,
    Disconnect,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub seq: u16,
    pub node: u16,
    /// The message id, or the control type.
    pub id: u16,
    /// 3 in a control frame.
    pub qos: u8,
    pub body: Vec<u8>,
}

impl Frame {
    pub fn control(node: u16, seq: u16, control: Control, body: &[u8]) -> Self {
        Self {
            seq,
            node,
            id: control as u16,
            qos: CONTROL as u8,
            body: body.to_vec(),
        }
    }

    pub fn publish(node: u16, seq: u16, id: u16, qos: u8, topic: &str, payload: &[u8]) -> Self {
        Self {
            seq,
            node,
            id,
            qos,
            body: [&text(topic), payload].concat(),
        }
    }

    /// An anonymous CONNECT, with the node for a client id.
    pub fn connect(node: u16, seq: u16, clean: bool, keep_alive_s: u64) -> Self {
        let body = [&[1, clean.into()][..], &varint(keep_alive_s), &[0, 0, 0]].concat();
        Self::control(node, seq, Control::Connect, &body)
    }

    pub fn subscribe(node: u16, seq: u16, filter: &str, qos: u8) -> Self {
        let body = [text(filter), vec![qos]].concat();
        Self::control(node, seq, Control::Subscribe, &body)
    }

    /// The control frame that answers this one.
    pub fn answer(&self, control: Control, body: &[u8]) -> Self {
        Self::control(self.node, self.seq, control, body)
    }

    pub fn is(&self, control: Control) -> bool {
        !self.is_publish() && self.id == control as u16
    }

    pub fn is_publish(&self) -> bool {
        u16::from(self.qos) != CONTROL
    }

    /// A publish's topic, which must be under 128 bytes, and its payload.
    #[track_caller]
    pub fn content(&self) -> (&str, &[u8]) {
        assert!(self.is_publish() && self.body[0] < 0x80, "{self:?}");
        let (topic, payload) = self.body[1..].split_at(self.body[0].into());
        (str::from_utf8(topic).expect("a topic is text"), payload)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let length = (ENVELOPE + self.body.len()) as u16;
        let kind = self.id << 2 | u16::from(self.qos);
        let header = [length, self.seq, self.node, kind].map(u16::to_be_bytes);
        let mut bytes = [header.as_flattened(), &self.body].concat();
        bytes.extend(crc(&bytes).to_be_bytes());
        bytes
    }

    /// The frames that fill `input`.
    #[track_caller]
    pub fn parse_all(mut input: &[u8]) -> Vec<Self> {
        let mut frames = Vec::new();
        while !input.is_empty() {
            let (frame, size) = Self::parse(input).expect("a whole frame");
            frames.push(frame);
            input = &input[size..];
        }
        frames
    }

    /// The first frame and its size, once all of it is there. A wrong CRC is a panic.
    #[track_caller]
    pub fn parse(input: &[u8]) -> Option<(Self, usize)> {
        let length = usize::from(u16::from_be_bytes(*input.first_chunk()?));
        assert!((ENVELOPE..0x8000).contains(&length), "length {length}");
        let bytes = input.get(..length)?;
        let word = |at: usize| u16::from_be_bytes([bytes[at], bytes[at + 1]]);
        assert_eq!(word(length - 2), crc(&bytes[..length - 2]), "{bytes:02x?}");
        let frame = Self {
            seq: word(2),
            node: word(4),
            id: word(6) >> 2,
            qos: (word(6) & CONTROL) as u8,
            body: bytes[8..length - 2].to_vec(),
        };
        Some((frame, length))
    }
}

pub fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

pub fn zigzag(value: i64) -> Vec<u8> {
    varint((value << 1 ^ value >> 63) as u64)
}

pub fn text(text: &str) -> Vec<u8> {
    [&varint(text.len() as u64), text.as_bytes()].concat()
}

fn crc(bytes: &[u8]) -> u16 {
    bytes.iter().fold(0xFFFF, |crc, &byte| {
        (0..8).fold(crc ^ u16::from(byte) << 8, |crc, _| {
            crc << 1 ^ if crc & 0x8000 == 0 { 0 } else { 0x1021 }
        })
    })
}
