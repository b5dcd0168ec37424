//! The compact protocol under TLS.

use crate::support::*;

fn secured(authority: &Authority, more: &str) -> GatewayBuilder {
    let config = format!(
        "[[compact.listener]]\nlisten = '127.0.0.1:0'\n\
         tls = {{ cert = 'cert.pem', key = 'key.pem', client_ca = 'ca.pem'{more} }}"
    );
    let builder = Gateway::builder().config(&config);
    authority.install(builder.dir());
    builder
}

fn trusting(authority: &Authority, gateway: &Gateway, verb: &str) -> Command {
    let url = format!("tls://{}", gateway.address("compact-tls"));
    let mut command = device(gateway, verb, &url);
    command.arg("--ca").arg(authority.cert());
    command
}

const BRIEFLY: [&str; 2] = ["--timeout", "1"];

#[test]
fn pub_and_sub_work_under_tls() {
    let authority = Authority::new("ca");
    let gateway = secured(&authority, "").start();
    let mut watcher = subscriber(&gateway, "meters/#");
    watcher.subscribe("nodes/#", 1);
    let rows: String = (0..5000).map(|litres| format!("{litres}\n")).collect();
    gateway.write("meters.csv", format!("litres\n{rows}"));
    let arguments = ["--qos", "1", "--message", "meter", "--csv", "meters.csv"];
    succeed(trusting(&authority, &gateway, "pub").args(arguments));
    for litres in 0..5000 {
        assert_eq!(watcher.message().json()["litres"], litres);
    }
    assert!(gateway.metric("pith_frames_received_total", &[("transport", "tls")]) > 5000);

    // Larger than a TLS record.
    let long = "x".repeat(30_000);
    watcher.publish(sure("c", &*long).retain());
    let printed = output_of(trusting(&authority, &gateway, "sub").args(["--count", "1", "c"]));
    assert_eq!(printed.stdout, format!("c {long}\n").as_bytes());
}

#[test]
fn each_end_refuses_what_it_cannot_trust() {
    let authority = Authority::new("ca");
    let gateway = secured(&authority, ", require_client_cert = true").start();
    let address = gateway.address("compact-tls");
    let mut clear = Device::open(Transport::Tcp, address, 7);
    clear.send(&note(7, 1, 1, b"clear"));
    gateway.wait_for_rejects("malformed", 1);

    let other = Authority::new("other");
    assert_fails(
        trusting(&other, &gateway, "pub").args(OFF).args(BRIEFLY),
        1,
        "certificate",
    );
    assert_fails(
        trusting(&authority, &gateway, "pub")
            .args(OFF)
            .args(BRIEFLY),
        1,
        "gave up",
    );
    assert_fails(
        device(&gateway, "pub", &format!("tls://{address}")).args(OFF),
        1,
        "needs --ca",
    );
    let mut tcp = device(&gateway, "pub", &format!("tcp://{address}"));
    assert_fails(tcp.args(OFF).args(["--ca", "ca.pem"]), 1, "needs tls://");
    gateway.assert_metric("pith_messages_published_total", &[], 0);
}

#[test]
fn a_reload_brings_the_new_certificate() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let gateway = secured(&old, "").start();
    let renewed = new.issue("gateway");
    gateway.write("cert.pem", fs::read(renewed.cert).unwrap());
    gateway.reload().expect_err("the key is still the old one");
    succeed(trusting(&old, &gateway, "pub").args(OFF));
    gateway.write("key.pem", fs::read(renewed.key).unwrap());
    gateway.reload().unwrap();
    succeed(trusting(&new, &gateway, "pub").args(OFF));
}

#[test]
fn a_certificate_logs_in_and_is_bound_to_its_node() {
    let authority = Authority::new("ca");
    let gateway = secured(&authority, "").users(USERS).start();
    let showing = |identity: &Identity| {
        let mut command = trusting(&authority, &gateway, "pub");
        command
            .arg("--cert")
            .arg(&identity.cert)
            .arg("--cert-key")
            .arg(&identity.key);
        command.args(OFF).args(["--qos", "1"]);
        command
    };
    succeed(&mut showing(&authority.issue("ann")));
    assert_fails(
        &mut showing(&authority.issue("bob")),
        1,
        "refused the connection",
    );
    let forger = Authority::new("ca");
    assert_fails(showing(&forger.issue("ann")).args(BRIEFLY), 1, "gave up");
    assert_fails(
        trusting(&authority, &gateway, "pub").args(OFF),
        1,
        "refused the connection",
    );
    let login = [
        "--user",
        "ann",
        "--password",
        &password("ann"),
        "--qos",
        "1",
    ];
    succeed(trusting(&authority, &gateway, "pub").args(OFF).args(login));
    gateway.assert_metric("pith_messages_published_total", &[], 2);
}

#[test]
fn a_copy_of_a_certified_connect_takes_no_session() {
    let authority = Authority::new("ca");
    let gateway = secured(&authority, "").users(USERS).start();
    gateway.allow_all_topics();
    gateway.reload().unwrap();
    let config = authority.client_config(Some(&authority.issue("ann")));
    let mut secure = Endpoint::from(gateway.address("compact-tls"))
        .tls(config)
        .open()
        .unwrap();
    let connect = Frame::connect(7, 1, true, 0);
    let mut ask = |frame: &Frame, answer: Frame| {
        // A byte to a record.
        for byte in frame.to_bytes() {
            secure
                .write_all(&[byte])
                .and_then(|()| secure.flush())
                .unwrap();
        }
        let mut got = vec![0; answer.to_bytes().len()];
        secure.read_exact(&mut got).unwrap();
        assert_eq!(got, answer.to_bytes());
    };
    ask(&connect, connect.answer(Control::ConnAck, &[0, 0]));

    let mut copier = Device::open(Transport::Tcp, gateway.compact(), 7);
    assert_eq!(copier.ask(&connect, Control::ConnAck), [0x87, 0]);
    let reading = note(7, 2, 1, b"");
    ask(&reading, reading.answer(Control::PubAck, &[]));
}
