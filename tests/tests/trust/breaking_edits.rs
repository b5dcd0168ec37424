//! Edits of the message sets that would change what a message in use means.

use crate::support::*;

const SET: &str = "name = 'plant'
[[message]]
id = 1
name = 'room'
topic = 'rooms/{node}'
fields = [
  { name = 'light', type = 'u32', scale = 0.1, unit = 'lx' },
  { name = 'co2', type = 'u32' },
  { name = 'mode', type = 'enum', values = { off = 0, on = 1 } },
  { name = 'faults', type = 'u8', flags = { low = 1, hot = 2 } },
]
[[message]]
id = 2
name = 'spare'
fields = [{ name = 'a', type = 'u16' }]
";
const BYTES: &[u8] = &[120, 15, 1, 2];
const MEANING: &str = r#"{"light":12,"co2":15,"mode":"on","faults":2}"#;
const RESCALE: (&str, &str) = ("scale = 0.1", "scale = 10");

fn edited(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(SET.into(), |text, (from, to)| {
        assert!(text.contains(from), "{from}");
        text.replace(from, to)
    })
}

fn plant(config: &str) -> GatewayBuilder {
    let builder = Gateway::builder().config(config).file("plant.toml", SET);
    builder.schemas(&["plant.toml"])
}

/// What a subscriber gets for the bytes that deployed devices send.
fn meaning(gateway: &Gateway) -> String {
    let mut client = gateway.client("").subscribed("rooms/+", 0);
    Device::open(Transport::Tcp, gateway.compact(), 7).publish(1, 0, "", BYTES);
    client.message().text().into()
}

fn reload(gateway: &Gateway, set: &str) -> Result<(), String> {
    gateway.write("plant.toml", set);
    gateway.reload().map_err(|line| line.to_string())
}

fn accept(gateway: &Gateway) {
    gateway.must("reload --data data --accept-breaking");
}

#[test]
fn each_kind_of_edit_is_refused_at_a_reload_and_a_start_with_its_field_and_remedy() {
    // Nothing of the reading is logged, so only the record of its use can refuse the edit.
    let mut gateway = plant("history.readings = false").start();
    assert_eq!(meaning(&gateway), MEANING);
    let swap = [("'light'", "'x'"), ("'co2'", "'light'"), ("'x'", "'co2'")];
    let cases: [(&[(&str, &str)], &str); 12] = [
        (&swap, "room.light: its place"),
        (&[RESCALE], "room.light: `scale`"),
        (&[("'lx'", "'klx'")], "room.light: `unit`"),
        (&[("'u32' }", "'i32' }")], "room.co2: `type`"),
        (
            &[("'u32' }", "'u32', optional = true }")],
            "room.co2: `optional`",
        ),
        (&[("'u32' }", "'u32', count = 2 }")], "room.co2: its shape"),
        (
            &[("  { name = 'co2', type = 'u32' },", "")],
            "room.co2: was removed",
        ),
        (
            &[("},\n]", "}, { name = 'z', type = 'u8' }]")],
            "room.z: was added",
        ),
        (
            &[("off = 0, on = 1", "off = 1, on = 0")],
            "room.mode: the number of",
        ),
        (
            &[("low = 1, hot = 2", "low = 2, hot = 1")],
            "room.faults: the mask of",
        ),
        (&[("id = 1", "id = 3")], "room: `id`"),
        (
            &[("'room'", "'hall'"), ("'co2'", "'noise'")],
            "room: its id 1 now belongs to hall",
        ),
    ];
    for (edits, cause) in cases {
        let error = reload(&gateway, &edited(edits)).unwrap_err();
        assert_mentions(&error, &[cause, "--accept-breaking"]);
        assert_eq!(meaning(&gateway), MEANING);
    }
    gateway.write("plant.toml", edited(&[RESCALE]));
    for _ in 0..2 {
        let error = gateway.try_restart().unwrap_err();
        assert_mentions(&error, &["room.light", "--accept-breaking"]);
    }
    gateway.write("plant.toml", SET);
    gateway.restart();
    assert_eq!(meaning(&gateway), MEANING);
}

#[test]
fn growth_and_any_edit_of_an_unused_message_pass() {
    let mut gateway = plant("").start();
    assert_eq!(meaning(&gateway), MEANING);
    let edits = [
        ("'u16'", "'f32'"),
        ("on = 1", "on = 1, auto = 2"),
        ("'u32' }", "'u64', max = 5000 }"),
        ("'co2'", "'carbon'"),
        (
            "name = 'room'",
            "name = 'room'\ndirection = 'up'\ndescription = 'A room'",
        ),
        ("},\n]", "}, { name = 'z', type = 'u8', since = 2 }]"),
    ];
    for count in 1..=edits.len() {
        reload(&gateway, &edited(&edits[..count])).unwrap();
        assert_mentions(&meaning(&gateway), &[r#""light":12,"#]);
    }
    gateway.restart();
    reload(&gateway, SET).unwrap();
}

#[test]
fn a_breaking_edit_in_two_harmless_steps_is_refused() {
    let mut gateway = plant("").start();
    meaning(&gateway);
    reload(&gateway, &edited(&[(", unit = 'lx'", "")])).unwrap();
    meaning(&gateway);
    let error = reload(&gateway, &edited(&[("'lx'", "'klx'")])).unwrap_err();
    assert_mentions(&error, &["room.light: `unit`"]);

    let (_, spare) = SET.split_at(SET.rfind("[[message]]").unwrap());
    let without_room = format!("name = 'plant'\n{spare}");
    reload(&gateway, &without_room).unwrap();
    gateway.restart();
    let error = reload(&gateway, &without_room.replace("id = 2", "id = 1")).unwrap_err();
    assert_mentions(&error, &["its id 1 now belongs to spare"]);
}

#[test]
fn accept_breaking_takes_an_edit_once_and_the_new_form_is_guarded_in_turn() {
    let mut gateway = plant("").start();
    meaning(&gateway);
    for (new, light) in [(&*edited(&[RESCALE]), ":1200,"), (SET, ":12,")].repeat(2) {
        reload(&gateway, new).unwrap_err();
        accept(&gateway);
        // Or the next reload would take this one's line in the log for its own.
        eventually("the log has the outcome", || {
            let mut messages = gateway
                .log()
                .into_iter()
                .map(|line| line["message"].clone());
            messages.rfind(|it| it == "reloaded" || it == "reload failed")
                == Some("reloaded".into())
        });
        gateway.reload().unwrap();
        assert_mentions(&meaning(&gateway), &[light]);
    }
    gateway.reload().unwrap();
    gateway.write("plant.toml", edited(&[RESCALE]));
    assert!(gateway.terminate().success());

    let data = gateway.dir().join("data");
    let builder = plant("").file("plant.toml", edited(&[RESCALE]));
    succeed(Command::new("mv").arg(data).arg(builder.dir()));
    let gateway = builder.args(&["--accept-breaking"]).start();
    assert_mentions(&meaning(&gateway), &[":1200,"]);
    // The flag was for the start, and does not open later reloads.
    reload(&gateway, SET).unwrap_err();
}

#[test]
fn a_cluster_refuses_it_at_any_gateway_and_keeps_its_sets() {
    let nats = Nats::start(1);
    let [one, other] = [(); 2].map(|()| plant("").cluster(&nats).start());
    meaning(&one);
    let breaking = edited(&[RESCALE]);
    for gateway in [&one, &other] {
        assert_mentions(&reload(gateway, &breaking).unwrap_err(), &["room.light"]);
    }
    let newcomer = || plant("").cluster(&nats).file("plant.toml", &breaking);
    assert_mentions(&newcomer().refusal(), &["room.light"]);
    assert_eq!(meaning(&other), MEANING);

    accept(&other);
    assert_mentions(&meaning(&one), &[":1200,"]);
    // Gateways with the new files and with the replaced ones both join without the flag.
    for builder in [newcomer(), plant("").cluster(&nats)] {
        assert_mentions(&meaning(&builder.start()), &[":1200,"]);
    }
    reload(&other, SET).unwrap_err();
    reload(&other, &breaking.replace("'u16'", "'f32'")).unwrap();
}

#[needs(embedded_store)]
#[test]
fn a_migration_cannot_bring_it_into_a_cluster() {
    let (nats, mut gateway) = (Nats::start(1), plant("").start());
    meaning(&gateway);
    assert!(gateway.terminate().success());
    let migrate = format!(
        "migrate --data data --schemas plant.toml --cluster {}",
        nats.url()
    );
    gateway.write("plant.toml", edited(&[RESCALE]));
    let refused = gateway.run(&migrate);
    assert_mentions(&stderr(&refused), &["room.light"]);
    gateway.write("plant.toml", SET);
    gateway.must(&migrate);
    let builder = plant("")
        .cluster(&nats)
        .file("plant.toml", edited(&[RESCALE]));
    assert_mentions(&builder.refusal(), &["room.light"]);
}

/// The fixture has no record of use. Its log holds `thermostat`, and no `room_climate`.
#[needs(embedded_store)]
#[test]
fn in_a_directory_from_an_earlier_release_the_stored_messages_show_what_is_in_use() {
    let building = fs::read_to_string(schema_sets().join("building.toml")).unwrap();
    let start = |config: &str, from: &str, to: &str| {
        assert!(building.contains(from));
        let builder = Gateway::builder().file("set.toml", building.replace(from, to));
        let builder = builder.unpack("format-1/data.tar.gz");
        let config = format!("store.max_age_s = 30000000000\n{config}");
        builder.config(&config).schemas(&["set.toml"]).try_start()
    };
    let used = ("scale = 0.1, unit = \"°C\"", "scale = 0.5, unit = \"°C\"");
    let unused = ("\"ppm\"", "\"ppb\"");
    assert_mentions(
        &start("", used.0, used.1).err().unwrap(),
        &["thermostat.target"],
    );
    let gateway = start("", unused.0, unused.1).unwrap();
    gateway.write("set.toml", building.replace(used.0, used.1));
    assert_mentions(
        &gateway.reload().unwrap_err().to_string(),
        &["thermostat.target"],
    );

    // Without history, an empty log proves nothing.
    let error = start("history.readings = false", unused.0, unused.1)
        .err()
        .unwrap();
    assert_mentions(&error, &["room_climate.co2"]);
}
