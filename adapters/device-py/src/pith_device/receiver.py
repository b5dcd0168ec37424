"""What each frame from the gateway does to a device, and the answer that it gets."""

from collections import deque
from dataclasses import dataclass, field

from . import events
from .config import Config
from .connection import Connection, Phase
from .errors import FrameError
from .events import Event
from .forms import Form
from .frames import Code, Frame, Type, control, is_refusal
from .framing import Splitter, split_datagram
from .inbox import Inbox
from .link import Link
from .outbox import Outbox
from .posts import Posts
from .sleep import Bedtime
from .subscriptions import Subscriptions

_MAX_ANSWERS = 16_384
"""Beyond these the oldest is left out, as if lost: the gateway will ask again."""
_BODY_SIZES: dict[int, tuple[int, ...]] = {
    **dict.fromkeys((Type.PUBACK, Type.PUBREC, Type.PUBREL, Type.PUBCOMP, Type.DISCONNECT), (0, 1)),
    **dict.fromkeys((Type.SUBACK, Type.UNSUBACK), (1,)),
    **dict.fromkeys((Type.PING, Type.PONG, Type.CANCEL), (0,)),
    Type.CONNACK: (2,),
}
"""Control frames of a fixed size. A device's requests have one filter, and so get one code."""
_SESSION_PRESENT, _TAKES_LONG = 1, 2


@dataclass
class Receiver:
    _config: Config
    _link: Link
    _form: Form
    _connection: Connection
    _outbox: Outbox
    _subscriptions: Subscriptions
    _inbox: Inbox
    _bedtime: Bedtime
    _posts: Posts | None
    _happened: list[Event]
    answers: deque[Frame] = field(default_factory=lambda: deque(maxlen=_MAX_ANSWERS))

    def __post_init__(self) -> None:
        self._splitter = Splitter(self._link.framing)

    def start_over(self) -> None:
        self.answers.clear()
        self._splitter = Splitter(self._link.framing)

    def take(self, now: float, data: bytes) -> None:
        for datagram in self._splitter.feed(data):
            self._inbox.is_refusing = False
            try:
                if isinstance(datagram, FrameError):
                    raise datagram
                for frame in map(self._form.read, split_datagram(datagram)):
                    if frame and (event := self._handle(now, frame)):
                        self._happened.append(event)
            except FrameError as error:
                if not self._link.loses:
                    self._happened.append(events.LinkBroken(f"a frame {error}"))
                    break
                self._happened.append(events.BadFrame(f"a frame {error}"))

    def answer(self, kind: Type, number: int, code: int = Code.SUCCESS) -> None:
        body = bytes([code]) if code else b""
        self.answers.append(control(kind, number, self._config.node, body))

    def _handle(self, now: float, frame: Frame) -> Event | None:
        if not frame.is_late:
            self._connection.heard(now)
        if frame.type is None:
            return self._handle_publish(now, frame)
        if frame.id == Type.FRAGMENT:
            self._inbox.reassembly.take_fragment(now, frame)
        elif frame.id == Type.NAK and self._outbox.take_nak(now, frame):
            return self._published(frame.seq, Code.GIVEN_UP)
        if frame.id not in _BODY_SIZES:
            return None
        if len(frame.body) not in _BODY_SIZES[frame.id]:
            return events.BadFrame(f"a {Type(frame.id).name} has {len(frame.body)} bytes of body")
        code = frame.body[0] if frame.body else Code.SUCCESS
        match frame.id:
            case Type.CONNACK:
                return self._handle_connack(now, frame, code)
            case Type.DISCONNECT:
                return self._handle_disconnect(now, code)
            case Type.PUBREL:
                self._inbox.seen.release(now, frame.seq)
                self.answer(Type.PUBCOMP, frame.seq)
            case Type.PING:
                self.answer(Type.PONG, frame.seq)
            case Type.PONG:
                self._connection.redial.reset()
                self._bedtime.take_pong(frame.seq)
            case Type.CANCEL:
                self._inbox.reassembly.free(frame.seq)
            case _:
                return self._handle_answer(now, frame, code)
        return None

    def _handle_connack(self, now: float, frame: Frame, code: int) -> Event | None:
        is_first = not self._connection.has_connected
        if not self._connection.take_connack(frame.seq, code):
            return None
        if is_refusal(code):
            return events.Refused(code)
        is_present = bool(frame.body[1] & _SESSION_PRESENT)
        if is_first and not is_present:
            self._inbox.seen.forget_unreleased()
        self._outbox.sends_long = self._config.long_bytes > 0 and bool(frame.body[1] & _TAKES_LONG)
        if not self._outbox.sends_long:
            for seq in [entry.frame.seq for entry in self._outbox if entry.transfer]:
                self._outbox.withdraw(now, seq)
                if event := self._published(seq, Code.TOO_LARGE):
                    self._happened.append(event)
        self._outbox.restart()
        self._subscriptions.renew()
        return events.Connected(is_present)

    def _handle_disconnect(self, now: float, code: int) -> Event | None:
        connection = self._connection
        if connection.phase is not Phase.OPEN:
            return None
        if connection.is_connected:
            is_first = connection.redial.is_fresh
            # Without a pause, two devices with one client id would oust each other at full speed.
            pause = connection.redial.next_wait()
            # A sleeper often finds its session gone, and would pause with its radio on.
            is_routine = code == Code.NOT_ALLOWED and is_first and connection.sleeps
            connection.start_over(at=now if is_routine else now + pause)
        return events.Disconnected(code)

    def _handle_answer(self, now: float, frame: Frame, code: int) -> Event | None:
        if frame.id == Type.PUBREC and frame.seq not in self._outbox and not is_refusal(code):
            # The gateway still holds a publish from before a restart.
            self.answer(Type.PUBREL, frame.number)
        entry = self._outbox.settle(now, frame, code)
        if entry is None:
            return None
        if entry.frame.type is not None:
            return self._subscriptions.answered(entry.frame, code)
        if frame.id != Type.PUBCOMP and code == Code.QUOTA:
            return events.Deferred(frame.seq)
        self._connection.redial.reset()
        if frame.id == Type.PUBCOMP:
            return None
        return self._published(frame.seq, code, entry.readings)

    def _published(self, seq: int, code: int, readings: int = 1) -> Event | None:
        """A post has its `Outcome` instead, once that is recorded."""
        if self._posts and self._posts.take_answer(seq, code):
            return None
        return events.Published(seq, code, readings)

    def _handle_publish(self, now: float, frame: Frame) -> Event | None:
        # Until the first CONNACK, messages belong to the session of an earlier run.
        if not self._connection.has_connected:
            return None
        if frame.is_batch:
            return events.BadFrame("a batch came, which only a gateway takes")
        code, event = self._inbox.take(now, frame)
        if frame.qos and code is not None:
            self.answer(Type.PUBACK if frame.qos == 1 else Type.PUBREC, frame.seq, code)
        return event
