//! The gateway's two clocks, for every crate that needs the time.
//!
//! The wall clock says what time it is. It steps when a board without a battery clock first
//! reaches a time server, so it only labels things for people and for other systems.
//!
//! The steady clock says how much time has passed, and measures every deadline, age, window and
//! rate. It starts out equal to the wall clock and never steps. The store keeps a [`Checkpoint`]
//! of it, so that a stored deadline means the same after a restart.

mod checkpoint;

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::SystemTime,
};

pub use checkpoint::Checkpoint;
use rustix::time::{ClockId, clock_gettime};

/// The steady time minus the machine's uptime, which may wrap.
static STEADY_AT_BOOT_MS: LazyLock<AtomicU64> =
    LazyLock::new(|| AtomicU64::new(wall_ms().wrapping_sub(uptime_ms())));

/// Milliseconds since 1970, as the machine believes them to be. Never subtract two of these.
pub fn wall_ms() -> u64 {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_1970.as_millis() as u64
}

/// Milliseconds on the steady clock. Show one only through [`to_wall`].
pub fn steady_ms() -> u64 {
    steady_at(uptime_ms())
}

/// What the wall clock, as it is set now, shows at a steady time.
pub fn to_wall(steady: u64) -> u64 {
    steady.saturating_add_signed(skew_ms())
}

/// The steady time at which the wall clock, as it is set now, shows `wall`.
pub fn to_steady(wall: u64) -> u64 {
    wall.saturating_add_signed(-skew_ms())
}

/// Sets the steady clock. Only a store calls this, as it opens and before any deadline is made.
pub fn set_steady_ms(steady: u64) {
    STEADY_AT_BOOT_MS.store(steady.wrapping_sub(uptime_ms()), Ordering::Relaxed);
}

/// How far the wall clock is ahead of the steady one.
fn skew_ms() -> i64 {
    /// The clocks are not read at one instant. Passing over so small a difference lets a time be
    /// shown the same twice, as long as the wall clock has never stepped.
    const JITTER_MS: u64 = 20;
    let skew = wall_ms().wrapping_sub(steady_ms()).cast_signed();
    if skew.unsigned_abs() <= JITTER_MS {
        0
    } else {
        skew
    }
}

fn steady_at(uptime_ms: u64) -> u64 {
    uptime_ms.wrapping_add(STEADY_AT_BOOT_MS.load(Ordering::Relaxed))
}

/// Unlike `Instant`, this counts on while the machine is suspended, and across restarts.
fn uptime_ms() -> u64 {
    let uptime = clock_gettime(ClockId::Boottime);
    uptime.tv_sec as u64 * 1000 + uptime.tv_nsec as u64 / 1_000_000
}
