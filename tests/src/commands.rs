//! Running a program to its end, and checking what it printed.

use std::io::Write;
use std::process::{Command, Output, Stdio};

/// Shorter ways to use a [`Command`].
pub trait Run {
    /// Adds the words of `line` as arguments.
    fn words(&mut self, line: &str) -> &mut Self;

    /// Runs to the end, with `input` on standard input.
    fn fed(&mut self, input: &str) -> Output;
}

impl Run for Command {
    fn words(&mut self, line: &str) -> &mut Self {
        self.args(line.split_whitespace())
    }

    #[track_caller]
    fn fed(&mut self, input: &str) -> Output {
        self.stdin(Stdio::piped());
        self.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = self.spawn().unwrap();
        // A program that refuses its arguments may exit without reading.
        let _ = process.stdin.take().unwrap().write_all(input.as_bytes());
        process.wait_with_output().unwrap()
    }
}

/// Runs a program, and expects success.
#[track_caller]
pub fn output_of(command: &mut Command) -> Output {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("cannot run {command:?}: {error}; try `make tools`"),
    };
    let (printed, complaints) = (stdout(&output), stderr(&output));
    assert!(
        output.status.success(),
        "{command:?}: {printed}{complaints}"
    );
    output
}

/// As [`output_of`], and gives the standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    stdout(&output_of(command))
}

/// As [`output_of`], and gives the standard output followed by the standard error.
#[track_caller]
pub fn transcript(command: &mut Command) -> String {
    let output = output_of(command);
    stdout(&output) + &stderr(&output)
}

/// The standard output of a success, or the standard error of a failure.
pub fn verdict(output: Output) -> Result<String, String> {
    match output.status.success() {
        true => Ok(stdout(&output)),
        false => Err(stderr(&output)),
    }
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Expects an error that mentions `advice`, and gives the error.
#[track_caller]
pub fn assert_refused<T>(outcome: Result<T, String>, advice: &str) -> String {
    let printed = outcome.map(drop).expect_err("a refusal");
    assert_mentions(&printed, &[advice]);
    printed
}
