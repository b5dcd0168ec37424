//! A reload refuses what would do harm, counts each failure, and names the keys that wait.

use crate::support::*;

const DAY_S: i64 = 86_400;

/// Whether `pith reload` succeeds, and what it says.
fn reload(gateway: &Gateway, options: &[&str]) -> (bool, String) {
    let output = gateway.pith("reload").args(options).fed("");
    let said = stderr(&output);
    (output.status.success(), said)
}

fn failures(gateway: &Gateway) -> u64 {
    gateway.metric("pith_reloads_total", &[("result", "failed")])
}

fn secured(authority: &Authority, clock: &WallClock) -> Gateway {
    let builder = Gateway::builder().config(TLS_LISTENER).clock(clock);
    authority.install(builder.dir());
    builder.start()
}

#[test]
fn a_certificate_that_is_out_of_date_does_not_replace_a_good_one() {
    let authority = Authority::new("site");
    let gateway = secured(&authority, &WallClock::default());
    for (days, fault) in [(-10, "has expired"), (10, "is not valid yet")] {
        let clock = WallClock::default();
        clock.set_ahead(days * DAY_S);
        let request = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
                       -subj /CN=gateway -out cert.pem -keyout key.pem";
        let mut openssl = Command::new("openssl");
        openssl.current_dir(gateway.dir()).envs(clock.variables());
        succeed(openssl.words(request));
        let (is_done, said) = reload(&gateway, &["--data", "data"]);
        assert!(!is_done, "{said}");
        assert_mentions(&said, &["cert.pem", fault]);
        let trusting = Endpoint::from(gateway.address("mqtts")).tls(authority.client_config(None));
        Client::connect(trusting, &anonymous("")).ping();
    }
    assert_eq!(failures(&gateway), 2);
}

#[test]
fn a_certificate_that_is_out_of_date_in_place_blocks_no_reload() {
    let (authority, clock) = (Authority::new("site"), WallClock::default());
    let gateway = secured(&authority, &clock);
    clock.set_ahead(10 * DAY_S);
    gateway.reload().unwrap();
    gateway.wait_for_log("has expired");
    clock.set_to_1970();
    authority.install(gateway.dir());
    gateway.reload().unwrap();
}

#[test]
fn the_gateway_counts_a_file_that_the_command_cannot_read_either() {
    let gateway = Gateway::start("data = 'data'");
    let cases = [
        ("data = 'data'\nzzz = 1", "zzz"),
        ("data = 'data'\n[limits]\nconections = 1", "conections"),
        ("name = \ndata = 'data' # here\n[limits", "pith.toml"),
    ];
    for (count, (config, cause)) in (1..).zip(cases) {
        gateway.write("pith.toml", config);
        let (is_done, said) = reload(&gateway, &["--config", "pith.toml"]);
        assert!(!is_done, "{said}");
        assert_mentions(&said, &["the reload failed", cause]);
        assert_eq!(failures(&gateway), count);
    }
}

#[test]
fn the_answer_names_each_key_that_waits_for_a_restart() {
    let authority = Authority::new("site");
    let plain = "[[mqtt.listener]]\nlisten = '127.0.0.1:0'";
    let running = format!("limits.sessions = 500\n{plain}");
    let builder = Gateway::builder().config(&running);
    authority.install(builder.dir());
    let gateway = builder.start();
    let waiting = |config: &str| {
        gateway.write("pith.toml", config);
        let (is_done, said) = reload(&gateway, &["--data", "data"]);
        assert!(is_done, "{said}");
        let keys = said.trim().split_once("at the next start: ");
        let answer = http::request(gateway.http(), "POST", "/v1/reload", &[], b"");
        assert_eq!(answer.status, if keys.is_some() { 200 } else { 204 });
        let keys = keys.map_or("", |(_, keys)| keys).to_owned();
        assert_mentions(&answer.body, &keys.split(", ").collect::<Vec<_>>());
        keys
    };
    let changed = format!("limits.connections = 5\nstore.max_age_s = 9\n{running}");
    assert_eq!(waiting(&changed), "store.max_age_s, limits.connections");
    assert_eq!(waiting(&changed), "store.max_age_s, limits.connections");
    assert_eq!(waiting(TLS_LISTENER), "mqtt.listener, limits.sessions");
    assert_eq!(waiting(&format!("rest.streams = 5\n{running}")), "");
}
