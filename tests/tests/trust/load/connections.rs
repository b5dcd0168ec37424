//! Connections that are too many, or that say nothing, or that stop in the middle.

use std::os::unix::net::UnixStream;

use super::{Crowd, MIB, Trial, sized};
use crate::support::*;

const REFUSED: &str = "pith_connections_refused_total";

#[track_caller]
fn expect_probes(gateway: &Gateway) {
    for path in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(http::get(gateway.http(), path).status, 200, "{path}");
    }
}

#[test]
fn connections_are_refused_before_the_store_lacks_a_descriptor() {
    let (files, messages) = sized((300, 20), (1024, 200));
    let trial = Trial::start("");
    let gateway = &trial.gateway;
    let mut publisher = gateway.client("");
    leave_session(gateway, anonymous("away"), "t", 1);
    cap_open_files(gateway.pid(), files as u64);
    let clients = Crowd::of_clients(gateway.mqtt(), files);
    let refused = || gateway.metric(REFUSED, &[("reason", "open_files")]);
    eventually("clients are refused", || refused() >= 150);
    let others = [gateway.compact(), gateway.http()].map(|port| Crowd::open(port, files));
    others[0].expect_all_closed();
    expect_probes(gateway);
    let answer = http::get(gateway.http(), "/v1/schemas");
    answer.refused(503, "open files");
    assert_eq!(answer.header("retry-after"), Some("5"));

    // This much makes the store open new files.
    let payload = noise(MIB);
    (0..messages).for_each(|_| publisher.publish(sure("t", &payload)));
    gateway.reload().unwrap();
    gateway.assert_metric("pith_store_errors_total", &[], 0);
    drop((clients, others));
    gateway.wait_for_metric("pith_connections", &[], 2);
    let mut back = resume(gateway, anonymous("away"));
    assert!((0..messages).all(|_| back.message().payload == payload));
    trial.finish();
}

#[test]
fn health_and_metrics_answer_whatever_idle_connections_are_open() {
    let trial = Trial::start("");
    let gateway = &trial.gateway;
    let idle = Crowd::open(gateway.http(), sized(1100, 4000));
    expect_probes(gateway);
    assert_eq!(http::get(gateway.http(), "/v1/schemas").status, 200);
    // The first are still open, so the answers did not wait for their deadline.
    assert!(idle.still_open() >= 1024);
    assert!(gateway.metric(REFUSED, &[("reason", "http_connections")]) > 0);
    drop(idle);
    trial.finish().stayed_under(128 * MIB).gave_back();
}

#[test]
fn health_and_metrics_answer_while_every_place_is_served() {
    let trial = Trial::start("");
    let gateway = &trial.gateway;
    let kept_alive = [(); 8].map(|()| {
        let crowd = Crowd::open(gateway.http(), 128);
        crowd.send(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n");
        crowd
    });
    wait_for("the port is full", || {
        Some(http::get(gateway.http(), "/v1/schemas")).filter(|answer| answer.status != 200)
    })
    .refused(503, "all the connections");
    expect_probes(gateway);
    drop(kept_alive);
    eventually("there is room again", || {
        http::get(gateway.http(), "/v1/schemas").status == 200
    });
    trial.finish();
}

#[test]
fn a_frame_or_body_that_stalls_ends_its_connection_and_a_slow_one_does_not() {
    let (count, stall_s) = sized((10, 3), (1000, 30));
    let trial = Trial::start(&format!("limits.stall_timeout_s = {stall_s}"));
    let gateway = &trial.gateway;
    let mut quiet = gateway.device(Transport::Tcp, 1);
    let frames = Crowd::open(gateway.compact(), count);
    frames.send(&[0]);
    let bodies = Crowd::open(gateway.http(), 10);
    bodies.send(b"POST /v1/topics/t HTTP/1.0\r\nContent-Length: 2\r\n\r\n1");

    let mut watcher = subscriber(gateway, "slow");
    let mut slow = Device::open(Transport::Tcp, gateway.compact(), 2);
    let frame = Frame::publish(2, 1, OPAQUE, 0, "slow", b"").to_bytes();
    for &byte in &frame {
        // The whole frame takes half as long again as a stall may.
        sleep(Duration::from_secs(stall_s) * 3 / 2 / frame.len() as u32);
        slow.send_bytes(&[byte]);
    }
    assert_eq!(watcher.message().topic, "slow");
    frames.expect_all_closed();
    bodies.expect_all_closed();
    let stalls = [("limit", "stall_timeout_s")];
    gateway.assert_metric("pith_limit_hits_total", &stalls, count as u64 + 10);
    quiet.ping();
    trial.finish();
}

#[test]
#[ignore = "slow"]
fn every_listener_ends_a_handshake_that_never_comes() {
    let tls = "tls = { cert = 'cert.pem', key = 'key.pem' }";
    let listener = |table, keys| format!("[[{table}.listener]]\nlisten = '127.0.0.1:0'\n{keys}\n");
    let config = [
        "tier.listen = '127.0.0.1:0'\n".to_owned(),
        listener("mqtt", tls),
        listener("mqtt", "websocket = true"),
        listener("compact", tls),
    ];
    let builder = Gateway::builder().config(&config.concat());
    Authority::new("ca").install(builder.dir());
    let trial = Trial::of(builder.start());
    let gateway = &trial.gateway;
    let names = [
        "mqtt",
        "mqtts",
        "ws",
        "compact",
        "compact-tls",
        "http",
        "tier",
    ];
    let crowds = names.map(|name| [(); 2].map(|()| Crowd::open(gateway.address(name), 20)));
    // One crowd of each pair stays silent, and the other sends how a TLS record starts.
    crowds.iter().for_each(|[_, begun]| begun.send(&[0x16]));
    let mut control = UnixStream::connect(gateway.dir().join("data/control.sock")).unwrap();
    control.set_read_timeout(Some(6 * PATIENCE)).unwrap();
    crowds.iter().flatten().for_each(Crowd::expect_all_closed);
    assert_eq!(control.read(&mut [0]).unwrap(), 0);
    trial.finish();
}
