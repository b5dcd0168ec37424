//! Generating and compiling the library, once for all tests.

use std::sync::LazyLock;

use pith_tests::prelude::*;

pub const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-Werror", "-pedantic"];
pub const SANITIZED: [&str; 3] = [
    "-std=c99",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
];

/// A fresh folder, and the lock that keeps another run of these tests out of it.
static WORK: LazyLock<(PathBuf, File)> = LazyLock::new(|| {
    let work = Path::new(env!("CARGO_TARGET_TMPDIR")).join("device-c");
    fs::create_dir_all(&work).unwrap();
    let lock = File::create(work.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    fs::remove_dir_all(&work).unwrap();
    (work, lock)
});

/// The shipped sets, the awkward one, and all of MAVLink's ardupilotmega.
pub static ALL_SETS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let mavlink = folder("sets").join("mavlink.toml");
    fs::write(&mavlink, mavlink_set("ardupilotmega")).unwrap();
    vec![schema_sets(), here("awkward.toml"), mavlink]
});

/// The library for all sets, with its sanitized objects beside `src`.
pub static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = generate("all", &ALL_SETS);
    succeed(
        compiler("gcc", &library)
            .args(SANITIZED)
            .args(["-Wconversion", "-Wshadow", "-c"])
            .args(files(&library.join("src"), "c")),
    );
    library
});

pub static AGENT: LazyLock<PathBuf> = LazyLock::new(|| {
    let header = fs::read_to_string(LIBRARY.join("src/pith_messages.h")).unwrap();
    let types: String = header
        .lines()
        .filter_map(|line| line.strip_prefix("extern const pith_type_t "))
        .map(|name| format!("&{},\n", name.trim_end_matches(';')))
        .collect();
    fs::write(LIBRARY.join("src/types.inc"), types).unwrap();
    let mbedtls = example("mbedtls");
    let sources = [
        here("c/agent.c"),
        here("c/weak_links.c"),
        mbedtls.join("pith_mbedtls.c"),
    ];
    let include = format!("-I{}", mbedtls.display());
    link("agent", &sources, &[&include, "-lmbedcrypto"])
});

/// A sanitized program made with [`LIBRARY`].
pub fn link(name: &str, sources: &[PathBuf], flags: &[&str]) -> PathBuf {
    succeed(
        compiler("gcc", &LIBRARY)
            .args(SANITIZED)
            .args(sources)
            .args(files(&LIBRARY, "o"))
            .args(flags)
            .args(["-o", name]),
    );
    LIBRARY.join(name)
}

pub fn generate(name: &str, sets: &[PathBuf]) -> PathBuf {
    let out = folder(name);
    let mut command = pith();
    command.words("schema generate --lang c --out");
    command.arg(&out);
    for set in sets {
        command.arg("--schemas").arg(set);
    }
    succeed(&mut command);
    out
}

/// A strict compiler that works in a generated folder.
pub fn compiler(program: &str, library: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(library).args(STRICT).arg("-Isrc");
    command
}

pub fn folder(name: &str) -> PathBuf {
    let path = WORK.0.join(name);
    fs::create_dir_all(&path).unwrap();
    path
}

pub fn here(file: &str) -> PathBuf {
    repository().join("tests/tests/device_c").join(file)
}

pub fn example(path: &str) -> PathBuf {
    repository().join("adapters/device-c/examples").join(path)
}

pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|e| e.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|e| e == extension))
        .collect()
}
