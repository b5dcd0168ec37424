//! Runs the example as its manual page says, with Mosquitto's client.

use std::{
    fs,
    io::{BufRead, BufReader, Lines},
    path::Path,
    process::{Child, ChildStderr, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

const PROGRAM: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../debug/examples/tanks");

struct Gateway {
    process: Child,
    log: Lines<BufReader<ChildStderr>>,
    port: String,
}

impl Gateway {
    fn start(folder: &Path) -> Self {
        let ports = ["--mqtt", "--compact", "--http"].map(|flag| format!("{flag}=127.0.0.1:0"));
        let mut serve = Command::new(PROGRAM);
        serve
            .current_dir(folder)
            .args(["serve", "--log-format=json"]);
        let mut process = serve.args(ports).stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(process.stderr.take().unwrap()).lines();
        let mut gateway = Self {
            process,
            log,
            port: String::new(),
        };
        let line = gateway.wait_for(r#""listener":"mqtt""#);
        gateway.port = line.rsplit(':').next().unwrap().replace(['"', '}'], "");
        gateway.wait_for(r#""ready""#);
        gateway
    }

    fn wait_for(&mut self, part: &str) -> String {
        let mut lines = self.log.by_ref().map(Result::unwrap);
        lines.find(|line| line.contains(part)).expect(part)
    }

    fn publish(&self, payload: &str) {
        let mut publish = Command::new("mosquitto_pub");
        publish.args(["-p", &self.port, "-q", "1", "-t", "tanks/7", "-m", payload]);
        assert!(publish.status().unwrap().success());
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn decoded_messages_wait_for_a_failing_output_across_a_crash() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tanks");
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    let config = "[tanks]\ntopics = ['tanks/+']\nfile = 'out/low.txt'";
    fs::write(folder.join("pith.toml"), config).unwrap();

    let mut gateway = Gateway::start(&folder);
    gateway.publish("level");
    gateway.wait_for("is not name=number");
    for payload in ["level=3.5 pump=1", "level=9", "level=1"] {
        gateway.publish(payload);
    }
    gateway.wait_for("a batch will be repeated");
    drop(gateway);

    fs::create_dir(folder.join("out")).unwrap();
    let gateway = Gateway::start(&folder);
    gateway.publish("level=2");
    let written = || fs::read_to_string(folder.join("out/low.txt")).unwrap_or_default();
    let deadline = Instant::now() + Duration::from_secs(30);
    while !written().ends_with("2.0}\n") && Instant::now() < deadline {
        sleep(Duration::from_millis(20));
    }
    let written = written();
    let fields = written.lines().map(|line| line.rsplit(' ').next().unwrap());
    let expected = [
        r#"{"level":3.5,"pump":1.0}"#,
        r#"{"level":1.0}"#,
        r#"{"level":2.0}"#,
    ];
    assert_eq!(fields.collect::<Vec<_>>(), expected);
}

#[test]
fn the_plugin_is_listed_and_the_manual_shows_its_source() {
    let listed = Command::new(PROGRAM)
        .arg("plugins")
        .output()
        .unwrap()
        .stdout;
    assert!(String::from_utf8(listed).unwrap().contains("tanks"));
    let page = include_str!("../../../docs/plugins.md");
    assert!(page.contains(include_str!("../src/main.rs")));
}
