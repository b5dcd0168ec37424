//! `direction`: who may publish the shipped sets' readings and commands.

use crate::support::*;

const LITRES: &str = r#"{"litres":1}"#;

fn with_shipped_sets(builder: GatewayBuilder) -> Gateway {
    let gateway = builder.schemas(&[shipped_sets().to_str().unwrap()]).start();
    gateway.must("device add 1 --data data");
    gateway
}

#[test]
fn nothing_lets_a_user_publish_the_reading_of_a_device_that_has_a_key() {
    let named = "auth.rule = [{ who = 'bob', allow = ['publish'], topic = '#' }]";
    for config in ["", named] {
        let gateway = with_shipped_sets(with_users(config, &["bob"]));
        let mut bob = user(&gateway, "bob");
        let mut device = device_of(&gateway, Transport::Tcp, 2, "bob");
        for envelope in [
            "",
            "$deadline/9/",
            "$confirm/t/9/",
            "$announce/9/9/",
            "$body/1/",
        ] {
            let topic = format!("{envelope}meters/1");
            let publish = sure(&topic, LITRES).with(Property::user("pith-via", "elsewhere"));
            assert_eq!(bob.try_publish(publish), NOT_AUTHORIZED, "{topic}");
            let code = device.try_publish(METER, 1, &topic, &[0, 1]);
            assert_eq!(code, NOT_AUTHORIZED, "{topic}");
        }
        assert_eq!(
            bob.try_publish(sure("meters/1", "").retain()),
            NOT_AUTHORIZED
        );
        let connect = login("bob", "").will(sure("meters/1", LITRES));
        assert_eq!(connack_code(gateway.mqtt(), &connect), NOT_AUTHORIZED);
        gateway.assert_metric("pith_messages_published_total", &[], 0);
    }
}

#[test]
fn a_user_relays_for_other_nodes_only_as_a_bridge_or_by_a_rule_that_names_it() {
    let gateway = with_shipped_sets(with_users("", &["bob"]));
    let mut bob = user(&gateway, "bob");
    assert_eq!(bob.try_publish(sure("meters/2", LITRES)), NOT_AUTHORIZED);
    bob.publish(sure("meters/2", LITRES).with(Property::user("pith-via", "elsewhere")));
    for (who, is_allowed) in [("*", false), ("bob", true)] {
        let rule = format!("auth.rule = [{{ who = '{who}', allow = ['publish'], topic = '#' }}]");
        gateway.reconfigure(rule);
        assert_eq!(bob.try_publish(sure("meters/2", LITRES)) < 0x80, is_allowed);
    }
}

#[test]
fn on_an_open_gateway_a_client_may_be_any_device_that_has_no_key() {
    let gateway = with_shipped_sets(Gateway::builder());
    let mut client = gateway.client("");
    client.publish(sure("meters/2", LITRES));
    client.publish(sure("rooms/1/thermostat", HEAT_JSON));
    for payload in [LITRES, ""] {
        let code = client.try_publish(sure("meters/1", payload).retain());
        assert_eq!(code, NOT_AUTHORIZED);
    }

    let mut device = Device::open(Transport::Udp, gateway.compact(), 2);
    device.publish(METER, 1, "", &[0, 1]);
    assert_eq!(
        device.try_publish(METER, 1, "meters/3", &[0, 1]),
        NOT_AUTHORIZED
    );
    for topic in ["", "rooms/3/thermostat", "elsewhere"] {
        let code = device.try_publish(THERMOSTAT, 1, topic, HEAT);
        assert_eq!(code, NOT_AUTHORIZED, "{topic}");
    }
}

#[test]
fn a_bound_user_leaves_its_reading_as_a_will_which_an_administrator_can_clear() {
    let gateway = with_shipped_sets(with_users("", &["ada --admin", "sensor --node 7"]));
    let mut ada = user(&gateway, "ada").subscribed("meters/+", 1);
    let will = sure("meters/7", LITRES).retain();
    gateway.connect(&login("sensor", "").will(will)).vanish();
    assert_eq!(ada.message().json()["litres"], 1);
    assert_eq!(
        ada.try_publish(sure("meters/7", LITRES).retain()),
        NOT_AUTHORIZED
    );
    ada.publish(sure("meters/7", "").retain());
    assert_eq!(ada.message().text(), "");
}

#[test]
fn every_shipped_message_and_what_init_and_infer_write_has_a_direction() {
    let dir = tempfile::tempdir().unwrap();
    succeed(pith().current_dir(&dir).arg("init"));
    fs::write(dir.path().join("tank.csv"), "level\n3\n4\n").unwrap();
    let infer = ["schema", "infer", "tank.csv"];
    let inferred = pith().current_dir(&dir).args(infer).output().unwrap();
    fs::write(dir.path().join("tank.toml"), inferred.stdout).unwrap();
    let written = ["schemas", "tank.toml"].map(|name| dir.path().join(name));
    for path in written.into_iter().chain([shipped_sets()]) {
        let catalog = pith_compiler::load(&[path]).unwrap();
        assert!(catalog.messages().len() > 0);
        assert!(catalog.messages().all(|it| it.direction.is_some()));
    }
}

#[test]
fn the_tests_sets_are_the_shipped_ones_without_direction() {
    let [shipped, two_way] = [shipped_sets(), schema_sets()].map(|path| {
        let catalog = pith_compiler::load(&[path]).unwrap();
        Vec::from_iter(catalog.messages().map(|it| it.without_direction()))
    });
    assert_eq!(shipped, two_way);
}
