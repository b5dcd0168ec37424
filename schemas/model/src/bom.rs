//! Removes the UTF-8 byte-order mark that Windows editors put at the start of a file.
//!
//! All that reads a user's text calls this. It neither copies nor validates the text, because it
//! also runs for each JSON payload.

use encoding_rs::{Encoding, UTF_8};

/// Takes a `str` or a `[u8]`.
pub fn without_bom<T>(text: &T) -> &T
where
    T: AsRef<[u8]> + std::ops::Index<std::ops::RangeFrom<usize>, Output = T> + ?Sized,
{
    match Encoding::for_bom(text.as_ref()) {
        Some((encoding, length)) if encoding == UTF_8 => &text[length..],
        _ => text,
    }
}
