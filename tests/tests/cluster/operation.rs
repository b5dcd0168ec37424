//! What an operator meets when a gateway goes, waits, or is started the wrong way.

use pith_tests::prelude::*;

#[test]
fn home_assistant_hears_of_new_devices_whichever_gateway_stops() {
    for leaver in 0..2 {
        let nats = Nats::start(1);
        let member = || Gateway::builder().config("[home_assistant]\ndiscovery = true");
        let mut gateways = Vec::from([(); 2].map(|()| member().cluster(&nats).start()));
        gateways.remove(leaver).terminate();
        let mut listener = subscriber(&gateways[0], "homeassistant/#");
        let mut sensor = gateways[0].client("sensor");
        eventually("the device is announced", || {
            sensor.publish(sure("rooms/7/climate", READING));
            !listener.drain().is_empty()
        });
    }
}

#[test]
fn a_gateway_that_waits_for_nats_reports_its_store_as_unwritable() {
    let (mut nats, home, address) = (Nats::start(1), Gateway::builder(), free_address());
    nats.servers[0].process.kill();
    let mut command = home.command();
    command.args(["serve", "--data", "data", "--cluster", &nats.url()]);
    command.words("--mqtt 127.0.0.1:0 --compact 127.0.0.1:0");
    let _gateway = Process::spawn(command.args(["--http", &address.to_string()]));
    let shows = |line: &str| {
        http::try_get(address, "/metrics").is_some_and(|answer| answer.body.contains(line))
    };
    eventually("it says so", || shows("pith_store_writable 0"));
    nats.servers[0].restart();
    eventually("it has joined", || shows("pith_store_writable 1"));
}

#[test]
fn a_clusters_gateway_does_not_start_alone() {
    let nats = Nats::start(1);
    let mut gateway = Gateway::builder().cluster(&nats).start();
    gateway.terminate();
    let mut command = gateway.command();
    command.words("serve --data data --http 127.0.0.1:0");
    command.words("--mqtt 127.0.0.1:0 --compact 127.0.0.1:0");
    let mut alone = Process::spawn(&mut command);
    assert!(!alone.wait().success());
    assert!(alone.lines().concat().contains("--cluster"));
    gateway.restart();
}
