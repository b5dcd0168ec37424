//! `pith device`, and devices' names in topics.

use std::os::unix::fs::PermissionsExt;

use pith_tests::prelude::*;

const BY_NAME: &str = r#"
name = "site"
[[message]]
id = 1
name = "level"
topic = "tanks/{name}/level"
fields = [{ name = "litres", type = "u32" }]
"#;

fn gateway() -> Gateway {
    Gateway::builder().only_set("site.toml", BY_NAME).start()
}

fn device(gateway: &Gateway, line: &str) -> Result<String, String> {
    verdict(gateway.run(&format!("device --data data {line}")))
}

fn report(gateway: &Gateway, node: &str) -> Result<String, String> {
    let mut command = gateway.pith("pub --schemas site.toml --message level --qos 1");
    command.args(["--to", &udp(gateway), "--node", node]);
    verdict(command.args(["--json", r#"{"litres":5}"#]).fed(""))
}

#[test]
fn a_name_stands_in_topics_and_an_unnamed_device_keeps_its_number() {
    let gateway = gateway();
    let mut reader = gateway.client("reader");
    reader.subscribe("$as/full/tanks/+/level", 1);
    succeed(
        gateway
            .pith("device add 7 --data data --no-key --name")
            .arg("北 tank"),
    );
    report(&gateway, "7").unwrap();
    report(&gateway, "8").unwrap();
    reader.publish(Publish::new("tanks/北 tank/level", r#"{"litres":6}"#));
    let heard = [(); 3]
        .map(|()| reader.message())
        .map(|message| (message.json()["node"].as_u64(), message.topic));
    let expected = [(7, "北 tank"), (8, "8"), (7, "北 tank")];
    assert_eq!(
        heard,
        expected.map(|(node, name)| (Some(node), format!("$as/full/tanks/{name}/level")))
    );
    assert_eq!(reader.try_publish(sure("tanks/anyone/level", "full")), 0x99);
}

#[test]
fn a_device_subscribes_to_its_own_name_without_knowing_it() {
    let gateway = gateway();
    device(&gateway, "add 7 --name north --no-key").unwrap();
    let mut writer = gateway.client("writer");
    writer.publish(sure("tanks/east/level", r#"{"litres":1}"#).retain());
    writer.publish(sure("tanks/north/level", r#"{"litres":2}"#).retain());
    let mut sub = gateway.pith("sub --schemas site.toml --node 7 --count 1 tanks/{name}/level");
    assert!(succeed(sub.args(["--to", &udp(&gateway)])).ends_with("/level {\"litres\":2}\n"));
}

#[test]
fn a_node_with_a_key_or_a_revoked_one_is_refused_in_the_clear() {
    let gateway = gateway();
    let key = device(&gateway, "add 7").unwrap();
    assert_eq!(hex::decode(key.trim()).unwrap().len(), 16);
    assert!(report(&gateway, "7").is_err());
    assert!(
        device(&gateway, "add 7")
            .unwrap_err()
            .contains("pith device rotate 7")
    );
    assert_ne!(device(&gateway, "rotate 7").unwrap(), key);
    device(&gateway, "revoke 7").unwrap();
    assert_eq!(device(&gateway, "list").unwrap(), "7\trevoked\t\n");
    assert!(report(&gateway, "7").is_err());
    device(&gateway, "remove 7").unwrap();
    report(&gateway, "7").unwrap();
}

#[test]
fn a_fleet_is_imported_as_saved_and_keeps_its_keys_the_second_time() {
    let gateway = gateway();
    gateway.write(
        "fleet.csv",
        "\u{feff}Our tanks\r\n\r\nNode;Site;NAME\r\n1;a;north\r\n\r\n2,0;b;=SUM(A1)\r\n3e2;c;\r\n",
    );
    device(&gateway, "import fleet.csv --out keys.csv").unwrap();
    let path = gateway.dir().join("keys.csv");
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let keys = fs::read_to_string(path).unwrap();
    let rows: Vec<_> = keys
        .lines()
        .map(|line| line.rsplit_once(',').unwrap())
        .collect();
    assert_eq!(
        rows.iter().map(|row| row.0).collect::<Vec<_>>(),
        ["node,name", "1,north", "2,'=SUM(A1)", "300,"]
    );
    assert!(rows[1].1.len() == 32 && rows[1].1 != rows[2].1);
    for again in ["fleet.csv", "keys.csv"] {
        assert_eq!(device(&gateway, &format!("import {again}")).unwrap(), keys);
    }
    assert_eq!(
        device(&gateway, "list").unwrap(),
        "1\tsealed\tnorth\n2\tsealed\t=SUM(A1)\n300\tsealed\t\n"
    );
}

#[test]
fn a_fleet_with_wrong_rows_registers_nothing_and_names_them_all() {
    let gateway = gateway();
    gateway.write(
        "fleet.csv",
        "node,name\n1,good\n70000,big\n3,a/b\n1,again\n",
    );
    let said = device(&gateway, "import fleet.csv").unwrap_err();
    assert_mentions(
        &said,
        &[
            "line 3, column node",
            "line 4, column name",
            "line 5, column node",
        ],
    );
    assert_eq!(device(&gateway, "list").unwrap(), "");
}
