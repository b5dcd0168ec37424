"""Stored messages on their way: from the journal into the outbox, and on to one outcome each."""

import hashlib
import math
from dataclasses import replace

from .backlog import Backlog
from .counter import Counter
from .errors import BusyError, StoreError, TooLargeError
from .events import Event, Fetched, Outcome, Result, StoreFailed
from .frames import Frame, describe, is_refusal
from .outbox import Deadline, Outbox
from .records import Post, Purpose

FILTERS = {Purpose.CONFIRM: "$outcome/#", Purpose.ANNOUNCE: "$fetch/#"}
"""Where the gateway's word on each kind of post comes."""
_GROUP = 128
_STORE_RETRY_S = 1.0
_MAX_SECONDS = 0xFFFF_FFFF
_WORDS: dict[bytes, tuple[Result, str]] = {
    b"delivered": ("delivered", "the addressee has it"),
    b"expired": ("expired", "the gateway has it, but not every subscriber confirmed it"),
    b"failed": ("failed", "nobody subscribes, or a subscriber cannot take it"),
    b"superseded": ("superseded", "a newer message took its place"),
    b"forwarded": ("forwarded", "it was sent on at QoS 0, so nobody can acknowledge it"),
}


class Posts:
    """One transmission's worth is numbered at a time, so that the rest ages in the journal."""

    def __init__(self, node: int, backlog: Backlog, outbox: Outbox, counter: Counter) -> None:
        self._node = node
        self._backlog = backlog
        self._outbox = outbox
        self._counter = counter
        # Those in the outbox that lack their answer, by sequence number.
        self._flying: dict[int, Post] = {}
        # What the next tick writes: answers with their codes, and outcomes that were handled.
        self._answers: list[tuple[Post, int]] = []
        self._handled: list[int] = []
        self._events: list[Event] = [*backlog.unhandled()]
        self._deadline_ms = backlog.next_deadline_ms()
        self._ticked_at = 0.0
        self._ticked_ms = backlog.clock_ms()
        self.retry_at: float | None = None
        """Set while the journal cannot be written. No PUBREL may leave meanwhile."""
        self._resume()
        self._has_unsent = bool(backlog.unsent(1))

    @property
    def is_idle(self) -> bool:
        return not (self._flying or self._has_unsent or self._answers)

    @property
    def is_resuming(self) -> bool:
        """Whether frames from before the restart lack their answer."""
        return self._counter.is_frugal

    @property
    def wake_at(self) -> float | None:
        if self.retry_at is not None or self._deadline_ms is None:
            return self.retry_at
        return self._ticked_at + (self._deadline_ms - self._ticked_ms) / 1000

    def add(self, purpose: Purpose, message: Frame, seconds: float | None) -> int:
        if seconds is not None and not 0 < seconds <= _MAX_SECONDS:
            raise ValueError(f"the time is {seconds} s, but must be above 0 and below 2**32")
        deadline_ms = tag = None
        if seconds is not None:
            deadline_ms = self._backlog.clock_ms() + math.ceil(seconds * 1000)
        if purpose is Purpose.ANNOUNCE:
            # A tag that names the content can never fetch another body, whatever was forgotten.
            content = f"{message.id}/{message.topic}\0".encode() + message.body
            tag = hashlib.blake2b(content, digest_size=8).digest()
            self._outbox.fragment_size(replace(message, topic=f"$body/{2**32}/{message.topic}"))
        post = Post(purpose, message.id, message.qos, message.topic, deadline_ms, tag)
        self._numbered(post, message.body)
        ticket = self._backlog.add(post, message.body)
        self._has_unsent = True
        self._deadline_ms = self._backlog.next_deadline_ms()
        return ticket

    def take_answer(self, seq: int, code: int) -> bool:
        """Whether it is the final answer to a post."""
        post = self._land(seq)
        if post is not None:
            self._answers.append((post, code))
        return post is not None

    def take_word(self, message: Frame) -> bool:
        """Whether it is an outcome or a request for a body. Copies do no harm."""
        first, _, rest = message.topic.partition("/")
        if first == "$fetch":
            for post in self._backlog.announced(message.body):
                self._backlog.add_body(post, f"$body/{rest}")
                self._has_unsent = True
                self._events.append(Fetched(post.ticket))
            return True
        if first != "$outcome" or not (rest.isdecimal() and len(rest) < 19):
            return False
        for post in self._backlog.awaiting_confirmation(int(rest)):
            result, reason = _WORDS.get(message.body, ("failed", "the gateway's word is unknown"))
            with self._backlog.transaction():
                outcomes = self._end(post, result, reason)
            self._events += outcomes
        return True

    def mark_handled(self, ticket: int) -> None:
        self._handled.append(ticket)

    def tick(self, now: float) -> None:
        """Ends what is overdue, and writes down the answers, all in one commit."""
        self._ticked_at, self._ticked_ms = now, self._backlog.clock_ms()
        is_overdue = self._deadline_ms is not None and self._deadline_ms <= self._ticked_ms
        if self.retry_at is None or self.retry_at <= now:
            self.retry_at = None
            try:
                if is_overdue or self._answers or self._handled:
                    self._write(now)
            except StoreError as error:
                self._fail(now, error)

    def take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def feed(self, now: float) -> None:
        """Numbers the next posts, and stores the numbers before the frames can leave."""
        while self._has_unsent and not self._flying and self.retry_at is None:
            try:
                with self._backlog.transaction():
                    is_busy, outcomes = self._push_group(now)
            except StoreError as error:
                self._counter.forget_reserve()
                for seq in list(self._flying):
                    self._outbox.withdraw(now, seq)
                    self._land(seq)
                return self._fail(now, error)
            self._events += outcomes
            if is_busy:
                return

    def _push_group(self, now: float) -> tuple[bool, list[Outcome]]:
        """Whether the outbox had no room, and the outcomes of posts that cannot be sent."""
        room, outcomes = self._outbox.pack_bytes, []
        unsent = self._backlog.unsent(_GROUP)
        self._has_unsent = bool(unsent)
        for stored in unsent:
            payload = self._backlog.payload(stored.ticket)
            try:
                post, frame, size = self._numbered(stored, payload)
                room -= size
                if self._flying and (room < 0 or post.fragment_size):
                    break
                seq = self._outbox.push(now, frame, deadline=self._deadline(post))
            except TooLargeError as error:
                outcomes += self._end(stored, "failed", str(error))
                continue
            except BusyError:
                return True, outcomes
            self._flying[seq] = post
            self._backlog.number(post)
            if post.fragment_size:
                break
        return False, outcomes

    def _numbered(self, post: Post, payload: bytes) -> tuple[Post, Frame, int]:
        """The post as it would leave now, its frame, and the room that this takes."""
        post = replace(post, number=self._counter.next, seconds=self._seconds_left(post))
        frame = self._frame(post, payload)
        fragment_size = self._outbox.fragment_size(frame, self._deadline(post))
        size = 0 if fragment_size else self._outbox.packed_size(frame)
        return replace(post, fragment_size=fragment_size), frame, size

    def _frame(self, post: Post, payload: bytes) -> Frame:
        prefix = ""
        if post.purpose == Purpose.CONFIRM:
            prefix = f"$confirm/{post.number}/{post.seconds}/"
        elif post.tag is not None:
            prefix, payload = f"$announce/{len(payload)}/{post.seconds}/", post.tag
        elif self._deadline(post):
            prefix = f"$deadline/{post.seconds}/"
        topic = prefix + post.topic
        return Frame(post.number or 0, self._node, post.message_id, post.qos, payload, topic)

    def _deadline(self, post: Post) -> Deadline | None:
        """A body has that of its announcement, which the gateway knows."""
        if post.deadline_ms is None or post.purpose == Purpose.BODY:
            return None
        return Deadline(post.seconds, lambda: self._seconds_left(post))

    def _seconds_left(self, post: Post) -> int:
        if post.deadline_ms is None:
            return 0
        seconds = -((self._backlog.clock_ms() - post.deadline_ms) // 1000)
        return min(max(seconds, 1), _MAX_SECONDS)

    def _resume(self) -> None:
        for post in self._backlog.unanswered():
            frame = self._frame(post, self._backlog.payload(post.ticket))
            try:
                self._outbox.resume(frame, post.fragment_size, self._deadline(post))
            except TooLargeError:
                # The link has become narrower, and another frame needs another number.
                self._backlog.number(replace(post, number=None))
            else:
                self._flying[frame.seq] = post
        self._counter.is_frugal = bool(self._flying)

    def _land(self, seq: int) -> Post | None:
        post = self._flying.pop(seq, None)
        if not self._flying:
            self._counter.is_frugal = False
        return post

    def _write(self, now: float) -> None:
        outcomes: list[Outcome] = []
        with self._backlog.transaction():
            for ticket in self._handled:
                self._backlog.mark_handled(ticket)
            for post, code in self._answers:
                outcomes += self._record_answer(post, code)
            overdue = self._backlog.overdue()
            for post in overdue:
                reason = "it was never sent" if post.number is None else "no word came in time"
                outcomes += self._end(post, "expired", reason)
            deadline_ms = self._backlog.next_deadline_ms()
        self._answers, self._handled, self._deadline_ms = [], [], deadline_ms
        self._events += outcomes
        ended = {post.ticket for post in overdue}
        for seq in [seq for seq, post in self._flying.items() if post.ticket in ended]:
            self._outbox.withdraw(now, seq)
            self._land(seq)
        self._has_unsent = bool(self._backlog.unsent(1))

    def _record_answer(self, post: Post, code: int) -> list[Outcome]:
        if is_refusal(code):
            return self._end(post, "failed", f"it ended with {describe(code)}")
        if post.purpose in (Purpose.PUBLISH, Purpose.BODY):
            return self._end(post, "delivered", "the gateway has it")
        outcomes = []
        if post.purpose == Purpose.ANNOUNCE:
            reason = "the gateway has the announcement"
            outcomes = self._backlog.conclude(post.ticket, "delivered", reason)
        self._backlog.mark_answered(post.ticket)
        return outcomes

    def _end(self, post: Post, result: Result, reason: str) -> list[Outcome]:
        outcomes = self._backlog.conclude(post.ticket, result, reason)
        self._backlog.remove(post.ticket)
        return outcomes

    def _fail(self, now: float, error: StoreError) -> None:
        self.retry_at = now + _STORE_RETRY_S
        self._events.append(StoreFailed(str(error)))
