"""Frames as bytes, in the plain and the short form."""

import binascii
import struct
from dataclasses import dataclass
from typing import Protocol

from .errors import FrameError, TooLargeError
from .frames import CONTROL, MAX_FRAME, Frame, Type, control
from .primitives import Reader, text, varint

SHORT, SEALED = 0x80, 0xC0
"""The highest two bits of a first byte."""
MIN_PLAIN = 10
_PLAIN_HEADER = struct.Struct(">4H")
_HAS_TOPIC, _IS_BATCH = 0x01, 0x02
_MAX_ID = 0x3FFF


class Form(Protocol):
    """How one node's frames are written and read."""

    def write(self, frame: Frame) -> bytes: ...

    def read(self, data: bytes) -> Frame | None:
        """None for a frame that is sound, but stale or another node's."""

    @property
    def fragment_overhead(self) -> int:
        """The most bytes of a FRAGMENT with an empty body."""


@dataclass(frozen=True)
class Clear:
    """Writes short or plain frames, and reads both. A batch is always short."""

    node: int
    short: bool = False

    @property
    def fragment_overhead(self) -> int:
        return len(self.write(control(Type.FRAGMENT, 0, self.node)))

    def write(self, frame: Frame) -> bytes:
        return write_short(frame) if self.short or frame.is_batch else write_plain(frame)

    def read(self, data: bytes) -> Frame | None:
        if data[0] >= SEALED:
            if Head.read(Reader(data)).node == self.node:
                raise FrameError("is sealed, and this device has no key")
            return None
        frame = read_unsealed(data)
        return frame if frame.node == self.node else None


def read_unsealed(data: bytes) -> Frame:
    return read_short(data) if data[0] >= SHORT else read_plain(data)


def _crc(data: bytes, inverted: bool) -> bytes:
    return (binascii.crc_hqx(data, 0xFFFF) ^ (0xFFFF if inverted else 0)).to_bytes(2)


def _checked(data: bytes, inverted: bool) -> Reader:
    if data[-2:] != _crc(data[:-2], inverted):
        raise FrameError("has a wrong CRC")
    return Reader(data[:-2])


def write_plain(frame: Frame) -> bytes:
    body = frame.body if frame.qos == CONTROL else text(frame.topic) + frame.body
    length = MIN_PLAIN + len(body)
    if length > MAX_FRAME:
        raise TooLargeError(f"the frame has {length} bytes, above the limit of {MAX_FRAME}")
    data = _PLAIN_HEADER.pack(length, frame.seq, frame.node, frame.id << 2 | frame.qos) + body
    return data + _crc(data, inverted=False)


def read_plain(data: bytes) -> Frame:
    if len(data) < MIN_PLAIN or int.from_bytes(data[:2]) != len(data):
        raise FrameError("has a wrong length")
    reader = _checked(data, inverted=False)
    _, seq, node, kind = _PLAIN_HEADER.unpack(reader.take(_PLAIN_HEADER.size))
    topic = "" if kind & 3 == CONTROL else reader.text()
    return Frame(seq, node, kind >> 2, kind & 3, reader.rest(), topic)


@dataclass(frozen=True, slots=True)
class Head:
    """How short and sealed frames start."""

    node: int
    id: int
    qos: int
    flags: int
    is_long: bool

    @staticmethod
    def of(frame: Frame) -> "Head":
        flags = (_HAS_TOPIC if frame.topic else 0) | (_IS_BATCH if frame.is_batch else 0)
        highest = Type.WAKE if frame.qos == CONTROL else 2047
        is_long = flags != 0 or not 0 < frame.id <= highest
        return Head(frame.node, frame.id, frame.qos, flags, is_long)

    def write(self, form: int) -> bytes:
        first = form | self.qos << 4
        if self.is_long:
            start = bytes([first, self.flags]) + varint(self.id)
        elif self.id < 8 or self.qos == CONTROL:
            start = bytes([first | self.id])
        else:
            start = bytes([first | 8 | self.id >> 8, self.id & 0xFF])
        return start + varint(self.node)

    @staticmethod
    def read(reader: Reader) -> "Head":
        first = reader.byte()
        qos, nibble, flags = first >> 4 & 3, first & 15, 0
        if nibble == 0:
            flags, ident = reader.byte(), reader.varint()
        elif qos == CONTROL and nibble > Type.WAKE:
            raise FrameError("starts with a reserved byte")
        elif qos == CONTROL or nibble < 8:
            ident = nibble
        else:
            ident = (nibble - 8) << 8 | reader.byte()
        node = reader.varint()
        has_message = qos != CONTROL or ident == Type.WAKE
        if flags & ~(_HAS_TOPIC | _IS_BATCH if has_message else 0):
            raise FrameError("has an unknown flag")
        if ident > _MAX_ID or node > 0xFFFF:
            raise FrameError("has an id or a node that is out of range")
        return Head(node, ident, qos, flags, nibble == 0)

    @property
    def seq_size(self) -> int:
        """The bytes of the number in a short frame."""
        return 1 if self.qos == 0 and not self.is_long and self.node > 127 else 2

    def frame(self, number: int, body: bytes) -> Frame:
        reader = Reader(body)
        topic = reader.text() if self.flags & _HAS_TOPIC else ""
        is_batch = bool(self.flags & _IS_BATCH)
        return Frame(number, self.node, self.id, self.qos, reader.rest(), topic, is_batch)


def short_body(frame: Frame) -> bytes:
    return text(frame.topic) + frame.body if frame.topic else frame.body


def write_short(frame: Frame) -> bytes:
    head = Head.of(frame)
    data = head.write(SHORT) + frame.seq.to_bytes(2)[-head.seq_size :] + short_body(frame)
    return data + _crc(data, inverted=True)


def read_short(data: bytes) -> Frame:
    reader = _checked(data, inverted=True)
    head = Head.read(reader)
    seq = int.from_bytes(reader.take(head.seq_size))
    return head.frame(seq, reader.rest())
