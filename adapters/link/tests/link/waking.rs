//! A device that wakes, against a script of what its radio hears.

use std::collections::VecDeque;

use pith_link::wake::{Board, Config, State, Uplink, wake};
use pith_wire::wake::Command;
use pith_wire::{Body, Code, Packet, Spelling};

use crate::bench::{NODE, message};

#[derive(Default)]
struct Script {
    state: State,
    echoes: bool,
    to_hear: VecDeque<Vec<u8>>,
    /// Each send with its size, each write, and each command, in order.
    steps: Vec<String>,
}

impl Script {
    /// Gives the steps of one wake, whose frames may have `frame_bytes`.
    fn wake(&mut self, frame_bytes: usize, payload: &[u8], to_hear: &[Vec<u8>]) -> Vec<String> {
        let (uplink, mut told) = (Uplink::Reading(message(1, payload)), Vec::new());
        self.to_hear = to_hear.iter().cloned().collect();
        let buffer = &mut vec![0; 3 * frame_bytes];
        let report = wake(&Config::new(NODE, None), self, buffer, uplink, |command| {
            told.push(format!("told {}", command.payload[0]));
            true
        });
        assert_eq!(report.unwrap().code, Some(Code::SUCCESS));
        [std::mem::take(&mut self.steps), told].concat()
    }
}

impl Board for Script {
    fn load(&mut self) -> Option<State> {
        Some(self.state)
    }

    fn store(&mut self, state: State) -> bool {
        self.state = state;
        self.steps.push("write".into());
        true
    }

    fn send(&mut self, frame: &[u8]) {
        self.steps.push(format!("send {}", frame.len()));
        if self.echoes {
            self.to_hear.push_front(frame.to_vec());
        }
    }

    fn receive(&mut self, buffer: &mut [u8], _: u32) -> Option<usize> {
        let bytes = self.to_hear.pop_front()?;
        self.steps.push("hear".into());
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Some(bytes.len())
    }
}

fn short(seq: u16, body: Body) -> Vec<u8> {
    let (node, mut out) = (NODE, [0; 32]);
    let len = Packet { seq, node, body }.emit_as(&Spelling::Short, &mut out);
    out[..len.unwrap()].to_vec()
}

fn puback(seq: u16) -> Vec<u8> {
    short(seq, Body::PubAck(Code::SUCCESS))
}

/// A new command, whose payload is its number.
fn command(seq: u8) -> Vec<u8> {
    let command = Command {
        age: 0,
        has_more: false,
        message: 2,
        topic: "",
        payload: &[seq],
    };
    short(seq.into(), Body::Command(command))
}

#[test]
fn a_late_command_is_stored_at_once_and_never_undoes_a_later_one() {
    let mut device = Script::default();
    device.state.counter = 2;
    let steps = device.wake(32, b"a", &[command(1), command(0), puback(2)]);
    let expected = [
        "write", "send 8", "hear", "write", "hear", "hear", "send 8", "told 1",
    ];
    assert_eq!(steps, expected);
}

#[test]
fn a_reading_that_fits_only_without_the_receipt_goes_and_the_receipt_stays_due() {
    let mut device = Script::default();
    device.wake(11, b"full", &[command(0)]);
    assert_eq!(device.wake(11, b"full", &[puback(1)])[1], "send 11");
    assert_eq!(device.wake(11, b"a", &[puback(2)])[1], "send 9");
    assert_eq!(device.wake(11, b"a", &[puback(3)])[1], "send 8");
}

#[test]
fn the_echo_of_a_wake_is_not_taken_for_a_command() {
    let mut device = Script {
        echoes: true,
        ..Script::default()
    };
    let steps = device.wake(32, b"ab", &[puback(0)]);
    assert_eq!(steps, ["write", "send 9", "hear", "hear"]);
}
