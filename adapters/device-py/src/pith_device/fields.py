"""The entries of a message's table, and their bytes in a plain payload."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from .errors import FrameError, MisfitError
from .kinds import Kind, wrong_type
from .primitives import Reader, varint


@dataclass(frozen=True)
class Packing:
    """How a packed message holds a value: in `bits`, as its distance from `origin`, or in two's
    complement if `signed`. The bits `absent` stand for None, in the place of a presence bit."""

    bits: int
    origin: int = 0
    signed: bool = False
    swapped: bool = False
    absent: int | None = None


@dataclass(frozen=True)
class Filler:
    """Bits of a packed message that must hold `const`, or that are skipped."""

    bits: int
    const: int | None = None
    since: int = 1


@dataclass(frozen=True)
class Field:
    """`name` is the attribute of the message's class."""

    name: str
    kind: Kind
    count: int | None = None
    max_count: int | None = None
    optional: bool = False
    since: int = 1
    packing: Packing | None = None

    @property
    def is_array(self) -> bool:
        return self.count is not None or self.max_count is not None

    def write(self, value: object) -> bytes:
        values = self.values_in(value)
        elements = b"".join(map(self.kind.write, values))
        return elements if self.max_count is None else varint(len(values)) + elements

    def read(self, reader: Reader) -> object:
        count = self.count if self.max_count is None else reader.varint()
        return self.gather(count, lambda: self.kind.read(reader))

    def values_in(self, value: object) -> Sequence[object]:
        """The elements of an array, or else the one value."""
        if value is None:
            raise MisfitError("is None, but is required")
        if not self.is_array:
            return [value]
        if not isinstance(value, Sequence) or isinstance(value, str):
            raise wrong_type(value, "a list")
        self._check_count(len(value))
        return value

    def gather(self, count: int | None, read: Callable[[], object]) -> object:
        """A list of `count` values, or one value if there is no count."""
        if count is None:
            return read()
        self._check_count(count)
        return [read() for _ in range(count)]

    def _check_count(self, count: int) -> None:
        if self.count is not None and count != self.count:
            raise MisfitError(f"has {count} elements, but its count is {self.count}")
        if self.max_count is not None and count > self.max_count:
            raise MisfitError(f"has {count} elements, above its max_count of {self.max_count}")


Group = Sequence[Field | Filler]


@dataclass(frozen=True)
class Object(Kind):
    """An instance of a generated class, with fields of its own."""

    of: type
    fields: tuple[Field | Filler, ...]

    def write(self, value: object) -> bytes:
        return write_group(self.fields, self.checked(value))

    def read(self, reader: Reader) -> object:
        return self.of(**read_group(self.fields, reader))

    def checked(self, value: object) -> object:
        if not isinstance(value, self.of):
            raise wrong_type(value, f"a {self.of.__name__}")
        return value


@contextmanager
def within(place: str) -> Iterator[None]:
    """Puts `place` before an error's text. The place of a field starts with a dot."""
    try:
        yield
    except (FrameError, MisfitError) as error:
        gap = "" if str(error).startswith(".") else " "
        raise MisfitError(f"{place}{gap}{error}") from None


def named(group: Group) -> list[Field]:
    return [field for field in group if isinstance(field, Field)]


def write_group(group: Group, owner: object) -> bytes:
    values = [(field, getattr(owner, field.name)) for field in named(group)]
    present = [value is not None for field, value in values if field.optional]
    bitmap = sum(there << bit for bit, there in enumerate(present))
    out = bytearray(bitmap.to_bytes((len(present) + 7) // 8, "little"))
    for field, value in values:
        if value is not None or not field.optional:
            with within(f".{field.name}"):
                out += field.write(value)
    return bytes(out)


def read_group(group: Group, reader: Reader) -> dict[str, object]:
    fields = named(group)
    optional = [field.name for field in fields if field.optional]
    with within("has a presence bitmap that"):
        bitmap = int.from_bytes(reader.take((len(optional) + 7) // 8), "little")
        if bitmap >> len(optional):
            raise MisfitError("has a spare bit set")
    absent = {name for bit, name in enumerate(optional) if not bitmap >> bit & 1}
    values: dict[str, object] = {}
    for field in fields:
        if field.name not in absent:
            with within(f".{field.name}"):
                values[field.name] = field.read(reader)
    return values
