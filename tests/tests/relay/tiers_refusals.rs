//! What a gateway in the tiers refuses is kept, and no clock turns a new message into a copy.

use crate::support::*;

/// A cluster counts retained messages by its mirror, so there a burst can pass the limit.
#[needs(embedded_store)]
#[test]
fn what_a_limit_refuses_is_kept_across_a_restart() {
    let config = |most| tier("top", &[], "") + &format!("[limits]\nretained_messages = {most}");
    let mut top = Gateway::start(&config(3));
    let leaf = Gateway::start(&tier("leaf", &[top.address("tier")], ""));
    let mut reader = reader_at(top.mqtt(), "t/#");
    wait_for_filters(&leaf, 1, 0);
    let mut writer = leaf.client("writer");
    for number in 0..10 {
        writer.publish(sure(&format!("t/{number}"), "on").retain());
    }
    count(&mut writer, "t/live", 1, 0..1);
    assert_eq!(reader.messages_until("t/live").len(), 3);
    wait_for_set_aside(&top, 7);

    drop(leaf);
    top.write("pith.toml", config(10));
    top.restart();
    top.wait_for_metric("pith_retained_messages", &[], 10);
    let message = reader_at(top.mqtt(), "t/9").message();
    assert_eq!(user_property(&message, "pith-path"), ["leaf/top"]);
    wait_for_set_aside(&top, 0);
}

#[test]
fn what_a_schema_refuses_comes_once_it_is_mended() {
    let set = |most| {
        let fields = format!("[{{ name = 'v', type = 'u8', max = {most} }}]");
        format!("name = 's'\n[[message]]\nid = 1\nname = 'm'\ntopic = 'm'\nfields = {fields}")
    };
    let start = |config: &str, most| {
        let builder = Gateway::builder().file("s.toml", set(most));
        builder.schemas(&["s.toml"]).config(config).start()
    };
    let top = start(&tier("top", &[], ""), 10);
    let leaf = start(&tier("leaf", &[top.address("tier")], ""), 100);
    let mut reader = reader_at(top.mqtt(), "m");
    wait_for_filters(&leaf, 1, 0);
    let reading = |v| sure("m", format!(r#"{{"v":{v}}}"#));
    leaf.client("writer")
        .publish_all(20, [50, 5].into_iter().map(reading));
    assert_eq!(reader.message().json()["v"], 5);
    top.write("s.toml", set(100));
    top.reload().unwrap();
    assert_eq!(reader.message().json()["v"], 50);
}

#[test]
fn what_a_parents_rules_refuse_comes_once_they_are_mended() {
    let config = |topic| {
        let rule = "[[auth.rule]]\nwho = '*'\nallow";
        let rules =
            format!("{rule} = ['subscribe']\ntopic = '#'\n{rule} = ['publish']\ntopic = '{topic}'");
        tier("top", &[], "") + "children = ['leaf']\n" + &rules
    };
    let top = Gateway::builder().config(&config("t/open"));
    add_user_with(top.dir(), "leaf", "secret");
    add_user_with(top.dir(), "clerk", "secret");
    let top = top.start();
    let leaf = Gateway::start(&tier("leaf", &[top.address("tier")], "password = 'secret'"));
    let clerk = anonymous("clerk").login("clerk", "secret");
    let mut reader = top.connect(&clerk).subscribed("t/#", 1);
    wait_for_filters(&leaf, 1, 0);
    let mut writer = leaf.client("writer");
    count(&mut writer, "t/closed", 1, 1..4);
    count(&mut writer, "t/open", 1, 0..1);
    assert_eq!(reader.message().topic, "t/open");
    top.reconfigure(config("t/#"));
    assert_eq!(numbers(&reader.messages(3)), [1, 2, 3]);
}

#[needs(embedded_store)]
#[test]
fn a_source_that_is_restored_and_boots_in_1970_loses_no_new_message() {
    let (top, clock) = (Gateway::start(&tier("top", &[], "")), WallClock::default());
    let config = tier("leaf", &[top.address("tier")], "");
    let mut leaf = Gateway::builder().config(&config).clock(&clock).start();
    let mut reader = reader_at(top.mqtt(), "t");
    wait_for_filters(&leaf, 1, 0);
    assert!(leaf.terminate().success());
    let (data, copy) = (leaf.dir().join("data"), leaf.dir().join("copy"));
    let copied = Command::new("cp").arg("-a").args([&data, &copy]).status();
    assert!(copied.unwrap().success());
    leaf.restart();
    count(&mut leaf.client("writer"), "t", 1, 0..20);
    reader.messages(20);

    leaf.kill();
    fs::remove_dir_all(&data).unwrap();
    fs::rename(copy, data).unwrap();
    clock.set_to_1970();
    leaf.restart();
    count(&mut leaf.client("writer"), "t", 1, 20..25);
    assert_eq!(numbers(&reader.messages(5)), Vec::from_iter(20..25));
}

#[test]
fn expiry_crosses_between_gateways_whose_clocks_differ_and_step() {
    let (top, clock) = (Gateway::start(&tier("top", &[], "")), WallClock::default());
    let line = Line::to(top.address("tier"));
    clock.set_to_1970();
    let config = tier("leaf", &[line.address], "");
    let leaf = Gateway::builder().config(&config).clock(&clock).start();
    let mut reader = reader_at(top.mqtt(), "t");
    wait_for_filters(&leaf, 1, 0);
    line.cut();
    let mut writer = leaf.client("writer");
    for ahead_s in [86_400, -86_400, 0] {
        writer.publish(sure("t", "1").with(Property::MessageExpiry(500)));
        clock.set_ahead(ahead_s);
    }
    line.join(top.address("tier"));
    for message in reader.messages(3) {
        let is_right = |it: &Property| matches!(it, Property::MessageExpiry(400..=500));
        assert!(message.properties.iter().any(is_right), "{message:?}");
    }
}
