//! The readings of a number with either decimal mark. Digits stay text, so none is lost.

pub(super) const EITHER_MARK: &str =
    "may hold a decimal mark or a thousands mark; add --decimal point or --decimal comma";

pub(super) const BRACKETS: &str =
    "is in brackets, which may or may not mean minus; write it with a sign, or without them";

/// What may stand between thousands, whichever the decimal mark.
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// What a keyboard set for Chinese or Japanese types for each of `NARROW`.
const FULL_WIDTH: [char; 14] = [
    '０', '１', '２', '３', '４', '５', '６', '７', '８', '９', '．', '，', '－', '＋',
];
const NARROW: &[u8; 14] = b"0123456789.,-+";

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

/// A set of decimal marks.
#[derive(Clone, Copy, Default)]
pub(super) struct Marks {
    point: bool,
    comma: bool,
}

impl Marks {
    pub fn add(&mut self, mark: Mark) {
        self.point |= mark == Mark::Point;
        self.comma |= mark == Mark::Comma;
    }

    pub fn is_empty(self) -> bool {
        !self.point && !self.comma
    }

    pub fn only(self) -> Option<Mark> {
        (self.point != self.comma).then_some(if self.point { Mark::Point } else { Mark::Comma })
    }
}

/// Each reading is a JSON number without needless zeros.
pub(super) enum Number {
    /// The same with either decimal mark.
    Whole(String),
    /// A number only with this decimal mark.
    Marked(Mark, String),
    /// Like `1.234`.
    Either {
        written: Mark,
        point: String,
        comma: String,
    },
}

impl Number {
    pub fn with(self, decimal: Mark) -> Option<String> {
        match self {
            Self::Whole(number) => Some(number),
            Self::Marked(mark, number) => (mark == decimal).then_some(number),
            Self::Either { point, .. } if decimal == Mark::Point => Some(point),
            Self::Either { comma, .. } => Some(comma),
        }
    }
}

pub(super) fn read(text: &str) -> Option<Number> {
    if !text.is_ascii() && text.contains(FULL_WIDTH) {
        let narrow = |c| {
            FULL_WIDTH
                .iter()
                .position(|&wide| wide == c)
                .map_or(c, |at| NARROW[at].into())
        };
        return read(&text.chars().map(narrow).collect::<String>());
    }
    if !text.contains(['.', ',']) {
        return read_with(text, '.', ',').map(Number::Whole);
    }
    match (read_with(text, '.', ','), read_with(text, ',', '.')) {
        (Some(point), Some(comma)) => Some(Number::Either {
            written: if text.contains('.') {
                Mark::Point
            } else {
                Mark::Comma
            },
            point,
            comma,
        }),
        (Some(point), None) => Some(Number::Marked(Mark::Point, point)),
        (None, Some(comma)) => Some(Number::Marked(Mark::Comma, comma)),
        (None, None) => None,
    }
}

fn read_with(text: &str, decimal: char, thousands: char) -> Option<String> {
    // Accounting programs put the minus after the number.
    let (sign, text) = match text.strip_prefix(['-', '−']).or(text.strip_suffix('-')) {
        Some(rest) => ("-", rest),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    let (text, exponent) = match text.split_once(['e', 'E']) {
        Some((text, exponent)) => (text, Some(exponent.parse::<i16>().ok()?)),
        None => (text, None),
    };
    let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
    if (whole.is_empty() && fraction.is_empty()) || !is_digits(fraction) {
        return None;
    }

    let mut number = String::with_capacity(text.len() + 2);
    number.push_str(sign);
    if is_digits(whole) {
        let significant = whole.trim_start_matches('0');
        number.push_str(if significant.is_empty() {
            "0"
        } else {
            significant
        });
    } else {
        if exponent.is_some() || whole.starts_with('0') {
            return None;
        }
        let groups = whole.split(|c| c == thousands || SPACERS.contains(&c));
        for (index, group) in groups.enumerate() {
            let shortest = if index == 0 { 1 } else { 3 };
            if !is_digits(group) || !(shortest..=3).contains(&group.len()) {
                return None;
            }
            number.push_str(group);
        }
    }
    let fraction = fraction.trim_end_matches('0');
    if !fraction.is_empty() {
        number.extend([".", fraction]);
    }
    if let Some(exponent) = exponent.filter(|&exponent| exponent != 0) {
        number.push_str(&format!("e{exponent}"));
    }
    Some(number)
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}
