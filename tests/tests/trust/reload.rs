//! SIGHUP, and stored messages whose schema has changed.

use crate::support::*;

const BROKEN_SCHEMA: u8 = 0x99;
const TANK: u16 = 9;
const LEVEL: &str = r#"{ name = "level", type = "u16", max = 100 }"#;
/// Another field comes first, and `level` has another scale.
const REVISED: &str =
    r#"{ name = "pump", type = "u8" }, { name = "level", type = "u16", scale = 0.5 }"#;

fn set(fields: &str) -> String {
    format!(
        "name = 'plant'\n[[message]]\nid = {TANK}\nname = 'tank'\ntopic = 'tanks/{{node}}'\n\
         fields = [{fields}]\n"
    )
}

fn plant() -> Gateway {
    let builder = Gateway::builder().file("plant.toml", set(LEVEL));
    builder.schemas(&["plant.toml"]).start()
}

#[test]
fn a_new_schema_applies_to_clients_and_filters_that_are_there() {
    let gateway = plant();
    let mut client = subscriber(&gateway, "$where/level > 50/tanks/+");
    let mut device = gateway.device(Transport::Tcp, 1);
    assert_eq!(device.try_publish(TANK, 1, "", &[1, 120]), BROKEN_SCHEMA);

    gateway.write("plant.toml", set(REVISED));
    gateway.reload().unwrap();
    device.publish(TANK, 1, "", &[99, 80]);
    device.publish(TANK, 1, "", &[1, 120]);
    assert_eq!(texts(&client.drain()), [r#"{"pump":1,"level":60}"#]);
    device.ping();
    gateway.assert_metric("pith_reloads_total", &[("result", "ok")], 1);
}

#[test]
fn stored_messages_stay_readable_after_their_schema_changes_or_goes() {
    let changes = [
        set(REVISED),
        set(LEVEL).replace("level", "depth"),
        set(LEVEL).replace("tank", "silo").replace('9', "8"),
    ];
    for (change, restarts) in changes.iter().flat_map(|it| [(it, false), (it, true)]) {
        let builder = Gateway::builder().file("plant.toml", set(LEVEL));
        let builder = builder.schemas(&["plant.toml"]);
        let mut gateway = builder.args(&["--accept-breaking"]).start();
        let filter = "$where/level > 50/tanks/+";
        leave_session(&gateway, anonymous("away"), filter, 1);
        let mut publisher = gateway.client("");
        publisher.publish(sure("tanks/1", r#"{"level":60}"#).retain());
        publisher.publish(sure("tanks/2", r#"{"level":40}"#).retain());
        gateway.write("plant.toml", change);
        if restarts {
            gateway.restart();
        } else {
            let reload = ["reload", "--data", "data", "--accept-breaking"];
            succeed(gateway.command().args(reload));
        }

        let mut client = resume(&gateway, anonymous("away"));
        assert_eq!(texts(&client.drain()), [r#"{"level":60}"#], "{change}");
        client.subscribe("$where/level > 50/#", 1);
        assert_eq!(texts(&client.drain()), [r#"{"level":60}"#], "{change}");
        client.subscribe("$as/full/tanks/2", 1);
        let full = client.message().json();
        assert_eq!(
            (&full["message"], &full["fields"]["level"]),
            (&"tank".into(), &40.into())
        );
    }
}

#[test]
fn a_wrong_file_leaves_all_the_old_in_force_and_says_why() {
    let gateway = plant();
    let mut client = gateway.client("");
    let deny_all = "[[auth.rule]]\nwho = '*'\ndeny = ['publish']\ntopic = '#'\n";
    let cases = [
        ("plant.toml", set(LEVEL).replace("u16", "u17"), "u17"),
        ("pith.toml", deny_all.replace("'#'", "'a/#/b'"), "a/#/b"),
        ("pith.toml", "[limits]\nconections = 1".into(), "conections"),
        ("data/users.toml", "[user.ada\n".into(), "users.toml"),
    ];
    for (failures, (file, text, cause)) in (1..).zip(cases) {
        // Good changes beside the wrong one must not come into force either.
        gateway.write("plant.toml", set(REVISED));
        gateway.write("pith.toml", deny_all);
        gateway.write(file, text);
        assert_mentions(&gateway.reload().unwrap_err().to_string(), &[cause]);
        client.publish(sure("tanks/1", r#"{"level":60}"#));
        gateway.wait_for_metric("pith_reloads_total", &[("result", "failed")], failures);
    }
}

#[test]
fn new_rules_apply_to_clients_and_devices_that_are_there() {
    let gateway = Gateway::start("");
    let mut client = gateway.client("");
    let mut connected = gateway.device(Transport::Tcp, 1);
    let mut sessionless = Device::open(Transport::Udp, gateway.compact(), 2);
    let rule = "[[auth.rule]]\nwho = '*'\nallow = ['publish']\ntopic = 'other'";
    for (config, is_allowed) in [("", true), (rule, false), ("", true)] {
        gateway.reconfigure(config);
        let codes = [
            client.try_publish(sure("t", "")),
            connected.try_publish(OPAQUE, 1, "t", b""),
            sessionless.try_publish(OPAQUE, 1, "t", b""),
        ];
        assert_eq!(codes.map(|code| code < 0x80), [is_allowed; 3]);
    }
}

#[test]
fn a_new_password_ends_that_users_connection_and_keeps_its_session() {
    let gateway = with_users("", &["ada", "bob"]).start();
    let mut ada = user(&gateway, "ada");
    let mut bob = gateway.connect(&login("bob", "b").persistent());
    bob.subscribe("t", 1);
    add_user_with(gateway.dir(), "bob --replace", "newer");
    assert_eq!(bob.expect_close(), Some(NOT_AUTHORIZED));
    ada.publish(sure("t", "meanwhile"));
    assert_eq!(connack_code(gateway.mqtt(), &login("bob", "b")), BAD_LOGIN);
    let mut bob = resume(&gateway, anonymous("b").login("bob", "newer"));
    assert_eq!(texts(&bob.drain()), ["meanwhile"]);
}

#[test]
fn a_new_certificate_serves_new_connections_and_drops_none() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let builder = Gateway::builder().config(TLS_LISTENER);
    old.install(builder.dir());
    let gateway = builder.start();
    let trusting = |authority: &Authority| {
        Endpoint::from(gateway.address("mqtts")).tls(authority.client_config(None))
    };
    let connects = |authority| {
        let mut client = Client::open(trusting(authority), Version::V5);
        client.handshake(&anonymous("")).is_some()
    };
    let mut client = Client::connect(trusting(&old), &anonymous(""));

    fs::copy(new.issue("gateway").cert, gateway.dir().join("cert.pem")).unwrap();
    assert_mentions(&gateway.reload().unwrap_err().to_string(), &["key.pem"]);
    assert_eq!((connects(&old), connects(&new)), (true, false));
    new.install(gateway.dir());
    gateway.reload().unwrap();
    assert_eq!((connects(&old), connects(&new)), (false, true));
    client.ping();
}
