//! Lists the sources of the device libraries, so that each generator embeds all of its runtime.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Each language's folder under `adapters`, and the files and folders in it that are its runtime.
const RUNTIMES: [(&str, &str, &str); 3] = [
    (
        "c",
        "device-c/",
        "CMakeLists.txt README.md library.properties src",
    ),
    ("python", "device-py/src/", "pith_device"),
    (
        "rust",
        "",
        "wire/Cargo.toml wire/src link/Cargo.toml link/src device-rs/Cargo.toml device-rs/src",
    ),
];
const EXTENSIONS: [&str; 9] = [
    "c",
    "h",
    "md",
    "properties",
    "py",
    "rs",
    "toml",
    "txt",
    "typed",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for (language, folder, parts) in RUNTIMES {
        let mut list = String::from("&[\n");
        for part in parts.split(' ') {
            add(folder, part, &mut list)?;
        }
        let out = PathBuf::from(env::var("OUT_DIR")?).join(format!("{language}_runtime.rs"));
        fs::write(out, list + "]\n")?;
    }
    // `add` watches files and not folders, because Python writes its caches there. A new module
    // still changes the file that imports it, but a new C file may come alone.
    println!("cargo::rerun-if-changed=../../adapters/device-c/src");
    Ok(())
}

fn add(folder: &str, path: &str, list: &mut String) -> Result<(), Box<dyn std::error::Error>> {
    let source = format!("../../adapters/{folder}{path}");
    if Path::new(&source).is_dir() {
        let entries = fs::read_dir(&source)?.map(|entry| Ok(entry?.file_name()));
        let mut names = entries.collect::<std::io::Result<Vec<_>>>()?;
        names.sort();
        for name in names {
            add(folder, &format!("{path}/{}", name.display()), list)?;
        }
    } else if path
        .rsplit_once('.')
        .is_some_and(|(_, it)| EXTENSIONS.contains(&it))
    {
        println!("cargo::rerun-if-changed={source}");
        let file = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {source:?})");
        writeln!(list, "({path:?}, include_str!({file})),")?;
    }
    Ok(())
}
