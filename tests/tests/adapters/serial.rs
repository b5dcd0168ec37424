//! Serial ports, played by pseudo-terminals.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;

use rustix::event::{PollFd, PollFlags, poll};

use crate::support::*;

const CONFIG: &str = "[[compact.serial]]\npath = 'port'\nbaud = 57600\n";

/// The device's end of a cable. Dropping it unplugs it.
struct Cable {
    end: File,
    _other: OwnedFd,
}

impl Cable {
    fn plug(path: &Path) -> Self {
        let (end, _other, name) = cable();
        symlink(name, path).unwrap();
        Self { end, _other }
    }

    fn write(&mut self, bytes: &[u8]) {
        self.end.write_all(bytes).unwrap();
    }

    fn send(&mut self, frame: &Frame) {
        self.write(&cobs(&frame.to_bytes()));
    }

    fn recv(&mut self) -> Frame {
        let mut encoded = Vec::new();
        loop {
            let patience = PATIENCE.try_into().unwrap();
            let ready = poll(
                &mut [PollFd::new(&self.end, PollFlags::IN)],
                Some(&patience),
            );
            assert_eq!(ready, Ok(1), "no frame arrived");
            let mut byte = [0];
            self.end.read_exact(&mut byte).unwrap();
            match byte {
                [0] if encoded.is_empty() => {}
                [0] => break,
                _ => encoded.extend(byte),
            }
        }
        let bytes = uncobs(&encoded);
        let (frame, size) = Frame::parse(&bytes).unwrap();
        assert_eq!(size, bytes.len(), "one frame between two zeros");
        frame
    }

    #[track_caller]
    fn ask(&mut self, frame: &Frame, answer: Control, body: &[u8]) {
        self.send(frame);
        assert_eq!(self.recv(), frame.answer(answer, body));
    }
}

/// Written apart from the library that the gateway uses.
fn cobs(frame: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    for mut run in frame.split(|&byte| byte == 0) {
        while let Some((block, rest)) = run.split_at_checked(254) {
            out.extend([&[0xFF], block].concat());
            run = rest;
        }
        out.extend([&[run.len() as u8 + 1], run].concat());
    }
    out.push(0);
    out
}

fn uncobs(mut encoded: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    while let Some(&code) = encoded.first() {
        out.extend(&encoded[1..code.into()]);
        encoded = &encoded[code.into()..];
        out.extend((code != 0xFF && !encoded.is_empty()).then_some(0));
    }
    out
}

fn start(config: &str) -> (Gateway, Cable) {
    let builder = Gateway::builder().config(config);
    let cable = Cable::plug(&builder.dir().join("port"));
    let gateway = builder.start();
    gateway.wait_for_log("serial port opened");
    (gateway, cable)
}

/// The payloads that were published before a last, sound frame.
fn published(cable: &mut Cable, watcher: &mut Client) -> Vec<Vec<u8>> {
    cable.send(&Frame::publish(7, 9999, 0, 0, "end", b""));
    let messages = watcher.messages_until("end");
    messages.into_iter().map(|it| it.payload).collect()
}

/// Each way in which one byte before the final zero can be dropped, added or changed.
fn damages(sound: &[u8]) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    for at in 0..sound.len() - 1 {
        let (head, byte, tail) = (&sound[..at], sound[at], &sound[at + 1..]);
        for instead in [&[][..], &[0], &[byte ^ 0x10], &[0x55, byte]] {
            all.push([head, instead, tail].concat());
        }
        if at > 0 {
            all.push([head, &[0, byte], tail].concat());
            all.push(sound[at..].to_vec());
        }
    }
    all
}

#[test]
fn fault_15_only_the_frames_touched_are_lost() {
    let (gateway, mut cable) = start(CONFIG);
    let mut watcher = subscriber(&gateway, "#");
    let sound = cobs(&note(7, 1, 0, b"lost\0for good").to_bytes());
    // The first starts in mid-frame.
    let damaged = [
        vec![sound[5..].to_vec(), [vec![7; 70_000], vec![0]].concat()],
        damages(&sound),
    ]
    .concat();
    let mut expected = Vec::new();
    for (seq, bytes) in (2u16..).zip(&damaged) {
        cable.write(bytes);
        expected.push(seq.to_be_bytes().to_vec());
        cable.send(&note(7, seq, 0, &seq.to_be_bytes()));
    }
    assert_eq!(published(&mut cable, &mut watcher), expected);
    assert!(gateway.metric("pith_rejects_total", &[]) >= damaged.len() as u64);
    let frames = gateway.metric("pith_frames_received_total", &[("transport", "serial")]);
    assert_eq!(
        frames,
        gateway.metric("pith_rejects_total", &[]) + expected.len() as u64 + 1
    );
}

#[test]
fn fault_16_a_frame_inside_a_damaged_one_is_never_published() {
    let (gateway, mut cable) = start(CONFIG);
    let mut watcher = subscriber(&gateway, "#");
    let inner = note(8, 1, 0, b"inner").to_bytes();
    // Behind a zero, the inner frame starts a COBS block, as a frame of its own would.
    for cargo in [
        inner.clone(),
        [&[0], &inner[..], &[0]].concat(),
        [vec![0], cobs(&inner)].concat(),
    ] {
        let outer = note(7, 1, 0, &cargo);
        for bytes in damages(&cobs(&outer.to_bytes())) {
            cable.write(&bytes);
        }
        cable.send(&outer);
        assert_eq!(published(&mut cable, &mut watcher), [cargo]);
    }
}

#[test]
fn a_port_that_is_absent_or_unplugged_is_opened_when_it_comes() {
    let mut gateway = Gateway::start(CONFIG);
    let (path, mut watcher) = (gateway.dir().join("port"), subscriber(&gateway, "t"));
    gateway.wait_for_log("waiting for the serial port");
    for round in 0..3 {
        let mut cable = Cable::plug(&path);
        gateway.wait_for_metric("pith_serial_ports_open", &[], 1);
        cable.ask(&note(7, round.into(), 1, &[round]), Control::PubAck, &[]);
        assert_eq!(watcher.message().payload, [round]);
        // Unplugged in mid-frame.
        cable.write(&[9, 1, 2]);
        fs::remove_file(&path).unwrap();
        drop(cable);
        gateway.wait_for_metric("pith_serial_ports_open", &[], 0);
    }
    assert!(gateway.terminate().success());
}

#[test]
fn a_refused_connect_costs_the_frames_behind_it_nothing() {
    let (gateway, mut cable) = start(CONFIG);
    let mut watcher = subscriber(&gateway, "#");
    for seq in 0..50 {
        let frames = [
            Frame::connect(0, seq, true, 0),
            note(7, seq, 0, &[seq as u8]),
        ];
        cable.write(&frames.map(|frame| cobs(&frame.to_bytes())).concat());
    }
    let expected: Vec<_> = (0..50).map(|seq| vec![seq]).collect();
    assert_eq!(published(&mut cable, &mut watcher), expected);
}

#[test]
fn commands_go_out_one_by_one_within_the_size_limit() {
    let (mut gateway, mut cable) = start(&format!("{CONFIG}max_frame_bytes = 300"));
    cable.ask(&Frame::connect(7, 1, true, 0), Control::ConnAck, &[0, 0]);
    cable.ask(&Frame::subscribe(7, 2, "c", 1), Control::SubAck, &[1]);
    let mut client = gateway.client("");
    for size in [301, 300, 20] {
        command(&mut client, size);
    }
    let first = cable.recv();
    cable.send(&first.answer(Control::PubAck, &[]));
    let second = std::iter::repeat_with(|| cable.recv())
        .find(|frame| *frame != first)
        .unwrap();
    assert_eq!(
        [&first, &second].map(|frame| frame.to_bytes().len()),
        [300, 20]
    );
    gateway.wait_for_drops("too_large", 1);

    cable.send(&note(7, 3, 0, &[1; 289]));
    gateway.wait_for_metric("pith_rejects_total", &[("reason", "length")], 1);
    assert!(gateway.terminate().success());
    let goodbye = std::iter::repeat_with(|| cable.recv()).find(|frame| !frame.is_publish());
    assert!(goodbye.unwrap().is(Control::Disconnect));
}

#[test]
fn pub_and_sub_work_over_a_serial_line() {
    let (gateway, near) = start(CONFIG);
    let far = Cable::plug(&gateway.dir().join("far"));
    for (from, to) in [(&near, &far), (&far, &near)] {
        let (mut from, mut to) = (from.end.try_clone().unwrap(), to.end.try_clone().unwrap());
        thread::spawn(move || io::copy(&mut from, &mut to));
    }
    let url = "serial://far?baud=57600";
    let mut watcher = subscriber(&gateway, "#");
    let rows: String = (0..600).map(|litres| format!("{litres}\n")).collect();
    gateway.write("meters.csv", format!("litres\n{rows}"));
    for form in [
        &["--qos=0"][..],
        &["--qos=1"],
        &["--qos=2"],
        &["--qos=1", "--short"],
        &["--batch=32"],
    ] {
        let arguments = ["--message", "meter", "--csv", "meters.csv"];
        succeed(device(&gateway, "pub", url).args(arguments).args(form));
        for litres in 0..600 {
            assert_eq!(watcher.message().json()["litres"], litres);
        }
    }

    let mut sub = device(&gateway, "sub", url);
    let sub = sub
        .args(["--count", "1", "c"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("it has subscribed", || {
        gateway.metric("pith_subscriptions", &[]) == 2
    });
    watcher.publish(sure("c", "hello"));
    assert_eq!(sub.wait_with_output().unwrap().stdout, b"c hello\n");

    let wake = || succeed(device(&gateway, "pub", url).arg("--wake"));
    assert_eq!(wake(), "");
    watcher.publish(sure(COMMAND, HEAT_JSON));
    assert_eq!(wake(), format!("{COMMAND} {HEAT_JSON}\n"));

    assert_fails(
        device(&gateway, "pub", "serial://far?speed=1").args(OFF),
        2,
        "serial://PATH?baud=N",
    );
    let mut absent = device(&gateway, "pub", "serial://absent");
    assert_fails(
        absent.args(OFF).args(["--timeout", "0.2"]),
        1,
        "No such file",
    );
}
