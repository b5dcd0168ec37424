//! How the steady clock goes on after a restart. The store saves a checkpoint and resumes from it.

use std::{fs, sync::LazyLock};

use crate::{steady_at, uptime_ms, wall_ms};

/// A wall clock that shows a time before 2020 has not been set.
const EARLIEST_WALL_MS: u64 = 1_577_836_800_000;

/// Only the wall clock knows how long a machine was off, and it may be wrong. A day lets
/// short-lived commands and tokens expire, and is too little to empty a week's log.
const MOST_DOWNTIME_MS: u64 = 24 * 3600 * 1000;

/// The kernel's random name for this boot, or 0 if it does not say.
static BOOT: LazyLock<u128> = LazyLock::new(|| {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    u128::from_str_radix(&id.trim().replace('-', ""), 16).unwrap_or(0)
});

/// All of the clocks at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Checkpoint {
    pub steady_ms: u64,
    pub wall_ms: u64,
    pub uptime_ms: u64,
    /// Uptimes compare only within one boot. It is 0 when the boot is not known.
    pub boot: u128,
}

impl Checkpoint {
    pub fn now() -> Self {
        let uptime_ms = uptime_ms();
        Self {
            steady_ms: steady_at(uptime_ms),
            wall_ms: wall_ms(),
            uptime_ms,
            boot: *BOOT,
        }
    }

    /// For data whose deadlines were all written in wall time, the last of them at `wall_ms`.
    pub fn at_wall(wall_ms: u64) -> Self {
        Self {
            steady_ms: wall_ms,
            wall_ms,
            uptime_ms: 0,
            boot: 0,
        }
    }

    /// The steady time at `now`, if this checkpoint was the last one saved.
    pub fn resumed_ms(&self, now: &Self) -> u64 {
        let is_same_boot = self.boot != 0 && self.boot == now.boot;
        let passed_ms = match now.uptime_ms.checked_sub(self.uptime_ms) {
            Some(exact_ms) if is_same_boot => exact_ms,
            _ if self.wall_ms < EARLIEST_WALL_MS => 0,
            _ => (now.wall_ms.saturating_sub(self.wall_ms)).min(MOST_DOWNTIME_MS),
        };
        self.steady_ms.saturating_add(passed_ms)
    }

    /// The stored form.
    pub fn to_bytes(&self) -> Vec<u8> {
        let times = [self.steady_ms, self.wall_ms, self.uptime_ms].map(u64::to_le_bytes);
        [times.as_flattened(), &self.boot.to_le_bytes()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (steady, rest) = bytes.split_first_chunk()?;
        let (wall, rest) = rest.split_first_chunk()?;
        let (uptime, rest) = rest.split_first_chunk()?;
        Some(Self {
            steady_ms: u64::from_le_bytes(*steady),
            wall_ms: u64::from_le_bytes(*wall),
            uptime_ms: u64::from_le_bytes(*uptime),
            boot: u128::from_le_bytes(*rest.first_chunk()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 3_600_000;
    const TODAY: u64 = 1_800_000_000_000;

    fn at(wall_ms: u64, uptime_ms: u64, boot: u128) -> Checkpoint {
        Checkpoint {
            steady_ms: 500,
            wall_ms,
            uptime_ms,
            boot,
        }
    }

    #[test]
    fn a_restart_within_one_boot_ignores_the_wall_clock() {
        for wall_ms in [0, TODAY, TODAY + 9000 * HOUR] {
            assert_eq!(at(TODAY, 10, 1).resumed_ms(&at(wall_ms, 70, 1)), 560);
        }
    }

    #[test]
    fn a_reboot_counts_the_time_off_up_to_a_day() {
        let passed = |before, after| at(before, 10, 1).resumed_ms(&at(after, 70, 2)) - 500;
        assert_eq!(passed(TODAY, TODAY + HOUR), HOUR);
        assert_eq!(passed(TODAY, TODAY + 9000 * HOUR), 24 * HOUR);
        assert_eq!(passed(TODAY, 0), 0, "it boots in 1970");
        assert_eq!(passed(HOUR, TODAY), 0, "it has found the time since");
    }

    #[test]
    fn an_unknown_boot_is_never_the_same_boot() {
        assert_eq!(at(TODAY, 10, 0).resumed_ms(&at(TODAY + 5, 70, 0)), 505);
    }

    #[test]
    fn the_stored_form_comes_back_whole_or_not_at_all() {
        let (checkpoint, bytes) = (at(TODAY, 10, 1), at(TODAY, 10, 1).to_bytes());
        assert_eq!(Checkpoint::from_bytes(&bytes), Some(checkpoint));
        assert_eq!(Checkpoint::from_bytes(&bytes[1..]), None);
    }
}
