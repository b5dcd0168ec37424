//! Real NATS servers with JetStream, for gateways to form a cluster on.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, free_address, repository, wait_for};

/// Another process may take a free port before a server binds it.
const ATTEMPTS: usize = 5;
/// A request that no leader hears gets no answer at all.
const ANSWER_TIME: Duration = Duration::from_secs(2);
/// A cluster that has not formed by then is started afresh.
const FORMING_TIME: Duration = Duration::from_secs(15);
/// A comment that marks the configuration of a server that is to be the system's own.
const OF_THE_SYSTEM: &str = "# of the system";

/// One server, or a cluster of them. Dropping it kills them.
pub struct Nats {
    pub servers: Vec<NatsServer>,
}

impl Nats {
    /// Starts servers on free loopback ports, and waits until they can keep a stream.
    #[track_caller]
    pub fn start(servers: usize) -> Self {
        match servers {
            1 => Self::single(""),
            _ => Self::routed(servers, |ports, _| routes(ports)),
        }
    }

    /// One server, with `config` after the harness's own lines.
    #[track_caller]
    pub fn single(config: &str) -> Self {
        retry(|| {
            let servers = vec![NatsServer::start(0, config)?];
            Ok(Self { servers })
        })
    }

    /// A cluster of the system's own `nats-server`, however old that is.
    #[track_caller]
    pub fn of_the_system(servers: usize) -> Self {
        Self::routed(servers, |ports, _| {
            format!("{}\n{OF_THE_SYSTEM}", routes(ports))
        })
    }

    /// A cluster. Given the addresses at which all take routes, `wiring` gives the lines of one
    /// server's `cluster` block that say how it reaches the others.
    #[track_caller]
    pub fn routed(servers: usize, mut wiring: impl FnMut(&[SocketAddr], usize) -> String) -> Self {
        retry(|| {
            let ports: Vec<_> = (0..servers).map(|_| free_address()).collect();
            let start = |index| {
                let (listen, wiring) = (ports[index], wiring(&ports, index));
                let block = format!("cluster {{\nname: tests\nlisten: \"{listen}\"\n{wiring}\n}}");
                NatsServer::start(index, &block)
            };
            let servers = (0..servers).map(start).collect::<Result<_, _>>()?;
            let nats = Self { servers };
            nats.wait_for_replicas().map(|()| nats)
        })
    }

    /// The value for `--cluster`.
    pub fn url(&self) -> String {
        let urls: Vec<_> = self.servers.iter().map(NatsServer::url).collect();
        urls.join(",")
    }

    /// The index of the server that leads a stream.
    #[track_caller]
    pub fn leader(&self, stream: &str) -> usize {
        let ask = |server: &NatsServer| {
            let info = server.request(&format!("$JS.API.STREAM.INFO.{stream}"), "")?;
            let name = info["cluster"]["leader"].as_str()?;
            name.strip_prefix("nats-")?.parse().ok()
        };
        wait_for("the stream has a leader", || {
            self.servers.iter().find_map(ask)
        })
    }

    /// A leader is elected before it knows of all its peers, so only a stream proves them.
    fn wait_for_replicas(&self) -> Result<(), String> {
        let ask = |verb: &str, body: &str| {
            sleep(Duration::from_millis(50));
            self.servers[0].request(&format!("$JS.API.STREAM.{verb}.probe"), body)
        };
        let config = json!({"name": "probe", "num_replicas": self.servers.len()}).to_string();
        let started = Instant::now();
        while !ask("CREATE", &config).is_some_and(|answer| answer["error"].is_null()) {
            if started.elapsed() > FORMING_TIME {
                return Err("JetStream keeps no stream on every server".into());
            }
        }
        ask("DELETE", "");
        Ok(())
    }
}

/// A running `nats-server`, or the program that `NATS_SERVER` names. `NATS_SYNC_INTERVAL` sets
/// its `sync_interval`.
pub struct NatsServer {
    pub process: Process,
    pub address: SocketAddr,
    dir: TempDir,
}

impl NatsServer {
    #[track_caller]
    fn start(index: usize, config: &str) -> Result<Self, String> {
        let (dir, address) = (TempDir::new().unwrap(), free_address());
        // Servers before 2.10 do not know the key.
        let sync = std::env::var("NATS_SYNC_INTERVAL");
        let sync = sync.map_or(String::new(), |value| format!("sync_interval: {value}"));
        // A stream reserves all the room that it may ever take.
        let text = format!(
            "server_name: nats-{index}\nlisten: \"{address}\"\nmax_payload: 17MB\n\
             jetstream {{\nstore_dir: data\nmax_file_store: 1TB\n{sync}\n}}\n{config}\n"
        );
        fs::write(dir.path().join("nats.conf"), text).unwrap();
        Ok(Self {
            process: launch(&dir)?,
            address,
            dir,
        })
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.address)
    }

    /// Starts again on the same data and ports, after `kill -9` if it still runs.
    #[track_caller]
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = retry(|| launch(&self.dir));
    }

    /// Asks JetStream's API, without credentials. `None` if nothing answers.
    pub fn request(&self, subject: &str, body: &str) -> Option<Value> {
        let mut socket = TcpStream::connect(self.address).ok()?;
        socket.set_read_timeout(Some(ANSWER_TIME)).ok()?;
        let inbox = format!("answer.{}", socket.local_addr().ok()?.port());
        let request = format!(
            "CONNECT {{\"verbose\":false}}\r\nSUB {inbox} 1\r\n\
             PUB {subject} {inbox} {}\r\n{body}\r\n",
            body.len()
        );
        socket.write_all(request.as_bytes()).ok()?;
        let lines = BufReader::new(socket).lines().map_while(Result::ok);
        let answer = lines.skip_while(|line| !line.starts_with("MSG ")).nth(1)?;
        serde_json::from_str(&answer).ok()
    }
}

fn routes(ports: &[SocketAddr]) -> String {
    let urls: Vec<_> = ports.iter().map(|port| format!("nats://{port}")).collect();
    format!("routes: {urls:?}")
}

/// The error is the log of a server that gave up.
#[track_caller]
fn launch(dir: &TempDir) -> Result<Process, String> {
    let config = fs::read_to_string(dir.path().join("nats.conf")).unwrap();
    let is_routed = config.contains("cluster {");
    // Debian installs it outside an ordinary user's PATH.
    let mut path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
    // See `tests/newer-nats.sh`. A server alone stays the system's, so that both are tried.
    if is_routed && !config.contains(OF_THE_SYSTEM) {
        path = format!("{}/target/peers/bin:{path}", repository().display());
    }
    let program = std::env::var_os("NATS_SERVER").unwrap_or_else(|| "nats-server".into());
    let process = Process::spawn(
        Command::new(program)
            .args(["-c", "nats.conf"])
            .env("PATH", path)
            .current_dir(dir)
            .stdin(Stdio::null()),
    );
    let mut signs = vec!["Server is ready"];
    signs.extend(is_routed.then_some("route connections"));
    let logs = |sign: &&str| process.wait_for_line(0, |l| l.contains(sign)).is_some();
    match signs.iter().all(logs) {
        true => Ok(process),
        false => Err(process.lines().join("\n")),
    }
}

#[track_caller]
fn retry<T>(mut start: impl FnMut() -> Result<T, String>) -> T {
    let mut log = String::new();
    for _ in 0..ATTEMPTS {
        match start() {
            Ok(started) => return started,
            Err(last) => log = last,
        }
        sleep(Duration::from_millis(200));
    }
    panic!("nats-server did not start:\n{log}");
}
