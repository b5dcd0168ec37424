//! `pith_messages.c`: the constant tables that the runtime walks.

use pith_model::{BitOrder, Field, Filler, Float, Kind, Slot};

use super::header::{BANNER, c_type};
use super::names::{Member, Message, Struct};

/// The first and the last allowed value, as the runtime's `pith_load` gives them.
type Range = (u64, u64);

pub fn source(messages: &[Message]) -> String {
    let tables: String = messages.iter().map(define).collect();
    format!("{BANNER}#include \"pith_messages.h\"\n{tables}")
}

fn define(message: &Message) -> String {
    let Message { schema, body, .. } = message;
    let prefix = &body.prefix;
    let has_text = schema.any_field(&|field| matches!(field.kind, Kind::String { .. }));
    let is_text = if has_text { "pith_is_utf8" } else { "NULL" };
    let slot_count: usize = schema.groups().iter().map(|it| it.slots.len()).sum();
    let needs_layout = schema.packed.is_some() || schema.any_field(&|it| it.object().is_some());
    const PLAIN: &str = "pith_put_fields, NULL";
    let (tables, fields, codec) = match slot_count {
        0 => (String::new(), "0, NULL".into(), PLAIN.into()),
        _ if needs_layout => (
            rows(body, true) + &layout(message, slot_count),
            "0, NULL".into(),
            format!("pith_put_slots, &{prefix}_layout"),
        ),
        _ => (
            rows(body, false),
            format!("{slot_count}, {prefix}_fields"),
            PLAIN.into(),
        ),
    };
    format!(
        "\n{tables}const pith_type_t {prefix}_type = {{\n    {}, {fields}, sizeof({prefix}_t), {is_text}, {codec}}};\n",
        schema.id,
    )
}

fn layout(message: &Message, slot_count: usize) -> String {
    let prefix = &message.body.prefix;
    let encoding = match message.schema.packed {
        None => "PITH_PLAIN",
        Some(BitOrder::Msb) => "PITH_PACKED_MSB",
        Some(BitOrder::Lsb) => "PITH_PACKED_LSB",
    };
    let kinds = message.schema.batch_layout().into_iter();
    let kinds: Vec<_> = kinds.map(|kind| (kind as u8).to_string()).collect();
    let (table, columns) = match kinds.join(", ") {
        kinds if kinds.is_empty() => (kinds, "NULL".into()),
        kinds => (
            format!("static const uint8_t {prefix}_columns[] = {{{kinds}}};\n"),
            format!("{prefix}_columns"),
        ),
    };
    format!(
        "{table}static const pith_layout_t {prefix}_layout = {{\n    \
         pith_take_slots, {prefix}_slots, {slot_count}, {encoding}, {}, {columns}}};\n",
        kinds.len()
    )
}

/// The tables of a struct, behind those of its objects. Its rows are slots, or else fields.
fn rows(body: &Struct, as_slots: bool) -> String {
    let prefix = &body.prefix;
    let (mut objects, mut range_rows, mut rows) = (String::new(), Vec::new(), String::new());
    for group in body.record.groups() {
        for (place, slot) in (1..).zip(&group.slots) {
            let ends_group = place == group.slots.len();
            let (field, member) = match *slot {
                Slot::Field(index) => (&body.record.fields[index], &body.members[index]),
                Slot::Filler(filler) => {
                    rows += &filler_row(filler, ends_group);
                    continue;
                }
            };
            let row = field_row(prefix, field, member, ends_group, &mut range_rows);
            rows += &match as_slots {
                true => format!("    {{{row},\n     {}}},\n", slot_columns(field, member)),
                false => format!("    {row},\n"),
            };
            if let Some(object @ Struct { prefix, .. }) = &member.object {
                objects += &self::rows(object, true);
                objects += &format!(
                    "static const pith_object_t {prefix}_object = {{{prefix}_slots, sizeof({prefix}_t)}};\n"
                );
            }
        }
    }
    let table = |row_type: &str, name: &str, rows: &str| match rows {
        "" => String::new(),
        rows => format!("static const {row_type} {prefix}_{name}[] = {{\n{rows}}};\n"),
    };
    let main = match as_slots {
        true => table("pith_slot_t", "slots", &rows),
        false => table("pith_field_t", "fields", &rows),
    };
    objects + &table("pith_range_t", "ranges", &range_rows.concat()) + &main
}

/// A `pith_field_t`. Its ranges are appended to `range_rows`.
fn field_row(
    prefix: &str,
    field: &Field,
    member: &Member,
    ends_group: bool,
    range_rows: &mut Vec<String>,
) -> String {
    let offset = |name: Option<&String>| {
        name.map_or("0".into(), |name| format!("offsetof({prefix}_t, {name})"))
    };
    let allowed = ranges(field);
    let first_range = match allowed.len() {
        0 => "NULL".into(),
        _ => format!("&{prefix}_ranges[{}]", range_rows.len()),
    };
    range_rows.extend(allowed.iter().map(|&(first, last)| {
        let span = last.wrapping_sub(first);
        format!("    {{UINT64_C({first:#x}), UINT64_C({span:#x})}},\n")
    }));
    let size = match member.object {
        Some(_) => "0".into(),
        None => format!("sizeof({})", c_type(field, member)),
    };
    format!(
        "{{{}, {size}, {},\n     {}, {}, {}, {first_range}, {}}}",
        traits(field, member, ends_group),
        field.shape.most(),
        offset(Some(&member.name)),
        offset(member.has.as_ref()),
        offset(member.count.as_ref()),
        allowed.len(),
    )
}

/// What follows the field in a `pith_slot_t`.
fn slot_columns(field: &Field, member: &Member) -> String {
    let packing = field.packing.unwrap_or_default();
    let object =
        (member.object.as_ref()).map_or("NULL".into(), |it| format!("&{}_object", it.prefix));
    let flags = [
        (packing.absent.is_some(), "PITH_SLOT_PATTERN"),
        (packing.from_min, "PITH_SLOT_FROM_MIN"),
        (field.is_twos_complement(), "PITH_SLOT_SIGNED"),
        (packing.swapped, "PITH_SLOT_SWAPPED"),
    ];
    let flags: Vec<_> = (flags.iter().filter(|flag| flag.0).map(|flag| flag.1)).collect();
    format!(
        "{object}, {}, {}, {}, UINT64_C({:#x})",
        packing.bits,
        field.count_bits(),
        if flags.is_empty() {
            "0".into()
        } else {
            flags.join(" | ")
        },
        packing.absent.unwrap_or(0)
    )
}

fn filler_row(filler: Filler, ends_group: bool) -> String {
    let traits = if ends_group {
        "PITH_FIELD_ENDS_GROUP"
    } else {
        "0"
    };
    let (flag, pattern) = (filler.pattern()).map_or(("", 0), |it| (" | PITH_SLOT_PATTERN", it));
    format!(
        "    {{{{{traits}, 0, 0, 0, 0, 0, NULL, 0}},\n     \
         NULL, {}, 0, PITH_SLOT_FILLER{flag}, UINT64_C({pattern:#x})}},\n",
        filler.bits
    )
}

fn traits(field: &Field, member: &Member, ends_group: bool) -> String {
    let kind = match &field.kind {
        Kind::Integer(integer) if integer.signed => "SIGNED",
        Kind::Integer(_) | Kind::Enum(_) | Kind::Time(_) | Kind::Object(_) => "UNSIGNED",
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

/// Empty where the C type holds just what the schema allows, unless a slot counts from its start.
fn ranges(field: &Field) -> Vec<Range> {
    let from_min = field.packing.is_some_and(|packing| packing.from_min);
    match &field.kind {
        Kind::Integer(integer)
            if from_min || (integer.min, integer.max) != integer.type_range() =>
        {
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
