//! The data types of Cayenne LPP: the original twelve, and those that common libraries added.

/// One big-endian number in a value.
#[derive(Clone, Copy)]
pub struct Number {
    pub bytes: usize,
    pub is_signed: bool,
    /// How many steps on the wire make one unit.
    pub steps: u16,
    pub unit: &'static str,
}

pub enum Layout {
    Single(Number),
    /// Three numbers, each with its name.
    Triple([(&'static str, Number); 3]),
}

impl Layout {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Single(number) => number.bytes,
            Self::Triple(parts) => parts.iter().map(|(_, number)| number.bytes).sum(),
        }
    }
}

/// The name and layout of the type with this code.
pub fn find(code: u8) -> Option<(&'static str, Layout)> {
    let number = |is_signed, bytes, steps, unit| Number {
        bytes,
        is_signed,
        steps,
        unit,
    };
    let unsigned = |bytes, steps, unit| Layout::Single(number(false, bytes, steps, unit));
    let signed = |bytes, steps, unit| Layout::Single(number(true, bytes, steps, unit));
    let alike = |names: [_; 3], each| Layout::Triple(names.map(|name| (name, each)));
    let axes = |steps, unit| alike(["x", "y", "z"], number(true, 2, steps, unit));
    let position = Layout::Triple([
        ("latitude", number(true, 3, 10_000, "°")),
        ("longitude", number(true, 3, 10_000, "°")),
        ("altitude", number(true, 3, 100, "m")),
    ]);
    Some(match code {
        0 => ("digital_in", unsigned(1, 1, "")),
        1 => ("digital_out", unsigned(1, 1, "")),
        2 => ("analog_in", signed(2, 100, "")),
        3 => ("analog_out", signed(2, 100, "")),
        100 => ("generic", unsigned(4, 1, "")),
        101 => ("illuminance", unsigned(2, 1, "lx")),
        102 => ("presence", unsigned(1, 1, "")),
        103 => ("temperature", signed(2, 10, "°C")),
        104 => ("humidity", unsigned(1, 2, "%")),
        113 => ("acceleration", axes(1000, "g")),
        115 => ("pressure", unsigned(2, 10, "hPa")),
        116 => ("voltage", unsigned(2, 100, "V")),
        117 => ("current", unsigned(2, 1000, "A")),
        118 => ("frequency", unsigned(4, 1, "Hz")),
        120 => ("percentage", unsigned(1, 1, "%")),
        121 => ("altitude", signed(2, 1, "m")),
        125 => ("concentration", unsigned(2, 1, "ppm")),
        128 => ("power", unsigned(2, 1, "W")),
        130 => ("distance", unsigned(4, 1000, "m")),
        131 => ("energy", unsigned(4, 1000, "kWh")),
        132 => ("direction", unsigned(2, 1, "°")),
        133 => ("time", unsigned(4, 1, "s")),
        134 => ("rotation", axes(100, "°/s")),
        135 => ("colour", alike(["r", "g", "b"], number(false, 1, 1, ""))),
        136 => ("position", position),
        142 => ("switch", unsigned(1, 1, "")),
        _ => return None,
    })
}
