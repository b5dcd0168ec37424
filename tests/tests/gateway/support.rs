//! Readings of the shipped sets, and the programs of others that act as clients.

pub use pith_tests::prelude::*;

pub const ANY_PORTS: &str = "--mqtt 127.0.0.1:0 --compact 127.0.0.1:0 --http 127.0.0.1:0";

/// The payload of an occupied room's `room_climate`, with `co2` in whole ppm.
pub fn climate(co2: u64) -> Vec<u8> {
    let fields = [
        varint(1_700_000_000),
        zigzag(2150),
        varint(4025),
        varint(3000),
    ];
    [fields.concat(), varint(co2 * 10), vec![1]].concat()
}

pub fn climate_json(co2: u64) -> String {
    format!(
        r#"{{"time":"2023-11-14T22:13:20Z","temperature":21.5,"humidity":40.25,"light":300,"co2":{co2},"occupied":true}}"#
    )
}

/// The payload of `sample`, with the fields that tests vary.
pub fn sample(count: u64, ratio: f32, precise: f64, state: u64) -> Vec<u8> {
    let (offset, serial, blob, axes, cells, at) = (-5, count, "\0!", [1, 2, 4], [1, 7], 1500);
    [
        &varint(count)[..],
        &zigzag(offset),
        &varint(serial),
        &ratio.to_be_bytes(),
        &precise.to_be_bytes(),
        &text("北 hall"),
        &text(blob),
        &varint(state),
        &axes,
        &cells,
        &varint(at),
    ]
    .concat()
}

/// Waits until a node's state on `$SYS` fits.
#[track_caller]
pub fn node_state(gateway: &Gateway, node: u16, fits: impl Fn(&Value) -> bool) -> Value {
    let mut watcher = subscriber(gateway, &format!("$SYS/pith/nodes/{node}"));
    loop {
        let state = watcher.message().json();
        if fits(&state) {
            return state;
        }
    }
}

/// `mosquitto_pub` or `mosquitto_sub`, pointed at the gateway.
pub fn mosquitto(program: &str, gateway: &Gateway) -> Command {
    let mut command = Command::new(program);
    command.args(["-h", "127.0.0.1", "-p", &gateway.mqtt().port().to_string()]);
    command
}

/// A gateway with the user `ann`, who is bound to node 7.
pub fn with_ann(password: &str) -> GatewayBuilder {
    let builder = Gateway::builder();
    add_user_with(builder.dir(), "ann --node 7", password);
    builder
}

/// A script of `tests/python`.
pub fn script(name: &str) -> Command {
    let mut command = python();
    command.arg(repository().join("tests/python").join(name));
    command
}
