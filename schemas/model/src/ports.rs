//! Finds the message of a bare payload, which comes with a port in the place of a message id.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;

use crate::bits::BitWriter;
use crate::misfit::some_of;
use crate::packing::mask;
use crate::{Direction, Kind, MessageType, Misfit, Record, Shape, Slot};

/// A `const` that lies further into a payload does not tell messages apart.
const SIGNATURE_BYTES: usize = 1024;
/// An explanation shows this much of a payload.
const SHOWN_BYTES: usize = 16;

/// The bits that every payload of a message has in common: its `const` fields, up to the first
/// field whose size varies.
#[derive(Clone, Debug, Default)]
pub struct Signature {
    /// The place of each byte that has such bits, their mask, and what they hold.
    bytes: Vec<(usize, u8, u8)>,
}

impl Signature {
    pub fn of(message: &MessageType) -> Self {
        let Some(order) = message.packed else {
            return Self::default();
        };
        let (mut masks, mut values) = (Vec::new(), Vec::new());
        let mut out = [&mut masks, &mut values].map(|out| BitWriter::new(out, order));
        trace(message, &mut out);
        let bytes = masks.into_iter().zip(values).enumerate();
        let bytes = bytes.map(|(at, (mask, value))| (at, mask, value));
        Self {
            bytes: bytes.filter(|&(_, mask, _)| mask != 0).collect(),
        }
    }

    /// Whether no payload can fit both.
    pub fn excludes(&self, other: &Self) -> bool {
        self.bytes.iter().any(|&(at, mask, value)| {
            let found = other.bytes.binary_search_by_key(&at, |byte| byte.0);
            found.is_ok_and(|found| {
                let (_, other_mask, other_value) = other.bytes[found];
                (value ^ other_value) & mask & other_mask != 0
            })
        })
    }

    fn fits(&self, payload: &[u8]) -> bool {
        (self.bytes.iter())
            .all(|&(at, mask, value)| payload.get(at).is_some_and(|byte| byte & mask == value))
    }
}

/// Writes the masks and the values of a record's first group. `None` once a size varies.
fn trace(record: &Record, out: &mut [BitWriter<'_>; 2]) -> Option<()> {
    let put = |out: &mut [BitWriter<'_>; 2], pattern: Option<u64>, bits: usize| {
        out[0].put(pattern.map_or(0, |_| mask(bits)), bits);
        out[1].put(pattern.unwrap_or(0), bits);
        (out[0].len() < SIGNATURE_BYTES).then_some(())
    };
    for &slot in &record.groups().first()?.slots {
        let field = match slot {
            Slot::Field(index) => &record.fields[index],
            Slot::Filler(filler) => {
                put(out, filler.pattern(), filler.bits.into())?;
                continue;
            }
        };
        if field.has_presence_bit() || matches!(field.shape, Shape::Bounded(_)) {
            return None;
        }
        for _ in 0..field.shape.most() {
            match &field.kind {
                Kind::String { .. } | Kind::Bytes { .. } => return None,
                Kind::Object(inner) => trace(inner, out)?,
                _ => put(out, None, field.packing?.bits.into())?,
            }
        }
    }
    Some(())
}

/// Why a bare payload has no message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortError {
    /// No message of the set has the port in that direction.
    NoMessage,
    /// Several have it, and the payload holds the `const` fields of none.
    NoMatch(Misfit),
}

impl fmt::Display for PortError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoMessage => f.write_str("no message of the set has that port"),
            Self::NoMatch(misfit) => misfit.fmt(f),
        }
    }
}

impl std::error::Error for PortError {}

type OnPort = Vec<(Signature, Arc<MessageType>)>;

/// The messages that have a port, by set and port.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ports(HashMap<String, HashMap<u8, OnPort>>);

impl Ports {
    pub fn insert(&mut self, message: &Arc<MessageType>) {
        if let Some(port) = message.port {
            let set = self.0.entry(message.set.clone()).or_default();
            (set.entry(port).or_default()).push((Signature::of(message), message.clone()));
        }
    }

    pub fn has_set(&self, set: &str) -> bool {
        self.0.contains_key(set)
    }

    pub fn find(
        &self,
        set: &str,
        direction: Direction,
        port: u8,
        payload: &[u8],
    ) -> Result<&Arc<MessageType>, PortError> {
        let on_port = self.0.get(set).and_then(|ports| ports.get(&port));
        let candidates = (on_port.into_iter().flatten())
            .filter(|(_, message)| message.direction.is_none_or(|own| own == direction));
        if let Some((_, message)) = candidates.clone().find(|(it, _)| it.fits(payload)) {
            return Ok(message);
        }
        match &candidates.map(|(_, message)| message).collect::<Vec<_>>()[..] {
            [] => Err(PortError::NoMessage),
            // Decoding explains best why the payload does not fit.
            [only] => Ok(only),
            several => {
                let names = some_of(several.iter().map(|message| message.name.as_str()));
                let start = payload.iter().take(SHOWN_BYTES);
                let what = match String::from_iter(start.map(|byte| format!("{byte:02x}"))) {
                    hex if hex.is_empty() => "is empty".into(),
                    hex => format!("starts with {hex}"),
                };
                Err(PortError::NoMatch(Misfit::of_payload(format!(
                    "the payload {what}, which fits the `const` fields of no message on port \
                     {port}: {names}"
                ))))
            }
        }
    }
}
