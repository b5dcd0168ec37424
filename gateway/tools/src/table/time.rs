//! From a time as it is written to an instant: numbers as times, zones, and changes of the clock.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use pith_model::{DateOrder, WrittenTime};

pub(super) const EITHER_ORDER: &str =
    "may start with the day or the month; add --dates day-first or --dates month-first";
pub(super) const SHORT_YEAR: &str = "has a year of two digits; add --dates day-first, \
     --dates month-first or --dates year-first";
pub(super) const BARE_NUMBER: &str = "is a number where a time belongs; add --dates spreadsheet \
     (days since 1900), --dates unix or --dates unix-ms";
pub(super) const VAGUE_ZONE: &str = "is in a zone that the header does not pin down; add --zone \
     with a name such as Europe/Berlin, or with an offset such as +01:00";
pub(super) const SKIPPED: &str = "is a time that the zone skips as its clocks go forward; if the \
     device's clock does not change, give --zone its offset, such as +01:00";
pub(super) const REPEATED: &str = "comes twice as the zone's clocks go back, and the rows around it \
     do not show which is meant; write the offset after it or, if the device's clock does not \
     change, give --zone its offset, such as +01:00";
pub(super) const REPEATED_ALONE: &str = "comes twice as the zone's clocks go back; write the offset \
     after it, or give --zone an offset such as +01:00";
pub(super) const NOT_A_TIME: &str = "is not a time such as 2024-01-31 08:00:00";

/// Day 25,569 of a spreadsheet is 1 January 1970.
const SPREADSHEET_EPOCH_DAYS: f64 = 25_569.0;

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dates {
    /// 31/01/2024
    DayFirst,
    /// 01/31/2024
    MonthFirst,
    /// 24/01/31
    YearFirst,
    /// Days since 1900, such as 45322.5, to the nearest second
    Spreadsheet,
    /// Seconds since 1970
    Unix,
    /// Milliseconds since 1970
    UnixMs,
}

impl Dates {
    /// `None` for the forms that are numbers.
    pub fn order(self) -> Option<DateOrder> {
        match self {
            Self::DayFirst => Some(DateOrder::Day),
            Self::MonthFirst => Some(DateOrder::Month),
            Self::YearFirst => Some(DateOrder::Year),
            Self::Spreadsheet | Self::Unix | Self::UnixMs => None,
        }
    }
}

/// The value of `--zone`.
pub(super) fn zone(text: &str) -> Result<TimeZone, &'static str> {
    let fixed = WrittenTime::offset_of(text).map(TimeZone::fixed);
    fixed.or_else(|| TimeZone::get(text).ok()).ok_or(
        "write an offset such as +01:00, or a name such as Europe/Berlin from the system's tzdata",
    )
}

/// A time from a JSON number. Without a form, only what is plainly Unix time of 2001 to 2286.
pub(super) fn from_number(number: &str, known: Option<Dates>) -> Option<WrittenTime> {
    let whole_digits = number.bytes().take_while(u8::is_ascii_digit).count();
    let written = |time: Timestamp, offset| {
        let civil = TimeZone::UTC.to_datetime(time);
        WrittenTime {
            date: civil.date(),
            clock: Some(civil.time()),
            offset,
        }
    };
    let unit = match (known.filter(|it| it.order().is_none()), whole_digits) {
        // A spreadsheet counts local days.
        (Some(Dates::Spreadsheet), _) => {
            let days = number.parse::<f64>().ok()? - SPREADSHEET_EPOCH_DAYS;
            let time = Timestamp::from_second((days * 86_400.0).round() as i64).ok()?;
            return Some(written(time, None));
        }
        (Some(Dates::Unix), _) | (None, 10) => "s",
        (Some(Dates::UnixMs), _) | (None, 13) => "ms",
        (None, 16) => "us",
        _ => return None,
    };
    let since_epoch: SignedDuration = format!("{number}{unit}").parse().ok()?;
    let time = Timestamp::from_duration(since_epoch).ok()?;
    Some(written(time, Some(jiff::tz::Offset::UTC)))
}

/// Why a time has no one instant.
pub(super) enum Doubt {
    OutOfRange,
    Skipped,
    /// Its two instants, the earlier first.
    Repeated([Timestamp; 2]),
}

pub(super) fn instant(time: WrittenTime, zone: &TimeZone) -> Result<Timestamp, Doubt> {
    let at = |offset: jiff::tz::Offset| {
        (offset.to_timestamp(time.civil())).map_err(|_| Doubt::OutOfRange)
    };
    if let Some(offset) = time.offset {
        return at(offset);
    }
    match zone.to_ambiguous_timestamp(time.civil()).offset() {
        AmbiguousOffset::Unambiguous { offset } => at(offset),
        // Where the clocks change at midnight, a date alone still means the start of its day.
        AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. }
            if time.clock.is_none() =>
        {
            at(before)
        }
        AmbiguousOffset::Gap { .. } => Err(Doubt::Skipped),
        AmbiguousOffset::Fold { before, after } => Err(Doubt::Repeated([at(before)?, at(after)?])),
    }
}

/// How a column's times have run so far, which tells the two passes of a repeated hour apart.
#[derive(Clone, Default)]
pub(super) struct Course {
    last: Option<Timestamp>,
    /// The last step that was not zero. It is negative in a table that has its newest row first.
    step: SignedDuration,
    /// Whether rows have shared a time, as those of several sensors do.
    has_ties: bool,
    is_in_repeat: bool,
    /// Whether the rows ran forward into the repeated hour.
    rises: bool,
}

/// The rows that follow the first one of a repeated hour.
#[derive(Default)]
pub(super) struct Ahead {
    /// Those in that hour too.
    pub within: Vec<DateTime>,
    /// The first one past it, if that is in sight.
    pub beyond: Option<Timestamp>,
}

impl Course {
    pub fn has_begun(&self) -> bool {
        self.last.is_some()
    }

    /// Whether [`Self::choose`] has use for the rows ahead.
    pub fn needs_ahead(&self, [earlier, later]: [Timestamp; 2]) -> bool {
        let shift = later.duration_since(earlier);
        let is_near = |last: Timestamp| last.duration_since(earlier).abs() < shift * 2;
        !(self.is_in_repeat && self.last.is_some_and(is_near))
    }

    pub fn add(&mut self, time: Timestamp, is_in_repeat: bool) {
        match self.last.map(|last| time.duration_since(last)) {
            Some(SignedDuration::ZERO) => self.has_ties = true,
            Some(step) => self.step = step,
            None => {}
        }
        (self.last, self.is_in_repeat) = (Some(time), is_in_repeat);
    }

    /// The instant of a repeated time that keeps the rows in order. `None` if both would.
    pub fn choose(
        &mut self,
        civil: DateTime,
        both: [Timestamp; 2],
        ahead: &Ahead,
    ) -> Option<Timestamp> {
        let [earlier, later] = both;
        let shift = later.duration_since(earlier);
        let is_inside = !self.needs_ahead(both);
        let rises = match (self.last, ahead.beyond) {
            _ if is_inside => self.rises,
            (Some(last), _) => last <= earlier,
            (None, beyond) => beyond.is_none_or(|beyond| beyond > earlier),
        };
        self.rises = rises;
        // From here on, time runs in the order of the rows.
        let sign = if rises { 1 } else { -1 };
        let [first, second] = if rises { both } else { [later, earlier] };
        let gap = self.last.map(|last| first.duration_since(last) * sign);
        let is_hourly = self.step.abs() >= shift;
        if let Some(gap) = gap.filter(|_| is_inside) {
            return if gap.is_negative() || gap.is_zero() && is_hourly && !self.has_ties {
                Some(second)
            } else {
                (!gap.is_zero() || !is_hourly).then_some(first)
            };
        }
        let before = std::iter::once(&civil).chain(&ahead.within);
        let goes_back = (before.zip(&ahead.within))
            .any(|(one, next)| (next.duration_since(*one) * sign).is_negative());
        let comes_again = ahead.within == [civil] && is_hourly && !self.has_ties;
        // A table that ends in the hour, or a pipe, has only its pace to go by.
        let keeps_pace = ahead.beyond.is_none()
            && self.step.abs() <= shift
            && gap.is_some_and(|gap| gap < self.step.abs() * 2);
        (goes_back || comes_again || keeps_pace).then_some(first)
    }
}
