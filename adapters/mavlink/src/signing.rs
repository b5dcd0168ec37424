//! MAVLink 2 signatures, and the timestamps by which a replayed packet is known.
//!
//! A timestamp is compared only with those that its own system has sent, and never with this
//! machine's clock: either of the two may not know the time.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::Packet;

const KEY_BYTES: usize = 32;
const TIMESTAMP_BYTES: usize = 6;
const DIGEST_BYTES: usize = 6;
/// A minute, in the 10 µs of a timestamp. MAVLink lets a new link be so far behind.
const NEW_LINK_LAG: u64 = 6_000_000;
/// The most pairs of a component and a link that one system may have.
const MAX_LINKS: usize = 256;
/// A component, a link and a timestamp, as they are stored.
const STORED_BYTES: usize = 2 + size_of::<u64>();

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    #[error("the packet is not signed; set up MAVLink 2 signing on its sender")]
    Missing,
    #[error("the signature is wrong; the sender has another key, or the packet was changed")]
    Wrong,
    #[error("the signature's timestamp is not new, so the packet may be a replay")]
    Replayed,
    #[error("the system signs on more than {MAX_LINKS} links")]
    TooManyLinks,
}

/// The secret that a gateway shares with its vehicles. It has no `Debug`, to stay out of logs.
pub struct SigningKey([u8; KEY_BYTES]);

/// What a right signature vouches for, besides the packet.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    component: u8,
    link: u8,
    timestamp: u64,
}

impl SigningKey {
    /// From a file of 64 hexadecimal digits, or of the 32 bytes themselves.
    pub fn parse(file: &[u8]) -> Option<Self> {
        let text = pith_model::decode_text(file).ok();
        let bytes = text.and_then(|text| hex::decode(text.trim()).ok());
        // Half a key in hexadecimal has 32 bytes too, and must not pass for a whole one.
        bytes.as_deref().unwrap_or(file).try_into().ok().map(Self)
    }

    /// Tells keys apart without giving them away.
    pub fn fingerprint(&self) -> String {
        hex::encode(
            &Sha256::new()
                .chain_update("pith key")
                .chain_update(self.0)
                .finalize()[..8],
        )
    }

    pub fn verify(&self, packet: &Packet<'_>) -> Result<Stamp, SignatureError> {
        if !packet.header.signed {
            return Err(SignatureError::Missing);
        }
        let (covered, stated) = packet.bytes.split_at(packet.bytes.len() - DIGEST_BYTES);
        let digest = Sha256::new()
            .chain_update(self.0)
            .chain_update(covered)
            .finalize();
        if !bool::from(digest[..DIGEST_BYTES].ct_eq(stated)) {
            return Err(SignatureError::Wrong);
        }
        let (rest, timestamp) = covered.split_at(covered.len() - TIMESTAMP_BYTES);
        Ok(Stamp {
            component: packet.header.component,
            link: rest[rest.len() - 1],
            timestamp: (timestamp.iter()).rfold(0, |sum, &byte| sum << 8 | u64::from(byte)),
        })
    }
}

/// The last timestamp of each component and link of one system.
#[derive(Debug, Default)]
pub struct Timestamps(BTreeMap<(u8, u8), u64>);

impl Timestamps {
    /// Notes a timestamp, unless it shows a replay.
    pub fn accept(&mut self, stamp: Stamp) -> Result<(), SignatureError> {
        let link = (stamp.component, stamp.link);
        let least = match self.0.get(&link) {
            Some(last) => last.saturating_add(1),
            None if self.0.len() >= MAX_LINKS => return Err(SignatureError::TooManyLinks),
            None => (self.0.values().max()).map_or(0, |newest| newest.saturating_sub(NEW_LINK_LAG)),
        };
        if stamp.timestamp < least {
            return Err(SignatureError::Replayed);
        }
        self.0.insert(link, stamp.timestamp);
        Ok(())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (&(component, link), timestamp) in &self.0 {
            bytes.extend([component, link]);
            bytes.extend(timestamp.to_be_bytes());
        }
        bytes
    }

    /// Takes over each timestamp of [`Self::to_bytes`] that is later than its own.
    pub fn merge(&mut self, bytes: &[u8]) {
        for &[component, link, ref timestamp @ ..] in bytes.as_chunks::<STORED_BYTES>().0 {
            let last = self.0.entry((component, link)).or_default();
            *last = u64::from_be_bytes(*timestamp).max(*last);
        }
    }
}
