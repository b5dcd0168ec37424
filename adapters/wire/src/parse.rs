//! Parses and validates the body of a frame, for [`Frame::packet`](crate::Frame::packet).

use crate::fields::{Reader, fault};
use crate::header::{BATCH, TOPIC};
use crate::packet::{ALL_OUTCOMES, LONG_MESSAGES, PUBLISHES_ONLY, SLEEPS};
use crate::{Body, Code, Connect, Control, Error, Filters, Kind, Publish, Subscriptions, VERSION};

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

impl<'a> Reader<'a> {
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
}
