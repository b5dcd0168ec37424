//! Torn writes, flipped bits and zeroed sectors. The gateway starts with everything, or says
//! exactly what is gone, and `pith repair` saves the rest and keeps the originals.

use std::os::unix::fs::FileExt;

use crate::support::*;

const SECTOR: usize = 512;
const JOURNAL: &str = "data/store/0.jnl";
const LOST: &str = "pith_store_lost_messages";
const DAMAGED: &str = "pith_store_damaged";

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        match entry.unwrap().path() {
            path if path.is_dir() => files.extend(files_under(&path)),
            path => files.extend(path.is_file().then_some(path)),
        }
    }
    files.sort();
    files
}

/// Without the zeros that pad a journal.
fn contents(file: &Path) -> Vec<u8> {
    let mut bytes = fs::read(file).unwrap();
    if file.extension().is_some_and(|it| it == "jnl") {
        while bytes.ends_with(&[0; 4096]) {
            bytes.truncate(bytes.len() - 4096);
        }
        while bytes.pop_if(|byte| *byte == 0).is_some() {}
    }
    bytes
}

fn overwrite(file: &Path, at: usize, bytes: &[u8]) {
    let file = fs::File::options().write(true).open(file).unwrap();
    file.write_all_at(bytes, at as u64).unwrap();
}

fn is_kept(gateway: &Gateway, original: &[u8]) -> bool {
    let kept = files_under(&gateway.dir().join("data/damaged"));
    kept.iter().any(|file| contents(file) == original)
}

fn repair(gateway: &Gateway) -> String {
    transcript(gateway.command().args(["repair", "--data", "data"]))
}

fn logged(gateway: &Gateway) -> String {
    gateway.process().lines().join("\n")
}

fn history(gateway: &Gateway, query: &str) -> u64 {
    let response = http::get(gateway.http(), &format!("/v1/messages.jsonl?{query}"));
    assert_eq!(response.status, 200, "{response:?}");
    response.body.lines().count() as u64
}

/// Killed with 1,000 messages in its journal, each in a write of its own.
fn killed_with_a_backlog() -> Gateway {
    let mut gateway = Gateway::start("");
    leave_session(&gateway, anonymous("away"), "t", 1);
    let mut publisher = gateway.client("");
    (0..1000).for_each(|number| publisher.publish(sure("t", format!("{number:<100}"))));
    gateway.kill();
    gateway
}

/// Keeps the data directory as it is, and gives what puts it back.
fn set_aside(gateway: &Gateway) -> impl Fn() + use<> {
    let copy = |from: &Path, to: &Path| {
        succeed(
            Command::new("cp")
                .args(["-a", "--sparse=always"])
                .args([from, to]),
        );
    };
    let [data, aside] = ["data", "aside"].map(|name| gateway.dir().join(name));
    fs::remove_file(data.join("reserve")).ok();
    copy(&data, &aside);
    move || {
        fs::remove_dir_all(&data).unwrap();
        copy(&aside, &data);
    }
}

fn wait_for_table_files(gateway: &Gateway) {
    // The state is the last to be flushed when the store falls idle.
    let current = gateway.dir().join("data/store/keyspaces/3/current");
    eventually("the store has flushed", || {
        fs::read(&current).unwrap()[0] > 0
    });
}

#[needs(embedded_store)]
#[test]
fn a_write_torn_by_a_power_cut_costs_nothing_and_raises_no_alarm() {
    let mut gateway = killed_with_a_backlog();
    let (journal, put_back) = (gateway.dir().join(JOURNAL), set_aside(&gateway));
    let whole = contents(&journal);
    // The write that was under way looks like the last one. Only some of it reached the disk.
    let trailer = whole[..whole.len() - 4]
        .windows(4)
        .rposition(|it| it == b"FJL\x03");
    let last = &whole[trailer.unwrap() + 4..];
    let hollow = [&last[..60], &[0; 40], &last[100..]].concat();
    let headless = [&[0; 60], &last[60..]].concat();
    for torn in [&last[..70], &hollow, &headless] {
        put_back();
        overwrite(&journal, whole.len(), torn);
        gateway.restart();
        gateway.assert_metric(DAMAGED, &[], 0);
        gateway.client("").publish(sure("t", "1000"));
        gateway.restart();
        let received = resume(&gateway, anonymous("away")).drain();
        assert_eq!(numbers(&received), Vec::from_iter(0..=1000));
        gateway.kill();
    }
}

#[needs(embedded_store)]
#[test]
fn damage_in_a_journal_costs_only_what_it_hits_and_is_counted_and_kept() {
    let mut gateway = killed_with_a_backlog();
    let (journal, put_back) = (gateway.dir().join(JOURNAL), set_aside(&gateway));
    let whole = contents(&journal);
    let payload = whole.windows(4).position(|it| it == b"32  ").unwrap();
    for (at, bytes) in [
        (payload, &b"2"[..]),
        (20 * SECTOR, &[0; SECTOR]),
        // This looks like a torn write, but it was acknowledged.
        (whole.len() - 2 * SECTOR, &[0; 2 * SECTOR]),
    ] {
        put_back();
        overwrite(&journal, at, bytes);
        let original = contents(&journal);
        gateway.restart();
        let received = numbers(&resume(&gateway, anonymous("away")).drain());
        let lost = Vec::from_iter((0..1000).filter(|number| !received.contains(number)));
        assert!((1..=5).contains(&lost.len()), "{lost:?}");
        let count = lost.len() as u64;
        assert_eq!(received.len() as u64, 1000 - count);
        assert_eq!(gateway.drops("store"), count);
        let exactly = format!("offsets {} to {}", lost[0], lost[lost.len() - 1]);
        assert_mentions(&logged(&gateway), &["0.jnl", &exactly]);
        assert!(is_kept(&gateway, &original));

        gateway.restart();
        assert_eq!(gateway.drops("store"), 0);
        assert_eq!(
            [DAMAGED, LOST].map(|it| gateway.metric(it, &[])),
            [1, count]
        );
        gateway.kill();
        assert_mentions(&repair(&gateway), &[&exactly]);
    }
}

#[needs(embedded_store)]
#[test]
fn a_session_gets_all_that_is_readable_around_a_damaged_block() {
    let mut gateway = Gateway::start("");
    leave_session(&gateway, anonymous("away"), "t", 1);
    let mut publisher = gateway.client("");
    (0..300).for_each(|number| publisher.publish(sure("t", format!("{number:<4000}"))));
    wait_for_table_files(&gateway);
    assert!(gateway.terminate().success());
    let table = &files_under(&gateway.dir().join("data/store/keyspaces/1/tables"))[0];
    overwrite(table, 1000 * SECTOR, &[0; SECTOR]);

    gateway.restart();
    let received = numbers(&resume(&gateway, anonymous("away")).drain());
    let lost = 300 - received.len() as u64;
    assert!(received.is_sorted() && (1..=10).contains(&lost), "{lost}");
    assert_eq!(history(&gateway, "topic=t"), 300 - lost);
    assert_eq!(gateway.drops("store"), lost);
    gateway.wait_for_metric(LOST, &[], lost);
    gateway.wait_for_metric(DAMAGED, &[], 1);
    assert_mentions(&logged(&gateway), &["keyspaces/1/tables", "pith repair"]);

    // The journal still has them.
    assert!(gateway.terminate().success());
    repair(&gateway);
    gateway.restart();
    assert_eq!(history(&gateway, "topic=t"), 300);
}

#[test]
fn a_repair_is_refused_beside_a_gateway_and_changes_nothing_that_is_whole() {
    let mut gateway = Gateway::start("");
    let refused = gateway.run("repair --data data");
    assert_mentions(&stderr(&refused), &["in use"]);
    gateway.kill();
    assert_mentions(&repair(&gateway), &["Nothing"]);
    assert!(!gateway.dir().join("data/damaged").exists());
    gateway.write("data/format", "99\n");
    assert!(!gateway.run("repair --data data").status.success());
}

#[test]
fn a_devices_file_with_no_copy_is_saved_entry_by_entry_and_opens_no_node() {
    let mut gateway = Gateway::start("");
    gateway.kill();
    let damaged =
        "[device.1]\nname = \"one\"\n\n[device.2]\nrevo\0\0\0\n\n[device.3]\nname = \"three\"\n";
    gateway.write("data/devices.toml", damaged);
    assert_mentions(&repair(&gateway), &["devices.toml", "[device.2]"]);
    assert!(is_kept(&gateway, damaged.as_bytes()));
    let listed = transcript(gateway.command().words("device list --data data"));
    assert_mentions(&listed, &["one", "revoked", "three"]);
}

const BACKLOG: u64 = 330;
const RETAINED: u64 = 20;

/// Damages each file of a directory in turn, at a place that the seed chooses.
fn damage_every_file(seed: u64, damage: impl Fn(&Path, usize)) {
    let builder = with_users("auth.anonymous = true", &["ada"]);
    succeed(builder.command().words("device add 7 --data data"));
    let mut gateway = builder.start();
    leave_session(&gateway, anonymous("away"), "t", 1);
    let mut publisher = gateway.client("");
    for number in 0..BACKLOG {
        publisher.publish(sure("t", format!("{number:<4000}")));
        if number < RETAINED {
            publisher.publish(sure(&format!("state/{number}"), "apple").retain());
        }
        if number == BACKLOG - 30 {
            wait_for_table_files(&gateway);
        }
    }
    assert_eq!(history(&gateway, "keywords=apple"), RETAINED);
    gateway.kill();
    let (data, put_back) = (gateway.dir().join("data"), set_aside(&gateway));
    let registries = || ["users.toml", "devices.toml"].map(|it| fs::read(data.join(it)).unwrap());
    let (registered, mut random) = (registries(), Rng::with_seed(seed));

    for file in files_under(&data) {
        put_back();
        let name = file.strip_prefix(gateway.dir()).unwrap().to_str().unwrap();
        let length = contents(&file).len();
        if length == 0 {
            continue;
        }
        let at = random.usize(..length);
        println!("damaging {name} at {at}");
        damage(&file, at);
        let (original, mut said) = (contents(&file), String::new());
        if let Err(refusal) = gateway.try_restart() {
            let is_format = name == "data/format" && refusal.contains("format");
            let is_named = refusal.contains(name) || name.contains("/v") || is_format;
            assert!(is_named && refusal.contains("pith repair"), "{refusal}");
            assert_eq!(contents(&file), original, "a refusal changes nothing");
            said = repair(&gateway);
            assert!(is_kept(&gateway, &original), "{said}");
            gateway.restart();
        }

        let lost = BACKLOG + RETAINED - history(&gateway, "");
        gateway.wait_for_metric(LOST, &[], lost);
        assert!(
            lost <= 10 || name.contains("/1/tables/") || name == JOURNAL,
            "{lost}"
        );
        let apples = history(&gateway, "topic=state/%23");
        assert_eq!(history(&gateway, "keywords=apple"), apples);
        let mut client = gateway.connect(&anonymous("away").persistent());
        let has_backlog = client.drain().len() as u64 == BACKLOG + RETAINED - lost - apples;
        let has_retained = gateway.metric("pith_retained_messages", &[]) == RETAINED;
        said += &logged(&gateway);
        if lost > 0 || !has_backlog || !has_retained || registries() != registered {
            assert_mentions(&said, &[name]);
        }
        assert!(has_backlog || said.contains("sessions"), "{said}");
        assert!(has_retained || said.contains("state"), "{said}");
        gateway
            .client("")
            .publish(sure("other", "it still takes messages"));
        gateway.kill();
    }
}

#[needs(embedded_store)]
#[test]
fn a_flipped_bit_in_any_file_is_never_silent() {
    damage_every_file(1, |file, at| {
        overwrite(file, at, &[contents(file)[at] ^ (1 << (at % 8))])
    });
}

#[needs(embedded_store)]
#[test]
fn a_zeroed_sector_in_any_file_is_never_silent() {
    damage_every_file(2, |file, at| {
        let start = at / SECTOR * SECTOR;
        overwrite(
            file,
            start,
            &vec![0; SECTOR.min(contents(file).len() - start)],
        );
    });
}

#[needs(embedded_store)]
#[test]
fn any_file_that_is_cut_short_is_never_silent() {
    damage_every_file(3, |file, at| {
        let file = fs::File::options().write(true).open(file).unwrap();
        file.set_len(at as u64).unwrap();
    });
}
