//! How devices get into the registry: by themselves, or by `pith device`.

use pith_tests::backends::*;

use super::{BARE, heard_by_things_stack, reject};
use crate::support::*;

fn uplink_of(name: &str, eui: Option<&str>) -> Value {
    let mut event = ThingsStack::uplink(fastrand::u32(..), &FIX);
    event["end_device_ids"] = json!({"device_id": name, "dev_eui": eui});
    event
}

fn listed(gateway: &Gateway) -> Vec<Vec<String>> {
    let lines = gateway.must("device list --data data");
    let cells = |line: &str| line.split('\t').map(String::from).collect();
    lines.lines().map(cells).collect()
}

#[test]
fn a_new_device_gets_its_name_only_if_that_means_nothing_yet() {
    let stack = ThingsStack::start();
    let rules = "[[auth.rule]]\nwho = 'app'\nallow = ['subscribe']\ntopic = '#'\n\
        [[auth.rule]]\nwho = ['boss', 'muted-not-yet']\nallow = ['publish']\ntopic = '#'\n";
    let builder = tracker_gateway(&(stack.config(BARE) + rules));
    let mut gateway = builder.users(&["app", "ada"]).start();
    register(&gateway, "add 7 --name pump --no-key");
    // An edit that the operator has not finished must not be loaded, nor stand in the way.
    let config = fs::read(gateway.dir().join("pith.toml")).unwrap();
    gateway.write("pith.toml", "[[half");
    let mut reader = user(&gateway, "app").subscribed("trackers/#", 1);
    let mut name = |name: &str, eui: Option<&str>| {
        ThingsStack::post(&gateway, &uplink_of(name, eui));
        reader.message().topic.split('/').nth(1).unwrap().to_owned()
    };
    assert_eq!(name("cow-12", Some(DEV_EUI)), "cow-12");
    assert_eq!(name("renamed", Some(&DEV_EUI.to_lowercase())), "cow-12");
    assert_eq!(name("no-eui", None), "no-eui");
    assert_eq!(name("ada", Some("0000000000000000")), "ada@farm");
    let euis = ["A1", "A2", "A3", "A4", "A5", "A6"].map(|end| format!("70B3D57ED00000{end}"));
    let taken = ["cow-12", "ada", "pump", "boss", "123", "70b3d57ed00000ff"];
    for (taken, eui) in taken.into_iter().zip(&euis) {
        assert_eq!(name(taken, Some(eui)), *eui);
    }
    gateway.write("pith.toml", config);
    let before = listed(&gateway);
    assert_eq!(before.len(), 10);
    gateway.restart();
    ThingsStack::post(&gateway, &uplink_of("cow-12", Some(DEV_EUI)));
    assert_eq!(listed(&gateway), before);
    assert!(
        !gateway
            .process()
            .lines()
            .concat()
            .contains("entries have changed")
    );
}

#[test]
fn a_fleet_registers_at_once_up_to_the_limit() {
    let stack = ThingsStack::start();
    let gateway = tracker_gateway(&stack.config(&format!("{BARE}\nmax_devices = 50"))).start();
    let mut reader = subscriber(&gateway, "trackers/#");
    thread::scope(|scope| {
        for number in 1..=60 {
            let event = uplink_of(&format!("cow-{number}"), Some(&format!("{number:016x}")));
            let gateway = &gateway;
            scope.spawn(move || ThingsStack::post(gateway, &event));
        }
    });
    assert_eq!(BTreeSet::from_iter(topics(&reader.drain())).len(), 50);
    assert_eq!((listed(&gateway).len(), gateway.rejects("auth")), (50, 10));
}

#[test]
fn a_device_that_was_added_has_its_own_set_and_its_command_waits_until_it_is_heard() {
    let stack = ThingsStack::start();
    let gateway = tracker_gateway(&stack.config("")).start();
    let add = format!(
        "add --id {} --set tracker --name daisy",
        DEV_EUI.to_lowercase()
    );
    assert_eq!(register(&gateway, &add), "");
    assert_fails(
        &mut gateway.pith(&format!("device {add}2 --data data")),
        1,
        "has that id",
    );
    assert_eq!(
        listed(&gateway)[0][1..],
        ["clear", "daisy", &DEV_EUI.to_lowercase(), "tracker"]
    );
    let mut app = subscriber(&gateway, "trackers/+/fix");
    app.publish(sure("trackers/daisy/interval", r#"{"minutes":15}"#));
    ThingsStack::post(&gateway, &ThingsStack::uplink(1, &FIX));
    assert_eq!(app.message().topic, "trackers/daisy/fix");
    assert_eq!(stack.take()["frm_payload"], "AA8=");
}

#[test]
fn nobody_else_speaks_for_a_device_and_a_revoked_one_is_refused() {
    let (_stack, gateway, mut app) = heard_by_things_stack();
    let mut reports = subscriber(&gateway, "$SYS/pith/rejects");
    let node: u16 = listed(&gateway)[0][0].parse().unwrap();
    assert_eq!(app.try_publish(sure("trackers/cow-12/fix", FIX_JSON)), 0x87);
    reject(&mut reports, "auth");
    let forged = Frame::publish(node, 1, 30, 0, "", &FIX).to_bytes();
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.send_to(&forged, gateway.compact()).unwrap();
    reject(&mut reports, "auth");
    register(&gateway, &format!("revoke {node}"));
    ThingsStack::post(&gateway, &ThingsStack::uplink(2, &FIX));
    assert!(reject(&mut reports, "auth").contains("revoked"));
    confirm_interval(&mut app, "cow-12", 15);
    assert_eq!(outcome(&mut app), "15 failed");
}

#[test]
fn import_takes_ids_and_names_that_are_imeis() {
    let gateway = tracker_gateway("").start();
    let import = |table: &str| {
        gateway.write("fleet.csv", table);
        gateway.pith("device import fleet.csv --data data")
    };
    succeed(&mut import("node,name,id\n1,350000110000011,A-17\n"));
    assert_fails(
        &mut import("node,name\n2,65535\n"),
        1,
        "could be taken for a node",
    );
    assert_fails(&mut import("id,name\n3.00234E+14,a\n"), 1, "not a DevEUI");
    let twice = format!("DevEUI\n{DEV_EUI}\n{}\n", DEV_EUI.to_lowercase());
    assert_fails(&mut import(&twice), 1, "listed twice");
    let table = format!("id,name,set\n70-B3-D5-7E-D0-00-1A-2B,daisy,tracker\n{IMEI},,\n");
    let exported = succeed(&mut import(&table));
    let before = listed(&gateway);
    assert_eq!(before[0], ["1", "sealed", "350000110000011"]);
    let mut by_id: Vec<_> = before[1..]
        .iter()
        .map(|cells| cells[1..].join(" "))
        .collect();
    by_id.sort();
    assert_eq!(
        by_id,
        [
            format!("clear {IMEI} {IMEI} "),
            format!("clear daisy {DEV_EUI} tracker")
        ]
    );
    for again in [table, exported] {
        succeed(&mut import(&again));
        assert_eq!(listed(&gateway), before);
    }
}
