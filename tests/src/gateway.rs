//! The real binary, running in a directory of its own.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use crate::compact::{Device, Transport};
use crate::mqtt::{Client, Connect, Version};
use crate::{
    Metrics, Nats, PATIENCE, Process, Run, WallClock, free_address, holds_within, http, pith,
    repository, schema_sets, succeed,
};

/// The listeners that have a flag, whose name is also the listener's name in the log.
const MAIN_LISTENERS: [&str; 3] = ["mqtt", "compact", "http"];

pub const DROPPED: &str = "pith_messages_dropped_total";

/// The rule that gives devices every topic, and not only those of their messages.
pub const ALL_TOPICS: &str =
    "\n[[auth.rule]]\nwho = '*'\nallow = ['publish', 'subscribe']\ntopic = '#'\n";

/// Whether `PITH_TESTS_CLUSTER=1` gives each gateway that names no cluster a NATS server of its
/// own. A test that this would defeat is marked `#[needs(embedded_store)]`.
pub fn always_clustered() -> bool {
    std::env::var("PITH_TESTS_CLUSTER").is_ok_and(|value| value == "1")
}

/// What a gateway starts from. Its directory holds `pith.toml`, and its data in `data`.
pub struct GatewayBuilder {
    dir: TempDir,
    schemas: Vec<PathBuf>,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
    has_fixed_ports: bool,
    own_nats: Option<Nats>,
}

impl GatewayBuilder {
    /// Sets the text of `pith.toml`.
    pub fn config(self, text: &str) -> Self {
        self.file("pith.toml", text)
    }

    /// Writes a file in the gateway's directory.
    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        self.write(name, contents.as_ref());
        self
    }

    /// Replaces [`schema_sets`] as `--schemas`. Paths are relative to the gateway's directory.
    pub fn schemas(mut self, paths: &[&str]) -> Self {
        self.schemas = paths.iter().map(PathBuf::from).collect();
        self
    }

    /// Writes a message set, and makes it the only one.
    pub fn only_set(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        self.file(name, contents).schemas(&[name])
    }

    /// Unpacks an archive of `tests/fixtures` in the gateway's directory.
    #[track_caller]
    pub fn unpack(self, fixture: &str) -> Self {
        let archive = repository().join("tests/fixtures").join(fixture);
        let mut tar = Command::new("tar");
        tar.current_dir(self.dir()).words("--no-same-owner -xzf");
        succeed(tar.arg(archive));
        self
    }

    /// Adds arguments to `pith serve`.
    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(|&a| a.into()));
        self
    }

    /// Makes the gateway one of the cluster on these servers.
    pub fn cluster(self, nats: &Nats) -> Self {
        self.args(&["--cluster", &nats.url()])
    }

    /// Names the main ports, so that a gateway which starts itself again keeps them.
    pub fn on_fixed_ports(mut self) -> Self {
        self.has_fixed_ports = true;
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Puts the gateway on a wall clock that the test steps.
    pub fn clock(self, clock: &WallClock) -> Self {
        let variables = clock.variables();
        (variables.iter()).fold(self, |builder, (name, value)| builder.env(name, value))
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// `pith` in the gateway's directory, for what must be done before it starts.
    pub fn command(&self) -> Command {
        let mut command = pith();
        command.current_dir(self.dir());
        command
    }

    /// Starts the gateway and waits until it is ready.
    #[track_caller]
    pub fn start(self) -> Gateway {
        match self.try_start() {
            Ok(gateway) => gateway,
            Err(log) => panic!("the gateway did not start:\n{log}"),
        }
    }

    /// Expects the gateway to refuse to start, and gives what it printed.
    #[track_caller]
    pub fn refusal(self) -> String {
        self.try_start()
            .err()
            .expect("the gateway refuses to start")
    }

    /// As [`GatewayBuilder::start`], but a gateway that refuses to start gives what it printed.
    #[track_caller]
    pub fn try_start(mut self) -> Result<Gateway, String> {
        if always_clustered() && !self.names_a_cluster() {
            let nats = Nats::start(1);
            self = self.cluster(&nats);
            self.own_nats = Some(nats);
        }
        let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
        let process = loop {
            if !self.has_fixed_ports {
                break self.launch([any_port; 3])?;
            }
            match self.launch([(); 3].map(|()| free_address())) {
                Err(log) if log.contains("in use") => {}
                outcome => break outcome?,
            }
        };
        Ok(Gateway {
            listeners: listeners(&process),
            process,
            setup: self,
        })
    }

    fn names_a_cluster(&self) -> bool {
        let config = fs::read_to_string(self.dir().join("pith.toml")).unwrap_or_default();
        config.contains("[cluster]") || self.arguments.iter().any(|a| a == "--cluster")
    }

    #[track_caller]
    fn launch(&self, addresses: [SocketAddr; 3]) -> Result<Process, String> {
        let mut command = self.command();
        command.args(["serve", "--config", "pith.toml", "--data", "data"]);
        command.args(["--log-format", "json"]);
        for (listener, address) in MAIN_LISTENERS.iter().zip(addresses) {
            command.args([format!("--{listener}"), address.to_string()]);
        }
        for path in &self.schemas {
            command.arg("--schemas").arg(path);
        }
        command.args(&self.arguments).envs(self.variables.clone());

        let mut process = Process::spawn(command.stdin(Stdio::null()));
        if find(&process, 0, |line| line["message"] == "ready").is_some() {
            return Ok(process);
        }
        let status = process.wait();
        assert!(!status.success(), "a failed start exited with success");
        Err(process.lines().join("\n"))
    }

    fn write(&self, name: &str, contents: &[u8]) {
        let path = self.dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
}

/// A running `pith serve` on free loopback ports. Dropping it kills it, and fails the test if the
/// gateway logged a panic.
pub struct Gateway {
    process: Process,
    listeners: Vec<(String, SocketAddr)>,
    setup: GatewayBuilder,
}

impl Gateway {
    /// An empty configuration and [`schema_sets`].
    pub fn builder() -> GatewayBuilder {
        GatewayBuilder {
            dir: TempDir::new().unwrap(),
            schemas: vec![schema_sets()],
            arguments: Vec::new(),
            variables: Vec::new(),
            has_fixed_ports: false,
            own_nats: None,
        }
        .config("")
    }

    /// Starts with `config` as the text of `pith.toml`.
    #[track_caller]
    pub fn start(config: &str) -> Self {
        Self::builder().config(config).start()
    }

    /// The address of the first listener of a kind, named as in the log: `mqtts`, `ws`...
    #[track_caller]
    pub fn address(&self, listener: &str) -> SocketAddr {
        let found = self.listeners.iter().find(|(name, _)| name == listener);
        found.expect("the gateway has such a listener").1
    }

    pub fn mqtt(&self) -> SocketAddr {
        self.address("mqtt")
    }

    pub fn compact(&self) -> SocketAddr {
        self.address("compact")
    }

    pub fn http(&self) -> SocketAddr {
        self.address("http")
    }

    /// An MQTT 5 client with a clean session.
    #[track_caller]
    pub fn client(&self, id: &str) -> Client {
        self.connect(&Connect::new(Version::V5, id))
    }

    /// An MQTT client that the gateway must accept.
    #[track_caller]
    pub fn connect(&self, connect: &Connect) -> Client {
        Client::connect(self.mqtt(), connect)
    }

    /// A compact device with a clean session.
    #[track_caller]
    pub fn device(&self, transport: Transport, node: u16) -> Device {
        Device::connect(transport, self.compact(), node)
    }

    pub fn dir(&self) -> &Path {
        self.setup.dir()
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Writes a file in the gateway's directory, such as a new `pith.toml`.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        self.setup.write(name, contents.as_ref());
    }

    /// Adds [`ALL_TOPICS`] to `pith.toml`, for the next reload.
    pub fn allow_all_topics(&self) {
        let config = fs::read_to_string(self.dir().join("pith.toml")).unwrap();
        self.write("pith.toml", config + ALL_TOPICS);
    }

    /// `pith`, in the gateway's directory.
    pub fn command(&self) -> Command {
        self.setup.command()
    }

    /// `pith` with the words of `line`. A device's counters go in the gateway's directory too.
    pub fn pith(&self, line: &str) -> Command {
        let mut command = self.command();
        command.env("XDG_STATE_HOME", self.dir()).words(line);
        command
    }

    /// Runs another `pith` command to its end, in the gateway's directory.
    pub fn run(&self, line: &str) -> Output {
        self.pith(line).output().expect("pith runs")
    }

    /// As [`Gateway::run`], but expects success and gives the standard output.
    #[track_caller]
    pub fn must(&self, line: &str) -> String {
        succeed(&mut self.pith(line))
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let response = http::get(self.http(), "/metrics");
        assert_eq!(response.status, 200, "{response:?}");
        Metrics(response.body)
    }

    /// The sum of the series called `name` that carry `labels`, now; 0 if there is none.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        self.metrics().count(name, labels)
    }

    #[track_caller]
    pub fn assert_metric(&self, name: &str, labels: &[(&str, &str)], expected: u64) {
        assert_eq!(self.metric(name, labels), expected, "{name} {labels:?}");
    }

    /// Waits until a metric is exactly `expected`.
    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, labels: &[(&str, &str)], expected: u64) {
        if !holds_within(PATIENCE, || self.metric(name, labels) == expected) {
            self.assert_metric(name, labels, expected);
        }
    }

    /// How many messages have been dropped for `reason`.
    #[track_caller]
    pub fn drops(&self, reason: &str) -> u64 {
        self.metric(DROPPED, &[("reason", reason)])
    }

    #[track_caller]
    pub fn wait_for_drops(&self, reason: &str, expected: u64) {
        self.wait_for_metric(DROPPED, &[("reason", reason)], expected);
    }

    /// How many inputs have been rejected for `reason`.
    #[track_caller]
    pub fn rejects(&self, reason: &str) -> u64 {
        self.metric("pith_rejects_total", &[("reason", reason)])
    }

    #[track_caller]
    pub fn wait_for_rejects(&self, reason: &str, expected: u64) {
        self.wait_for_metric("pith_rejects_total", &[("reason", reason)], expected);
    }

    /// The log since the last start.
    pub fn log(&self) -> Vec<Value> {
        log(&self.process)
    }

    /// Waits for a line, old or new, whose message contains `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> Value {
        self.wait_for_log_where(|line| line["message"].as_str().is_some_and(|m| m.contains(text)))
    }

    #[track_caller]
    pub fn wait_for_log_where(&self, fits: impl Fn(&Value) -> bool) -> Value {
        find(&self.process, 0, fits).expect("the gateway logs such a line")
    }

    /// Sends SIGHUP and waits for the outcome. The error is the `reload failed` line.
    #[track_caller]
    pub fn reload(&self) -> Result<(), Value> {
        let before = self.process.lines().len();
        self.process.hang_up();
        let line = find(&self.process, before, |line| {
            line["message"] == "reloaded" || line["message"] == "reload failed"
        });
        match line.expect("the gateway logs the outcome of a reload") {
            line if line["message"] == "reloaded" => Ok(()),
            line => Err(line),
        }
    }

    /// Replaces `pith.toml`, and expects a reload to take it.
    #[track_caller]
    pub fn reconfigure(&self, config: impl AsRef<[u8]>) {
        self.write("pith.toml", config);
        self.reload().unwrap();
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.process.terminate()
    }

    /// Stops with SIGTERM, expects a successful exit, and starts again.
    #[track_caller]
    pub fn restart_cleanly(&mut self) {
        assert!(self.terminate().success());
        self.restart();
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    pub fn is_running(&mut self) -> bool {
        self.process.is_running()
    }

    /// Starts again on the same data and the same three main ports, after `kill -9` if it still
    /// runs. A further listener on port 0 gets a new port.
    #[track_caller]
    pub fn restart(&mut self) {
        if let Err(log) = self.try_restart() {
            panic!("the gateway did not restart:\n{log}");
        }
    }

    /// As [`Gateway::restart`], but a gateway that refuses to start gives what it printed.
    #[track_caller]
    pub fn try_restart(&mut self) -> Result<(), String> {
        self.kill();
        self.assert_no_panic();
        let addresses = MAIN_LISTENERS.map(|listener| self.address(listener));
        let deadline = Instant::now() + PATIENCE;
        self.process = loop {
            match self.setup.launch(addresses) {
                // A parallel test's connection may have borrowed a port meanwhile.
                Err(log) if log.contains("in use") && Instant::now() < deadline => {
                    thread::sleep(Duration::from_millis(200));
                }
                outcome => break outcome?,
            }
        };
        self.listeners = listeners(&self.process);
        Ok(())
    }

    fn assert_no_panic(&self) {
        let lines = self.process.lines();
        let panic = lines.iter().find(|line| line.contains("panicked at"));
        assert_eq!(panic, None, "the gateway panicked");
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.kill();
            self.assert_no_panic();
        }
    }
}

fn log(process: &Process) -> Vec<Value> {
    let parse = |line: &String| serde_json::from_str(line).ok();
    process.lines().iter().filter_map(parse).collect()
}

fn find(process: &Process, skip: usize, fits: impl Fn(&Value) -> bool) -> Option<Value> {
    let parse = |line: &str| serde_json::from_str::<Value>(line).ok();
    parse(&process.wait_for_line(skip, |line| parse(line).is_some_and(|line| fits(&line)))?)
}

fn listeners(process: &Process) -> Vec<(String, SocketAddr)> {
    log(process)
        .iter()
        .filter(|line| line["message"] == "listening")
        .map(|line| {
            let text = |key: &str| line[key].as_str().expect("a listener and its address");
            (text("listener").into(), text("address").parse().unwrap())
        })
        .collect()
}
