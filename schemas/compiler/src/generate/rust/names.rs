//! Users' names and text, made safe for Rust source.

use heck::{ToShoutySnakeCase, ToSnakeCase, ToUpperCamelCase};

use crate::generate::scope::Scope;

/// The keywords of every edition, and the names that generated code relies on.
const RESERVED: &str = "Self abstract as async await become box break const continue crate do dyn \
    else enum extern false final fn for gen if impl in let loop macro match mod move mut override \
    priv pub ref return self static struct super trait true try type typeof unsafe unsized use \
    virtual where while yield Option Result ID NAME TOPIC PORT LAYOUT";

#[derive(Clone, Copy)]
pub(super) enum Case {
    Type,
    Variant,
    Field,
    Constant,
}

impl Case {
    fn spell(self, name: &str) -> String {
        let words = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let (name, prefix) = match self {
            Self::Type => (words.to_upper_camel_case(), "Message"),
            Self::Variant => (words.to_upper_camel_case(), "Value"),
            Self::Field => (words.to_snake_case(), "field_"),
            Self::Constant => (words.to_shouty_snake_case(), "BIT_"),
        };
        match name.chars().next() {
            Some(first) if first.is_ascii_alphabetic() => name,
            Some(_) => format!("{prefix}{name}"),
            None => prefix.trim_end_matches('_').into(),
        }
    }

    /// The names of a module, a struct or an enum.
    pub fn scope(self) -> Scope {
        let joined = |name: &str, number| format!("{name}{number}");
        let parted = |name: &str, number| format!("{name}_{number}");
        match self {
            Self::Type => Scope::new(|it| Self::Type.spell(it), RESERVED, joined),
            Self::Variant => Scope::new(|it| Self::Variant.spell(it), RESERVED, joined),
            Self::Field => Scope::new(|it| Self::Field.spell(it), RESERVED, parted),
            Self::Constant => Scope::new(|it| Self::Constant.spell(it), RESERVED, parted),
        }
    }
}

/// Text for one line of a doc comment. Left as Markdown, it could hold code that `cargo test` runs.
pub(super) fn plain_text(text: &str) -> String {
    let mut out = String::new();
    let words: Vec<_> = text.split_whitespace().collect();
    for c in words.join(" ").chars() {
        match c {
            '\\' | '`' | '~' | '*' | '<' | '>' | '[' | ']' | '#' | '&' => out.extend(['\\', c]),
            '"' | '\'' => out.push(c),
            _ => out.extend(c.escape_debug()),
        }
    }
    out
}
