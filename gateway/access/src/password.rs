//! Password hashes: Argon2 for new ones, and the two kinds that Mosquitto writes.

use std::{num::NonZeroU32, sync::Arc};

use argon2::{
    Algorithm, Argon2, Block, Params, Version,
    password_hash::{PasswordHasher, phc::PasswordHash},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use ring::{digest, pbkdf2};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

pub const MAX_PASSWORD_BYTES: usize = 4096;

// One entry in the users file must not be able to stall or exhaust the gateway.
const MAX_PBKDF2_ROUNDS: u32 = 10_000_000;
const MAX_ARGON2_KIB: u32 = 1 << 20;
const MAX_ARGON2_PASSES: u32 = 100;

/// A hash in its text form, known to be well made.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Hash(Arc<str>);

enum Scheme {
    Argon2(Box<PasswordHash>),
    Sha512 {
        salt: Vec<u8>,
        sum: Vec<u8>,
    },
    Pbkdf2 {
        rounds: NonZeroU32,
        salt: Vec<u8>,
        sum: Vec<u8>,
    },
}

impl Hash {
    pub fn new(password: &[u8]) -> Result<Self, String> {
        if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) {
            return Err(format!("a password has 1 to {MAX_PASSWORD_BYTES} bytes"));
        }
        match Argon2::default().hash_password(password) {
            Ok(hash) => Ok(Self(hash.to_string().into())),
            Err(error) => Err(format!("cannot hash the password: {error}")),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Slow by design: keep it off the I/O threads.
    pub fn verify(&self, password: &[u8], scratch: &mut Scratch) -> bool {
        match Scheme::parse(&self.0) {
            Some(Scheme::Argon2(hash)) => scratch.argon2(&hash, password) == Some(true),
            Some(Scheme::Sha512 { salt, sum }) => {
                let found = digest::digest(&digest::SHA512, &[password, &salt].concat());
                found.as_ref().ct_eq(&sum).into()
            }
            Some(Scheme::Pbkdf2 { rounds, salt, sum }) => {
                pbkdf2::verify(pbkdf2::PBKDF2_HMAC_SHA512, rounds, &salt, password, &sum).is_ok()
            }
            None => false,
        }
    }
}

/// Argon2's working memory, kept between logins that follow each other.
#[derive(Default)]
pub struct Scratch(Vec<Block>);

impl Scratch {
    /// glibc gives an allocation back to the system for certain only if it is above 32 MiB.
    /// Below that, each login would leave its memory behind. Untouched pages cost nothing.
    const CAPACITY: usize = (33 << 20) / Block::SIZE;

    fn argon2(&mut self, hash: &PasswordHash, password: &[u8]) -> Option<bool> {
        let algorithm = Algorithm::try_from(hash.algorithm.as_str()).ok()?;
        let version = hash.version.map(Version::try_from).transpose().ok()?;
        let cost = Params::try_from(hash).ok()?;
        let (salt, sum) = (hash.salt.as_ref()?, hash.hash.as_ref()?.as_bytes());
        self.0.clear();
        self.0.reserve(Self::CAPACITY);
        self.0.resize(cost.block_count(), Block::new());
        let mut found = vec![0; sum.len()];
        Argon2::new(algorithm, version.unwrap_or_default(), cost)
            .hash_password_into_with_memory(password, salt.as_ref(), &mut found, &mut self.0)
            .ok()?;
        Some(found.ct_eq(sum).into())
    }
}

impl TryFrom<String> for Hash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match Scheme::parse(&text) {
            Some(_) => Ok(Self(text.into())),
            None => Err(
                "the password is not an Argon2, $6$ or $7$ hash of a usable cost; \
                         set it with `pith user add`",
            ),
        }
    }
}

impl Scheme {
    fn parse(text: &str) -> Option<Self> {
        let decode = |text| BASE64_STANDARD.decode(text).ok();
        let decode_sum = |text| decode(text).filter(|sum| sum.len() == digest::SHA512_OUTPUT_LEN);
        match text.split('$').collect::<Vec<_>>()[..] {
            ["", "6", salt, sum] => Some(Self::Sha512 {
                salt: decode(salt)?,
                sum: decode_sum(sum)?,
            }),
            ["", "7", rounds, salt, sum] => Some(Self::Pbkdf2 {
                rounds: NonZeroU32::new(rounds.parse().ok().filter(|&n| n <= MAX_PBKDF2_ROUNDS)?)?,
                salt: decode(salt)?,
                sum: decode_sum(sum)?,
            }),
            _ => {
                let hash = PasswordHash::new(text).ok()?;
                Algorithm::try_from(hash.algorithm.as_str()).ok()?;
                let cost = Params::try_from(&hash).ok()?;
                let usable = hash.hash.is_some()
                    && cost.m_cost() <= MAX_ARGON2_KIB
                    && cost.t_cost() <= MAX_ARGON2_PASSES;
                usable.then(|| Self::Argon2(Box::new(hash)))
            }
        }
    }
}

/// The password in a saved text, without the line end and the blank lines that follow it. Anything
/// else may be part of a password, so it stays, and the second value says what looks unintended.
pub fn saved_password(text: &str) -> (&str, Option<&'static str>) {
    let tail = &text[text.trim_end().len()..];
    let end = text.len() - tail.len() + tail.find(['\r', '\n']).unwrap_or(tail.len());
    let password = &text[..end];
    let doubt = if password.is_empty() {
        Some("the password is empty")
    } else if password.contains(['\r', '\n']) {
        Some("the password has several lines, which all count; keep one if that is not meant")
    } else if password.trim() != password {
        Some("the password starts or ends with a space, which counts; remove it if it is not meant")
    } else {
        None
    };
    (password, doubt)
}
