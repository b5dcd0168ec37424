//! A plugin from outside the server, in a real gateway.
//!
//! `Builder::run` takes over the process and its arguments, so this test has no harness: it runs
//! itself again as a `pith` that has the plugin.

use std::{
    env, fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Child, Command, ExitCode, Stdio},
};

use pithmq::plugin::{
    Declaration, Host, Plugin, PluginError, PluginState, Reloads,
    axum::{Router, routing::get},
};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use tokio::sync::watch;

const AS_PITH: &str = "OWN_PLUGIN_AS_PITH";

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    word: String,
    file: PathBuf,
    size: u8,
}

/// Serves its word, its size, its file, and the word that it saved at its last stop.
#[derive(Default)]
struct Notes {
    word: watch::Sender<String>,
    rest: String,
    state: Option<PluginState>,
}

impl Plugin for Notes {
    const NAME: &str = "my-notes";
    const PROVIDES: &str = "A word over HTTP";
    const TABLE: &str = "my_notes";
    type Config = Config;

    fn declare(config: &mut Config, declaration: &mut Declaration) -> Result<(), PluginError> {
        if config.word == "no" {
            return Err("choose another word".into());
        }
        declaration.paths([&mut config.file]);
        declaration.reloads = Reloads::Keys(&["word"]);
        Ok(())
    }

    async fn start(&mut self, config: &Config, host: &mut Host) -> Result<(), PluginError> {
        let state = self.state.insert(host.context.state_of(Self::NAME));
        let (saved, file) = (state.scan().await?, fs::read_to_string(&config.file)?);
        self.rest = format!("{} {file} {saved:?}", config.size);
        self.reload(config);
        // Its name starts with ours, and yet our scan must never show its keys.
        let other = host.context.state_of("my-notes-2");
        Ok(other.put("word", "other".into()).await?)
    }

    fn routes(&mut self) -> Router {
        let (word, rest) = (self.word.subscribe(), self.rest.clone());
        Router::new().route(
            "/notes",
            get(async move || format!("{} {rest}", *word.borrow())),
        )
    }

    fn reload(&mut self, config: &Config) {
        self.word.send_replace(config.word.clone());
    }

    async fn save(&mut self) {
        let (state, word) = (self.state.take().unwrap(), self.word.borrow().clone());
        state.put("word", word.into()).await.unwrap();
    }
}

fn pith(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env_clear().env(AS_PITH, "").current_dir(folder);
    command.env("PITH_CONFIG", "site/pith.toml");
    command.args(arguments.split(' '));
    command
}

/// All that the command prints.
fn run(folder: &Path, arguments: &str, succeeds: bool) -> String {
    let output = pith(folder, arguments).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.success(), succeeds, "{text}");
    text
}

struct Gateway(Child, String);

impl Gateway {
    fn start(command: &mut Command) -> Self {
        command.args(["--mqtt", "--compact", "--http"].map(|it| format!("{it}=127.0.0.1:0")));
        let child = command.arg("--log-format=json").stderr(Stdio::piped());
        let mut gateway = Self(child.spawn().unwrap(), String::new());
        let lines = BufReader::new(gateway.0.stderr.as_mut().unwrap()).lines();
        let mut events = lines.map(|line| {
            let line = line.unwrap();
            serde_json::from_str::<serde_json::Value>(&line).expect(&line)
        });
        let event = events.find(|event| event["listener"] == "http").unwrap();
        gateway.1 = event["address"].as_str().unwrap().into();
        gateway
    }

    fn notes(&self) -> String {
        let (mut stream, mut answer) = (TcpStream::connect(&self.1).unwrap(), String::new());
        stream.write_all(b"GET /notes HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer.split_once("\r\n\r\n").unwrap().1.into()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        self.0.wait().unwrap();
    }
}

fn main() -> ExitCode {
    if env::var_os(AS_PITH).is_some() {
        return pithmq::Builder::default().plugin(Notes::default()).run();
    }
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::create_dir(folder.join("site")).unwrap();
    fs::write(folder.join("site/text"), "beside").unwrap();
    let configure = |keys: &str| {
        let table = format!("[my_notes]\nfile = 'text'\n{keys}");
        fs::write(folder.join("site/pith.toml"), table).unwrap();
    };

    let listed = run(folder, "plugins", true);
    for name in ["my-notes ", "mqtt ", "callbacks "] {
        assert!(listed.lines().any(|it| it.starts_with(name)), "{listed}");
    }
    configure("size = 300");
    let refused = run(folder, "serve", false);
    assert!(
        refused.contains("line 3") && refused.contains("u8"),
        "{refused}"
    );

    configure("word = 'one'");
    let gateway = Gateway::start(pith(folder, "serve").env("PITH_MY_NOTES_SIZE", "7"));
    assert_eq!(gateway.notes(), "one 7 beside []");
    configure("word = 'no'");
    assert!(run(folder, "reload", false).contains("choose another word"));
    assert_eq!(gateway.notes(), "one 7 beside []");
    configure("word = 'two'");
    assert_eq!(run(folder, "reload", true), "Reloaded.\n");
    assert_eq!(gateway.notes(), "two 7 beside []");
    drop(gateway);

    run(folder, "backup copy", true);
    run(folder, "restore copy --data restored", true);
    let gateway = Gateway::start(&mut pith(folder, "serve --data restored"));
    assert_eq!(gateway.notes(), r#"two 0 beside [(b"word", b"two")]"#);
    configure("word = 'three'\nsize = 1");
    let answer = run(folder, "reload --data restored", true);
    assert!(answer.ends_with("next start: my_notes.size\n"), "{answer}");
    ExitCode::SUCCESS
}
