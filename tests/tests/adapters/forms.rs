//! Sealed and short frames in posts, from the protocol's vectors.

use crate::support::*;

#[track_caller]
fn post(gateway: &Gateway, frames: &str) -> String {
    let path = "/v1/frames?encoding=hex";
    let response = http::request(gateway.http(), "POST", path, &[], frames.as_bytes());
    assert_eq!(response.status, 200, "{response:?}");
    response.body
}

#[test]
fn a_short_frame_is_answered_in_kind() {
    let gateway = Gateway::start("");
    let mut watcher = subscriber(&gateway, "rooms/#");
    let (frame, answer) = ("920701020101ae03d6a3", "b307010287d1");
    assert_eq!(post(&gateway, frame), answer);
    assert_eq!(watcher.message().json()["target"], 21.5);
    assert_eq!(
        post(&gateway, &format!("ff0a{frame}{frame}")),
        format!("ff06{answer}{answer}")
    );
}

#[test]
fn a_device_with_a_key_connects_by_itself() {
    let sealed = |name: &str| {
        let found = VECTORS["sealed"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == name);
        found.unwrap()["frame"].as_str().unwrap()
    };
    let key = VECTORS["master_key"].as_str().unwrap();
    let builder = Gateway::builder().file("fleet.csv", format!("node,key\n7,{key}\n"));
    succeed(
        builder
            .command()
            .words("device import fleet.csv --data data"),
    );
    let gateway = builder.start();
    let mut watcher = subscriber(&gateway, "rooms/#");
    // The first byte of a sealed frame is 0xF0 plus its type.
    for (name, start) in [
        ("CONNECT", "f207"),
        ("QoS 1", "f307"),
        ("SUBSCRIBE", "f807"),
        ("QoS 1", "f307"),
    ] {
        assert_eq!(&post(&gateway, sealed(name))[..4], start, "{name}");
    }
    assert_eq!(watcher.message().topic, "rooms/7/climate");
    post(&gateway, &hex::encode(note(7, 1, 1, b"clear").to_bytes()));
    gateway.assert_metric("pith_messages_published_total", &[], 1);
}
