//! Units as headers spell them: to tell a row of units from a reading, and °F from °C.

/// Each entry has the spellings of one unit, in lower case and without spaces.
const UNITS: &[&[&str]] = &[
    &[
        "°c", "ºc", "℃", "oc", "c", "degc", "degreesc", "celsius", "cel",
    ],
    &["°f", "ºf", "℉", "of", "f", "degf", "degreesf", "fahrenheit"],
    &["k", "kelvin"],
    &["%", "%rh", "rh%", "percent"],
    &["°", "deg", "degrees"],
    &["rad"],
    &["pa"],
    &["hpa", "mbar", "mb"],
    &["kpa"],
    &["bar"],
    &["psi"],
    &["inhg"],
    &["mmhg"],
    &["mm"],
    &["cm"],
    &["m", "metres", "meters"],
    &["km"],
    &["in", "inch", "inches"],
    &["ft", "feet"],
    &["mi", "miles"],
    &["m/s", "meters/second"],
    &["km/h", "kph", "kmh"],
    &["mph"],
    &["kn", "kt", "knots"],
    &["v", "volt", "volts"],
    &["mv"],
    &["kv"],
    &["a", "amps"],
    &["ma"],
    &["w", "watts"],
    &["kw"],
    &["wh"],
    &["kwh"],
    &["mg"],
    &["g"],
    &["kg"],
    &["lb", "lbs"],
    &["ml"],
    &["l", "litres", "liters"],
    &["m³", "m3", "m^3"],
    &["gal"],
    &["l/s"],
    &["l/min"],
    &["l/h"],
    &["m³/h", "m3/h"],
    &["ms"],
    &["s", "sec", "seconds"],
    &["min", "minutes"],
    &["h", "hours"],
    &["hz"],
    &["khz"],
    &["rpm"],
    &["ppm"],
    &["ppb"],
    &["µg/m³", "μg/m³", "µg/m3", "μg/m3", "ug/m3"],
    &["mg/m³", "mg/m3"],
    &["lx", "lux"],
    &["w/m²", "w/m2", "w/m^2"],
    &["db"],
    &["dbm"],
];

fn known(text: &str) -> Option<usize> {
    let text = text.to_lowercase().replace([' ', '_', '.'], "");
    (UNITS.iter()).position(|spellings| spellings.contains(&&*text))
}

pub(super) fn is_known(text: &str) -> bool {
    known(text).is_some()
}

/// Whether both are units that we know, and are not the same one.
pub fn differ(one: &str, other: &str) -> bool {
    (known(one).zip(known(other))).is_some_and(|(one, other)| one != other)
}

/// Whether a cell below a header is more likely a unit than a reading's value.
pub(super) fn is_likely(text: &str) -> bool {
    is_known(text) || text == "-" || text.contains(['°', '%', '²', '³']) || bare(text) != text
}

/// The text without the brackets round it.
pub(super) fn bare(text: &str) -> &str {
    let inner = (text.strip_prefix(['(', '['])).and_then(|rest| rest.strip_suffix([')', ']']));
    inner.unwrap_or(text).trim()
}
