//! Users' names and text, made safe for Python source.

use heck::{ToShoutySnakeCase, ToUpperCamelCase};

use crate::generate::scope::Scope;

/// The keywords; what the generated classes refer to, or a dataclass would take for a default; and
/// the three letters that linters refuse for looking like digits.
const RESERVED: &str = "False None True and as assert async await break class continue def del \
    elif else except finally for from global if import in is lambda nonlocal not or pass raise \
    return try while with yield \
    MESSAGES SCHEMA bool bytes datetime decimal float int list mro pith self str I O l";

/// The names of a module or a class.
pub(super) fn scope() -> Scope {
    // Python hides, mangles or itself uses names that start with an underscore.
    let spell = |name: &str| match name.starts_with('_') {
        true => format!("field{name}"),
        false => name.into(),
    };
    Scope::new(spell, RESERVED, |name, number| format!("{name}_{number}"))
}

pub(super) fn class_name(name: &str) -> String {
    starting_with_letter(name.to_upper_camel_case(), "X")
}

/// In capitals, and so never an attribute that enums have.
pub(super) fn member_name(name: &str, number: u64) -> String {
    let ascii = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    match ascii.to_shouty_snake_case() {
        word if word.is_empty() => format!("VALUE_{number}"),
        word => starting_with_letter(word, "VALUE_"),
    }
}

fn starting_with_letter(name: String, prefix: &str) -> String {
    match name.starts_with(|first: char| first.is_ascii_alphabetic()) {
        true => name,
        false => format!("{prefix}{name}"),
    }
}

/// The inside of a string literal. Whatever could end it, or cannot be seen, is escaped.
pub(super) fn escape(text: &str) -> String {
    let mut out = String::new();
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            _ if c == '\'' || c.escape_debug().len() == 1 => out.push(c),
            _ => out += &format!("\\U{:08x}", u32::from(c)),
        }
    }
    out
}
