"""What a waking device keeps while it sleeps: its counter, and its last command."""

import random
import struct

from .config import Config
from .errors import StoreError
from .store import WakeStore
from .wake_frames import Receipt

_RECEIPT = struct.Struct(">IB")
_HAS_TAKEN, _REFUSED, _DUE = 1, 2, 4


class WakeState:
    """Without a store, which only an unsealed device may lack, it starts at a random counter."""

    def __init__(self, config: Config) -> None:
        store = config.store
        if store is not None and not isinstance(store, WakeStore):
            raise ValueError("a wake needs FileStore(path), or a store that is a WakeStore")
        self._store = store
        counter = store.load_counter() if store else None
        if counter is None:
            counter = 0 if config.key else random.getrandbits(16)
        receipt = (store.load_receipt() if store else None) or bytes(_RECEIPT.size)
        if len(receipt) != _RECEIPT.size:
            raise StoreError(f"the stored receipt has {len(receipt)} bytes, not {_RECEIPT.size}")
        number, flags = _RECEIPT.unpack(receipt)
        self.next_counter = counter
        self.last = Receipt(number, bool(flags & _REFUSED)) if flags & _HAS_TAKEN else None
        self.is_due = bool(flags & _DUE)
        """The next WAKE should carry the receipt."""
        self._saved = counter, receipt

    def save(self) -> None:
        """Writes, unless the store has it already."""
        receipt = bytes(_RECEIPT.size)
        if self.last is not None:
            flags = _HAS_TAKEN | _REFUSED * self.last.is_refusal | _DUE * self.is_due
            receipt = _RECEIPT.pack(self.last.number, flags)
        if self._store is not None and (self.next_counter, receipt) != self._saved:
            self._store.save_wake(self.next_counter, receipt)
            self._saved = self.next_counter, receipt
