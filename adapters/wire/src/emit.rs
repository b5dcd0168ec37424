//! Writes a [`Packet`] as a frame, into a buffer of the caller's.

use crate::fields::fault;
use crate::header::{BODY, CRC_LEN, KIND, LENGTH, NODE, SEQ};
use crate::packet::{ALL_OUTCOMES, LONG_MESSAGES, PUBLISHES_ONLY, SLEEPS};
use crate::short::Head;
use crate::{Body, Code, Envelope, Error, Key, MAX_FRAME, MIN_FRAME, Packet, VERSION, crc, varint};

/// A form, with all that it takes to write a frame in it.
#[derive(Clone, Copy, Debug)]
pub enum Spelling {
    Plain,
    Short,
    Sealed(Key, Envelope),
}

impl Packet<'_> {
    /// The size of the frame in this spelling, without a length prefix.
    #[inline]
    pub fn len_as(&self, spelling: &Spelling) -> Result<usize, Error> {
        Ok(match spelling {
            Spelling::Plain => self.body.frame_len(),
            Spelling::Short => self.short_len(&Head::of(self)?),
            Spelling::Sealed(_, envelope) => self.sealed_len(&Head::of(self)?, envelope),
        })
    }

    /// As [`emit`](Self::emit), in any spelling and without a length prefix.
    #[inline]
    pub fn emit_as(&self, spelling: &Spelling, out: &mut [u8]) -> Result<usize, Error> {
        if let Spelling::Plain = spelling {
            return self.emit(out);
        }
        let (head, len) = (Head::of(self)?, self.len_as(spelling)?);
        let limit = out.len().min(MAX_FRAME);
        let out = (out[..limit].get_mut(..len)).ok_or(Error::TooLong { len, limit })?;
        match spelling {
            Spelling::Sealed(key, envelope) => self.emit_sealed(&head, key, envelope, out)?,
            _ => self.emit_short(&head, out),
        }
        Ok(len)
    }

    /// Writes the plain frame at the start of `out`, and returns its length.
    /// On an error `out` is untouched.
    pub fn emit(&self, out: &mut [u8]) -> Result<usize, Error> {
        const NOT_PLAIN: &str = "needs the short or the sealed form";
        match self.body {
            Body::Batch(_) => return Err(fault("batch", NOT_PLAIN)),
            Body::Wake(_) | Body::Command(_) => return Err(fault("wake", NOT_PLAIN)),
            _ => {}
        }
        let kind = self.body.kind().to_word()?;
        let len = self.body.frame_len();
        let limit = out.len().min(MAX_FRAME);
        if len > limit {
            return Err(Error::TooLong { len, limit });
        }
        for (at, word) in [
            (LENGTH, len as u16),
            (SEQ, self.seq),
            (NODE, self.node),
            (KIND, kind),
        ] {
            out[at..at + 2].copy_from_slice(&word.to_be_bytes());
        }
        let mut end = BODY;
        self.body.write(&mut |bytes| {
            out[end..end + bytes.len()].copy_from_slice(bytes);
            end += bytes.len();
        });
        let crc = crc(&out[..end]);
        out[end..end + CRC_LEN].copy_from_slice(&crc.to_be_bytes());
        Ok(len)
    }

    /// Adds the frame to the end of `out`, and returns its length.
    /// On an error `out` is as it was.
    #[cfg(feature = "alloc")]
    pub fn append_to(&self, out: &mut alloc::vec::Vec<u8>) -> Result<usize, Error> {
        let start = out.len();
        out.resize(start + self.body.frame_len().min(MAX_FRAME), 0);
        self.emit(&mut out[start..])
            .inspect_err(|_| out.truncate(start))
    }
}

impl Body<'_> {
    /// The size of the plain frame that holds this body.
    pub fn frame_len(&self) -> usize {
        let mut len = MIN_FRAME;
        self.write(&mut |bytes| len += bytes.len());
        len
    }

    /// Writes the body of a short or a sealed frame, which spends no byte on an empty topic.
    pub(crate) fn write_short(&self, put: &mut impl FnMut(&[u8])) {
        match self {
            Self::Publish(publish) | Self::Batch(publish) if publish.topic.is_empty() => {
                put(publish.payload)
            }
            _ => self.write(put),
        }
    }

    fn write(&self, put: &mut impl FnMut(&[u8])) {
        match *self {
            Self::Publish(publish) | Self::Batch(publish) => {
                text(put, publish.topic);
                put(publish.payload);
            }
            Self::Connect(connect) => {
                let flags = u8::from(connect.clean_start)
                    | (LONG_MESSAGES * u8::from(connect.long_messages))
                    | (SLEEPS * u8::from(connect.sleeps))
                    | (ALL_OUTCOMES * u8::from(connect.all_outcomes))
                    | (PUBLISHES_ONLY * u8::from(connect.publishes_only));
                put(&[VERSION, flags]);
                put(varint::encode(connect.keep_alive_s.into()).as_ref());
                for field in [connect.client_id, connect.user, connect.password] {
                    text(put, field);
                }
            }
            Self::ConnAck {
                code,
                session_present,
                long_messages,
            } => {
                let flags = u8::from(session_present) | (LONG_MESSAGES * u8::from(long_messages));
                put(&[code.0, flags]);
            }
            Self::PubAck(code)
            | Self::PubRec(code)
            | Self::PubRel(code)
            | Self::PubComp(code)
            | Self::Disconnect(code) => {
                if code != Code::SUCCESS {
                    put(&[code.0]);
                }
            }
            Self::Subscribe(subscriptions) => {
                for (filter, qos) in subscriptions.iter() {
                    text(put, filter);
                    put(&[qos as u8]);
                }
            }
            Self::Unsubscribe(filters) => filters.iter().for_each(|filter| text(put, filter)),
            Self::SubAck(bytes) | Self::UnsubAck(bytes) | Self::Extension { body: bytes, .. } => {
                put(bytes)
            }
            Self::Wake(wake) => wake.write(put),
            Self::Command(command) => command.write(put),
            Self::Ping | Self::Pong => {}
        }
    }
}

fn text(put: &mut impl FnMut(&[u8]), text: &str) {
    put(varint::encode(text.len() as u64).as_ref());
    put(text.as_bytes());
}
