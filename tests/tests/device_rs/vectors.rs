//! The bytes that are pinned for every implementation.

use pith_device::wire::{Body, Frame};
use pith_device::{
    Batch, Code, Connect, Event, Message, Publish, QoS, Settings, Transport, heapless,
};

use crate::messages::*;
use crate::support::*;

fn named<'a>(vectors: &'a [Value], start: &str) -> &'a Value {
    let is_named = |it: &&Value| string(&it["name"]).starts_with(start);
    vectors.iter().find(is_named).expect(start)
}

fn number<T: TryFrom<u64>>(value: &Value) -> T {
    value.as_u64().unwrap().try_into().ok().unwrap()
}

fn publish_in(frame: &[u8]) -> Publish<'_> {
    match Frame::parse(frame).unwrap().packet().unwrap().body {
        Body::Publish(publish) => publish,
        body => panic!("{body:?}"),
    }
}

/// Hands the device a datagram, and gives the events as text.
fn hear(device: &mut Unit, frame: &Value) -> Vec<String> {
    let mut events = Vec::new();
    let note = |event: Event| {
        events.push(match event {
            Event::Message { publish, .. } => format!("{:?}", Thermostat::from_publish(&publish)),
            event => format!("{event:?}"),
        })
    };
    device.receive(0, &unhex(frame), note).unwrap();
    events
}

#[track_caller]
fn check<'a, M: Message<'a> + std::fmt::Debug>(vector: &Value, topic: &str, message: M) {
    let settings = Settings::new(number(&vector["node"]), Transport::Datagram);
    let (mut device, sent) = unit(settings, number(&vector["seq"]));
    let qos = QoS::new(number(&vector["qos"])).unwrap();
    device.publish_on(0, topic, &message, qos).unwrap();
    assert_eq!(sent.hex(), vector["hex"]);
    let decoded = M::from_publish(&publish_in(unhex(&vector["hex"]).leak()));
    // As text, so that NaN equals itself.
    assert_eq!(
        format!("{:?}", decoded.unwrap().unwrap()),
        format!("{message:?}")
    );
}

#[test]
fn typed_messages_give_the_plain_frames_and_come_back_from_them() {
    let [own, explicit, present, absent, every, odd, older, newer] = plain_vectors("publish")
    else {
        panic!("the vectors have changed");
    };
    check(own, "", CLIMATE);
    let cold = RoomClimate {
        temperature: -0.05,
        occupied: false,
        ..CLIMATE
    };
    check(explicit, "site/北/3", cold);
    check(
        present,
        "",
        Thermostat {
            mode: ThermostatMode::Heat,
            target: Some(21.5),
        },
    );
    check(
        absent,
        "",
        Thermostat {
            mode: ThermostatMode::Off,
            target: None,
        },
    );
    let sample = Sample {
        count: u64::MAX,
        offset: i64::MIN,
        serial: 9_007_199_254_740_993,
        ratio: 0.1,
        precise: -2.5,
        label: "温度 \"a\"",
        blob: &[0, 255, 16],
        state: SampleState::Busy,
        axes: [-1, 0, 32767],
        cells: [3.7, 4.201].into(),
        at: 1_767_323_045_060,
    };
    check(every, "", sample.clone());
    let sample = Sample {
        ratio: f32::NAN,
        precise: f64::INFINITY,
        label: "",
        blob: &[],
        state: SampleState::Unlisted(7),
        cells: heapless::Vec::new(),
        ..sample
    };
    check(odd, "", sample);
    let meter = |pressure, battery, leak| Meter {
        litres: 300,
        pressure,
        battery,
        leak,
    };
    check(older, "", meter(Some(5), None, None));
    check(newer, "", meter(None, Some(200), Some(true)));
}

#[test]
fn payloads_that_the_gateway_refuses_are_refused_but_for_a_newer_version() {
    let misfits = (plain_vectors("rejected").iter()).filter(|it| it["reason"] == "schema");
    let verdict = |vector: &Value| {
        let frame = unhex(&vector["hex"]);
        let publish = publish_in(&frame);
        let misfit = match publish.message {
            RoomClimate::ID => RoomClimate::decode(publish.payload).err(),
            Thermostat::ID => Thermostat::decode(publish.payload).err(),
            _ => Meter::decode(publish.payload).err(),
        };
        misfit.map_or("fits".into(), |it| format!("{} {:?}", it.field, it.fault))
    };
    let expected = [
        "temperature Range",
        "occupied Range",
        "occupied Cut",
        "fits",
        "mode Unlisted",
        "payload SpareBit",
        "litres Varint(Padded)",
        "litres Range",
    ];
    assert_eq!(misfits.map(verdict).collect::<Vec<_>>(), expected);
}

#[test]
fn a_plain_session_is_the_control_frames() {
    let frame = |name| &named(plain_vectors("control"), name)["hex"];
    let mut settings = Settings::new(7, Transport::Datagram);
    settings.protocol.session = Some(Connect {
        clean_start: true,
        keep_alive_s: 300,
        client_id: "room-7",
        user: "ann",
        password: "pw",
        ..Connect::default()
    });
    let (mut device, sent) = unit(settings, 1);
    device.listen();
    device.poll(0, |_| {});
    assert_eq!(sent.hex(), *frame("CONNECT"));
    let refusal = format!("{:?}", Event::Refused(Code::BAD_LOGIN));
    assert_eq!(hear(&mut device, frame("CONNACK to it: bad")), [refusal]);
    hear(&mut device, frame("CONNACK to it: accepted"));
    let filter = Thermostat::filter::<18>(7).unwrap();
    device.subscribe(0, &[(&filter, QoS::AtLeastOnce)]).unwrap();
    assert_eq!(sent.hex(), *frame("SUBSCRIBE"));
    hear(&mut device, frame("SUBACK"));
    device.publish(0, &CLIMATE, QoS::AtLeastOnce).unwrap();
    hear(&mut device, frame("PUBACK"));
    device.publish(0, &CLIMATE, QoS::ExactlyOnce).unwrap();
    sent.take();
    hear(&mut device, frame("PUBREC"));
    assert_eq!(sent.hex(), *frame("PUBREL"));
    hear(&mut device, frame("PUBCOMP"));
    assert!(device.is_idle());
    device.poll(300_000, |_| {});
    assert_eq!(sent.hex(), *frame("PING"));
    device.disconnect(300_000);
    assert_eq!(sent.hex(), *frame("DISCONNECT"));
}

/// Any payload under any id.
struct Raw<const ID: u16>(Vec<u8>);

impl<const ID: u16> Message<'_> for Raw<ID> {
    const ID: u16 = ID;
    const NAME: &'static str = "raw";
    const TOPIC: &'static str = "raw";
    const LAYOUT: &'static [pith_device::wire::batch::Column] = &[];

    fn write(&self, out: &mut pith_device::payload::Writer) -> Result<(), pith_device::Misfit> {
        // Seven bits, and so one byte each.
        let byte = pith_device::kind::Number::<u8>(0, 0x7F);
        self.0
            .iter()
            .try_for_each(|it| out.required("byte", byte, it))
    }

    fn read(_: &mut pith_device::payload::Reader) -> Result<Self, pith_device::Misfit> {
        unreachable!("it is only sent")
    }
}

/// Publishes what a vector of a short or sealed frame describes.
fn publish(vector: &Value, device: &mut Unit) {
    let (topic, body) = (string(&vector["topic"]), unhex(&vector["body"]));
    let qos = QoS::new(number(&vector["qos"])).unwrap();
    let queued = match number::<u16>(&vector["id"]) {
        _ if vector["batch"] == true => {
            let mut batch = Batch::<4, 128>::new(0);
            for reading in named(rows(&VECTORS, "batches"), "four")["readings"]
                .as_array()
                .unwrap()
            {
                batch
                    .push(0, &RoomClimate::decode(&unhex(reading)).unwrap())
                    .unwrap();
            }
            device.publish_batch(0, &mut batch, qos)
        }
        0 => device.publish_bytes(0, topic, &body, qos),
        1 => device.publish_on(0, topic, &RoomClimate::decode(&body).unwrap(), qos),
        3 => device.publish(0, &Raw::<3>(body), qos),
        7 => device.publish(0, &Raw::<7>(body), qos),
        8 => device.publish(0, &Raw::<8>(body), qos),
        300 => device.publish(0, &Raw::<300>(body), qos),
        2047 => device.publish(0, &Raw::<2047>(body), qos),
        _ => device.publish(0, &Raw::<16383>(body), qos),
    };
    queued.unwrap();
}

#[test]
fn short_publishes_and_batches_are_the_vectors_on_every_link() {
    let publishes = || rows(&VECTORS, "short").iter().filter(|it| it["qos"] != 3);
    assert!(publishes().count() >= 12);
    for vector in publishes() {
        let line = [&[0], &cobs::encode_vec(&unhex(&vector["frame"]))[..], &[0]].concat();
        for (transport, expected) in [
            (Transport::Datagram, unhex(&vector["frame"])),
            (Transport::Stream, unhex(&vector["prefixed"])),
            (Transport::Serial, line),
        ] {
            let mut settings = Settings::new(number(&vector["node"]), transport);
            settings.protocol.short = true;
            let (mut device, sent) = unit(settings, number(&vector["seq"]));
            publish(vector, &mut device);
            assert_eq!(sent.take(), [expected], "{}", vector["name"]);
        }
    }
}

#[test]
fn bad_frames_are_reported() {
    for vector in rows(&VECTORS, "bad_frames") {
        let (mut device, _) = unit(Settings::new(7, Transport::Datagram), 0);
        let events = hear(&mut device, &vector["frame"]);
        assert!(
            matches!(&events[..], [only] if only.starts_with("BadFrame")),
            "{vector}"
        );
    }
}

fn sealed_settings(vector: &Value) -> Settings<'static> {
    let node = number(&vector["node"]);
    let mut settings = Settings::new(node, Transport::Datagram);
    settings.sealing = sealing(
        string(&VECTORS["master_key"]),
        node,
        number(&vector["counter"]),
    );
    settings
}

#[test]
fn sealed_publishes_are_the_vectors() {
    let is_publish = |it: &&Value| it["qos"] != 3 && it["direction"] == "up";
    let publishes = || rows(&VECTORS, "sealed").iter().filter(is_publish);
    assert!(publishes().count() >= 5);
    for vector in publishes() {
        let (mut device, sent) = unit(sealed_settings(vector), 0);
        publish(vector, &mut device);
        assert_eq!(sent.hex(), vector["frame"], "{}", vector["name"]);
    }
}

#[test]
fn a_sealed_session_is_the_vectors() {
    let vector = |name| named(rows(&VECTORS, "sealed"), name);
    let frame = |name| &vector(name)["frame"];
    let mut settings = sealed_settings(vector("CONNECT"));
    settings.protocol.session = Some(Connect {
        clean_start: true,
        keep_alive_s: 30,
        ..Connect::default()
    });
    let (mut device, sent) = unit(settings, 0);
    device.listen();
    device.poll(0, |_| {});
    assert_eq!(sent.hex(), *frame("CONNECT"));
    hear(&mut device, frame("CONNACK"));
    publish(vector("QoS 1"), &mut device);
    assert_eq!(sent.hex(), *frame("QoS 1"));
    hear(&mut device, frame("PUBACK"));
    let filters = [("rooms/7/thermostat", QoS::AtLeastOnce)];
    device.subscribe(0, &filters).unwrap();
    assert_eq!(sent.hex(), *frame("SUBSCRIBE"));
    hear(&mut device, frame("SUBACK"));
    assert!(device.is_idle());
    let command = "Some(Ok(Thermostat { mode: Heat, target: Some(21.0) }))";
    assert_eq!(hear(&mut device, frame("a command")), [command]);
    assert_eq!(sent.hex(), *frame("its PUBACK"));
    assert!(hear(&mut device, frame("the command again")).is_empty());
}
