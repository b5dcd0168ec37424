//! An imported site decides as the real Mosquitto does, and is never more open.

use crate::support::*;

const USERS: [&str; 3] = ["ada", "bob", "c+d"];
const LEVELS: [&str; 4] = ["x", "y", "ada", "bob"];
/// Lets `root` publish everywhere, and others read the topic that ends each series.
const ROOT: &str = "user root\ntopic #\ntopic $own/#\npattern read end\n";

fn write_passwords(dir: &Path) {
    fs::write(dir.join("passwd"), "").unwrap();
    for name in USERS.into_iter().chain(["root"]) {
        let mut add = Command::new("mosquitto_passwd");
        succeed((add.current_dir(dir)).args(["-b", "passwd", name, &password(name)]));
    }
}

/// Starts Mosquitto with these lines under its listener, and a gateway on their import.
fn both(lines: &str) -> (Mosquitto, Gateway) {
    let conf = format!("allow_anonymous true\nlistener 1883 127.0.0.1\n{lines}");
    let builder = (Gateway::builder().schemas(&[])).file("mosquitto.conf", conf);
    fs::remove_file(builder.dir().join("pith.toml")).unwrap();
    succeed((builder.command()).args(["import", "mosquitto", "mosquitto.conf"]));
    (Mosquitto::start(lines), builder.start())
}

fn site_with(acl: &str, dir: &Path) -> String {
    fs::write(dir.join("acl"), acl).unwrap();
    let dir = dir.display();
    format!("password_file {dir}/passwd\nacl_file {dir}/acl\n")
}

fn topics() -> Vec<String> {
    let firsts = LEVELS.into_iter().chain(["$own"]);
    let under = |first| LEVELS.map(|second| format!("{first}/{second}"));
    let topics = firsts.flat_map(under).chain(LEVELS.map(String::from));
    topics.collect()
}

/// All that each kind of client may do: connect, and read or write each topic.
fn decisions(address: SocketAddr) -> BTreeSet<String> {
    let (mut allowed, mut root) = (
        BTreeSet::new(),
        Client::connect(address, &login("root", "r")),
    );
    let named = USERS.into_iter().zip(["bob", "x", "y"]);
    let logins = named.map(|(user, client)| (user, login(user, client)));
    for (who, connect) in logins.chain([("nobody", anonymous("ada"))]) {
        let mut client = Client::open(address, Version::V5);
        if client.handshake(&connect).is_none_or(|it| it.code != 0) {
            continue;
        }
        allowed.insert(format!("{who} connects"));
        for topic in topics() {
            if client.try_publish(sure(&topic, "")) != NOT_AUTHORIZED {
                allowed.insert(format!("{who} writes {topic}"));
            }
        }
        client.subscribe_with(&[("#", 0), ("$own/#", 0)], &[]);
        for topic in topics().into_iter().chain(["end".into()]) {
            root.publish(sure(&topic, ""));
        }
        let read = client.messages_until("end").into_iter();
        allowed.extend(read.map(|message| format!("{who} reads {}", message.topic)));
    }
    allowed
}

#[track_caller]
fn assert_same_decisions(lines: &str, acl: &str) -> BTreeSet<String> {
    let (mosquitto, gateway) = both(lines);
    let (theirs, ours) = (decisions(mosquitto.address), decisions(gateway.mqtt()));
    let (wider, narrower) = (&ours - &theirs, &theirs - &ours);
    assert!(
        ours == theirs,
        "only in Pith: {wider:?}\nonly in Mosquitto: {narrower:?}\n{lines}\n{acl}"
    );
    ours
}

fn random_acl(random: &mut Rng) -> String {
    // Every client can read `end`, whatever follows.
    let mut acl = "topic read end\n".to_owned();
    for user in USERS {
        acl += &format!("user {user}\ntopic read end\n");
    }
    let anonymous_lines = random.usize(..4);
    let mut lines = Vec::new();
    for place in 0..24 {
        let mut pick = |words: &[&'static str]| words[random.usize(..words.len())];
        let kind = pick(&["topic", "topic", "pattern", "pattern", "user"]);
        if kind == "user" || place == anonymous_lines {
            lines.push(format!("user {}", pick(&USERS)));
            continue;
        }
        let access = pick(&["", "read ", "write ", "readwrite ", "deny "]);
        let first = pick(&["x", "y", "ada", "+", "+", "%u", "%c", "$own"]);
        let rest = pick(&["/x", "/bob", "/+", "/#", "/%u", "/%c", ""]);
        // These two would take in `end`.
        let is_total = first == "+" && ["", "/#"].contains(&rest);
        let rest = if is_total { "/+/#" } else { rest };
        lines.push(format!("{kind} {access}{first}{rest}"));
    }
    format!("{}\n{ROOT}", lines.join("\n")).replacen("user ", &format!("{acl}user "), 1)
}

#[test]
fn random_acl_files_give_the_same_decisions() {
    let (dir, mut random) = (TempDir::new().unwrap(), Rng::with_seed(12));
    write_passwords(dir.path());
    let mut outcomes = BTreeSet::new();
    for round in 0..16 {
        let acl = random_acl(&mut random);
        let mut lines = site_with(&acl, dir.path());
        if round % 4 == 3 {
            lines += "use_username_as_clientid true\n";
        }
        outcomes.insert(assert_same_decisions(&lines, &acl));
    }
    assert_eq!(outcomes.len(), 16, "each file decides in its own way");
}

#[test]
fn a_users_own_allow_comes_before_a_pattern_that_denies() {
    let dir = TempDir::new().unwrap();
    write_passwords(dir.path());
    let acl = format!(
        "pattern deny x/+\npattern readwrite #\nuser ada\ntopic read x/y\n\
         user c+d\ntopic read end\n{ROOT}"
    );
    let allowed = assert_same_decisions(&site_with(&acl, dir.path()), &acl);
    assert!(allowed.contains("ada reads x/y"));
    assert!(!allowed.contains("ada writes x/y") && !allowed.contains("bob reads x/y"));
}

#[test]
fn a_client_id_proves_nothing_where_mosquitto_took_the_user_name_for_it() {
    let dir = TempDir::new().unwrap();
    write_passwords(dir.path());
    let acl = format!("pattern readwrite %c/#\nuser c+d\ntopic read end\n{ROOT}");
    let lines = site_with(&acl, dir.path()) + "use_username_as_clientid true\n";
    let allowed = assert_same_decisions(&lines, &acl);
    assert!(allowed.contains("ada reads ada/x") && !allowed.contains("ada reads bob/x"));
    assert!(!allowed.contains("nobody connects"));
}

#[test]
fn the_limits_on_payloads_and_connections_hold_at_the_same_numbers() {
    let (mosquitto, gateway) = both("message_size_limit 10\nmax_connections 2\n");
    for address in [mosquitto.address, gateway.mqtt()] {
        let [mut reader, mut writer] =
            ["r", "w"].map(|id| Client::connect(address, &anonymous(id)));
        let third = Client::open(address, Version::V5).handshake(&anonymous("c"));
        assert!(third.is_none_or(|answer| answer.code != 0));
        reader.subscribe("t", 0);
        writer.publish(sure("t", [0; 10]));
        assert_eq!(reader.message().payload.len(), 10);
        writer.send(sure("t", [0; 11]).id(9));
        let answer = writer.try_recv();
        assert!(!matches!(answer, Some(Packet::PubAck(ack)) if ack.code < 0x80));
        assert_eq!(reader.drain(), []);
    }
}

#[test]
fn listeners_with_settings_of_their_own_each_let_in_whom_they_did() {
    let dir = TempDir::new().unwrap();
    write_passwords(dir.path());
    let at = dir.path().display();
    let for_users = format!(
        "topic y/#\npattern read x/#\nuser ada\ntopic ada/#\n{ROOT}user c+d\ntopic read end"
    );
    let closed = site_with(&for_users, dir.path());
    fs::write(
        dir.path().join("local"),
        "topic x/#\npattern read y/#\nuser ada\ntopic #",
    )
    .unwrap();
    let lets_in = |address, connect: &Connect| {
        let answer = Client::open(address, Version::V5).handshake(connect);
        answer.is_some_and(|answer| answer.code == 0)
    };
    let guest_writes = |address| {
        let mut guest = Client::connect(address, &anonymous("guest"));
        LEVELS.map(|level| guest.try_publish(sure(&format!("{level}/x"), "")) != NOT_AUTHORIZED)
    };
    for open in [
        String::new(),
        format!("acl_file {at}/local"),
        format!("password_file {at}/passwd\nacl_file {at}/acl"),
    ] {
        let theirs_closed = free_address();
        let second = format!("listener {} 127.0.0.1\n{closed}", theirs_closed.port());
        let mosquitto = Mosquitto::start_per_listener(&format!("{open}\n{second}"));
        let ours_open = free_address();
        let conf = format!(
            "per_listener_settings true\nlistener {} 127.0.0.1\nallow_anonymous true\n{open}\n{second}",
            ours_open.port()
        );
        let builder = (Gateway::builder().schemas(&[])).file("mosquitto.conf", conf);
        fs::remove_file(builder.dir().join("pith.toml")).unwrap();
        succeed((builder.command()).args(["import", "mosquitto", "mosquitto.conf"]));
        let gateway = builder.start();

        let allowed = decisions(gateway.mqtt());
        assert_eq!(allowed, decisions(theirs_closed), "{open}");
        assert!(allowed.contains("ada writes ada/x") && !allowed.contains("nobody connects"));
        for connect in [anonymous("a"), login("ada", "b"), login("stranger", "c")] {
            let theirs = lets_in(mosquitto.address, &connect);
            assert_eq!(lets_in(ours_open, &connect), theirs, "{open}");
        }
        assert_eq!(guest_writes(ours_open), guest_writes(mosquitto.address));

        let mut guest = Client::connect(ours_open, &anonymous("stays"));
        gateway.reload().unwrap();
        guest.ping();
    }
}
