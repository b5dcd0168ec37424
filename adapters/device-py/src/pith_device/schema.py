"""The table of a generated message, and the payload codec that walks it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import ClassVar, TypeVar

from . import packed
from .fields import Field, Filler, named, read_group, within, write_group
from .primitives import Reader


@dataclass(frozen=True)
class Schema:
    """A packed message has a `bit_order`, and the length that none of its payloads exceeds."""

    id: int
    name: str
    topic: str
    fields: tuple[Field | Filler, ...]
    port: int | None = None
    bit_order: packed.BitOrder | None = None
    max_len: int = 0

    @cached_property
    def groups(self) -> list[list[Field | Filler]]:
        """The fields that each version appended."""
        return [list(group) for _, group in groupby(self.fields, lambda field: field.since)]

    def topic_for(self, node: int) -> str:
        """The message's own topic. A level `{name}` stays, since the gateway fills it in."""
        return self.topic.replace("{node}", str(node))


class Message:
    """The base of every generated message class."""

    __slots__ = ()
    SCHEMA: ClassVar[Schema]


M = TypeVar("M", bound=Message)


def encode(message: Message) -> bytes:
    """The message's payload. Raises MisfitError, which names the field and the rule."""
    schema = message.SCHEMA
    groups = list(schema.groups)
    while len(groups) > 1 and all(getattr(message, it.name) is None for it in named(groups[-1])):
        groups.pop()
    with within(schema.name):
        if schema.bit_order is None:
            return b"".join(write_group(group, message) for group in groups)
        return b"".join(packed.write_group(group, message, schema.bit_order) for group in groups)


def decode(message_type: type[M], payload: bytes) -> M:
    """Reads a payload, skipping the groups that are newer than `message_type`."""
    reader = Reader(payload)
    schema = message_type.SCHEMA
    values: dict[str, object] = {}
    with within(schema.name):
        for index, group in enumerate(schema.groups):
            if index and not reader.left:
                break
            if schema.bit_order is None:
                values |= read_group(group, reader)
            else:
                values |= packed.read_group(group, reader, schema.bit_order)
    return message_type(**values)
