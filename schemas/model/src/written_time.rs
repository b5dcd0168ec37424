//! The one reader of times in text, for JSON payloads, filters and the cells of tables.
//!
//! Payloads and filters take ISO 8601. A table also takes the spellings that programs export, some
//! of which have more than one reading.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time, datetime};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

pub(crate) const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);
/// No spelling of a time is longer.
const MAX_BYTES: usize = 80;

/// Spellings that leave no doubt about which part is the month.
const CERTAIN: [&str; 12] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y年%m月%d日",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%a, %d %b %Y",
];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"];
const MONTH_FIRST: [&str; 2] = ["%m/%d/%Y", "%m-%d-%Y"];
const SHORT_DAY_FIRST: [&str; 4] = ["%d/%m/%y", "%d-%m-%y", "%d.%m.%y", "%d-%b-%y"];
const SHORT_MONTH_FIRST: [&str; 2] = ["%m/%d/%y", "%m-%d-%y"];
const SHORT_YEAR_FIRST: [&str; 4] = ["%y/%m/%d", "%y-%m-%d", "%y.%m.%d", "%y-%b-%d"];
const CLOCKS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// A date and time as its text gives it, before any zone is assumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrittenTime {
    pub date: Date,
    /// `None` for a date alone, which stands for its midnight.
    pub clock: Option<Time>,
    pub offset: Option<Offset>,
}

/// Which part of a date such as `01/02/03` comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    Day,
    Month,
    Year,
}

/// What a text may mean as a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelled {
    Certain(WrittenTime),
    /// A time only with day and month in this order.
    Ordered(DateOrder, WrittenTime),
    EitherOrder,
    /// Like `24/03/01`, where any part may be the year.
    ShortYear,
    Invalid,
}

impl WrittenTime {
    /// Reads ISO 8601, of which RFC 3339 is a part. A zone's name without an offset is refused.
    pub fn iso(text: &str) -> Option<Self> {
        let pieces = Pieces::parse(text).ok()?;
        let offset = pieces.to_numeric_offset();
        (offset.is_some() || pieces.time_zone_annotation().is_none()).then(|| Self {
            date: pieces.date(),
            clock: pieces.time(),
            offset,
        })
    }

    /// Reads any spelling that has a separator between the parts of its date.
    pub fn spelled(text: &str, order: Option<DateOrder>) -> Spelled {
        // A failed read allocates, so most texts that are no time should stop here.
        let digits = text.bytes().filter(u8::is_ascii_digit).count();
        if text.len() > MAX_BYTES || digits < 3 || text.parse::<f64>().is_ok() {
            return Spelled::Invalid;
        }
        if let Some(time) = Self::iso(text) {
            return Spelled::Certain(time);
        }
        let text = plain(text);
        let any = |formats: &[&str]| formats.iter().find_map(|format| parse(&text, format));
        let settled = any(&CERTAIN).or_else(|| match order? {
            DateOrder::Day => any(&DAY_FIRST).or_else(|| any(&SHORT_DAY_FIRST)),
            DateOrder::Month => any(&MONTH_FIRST).or_else(|| any(&SHORT_MONTH_FIRST)),
            DateOrder::Year => any(&SHORT_YEAR_FIRST),
        });
        if settled.is_some() || order.is_some() {
            return settled.map_or(Spelled::Invalid, Spelled::Certain);
        }
        let short = [&SHORT_DAY_FIRST[..], &SHORT_MONTH_FIRST, &SHORT_YEAR_FIRST];
        match (any(&DAY_FIRST), any(&MONTH_FIRST)) {
            (Some(one), Some(other)) if one == other => Spelled::Certain(one),
            (Some(_), Some(_)) => Spelled::EitherOrder,
            (Some(time), None) => Spelled::Ordered(DateOrder::Day, time),
            (None, Some(time)) => Spelled::Ordered(DateOrder::Month, time),
            (None, None) if short.into_iter().find_map(any).is_some() => Spelled::ShortYear,
            (None, None) => Spelled::Invalid,
        }
    }

    /// Whether the text is a time of day without a date.
    pub fn is_clock(text: &str) -> bool {
        text.len() <= MAX_BYTES && text.contains(':') && clock(&plain(text)).is_some()
    }

    /// Reads `Z`, `UTC`, `+01:00`, `-0500` or `GMT+1`.
    pub fn offset_of(text: &str) -> Option<Offset> {
        if ["Z", "z", "UTC", "GMT"].contains(&text) {
            return Some(Offset::UTC);
        }
        let number = (text.strip_prefix("UTC").or(text.strip_prefix("GMT"))).unwrap_or(text);
        let (sign, digits) = number.trim_start().split_at_checked(1)?;
        let has_short_hour = digits.split(':').next()?.len() == 1;
        let padded = [sign, if has_short_hour { "0" } else { "" }, digits].concat();
        let read = |form| BrokenDownTime::parse(form, &padded).ok()?.offset();
        ["%:::z", "%z"].into_iter().find_map(read)
    }

    pub fn civil(self) -> DateTime {
        self.date.to_datetime(self.clock.unwrap_or_default())
    }

    /// The time since 1970, in UTC unless the text has an offset. This is not a
    /// `jiff::Timestamp`, which stops a day short of the year 9999's end.
    pub fn since_1970(self) -> SignedDuration {
        let offset = self.offset.unwrap_or(Offset::UTC);
        self.civil().duration_since(EPOCH) - offset.duration_since(Offset::UTC)
    }
}

/// Phones and browsers put a narrow no-break space before `AM`, and some locales write `a.m.`.
fn plain(text: &str) -> String {
    let text = text.replace(char::is_whitespace, " ");
    text.replace("a.m.", "AM").replace("p.m.", "PM")
}

/// A date in `format`, then perhaps a time of day, then perhaps a zone.
fn parse(text: &str, format: &str) -> Option<WrittenTime> {
    let (date, rest) = prefix(text, format, |parts| parts.to_date().ok())?;
    // `%Y` also takes fewer than four digits.
    if date.year() < 1000 || rest.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let (clock, offset) = match rest.trim_start_matches([' ', ',', 'T', 't', '_']) {
        "" => (None, None),
        rest => clock(rest).map(|(clock, offset)| (Some(clock), offset))?,
    };
    Some(WrittenTime {
        date,
        clock,
        offset,
    })
}

fn clock(text: &str) -> Option<(Time, Option<Offset>)> {
    let read = |form: &&str| prefix(text, form, |parts| parts.to_time().ok());
    let (clock, zone) = CLOCKS.iter().find_map(read)?;
    match zone.trim_start() {
        "" => Some((clock, None)),
        zone => Some((clock, Some(WrittenTime::offset_of(zone)?))),
    }
}

fn prefix<'a, T>(
    text: &'a str,
    format: &str,
    take: impl Fn(&BrokenDownTime) -> Option<T>,
) -> Option<(T, &'a str)> {
    let (parts, used) = BrokenDownTime::parse_prefix(format, text).ok()?;
    Some((take(&parts)?, text.get(used..)?))
}
