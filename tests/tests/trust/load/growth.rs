//! Ten times the job may take ten times the restart and the memory, and no more for each message.

use super::{Trial, sized};
use crate::support::*;

/// Ten times, and a fifth for noise.
const MOST_GROWTH: f64 = 12.0;

#[derive(Debug)]
struct Costs {
    restart: Duration,
    resident_bytes: u64,
    /// The gateway's CPU time for a fixed number of messages that only one session takes.
    messages: Duration,
}

/// Has `fill` make a job of the given scale, restarts, and has `check` find it whole.
fn costs(scale: u64, fill: impl Fn(&Gateway, u64), check: impl Fn(&Gateway, u64)) -> Costs {
    let mut gateway = Gateway::start("");
    fill(&gateway, scale);
    assert!(gateway.terminate().success());
    let started = Instant::now();
    gateway.restart();
    let (restart, resident_bytes) = (started.elapsed(), resident_bytes(gateway.pid()));

    let trial = Trial::of(gateway);
    let (count, before) = (sized(100, 200_000), cpu_time(trial.gateway.pid()));
    let mut reader = subscriber(&trial.gateway, "probe");
    publish_numbers(&mut trial.gateway.client(""), "probe", 1, 0..count, 0);
    assert!(
        numbers(&reader.messages(count as usize))
            .into_iter()
            .eq(0..count)
    );
    let messages = cpu_time(trial.gateway.pid()) - before;
    check(&trial.gateway, scale);
    trial.finish();
    Costs {
        restart,
        resident_bytes,
        messages,
    }
}

/// Times are compared only at full size.
#[track_caller]
fn grows_with_the_job(fill: impl Fn(&Gateway, u64), check: impl Fn(&Gateway, u64)) {
    let [small, large] = [1, 10].map(|scale| costs(scale, &fill, &check));
    let restart = large.restart.div_duration_f64(small.restart);
    let memory = large.resident_bytes as f64 / small.resident_bytes as f64;
    let message = large.messages.div_duration_f64(small.messages);
    println!(
        "at ten times the job: restart {restart:.1} times ({} ms), memory {memory:.1} times, \
         a message {message:.1} times",
        large.restart.as_millis()
    );
    let is_timely = restart <= MOST_GROWTH && message <= 2.0;
    assert!(
        memory <= MOST_GROWTH && sized(true, is_timely),
        "{small:?} {large:?}"
    );
}

/// The sessions leave one after the other while messages flow, so each is owed another number.
#[needs(embedded_store)]
#[test]
fn sessions_and_their_backlogs() {
    let (sessions, each) = sized((4, 3), (120, 25));
    let name = |session| anonymous(&format!("away-{session}"));
    let fill = |gateway: &Gateway, scale| {
        let mut publisher = gateway.client("");
        for session in 0..sessions * scale {
            leave_session(gateway, name(session), "owed", 1);
            for number in session * each..(session + 1) * each {
                publisher.publish(sure("owed", number.to_string()));
            }
        }
    };
    grows_with_the_job(fill, |gateway, scale| {
        let sessions = sessions * scale;
        let owed = numbers(&resume(gateway, name(sessions - 2)).drain());
        assert!(owed.into_iter().eq((sessions - 2) * each..sessions * each));
        // A clean start counts what the restart has found waiting.
        (0..sessions - 2).for_each(|session| drop(gateway.connect(&name(session))));
        gateway.wait_for_drops("session_ended", (3..=sessions).sum::<u64>() * each);
    });
}

#[test]
fn retained_messages() {
    let count = sized(50, 30_000);
    let fill = |gateway: &Gateway, scale| {
        let message = |n: u64| sure(&format!("kept/{n}"), n.to_string()).retain();
        gateway
            .client("")
            .publish_all(500, (0..count * scale).map(message));
    };
    grows_with_the_job(fill, |gateway, scale| {
        gateway.wait_for_metric("pith_retained_messages", &[], count * scale);
        assert_eq!(numbers(&subscriber(gateway, "kept/7").drain()), [7]);
    });
}

#[test]
fn devices_that_are_owed_a_command() {
    let count = sized(3, 500);
    let wake = |gateway: &Gateway, node| {
        let mut device = sensor(gateway, node as u16);
        device.handshake(false, 0);
        device
    };
    let fill = |gateway: &Gateway, scale| {
        for node in 1..=count * scale {
            let mut device = wake(gateway, node).subscribed(&format!("orders/{node}"), 1);
            device.publish(THERMOSTAT, 1, "", HEAT);
        }
        let order = |node| sure(&format!("orders/{node}"), "rest");
        gateway
            .client("")
            .publish_all(100, (1..=count * scale).map(order));
    };
    grows_with_the_job(fill, |gateway, scale| {
        assert_eq!(wake(gateway, count * scale).message().content().1, b"rest");
    });
}

#[test]
fn the_log() {
    let count = sized(100, 200_000);
    let fill = |gateway: &Gateway, scale| {
        leave_session(gateway, anonymous("away"), "rare", 1);
        let mut publisher = gateway.client("");
        publish_numbers(&mut publisher, "common", 1, 0..count * scale, 100);
        publisher.publish(sure("rare", "7"));
    };
    grows_with_the_job(fill, |gateway, _| {
        assert_eq!(numbers(&resume(gateway, anonymous("away")).drain()), [7]);
    });
}
