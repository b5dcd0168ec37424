"""A device's frame numbers."""

from random import Random

from .errors import StoreError
from .store import Store

_RESERVED = 256
"""Numbers set aside by one write to the store."""
_REST_S = 120.0
"""How long the number of an answered publish rests, on a link that can reorder."""


class Counter:
    """It never wraps; frames that are not sealed carry its low 16 bits."""

    def __init__(self, store: Store | None, random: Random, sealed: bool) -> None:
        saved = None if store is None else store.load_counter()
        self.next = saved if saved is not None else 0 if sealed else random.getrandbits(16)
        self._store = store
        self._sealed = sealed
        self._saved = self._highest_saved = self.next
        self.is_frugal = False
        """Sets nothing aside, so that restarts do not leave a stored frame's number far behind."""
        self._rests_until: dict[int, float] = {}

    def take(self, count: int = 1, *, remembered: bool) -> int:
        """The first of `count` numbers. One that the gateway may remember never comes again."""
        end = self.next + count
        if self._store is not None and (remembered or self._sealed) and end > self._saved:
            self._reserve(self._store, end)
        first, self.next = self.next, end
        return first

    def _reserve(self, store: Store, end: int) -> None:
        if self._sealed and (store.load_counter() or 0) > self._highest_saved:
            raise StoreError("a wake or another device has used this store; make a new device")
        if self.is_frugal:
            reserved = end
        elif self._sealed:
            # The gateway takes a jump to a multiple for a boot, and counts no gaps.
            reserved = end + -end % _RESERVED
        else:
            reserved = self.next + _RESERVED
        # Raised first, since a save that raises an error may still have reached the disk.
        self._highest_saved = max(self._highest_saved, reserved)
        store.save_counter(reserved)
        self._saved = reserved

    def forget_reserve(self) -> None:
        """The last save may have been rolled back."""
        self._saved = 0

    def rest(self, now: float, seq: int) -> None:
        self._rests_until[seq] = now + _REST_S

    def resting_until(self, now: float) -> float | None:
        """When the next number may go on a QoS 1 or 2 publish, if that is not now."""
        until = self._rests_until.get(self.next & 0xFFFF, now)
        return until if until > now else None
