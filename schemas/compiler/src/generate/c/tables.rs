//! `pith_messages.c`: the constant tables that the runtime walks.

use pith_model::{Field, Float, Kind};

use super::header::{BANNER, c_type};
use super::names::{Member, Message};

/// The first and the last allowed value, as the runtime's `pith_load` gives them.
type Range = (u64, u64);

pub fn source(messages: &[Message]) -> String {
    let tables: String = messages.iter().map(define).collect();
    format!("{BANNER}#include \"pith_messages.h\"\n{tables}")
}

fn define(message: &Message) -> String {
    let Message { schema, prefix, .. } = message;
    let (mut range_rows, mut field_rows) = (Vec::new(), Vec::new());
    for group in schema.groups() {
        for index in group.fields.clone() {
            let (field, member) = (&schema.fields[index], &message.members[index]);
            let offset = |name: Option<&String>| {
                name.map_or("0".into(), |name| format!("offsetof({prefix}_t, {name})"))
            };
            let allowed = ranges(&field.kind);
            let first_range = match allowed.len() {
                0 => "NULL".into(),
                _ => format!("&{prefix}_ranges[{}]", range_rows.len()),
            };
            field_rows.push(format!(
                "    {{{}, sizeof({}), {},\n     {}, {}, {}, {first_range}, {}}},\n",
                traits(field, member, index + 1 == group.fields.end),
                c_type(&field.kind),
                field.shape.most(),
                offset(Some(&member.name)),
                offset(member.has.as_ref()),
                offset(member.count.as_ref()),
                allowed.len(),
            ));
            range_rows.extend(allowed.into_iter().map(|(first, last)| {
                let span = last.wrapping_sub(first);
                format!("    {{UINT64_C({first:#x}), UINT64_C({span:#x})}},\n")
            }));
        }
    }
    let table = |row_type: &str, name: &str, rows: &[String]| match rows.concat().as_str() {
        "" => String::new(),
        rows => format!("static const {row_type} {prefix}_{name}[] = {{\n{rows}}};\n"),
    };
    let has_text = (schema.fields.iter()).any(|field| matches!(field.kind, Kind::String { .. }));
    let is_text = if has_text { "pith_is_utf8" } else { "NULL" };
    let fields = match field_rows.len() {
        0 => "NULL".into(),
        _ => format!("{prefix}_fields"),
    };
    format!(
        "\n{}{}const pith_type_t {prefix}_type = {{\n    {}, {}, {fields}, sizeof({prefix}_t), {is_text}}};\n",
        table("pith_range_t", "ranges", &range_rows),
        table("pith_field_t", "fields", &field_rows),
        schema.id,
        field_rows.len(),
    )
}

fn traits(field: &Field, member: &Member, ends_group: bool) -> String {
    let kind = match &field.kind {
        Kind::Integer(integer) if integer.signed => "SIGNED",
        Kind::Integer(_) | Kind::Enum(_) | Kind::Time(_) => "UNSIGNED",
        Kind::Float(_) => "FLOAT",
        Kind::Bool => "BOOL",
        Kind::String { .. } => "TEXT",
        Kind::Bytes { .. } => "BYTES",
    };
    let flags = [
        (field.optional, "OPTIONAL"),
        (member.has.is_some(), "HAS"),
        (member.count.is_some(), "BOUNDED"),
        (ends_group, "ENDS_GROUP"),
    ];
    flags
        .iter()
        .filter(|(is_set, _)| *is_set)
        .fold(format!("PITH_KIND_{kind}"), |text, (_, flag)| {
            text + " | PITH_FIELD_" + flag
        })
}

/// Empty where the C type holds just what the schema allows.
fn ranges(kind: &Kind) -> Vec<Range> {
    match kind {
        Kind::Integer(integer) if (integer.min, integer.max) != integer.type_range() => {
            vec![(integer.min as u64, integer.max as u64)]
        }
        Kind::Float(float) if float.min.is_some() || float.max.is_some() => float_ranges(float),
        Kind::Enum(enumeration) if !enumeration.open => enumeration
            .values()
            .chunk_by(|a, b| b.1 - a.1 <= 1)
            .map(|run| (run[0].1, run[run.len() - 1].1))
            .collect(),
        Kind::Time(resolution) => vec![(0, resolution.max_ticks())],
        Kind::String {
            max_len: Some(most),
        }
        | Kind::Bytes {
            max_len: Some(most),
        } => {
            vec![(0, *most as u64)]
        }
        _ => Vec::new(),
    }
}

/// Floats of one sign are ordered as their bits are, so a device checks bounds without any
/// floating-point code. Bounds do not apply to NaN.
fn float_ranges(float: &Float) -> Vec<Range> {
    let bits = |value: f64| match float.bits {
        32 => u64::from((value.abs() as f32).to_bits()),
        _ => value.abs().to_bits(),
    };
    let sign = 1 << (float.bits - 1);
    let min = float.min.unwrap_or(f64::NEG_INFINITY);
    let max = float.max.unwrap_or(f64::INFINITY);
    let first_nan = bits(f64::INFINITY) + 1;
    let positive = (max >= 0.0).then(|| (bits(min.max(0.0)), bits(max)));
    let negative = (min <= 0.0).then(|| (sign | bits(max.min(0.0)), sign | bits(min)));
    let nans = [(first_nan, sign - 1), (sign | first_nan, sign | (sign - 1))];
    positive.into_iter().chain(negative).chain(nans).collect()
}
