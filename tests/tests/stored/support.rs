//! Running the two commands in a gateway's directory.

pub use pith_tests::prelude::*;

/// `pith` with these words, and no others.
pub fn bare(gateway: &Gateway, words: &str) -> Command {
    let mut command = gateway.pith(words);
    command.stdin(Stdio::null());
    command
}

#[track_caller]
pub fn run(command: &mut Command, status: i32, parts: &[&str]) -> Vec<String> {
    Background::start(command).finish_with(status, parts)
}

#[track_caller]
pub fn run_bare(gateway: &Gateway, words: &str, status: i32, parts: &[&str]) -> Vec<String> {
    run(&mut bare(gateway, words), status, parts)
}

pub fn send(gateway: &Gateway, topic: &str, payload: impl AsRef<[u8]>) {
    gateway
        .client("")
        .publish(Publish::new(topic, payload).qos(2));
}

/// A table of `meter` readings.
pub fn meters(litres: Range<u64>) -> String {
    litres.fold("litres\n".into(), |table, it| format!("{table}{it}\n"))
}

pub fn litres(client: &mut Client) -> Vec<u64> {
    let read = |message: &Publish| message.json()["litres"].as_u64().unwrap();
    client.drain().iter().map(read).collect()
}

/// What `pith sub --history` prints from `in.db`, without the times.
#[track_caller]
pub fn history(gateway: &Gateway, arguments: &[&str]) -> Vec<String> {
    let mut command = bare(gateway, "sub --store in.db --history --schemas");
    let lines = run(command.arg(schema_sets()).args(arguments), 0, &[]);
    lines
        .iter()
        .map(|line| line.split_once("Z ").unwrap().1.into())
        .collect()
}
