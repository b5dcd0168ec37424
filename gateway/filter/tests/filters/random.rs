//! Random expressions and payloads for the `sample` message, drawn from few values so that they meet.

use fastrand::Rng;

const UNSIGNED: &[&str] = &[
    "0",
    "1",
    "2",
    "7",
    "300",
    "9999",
    "10000",
    "10001",
    "9007199254740992",
    "9007199254740993",
    "18446744073709551614",
    "18446744073709551615",
];
const SIGNED: &[&str] = &[
    "-9223372036854775808",
    "-9223372036854775807",
    "-10000",
    "-2",
    "-1",
    "0",
    "1",
    "2",
    "5",
    "9223372036854775807",
];
const FLOATS: &[&str] = &[
    "-1e38",
    "-0.3",
    "-1e-20",
    "-0.0",
    "0",
    "1e-40",
    "1e-20",
    "0.1",
    "0.3",
    "0.30000000000000004",
    "1",
    "16777217",
    "1e30",
];
const DOUBLES: &[&str] = &[
    "-1e300",
    "-1e200",
    "-0.1",
    "0",
    "5e-324",
    "1e-300",
    "0.1",
    "0.3",
    "0.30000000000000004",
    "1e22",
    "1e200",
    "1e300",
];
const SMALL: &[&str] = &["-3", "-2", "-1", "0", "1", "2", "3"];
const VOLTS: &[&str] = &["0", "0.001", "3.299", "3.3", "3.301", "65.535"];
const LABELS: &[&str] = &[
    r#""""#,
    r#""a""#,
    r#""ab""#,
    r#""b""#,
    r#""it's""#,
    r#""é/+#%""#,
];
const BLOBS: &[&str] = &[r#""""#, r#""AQ==""#, r#""AQID""#];
const NAMES: &[&str] = &[r#""idle""#, r#""busy""#];
const STATES: &[&str] = &[r#""idle""#, r#""busy""#, "7", "8"];
const TIMES: &[&str] = &[
    r#""1970-01-01T00:00:00Z""#,
    r#""2015-02-04T17:51:00Z""#,
    r#""2015-02-04T18:51:00+01:00""#,
    r#""2015-02-04T17:51:00.001Z""#,
    r#""9999-12-31T23:59:59.999Z""#,
];
const QUOTED: &[&str] = &[r#""1""#, r#""-2.0""#, r#"" 5""#, r#""1e0""#, r#""1x""#];
const BOOLS: &[&str] = &["true", "false"];

type Fields = [(&'static str, &'static [&'static str])];

/// Those that a filter sees alike in a reading and in its JSON, given values of the right type.
pub const ALIKE: &Fields = &[
    ("count", UNSIGNED),
    ("offset", SIGNED),
    ("ratio", FLOATS),
    ("precise", DOUBLES),
    ("label", LABELS),
    ("blob", BLOBS),
    ("state", NAMES),
    ("at", TIMES),
    ("axes", SMALL),
    ("axes[0]", SMALL),
    ("axes[2]", SMALL),
    ("axes[3]", SMALL),
    ("cells", VOLTS),
    ("cells[1]", VOLTS),
    ("missing", SMALL),
    ("count.part", SMALL),
    ("$node", SMALL),
];

pub const OTHERS: &Fields = &[
    ("serial", UNSIGNED),
    ("state", STATES),
    ("occupied", BOOLS),
    ("open", BOOLS),
    ("a.b", SMALL),
    ("a.c[0]", LABELS),
    ("`odd name`", SMALL),
    ("count", LABELS),
    ("label", TIMES),
    ("at", SMALL),
    ("temperature", SIGNED),
    ("temperature", QUOTED),
    ("$value", SMALL),
    ("$value", QUOTED),
    ("$value[0].a.b", SMALL),
    ("$message", &["'sample'", "'room_climate'"]),
    ("$topic", &["'a%2Fb'", "'a'"]),
];

pub fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

pub fn expression(rng: &mut Rng, fields: &Fields, depth: u32) -> String {
    if depth == 0 {
        return condition(rng, fields);
    }
    let operands: Vec<_> = (0..rng.usize(2..5))
        .map(|_| {
            let depth = rng.u32(..depth);
            expression(rng, fields, depth)
        })
        .collect();
    let joined = operands.join(pick(rng, &[" and ", " and ", " or "]));
    format!("{}({joined})", pick(rng, &["", "", "", "not "]))
}

fn condition(rng: &mut Rng, fields: &Fields) -> String {
    let (field, values) = pick(rng, fields);
    let [a, b, c] = [(); 3].map(|()| pick(rng, values));
    let not = pick(rng, &["", "", "", "not "]);
    match rng.u8(..12) {
        0 => format!("{field} is {not}null"),
        1 => format!("{field} {not}contains {a}"),
        2 | 3 => format!("{field} {not}in ({a}, {b}, {c})"),
        _ if values == BOOLS => format!("{not}{field}"),
        4..7 => format!("{field} {not}between {a} and {b}"),
        _ => format!(
            "{field} {} {a}",
            pick(rng, &["=", "=", "!=", "<", "<=", ">", ">="])
        ),
    }
}

/// JSON that fits `sample`. Unless `listed`, its enum may be a bare number.
pub fn sample(rng: &mut Rng, listed: bool) -> String {
    let cells: Vec<_> = (0..rng.usize(..4)).map(|_| pick(rng, VOLTS)).collect();
    let float = |rng: &mut Rng, values| {
        if rng.u8(..8) == 0 {
            "null"
        } else {
            pick(rng, values)
        }
    };
    format!(
        r#"{{"count":{},"offset":{},"serial":"{}","ratio":{},"precise":{},"label":{},"blob":{},
            "state":{},"axes":[{}],"cells":[{}],"at":{}}}"#,
        pick(rng, UNSIGNED),
        pick(rng, SIGNED),
        pick(rng, UNSIGNED),
        float(rng, FLOATS),
        float(rng, DOUBLES),
        pick(rng, LABELS),
        pick(rng, BLOBS),
        pick(rng, if listed { NAMES } else { STATES }),
        [(); 3].map(|()| pick(rng, SMALL)).join(","),
        cells.join(","),
        pick(rng, TIMES),
    )
}

/// JSON with some of the same fields, often of other types, and at times as firmware writes it.
pub fn plain(rng: &mut Rng) -> String {
    let mut members = vec![format!(
        r#""a":{{"b":{},"c":[{}]}}"#,
        pick(rng, SMALL),
        pick(rng, LABELS)
    )];
    for _ in 0..rng.usize(..14) {
        let fields = pick(rng, &[ALIKE, OTHERS]);
        let (name, values) = pick(rng, fields);
        if !name.starts_with('$') {
            members.push(format!(
                r#""{}":{}"#,
                name.trim_matches('`'),
                pick(rng, values)
            ));
        }
    }
    let members = members.join(",");
    match rng.u8(..12) {
        0 => format!("{{\"hum\":nan,{members},}}\0"),
        1 => format!("{{{members},\"hu"),
        2 => format!("[{{{members}}},]"),
        3 => pick(rng, SMALL).into(),
        4 => pick(rng, QUOTED).into(),
        _ => format!("{{{members}}}"),
    }
}
