//! What a process has used, as Linux reports it.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

/// The unit of the times in `/proc`, on every architecture that Rust supports.
const TICK: Duration = Duration::from_millis(10);

pub fn resident_bytes(pid: u32) -> u64 {
    bytes_of(pid, "VmRSS:")
}

pub fn peak_resident_bytes(pid: u32) -> u64 {
    bytes_of(pid, "VmHWM:")
}

/// An allocation past this fails, which aborts a Rust program.
pub fn cap_memory(child: u32, bytes: u64) {
    let (current, maximum) = (Some(bytes), Some(bytes));
    let pid = Pid::from_raw(child as i32).unwrap();
    prlimit(Some(pid), Resource::Data, Rlimit { current, maximum }).unwrap();
}

/// The process can then open no file or connection beyond so many.
pub fn cap_open_files(child: u32, files: u64) {
    let (current, maximum) = (Some(files), Some(files));
    let pid = Pid::from_raw(child as i32).unwrap();
    prlimit(Some(pid), Resource::Nofile, Rlimit { current, maximum }).unwrap();
}

fn bytes_of(pid: u32, key: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(key));
    let kib = line.and_then(|line| line.trim().strip_suffix(" kB"));
    kib.expect("the process runs").parse::<u64>().unwrap() * 1024
}

/// User and system time of all its threads, past and present.
pub fn cpu_time(pid: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let (_, after_name) = stat.rsplit_once(") ").expect("a name in brackets");
    let ticks = after_name.split(' ').skip(11).take(2);
    TICK * ticks.map(|ticks| ticks.parse::<u32>().unwrap()).sum()
}
