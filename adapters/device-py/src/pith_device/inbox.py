"""A publish from the gateway: told from its copies, put together, stored, and then handed over."""

from collections.abc import Callable
from dataclasses import replace

from . import events, long
from .config import Config
from .errors import BusyError, FrameError, MisfitError, StoreError
from .events import Event
from .frames import Code, Frame
from .link import Link
from .primitives import Reader
from .reassembly import Reassembly
from .records import Stored
from .schema import Message, decode
from .seen import Seen, fingerprint

_Arrival = events.Received | events.Unreadable | events.Notice | events.Gone


class Inbox:
    def __init__(self, config: Config, link: Link, is_internal: Callable[[Frame], bool]) -> None:
        self._node = config.node
        self._is_internal = is_internal
        self._history = config.journal.arrivals if config.journal else None
        self._known = {message.SCHEMA.id: message for message in config.messages}
        self._takes_long = config.long_bytes > 0
        self.reassembly = Reassembly(config.long_bytes, config.timing.duplicate_window_s)
        self.seen = Seen(link, config.timing, self._history.records() if self._history else None)
        self.is_refusing = False
        """A publish of this datagram found no room, and later ones must not get ahead of it."""
        self._has_replayed = False

    def learn(self, message_type: type[Message]) -> None:
        self._known[message_type.SCHEMA.id] = message_type

    def replay(self) -> list[Event]:
        """The first time, what was stored but not handled before the restart."""
        if self._history is None or self._has_replayed:
            return []
        self._has_replayed = True
        now_s = self._history.clock_ms() / 1000
        return [self._restored(stored, now_s) for stored in self._history.unhandled()]

    def mark_handled(self, stored: int) -> None:
        if self._history is not None:
            self._history.mark_handled(stored)

    def take(self, now: float, frame: Frame) -> tuple[int | None, Event | None]:
        """The code to answer with, if any, and what to tell the application."""
        record = fingerprint(frame) if frame.qos else None
        if self.seen.is_copy(now, record):
            return Code.SUCCESS, None
        if record is not None and (self.is_refusing or self.seen.is_full):
            self.is_refusing = True
            return Code.QUOTA, None
        message = frame
        if self._takes_long and frame.topic.startswith(long.PREFIX):
            whole = self.reassembly.take_head(now, frame)
            if whole is None:
                return None, None
            if not isinstance(whole, Frame):
                return whole, events.BadFrame(f"a long message was refused with 0x{whole:02X}")
            message = whole
        try:
            event = self._accept(message, record)
        except (StoreError, BusyError) as error:
            self.is_refusing = True
            return Code.QUOTA, events.StoreFailed(str(error))
        if message is not frame:
            self.reassembly.free(frame.seq)
        if isinstance(event, events.Unreadable):
            # It gets no record, so that a copy is refused too.
            return Code.WRONG_PAYLOAD, event
        self.seen.remember(now, frame, record)
        return Code.SUCCESS, event

    def _accept(self, message: Frame, record: bytes | None) -> Event | None:
        if message.id == 0 and self._is_internal(message):
            return None
        event = self._event(message, None)
        if self._history is None or isinstance(event, events.Unreadable):
            return event
        message = replace(message, topic=self._topic(message))
        stored = self._history.add(message, record, self.seen.forgotten)
        self.seen.forgotten.clear()
        return replace(event, stored=stored)

    def _restored(self, stored: Stored, now_s: float) -> Event:
        frame = Frame(0, self._node, stored.message_id, stored.qos, stored.payload, stored.topic)
        event = self._event(frame, stored.id)
        if not isinstance(event, events.Notice):
            return event
        waited = max(int(now_s - stored.time.timestamp()), 0)
        validity_s = None if event.validity_s is None else max(event.validity_s - waited, 0)
        return replace(event, age_s=event.age_s + waited, validity_s=validity_s)

    def _topic(self, message: Frame) -> str:
        known = self._known.get(message.id)
        return message.topic or (known.SCHEMA.topic_for(self._node) if known else "")

    def _event(self, message: Frame, stored: int | None) -> _Arrival:
        try:
            if message.id == 0:
                return _schemaless(message, stored)
            if message.id not in self._known:
                raise MisfitError("its id is not in Config.messages")
            value = decode(self._known[message.id], message.body)
        except (MisfitError, FrameError) as error:
            return events.Unreadable(message.id, message.body, str(error), stored=stored)
        return events.Received(value, self._topic(message), message.qos, stored=stored)


def _schemaless(message: Frame, stored: int | None) -> _Arrival:
    first, _, rest = message.topic.partition("/")
    if first == "$notice":
        reader = Reader(message.body)
        ident, size, age_s, validity_s = (reader.varint() for _ in range(4))
        return events.Notice(rest, ident or None, size, age_s, validity_s or None, stored=stored)
    if first == "$gone" and rest.isdecimal() and len(rest) <= 20:
        return events.Gone(int(rest), stored=stored)
    return events.Received(message.body, message.topic, message.qos, stored=stored)
