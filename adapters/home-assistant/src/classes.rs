//! What a field measures, in Home Assistant's words.

use pith_model::{Field, Kind};

/// Home Assistant's spelling of a unit, then others in use, MAVLink's among them. It refuses an
/// entity whose unit is not spelled as its device class lists it.
const SPELLINGS: &[(&str, &[&str])] = &[
    ("°C", &["degC", "℃", "ºC", "Cel", "celsius"]),
    ("°F", &["degF", "℉", "ºF", "fahrenheit"]),
    ("°", &["deg", "degrees"]),
    ("%", &["percent", "%RH", "%rh"]),
    ("lx", &["lux", "Lux"]),
    ("μg/m³", &["ug/m3", "ug/m³", "µg/m3", "µg/m³", "μg/m3"]),
    ("μs", &["us", "µs"]),
    ("μS/cm", &["uS/cm", "µS/cm"]),
    ("m³", &["m3", "m^3"]),
    ("m³/h", &["m3/h", "m^3/h"]),
    ("W/m²", &["W/m2", "W/m^2"]),
    ("L", &["l", "litres", "liters"]),
    ("mL", &["ml"]),
    ("L/min", &["l/min"]),
    ("km/h", &["kph", "kmh"]),
    ("kn", &["kt", "knots"]),
    ("kWh", &["kwh", "KWh"]),
    ("hPa", &["hpa"]),
    ("var", &["VAr", "VAR"]),
    ("s", &["sec"]),
];

const DUST: &[&str] = &["μg/m³"];
const ENERGY: &[&str] = &["Wh", "kWh", "MWh", "kJ", "MJ"];
const SPEED: &[&str] = &["m/s", "km/h", "mph", "kn", "ft/s"];

/// A device class, its units, and words of which the field's name needs one, if any are listed.
/// The first that fits decides.
const NUMBERS: &[(&str, &[&str], &[&str])] = &[
    ("temperature", &["°C", "°F", "K"], &[]),
    ("humidity", &["%"], &["humidity", "hum", "rh"]),
    ("moisture", &["%"], &["moisture"]),
    ("battery", &["%"], &["battery", "batt", "soc"]),
    ("illuminance", &["lx"], &[]),
    ("irradiance", &["W/m²"], &[]),
    ("carbon_dioxide", &["ppm"], &["co2"]),
    ("carbon_monoxide", &["ppm"], &["co"]),
    (
        "volatile_organic_compounds_parts",
        &["ppm", "ppb"],
        &["voc", "tvoc"],
    ),
    ("volatile_organic_compounds", DUST, &["voc", "tvoc"]),
    ("pm1", DUST, &["pm1", "pm1_0"]),
    ("pm25", DUST, &["pm25", "pm2_5"]),
    ("pm10", DUST, &["pm10"]),
    (
        "pressure",
        &["Pa", "hPa", "kPa", "mbar", "bar", "psi", "mmHg", "inHg"],
        &[],
    ),
    ("voltage", &["mV", "V", "kV"], &[]),
    ("current", &["mA", "A"], &[]),
    ("power", &["mW", "W", "kW", "MW"], &[]),
    ("apparent_power", &["VA"], &[]),
    ("reactive_power", &["var"], &[]),
    (
        "energy_storage",
        ENERGY,
        &["charge", "stored", "remaining", "capacity"],
    ),
    ("energy", ENERGY, &[]),
    ("frequency", &["Hz", "kHz", "MHz", "GHz"], &[]),
    ("signal_strength", &["dBm"], &[]),
    ("sound_pressure", &["dBA"], &[]),
    ("conductivity", &["μS/cm", "mS/cm"], &[]),
    ("wind_speed", SPEED, &["wind", "gust"]),
    ("speed", SPEED, &[]),
    ("distance", &["mm", "cm", "m", "km", "in", "ft", "mi"], &[]),
    (
        "weight",
        &["mg", "g", "kg", "oz", "lb"],
        &["weight", "mass", "load"],
    ),
    ("volume_flow_rate", &["L/min", "m³/h"], &[]),
    ("duration", &["μs", "ms", "s", "min", "h", "d"], &[]),
];

/// A boolean's device class, and the names that mean it. Only a whole name counts, since
/// `door_closed` would be shown the wrong way round.
const BOOLEANS: &[(&str, &[&str])] = &[
    ("occupancy", &["occupied", "occupancy"]),
    ("motion", &["motion"]),
    ("moisture", &["leak", "wet"]),
    ("smoke", &["smoke"]),
    ("opening", &["open"]),
    ("door", &["door_open"]),
    ("window", &["window_open"]),
    ("battery", &["battery_low", "low_battery"]),
    ("problem", &["fault", "problem"]),
    ("running", &["running"]),
    ("tamper", &["tamper"]),
];

/// The device classes for which Home Assistant allows only a total as the state class.
const METERS: &[&str] = &[
    "energy",
    "reactive_energy",
    "gas",
    "water",
    "volume",
    "monetary",
];

pub fn unit(field: &Field) -> Option<&str> {
    let unit = field.unit.trim();
    let usual = SPELLINGS.iter().find(|(_, others)| others.contains(&unit));
    let is_shown = !unit.is_empty() && is_number(field);
    is_shown.then(|| usual.map_or(unit, |&(usual, _)| usual))
}

pub fn device_class(field: &Field) -> Option<&str> {
    stated_or(&field.device_class, || {
        let name = field.name.to_ascii_lowercase();
        match &field.kind {
            Kind::Time(_) => Some("timestamp"),
            // An open enum's unlisted numbers would not be among its options.
            Kind::Enum(enumeration) => (!enumeration.open).then_some("enum"),
            Kind::Bool => (BOOLEANS.iter())
                .find(|(_, names)| names.contains(&&*name))
                .map(|&(class, _)| class),
            _ => {
                let (unit, name) = (unit(field)?, format!("_{name}_"));
                let has = |word: &&str| name.contains(&format!("_{word}_"));
                let fits = NUMBERS.iter().find(|(_, units, words)| {
                    units.contains(&unit) && (words.is_empty() || words.iter().any(has))
                });
                // Each of the two energy classes allows only one sort of state class.
                fits.map(|&(class, ..)| match (class, &*field.state_class) {
                    ("energy", "measurement") => "energy_storage",
                    ("energy_storage", "total" | "total_increasing") => "energy",
                    _ => class,
                })
            }
        }
    })
}

/// A total is never guessed. Home Assistant adds up a total's changes, so a level that is taken
/// for one, such as a battery's charge, gives wrong statistics that stay.
pub fn state_class(field: &Field) -> Option<&str> {
    stated_or(&field.state_class, || {
        let is_quantity = match &field.kind {
            // A mean of bits or of serial numbers says nothing.
            Kind::Integer(integer) => !integer.json_string && integer.flags.is_empty(),
            kind => matches!(kind, Kind::Float(_)),
        };
        match device_class(field).unwrap_or_default() {
            class if !is_quantity || METERS.contains(&class) => None,
            "wind_direction" => Some("measurement_angle"),
            _ => Some("measurement"),
        }
    })
}

fn stated_or<'a>(stated: &'a str, guess: impl FnOnce() -> Option<&'a str>) -> Option<&'a str> {
    match stated {
        "" => guess(),
        "none" => None,
        _ => Some(stated),
    }
}

fn is_number(field: &Field) -> bool {
    match &field.kind {
        Kind::Integer(integer) => !integer.json_names,
        kind => matches!(kind, Kind::Float(_)),
    }
}
