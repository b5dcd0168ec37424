//! MAVLink as real vehicles send it: from several components, in pieces, and with gaps.

use crate::mavlink::{ARDUPILOT, pymavlink, send, start};
use crate::support::*;

/// Packets from system 1, as `pack` in `reference.py` describes them.
pub fn pack<const N: usize>(specs: [Value; N]) -> [Vec<u8>; N] {
    let packets = pymavlink(&["pack", &json!(specs[..]).to_string()]);
    std::array::from_fn(|place| hex::decode(packets[place].as_str().unwrap()).unwrap())
}

#[test]
fn subscribers_and_filters_tell_components_apart() {
    let gateway = start("", &ARDUPILOT);
    let [mut plain, mut full, mut gimbal] = ["", "$as/full/", "$where/$component = 154/"]
        .map(|prefix| subscriber(&gateway, &format!("{prefix}nodes/1/ATTITUDE")));
    let attitude = |id| json!({"name": "ATTITUDE", "component": id, "fields": {"roll": id}});
    send(&gateway, &pack([1, 154].map(attitude)).concat());
    for id in [1, 154] {
        let property = Property::user("component", &id.to_string());
        assert_eq!(plain.message().properties, [property]);
        assert_eq!(full.message().json()["component"], id);
    }
    assert_eq!(gimbal.message().json()["roll"], 154);
}

#[test]
fn each_senders_packets_are_joined_across_datagrams() {
    let gateway = start("", &ARDUPILOT);
    let mut reader = subscriber(&gateway, "nodes/#");
    let packets = pack([1, 2].map(|roll| json!({"name": "ATTITUDE", "fields": {"roll": roll}})));
    let radios = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    for cut in 1..packets[0].len() {
        for half in 0..2 {
            for (radio, packet) in radios.iter().zip(&packets) {
                let piece = [&packet[..cut], &packet[cut..]][half];
                radio.send_to(piece, gateway.address("mavlink")).unwrap();
            }
        }
        assert_eq!(
            [(); 2].map(|()| reader.message().json()["roll"].clone()),
            [1, 2]
        );
    }
    gateway.assert_metric("pith_rejects_total", &[], 0);
}

#[test]
fn an_invalid_value_is_null_to_subscribers_and_filters() {
    let gateway = start("", &ARDUPILOT);
    let mut all = subscriber(&gateway, "nodes/#");
    let mut high = subscriber(&gateway, "$where/voltage_battery > 12000/nodes/#");
    let status = |mv| json!({"name": "SYS_STATUS", "fields": {"voltage_battery": mv}});
    let mut cells = [65535; 10];
    cells[0] = 4100;
    let battery = json!({"name": "BATTERY_STATUS", "fields": {"voltages": cells}});
    send(
        &gateway,
        &pack([status(65535), battery, status(12600)]).concat(),
    );
    assert_eq!(
        all.message().json().get("voltage_battery"),
        Some(&Value::Null)
    );
    let voltages = &all.message().json()["voltages"];
    assert_eq!(
        voltages.as_array().unwrap()[..2],
        [json!(4100), Value::Null]
    );
    assert_eq!(high.message().json()["voltage_battery"], 12600);
}
