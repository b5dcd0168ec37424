//! Random bytes and digests, for tokens, ids and the keys of callbacks.

use ring::{
    digest::{Context, SHA256},
    rand::{SecureRandom, SystemRandom},
};

use crate::{Problem, Result};

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled.map_err(|_| Problem::unavailable("the system gives no random numbers"))?;
    Ok(bytes)
}

/// SHA-256 in hex, over parts that cannot run into each other.
pub fn digest(parts: &[&[u8]]) -> String {
    let mut sum = Context::new(&SHA256);
    for part in parts {
        sum.update(&(part.len() as u64).to_le_bytes());
        sum.update(part);
    }
    hex::encode(sum.finish())
}
