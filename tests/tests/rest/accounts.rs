//! Registering, logging in and out, and deleting an account.

use pith_tests::prelude::*;

fn register(gateway: &Gateway, name: &str) -> Response {
    Caller::anonymous(gateway).post(
        "/v1/accounts",
        json!({"name": name, "password": password(name)}),
    )
}

#[test]
fn an_account_lives_from_registration_to_deletion_on_both_protocols() {
    let mut gateway = with_users("", &["root --admin"]).start();
    let (root, open) = (Caller::user(&gateway, "root"), json!({"open": true}));
    register(&gateway, "ann").refused(403, "registration is closed");
    Caller::anonymous(&gateway)
        .put("/v1/registration", open.clone())
        .refused(401, "login");
    root.put("/v1/registration", open.clone()).json(200);
    gateway.restart();

    let account = json!({"name": "ann", "admin": false, "tier": 2, "rank": 0});
    assert_eq!(register(&gateway, "ann").json(201), account);
    let mut client = user(&gateway, "ann").subscribed("a", 1);
    let ann = Caller::log_in(&gateway, "ann");
    assert_eq!(ann.read("/v1/account"), account);
    ann.put("/v1/registration", open)
        .refused(403, "administrators");
    ann.publish("a", "hello");
    assert_eq!(client.message().text(), "hello");
    ann.subscribe(json!({"topic": "a"}));
    gateway.wait_for_metric("pith_http_subscriptions", &[], 1);

    ann.delete("/v1/account").json(204);
    client.expect_close();
    ann.get("/v1/account").refused(401, "token");
    let answer = Client::open(gateway.mqtt(), Version::V5).handshake(&login("ann", "ann"));
    assert_eq!(answer.unwrap().code, 0x86);
    gateway.wait_for_metric("pith_http_subscriptions", &[], 0);
    register(&gateway, "ann").refused(409, "choose another");
    root.delete("/v1/account")
        .refused(409, "only administrator");
}

#[test]
fn nobody_registers_a_name_that_means_something() {
    let rule = "auth.rule = [{ who = 'sensor', allow = ['publish'], topic = '#' }]";
    let gateway = with_users(rule, &["root --admin"]).start();
    Caller::user(&gateway, "root")
        .put("/v1/registration", json!({"open": true}))
        .json(200);
    for name in ["root", "ROOT", "sensor"] {
        register(&gateway, name).refused(409, "taken");
    }
    for name in ["", "a/b", "#", "@authenticated", "$SYS", "a:b"] {
        register(&gateway, name).refused(400, "a name has");
    }
    let weak = json!({"name": "ann", "password": "short"});
    Caller::anonymous(&gateway)
        .post("/v1/accounts", weak)
        .refused(400, "at least 8");
}

#[test]
fn tokens_outlive_a_crash_until_they_are_revoked_or_expire() {
    let mut gateway = with_users("", &["ann", "bob"]).start();
    let nobody = Caller::anonymous(&gateway);
    let log_in = |lifetime_s: u32| {
        nobody.post(
            "/v1/tokens",
            json!({"name": "ann", "password": password("ann"), "lifetime_s": lifetime_s}),
        )
    };
    log_in(86_401).refused(400, "1 to 86400");
    nobody
        .post("/v1/tokens", json!({"name": "ann", "password": "x"}))
        .refused(401, "wrong");
    let tokens = [1, 600, 600, 600].map(|lifetime_s| log_in(lifetime_s).json(201));
    let [brief, kept, left, revoked] = tokens.each_ref().map(|it| Caller::holding(&gateway, it));
    eventually("it expires", || brief.get("/v1/account").status == 401);
    assert_eq!(kept.items("/v1/tokens").len(), 3);

    left.delete("/v1/tokens/current").json(204);
    let path = format!("/v1/tokens/{}", string(&tokens[3]["id"]));
    Caller::user(&gateway, "bob")
        .delete(&path)
        .refused(404, "no such token");
    kept.delete(&path).json(204);
    gateway.restart();
    for caller in [brief, left, revoked] {
        caller.get("/v1/account").refused(401, "expired or revoked");
    }
    let listed = kept.items("/v1/tokens");
    assert_eq!(each(&listed, "id"), json!([tokens[1]["id"]]));
    assert_eq!(each(&listed, "token"), json!([null]));

    let holds = |part: &str| {
        let mut grep = Command::new("grep");
        grep.args(["-rqaF", "-e", part])
            .arg(gateway.dir().join("data"));
        grep.status().unwrap().success()
    };
    assert!(holds(string(&tokens[1]["id"])) && !holds(string(&tokens[1]["token"])));
}

#[test]
fn a_change_of_accounts_that_is_refused_is_not_made_later() {
    let gateway = with_users("", &["root --admin", "ann"]).start();
    let (root, ann) = (
        Caller::user(&gateway, "root"),
        Caller::user(&gateway, "ann"),
    );
    root.put("/v1/registration", json!({"open": true}))
        .json(200);
    gateway.write("pith.toml", "zzz = 1");
    register(&gateway, "bob").refused(503, "cannot be changed");
    ann.delete("/v1/account").refused(503, "cannot be changed");
    gateway.write("pith.toml", "");
    root.send("POST", "/v1/reload", "").json(204);
    ann.read("/v1/account");
    register(&gateway, "bob").json(201);
}

#[test]
fn a_new_password_ends_tokens_and_keeps_subscriptions() {
    let gateway = with_users("", &["ann"]).start();
    let old = Caller::log_in(&gateway, "ann");
    let subscription = old.subscribe(json!({"topic": "a"}));
    add_user(gateway.dir(), "ann --replace");

    old.get("/v1/account").refused(401, "token");
    let new = Caller::log_in(&gateway, "ann");
    new.publish("a", "1");
    assert_eq!(payloads(&new.drain(&subscription)), json!([1]));
}
