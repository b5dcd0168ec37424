"""A clock for the deadlines in a journal, which a step of the system's clock does not move."""

import time
from collections.abc import Callable
from pathlib import Path

from .store import Database

_EARLIEST_WALL_MS = 1_577_836_800_000
"""A wall clock that shows a time before 2020 has not been set."""
_MOST_DOWNTIME_MS = 24 * 3600 * 1000
"""Only the wall clock knows how long a machine was off, and it may be wrong."""


class SteadyClock:
    """It starts out equal to the wall clock, and goes on from the checkpoint in the journal."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._boot = _boot_id()
        database.run(
            "CREATE TABLE IF NOT EXISTS clock (id INTEGER PRIMARY KEY, steady_ms INTEGER,"
            " wall_ms INTEGER, uptime_ms INTEGER, boot TEXT)"
        )
        saved = database.run("SELECT steady_ms, wall_ms, uptime_ms, boot FROM clock")
        self._at_boot_ms = (self._resumed_ms(*saved[0]) if saved else _wall_ms()) - _uptime_ms()
        self.save()

    def now_ms(self) -> int:
        return self._at_boot_ms + _uptime_ms()

    def wall_ms(self) -> int:
        """For labels only."""
        return _wall_ms()

    def save(self) -> None:
        """Writes a checkpoint, as a part of the open transaction if there is one."""
        uptime_ms = _uptime_ms()
        self._database.run(
            "REPLACE INTO clock VALUES (0, ?, ?, ?, ?)",
            *(self._at_boot_ms + uptime_ms, _wall_ms(), uptime_ms, self._boot),
        )

    def _resumed_ms(self, steady_ms: int, then_wall_ms: int, uptime_ms: int, boot: str) -> int:
        if boot and boot == self._boot:
            return steady_ms + _uptime_ms() - uptime_ms
        if then_wall_ms < _EARLIEST_WALL_MS:
            return steady_ms
        return steady_ms + min(max(_wall_ms() - then_wall_ms, 0), _MOST_DOWNTIME_MS)


class GivenClock:
    """An application's own clock, in seconds, for both deadlines and labels."""

    def __init__(self, seconds: Callable[[], float]) -> None:
        self._seconds = seconds

    def now_ms(self) -> int:
        return round(self._seconds() * 1000)

    def wall_ms(self) -> int:
        return self.now_ms()

    def save(self) -> None:
        """The application's clock goes on through a restart by itself."""


def _wall_ms() -> int:
    return round(time.time() * 1000)


def _uptime_ms() -> int:
    """Where the system has a clock that counts on through a suspend, this is that clock."""
    clock = getattr(time, "CLOCK_BOOTTIME", None)
    return round((time.monotonic() if clock is None else time.clock_gettime(clock)) * 1000)


def _boot_id() -> str:
    """Uptimes compare only within one boot. It is empty if the system does not name its boots."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""
