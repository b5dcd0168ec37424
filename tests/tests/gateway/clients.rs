//! The MQTT clients that people use, at each QoS, with a content filter.

use crate::support::*;

const FILTER: &str = "$where/co2 > 1000/rooms/+/climate";
const TOPIC: &str = "rooms/7/climate";
const ARRIVES_ON: &str = "$where/co2 > 1000/rooms/7/climate";
/// Each client sends these, and should get back the second and the last.
const SENT: [u64; 4] = [500, 1500, 1000, 1600];

fn expected(qos: u8) -> [String; 2] {
    [1500, 1600].map(|co2| format!("{qos} {ARRIVES_ON} {}", climate_json(co2)))
}

#[test]
fn mosquittos_clients() {
    let gateway = Gateway::start("");
    for version in ["mqttv31", "mqttv311", "mqttv5"] {
        for qos in 0..=2 {
            let options = ["-V", version, "-q", &qos.to_string()];
            let mut listen = mosquitto("mosquitto_sub", &gateway);
            listen
                .args(options)
                .args(["-t", FILTER, "-C", "2", "-F", "%q %t %p"]);
            let listener = Background::start(&mut listen);
            gateway.wait_for_metric("pith_subscriptions", &[], 1);
            for co2 in SENT {
                let published = gateway.metric("pith_messages_published_total", &[]);
                let mut send = mosquitto("mosquitto_pub", &gateway);
                succeed(
                    send.args(options)
                        .args(["-t", TOPIC, "-m", &climate_json(co2)]),
                );
                gateway.wait_for_metric("pith_messages_published_total", &[], published + 1);
            }
            assert_eq!(listener.finish(), expected(qos), "{version}");
            gateway.wait_for_metric("pith_subscriptions", &[], 0);
        }
    }
}

#[test]
fn paho_for_python() {
    let gateway = Gateway::start("");
    for version in ["3.1.1", "5"] {
        for qos in 0..=2 {
            let mut script = script("paho_round_trip.py");
            script.args([
                &gateway.mqtt().port().to_string(),
                version,
                &qos.to_string(),
            ]);
            let printed = succeed(
                script
                    .args([FILTER, TOPIC, "2"])
                    .args(SENT.map(climate_json)),
            );
            assert_eq!(
                printed.lines().collect::<Vec<_>>(),
                expected(qos),
                "{version}"
            );
        }
    }
}

/// rumqttc has the same names in two modules, one for each version.
macro_rules! rumqttc_round_trip {
    ($name:ident, $($module:ident)::+, $qos:path) => {
        #[test]
        fn $name() {
            use $($module)::+::{Client, Event, Incoming, MqttOptions};

            let gateway = Gateway::start("");
            for level in 0..=2 {
                let qos = $qos(level).unwrap();
                let id = format!("rumqttc-{level}");
                let options = MqttOptions::new(id, "127.0.0.1", gateway.mqtt().port());
                let (client, mut connection) = Client::new(options, 10);
                client.subscribe(FILTER, qos).unwrap();
                let mut lines = Vec::new();
                while lines.len() < 2 {
                    match connection.recv_timeout(PATIENCE).unwrap().unwrap() {
                        Event::Incoming(Incoming::SubAck(_)) => {
                            for co2 in SENT {
                                client.publish(TOPIC, qos, false, climate_json(co2)).unwrap();
                            }
                        }
                        Event::Incoming(Incoming::Publish(message)) => lines.push(format!(
                            "{} {} {}",
                            message.qos as u8,
                            String::from_utf8_lossy(message.topic.as_ref()),
                            String::from_utf8_lossy(&message.payload),
                        )),
                        _ => {}
                    }
                }
                assert_eq!(lines, expected(level));
            }
        }
    };
}

rumqttc_round_trip!(rumqttc_3_1_1, rumqttc, rumqttc::qos);
rumqttc_round_trip!(rumqttc_5, rumqttc::v5, rumqttc::v5::mqttbytes::qos);
