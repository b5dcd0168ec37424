use pith_tests::prelude::*;

use super::pair;

#[test]
fn clients_are_listed_and_dismissed_wherever_they_are() {
    let nats = Nats::start(1);
    let (mut gateways, [one, other]) = pair(&nats, "");
    let connect = |(turn, id): (usize, &str)| {
        let connect = lasting(id);
        Client::connect(gateways[usize::from(turn > 0 && turn < 4)].mqtt(), &connect)
    };
    let mut clients = Vec::from_iter(
        ["a", "b", "c", "d", "e"]
            .into_iter()
            .enumerate()
            .map(connect),
    );
    clients[0].publish(sure("news", "x"));
    clients[1].publish(sure("news", "y"));

    let [here, there] = [&one, &other].map(|admin| {
        let overview = admin.read("/v1/overview");
        assert_eq!(overview["connections"]["mqtt"], 5);
        assert_eq!(overview["totals"]["published"], 2);
        let gateways = list(&overview["gateways"]);
        assert_eq!(each(gateways, "state"), json!(["ready", "ready"]));
        gateways.iter().find(|it| it["is_this"] == true).unwrap()["id"].clone()
    });
    let listed = one.items("/v1/clients");
    assert_eq!(
        each(&listed, "id"),
        json!(["mqtt:a", "mqtt:b", "mqtt:c", "mqtt:d", "mqtt:e"])
    );
    assert_eq!(
        each(&listed, "gateway"),
        json!([here, there, there, there, here])
    );
    let status = gateways[0].run(&format!("status --url {}", one.address));
    let status = stdout(&status);
    for words in [["ready", string(&there)], ["mqtt:b", string(&there)]] {
        let is_row = |line: &str| words.iter().all(|word| line.contains(word));
        assert!(status.lines().any(is_row), "{status}");
    }

    one.delete("/v1/clients/mqtt:b/connection").json(204);
    assert_eq!(clients[1].expect_close(), Some(ADMINISTRATIVE_ACTION));
    other.delete("/v1/clients/mqtt:a").json(204);
    one.delete("/v1/clients/mqtt:b").json(204);
    eventually("both have ended", || {
        each(&other.items("/v1/clients"), "id") == json!(["mqtt:c", "mqtt:d", "mqtt:e"])
    });
    one.delete("/v1/clients/mqtt:b")
        .refused(404, "no such client");

    one.put("/v1/log", json!({"level": "debug"})).json(200);
    assert_eq!(other.read("/v1/log")["level"], "debug");
    gateways[1].write("pith.toml", "nonsense = 1");
    one.post("/v1/reload", json!({}))
        .refused(409, string(&there));
    assert!(gateways[1].terminate().success());
    eventually("it has left", || {
        each(list(&one.read("/v1/overview")["gateways"]), "id") == json!([here])
    });
}

#[test]
fn devices_and_rejects_are_those_of_every_gateway() {
    let nats = Nats::start(1);
    let (gateways, [one, other]) = pair(&nats, "");
    let _lines = [(0, 7), (1, 8)].map(|(at, node): (usize, u16)| {
        let mut line = Device::open(Transport::Tcp, gateways[at].compact(), node);
        // Too short for its message.
        line.send(&Frame::publish(node, 1, 1, 0, "", &[0x80]));
        eventually("it is refused", || one.items("/v1/rejects").len() == at + 1);
        line
    });
    eventually("both are heard", || {
        each(&other.items("/v1/devices"), "node") == json!([7, 8])
    });
    let rejects = other.items("/v1/rejects");
    assert_eq!(
        (each(&rejects, "id"), each(&rejects, "node")),
        (json!([1, 1]), json!([8, 7]))
    );
    for reject in &rejects {
        let path = format!("/v1/rejects/1?gateway={}", string(&reject["gateway"]));
        for admin in [&one, &other] {
            assert_eq!(admin.read(&path)["frame"], reject["frame"]);
        }
    }
    one.get("/v1/rejects/1?gateway=0")
        .refused(404, "no such reject");
}
