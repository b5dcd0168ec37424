//! From a body's bytes to a [`Body`].

use crate::frame::{BATCH, TOPIC};
use crate::packet::{ALL_OUTCOMES, LONG_MESSAGES, PUBLISHES_ONLY, SLEEPS};
use crate::{
    Body, Code, Connect, Control, Error, Filters, Kind, Publish, QoS, Subscriptions, VERSION,
    varint,
};

#[inline]
pub(crate) fn body(kind: Kind, flags: u8, bytes: &[u8]) -> Result<Body<'_>, Error> {
    let mut reader = Reader(bytes);
    match kind {
        Kind::Publish { message, qos } if flags & !(TOPIC | BATCH) == 0 => {
            let topic = match flags & TOPIC {
                0 => "",
                _ => reader.text("topic")?,
            };
            let publish = Publish {
                message,
                qos,
                topic,
                payload: reader.0,
            };
            Ok(match flags & BATCH {
                0 => Body::Publish(publish),
                _ => Body::Batch(publish),
            })
        }
        Kind::Control(control) if flags == 0 => control_body(control, reader),
        Kind::Extension(id) if flags == 0 => Ok(Body::Extension { id, body: bytes }),
        _ => Err(Error::Flags(flags)),
    }
}

fn control_body(control: Control, mut reader: Reader<'_>) -> Result<Body<'_>, Error> {
    let body = match control {
        Control::Connect => Body::Connect(reader.connect()?),
        Control::ConnAck => {
            let (code, flags) = (Code(reader.byte("code")?), reader.byte("flags byte")?);
            Body::ConnAck {
                code,
                session_present: flags & 1 != 0,
                long_messages: flags & LONG_MESSAGES != 0,
            }
        }
        Control::PubAck => Body::PubAck(reader.optional_code()),
        Control::PubRec => Body::PubRec(reader.optional_code()),
        Control::PubRel => Body::PubRel(reader.optional_code()),
        Control::PubComp => Body::PubComp(reader.optional_code()),
        Control::Subscribe => Body::Subscribe(Subscriptions::parse(&mut reader)?),
        Control::SubAck => Body::SubAck(reader.codes()?),
        Control::Unsubscribe => Body::Unsubscribe(Filters::parse(&mut reader)?),
        Control::UnsubAck => Body::UnsubAck(reader.codes()?),
        Control::Ping => Body::Ping,
        Control::Pong => Body::Pong,
        Control::Disconnect => Body::Disconnect(reader.optional_code()),
    };
    match reader.0.len() {
        0 => Ok(body),
        left => Err(Error::Trailing(left)),
    }
}

/// The bytes of a body that are still unread.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn filter(&mut self) -> Result<&'a str, Error> {
        self.text("filter")
    }

    pub fn subscription(&mut self) -> Result<(&'a str, QoS), Error> {
        let filter = self.filter()?;
        let qos = QoS::new(self.byte("QoS")?).ok_or(fault("QoS", "is above 2"))?;
        Ok((filter, qos))
    }

    fn connect(&mut self) -> Result<Connect<'a>, Error> {
        let version = self.byte("version")?;
        if version != VERSION {
            return Err(Error::Version(version));
        }
        let flags = self.byte("flags byte")?;
        Ok(Connect {
            clean_start: flags & 1 != 0,
            long_messages: flags & LONG_MESSAGES != 0,
            sleeps: flags & SLEEPS != 0,
            all_outcomes: flags & ALL_OUTCOMES != 0,
            publishes_only: flags & PUBLISHES_ONLY != 0,
            keep_alive_s: u32::try_from(self.varint("keep-alive")?)
                .map_err(|_| fault("keep-alive", "overflows 32 bits"))?,
            client_id: self.text("client id")?,
            user: self.text("user")?,
            password: self.text("password")?,
        })
    }

    fn optional_code(&mut self) -> Code {
        self.0
            .split_off_first()
            .map_or(Code::SUCCESS, |&code| Code(code))
    }

    fn codes(&mut self) -> Result<&'a [u8], Error> {
        match core::mem::take(&mut self.0) {
            [] => Err(fault("code", "is missing")),
            codes => Ok(codes),
        }
    }

    pub fn word(&mut self, field: &'static str) -> Result<u16, Error> {
        Ok(u16::from_be_bytes([self.byte(field)?, self.byte(field)?]))
    }

    pub fn byte(&mut self, field: &'static str) -> Result<u8, Error> {
        self.0
            .split_off_first()
            .copied()
            .ok_or(fault(field, "is missing"))
    }

    #[inline]
    pub fn varint(&mut self, field: &'static str) -> Result<u64, Error> {
        varint::read(&mut self.0).map_err(|cause| Error::Varint { field, cause })
    }

    #[inline]
    fn text(&mut self, field: &'static str) -> Result<&'a str, Error> {
        let bytes = usize::try_from(self.varint(field)?)
            .ok()
            .and_then(|len| self.0.split_off(..len))
            .ok_or(fault(field, "runs past the end of the frame"))?;
        str::from_utf8(bytes).map_err(|_| fault(field, "is not UTF-8"))
    }
}

pub(crate) const fn fault(field: &'static str, fault: &'static str) -> Error {
    Error::Field { field, fault }
}
