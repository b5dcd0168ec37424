//! Passwords and tokens reach the HTTP listener only over TLS, through a proxy or on loopback.

use std::net::Ipv4Addr;

use pith_tests::prelude::*;

const TLS: &str = "[http]\ntls = { cert = 'cert.pem', key = 'key.pem', client_ca = 'ca.pem' }";

/// A gateway whose HTTP listener is on every address. The tests reach it on loopback.
fn serve_beyond_loopback(site: &GatewayBuilder) -> (Process, SocketAddr) {
    let mut command = site.command();
    command.words("serve --data=data --log-format=json --http=0.0.0.0:0");
    command.args(["--mqtt=127.0.0.1:0", "--compact=127.0.0.1:0"]);
    let process = Process::spawn(command.stdin(Stdio::null()));
    let line = process.wait_for_line(0, |line| line.contains(r#""listener":"http""#));
    let line: Value = serde_json::from_str(&line.expect("the gateway starts")).unwrap();
    let bound: SocketAddr = string(&line["address"]).parse().unwrap();
    (process, (Ipv4Addr::LOCALHOST, bound.port()).into())
}

/// The body, or `None` if the handshake fails or the status is an error.
fn curl(
    authority: &Authority,
    address: SocketAddr,
    path: &str,
    options: &[&str],
) -> Option<String> {
    let mut command = Command::new("curl");
    command.words("--silent --fail --noproxy * --cacert");
    command.arg(authority.cert()).args(options);
    let output = (command.arg(format!("https://{address}{path}")).output()).unwrap();
    (output.status.success()).then(|| stdout(&output))
}

/// Whether `pith status` succeeds, and all that it prints.
fn status(url: &str, options: &[&str]) -> (bool, String) {
    let mut command = pith();
    command.args(["status", "--url", url]).args(options);
    let output = command
        .env("PITH_PASSWORD", password("ann"))
        .output()
        .unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.success(), said)
}

#[test]
fn a_plain_listener_beyond_loopback_takes_no_login_and_says_why() {
    let mut private = with_users("", &["ann --admin"]).start();
    let (basic, bearer) = (
        Caller::user(&private, "ann"),
        Caller::log_in(&private, "ann"),
    );
    (basic.put("/v1/registration", json!({"open": true}))).json(200);
    assert!(private.terminate().success());
    let data = private.dir().join("data");
    for config in ["", "auth.anonymous = true", "http.behind_proxy = true"] {
        let site = with_users(config, &[]);
        std::os::unix::fs::symlink(&data, site.dir().join("data")).unwrap();
        let (process, address) = serve_beyond_loopback(&site);
        let at = |caller: &Caller| Caller {
            address,
            ..caller.clone()
        };
        let stranger = at(&Caller::anonymous(&private));
        for path in ["/healthz", "/readyz", "/metrics"] {
            assert_eq!(stranger.get(path).status, 200);
        }
        let login = |name| json!({"name": name, "password": password(name)});
        let (is_shown, said) = status(&address.to_string(), &["--user", "ann"]);
        let has_warned = process.lines().join("\n").contains("takes no login");
        let answers = [
            at(&basic).get("/v1/account"),
            at(&bearer).get("/v1/account"),
            stranger.post("/v1/tokens", login("ann")),
            stranger.post("/v1/accounts", login("bob")),
            at(&basic).send("POST", "/v1/frames?encoding=raw&node=7", ""),
        ];
        if config.contains("behind_proxy") {
            assert_eq!(answers.map(|it| it.status), [200, 200, 201, 201, 200]);
            assert!(is_shown && !has_warned, "{said}");
            continue;
        }
        assert!(
            has_warned && said.contains("password was not sent"),
            "{said}"
        );
        // Nor may a stranger be asked for a password.
        for answer in answers.into_iter().chain([stranger.get("/v1/users")]) {
            answer.refused(403, "`behind_proxy = true`");
            assert_eq!(answer.header("www-authenticate"), None);
        }
        let may_stay_anonymous = stranger.get("/v1/account").status == 200;
        assert_eq!(may_stay_anonymous, config.contains("anonymous"));
    }
}

#[test]
fn over_tls_passwords_and_certificates_log_in() {
    let (authority, other) = (Authority::new("site"), Authority::new("other"));
    let site = with_users(TLS, &["ann --admin"]);
    authority.install(site.dir());
    let (_process, address) = serve_beyond_loopback(&site);
    let name = |options: &[&str]| {
        let account = curl(&authority, address, "/v1/account", options)?;
        Some(serde_json::from_str::<Value>(&account).unwrap()["name"].take())
    };
    let path = |path: &Path| path.to_str().unwrap().to_owned();
    let [ann, bob, forged] = [(&authority, "ann"), (&authority, "bob"), (&other, "ann")]
        .map(|(authority, name)| authority.issue(name))
        .map(|it| (path(&it.cert), path(&it.key)));
    let login = format!("ann:{}", password("ann"));
    assert_eq!(name(&["--user", &login]), Some(json!("ann")));
    assert_eq!(
        name(&["--cert", &bob.0, "--key", &bob.1]),
        Some(json!("bob"))
    );
    assert_eq!(name(&["--cert", &forged.0, "--key", &forged.1]), None);
    assert_eq!(name(&[]), None);
    let subscribes = |(cert, key): &(String, String)| {
        let options = ["--cert", cert, "--key", key, "--data", r#"{"topic": "n"}"#];
        curl(&authority, address, "/v1/subscriptions", &options).is_some()
    };
    assert!(subscribes(&ann) && !subscribes(&bob), "bob is not listed");
    let post = ["--user", &login, "--data", ""];
    assert!(curl(&authority, address, "/v1/frames?encoding=raw&node=7", &post).is_some());

    let (url, ca) = (format!("https://{address}"), path(authority.cert()));
    for login in [
        &["--user", "ann"][..],
        &["--cert", &ann.0, "--cert-key", &ann.1],
    ] {
        let (is_shown, said) = status(&url, &[&["--ca", &ca], login].concat());
        assert!(is_shown && said.contains("\n  ann"), "{said}");
    }
    let (is_shown, said) = status(&url, &["--ca", &path(other.cert()), "--user", "ann"]);
    assert!(!is_shown && said.contains("certificate"), "{said}");
}

#[test]
fn a_reload_replaces_the_certificate_and_the_oldest_version() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let site = with_users(TLS, &[]);
    old.install(site.dir());
    let gateway = site.start();
    let answers = |authority, version| {
        curl(
            authority,
            gateway.http(),
            "/readyz",
            &["--tls-max", version],
        )
        .is_some()
    };
    assert!(answers(&old, "1.2") && answers(&old, "1.3"));
    new.install(gateway.dir());
    gateway.reconfigure(TLS.replace(" }", ", min_version = '1.3' }"));
    assert!(answers(&new, "1.3") && !answers(&new, "1.2") && !answers(&old, "1.3"));
}
