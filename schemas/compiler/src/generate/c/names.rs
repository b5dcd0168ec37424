//! C names for a schema's names.

use pith_model::{Catalog, Kind, MessageType, Record, Shape};

use crate::generate::scope::Scope;

/// Keywords of C and C++, and lower-case macros without arguments from compilers, C libraries
/// and Arduino cores. A macro with arguments does a member no harm.
const RESERVED: &str = "
    alignas alignof and and_eq asm auto bitand bitor bool break case catch class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    contract_assert decltype default delete do double dynamic_cast else enum explicit export
    extern false float for fortran friend goto if inline int long mutable namespace new noexcept
    not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires restrict return short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true try typedef typeid typename typeof typeof_unqual union
    unsigned using virtual void volatile wchar_t while xor xor_eq
    complex d_fileno environ errno far h_addr h_errno i386 imaginary interface interrupt linux
    math_errhandling mips near noreturn pascal pixel s6_addr sa_handler sa_sigaction
    sched_priority si_addr si_band si_pid si_status si_uid si_value signgam small sparc
    st_atime st_ctime st_mtime stderr stdin stdout sun unix vector";

const PREFIX: &str = "pith_msg_";

/// The names of one message. Each function and table is its struct's `prefix` and a fixed ending.
pub struct Message<'a> {
    pub schema: &'a MessageType,
    pub id: String,
    pub topic: String,
    pub port: Option<String>,
    pub max_payload: String,
    pub body: Struct<'a>,
}

/// The struct of a message, or of an object inside one.
pub struct Struct<'a> {
    pub record: &'a Record,
    pub prefix: String,
    pub members: Vec<Member<'a>>,
}

pub struct Member<'a> {
    pub name: String,
    pub has: Option<String>,
    pub count: Option<String>,
    pub scale: Option<String>,
    pub offset: Option<String>,
    /// An enum's values, or a bit field's masks.
    pub constants: Vec<(String, u64)>,
    pub object: Option<Struct<'a>>,
}

pub fn name_messages(catalog: &Catalog) -> Vec<Message<'_>> {
    let wanted = catalog.messages().map(|message| message.name.as_str());
    let mut structs = scope(word);
    let stems = structs.claim_all(&Vec::from_iter(wanted));
    let mut macros = scope(str::to_uppercase);
    // Each message's own macros come first, so that no field can take one.
    let mut messages: Vec<_> = catalog
        .messages()
        .zip(stems)
        .map(|(schema, stem)| {
            let prefix = format!("{PREFIX}{stem}");
            let mut claim = |ending| macros.claim(&format!("{prefix}_{ending}"));
            Message {
                schema,
                id: claim("id"),
                topic: claim("topic"),
                max_payload: claim("max_payload"),
                port: schema.port.map(|_| claim("port")),
                body: Struct {
                    record: schema,
                    prefix,
                    members: Vec::new(),
                },
            }
        })
        .collect();
    for message in &mut messages {
        let body = &mut message.body;
        body.members = name_members(body.record, &body.prefix, &mut structs, &mut macros);
    }
    messages
}

fn name_members<'a>(
    message: &'a Record,
    prefix: &str,
    structs: &mut Scope,
    macros: &mut Scope,
) -> Vec<Member<'a>> {
    let mut scope = scope(member_name);
    let wanted = message.fields.iter().map(|field| field.name.as_str());
    let names = scope.claim_all(&Vec::from_iter(wanted));
    let fields = message.fields.iter().zip(names).enumerate();
    fields
        .map(|(index, (field, name))| {
            let stem = name.trim_end_matches('_');
            let object = field.object().map(|record| {
                let owner = &prefix[PREFIX.len()..];
                let prefix = format!("{PREFIX}{}", structs.claim(&format!("{owner}_{stem}")));
                Struct {
                    members: name_members(record, &prefix, structs, macros),
                    record,
                    prefix,
                }
            });
            let has_offset = matches!(&field.kind, Kind::Integer(it) if it.offset.is_some());
            let mut constant = |ending: &str| macros.claim(&format!("{prefix}_{stem}_{ending}"));
            let (scaled, values) = match &field.kind {
                Kind::Integer(integer) => (integer.scale.is_some(), &integer.flags[..]),
                Kind::Enum(enumeration) => (false, enumeration.values()),
                _ => (false, &[][..]),
            };
            Member {
                has: message
                    .may_be_absent(index)
                    .then(|| scope.claim(&format!("has_{stem}"))),
                count: matches!(field.shape, Shape::Bounded(_))
                    .then(|| scope.claim(&format!("{stem}_count"))),
                scale: scaled.then(|| constant("scale")),
                offset: has_offset.then(|| constant("offset")),
                object,
                constants: values
                    .iter()
                    .map(|(value, number)| (constant(&word(value)), *number))
                    .collect(),
                name,
            }
        })
        .collect()
}

/// Lower case, with single `_` between its parts: C++ keeps names with `__` for itself.
fn word(name: &str) -> String {
    let parts: Vec<_> = name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|part| !part.is_empty())
        .collect();
    if parts.is_empty() {
        return "x".into();
    }
    parts.join("_").to_ascii_lowercase()
}

/// Lower case keeps a member clear of a platform's countless upper-case macros, such as `PI`.
fn member_name(name: &str) -> String {
    let name = word(name);
    if name.starts_with(|first: char| first.is_ascii_digit()) {
        format!("x{name}")
    } else if name.ends_with("_t") || RESERVED.split_ascii_whitespace().any(|word| word == name) {
        // In C++ a member named like a type hides that type from the members after it.
        name + "_"
    } else {
        name
    }
}

/// `spell` avoids the reserved words itself.
fn scope(spell: fn(&str) -> String) -> Scope {
    Scope::new(spell, "", |name, number| {
        format!("{}_{number}", name.trim_end_matches('_'))
    })
}
