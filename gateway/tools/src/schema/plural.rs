//! Counts with their nouns, for the reports of the `schema` commands.

/// `1 message`, `2 messages`
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
