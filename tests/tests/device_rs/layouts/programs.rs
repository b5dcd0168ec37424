//! For each library, a program that reads lines of a message id and a payload in hex. It prints
//! `refused`, or else each value that the application sees and the payload encoded again.

use pith_model::{Catalog, Field, Item, Kind, Record, Shape, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Python,
    Rust,
}

const C: &str = r#"#include <stdio.h>
#include <string.h>
#include "pith_messages.h"
#define N(number) printf("%llu ", (unsigned long long)(number))
unsigned long long f32(float v) { uint32_t bits; memcpy(&bits, &v, 4); return bits; }
unsigned long long f64(double v) { uint64_t bits; memcpy(&bits, &v, 8); return bits; }
void run(const void *data, size_t len) {
    N(len);
    for (size_t i = 0; i < len; i++) N(((const uint8_t *)data)[i]);
}
static void again(const pith_type_t *type, const void *value, size_t most) {
    uint8_t out[4096];
    size_t len, needed;
    if (pith_encode(type, value, out, sizeof out, &len) != PITH_OK || len > most) return;
    if (pith_encode(type, value, out + len, len - 1, &needed) != PITH_TOO_LONG) return;
    if (needed == len) run(out, len);
}
int main(void) {
    static char text[8200];
    static uint8_t bytes[4096];
    int id;
    while (scanf("%d %8199s", &id, text) == 2) {
        pith_bytes_t payload = {bytes, 0};
        while (sscanf(text + 1 + 2 * payload.len, "%2hhx", bytes + payload.len) == 1) payload.len++;
CASES
        puts("");
    }
}
"#;

const PYTHON: &str = r#"import struct, sys
from datetime import UTC, datetime, timedelta
import pith_device as pith
from pith_messages import MESSAGES
def N(number): print(int(number) % 2**64, end=" ")
def f32(v): return struct.unpack("I", struct.pack("f", v))[0]
def f64(v): return struct.unpack("Q", struct.pack("d", v))[0]
def ticks(v, per_second):
    since = v if isinstance(v, timedelta) else v - datetime(1970, 1, 1, tzinfo=UTC)
    return since // timedelta(microseconds=10**6 // per_second)
def run(data):
    for number in [len(data), *data]: N(number)
for line in sys.stdin:
    id, text = int(line.split()[0]), line.split()[1]
    try:
        m = pith.decode(MESSAGES[id - 1], bytes.fromhex(text[1:]))
    except pith.MisfitError:
        print("refused")
        continue
CASES
    run(pith.encode(m))
    print()
"#;

const RUST: &str = r#"#![allow(unused)]
use pith_messages::{*, device::{Message, kind::Listed}};
fn n(number: u64) { print!("{number} ") }
fn run(data: &[u8]) {
    n(data.len() as u64);
    data.iter().for_each(|&byte| n(byte.into()));
}
fn main() {
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let (id, text) = line.split_once(" :").unwrap();
        let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
        let payload: Vec<u8> = (0..text.len()).step_by(2).map(byte).collect();
        let id: u16 = id.parse().unwrap();
CASES
        println!();
    }
}
"#;

impl Language {
    pub fn program(self, catalog: &Catalog) -> String {
        let cases = catalog.messages().map(|message| {
            let (id, body) = (message.id, self.show_record(message, "m"));
            let body = match self {
                Self::C => format!(
                    "pith_msg_m{id}_t m;\n\
                     if (pith_decode(&pith_msg_m{id}_type, payload, &m) != PITH_OK) {{ puts(\"refused\"); continue; }}\n\
                     {body}again(&pith_msg_m{id}_type, &m, PITH_MSG_M{id}_MAX_PAYLOAD);\n"
                ),
                Self::Python => body,
                Self::Rust => format!(
                    "let Ok(m) = M{id}::decode(&payload) else {{ println!(\"refused\"); continue }};\n\
                     {body}run(m.encode(&mut [0xff; 4096]).unwrap());\n"
                ),
            };
            self.block(&format!("if ({id} == id)"), &body)
        });
        let frame = match self {
            Self::C => C,
            Self::Python => PYTHON,
            Self::Rust => RUST,
        };
        frame.replace("CASES", &indented(&String::from_iter(cases)))
    }

    fn block(self, head: &str, body: &str) -> String {
        match self {
            Self::Python => format!("{head}:\n{}", indented(body)),
            _ => format!("{head} {{\n{}}}\n", indented(body)),
        }
    }

    fn number(self, expression: &str) -> String {
        match self {
            Self::Rust => format!("n(({expression}) as u64);\n"),
            _ => format!("N({expression});\n"),
        }
    }

    /// The statements that print the fields of the struct `owner`.
    fn show_record(self, record: &Record, owner: &str) -> String {
        let show = |(index, field): (usize, &Field)| {
            let mut member = format!("{owner}.{}", field.name);
            if !record.may_be_absent(index) {
                return self.show_field(field, &member);
            }
            let is_present = match self {
                Self::C => format!("{owner}.has_{}", field.name),
                Self::Python => format!("{member} is not None"),
                Self::Rust => format!("{member}.is_some()"),
            };
            if self == Self::Rust {
                member += ".clone().unwrap()";
            }
            let shown = self.show_field(field, &member);
            self.number(&is_present) + &self.block(&format!("if ({is_present})"), &shown)
        };
        record.fields.iter().enumerate().map(show).collect()
    }

    fn show_field(self, field: &Field, member: &str) -> String {
        let count = match (field.shape, self) {
            (Shape::Single, _) => return self.show_value(field, member),
            (Shape::Fixed(count), _) => count.to_string(),
            (_, Self::C) => format!("{member}_count"),
            (_, Self::Python) => format!("len({member})"),
            (_, Self::Rust) => format!("{member}.len()"),
        };
        let at = format!("i{}", member.matches('[').count());
        let head = match self {
            Self::C => format!("for (int {at} = 0; {at} < {count}; {at}++)"),
            Self::Python => format!("for {at} in range({count})"),
            Self::Rust => format!("for {at} in 0..{count}"),
        };
        self.number(&count)
            + &self.block(&head, &self.show_value(field, &format!("{member}[{at}]")))
    }

    fn show_value(self, field: &Field, value: &str) -> String {
        let float = |bits: u8| match self {
            Self::Rust => self.number(&format!("{value}.to_bits()")),
            _ => self.number(&format!("f{bits}({value})")),
        };
        match (&field.kind, self) {
            (Kind::Object(record), _) => self.show_record(record, value),
            (Kind::Float(it), _) => float(it.bits),
            (Kind::Integer(it), Self::Python | Self::Rust) if it.is_scaled() => float(64),
            (Kind::Enum(_), Self::Rust) => self.number(&format!("{value}.number()")),
            (Kind::Time(it), Self::Python) => {
                self.number(&format!("ticks({value}, {})", it.per_second()))
            }
            (Kind::String { .. } | Kind::Bytes { .. }, Self::C) => {
                format!("run({value}.data, {value}.len);\n")
            }
            (Kind::String { .. }, Self::Python) => format!("run({value}.encode())\n"),
            (Kind::String { .. }, Self::Rust) => format!("run({value}.as_bytes());\n"),
            (Kind::Bytes { .. }, _) => format!("run({value});\n"),
            _ => self.number(value),
        }
    }

    /// Appends what the program must print for an object, going by the gateway's codec.
    pub fn expect(self, record: &Record, object: Item<'_>, out: &mut Vec<u64>) {
        for (index, field) in record.fields.iter().enumerate() {
            let item = object.member(index);
            if record.may_be_absent(index) {
                out.push((item.value() != Value::Null).into());
            }
            for item in [item].into_iter().chain(item.elements()) {
                self.expect_value(field, item, out);
            }
        }
    }

    fn expect_value(self, field: &Field, item: Item<'_>, out: &mut Vec<u64>) {
        let whole = |wire: i128| match &field.kind {
            Kind::Integer(it) if it.is_scaled() && self != Self::C => it.to_f64(wire).to_bits(),
            _ => wire as u64,
        };
        match item.value() {
            Value::Null => {}
            Value::Object => self.expect(field.object().unwrap(), item, out),
            Value::Array(count) => out.push(count as u64),
            Value::Bool(value) => out.push(value.into()),
            Value::Unsigned(wire) => out.push(whole(wire.into())),
            Value::Signed(wire) => out.push(whole(wire.into())),
            Value::F32(value) => out.push(value.to_bits().into()),
            Value::F64(value) => out.push(value.to_bits()),
            Value::String(text) => expect_run(text.as_bytes(), out),
            Value::Bytes(bytes) => expect_run(bytes, out),
        }
    }
}

pub fn expect_run(bytes: &[u8], out: &mut Vec<u64>) {
    out.push(bytes.len() as u64);
    out.extend(bytes.iter().copied().map(u64::from));
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}
