//! `pith user passwd`.

use crate::support::*;

fn passwd(gateway: &Gateway, name: &str, password: &str) -> Output {
    let line = format!("user passwd {name} --data data --password-stdin");
    gateway.pith(&line).fed(password)
}

#[test]
fn a_new_password_changes_nothing_else_about_its_user() {
    let gateway = with_users("", &["ada --admin --node 7 --tier 3"]).start();
    let list = || transcript(gateway.command().words("user list --data data"));
    let entry = "ada\tadmin\tnode 7\ttier 3\n";
    assert_eq!(list(), entry);
    let mut before = user(&gateway, "ada");

    assert!(passwd(&gateway, "ada", "a new one").status.success());
    assert_eq!(list(), entry);
    assert_eq!(before.expect_close(), Some(NOT_AUTHORIZED));
    assert_eq!(connack_code(gateway.mqtt(), &login("ada", "")), BAD_LOGIN);
    let renewed = anonymous("").login("ada", "a new one");
    assert_eq!(connack_code(gateway.mqtt(), &renewed), 0);

    for (name, password) in [("bob", "a new one"), ("ada", "")] {
        assert!(!passwd(&gateway, name, password).status.success());
    }
    assert_eq!(list(), entry);
    assert_eq!(connack_code(gateway.mqtt(), &renewed), 0);
}
