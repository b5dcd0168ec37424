//! Has glibc's allocator give freed memory back to the system, so that resident memory follows the
//! budget. Left alone, it keeps what a burst took, and keeps it apart for each thread. The
//! allocators of other systems give memory back by themselves.

#![allow(unsafe_code, reason = "these two calls of glibc have no safe wrapper")]

use std::{fs, thread, time::Duration};

use pith_plugin::Budget;

/// A buffer of this size is mapped by itself, and so goes back as it is freed.
const MAPPED_BYTES: i32 = 1 << 20;
/// How much free memory may stay at the end of a heap, to spare a system call for each batch.
const SPARE_BYTES: i32 = 4 << 20;
/// The heaps are trimmed when they hold this much more, beside the budget's use, than at best.
const SLACK_BYTES: usize = 8 << 20;
const CHECK_EVERY: Duration = Duration::from_millis(250);
/// Memory that is freed outside the budget, as by the store, goes back after this many checks.
const LATEST_CHECKS: u32 = 20;

/// Starts a thread that runs until the process ends. A trim walks the heaps, which may take a while.
pub fn give_memory_back(budget: Budget) -> std::io::Result<()> {
    // SAFETY: `mallopt` takes no pointers, and locks the allocator itself.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MAPPED_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, SPARE_BYTES);
    }
    let uncounted = move || resident_bytes().saturating_sub(budget.total());
    let keep = move || {
        let (mut at_start, mut least, mut checks) = (uncounted(), uncounted(), 0);
        loop {
            thread::sleep(CHECK_EVERY);
            let now = uncounted();
            (at_start, least, checks) = (at_start.min(now), least.min(now), checks + 1);
            if now > least + SLACK_BYTES || checks >= LATEST_CHECKS && now > at_start + SLACK_BYTES
            {
                // SAFETY: as above.
                unsafe { libc::malloc_trim(0) };
                (least, checks) = (uncounted(), 0);
            }
        }
    };
    let builder = thread::Builder::new().name("pith-memory".into());
    builder.spawn(keep).map(drop)
}

fn resident_bytes() -> usize {
    let kibibytes = || {
        let status = fs::read_to_string("/proc/self/status").ok()?;
        let (_, rest) = status.split_once("RssAnon:")?;
        rest.split_whitespace().next()?.parse::<usize>().ok()
    };
    kibibytes().unwrap_or(0) << 10
}
