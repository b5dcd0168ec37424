"""What an application hears from its device. Each `code` is a `Code`, or a granted QoS."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from .schema import Message

Result = Literal["delivered", "expired", "failed", "superseded", "forwarded"]


@dataclass(frozen=True)
class Arrival:
    """The base of what the gateway publishes to a device."""

    stored: int | None = field(default=None, kw_only=True, compare=False)
    """Its id in the journal's history, if there is a journal."""


@dataclass(frozen=True)
class Received(Arrival):
    """A message that is not a copy. It is acknowledged at the next poll."""

    message: Message | bytes
    """Bytes, if it has no schema."""
    topic: str
    qos: int


@dataclass(frozen=True)
class Unreadable(Arrival):
    """A message that this device does not know, or that breaks its schema. It is refused."""

    message_id: int
    payload: bytes
    reason: str


@dataclass(frozen=True)
class Notice(Arrival):
    """Comes in the place of a message, which `pull` brings."""

    topic: str
    id: int | None
    """None for a retained message."""
    size: int
    age_s: int
    validity_s: int | None
    """None if it does not expire."""


@dataclass(frozen=True)
class Gone(Arrival):
    """The message that was pulled is no longer valid."""

    id: int


@dataclass(frozen=True)
class Outcome:
    """How a post ended. "expired" means that no word came in time; it may have arrived."""

    ticket: int
    result: Result
    reason: str
    time: datetime


@dataclass(frozen=True)
class Fetched:
    """Someone pulled what this device announced, and the body is on its way."""

    ticket: int


@dataclass(frozen=True)
class MaySleep:
    """All is sent and answered, and all that waited in the gateway has come."""


@dataclass(frozen=True)
class StoreFailed:
    """The journal is full or cannot be written. Only an incoming message at QoS 0 is lost."""

    reason: str


@dataclass(frozen=True)
class Published:
    """The final answer to a publish or a batch at QoS 1 or 2: accepted, or refused."""

    seq: int
    code: int
    readings: int = 1


@dataclass(frozen=True)
class Deferred:
    """A publish met a quota, and will be repeated."""

    seq: int


@dataclass(frozen=True)
class Subscribed:
    topic_filter: str
    code: int


@dataclass(frozen=True)
class Unsubscribed:
    topic_filter: str
    code: int


@dataclass(frozen=True)
class Connected:
    session_present: bool


@dataclass(frozen=True)
class Refused:
    """The gateway refused the CONNECT. The device goes on trying, with backoff."""

    code: int


@dataclass(frozen=True)
class Disconnected:
    """The gateway has no session for the device. One that wants a session connects again."""

    code: int


@dataclass(frozen=True)
class LinkBroken:
    """The link is silent, out of step or gone. Open it anew; `Device.link_lost` says when."""

    reason: str


@dataclass(frozen=True)
class BadFrame:
    """A frame was damaged or malformed, and is dropped."""

    reason: str


Event = (
    Received
    | Unreadable
    | Notice
    | Gone
    | Outcome
    | Fetched
    | MaySleep
    | StoreFailed
    | Published
    | Deferred
    | Subscribed
    | Unsubscribed
    | Connected
    | Refused
    | Disconnected
    | LinkBroken
    | BadFrame
)
