//! Comparing two builds of Pith, for `PITH_BASELINE`.
//!
//! Each run of a row is a child of this program that measures one build once. The two builds
//! alternate, so that a change in the machine's load meets both.

use std::env;
use std::ffi::OsStr;
use std::process::Command;

use pith_tests::{pith, succeed};

use crate::report::{ONE_OF_TWO, Report, Series};

/// Prints each figure of a row for both builds, and its ratio run by run.
pub fn compare(report: &Report, row: &str, baseline: &OsStr) {
    let ours = pith();
    let [ours, theirs] = report.turn_about(&[ours.get_program(), baseline], |it| measure(row, it));
    for (index, (label, _)) in ours[0].iter().enumerate() {
        let [ours, theirs] = [&ours, &theirs].map(|runs| Series::of(runs, |run| run[index].1));
        let (now, before) = (ours.median(), theirs.median());
        let ratio = ours.over(&theirs);
        println!("  {label:<44} {now:>11.2} over {before:>11.2}: {ratio}");
    }
}

/// A row's labels and figures, in the order in which it shows them.
fn measure(row: &str, binary: &OsStr) -> Vec<(String, f64)> {
    let mut child = Command::new(env::current_exe().unwrap());
    child.arg(row).env_remove("PITH_BASELINE");
    child.env("PITH_BIN", binary);
    child.env("BENCH_RUNS", "1").env(ONE_OF_TWO, "1");
    let printed = succeed(&mut child);
    (printed.lines().filter_map(|line| line.split_once('\t')))
        .map(|(label, figure)| (label.into(), figure.parse().unwrap()))
        .collect()
}
