"""The types of single values. Each checks a value, and writes and reads its bytes."""

import enum
import struct
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property

from .errors import MisfitError
from .primitives import Reader, counted, unzigzag, varint, zigzag

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_LEN = 16 << 20
# No step of any scale lies outside these powers of ten.
_LEAST_EXPONENT, _MOST_EXPONENT = -40, 60


class Kind(ABC):
    """Errors read on from the field's name: "is 90, above its max of 85"."""

    @abstractmethod
    def write(self, value: object) -> bytes: ...

    @abstractmethod
    def read(self, reader: Reader) -> object: ...


class Scalar(Kind):
    """A kind whose values are numbers on the wire. Most are varints in a plain payload."""

    @abstractmethod
    def number_of(self, value: object) -> int: ...

    @abstractmethod
    def value_of(self, number: int) -> object: ...

    def write(self, value: object) -> bytes:
        return varint(self.number_of(value))

    def read(self, reader: Reader) -> object:
        return self.value_of(reader.varint())


class Run(Kind):
    """A kind whose values are bytes behind their length."""

    @abstractmethod
    def content_of(self, value: object) -> bytes: ...

    @abstractmethod
    def value_of(self, content: bytes) -> object: ...

    def write(self, value: object) -> bytes:
        return counted(self.content_of(value))

    def read(self, reader: Reader) -> object:
        return self.value_of(reader.counted())


def wrong_type(value: object, wanted: str) -> MisfitError:
    return MisfitError(f"is of type {type(value).__name__}, but must be {wanted}")


@dataclass(frozen=True)
class Integer(Scalar):
    """`least` and `most` bound the wire value. With a `scale` or an `offset` the real value is
    a float or, where that has too few digits, an `exact` Decimal."""

    least: int
    most: int
    signed: bool = False
    scale: str | None = None
    exact: bool = False
    offset: str | None = None

    def number_of(self, value: object) -> int:
        return self._checked(self._steps(value))

    def value_of(self, number: int) -> object:
        return self._real(self._checked(number))

    def write(self, value: object) -> bytes:
        wire = self.number_of(value)
        return varint(zigzag(wire) if self.signed else wire)

    def read(self, reader: Reader) -> object:
        wire = reader.varint()
        return self.value_of(unzigzag(wire) if self.signed else wire)

    @property
    def _is_scaled(self) -> bool:
        return self.scale is not None or self.offset is not None

    def _steps(self, value: object) -> int:
        if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
            raise wrong_type(value, "a number")
        if isinstance(value, int) and not self._is_scaled and value.bit_length() <= 64:
            return int(value)
        # The digits that a float prints are rounded, so 0.285 counts as a half.
        number = Decimal(float.__repr__(value) if isinstance(value, float) else value)
        if not number.is_finite() or (number and number.adjusted() > _MOST_EXPONENT):
            raise MisfitError(f"is {number:.3g}, which no integer type holds")
        units, offset, decimals = self._line
        if self.scale is None and not decimals and number != number.to_integral_value():
            raise MisfitError(f"is {value}, but must be a whole number")
        is_zero = not number or number.adjusted() < _LEAST_EXPONENT
        above, below = (0, 1) if is_zero else number.as_integer_ratio()
        # A value that lies halfway goes away from zero.
        sign = -1 if above < 0 else 1
        distance = sign * (above * 10**decimals - offset * below)
        steps: int = (2 * distance + below * units) // (2 * below * units)
        return sign * steps

    @cached_property
    def _line(self) -> tuple[int, int, int]:
        """The digits of the scale and of the offset, and how many of each follow the point."""
        parts = [text.partition(".") for text in (self.scale or "1", self.offset or "0")]
        decimals = max(len(fraction) for _, _, fraction in parts)
        units, offset = (int(whole + fraction.ljust(decimals, "0")) for whole, _, fraction in parts)
        return units, offset, decimals

    def _real(self, wire: int) -> int | float | Decimal:
        if not self._is_scaled:
            return wire
        units, offset, decimals = self._line
        digits = f"{wire * units + offset}e-{decimals}"
        return Decimal(digits) if self.exact else float(digits)

    def _checked(self, wire: int) -> int:
        if wire < self.least:
            raise MisfitError(f"is {self._real(wire)}, below its min of {self._real(self.least)}")
        if wire > self.most:
            raise MisfitError(f"is {self._real(wire)}, above its max of {self._real(self.most)}")
        return wire


@dataclass(frozen=True)
class Float(Scalar):
    """NaN stands for no value, so the bounds do not apply to it."""

    bits: int
    least: float | None = None
    most: float | None = None

    @property
    def _format(self) -> str:
        return ">f" if self.bits == 32 else ">d"

    def number_of(self, value: object) -> int:
        return int.from_bytes(self.write(value))

    def value_of(self, number: int) -> object:
        return self.read(Reader(number.to_bytes(self.bits // 8)))

    def write(self, value: object) -> bytes:
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise wrong_type(value, "a float")
        try:
            packed = struct.pack(self._format, float(value))
        except OverflowError:
            raise MisfitError(f"is too large for an f{self.bits}") from None
        # The bounds apply to the value as rounded to its width.
        self.read(Reader(packed))
        return packed

    def read(self, reader: Reader) -> object:
        (value,) = struct.unpack(self._format, reader.take(self.bits // 8))
        if self.least is not None and value < self.least:
            raise MisfitError(f"is {value}, below its min of {self.least}")
        if self.most is not None and value > self.most:
            raise MisfitError(f"is {value}, above its max of {self.most}")
        return value


@dataclass(frozen=True)
class Bool(Scalar):
    def number_of(self, value: object) -> int:
        if not isinstance(value, bool):
            raise wrong_type(value, "a bool")
        return int(value)

    def value_of(self, number: int) -> object:
        if number > 1:
            raise MisfitError(f"is {number}, but must be 0 or 1")
        return number == 1

    def read(self, reader: Reader) -> object:
        return self.value_of(reader.byte())


@dataclass(frozen=True)
class Enumeration(Scalar):
    """A number that an `open` one does not list is read as a plain int."""

    values: type[enum.IntEnum]
    open: bool = False

    def number_of(self, value: object) -> int:
        if isinstance(value, bool) or not isinstance(value, int):
            raise wrong_type(value, f"a {self.values.__name__}")
        if not 0 <= value < 1 << 64:
            raise MisfitError("is outside the range of a u64")
        return self.value_of(value)

    def value_of(self, number: int) -> int:
        # Calling an enum without members would try to define a new one.
        if self.values.__members__:
            try:
                return self.values(number)
            except ValueError:
                pass
        if self.open:
            return number
        raise MisfitError(f"is {number}, which {self.values.__name__} does not list")


@dataclass(frozen=True)
class Time(Scalar):
    """A datetime with a zone. What is finer than a tick is cut off."""

    per_second: int = 1

    @property
    def _tick(self) -> timedelta:
        return timedelta(microseconds=1_000_000 // self.per_second)

    def number_of(self, value: object) -> int:
        if not isinstance(value, datetime):
            raise wrong_type(value, "a datetime")
        if value.utcoffset() is None:
            raise MisfitError("has no time zone; give it one, as datetime.now(UTC) does")
        if value < _EPOCH:
            raise MisfitError(f"is {value}, which is before 1970")
        ticks = (value - _EPOCH) // self._tick
        self.value_of(ticks)
        return ticks

    def value_of(self, number: int) -> object:
        try:
            return _EPOCH + number * self._tick
        except OverflowError:
            raise MisfitError("is past the year 9999") from None


@dataclass(frozen=True)
class Age(Time):
    """A timedelta: how long before the network receives the payload something happened."""

    def number_of(self, value: object) -> int:
        if not isinstance(value, timedelta):
            raise wrong_type(value, "a timedelta")
        if value < timedelta():
            raise MisfitError(f"is {value}, but an age cannot be negative")
        ticks = value // self._tick
        self.value_of(ticks)
        return ticks

    def value_of(self, number: int) -> object:
        super().value_of(number)
        return number * self._tick


def _within(content: bytes, max_len: int) -> bytes:
    if len(content) > max_len:
        raise MisfitError(f"is {len(content)} bytes long, above its max_len of {max_len}")
    return content


@dataclass(frozen=True)
class Bytes(Run):
    max_len: int = _MAX_LEN

    def content_of(self, value: object) -> bytes:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise wrong_type(value, "bytes")
        return _within(bytes(value), self.max_len)

    def value_of(self, content: bytes) -> object:
        return _within(content, self.max_len)


@dataclass(frozen=True)
class String(Run):
    max_len: int = _MAX_LEN

    def content_of(self, value: object) -> bytes:
        if not isinstance(value, str):
            raise wrong_type(value, "a str")
        try:
            return _within(value.encode(), self.max_len)
        except UnicodeEncodeError:
            raise MisfitError("holds a lone surrogate, which UTF-8 cannot carry") from None

    def value_of(self, content: bytes) -> object:
        try:
            return _within(content, self.max_len).decode()
        except UnicodeDecodeError:
            raise MisfitError("has text that is not UTF-8") from None
