//! What the tests of all transports share.

pub use pith_tests::prelude::*;

pub const USERS: &[&str] = &["ann --node 7", "root --admin"];
pub const OFF: [&str; 4] = ["--message", "thermostat", "--json", r#"{"mode":"off"}"#];

/// Opaque bytes on the topic `t`.
pub fn note(node: u16, seq: u16, qos: u8, payload: &[u8]) -> Frame {
    Frame::publish(node, seq, 0, qos, "t", payload)
}

/// Publishes on `c` at QoS 1, in a frame of `size` bytes.
pub fn command(client: &mut Client, size: usize) {
    client.publish(sure("c", vec![b'x'; size - 12]));
}

/// `pith pub` or `pith sub` as node 7.
pub fn device(gateway: &Gateway, verb: &str, url: &str) -> Command {
    as_device(gateway, url, &format!("{verb} --node 7"))
}

/// Expects an exit with `status`, and a message that has `part`.
#[track_caller]
pub fn assert_fails(command: &mut Command, status: i32, part: &str) {
    let output = command.output().unwrap();
    let complaint = stderr(&output);
    assert_eq!(output.status.code(), Some(status), "{complaint}");
    assert_says(&complaint, part);
}

/// As `assert_mentions`, for a message that the terminal's width may have wrapped.
#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    let squeeze = |text: &str| text.replace([' ', '\n', '│'], "");
    assert!(
        squeeze(text).contains(&squeeze(part)),
        "no {part:?} in:\n{text}"
    );
}
