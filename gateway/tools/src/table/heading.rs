//! What a header's cell says about its column: its name, its unit and its time zone.

use jiff::tz::TimeZone;
use pith_model::WrittenTime;

use super::unit;

/// Words that put times in some zone, without saying for sure which offset each time has.
const VAGUE_ZONES: [&str; 26] = [
    "local", "cet", "cest", "eet", "eest", "west", "bst", "mez", "mesz", "msk", "est", "edt",
    "cst", "cdt", "mst", "mdt", "pst", "pdt", "aest", "aedt", "awst", "nzst", "nzdt", "ist", "jst",
    "kst",
];

#[derive(Clone, Debug, Default)]
pub struct Heading {
    /// The whole cell.
    pub text: String,
    /// The cell without a leading number, a unit and a zone.
    pub label: String,
    /// From the cell, or from a row of units. Empty where there is none.
    pub unit: String,
}

/// What a heading says about the zone of its column's times.
pub(super) enum StatedZone {
    Certain(TimeZone),
    /// Such as `CET`, which loggers also write in summer.
    Vague,
}

impl Heading {
    pub fn new(text: &str) -> Self {
        let (mut label, mut unit) = (without_number(text), "");
        if let Some((before, inside)) = split_brackets(label) {
            (label, unit) = (before, inside);
        }
        // As in `Temp, °C (serial 1234)` and `Date Time, GMT+01:00`.
        if let Some((before, after)) = label.rsplit_once(',')
            && (unit::is_known(after) || zone_in(after).is_some())
        {
            (label, unit) = (before.trim(), after.trim());
        }
        Self {
            text: text.into(),
            label: label.into(),
            unit: unit.into(),
        }
    }

    pub(super) fn zone(&self) -> Option<StatedZone> {
        zone_in(&self.unit).or_else(|| zone_in(&self.text))
    }

    /// Whether bytes of the heading were not text in the file's encoding.
    pub fn is_damaged(&self) -> bool {
        let damage = char::REPLACEMENT_CHARACTER;
        self.text.contains(damage) || self.unit.contains(damage)
    }

    /// The label in lower case, with `_` between its words.
    pub fn words(&self) -> String {
        fold(&self.label)
    }
}

/// Where `name` is: spelled exactly, or else in any case and with any word separator, or else as a
/// label. A unit in `name` rules out columns in another.
pub fn places(name: &str, headings: &[Heading]) -> Vec<usize> {
    let wanted = Heading::new(name);
    let (folded, words) = (fold(name), wanted.words());
    let tests: [&dyn Fn(&Heading) -> bool; 3] = [
        &|heading| heading.text == name,
        &|heading| !folded.is_empty() && fold(&heading.text) == folded,
        &|heading| {
            let has_unit = wanted.unit.is_empty() || heading.unit.is_empty();
            !words.is_empty()
                && heading.words() == words
                && (has_unit || heading.unit == wanted.unit)
        },
    ];
    let passing = |test: &dyn Fn(&Heading) -> bool| -> Vec<_> {
        (0..headings.len())
            .filter(|&place| test(&headings[place]))
            .collect()
    };
    let found = tests.into_iter().map(passing).find(|it| !it.is_empty());
    found.unwrap_or_default()
}

/// Whether `name` is a column, or is columns joined by `+`.
pub fn is_among(name: &str, headings: &[Heading]) -> bool {
    let has = |name: &str| !places(name.trim(), headings).is_empty();
    has(name) || name.contains('+') && name.split('+').all(has)
}

fn fold(name: &str) -> String {
    let words = name.split(|c: char| c.is_whitespace() || "-._/:".contains(c));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join("_").to_lowercase()
}

/// `1. Temperature` and `2) Light`
fn without_number(text: &str) -> &str {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let label = rest.strip_prefix(['.', ')', ':']).map(str::trim_start);
    let is_label = |label: &&str| rest.len() < text.len() && label.starts_with(char::is_alphabetic);
    label.filter(is_label).unwrap_or(text)
}

/// `Speed (m/s)` and `Speed [m/s]`, but not `probe[2]`.
fn split_brackets(text: &str) -> Option<(&str, &str)> {
    let (label, inside) = text.strip_suffix([')', ']'])?.rsplit_once(['(', '['])?;
    let is_index = inside.bytes().all(|byte| byte.is_ascii_digit());
    (!is_index && !label.trim().is_empty()).then(|| (label.trim(), inside.trim()))
}

fn zone_in(text: &str) -> Option<StatedZone> {
    let text = text.replace('−', "-");
    let text = (text.replace(" +", "+").replace(" -", "-")).replace("+ ", "+");
    let named = |word: &str| {
        let is_name = word.contains('/') && word.starts_with(char::is_uppercase);
        is_name.then(|| TimeZone::get(word).ok())?
    };
    let fixed = |word: &str| {
        let word = word.to_uppercase();
        let start = (word.find("UTC").or(word.find("GMT"))).or(word.find(['+', '-']))?;
        let zone = &word[start..];
        // After a word, a bare number such as that of `time-1` counts columns.
        (start == 0 || zone.contains([':', 'T'])).then(|| WrittenTime::offset_of(zone))?
    };
    let words = || text.split(|c: char| c.is_whitespace() || "()[],".contains(c));
    let certain = words().find_map(|word| named(word).or_else(|| fixed(word).map(TimeZone::fixed)));
    let is_vague = |word: &str| (VAGUE_ZONES.iter()).any(|zone| zone.eq_ignore_ascii_case(word));
    let has_vague = || text.split(|c: char| !c.is_alphabetic()).any(is_vague);
    (certain.map(StatedZone::Certain)).or_else(|| has_vague().then_some(StatedZone::Vague))
}
