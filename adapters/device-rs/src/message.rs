use core::fmt::Write;

use pith_wire::batch::Column;
use pith_wire::{Publish, QoS};

use crate::Misfit;
use crate::payload::{Reader, Writer};

/// All the messages that a device was built with. The generated crate implements this.
pub trait MessageSet {
    /// Whether the set has this message, and the payload keeps its schema.
    fn can_read(publish: Publish) -> bool;
}

/// With no set named, the application decodes by itself and the device refuses nothing.
impl MessageSet for () {
    fn can_read(_: Publish) -> bool {
        true
    }
}

/// A message of a set. Its strings and bytes are borrowed for `'a`.
pub trait Message<'a>: Sized {
    const ID: u16;
    const NAME: &'static str;
    /// The topic template.
    const TOPIC: &'static str;
    /// What names the message in a bare payload, such as LoRaWAN's FPort.
    const PORT: Option<u8> = None;
    /// The columns that make a batch small.
    const LAYOUT: &'static [Column];

    fn write(&self, out: &mut Writer<'_>) -> Result<(), Misfit>;

    fn read(input: &mut Reader<'a>) -> Result<Self, Misfit>;

    /// Checks the message, and writes its payload at the start of `out`.
    fn encode<'o>(&self, out: &'o mut [u8]) -> Result<&'o [u8], Misfit> {
        let mut writer = Writer::new(out);
        self.write(&mut writer)?;
        writer.finish()
    }

    /// The same, as a publish on the message's own topic.
    fn to_publish<'o>(&self, out: &'o mut [u8], qos: QoS) -> Result<Publish<'o>, Misfit> {
        Ok(Publish {
            message: Self::ID,
            qos,
            topic: "",
            payload: self.encode(out)?,
        })
    }

    /// Reads and checks a payload. Fields of versions newer than the set's are passed over.
    fn decode(payload: &'a [u8]) -> Result<Self, Misfit> {
        Self::read(&mut Reader::new(payload))
    }

    /// Decodes what arrived, unless it is another message.
    fn from_publish(publish: &Publish<'a>) -> Option<Result<Self, Misfit>> {
        (publish.message == Self::ID).then(|| Self::decode(publish.payload))
    }

    /// Whether a payload decodes. It is never inlined, so that a check of a whole set needs the
    /// stack of one message at a time.
    #[inline(never)]
    fn fits(payload: &'a [u8]) -> bool {
        Self::decode(payload).is_ok()
    }

    /// The filter for a node's own topic, if it fits `N` bytes. The gateway fills in `{name}`.
    fn filter<const N: usize>(node: u16) -> Option<heapless::String<N>> {
        let mut filter = heapless::String::new();
        match Self::TOPIC.split_once("{node}") {
            Some((before, after)) => write!(filter, "{before}{node}{after}").ok()?,
            None => filter.write_str(Self::TOPIC).ok()?,
        }
        Some(filter)
    }
}
