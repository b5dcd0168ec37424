//! The keys of a packed message: how many bits each value takes, and in which order its bytes come.

use pith_model::{BitOrder, Field, Filler, Kind, Member, Packing, Record, Shape, bits_for};

use super::table::{Entry, Table};

/// The keys that only a packed message's fields take.
pub(super) const FIELD_KEYS: [&str; 4] = ["bits", "offset", "absent", "endian"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Endian {
    Big,
    Little,
}

/// A member whose byte order is still open, since that depends on where it starts.
pub(super) struct Draft<'a> {
    pub content: Content<'a>,
    pub endian: Option<(Entry<'a>, Endian)>,
}

pub(super) enum Content<'a> {
    Member(Member),
    /// The field's own record is still empty.
    Object(Box<Field>, Vec<Draft<'a>>),
}

impl Draft<'_> {
    pub fn field(&self) -> Option<&Field> {
        match &self.content {
            Content::Member(Member::Filler { .. }) => None,
            Content::Member(Member::Field(field)) => Some(field),
            Content::Object(field, _) => Some(field),
        }
    }

    pub fn since(&self) -> u32 {
        match &self.content {
            Content::Member(member) => member.since(),
            Content::Object(field, _) => field.since,
        }
    }
}

/// Reports those of `keys` that a plain message, or a field of one, has.
pub(super) fn refuse_keys(table: &Table<'_>, keys: &[&'static str], owner: &str) {
    for entry in keys.iter().filter_map(|key| table.get(key)) {
        entry.report(
            format!(
                "`{}` does not apply to {owner}, since the message is not packed",
                entry.key
            ),
            "remove it, or give the message encoding = \"packed\"",
        );
    }
}

pub(super) fn read_endian<'a>(table: &Table<'a>) -> Option<(Entry<'a>, Endian)> {
    let entry = table.get("endian")?;
    let endian = entry.choice(&[("big", Endian::Big), ("little", Endian::Little)])?;
    Some((entry, endian))
}

/// Gives a field of a packed message its packing. `field::read` has taken an integer's `bits`.
pub(super) fn read(table: &Table<'_>, field: &mut Field, owner: &str) -> Option<()> {
    let stated = table.get("bits");
    let at_least = |least: u8, what: &str| match stated {
        None => Some(least),
        Some(entry) => match entry.whole(1..=64)? {
            bits if bits >= least => Some(bits),
            _ => entry.refuse(
                &format!("too few for {what}"),
                format!("write {least} or more"),
            ),
        },
    };
    let mut packing = Packing::default();
    packing.bits = match &field.kind {
        Kind::Integer(integer) => {
            let has = |key| table.get(key).is_some();
            packing.from_min = has("min") && has("max") && stated.is_none();
            match packing.from_min {
                true => bits_for((integer.max - integer.min) as u64),
                false => integer.held_bits,
            }
        }
        Kind::Float(float) => float.bits,
        Kind::Bool => at_least(1, "a bool")?,
        Kind::Enum(enumeration) => {
            let highest = enumeration.values().last().map_or(0, |value| value.1);
            at_least(bits_for(highest), &format!("the number {highest}"))?
        }
        Kind::Time(_) => stated.map_or(Some(32), |entry| entry.whole(1..=64))?,
        Kind::String { max_len } | Kind::Bytes { max_len } => {
            let owner = format!("{owner} of a packed message");
            table.require("max_len", &owner, "16")?;
            bits_for((*max_len)? as u64)
        }
        Kind::Object(_) => 0,
    };
    field.packing = Some(packing);
    if let Some(entry) = table.get("absent") {
        packing.absent = Some(read_absent(table, entry, field, packing)?);
        (field.packing, field.optional) = (Some(packing), true);
    }
    // An integer's range has bounded its `invalid` already.
    let is_too_wide = matches!(field.kind, Kind::Enum(_) | Kind::Time(_))
        && field.invalid.is_some_and(|it| it > packing.mask().into());
    if let Some(entry) = table.get("invalid").filter(|_| is_too_wide) {
        let rule = format!("which does not fit the field's {} bits", packing.bits);
        return entry.refuse(&rule, "write a smaller number, or more `bits`");
    }
    Some(())
}

fn read_absent(
    table: &Table<'_>,
    entry: Entry<'_>,
    field: &Field,
    packing: Packing,
) -> Option<u64> {
    let is_signed = match &field.kind {
        // The key has been reported as one that these types do not take.
        Kind::String { .. } | Kind::Bytes { .. } | Kind::Object(_) => return None,
        Kind::Integer(integer) => integer.signed,
        _ => false,
    };
    if field.is_array() {
        return entry.refuse(
            "but only a single value can be absent in this way",
            "use `invalid`, which shows an element as null",
        );
    }
    if table.get("optional").is_some() && !field.optional {
        return entry.refuse("but the field is not optional", "write optional = true");
    }
    let (mask, half) = (i128::from(packing.mask()), 1 << (packing.bits - 1));
    let (least, most) = match (is_signed, packing.from_min) {
        (true, false) => (-half, half - 1),
        // Steps above `min` have no sign, but -1 is the usual way to write all ones.
        (true, true) => (-half, mask),
        (false, _) => (0, mask),
    };
    let number = entry.whole(i128::from(i64::MIN)..=u64::MAX.into())?;
    if (least..=most).contains(&number) {
        return Some((number & mask) as u64);
    }
    let help = match number {
        _ if is_signed && (half..=mask).contains(&number) => {
            format!("write it with its sign, as {}", number - mask - 1)
        }
        _ => "write a wire value in that range, or give the field more `bits`".into(),
    };
    let bits = packing.bits;
    let rule = format!("but the field's {bits} bits hold only {least} to {most}");
    entry.refuse(&rule, help)
}

/// The places within a byte at which something may start, one bit for each. Optional fields and
/// arrays of varying length make it more than one.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Starts(u8);

impl Starts {
    const ON_A_BYTE: Self = Self(1);

    fn after_bits(self, bits: u16) -> Self {
        Self(self.0.rotate_left(bits.into()))
    }

    fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Where the draft's values start, and where what follows it starts.
    fn across(self, draft: &Draft<'_>) -> (Self, Self) {
        let (field, inner) = match &draft.content {
            Content::Member(Member::Filler { filler, .. }) => {
                return (self, self.after_bits(filler.bits));
            }
            Content::Member(Member::Field(field)) => (&**field, &[][..]),
            Content::Object(field, inner) => (&**field, &inner[..]),
        };
        let past_value = |at: Self| match field.kind {
            Kind::String { .. } | Kind::Bytes { .. } => Self::ON_A_BYTE,
            Kind::Object(_) => inner.iter().fold(at, |at, draft| at.across(draft).1),
            _ => at.after_bits(field.packing.map_or(0, |it| it.bits.into())),
        };
        let present = self.after_bits(field.has_presence_bit().into());
        let mut next = present.after_bits(field.count_bits().into());
        let mut values = Self(0);
        // After 16 elements the places only repeat, every 8 elements.
        let count = field.shape.most();
        for _ in 0..count.min(16 + count % 8) {
            values = values.or(next);
            next = past_value(next);
        }
        if let Shape::Bounded(_) = field.shape {
            next = next.or(values);
        }
        match field.has_presence_bit() {
            true => (values, next.or(present)),
            false => (values, next),
        }
    }
}

/// Settles each member's byte order. `default` is the message's `endian`.
pub(super) fn lay_out(drafts: Vec<Draft<'_>>, order: BitOrder, default: Option<Endian>) -> Record {
    lay_out_from(Starts::ON_A_BYTE, drafts, order, default)
}

fn lay_out_from(
    mut at: Starts,
    drafts: Vec<Draft<'_>>,
    order: BitOrder,
    default: Option<Endian>,
) -> Record {
    let mut version = drafts.first().map(Draft::since);
    Record::new(drafts.into_iter().map(|draft| {
        if version.replace(draft.since()) != Some(draft.since()) {
            at = Starts::ON_A_BYTE;
        }
        let values;
        (values, at) = at.across(&draft);
        let stated = draft.endian;
        let endian = stated.map(|(_, endian)| endian).or(default);
        let is_swapped = |bits: u16| {
            let is_unusual =
                endian.is_some_and(|it| (it == Endian::Little) != (order == BitOrder::Lsb));
            has_whole_bytes(bits, values, stated.map(|(entry, _)| entry)) && bits > 8 && is_unusual
        };
        let mut member = match draft.content {
            Content::Member(member) => member,
            Content::Object(mut field, inner) => {
                field.kind = Kind::Object(lay_out_from(values, inner, order, endian).into());
                return Member::Field(field);
            }
        };
        match &mut member {
            Member::Filler { filler, .. } => {
                let Filler { bits, constant, .. } = *filler;
                filler.swapped = constant.is_some() && is_swapped(bits);
            }
            Member::Field(field) => {
                let is_run = matches!(field.kind, Kind::String { .. } | Kind::Bytes { .. });
                if let Some(packing) = field.packing.as_mut().filter(|_| !is_run) {
                    packing.swapped = is_swapped(packing.bits.into());
                }
            }
        }
        member
    }))
}

/// Whether a value is whole bytes that always start on a byte. If not, its own `endian` is an error.
fn has_whole_bytes(bits: u16, starts: Starts, stated: Option<Entry<'_>>) -> bool {
    let (rule, help): (String, String) = if !bits.is_multiple_of(8) {
        (
            format!("but the field takes {bits} bits, which are not whole bytes"),
            "remove it, or give the field `bits` that are a multiple of 8".into(),
        )
    } else if starts == Starts::ON_A_BYTE {
        return true;
    } else if starts.0.is_power_of_two() {
        let bit = starts.0.ilog2();
        (
            format!("but the field starts at bit {bit} of a byte"),
            format!(
                "remove it, or put {{ skip = {} }} before the field",
                8 - bit
            ),
        )
    } else {
        (
            "but the field does not always start on a byte".into(),
            "remove it, or move the field before any optional field or array that shifts it".into(),
        )
    };
    if let Some(entry) = stated {
        entry.refuse::<()>(&rule, help);
    }
    false
}
