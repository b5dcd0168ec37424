//! Random packed and nested layouts: the gateway's codec and the C, Python and Rust libraries take
//! the same payloads, read the same values from them, and write the same bytes.

mod programs;
mod random;

use pith_compiler::generate::{self, File as Generated};
use pith_model::{Catalog, Part, Reading, Value};
use pith_tests::prelude::*;

use self::programs::{Language, expect_run};
use crate::generated::build_firmware;

const SEED: u64 = 15;
const MESSAGES: u16 = 40;
const PAYLOADS_EACH: usize = 60;

const MANIFEST: &str = r#"
package = { name = "firmware", edition = "2024" }
workspace = {}
bin = [{ name = "layouts", path = "main.rs" }]
dependencies = { pith-messages = { path = "messages" } }
profile.dev = { panic = "abort", debug = false, incremental = false }
"#;

fn load(text: &str) -> Catalog {
    pith_compiler::load_str("random", text).unwrap_or_else(|errors| panic!("{errors}"))
}

/// Sound payloads of every message, and as many that are cut, lengthened or have a bit flipped.
fn payloads(rng: &mut Rng, catalog: &Catalog) -> Vec<(u16, Vec<u8>)> {
    let (mut payloads, mut reading) = (Vec::new(), Reading::default());
    for message in catalog.messages() {
        for round in 0..PAYLOADS_EACH {
            let (json, mut payload) = (random::json(rng, message), Vec::new());
            let parsed = message.parse_json(json.as_bytes(), &mut reading);
            parsed.unwrap_or_else(|misfit| panic!("{}: {misfit} in {json}", message.name));
            message.encode(&reading, &mut payload);
            let at = rng.usize(..payload.len());
            match round % 6 {
                0 => payload.truncate(at),
                1 => payload[at] ^= 1 << rng.u8(..8),
                2 => payload.push(rng.u8(..)),
                _ => assert_eq!(message.decode(&payload, &mut reading), Ok(0), "{json}"),
            }
            // Python's floats do not keep the bits of every NaN.
            let mut has_nan = false;
            let _ = message.decode_parts(&payload, &mut reading, |part, _| {
                has_nan |= matches!(part, Part::Value(_, _, item)
                    if matches!(item.value(), Value::F32(value) if value.is_nan()));
            });
            payloads.extend((!has_nan).then_some((message.id, payload)));
        }
    }
    payloads
}

#[test]
fn a_layout_survives_printing_and_its_readings_survive_json() {
    const RECEIVED_MS: u64 = 1_800_000_000_123;
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let catalog = load(&random::set(&mut rng, 12));
        for message in catalog.messages() {
            let printed = pith_compiler::print_message(message);
            assert!(
                load(&printed).by_id(message.id) == Some(message),
                "{printed}"
            );
        }
        let mut reading = Reading::default();
        for (id, payload) in payloads(&mut rng, &catalog) {
            let message = catalog.by_id(id).unwrap();
            if message
                .decode_at(&payload, RECEIVED_MS, &mut reading)
                .is_err()
            {
                continue;
            }
            let [mut json, mut again, mut payload] = [const { Vec::new() }; 3];
            message.write_json(&reading, &mut json);
            (message.parse_json_at(&json, RECEIVED_MS, &mut reading)).unwrap();
            message.encode(&reading, &mut payload);
            (message.decode_at(&payload, RECEIVED_MS, &mut reading)).unwrap();
            message.write_json(&reading, &mut again);
            assert_eq!(str::from_utf8(&again), str::from_utf8(&json));
        }
    }
}

/// `build` is given a folder and the program's source, and returns the command that runs it.
fn agrees_with_the_gateway(
    language: Language,
    generate: fn(&Catalog) -> Vec<Generated>,
    build: impl FnOnce(&Path, String) -> Command,
) {
    let mut rng = Rng::with_seed(SEED);
    let catalog = load(&random::set(&mut rng, MESSAGES));
    let folder = tempfile::tempdir().unwrap();
    for file in generate(&catalog) {
        let path = folder.path().join("messages").join(file.path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, file.text).unwrap();
    }
    let payloads = payloads(&mut rng, &catalog);
    let lines = (payloads.iter()).map(|(id, payload)| format!("{id} :{}\n", hex::encode(payload)));
    let input = folder.path().join("payloads");
    fs::write(&input, String::from_iter(lines)).unwrap();
    let mut program = build(folder.path(), language.program(&catalog));
    let printed = succeed(program.stdin(File::open(input).unwrap()));
    assert_eq!(printed.lines().count(), payloads.len());

    let (mut reading, mut refused) = (Reading::default(), 0);
    for ((id, payload), printed) in payloads.iter().zip(printed.lines()) {
        let message = catalog.by_id(*id).unwrap();
        let expected = if message.decode_known(payload, &mut reading).is_ok() {
            let (mut numbers, mut again) = (Vec::new(), Vec::new());
            language.expect(message, reading.root(), &mut numbers);
            message.encode(&reading, &mut again);
            expect_run(&again, &mut numbers);
            numbers.iter().map(|number| format!("{number} ")).collect()
        } else {
            refused += 1;
            "refused".to_owned()
        };
        let (hex, schema) = (hex::encode(payload), pith_compiler::print_message(message));
        assert_eq!(printed, expected, "{hex} in\n{schema}");
    }
    assert!((payloads.len() / 8..payloads.len() / 2).contains(&refused));
}

#[test]
fn the_c_library_agrees_with_the_gateway() {
    agrees_with_the_gateway(Language::C, generate::c::generate, |folder, source| {
        fs::write(folder.join("main.c"), source).unwrap();
        let mut gcc = Command::new("gcc");
        gcc.words("-std=c99 -Wall -Wextra -Werror -pedantic -Wconversion -Wshadow")
            .words("-fsanitize=address,undefined -fno-sanitize-recover=all")
            .words("-Imessages/src -o layouts main.c");
        for part in ["bytes", "decode", "encode", "layout", "messages"] {
            gcc.arg(format!("messages/src/pith_{part}.c"));
        }
        succeed(gcc.current_dir(folder));
        Command::new(folder.join("layouts"))
    });
}

#[test]
fn the_python_library_agrees_with_the_gateway() {
    agrees_with_the_gateway(
        Language::Python,
        generate::python::generate,
        |folder, source| {
            let main = folder.join("messages/main.py");
            fs::write(&main, source).unwrap();
            let mut command = python();
            command.arg(main);
            command
        },
    );
}

#[test]
fn the_rust_library_agrees_with_the_gateway() {
    agrees_with_the_gateway(
        Language::Rust,
        generate::rust::generate,
        |folder, source| {
            fs::write(folder.join("Cargo.toml"), MANIFEST).unwrap();
            fs::write(folder.join("main.rs"), source).unwrap();
            Command::new(build_firmware(folder, "layouts"))
        },
    );
}
