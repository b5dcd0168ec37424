//! A device and the real gateway, in every form and at every QoS, over every link.

use pith_device::{
    Batch, Code, Connect, Error, Event, Message, QoS, SendError, Settings, Transport,
};

use crate::messages::*;
use crate::ports::*;
use crate::support::*;

const LEVELS: [QoS; 3] = [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Plain,
    Short,
    Sealed,
}

/// A device, its end of the link, and what it has heard.
struct Rig {
    device: Unit,
    sent: Sent,
    port: File,
    started: Instant,
    subscribed: usize,
    accepted: Vec<u16>,
    commands: Vec<(QoS, Thermostat)>,
}

impl Rig {
    fn new(settings: Settings<'static>, port: File) -> Self {
        let (device, sent) = unit(settings, 65_530);
        Self {
            device,
            sent,
            port,
            started: Instant::now(),
            subscribed: 0,
            accepted: Vec::new(),
            commands: Vec::new(),
        }
    }

    fn now(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    #[track_caller]
    fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let is_done = is_done(self);
            self.device.poll(self.now(), |_| {});
            for bytes in self.sent.take() {
                assert!(bytes.len() <= 128);
                self.port.write_all(&bytes).unwrap();
            }
            if is_done {
                return;
            }
            assert!(Instant::now() < deadline, "gave up waiting");
            self.listen();
        }
    }

    fn listen(&mut self) {
        let Some(bytes) = read_briefly(&mut self.port) else {
            return;
        };
        let now = self.now();
        let note = |event: Event| match event {
            Event::Subscribed { codes: [2], .. } => self.subscribed += 1,
            Event::Published {
                seq,
                code: Code::SUCCESS,
            } => self.accepted.push(seq),
            Event::Message { publish, .. } => {
                let command = Thermostat::from_publish(&publish).unwrap().unwrap();
                self.commands.push((publish.qos, command));
            }
            Event::Connected { .. } | Event::Disconnected(_) => {}
            event => panic!("{event:?}"),
        };
        self.device.receive(now, &bytes, note).unwrap();
    }
}

fn subscriber(node: u16, transport: Transport, filter: &str) -> Settings<'static> {
    let mut settings = Settings::new(node, transport);
    settings.protocol.session = Some(Connect {
        keep_alive_s: 60,
        ..Connect::default()
    });
    settings.protocol.subscriptions = vec![(&*filter.to_owned().leak(), QoS::ExactlyOnce)].leak();
    settings
}

fn exchange(gateway: &Gateway, transport: Transport, port: impl Fn() -> File) {
    for (node, form) in (7..).zip([Form::Plain, Form::Short, Form::Sealed]) {
        let filter = Thermostat::filter::<32>(node).unwrap();
        let mut settings = subscriber(node, transport, &filter);
        settings.protocol.short = form == Form::Short;
        if form == Form::Sealed {
            settings.sealing = sealing(&add_device(gateway, &node.to_string()), node, 0);
        }
        let mut client = gateway.client("reader");
        client.subscribe("rooms/+/climate", 2);
        let mut rig = Rig::new(settings, port());
        rig.run_until(|rig| rig.subscribed == 1);
        for qos in LEVELS {
            let seq = rig.device.publish(rig.now(), &CLIMATE, qos).unwrap();
            rig.run_until(|rig| rig.device.is_idle());
            assert_eq!(rig.accepted.contains(&seq), qos != QoS::AtMostOnce);
            let message = client.message();
            assert_eq!(message.topic, format!("rooms/{node}/climate"));
            assert_eq!(message.qos, qos as u8);
            let expected = r#"{"time":"2015-02-04T17:51:00Z","temperature":23.18,"humidity":27.27,"light":426,"co2":721.3,"occupied":true}"#;
            assert_eq!(message.text(), expected, "{form:?}");

            client
                .publish(Publish::new(&filter, r#"{"mode":"cool","target":18.3}"#).qos(qos as u8));
            rig.run_until(|rig| !rig.commands.is_empty());
            let command = Thermostat {
                mode: ThermostatMode::Cool,
                target: Some(18.3),
            };
            assert_eq!(std::mem::take(&mut rig.commands), [(qos, command)]);

            if form != Form::Plain {
                let sent = send_batch(&mut rig, qos);
                let arrived: Vec<_> = sent
                    .iter()
                    .map(|_| client.message().json()["co2"].take())
                    .collect();
                assert_eq!(json!(arrived), json!(sent));
            }
        }
        assert!(client.drain().is_empty());
    }
}

/// Sends readings that need several frames of the device's size, and returns their CO2.
fn send_batch(rig: &mut Rig, qos: QoS) -> Vec<u32> {
    let mut rng = Rng::with_seed(qos as u64);
    let values: Vec<_> = (0..100).map(|_| rng.u32(..100_000)).collect();
    let mut batch = Batch::<100, 2000>::new(60_000);
    for &co2 in &values {
        batch
            .push(
                rig.now(),
                &RoomClimate {
                    co2: co2.into(),
                    ..CLIMATE
                },
            )
            .unwrap();
    }
    let mut frames = 0;
    rig.run_until(|rig| {
        if !batch.is_empty() {
            match rig.device.publish_batch(rig.now(), &mut batch, qos) {
                Err(Error::Send(SendError::Busy)) => {}
                queued => frames += queued.map(|_| 1).unwrap(),
            }
        }
        batch.is_empty() && rig.device.is_idle()
    });
    assert!((2..=5).contains(&frames), "{frames}");
    values
}

#[test]
fn over_udp() {
    let gateway = Gateway::start("");
    exchange(&gateway, Transport::Datagram, || {
        dial(&gateway, Transport::Datagram)
    });
}

#[test]
fn over_tcp() {
    let gateway = Gateway::start("");
    exchange(&gateway, Transport::Stream, || {
        dial(&gateway, Transport::Stream)
    });
}

#[test]
fn over_a_serial_line() {
    let (end, _other, path) = cable();
    let gateway = Gateway::start(&format!(
        "[[compact.serial]]\npath = '{path}'\nbaud = 57600\n"
    ));
    exchange(&gateway, Transport::Serial, || end.try_clone().unwrap());
}

#[test]
fn a_device_outlasts_a_gateway_that_is_killed() {
    let mut gateway = Gateway::start("");
    let settings = subscriber(7, Transport::Stream, "rooms/7/thermostat");
    let mut rig = Rig::new(settings, dial(&gateway, Transport::Stream));
    rig.run_until(|rig| rig.subscribed == 1);
    gateway.kill();
    rig.device.link_lost(rig.now());
    let seq = rig
        .device
        .publish(rig.now(), &CLIMATE, QoS::ExactlyOnce)
        .unwrap();

    gateway.restart();
    let mut client = gateway.client("reader");
    client.subscribe("rooms/7/climate", 2);
    rig.port = dial(&gateway, Transport::Stream);
    rig.device.link_opened(rig.now());
    rig.run_until(|rig| rig.subscribed == 2 && rig.device.is_idle());
    assert_eq!((rig.accepted.clone(), client.drain().len()), (vec![seq], 1));
    client.publish(Publish::new("rooms/7/thermostat", r#"{"mode":"off"}"#).qos(1));
    rig.run_until(|rig| rig.commands.len() == 1);
}

#[test]
fn the_gateway_fills_in_the_name_that_a_device_subscribes_with() {
    let set = fs::read_to_string(schema_sets().join("building.toml")).unwrap();
    let builder = Gateway::builder().file("named.toml", set.replace("{node}", "{name}"));
    let gateway = builder.schemas(&["named.toml"]).start();
    let mut settings = subscriber(7, Transport::Datagram, "rooms/{name}/thermostat");
    settings.sealing = sealing(&add_device(&gateway, "7 --name hall"), 7, 0);
    let mut rig = Rig::new(settings, dial(&gateway, Transport::Datagram));
    rig.run_until(|rig| rig.subscribed == 1);
    let mut client = gateway.client("writer");
    for (room, mode) in [("attic", "cool"), ("hall", "heat")] {
        let topic = format!("rooms/{room}/thermostat");
        client.publish(Publish::new(&topic, json!({ "mode": mode }).to_string()).qos(1));
    }
    rig.run_until(|rig| !rig.commands.is_empty());
    assert_eq!(rig.commands[0].1.mode, ThermostatMode::Heat);
}
