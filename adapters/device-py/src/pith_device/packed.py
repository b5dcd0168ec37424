"""The payload of a packed message, whose values take any number of bits."""

from functools import partial
from typing import Literal

from .errors import MisfitError
from .fields import Field, Filler, Group, Object, Packing, within
from .kinds import Run, Scalar
from .primitives import Reader

BitOrder = Literal["msb", "lsb"]


class _Writer:
    def __init__(self, order: BitOrder) -> None:
        self.out = bytearray()
        self._order = order
        # The bits that do not yet fill a byte, and how many they are.
        self._pending = self._held = 0

    def put(self, number: int, bits: int) -> None:
        whole, rest = divmod(self._held + bits, 8)
        if self._order == "msb":
            done, self._pending = divmod(self._pending << bits | number, 1 << rest)
            self.out += done.to_bytes(whole, "big")
        else:
            self._pending, done = divmod(self._pending | number << self._held, 1 << 8 * whole)
            self.out += done.to_bytes(whole, "little")
        self._held = rest

    def pad(self) -> None:
        self.put(0, -self._held % 8)


class _Reader:
    def __init__(self, source: Reader, order: BitOrder) -> None:
        self.source = source
        self._order = order
        # The unread bits of the last byte that was taken, and how many they are.
        self._pending = self._held = 0

    def take(self, bits: int) -> int:
        more = self.source.take((bits - self._held + 7) // 8)
        rest = self._held + 8 * len(more) - bits
        if self._order == "msb":
            held = self._pending << 8 * len(more) | int.from_bytes(more, "big")
            number, self._pending = divmod(held, 1 << rest)
        else:
            held = self._pending | int.from_bytes(more, "little") << self._held
            self._pending, number = divmod(held, 1 << bits)
        self._held = rest
        return number

    def pad(self) -> None:
        if self.take(self._held):
            raise MisfitError("has a bit set in its padding")


def write_group(group: Group, owner: object, order: BitOrder) -> bytes:
    out = _Writer(order)
    _put_fields(group, owner, out)
    out.pad()
    return bytes(out.out)


def read_group(group: Group, source: Reader, order: BitOrder) -> dict[str, object]:
    reader = _Reader(source, order)
    values = _take_fields(group, reader)
    reader.pad()
    return values


def _swapped(number: int, packing: Packing) -> int:
    if not packing.swapped:
        return number
    return int.from_bytes(number.to_bytes(packing.bits // 8, "big"), "little")


def _sign(packing: Packing) -> int:
    return 1 << packing.bits - 1 if packing.signed else 0


def _packing(field: Field) -> Packing:
    """An object has no bits of its own."""
    return field.packing or Packing(0)


def _put_fields(group: Group, owner: object, out: _Writer) -> None:
    for field in group:
        if isinstance(field, Filler):
            out.put(field.const or 0, field.bits)
            continue
        with within(f".{field.name}"):
            _put_field(field, getattr(owner, field.name), out)


def _put_field(field: Field, value: object, out: _Writer) -> None:
    packing = _packing(field)
    if field.optional and packing.absent is None:
        out.put(value is not None, 1)
    if field.optional and value is None:
        if packing.absent is not None:
            out.put(_swapped(packing.absent, packing), packing.bits)
        return
    values = field.values_in(value)
    if field.max_count is not None:
        out.put(len(values), field.max_count.bit_length())
    for each in values:
        _put_value(field, each, out)


def _put_value(field: Field, value: object, out: _Writer) -> None:
    kind, packing = field.kind, _packing(field)
    if isinstance(kind, Object):
        _put_fields(kind.fields, kind.checked(value), out)
    elif isinstance(kind, Run):
        content = kind.content_of(value)
        out.put(len(content), packing.bits)
        out.pad()
        out.out += content
    elif isinstance(kind, Scalar):
        bits = (kind.number_of(value) - packing.origin + _sign(packing)) ^ _sign(packing)
        if bits >> packing.bits:
            raise MisfitError(f"is {value}, which does not fit its {packing.bits} bits")
        if bits == packing.absent:
            raise MisfitError(f"is {value}, its `absent` value, and would be read as None")
        out.put(_swapped(bits, packing), packing.bits)


def _take_fields(group: Group, reader: _Reader) -> dict[str, object]:
    values: dict[str, object] = {}
    for field in group:
        if isinstance(field, Field):
            with within(f".{field.name}"):
                values[field.name] = _take_field(field, reader)
            continue
        found = reader.take(field.bits)
        if field.const not in (None, found):
            raise MisfitError(f"has {found} where the schema has the `const` {field.const}")
    return values


def _take_field(field: Field, reader: _Reader) -> object:
    if field.optional and _packing(field).absent is None and not reader.take(1):
        return None
    count = field.count if field.max_count is None else reader.take(field.max_count.bit_length())
    return field.gather(count, partial(_take_value, field, reader))


def _take_value(field: Field, reader: _Reader) -> object:
    kind, packing = field.kind, _packing(field)
    if isinstance(kind, Object):
        return kind.of(**_take_fields(kind.fields, reader))
    bits = _swapped(reader.take(packing.bits), packing)
    if isinstance(kind, Run):
        reader.pad()
        return kind.value_of(reader.source.take(bits))
    if isinstance(kind, Scalar) and bits != packing.absent:
        return kind.value_of((bits ^ _sign(packing)) - _sign(packing) + packing.origin)
    return None
