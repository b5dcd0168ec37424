//! What the targets share to make sense of an input.

use std::path::PathBuf;
use std::sync::LazyLock;

use pith_model::Catalog;

pub static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let sets: Vec<PathBuf> = std::env::split_paths(env!("FUZZ_SETS")).collect();
    pith_compiler::load(&sets).unwrap()
});

/// Cuts an input at its first 0xFF bytes, which no text has. Missing parts are empty.
pub fn parts<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut parts = input.splitn(N, |&byte| byte == 0xFF);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}
