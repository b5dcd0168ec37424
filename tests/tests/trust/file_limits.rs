//! The limits on what the commands read, at their value and just past it, with memory capped.

use pith_tests::prelude::*;

/// Runs a command in a folder where `file` holds `text`, which is also its standard input.
fn run(command: &str, file: &str, text: &str) -> (Option<i32>, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(file);
    fs::write(&path, text).unwrap();
    let mut pith = pith();
    pith.current_dir(&folder).words(command);
    let mut process = Process::spawn(pith.stdin(File::open(path).unwrap()).stdout(Stdio::null()));
    cap_memory(process.id(), 1 << 30);
    (process.wait().code(), process.lines().join("\n"))
}

#[track_caller]
fn check(command: &str, file: &str, limit: usize, text: impl Fn(usize) -> String, words: &str) {
    let (status, errors) = run(command, file, &text(limit));
    assert_eq!(status, Some(0), "at {limit}: {errors:.1000}");
    let (status, errors) = run(command, file, &text(limit + 1));
    assert_eq!(status, Some(1), "past {limit}: {errors:.1000}");
    assert_mentions(&errors, &[words]);
}

#[track_caller]
fn check_message(limit: usize, keys: impl Fn(usize) -> String, words: &str) {
    let set = |n| format!("name = 's'\n[[message]]\nid = 1\nname = 'm'\n{}\n", keys(n));
    check("schema check s.toml", "s.toml", limit, set, words);
}

#[test]
fn in_a_set() {
    let field = |keys: String| format!("fields = [{{ {keys} }}]");
    let typed = |keys: String| field(format!("name = 'a', type = {keys}"));
    let topic = |text: String| format!("topic = '{text}'\nfields = []");
    let x = |bytes| "x".repeat(bytes);
    check_message(
        64,
        |n| field(format!("name = '{}', type = 'u8'", x(n))),
        "64",
    );
    check_message(
        255,
        |n| typed(format!("'enum', values = {{ {} = 1 }}", x(n))),
        "255",
    );
    check_message(65_535, |n| typed(format!("'u8', count = {n}")), "65535");
    check_message(
        16 << 20,
        |n| typed(format!("'bytes', max_len = {n}")),
        "16777216",
    );
    check_message(30, |n| typed(format!("'u8', scale = 1e-{n}")), "scale");
    check_message(18, |n| typed(format!("'u8', scale = 1e{n}")), "scale");
    check_message(1024, |n| topic(x(n)), "1024");
    check_message(32, |n| topic(vec!["a"; n].join("/")), "32");
}

#[test]
fn in_a_table() {
    let check = |limit, text: &dyn Fn(usize) -> String, words| {
        check("schema infer t.csv", "t.csv", limit, text, words)
    };
    let columns = |n| Vec::from_iter((0..n).map(|n| format!("c{n}"))).join(",");
    check(
        1024,
        &|n| format!("{}\n{}\n", columns(n), vec!["1"; n].join(",")),
        "1024",
    );
    check(200, &|n| "\n".repeat(n - 1) + "a,b\n1,2\n", "header");
}

#[test]
fn a_password() {
    let command = "user add ann --data data --password-stdin";
    check(command, "password", 4096, |n| "p".repeat(n), "4096");
}

#[test]
fn nesting_is_refused_before_it_can_fill_the_stack() {
    let deep = |open: &str, close: &str| open.repeat(100_000) + &close.repeat(100_000);
    for (command, file, text) in [
        ("check", "s.toml", format!("name = {}", deep("[", "]"))),
        ("check", "s.toml", format!("{}a = 1", deep("a.", ""))),
        ("infer", "t.jsonl", format!("{{\"a\":{}}}", deep("[", "]"))),
        (
            "import",
            "d.xml",
            format!("<mavlink>{}</mavlink>", deep("<a>", "</a>")),
        ),
    ] {
        let (status, errors) = run(&format!("schema {command} {file}"), file, &text);
        assert_eq!(status, Some(1), "{file}: {errors:.1000}");
    }
}

#[test]
#[ignore = "slow"]
fn the_length_of_a_row() {
    // The first lines are read apart, in search of the header.
    for above in [0, 300] {
        let text = |n: usize| format!("a,b\n{}1,{}\n", "1,y\n".repeat(above), "x".repeat(n - 2));
        check("schema infer t.csv", "t.csv", 1 << 20, text, "MiB");
    }
}

#[test]
#[ignore = "slow"]
fn the_size_of_a_set() {
    let start = "name = 's'\n[[message]]\nid = 1\nname = 'm'\nfields = []\n#";
    let set = |n: usize| start.to_owned() + &"x".repeat(n - start.len());
    check("schema check s.toml", "s.toml", 16 << 20, set, "MiB");
}
