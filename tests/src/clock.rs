//! A wall clock that a test can step, for the processes that it starts.

use std::fs;

use tempfile::TempDir;

/// Debian's libfaketime. The loader replaces `$LIB` with this machine's library folder.
const LIBRARY: &str = "/usr/$LIB/faketime/libfaketimeMT.so.1";

pub const YEAR_S: i64 = 365 * 24 * 3600;

/// Moves only the wall clock of a process, as a time server does. It starts out right.
pub struct WallClock {
    dir: TempDir,
}

impl Default for WallClock {
    fn default() -> Self {
        let clock = Self {
            dir: TempDir::new().unwrap(),
        };
        clock.set_ahead(0);
        clock
    }
}

impl WallClock {
    /// Steps the clock to this many seconds after the real time, or before it if negative.
    pub fn set_ahead(&self, seconds: i64) {
        // A process reads the file at every look at the clock, so it must never be half written.
        let next = self.dir.path().join("next");
        fs::write(&next, format!("{seconds:+}\n")).unwrap();
        fs::rename(next, self.dir.path().join("offset")).unwrap();
    }

    /// Steps the clock to a minute into 1970, where a board without a battery clock boots.
    pub fn set_to_1970(&self) {
        self.set_ahead(60 - jiff::Timestamp::now().as_second());
    }

    /// The environment that puts a process on this clock.
    pub fn variables(&self) -> [(&'static str, String); 4] {
        let offset = self.dir.path().join("offset");
        [
            ("LD_PRELOAD", LIBRARY.into()),
            ("FAKETIME_TIMESTAMP_FILE", offset.display().to_string()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]
    }
}
