"""Many readings of one message in one frame."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise, takewhile

from .errors import BusyError, FrameError, TooLargeError
from .fields import Group, Object, named
from .frames import Frame
from .kinds import Float, Integer, Run
from .link import earliest
from .outbox import Outbox
from .primitives import Reader, unzigzag, varint, zigzag
from .schema import Schema

MAX_READINGS = 255
_MAX_COLUMNS = 127
_MAX_EXPANDED = 32_000
_MAX_OPEN = 1024
"""Batches that may be filling at once."""
_HAS_TAILS = 0x80


class Cell(enum.IntEnum):
    UNSIGNED = 0
    SIGNED = 1
    FOUR_BYTES = 2
    EIGHT_BYTES = 3

    def read(self, reader: Reader) -> int:
        if self is Cell.UNSIGNED:
            return reader.varint()
        if self is Cell.SIGNED:
            return unzigzag(reader.varint())
        return int.from_bytes(reader.take(4 if self is Cell.FOUR_BYTES else 8))


def layout(schema: Schema) -> list[Cell]:
    """The cells that a payload of this message most likely starts with."""
    if schema.bit_order is not None:
        # Columns cannot start inside a byte, so a packed payload is taken four bytes at a time.
        return [Cell.FOUR_BYTES] * min(schema.max_len // 4, _MAX_COLUMNS)
    cells = takewhile(lambda cell: cell is not None, chain(*map(_cells, schema.groups)))
    return [cell for cell in islice(cells, _MAX_COLUMNS) if cell is not None]


def _cells(group: Group) -> Iterator[Cell | None]:
    """None stands for a field whose number of cells varies."""
    fields = named(group)
    yield from [Cell.UNSIGNED] * ((sum(member.optional for member in fields) + 7) // 8)
    for member in fields:
        kind = member.kind
        for _ in range(member.count or 1):
            if member.max_count is not None or isinstance(kind, Run):
                yield None
            elif isinstance(kind, Object):
                yield from _cells(kind.fields)
            elif isinstance(kind, Float):
                yield Cell.FOUR_BYTES if kind.bits == 32 else Cell.EIGHT_BYTES
            else:
                yield Cell.SIGNED if isinstance(kind, Integer) and kind.signed else Cell.UNSIGNED


def pack(cells: Sequence[Cell], payloads: Sequence[bytes]) -> bytes:
    """The payload of a batch."""
    rows, columns = list(payloads), []
    for cell in cells:
        readers = [Reader(row) for row in rows]
        try:
            values = [cell.read(reader) for reader in readers]
        except FrameError:
            break
        columns.append(_column(cell, rows[0][: readers[0].position], values))
        rows = [reader.rest() for reader in readers]
    out = bytearray([len(rows), len(columns)]) + b"".join(columns)
    if any(rows):
        out[1] |= _HAS_TAILS
        for before, tail in pairwise([b"", *rows]):
            out += b"\0" if tail == before else varint(len(tail) + 1) + tail
    return bytes(out)


def _column(cell: Cell, first: bytes, values: list[int]) -> bytes:
    half = 1 << 63
    steps = [(value - above + half) % (2 * half) - half for above, value in pairwise(values)]
    base = min(steps, default=0)
    width = (max(steps, default=0) - base).bit_length()
    width = 64 if width == 63 else width
    bits = sum((step - base) << (index * width) for index, step in enumerate(steps))
    packed = bits.to_bytes((len(steps) * width + 7) // 8, "little")
    return bytes([cell << 6 | min(width, 63)]) + first + varint(zigzag(base)) + packed


@dataclass(frozen=True)
class Batching:
    """A batch leaves when it holds `readings`, or its first has waited for `delay_s`."""

    readings: int = 32
    delay_s: float = 10.0

    def __post_init__(self) -> None:
        if not 1 <= self.readings <= MAX_READINGS or not self.delay_s >= 0:
            raise ValueError(f"a batch holds 1 to {MAX_READINGS} readings, for 0 s or longer")


@dataclass(slots=True)
class _Filling:
    cells: list[Cell]
    due_at: float | None
    """None once it is due, and only waits for room in the outbox."""
    payloads: list[bytes] = field(default_factory=list)


class Batcher:
    """Fills one batch for each message, topic and QoS."""

    def __init__(self, batching: Batching, outbox: Outbox) -> None:
        self._batching = batching
        self._outbox = outbox
        self._filling: dict[Frame, _Filling] = {}

    def __len__(self) -> int:
        return len(self._filling)

    @property
    def wake_at(self) -> float | None:
        return earliest(*(batch.due_at for batch in self._filling.values()))

    def add(self, now: float, schema: Schema, reading: Frame) -> None:
        self._outbox.check_size(reading)
        key = Frame(0, reading.node, reading.id, reading.qos, topic=reading.topic)
        if key not in self._filling:
            if len(self._filling) >= _MAX_OPEN:
                self.close_all()
                raise BusyError(f"{_MAX_OPEN} batches must be sent first")
            self._filling[key] = _Filling(layout(schema), now + self._batching.delay_s)
        batch = self._filling[key]
        if len(batch.payloads) >= self._batching.readings:
            raise BusyError("a full batch must be sent first")
        batch.payloads.append(reading.body)
        if len(batch.payloads) == self._batching.readings:
            batch.due_at = None

    def close_all(self) -> None:
        for batch in self._filling.values():
            batch.due_at = None

    def queue_due(self, now: float) -> None:
        for key, batch in list(self._filling.items()):
            if batch.due_at is not None and now < batch.due_at:
                continue
            batch.due_at = None
            try:
                while batch.payloads:
                    del batch.payloads[: self._queue_first(now, key, batch)]
            except BusyError:
                continue
            del self._filling[key]

    def _queue_first(self, now: float, key: Frame, batch: _Filling) -> int:
        """Queues the most readings that make one frame, and says how many."""
        fitting, too_many = 1, len(batch.payloads) + 1
        count = len(batch.payloads)
        frame = Frame(0, key.node, key.id, key.qos, batch.payloads[0], key.topic)
        while fitting + 1 < too_many:
            if larger := self._frame(key, batch.cells, batch.payloads[:count]):
                fitting, frame = count, larger
            else:
                too_many = count
            count = (fitting + too_many) // 2
        self._outbox.push(now, frame, fitting)
        return fitting

    def _frame(self, key: Frame, cells: list[Cell], payloads: list[bytes]) -> Frame | None:
        if sum(map(len, payloads)) + len(payloads) * len(key.topic.encode()) > _MAX_EXPANDED:
            return None
        frame = Frame(0, key.node, key.id, key.qos, pack(cells, payloads), key.topic, True)
        try:
            self._outbox.check_size(frame)
        except TooLargeError:
            return None
        return frame
