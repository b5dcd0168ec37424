"""A session's life: connecting, keeping alive, and starting over."""

import enum
from random import Random

from .config import Config
from .counter import Counter
from .frames import Code, Frame, Type, control, is_refusal
from .link import Backoff, earliest
from .primitives import text, varint

_VERSION = 1
_CLEAN_START, _LONG, _SLEEPS, _ALL_OUTCOMES, _PUBLISHES_ONLY = 1, 2, 4, 8, 16


class Phase(enum.Enum):
    RESUMING = enum.auto()
    """Sealed frames from before a restart go first, since a CONNECT could leave them too old."""
    CONNECTING = enum.auto()
    OPEN = enum.auto()
    """Connected, or working without a session."""
    CLOSING = enum.auto()
    CLOSED = enum.auto()


class Connection:
    def __init__(self, config: Config, counter: Counter, random: Random) -> None:
        self._node = config.node
        self._session = config.session
        self._counter = counter
        self.phase = Phase.CONNECTING if config.session else Phase.OPEN
        self.has_connected = False
        self.wants_clean_start = bool(config.session and config.session.clean_start)
        # Until it may be sent commands, its CONNECT says that it only publishes.
        self._listens = bool(config.messages) or self.sleeps
        self._gets_outcomes = config.journal is not None
        # The session that the CONNECT asks for has not been opened in this run.
        self._is_first_connect = True
        # It keeps its number until it is answered: the gateway may have taken it.
        self._connect: Frame | None = None
        # Repeats the CONNECT or the PING.
        self._probe = Backoff(config.timing, random)
        # Paces new connections. Only signs of a working session reset it.
        self.redial = Backoff(config.timing, random)
        self.last_sent = self._last_heard = 0.0

    @property
    def is_connected(self) -> bool:
        return self.phase is Phase.OPEN and self._session is not None

    @property
    def sleeps(self) -> bool:
        return self._session is not None and self._session.sleeps

    @property
    def wake_at(self) -> float | None:
        if self.phase is Phase.CONNECTING:
            return self._probe.at
        if not self._keep_alive_s:
            return None
        ping_at = self._ping_at if self._probe.at is None else self._probe.at
        return earliest(ping_at, self._last_heard + 2 * self._keep_alive_s)

    def connect_body(self) -> bytes:
        session = self._session
        if session is None:
            return b""
        login = map(text, (session.client_id, session.user, session.password))
        flags = _CLEAN_START * (self.wants_clean_start and self._is_first_connect)
        flags |= _LONG * (session.long_bytes > 0) | _SLEEPS * session.sleeps
        flags |= _ALL_OUTCOMES * self._gets_outcomes | _PUBLISHES_ONLY * (not self._listens)
        return bytes([_VERSION, flags]) + varint(session.keep_alive_s) + b"".join(login)

    def due(self, now: float) -> Frame | None:
        """The CONNECT, PING or DISCONNECT to send now."""
        self._probe.fire(now)
        if self.phase is Phase.CLOSING:
            self.phase = Phase.CLOSED
            return self._numbered(Type.DISCONNECT)
        if self._probe.at is not None:
            return None
        if self.phase is Phase.CONNECTING:
            frame = self._connect = self._connect or self._numbered(
                Type.CONNECT, self.connect_body()
            )
        elif self._keep_alive_s and self._ping_at <= now:
            frame = self._numbered(Type.PING)
        else:
            return None
        self._probe.arm(now)
        return frame

    def heard(self, now: float) -> None:
        self._last_heard = now
        if self.phase is Phase.OPEN:
            self._probe.reset()

    def is_silent(self, now: float) -> bool:
        return self._keep_alive_s > 0 and self._last_heard + 2 * self._keep_alive_s <= now

    def take_connack(self, seq: int, code: int) -> bool:
        """Whether it answers the present CONNECT."""
        if self.phase is not Phase.CONNECTING or not self._connect or self._connect.seq != seq:
            return False
        if code == Code.STALE_COUNTER:
            self._connect = None
        elif not is_refusal(code):
            self.phase, self.has_connected, self._connect = Phase.OPEN, True, None
            self._is_first_connect = False
            self._probe.reset()
        return True

    def start_over(self, at: float | None = None) -> None:
        """Connects again, at once unless told when."""
        self._probe.reset()
        if self.is_connected:
            self.phase, self._probe.at = Phase.CONNECTING, at

    def listen(self) -> None:
        """Changes from the session for publishing to the node's own, which takes a new CONNECT."""
        if not self._listens:
            self._listens = self._is_first_connect = True
            self._connect = None
            self.start_over()

    def close(self) -> None:
        self.phase = Phase.CLOSING if self.is_connected else Phase.CLOSED

    @property
    def _keep_alive_s(self) -> int:
        return self._session.keep_alive_s if self._session and self.phase is Phase.OPEN else 0

    @property
    def _ping_at(self) -> float:
        """Silence in either direction calls for a PING: each end must know that the other lives."""
        return min(self.last_sent, self._last_heard) + self._keep_alive_s

    def _numbered(self, kind: Type, body: bytes = b"") -> Frame:
        return control(kind, self._counter.take(remembered=kind is Type.CONNECT), self._node, body)
