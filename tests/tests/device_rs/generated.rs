//! The crate that `pith schema generate` writes, built outside the checkout.

use pith_device::wire::varint;
use pith_model::{Catalog, Kind, MessageType, Reading, Shape};
use pith_tests::prelude::*;

/// A user's workspace, with the generated crate in its folder.
const MANIFEST: &str = r#"
package = { name = "firmware", edition = "2024" }
workspace = {}
lib = { path = "lib.rs", crate-type = ["staticlib"] }
bin = [{ name = "echo", path = "echo.rs" }]
dependencies = { pith-messages = { path = "messages" } }
profile.dev = { panic = "abort", debug = false, incremental = false }
"#;

/// Returns the source of the messages.
fn generate(sets: &[PathBuf], out: &Path) -> String {
    let mut command = pith();
    command.words("schema generate --lang rust --out").arg(out);
    for set in sets {
        command.arg("--schemas").arg(set);
    }
    succeed(&mut command);
    fs::read_to_string(out.join("src/messages.rs")).unwrap()
}

fn import_mavlink(path: PathBuf) -> PathBuf {
    fs::write(&path, mavlink_set("ardupilotmega")).unwrap();
    path
}

#[test]
fn the_example_has_the_messages_that_are_generated_today() {
    let out = tempfile::tempdir().unwrap();
    let kept = repository().join("adapters/device-rs/examples/room/messages.rs");
    assert!(
        generate(&[schema_sets()], out.path()) == fs::read_to_string(&kept).unwrap(),
        "generate from schemas/sets, and copy src/messages.rs to {}",
        kept.display()
    );
}

#[test]
fn every_set_builds_without_std_or_a_heap_and_agrees_with_the_gateway() {
    let folder = tempfile::tempdir().unwrap();
    let (user, tests) = (folder.path(), repository().join("tests/tests"));
    let sets = [
        schema_sets(),
        tests.join("device_c/awkward.toml"),
        tests.join("device_rs/awkward.toml"),
        import_mavlink(user.join("mavlink.toml")),
    ];
    let catalog = pith_compiler::load(&sets).unwrap();
    assert!(catalog.messages().len() > 300);
    let source = generate(&sets, &user.join("messages"));
    assert!(
        !source.contains("``"),
        "a description has become a documentation test"
    );

    fs::write(user.join("Cargo.toml"), MANIFEST).unwrap();
    fs::write(user.join("by_id.rs"), by_id(&source)).unwrap();
    for file in ["lib.rs", "echo.rs"] {
        fs::copy(tests.join("device_rs/firmware").join(file), user.join(file)).unwrap();
    }
    let mut echo = Command::new(build_firmware(user, "echo"));

    let (lines, expected) = trials(&catalog);
    fs::write(user.join("trials"), lines.join("\n")).unwrap();
    let printed = succeed(echo.stdin(File::open(user.join("trials")).unwrap()));
    assert_eq!(printed.lines().count(), lines.len());
    for ((line, printed), expected) in lines.iter().zip(printed.lines()).zip(expected) {
        assert_eq!(printed, format!("{expected:?}"), "{line}");
    }
}

/// Builds the package `firmware` in the folder `user`, and returns the path of one of its programs.
pub fn build_firmware(user: &Path, program: &str) -> PathBuf {
    fs::copy(repository().join("Cargo.lock"), user.join("Cargo.lock")).unwrap();
    // Kept between runs for the dependencies' sake. The lock keeps another run out of it.
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("device-rs");
    let lock = File::create(target.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    let cargo = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO"));
        command
            .args(arguments)
            .args(["--offline", "--target-dir"])
            .arg(&target);
        succeed(command.current_dir(user).env("RUSTFLAGS", "-D warnings"))
    };
    let own = [
        "firmware",
        "pith-messages",
        "pith-device",
        "pith-link",
        "pith-wire",
    ];
    cargo(&[&["clean"][..], &own.map(|name| ["-p", name]).concat()].concat());
    cargo(&["build"]);
    // The next build cleans the target folder.
    fs::copy(target.join("debug").join(program), user.join(program)).unwrap();
    user.join(program)
}

/// The expression that calls `echo` with the type of a message id.
fn by_id(source: &str) -> String {
    let structs = source
        .lines()
        .filter_map(|line| line.strip_prefix("pub struct "));
    let names = structs.filter_map(|rest| rest.split([' ', '<']).next());
    let arm = |name| format!("{name}::ID => echo::<{name}>(&payload),\n");
    format!(
        "match id {{ {} _ => panic!() }}",
        names.map(arm).collect::<String>()
    )
}

/// Sound and damaged payloads of every message, with what the gateway's own codec makes of them.
fn trials(catalog: &Catalog) -> (Vec<String>, Vec<Option<Vec<u8>>>) {
    let mut rng = Rng::with_seed(4);
    let (mut lines, mut expected) = (Vec::new(), Vec::new());
    for message in catalog.messages() {
        for round in 0..if message.mavlink.is_some() { 12 } else { 400 } {
            let mut payload = payload(message, &mut rng);
            let at = rng.usize(..=payload.len());
            match (round % 4, payload.get_mut(at)) {
                (1, _) => payload.truncate(at),
                (2, Some(byte)) => *byte ^= 1 << rng.u8(..8),
                (3, _) => payload.insert(at, rng.u8(..)),
                _ => {}
            }
            let (mut reading, mut again) = (Reading::default(), Vec::new());
            let fits = message.decode_known(&payload, &mut reading).is_ok();
            assert!(fits || round % 4 > 0, "{} {payload:?}", message.name);
            if fits {
                message.encode(&reading, &mut again);
            }
            expected.push(fits.then_some(again));
            let bytes: String = payload.iter().map(|byte| format!(" {byte}")).collect();
            lines.push(format!("{}{bytes}", message.id));
        }
    }
    (lines, expected)
}

fn payload(message: &MessageType, rng: &mut Rng) -> Vec<u8> {
    let mut out = Vec::new();
    let groups = message.groups();
    for group in groups.iter().take(rng.usize(..=groups.len()) + 1) {
        let mut bit = out.len() * 8;
        out.resize(out.len() + group.optional.div_ceil(8), 0);
        for field in &message.fields[group.fields.clone()] {
            let is_present = !field.optional || rng.bool();
            if field.optional {
                out[bit / 8] |= u8::from(is_present) << (bit % 8);
                bit += 1;
            }
            let mut count = field.shape.most() * usize::from(is_present);
            if is_present && matches!(field.shape, Shape::Bounded(_)) {
                count = rng.usize(..=count);
                out.extend(varint::encode(count as u64).as_ref());
            }
            (0..count).for_each(|_| out.extend(value(&field.kind, rng)));
        }
    }
    out
}

fn value(kind: &Kind, rng: &mut Rng) -> Vec<u8> {
    let number = |value| varint::encode(value).as_ref().to_vec();
    match kind {
        Kind::Integer(it) => {
            let wire = [it.min, it.max, rng.i128(it.min..=it.max)][rng.usize(..3)];
            number(if it.signed {
                varint::zigzag(wire as i64)
            } else {
                wire as u64
            })
        }
        Kind::Float(it) => {
            let (min, max) = (it.min.unwrap_or(f64::MIN), it.max.unwrap_or(f64::MAX));
            let value = (rng.f64() * 8.0 - 4.0).clamp(min, max);
            match it.bits {
                32 => (value as f32).to_be_bytes().into(),
                _ => value.to_be_bytes().into(),
            }
        }
        Kind::Object(_) => unreachable!("these sets have no objects"),
        Kind::Bool => vec![rng.u8(..2)],
        Kind::Enum(it) => number(rng.choice(it.values()).unwrap().1),
        Kind::Time(it) => number(rng.u64(..=it.max_ticks())),
        Kind::String { max_len } | Kind::Bytes { max_len } => {
            let len = rng.usize(..=max_len.unwrap_or(9));
            [number(len as u64), vec![b'a'; len]].concat()
        }
    }
}
