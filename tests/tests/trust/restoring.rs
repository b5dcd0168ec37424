//! Whom a restore lets in, and what a backup holds from outside the data directory.

use crate::support::*;

const SET: &str = r#"
name = "lamps"

[[message]]
name = "lamp"
id = 1
topic = "lamps/{node}"
fields = [{ name = "on", type = "bool" }]
"#;

fn run(mut command: Command, arguments: &str) -> String {
    transcript(command.words(arguments))
}

#[needs(embedded_store)]
#[test]
fn a_restore_brings_back_nobody_who_was_shut_out_since() {
    let mut gateway = with_users("", &["ada", "bob", "eve"]).start();
    let pith = |gateway: &Gateway, line| run(gateway.command(), &format!("{line} --data data"));
    let keys = ["device add 7", "device add 8", "device add 9"].map(|it| pith(&gateway, it));
    let ada = Caller::log_in(&gateway, "ada");
    pith(&gateway, "backup copy");

    for line in [
        "user remove eve",
        "device revoke 7",
        "device rotate 8",
        "device remove 9",
    ] {
        pith(&gateway, line);
    }
    add_user_with(gateway.dir(), "bob --replace", "a new one");
    assert_eq!(ada.status("DELETE", "/v1/tokens/current"), 204);
    assert!(gateway.terminate().success());
    assert_mentions(
        &pith(&gateway, "restore copy --replace"),
        &["user eve", "device 7"],
    );
    gateway.restart();

    let code = |name| connack_code(gateway.mqtt(), &login(name, ""));
    assert_eq!(["ada", "bob", "eve"].map(code), [0, BAD_LOGIN, BAD_LOGIN]);
    assert_eq!(ada.status("GET", "/v1/account"), 401);
    assert_mentions(&pith(&gateway, "device list"), &["revoked"]);
    let devices = fs::read_to_string(gateway.dir().join("data/devices.toml")).unwrap();
    assert!(keys.iter().all(|printed| !devices.contains(&printed[..32])));
}

#[needs(embedded_store)]
#[test]
fn a_backup_holds_the_users_and_the_schemas_wherever_they_are() {
    let site = with_users("schemas = 'sets'\nauth.users = 'users.toml'", &["ada"]);
    let gateway = site.file("sets/lamps.toml", SET).schemas(&[]).start();
    assert!(!gateway.dir().join("data/users.toml").exists());
    run(
        gateway.command(),
        "backup --config pith.toml --data data named",
    );
    // Without the configuration, the directory itself knows what its gateway used.
    fs::remove_file(gateway.dir().join("pith.toml")).unwrap();
    run(gateway.command(), "backup --data data unnamed");

    for (backup, config) in [
        ("named", ""),
        ("unnamed", ""),
        ("named", "auth.users = 'a/b.toml'"),
    ] {
        let elsewhere = Gateway::builder().config(config).schemas(&[]);
        fs::copy(gateway.dir().join(backup), elsewhere.dir().join("copy")).unwrap();
        run(elsewhere.command(), "restore --data data copy");
        let elsewhere = elsewhere.start();
        assert_eq!(
            connack_code(elsewhere.mqtt(), &anonymous("")),
            NOT_AUTHORIZED
        );
        let mut ada = user(&elsewhere, "ada");
        let code = ada.try_publish(sure("lamps/1", r#"{"on":7}"#));
        assert_eq!(code, 0x99, "the schema refuses it");
    }
}
