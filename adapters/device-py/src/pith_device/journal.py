"""A store for messages too: those to send, their outcomes, and those that came."""

import os
from collections.abc import Callable
from datetime import datetime

from .backlog import Backlog
from .clock import GivenClock, SteadyClock
from .errors import StoreError
from .events import Outcome
from .history import History
from .records import Capacity, Stored
from .schema import Message
from .store import FORMAT, Database, FileStore

_TABLES = """
CREATE TABLE owner (node INTEGER NOT NULL);
CREATE TABLE totals (name TEXT PRIMARY KEY, messages INTEGER NOT NULL, bytes INTEGER NOT NULL);
INSERT INTO totals VALUES ('posts', 0, 0), ('history', 0, 0);

CREATE TABLE posts (
    ticket INTEGER PRIMARY KEY AUTOINCREMENT, purpose INTEGER NOT NULL,
    message_id INTEGER NOT NULL, qos INTEGER NOT NULL, topic TEXT NOT NULL, deadline_ms INTEGER,
    tag BLOB, bytes INTEGER NOT NULL, parent INTEGER, is_answered INTEGER NOT NULL DEFAULT 0,
    number INTEGER, seconds INTEGER NOT NULL DEFAULT 0, fragment_size INTEGER NOT NULL DEFAULT 0);
CREATE INDEX posts_by_number ON posts (number);
CREATE INDEX posts_by_deadline ON posts (deadline_ms) WHERE deadline_ms IS NOT NULL;
CREATE INDEX posts_by_tag ON posts (tag) WHERE tag IS NOT NULL;
CREATE INDEX posts_by_parent ON posts (parent) WHERE parent IS NOT NULL;
CREATE TABLE payloads (ticket INTEGER PRIMARY KEY, payload BLOB NOT NULL);
CREATE TABLE outcomes (
    id INTEGER PRIMARY KEY, ticket INTEGER NOT NULL UNIQUE, result TEXT NOT NULL,
    reason TEXT NOT NULL, time_ms INTEGER NOT NULL, is_handled INTEGER NOT NULL DEFAULT 0);

CREATE TABLE history (
    id INTEGER PRIMARY KEY AUTOINCREMENT, time_ms INTEGER NOT NULL, topic TEXT NOT NULL,
    qos INTEGER NOT NULL, message_id INTEGER NOT NULL, bytes INTEGER NOT NULL,
    payload BLOB NOT NULL);
CREATE TABLE unhandled (id INTEGER PRIMARY KEY);
CREATE TABLE seen (id INTEGER PRIMARY KEY, seq INTEGER NOT NULL, hash BLOB NOT NULL UNIQUE);
"""
_TOTALS = """
CREATE TRIGGER {0}_grew AFTER INSERT ON {0} BEGIN
    UPDATE totals SET messages = messages + 1, bytes = bytes + new.bytes WHERE name = '{0}'; END;
CREATE TRIGGER {0}_shrank AFTER DELETE ON {0} BEGIN
    UPDATE totals SET messages = messages - 1, bytes = bytes - old.bytes WHERE name = '{0}'; END;
"""


class Journal(FileStore):
    """Takes over a `FileStore`'s file. With the path None it is in memory, and ends with it.

    Deadlines outlast a restart or a suspend, and setting the system's clock does not move them.
    A `clock` that gives Unix time takes the place of the system's clocks, and must never step.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        capacity: Capacity | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self._database = database = Database(path)
        self.is_durable = path is not None
        capacity = capacity or Capacity()
        try:
            if database.format == 0:
                tables = _TABLES + _TOTALS.format("posts") + _TOTALS.format("history")
                database.script(f"BEGIN; {tables} PRAGMA user_version = {FORMAT}; COMMIT")
            own_clock = SteadyClock(database) if clock is None else GivenClock(clock)
        except StoreError:
            self.close()
            raise
        self.backlog = Backlog(database, capacity, own_clock)
        self.arrivals = History(database, capacity, own_clock.wall_ms)

    def claim(self, node: int) -> None:
        """Under another node, the gateway would take stored frames for new ones."""
        owner = self._database.value("SELECT node FROM owner")
        if owner is None:
            self._database.run("INSERT INTO owner VALUES (?)", node)
        elif owner != node:
            raise StoreError(f"{self._database.path} is node {owner}'s; give node {node} its own")

    def pending(self) -> list[int]:
        """The tickets that have no outcome yet."""
        return self.backlog.pending()

    def outcome(self, ticket: int) -> Outcome | None:
        return next(iter(self.backlog.outcomes(ticket)), None)

    def outcomes(self) -> list[Outcome]:
        """Oldest first."""
        return self.backlog.outcomes()

    def history(
        self,
        what: str | type[Message] = "#",
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 1000,
    ) -> list[Stored]:
        """The newest `limit` messages of a topic filter or a class, oldest first.

        They came at `since` or later, and before `until`.
        """
        return self.arrivals.search(what, since, until, limit)

    @property
    def dropped(self) -> int:
        """How many handled messages have left the history, to make room."""
        return self.arrivals.dropped
