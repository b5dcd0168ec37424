//! One value from its text, whether that stood in JSON or in a table's cell.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde_json::value::RawValue;

use crate::check::admit_len;
use crate::misfit::{Fault, excerpt, some_of};
use crate::reading::Cell;
use crate::{Decimal, Enumeration, Field, Float, Integer, Kind, Reading, Rounding, Scale};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A text, and what its source says it is.
#[derive(Clone, Copy)]
pub(crate) enum Token<'a> {
    /// The contents of a JSON string.
    String(&'a str),
    /// Any other JSON value, as it was written.
    Json(&'a str),
    /// A table's cell, which has no type of its own.
    Cell(&'a str),
}

impl Token<'_> {
    fn shown(self) -> String {
        match self {
            Self::Cell(text) if Decimal::parse(text.trim()).is_some() => excerpt(text.trim()),
            Self::String(text) | Self::Cell(text) => format!("\"{}\"", excerpt(text)),
            Self::Json(text) => excerpt(text),
        }
    }

    #[cold]
    pub(crate) fn fault(self, rule: &str) -> Fault {
        format!("is {}, {rule}", self.shown())
    }
}

pub(crate) fn parse(field: &Field, token: Token<'_>, reading: &mut Reading) -> Result<Cell, Fault> {
    use Token::{Cell as Untyped, Json, String as Quoted};
    let kind = &field.kind;
    let token = match (kind, token) {
        (Kind::String { .. }, _) => token,
        (_, Untyped(text)) => Untyped(text.trim()),
        _ => token,
    };
    match (kind, token) {
        (Kind::Integer(integer), Json(text) | Untyped(text) | Quoted(text))
            if integer.json_names
                && (matches!(token, Quoted(_)) || Decimal::parse(text).is_none()) =>
        {
            parse_flags(integer, token)
        }
        (Kind::Integer(integer), Json(text) | Untyped(text)) => parse_integer(integer, text, token),
        (Kind::Integer(integer), Quoted(text)) if integer.json_string => {
            parse_integer(integer, text, token)
        }
        (Kind::Float(float), Json("null") | Untyped("")) => float.admit(f64::NAN),
        (Kind::Float(float), Json(text) | Untyped(text)) => parse_float(float, text, token),
        (Kind::Integer(_) | Kind::Float(_), Quoted(_)) => {
            Err(token.fault("but must be a number, without quotes"))
        }

        (Kind::Bool, Json(text @ ("true" | "false"))) => Ok(Cell::Bool(text == "true")),
        (Kind::Bool, Untyped(text)) if is_among(text, ["true", "1", "1.0", "yes", "on"]) => {
            Ok(Cell::Bool(true))
        }
        (Kind::Bool, Untyped(text)) if is_among(text, ["false", "0", "0.0", "no", "off"]) => {
            Ok(Cell::Bool(false))
        }
        (Kind::Bool, _) => Err(token.fault("but must be true or false")),

        (Kind::Enum(enumeration), _) => parse_enum(enumeration, token),

        (Kind::Time(resolution), Untyped(text)) if let Some(ticks) = parse_unsigned(text) => {
            resolution.admit(ticks)
        }
        (Kind::Time(resolution), Json(text))
            if field.age
                && let Some(ticks) = parse_unsigned(text) =>
        {
            resolution.admit(ticks)
        }
        (Kind::Time(resolution), Quoted(text) | Untyped(text)) => resolution
            .parse(text)
            .and_then(|ticks| match field.age {
                true => resolution.age_of(ticks, reading.received_ms),
                false => Ok(Cell::Unsigned(ticks)),
            })
            .map_err(|rule| token.fault(rule)),
        (Kind::Time(_), Json(_)) => {
            Err(token.fault("but must be an RFC 3339 string such as \"2015-02-04T17:51:00Z\""))
        }

        (Kind::String { max_len }, Quoted(text) | Untyped(text)) => {
            admit_len(text.len() as u64, *max_len)?;
            Ok(reading.store_string(text))
        }
        (Kind::String { .. }, Json(_)) => Err(token.fault("but must be a string")),

        (Kind::Bytes { max_len }, Quoted(text) | Untyped(text)) => {
            let start = reading.bytes.len();
            BASE64
                .decode_vec(text, &mut reading.bytes)
                .map_err(|_| token.fault("which is not base64"))?;
            let len = admit_len((reading.bytes.len() - start) as u64, *max_len)?;
            Ok(Cell::Bytes {
                start,
                len: len as u32,
            })
        }
        (Kind::Bytes { .. }, Json(_)) => Err(token.fault("but must be a base64 string")),

        (Kind::Object(_), _) => Err(token.fault("but must be a JSON object")),
    }
}

fn is_among(text: &str, words: [&str; 5]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

fn parse_unsigned(text: &str) -> Option<u64> {
    let decimal = Decimal::parse(text).filter(Decimal::is_whole)?;
    decimal.steps(Scale::ONE, Rounding::Nearest).try_into().ok()
}

fn parse_integer(integer: &Integer, text: &str, token: Token<'_>) -> Result<Cell, Fault> {
    let decimal = Decimal::parse(text).ok_or_else(|| token.fault("but must be a number"))?;
    let has_fractions = integer.scale.is_some() || integer.offset.is_some_and(|it| it.decimals > 0);
    if !has_fractions && !decimal.is_whole() {
        return Err(token.fault("but an integer without a scale takes no fraction"));
    }
    let wire = integer.wire_of(&decimal, Rounding::Nearest);
    integer
        .check(wire)
        .ok_or_else(|| integer.out_of_range(wire, &excerpt(text)))
}

/// A JSON list of the flags' names. A number in it stands for bits that have no name.
fn parse_flags(integer: &Integer, token: Token<'_>) -> Result<Cell, Fault> {
    let not_a_list = || token.fault("but must be a JSON array of the names of its flags");
    let (Token::Json(text) | Token::Cell(text)) = token else {
        return Err(not_a_list());
    };
    let items: Vec<&RawValue> = serde_json::from_str(text).map_err(|_| not_a_list())?;
    let mut wire = 0;
    for item in items.iter().map(|item| item.get()) {
        let mask = match serde_json::from_str::<String>(item) {
            Ok(name) => (integer.flags.iter().find(|flag| flag.0 == name)).map(|flag| flag.1),
            Err(_) => parse_unsigned(item),
        };
        wire |= mask.ok_or_else(|| {
            let names = some_of(integer.flags.iter().map(|(name, _)| name.as_str()));
            format!(
                "has {}, which is not among its flags: {names}",
                excerpt(item)
            )
        })?;
    }
    integer.admit(wire.into())
}

fn parse_float(float: &Float, text: &str, token: Token<'_>) -> Result<Cell, Fault> {
    let value = float
        .parse(text)
        .ok_or_else(|| token.fault("but must be a number"))?;
    if value.is_infinite() && Decimal::parse(text).is_some() {
        return Err(token.fault(&format!("which is too large for an f{}", float.bits)));
    }
    float.admit(value)
}

fn parse_enum(enumeration: &Enumeration, token: Token<'_>) -> Result<Cell, Fault> {
    let number = match token {
        Token::String(name) => enumeration.number_of(name),
        Token::Json(text) => parse_unsigned(text),
        Token::Cell(text) => enumeration
            .number_of(text)
            .or_else(|| parse_unsigned(text))
            .or_else(|| number_in_any_case(enumeration, text)),
    };
    enumeration.admit(number.ok_or_else(|| enumeration.unlisted(&token.shown()))?)
}

fn number_in_any_case(enumeration: &Enumeration, text: &str) -> Option<u64> {
    let mut fitting = enumeration
        .values()
        .iter()
        .filter(|(name, _)| name.eq_ignore_ascii_case(text));
    let (_, number) = fitting.next()?;
    fitting.next().is_none().then_some(*number)
}
