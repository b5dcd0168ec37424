//! What a gateway asks of its NATS servers, and how it gets in.

use pith_tests::prelude::*;

use crate::commands::run;

const TOO_LARGE: u8 = 0x95;

/// Starts a gateway with these lines in `[cluster]`, and passes a message through it.
fn join(url: &str, keys: &str) -> Result<Gateway, String> {
    let config = format!("[cluster]\nurl = '{url}'\n{keys}");
    let gateway = Gateway::builder().config(&config).try_start()?;
    let mut client = subscriber(&gateway, "echo");
    client.publish(sure("echo", "hello"));
    assert_eq!(client.message().text(), "hello");
    Ok(gateway)
}

#[test]
fn a_password_or_token_comes_from_its_key_or_the_url_and_is_never_logged() {
    let nats = Nats::single("authorization { user: gate, password: \"s3@cret\" }");
    let with = |login: &str| nats.url().replace("//", &format!("//{login}@"));
    for (url, keys) in [
        (nats.url(), "user = 'gate'\npassword = 's3@cret'"),
        (with("gate:s3%40cret"), ""),
    ] {
        let log = join(&url, keys).unwrap().process().lines().concat();
        assert!(!log.contains("cret\"") && !log.contains("cret@"), "{log}");
    }
    assert_refused(join(&nats.url(), ""), "NATS refused");
    let log = assert_refused(join(&with("gate:mistaken"), ""), "NATS refused");
    assert!(!log.contains("mistaken"), "{log}");

    let nats = Nats::single("authorization { token: sesame }");
    join(&nats.url(), "token = 'sesame'").unwrap();
    assert_refused(join(&nats.url(), "token = 'barley'"), "NATS refused");
}

#[test]
fn tls_proves_the_server_and_the_gateway() {
    let (ours, theirs) = (Authority::new("ours"), Authority::new("theirs"));
    let (server, gateway) = (ours.issue("nats"), ours.issue("gateway"));
    let nats = Nats::single(&format!(
        "tls {{ cert_file: {:?}, key_file: {:?}, ca_file: {:?}, verify: true, timeout: 20 }}",
        server.cert,
        server.key,
        ours.cert()
    ));
    let trusting = |ca: &Path| format!("ca = {ca:?}\n");
    let showing = format!("cert = {:?}\nkey = {:?}", gateway.cert, gateway.key);
    join(&nats.url(), &(trusting(ours.cert()) + &showing)).unwrap();
    let distrust = trusting(theirs.cert()) + &showing;
    assert_refused(join(&nats.url(), &distrust), "NATS refused");

    let plain = Nats::start(1);
    assert_refused(join(&plain.url(), &trusting(ours.cert())), "NATS refused");
}

/// The servers' version, if it is before 2.10.23.
fn old_version(nats: &Nats) -> Option<String> {
    let lines = nats.servers[0].process.lines();
    let version = lines.iter().find_map(|line| line.split_once("Version:"));
    let version = version.expect("the server says its version").1.trim();
    let numbers = version
        .split(['.', '-'])
        .map_while(|it| it.parse::<u32>().ok());
    numbers.lt([2, 10, 23]).then(|| version.to_owned())
}

#[test]
fn a_replicated_log_is_refused_on_servers_that_are_too_old() {
    let nats = Nats::of_the_system(3);
    let Some(version) = old_version(&nats) else {
        join(&nats.url(), "").unwrap();
        return;
    };
    for keys in ["", "replicas = 2"] {
        let log = assert_refused(join(&nats.url(), keys), "needs 2.10.23");
        assert_mentions(&log, &[&version]);
    }
    let command = format!("device add 7 --data data --cluster {}", nats.url());
    let home = Gateway::builder();
    let refusal = run(home.command(), &command, "").unwrap_err();
    let streams = nats.servers[0].request("$JS.API.STREAM.INFO.PITH_LOG", "");
    assert_mentions(&refusal, &["needs 2.10.23"]);
    assert_eq!(streams.unwrap()["error"]["code"], 404);
    join(&nats.url(), "replicas = 1").unwrap();
}

#[test]
fn a_single_server_that_is_too_old_to_trust_gets_a_warning() {
    let nats = Nats::start(1);
    let log = join(&nats.url(), "").unwrap().log();
    let warning = log.iter().find(|line| {
        let message = line["message"].as_str().unwrap_or_default();
        line["level"] == "WARN" && message.contains("too old to trust")
    });
    let named = warning.and_then(|line| line["version"].as_str());
    assert_eq!(named, old_version(&nats).as_deref());
}

#[test]
fn a_message_beyond_the_servers_payload_is_refused_for_good_and_the_next_passes() {
    let nats = Nats::single("max_payload: 1MB");
    let gateway = join(&nats.url(), "").unwrap();
    let (mut reader, mut writer) = (subscriber(&gateway, "image"), gateway.client("camera"));
    let image = |bytes| sure("image", vec![7; bytes]);
    let announced = Property::MaximumPacketSize((1 << 20) - (12 << 10));
    assert!(writer.connack().properties.contains(&announced));
    for too_large in [image(1 << 20), image(1 << 20).qos(2).retain()] {
        let mut writer = gateway.client("");
        writer.send(too_large.id(1));
        assert_eq!(writer.expect_close(), Some(TOO_LARGE));
    }
    let posted = Caller::anonymous(&gateway).send("POST", "/v1/topics/image", vec![7; 1 << 20]);
    assert_eq!(posted.status, 413, "{}", posted.body);
    gateway.write("image", [7; 1 << 20]);
    let to = format!("--to tcp://{}", gateway.compact());
    let line = format!("pub --node 7 --topic image --file image --qos 1 {to}");
    assert!(
        run(gateway.command(), &line, "")
            .unwrap_err()
            .contains("0x95")
    );
    gateway.wait_for_rejects("too_large", 4);
    writer.publish(image(1_030_000).retain());
    assert_eq!(reader.message().payload.len(), 1_030_000);

    let small = Nats::single("max_payload: 64KB");
    assert_refused(join(&small.url(), ""), "max_payload");
}

#[test]
fn clusters_of_different_names_share_servers_and_nothing_else() {
    let nats = Nats::start(1);
    let [north, south] = ["north", "south"].map(|name| format!("name = '{name}'"));
    let [north, south] = [north, south].map(|name| join(&nats.url(), &name).unwrap());
    let mut clients = [&north, &south].map(|gateway| gateway.client("same"));
    clients[1].subscribe("news", 1);
    clients[0].publish(sure("news", "north").retain());
    assert_eq!(clients[1].drain(), []);
}
