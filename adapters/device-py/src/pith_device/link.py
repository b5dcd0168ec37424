"""What a transport can carry, and how long to wait on it."""

import enum
from dataclasses import dataclass, replace
from random import Random

from .frames import MAX_FRAME


class Framing(enum.Enum):
    DATAGRAM = enum.auto()
    """Each call carries whole frames, and may be lost, doubled or overtaken."""
    STREAM = enum.auto()
    """Bytes arrive complete and in order, split anywhere."""
    COBS = enum.auto()
    """Bytes arrive in order, but may be damaged. A zero ends each frame."""


@dataclass(frozen=True)
class Link:
    framing: Framing
    pack_bytes: int
    """Frames share a transmission up to this size. A larger frame travels alone."""
    max_frame: int = MAX_FRAME

    @property
    def loses(self) -> bool:
        return self.framing is not Framing.STREAM

    @property
    def reorders(self) -> bool:
        return self.framing is Framing.DATAGRAM

    def limited_to(self, size: int) -> "Link":
        """The same link, with no frame or datagram larger than `size`."""
        return replace(
            self, pack_bytes=min(self.pack_bytes, size), max_frame=min(self.max_frame, size)
        )


UDP = Link(Framing.DATAGRAM, pack_bytes=1200)
TCP = Link(Framing.STREAM, pack_bytes=65_536)
SERIAL = Link(Framing.COBS, pack_bytes=0)


@dataclass(frozen=True)
class Timing:
    """A slow link needs longer times, at both ends."""

    first_retry_s: float = 0.5
    max_retry_s: float = 8.0
    duplicate_window_s: float = 60.0

    def __post_init__(self) -> None:
        if not 0 < self.first_retry_s <= self.max_retry_s < self.duplicate_window_s:
            raise ValueError("keep 0 < first_retry_s <= max_retry_s < duplicate_window_s")


class Backoff:
    """A timer whose waits double."""

    def __init__(self, timing: Timing, random: Random) -> None:
        self.timing = timing
        self._random = random
        self._wait = timing.first_retry_s
        self.at: float | None = None
        self.is_fresh = True
        """It has given no wait since the last reset."""

    def next_wait(self) -> float:
        """Up to a quarter is added, so that devices that lost the gateway together spread out."""
        wait, self._wait = self._wait, min(2 * self._wait, self.timing.max_retry_s)
        self.is_fresh = False
        return wait * (1 + self._random.random() / 4)

    def arm(self, now: float) -> None:
        """Starts the timer unless it runs."""
        if self.at is None:
            self.at = now + self.next_wait()

    def fire(self, now: float) -> bool:
        """Whether the time has come. If so, the timer stops."""
        if self.at is None or now < self.at:
            return False
        self.at = None
        return True

    def reset(self) -> None:
        self.at, self._wait, self.is_fresh = None, self.timing.first_retry_s, True


def earliest(*times: float | None) -> float | None:
    return min((time for time in times if time is not None), default=None)
