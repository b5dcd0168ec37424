//! The greeting, which is the first frame in each direction. It names the version of all that
//! follows.

use std::{
    io,
    num::{NonZeroU16, NonZeroU32},
};

use bytes::BytesMut;
use pith_plugin::Name;

use super::format::{Reader, malformed, put_chunk, put_frame, put_number, take_frame};

const MAGIC: &[u8] = b"PITH";
const VERSION: u8 = 1;
const MAX_BYTES: usize = 8192;
const HELLO: u8 = 0;
const WELCOME: u8 = 1;
const REFUSAL: u8 = 2;

/// Has no `Debug`, so that a password cannot reach a log.
#[derive(Clone, PartialEq)]
pub struct Hello {
    pub name: Name,
    pub password: String,
    pub heartbeat_s: NonZeroU16,
    pub max_bytes_per_s: Option<NonZeroU32>,
}

#[derive(Clone, PartialEq)]
pub enum Greeting {
    Hello(Hello),
    Welcome(Name),
    Refusal(String),
}

impl Greeting {
    pub fn write(&self, out: &mut BytesMut) {
        let mut body = vec![VERSION];
        match self {
            Self::Hello(hello) => {
                body.push(HELLO);
                put_chunk(&mut body, hello.name.as_bytes());
                put_chunk(&mut body, hello.password.as_bytes());
                put_number(&mut body, hello.heartbeat_s.get().into());
                let cap = hello.max_bytes_per_s.map_or(0, NonZeroU32::get);
                put_number(&mut body, cap.into());
            }
            Self::Welcome(name) => {
                body.push(WELCOME);
                put_chunk(&mut body, name.as_bytes());
            }
            Self::Refusal(cause) => {
                body.push(REFUSAL);
                put_chunk(&mut body, cause.as_bytes());
            }
        }
        put_frame(out, &[MAGIC, &body].concat());
    }

    pub fn read(input: &mut BytesMut) -> io::Result<Option<Self>> {
        let Some(body) = take_frame(input, MAX_BYTES)? else {
            return Ok(None);
        };
        match body.strip_prefix(MAGIC) {
            Some([VERSION, rest @ ..]) => Self::parse(Reader(rest)).map(Some).ok_or_else(malformed),
            Some([other, ..]) => Err(io::Error::other(format!(
                "the other gateway speaks version {other} of the link, and this one {VERSION}; upgrade the older"
            ))),
            _ => Err(malformed()),
        }
    }

    /// Bytes left over are for later releases.
    fn parse(mut reader: Reader<'_>) -> Option<Self> {
        Some(match reader.byte()? {
            HELLO => Self::Hello(Hello {
                name: Name::new(reader.text()?).ok()?,
                password: reader.text()?.into(),
                heartbeat_s: NonZeroU16::new(reader.number()?.try_into().ok()?)?,
                max_bytes_per_s: NonZeroU32::new(reader.number()?.try_into().ok()?),
            }),
            WELCOME => Self::Welcome(Name::new(reader.text()?).ok()?),
            REFUSAL => Self::Refusal(reader.text()?.into()),
            _ => return None,
        })
    }
}
