"""The part of a journal with the messages to send, and their outcomes."""

from datetime import UTC, datetime

from .clock import GivenClock, SteadyClock
from .errors import BusyError, TooLargeError
from .events import Outcome, Result
from .records import Capacity, Post, Purpose
from .store import Database

_POSTS = (
    "SELECT purpose, message_id, qos, topic, deadline_ms, tag, ticket, number, seconds,"
    " fragment_size FROM posts WHERE "
)
_OUTCOMES = "SELECT ticket, result, reason, time_ms FROM outcomes "


class Backlog:
    def __init__(
        self, database: Database, capacity: Capacity, clock: SteadyClock | GivenClock
    ) -> None:
        self._database = database
        self._capacity = capacity
        self._clock = clock
        self.clock_ms = clock.now_ms
        self.transaction = database.transaction

    def add(self, post: Post, payload: bytes) -> int:
        size, capacity = len(payload) + len(post.topic.encode()), self._capacity
        if size > capacity.outbox_bytes:
            raise TooLargeError(f"{size} bytes are above outbox_bytes, {capacity.outbox_bytes}")
        ((messages, used),) = self._database.run(
            "SELECT messages, bytes FROM totals WHERE name = 'posts'"
        )
        if messages >= capacity.outbox_messages or used + size > capacity.outbox_bytes:
            raise BusyError(f"the journal is full, with {messages} messages of {used} bytes")
        with self.transaction():
            ticket = self._insert(post, size, None)
            self._database.run("INSERT INTO payloads VALUES (?, ?)", ticket, payload)
            self._clock.save()
        return ticket

    def add_body(self, announcement: Post, topic: str) -> None:
        """It shares the announcement's payload. A request that is being served adds nothing."""
        parent = announcement.ticket
        with self.transaction():
            if self._posts("parent = ? AND topic = ?", parent, topic):
                return
            values = announcement.message_id, announcement.qos, topic, announcement.deadline_ms
            self._insert(Post(Purpose.BODY, *values), 0, parent)

    def payload(self, ticket: int) -> bytes:
        payload: bytes = self._database.value(
            "SELECT payload FROM payloads"
            " WHERE ticket = (SELECT coalesce(parent, ticket) FROM posts WHERE ticket = ?)",
            ticket,
        )
        return payload

    def unsent(self, limit: int) -> list[Post]:
        return self._posts("number IS NULL ORDER BY ticket LIMIT ?", limit)

    def unanswered(self) -> list[Post]:
        return self._posts("number IS NOT NULL AND NOT is_answered ORDER BY number")

    def overdue(self) -> list[Post]:
        return self._posts("deadline_ms <= ? ORDER BY deadline_ms, ticket", self.clock_ms())

    def awaiting_confirmation(self, number: int) -> list[Post]:
        return self._posts("number = ? AND purpose = ?", number, Purpose.CONFIRM)

    def announced(self, tag: bytes) -> list[Post]:
        """The one that lasts longest, if any is still valid."""
        condition = "tag = ? AND deadline_ms > ? ORDER BY deadline_ms DESC LIMIT 1"
        return self._posts(condition, tag, self.clock_ms())

    def holds(self, ticket: int) -> bool:
        return bool(self._posts("ticket = ? AND purpose != ?", ticket, Purpose.BODY))

    def has(self, purpose: Purpose) -> bool:
        return bool(self._posts("purpose = ? LIMIT 1", purpose))

    def next_deadline_ms(self) -> int | None:
        deadline: int | None = self._database.value(
            "SELECT min(deadline_ms) FROM posts WHERE deadline_ms IS NOT NULL"
        )
        return deadline

    def pending(self) -> list[int]:
        rows = self._database.run(
            "SELECT ticket FROM posts WHERE purpose != ? AND NOT (purpose = ? AND is_answered)"
            " ORDER BY ticket",
            Purpose.BODY,
            Purpose.ANNOUNCE,
        )
        return [ticket for (ticket,) in rows]

    def number(self, post: Post) -> None:
        self._database.run(
            "UPDATE posts SET number = ?, seconds = ?, fragment_size = ? WHERE ticket = ?",
            *(post.number, post.seconds, post.fragment_size, post.ticket),
        )

    def mark_answered(self, ticket: int) -> None:
        self._database.run("UPDATE posts SET is_answered = 1 WHERE ticket = ?", ticket)

    def remove(self, ticket: int) -> None:
        with self.transaction():
            self._database.run("DELETE FROM posts WHERE ticket = ?1 OR parent = ?1", ticket)
            self._database.run("DELETE FROM payloads WHERE ticket = ?", ticket)

    def conclude(self, ticket: int, result: Result, reason: str) -> list[Outcome]:
        """Records the outcome and gives it, unless the post has had one."""
        is_open = "ticket = ? AND purpose != ? AND NOT (purpose = ? AND is_answered)"
        if not self._posts(is_open, ticket, Purpose.BODY, Purpose.ANNOUNCE):
            return []
        with self.transaction():
            self._database.run(
                "INSERT INTO outcomes (ticket, result, reason, time_ms) VALUES (?, ?, ?, ?)",
                *(ticket, result, reason, self._clock.wall_ms()),
            )
            self._clock.save()
            self._database.run(
                "DELETE FROM outcomes WHERE id <= last_insert_rowid() - ?",
                self._capacity.outbox_messages,
            )
        return self.outcomes(ticket)

    def outcomes(self, ticket: int | None = None) -> list[Outcome]:
        if ticket is None:
            return self._outcomes("ORDER BY id")
        return self._outcomes("WHERE ticket = ?", ticket)

    def unhandled(self) -> list[Outcome]:
        return self._outcomes("WHERE NOT is_handled ORDER BY id")

    def mark_handled(self, ticket: int) -> None:
        self._database.run("UPDATE outcomes SET is_handled = 1 WHERE ticket = ?", ticket)

    def _insert(self, post: Post, size: int, parent: int | None) -> int:
        self._database.run(
            "INSERT INTO posts (purpose, message_id, qos, topic, deadline_ms, tag, bytes, parent)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            *(post.purpose, post.message_id, post.qos, post.topic, post.deadline_ms, post.tag),
            *(size, parent),
        )
        return int(self._database.value("SELECT last_insert_rowid()"))

    def _posts(self, condition: str, *values: object) -> list[Post]:
        return [Post(*row) for row in self._database.run(_POSTS + condition, *values)]

    def _outcomes(self, clause: str, *values: object) -> list[Outcome]:
        return [
            Outcome(ticket, result, reason, datetime.fromtimestamp(time_ms / 1000, UTC))
            for ticket, result, reason, time_ms in self._database.run(_OUTCOMES + clause, *values)
        ]
