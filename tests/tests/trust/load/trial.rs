//! One gateway under caps on memory and time, with a bystander, and the figures of its run.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};

use crate::support::*;

pub const MIB: usize = 1 << 20;
/// The gateway aborts past this, so that a trial which fails cannot take the machine with it.
const MEMORY_CAP: u64 = 4 << 30;
const TIME_CAP: Duration = Duration::from_secs(300);
/// No client's work may keep another waiting this long.
const FAIR_WAIT: Duration = Duration::from_millis(250);
const BYSTANDER_PAUSE: Duration = Duration::from_millis(5);
/// What may stay resident after a load has gone: the store's cache and its table in memory.
const KEPT_BYTES: usize = 64 * MIB;

fn is_full() -> bool {
    std::env::var("LIMITS_FULL").is_ok_and(|value| value == "1")
}

/// Chooses between the values for `make test` and for `make limits`.
pub fn sized<T>(quick: T, full: T) -> T {
    if is_full() { full } else { quick }
}

pub struct Trial {
    // It comes first, so that a trial which fails stops watching before its gateway's id is free.
    watch: Watch,
    pub gateway: Gateway,
    idle_bytes: usize,
    started: Instant,
}

impl Trial {
    /// Starts a gateway with `config` as the text of `pith.toml`.
    pub fn start(config: &str) -> Self {
        Self::of(Gateway::start(config))
    }

    /// Begins to measure a gateway that has just started.
    pub fn of(gateway: Gateway) -> Self {
        Self::lasting(gateway, Duration::ZERO)
    }

    /// As [`Trial::of`], for a load that is meant to go on for `length`.
    pub fn lasting(gateway: Gateway, length: Duration) -> Self {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        let current = maximum;
        setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
        cap_memory(gateway.pid(), MEMORY_CAP);
        Self {
            watch: Watch::start(&gateway, length + TIME_CAP),
            idle_bytes: resident_bytes(gateway.pid()) as usize,
            started: Instant::now(),
            gateway,
        }
    }

    /// Prints the figures, and at full size checks the bystander's wait. Close the load's clients
    /// first, so that their memory can be given back.
    #[track_caller]
    pub fn finish(self) -> Figures {
        let (took, pid) = (self.started.elapsed(), self.gateway.pid());
        let worst_wait = self.watch.stop();
        let resident = || resident_bytes(pid) as usize;
        let patience = sized(Duration::ZERO, 2 * PATIENCE);
        let figures = Figures {
            is_given_back: holds_within(patience, || resident() <= self.idle_bytes + KEPT_BYTES),
            idle_bytes: self.idle_bytes,
            peak_bytes: peak_resident_bytes(pid) as usize,
        };
        println!(
            "peak {} MiB, from {} MiB; {}, to {} MiB; a bystander's worst wait {} ms; {} s",
            figures.peak_bytes / MIB,
            figures.idle_bytes / MIB,
            ["NOT given back", "given back"][usize::from(figures.is_given_back)],
            resident() / MIB,
            worst_wait.as_millis(),
            took.as_secs(),
        );
        assert!(!is_full() || worst_wait < FAIR_WAIT, "the wait is unfair");
        figures
    }
}

/// The gateway's resident memory over a trial.
pub struct Figures {
    idle_bytes: usize,
    peak_bytes: usize,
    is_given_back: bool,
}

impl Figures {
    /// A quick trial counts only the growth, because a debug build's code outweighs its load.
    #[track_caller]
    pub fn stayed_under(self, bytes: usize) -> Self {
        let counted = self.peak_bytes.saturating_sub(sized(self.idle_bytes, 0));
        assert!(counted <= bytes, "{counted} bytes are over {bytes}");
        self
    }

    /// Resident memory may pass `limits.memory_bytes` by a quarter.
    #[track_caller]
    pub fn kept_to_budget(self, budget: usize) -> Self {
        self.stayed_under(budget + budget / 4)
    }

    /// Checked at full size only, since a quick load is smaller than what may stay.
    #[track_caller]
    pub fn gave_back(self) -> Self {
        assert!(!is_full() || self.is_given_back, "memory is not given back");
        self
    }
}

/// The threads beside a trial. Each ends when its sender is dropped.
struct Watch {
    bystander: (Sender<()>, JoinHandle<Duration>),
    _timer: Sender<()>,
}

impl Watch {
    fn start(gateway: &Gateway, cap: Duration) -> Self {
        let pid = Pid::from_raw(gateway.pid() as i32).unwrap();
        let (_timer, ended) = mpsc::channel();
        thread::spawn(move || {
            if ended.recv_timeout(cap) == Err(RecvTimeoutError::Timeout) {
                eprintln!("the trial is not over after {cap:?}, so its gateway is killed");
                kill_process(pid, Signal::KILL).ok();
            }
        });
        let mut client = gateway.client("bystander").subscribed("bystander", 0);
        let (stop, stopped) = mpsc::channel();
        let bystander = thread::spawn(move || {
            let mut worst = Duration::ZERO;
            while stopped.recv_timeout(BYSTANDER_PAUSE) == Err(RecvTimeoutError::Timeout) {
                let sent = Instant::now();
                client.publish(Publish::new("bystander", "still there?"));
                client.recv_publish();
                worst = worst.max(sent.elapsed());
            }
            worst
        });
        Self {
            bystander: (stop, bystander),
            _timer,
        }
    }

    /// Gives the bystander's longest wait for a message of its own.
    #[track_caller]
    fn stop(self) -> Duration {
        let (stop, bystander) = self.bystander;
        drop(stop);
        bystander.join().expect("the bystander is served")
    }
}
