//! `pith user passwd`.

use std::fs::File;
use std::process::Output;

use pith_tests::Gateway;

use crate::support::*;

fn passwd(gateway: &Gateway, name: &str, password: &str) -> Output {
    gateway.write("password", password);
    let mut command = gateway.command();
    command.args(["user", "passwd", name, "--data", "data", "--password-stdin"]);
    command.stdin(File::open(gateway.dir().join("password")).unwrap());
    command.output().unwrap()
}

#[test]
fn a_new_password_changes_nothing_else_about_its_user() {
    let gateway = with_users("", &["ada --admin --node 7 --tier 3"]).start();
    let list = || succeed(gateway.command().args(["user", "list", "--data", "data"]));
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
