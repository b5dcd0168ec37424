//! A real Mosquitto, to compare with and to bridge to.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::Process;

/// Another process may take a free port before Mosquitto binds it.
const ATTEMPTS: usize = 3;

/// A loopback address that was free a moment ago, for programs that cannot pick their own.
pub fn free_address() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap()
}

/// A running Mosquitto that lets anyone in. Dropping it kills it.
pub struct Mosquitto {
    pub process: Process,
    pub address: SocketAddr,
    _dir: TempDir,
}

impl Mosquitto {
    /// Starts it on a free loopback port, with `config` after the lines that say so.
    #[track_caller]
    pub fn start(config: &str) -> Self {
        Self::start_after("", config)
    }

    /// The same with `per_listener_settings`, so that only its first listener lets anyone in.
    #[track_caller]
    pub fn start_per_listener(config: &str) -> Self {
        Self::start_after("per_listener_settings true\n", config)
    }

    #[track_caller]
    fn start_after(first: &str, config: &str) -> Self {
        // Debian installs it outside an ordinary user's PATH.
        let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
        let mut log = Vec::new();
        for _ in 0..ATTEMPTS {
            let dir = TempDir::new().unwrap();
            let address = free_address();
            // Run by root, it would otherwise become a user who cannot read the test's files.
            let text = format!(
                "{first}user root\nlistener {} 127.0.0.1\nallow_anonymous true\n{config}\n",
                address.port()
            );
            fs::write(dir.path().join("mosquitto.conf"), text).unwrap();
            let process = Process::spawn(
                Command::new("mosquitto")
                    .args(["-c", "mosquitto.conf"])
                    .env("PATH", &path)
                    .current_dir(&dir)
                    .stdin(Stdio::null()),
            );
            let running = process.wait_for_line(0, |line| line.ends_with(" running"));
            if running.is_some() {
                return Self {
                    process,
                    address,
                    _dir: dir,
                };
            }
            log = process.lines();
        }
        panic!("Mosquitto did not start:\n{}", log.join("\n"));
    }
}
