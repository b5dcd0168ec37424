"""What a device keeps across its own restarts."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

from .errors import StoreError

FORMAT = 1
"""The newest layout of the file, in SQLite's `user_version`. 0 holds only the counter."""


class Store(Protocol):
    def load_counter(self) -> int | None:
        """The counter last saved, or None if there never was one."""

    def save_counter(self, counter: int) -> None:
        """Returns only when the counter would survive a power cut, and raises if it cannot."""


@runtime_checkable
class WakeStore(Store, Protocol):
    """The store of a device that wakes: the same counter, and five bytes on its last command."""

    def load_receipt(self) -> bytes | None:
        """The receipt last saved, or None if there never was one."""

    def save_wake(self, counter: int, receipt: bytes) -> None:
        """As `save_counter`, for both at once: a power cut must leave both old, or both new."""


class Database:
    """A SQLite file, or memory. It stays locked while open, and each commit is synced."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        # An absolute path is never one of SQLite's names for a temporary database.
        self.path = ":memory:" if path is None else os.path.abspath(path)
        with self._explained():
            self.connection = sqlite3.connect(
                self.path, timeout=0, isolation_level=None, check_same_thread=False
            )
        try:
            # No write-ahead log: the file alone then has the newest counter, wherever it is moved.
            self.script(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = EXTRA;"
                "PRAGMA journal_size_limit = 1048576; BEGIN EXCLUSIVE; COMMIT"
            )
            self.format: int = self.value("PRAGMA user_version")
            if self.format > FORMAT:
                raise StoreError(
                    f"{self.path} has format {self.format}, and this library knows up to {FORMAT};"
                    " update the library"
                )
            self.run("CREATE TABLE IF NOT EXISTS counter (id INTEGER PRIMARY KEY, next INTEGER)")
        except StoreError:
            self.connection.close()
            raise

    def run(self, statement: str, *values: object) -> list[Any]:
        with self._explained():
            return self.connection.execute(statement, values).fetchall()

    def value(self, statement: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.run(statement, *values)
        return rows[0][0] if rows else None

    def script(self, statements: str) -> None:
        with self._explained():
            self.connection.executescript(statements)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """One inside another is part of it."""
        if self.connection.in_transaction:
            yield
            return
        with self._explained(), self.connection:
            self.connection.execute("BEGIN")
            yield

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            advice = "each device needs a writable file of its own"
            raise StoreError(f"cannot use {self.path}: {error}; {advice}") from error


class FileStore:
    """A file with the counter. It is locked, so that two processes never share one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._database = Database(os.fspath(path))

    def load_counter(self) -> int | None:
        counter: int | None = self._database.value("SELECT next FROM counter")
        return counter

    def save_counter(self, counter: int) -> None:
        self._database.run("REPLACE INTO counter VALUES (0, ?)", counter)

    def load_receipt(self) -> bytes | None:
        if not self._database.value("SELECT 1 FROM sqlite_master WHERE name = 'receipt'"):
            return None
        receipt: bytes | None = self._database.value("SELECT receipt FROM receipt")
        return receipt

    def save_wake(self, counter: int, receipt: bytes) -> None:
        database = self._database
        with database.transaction():
            database.run(
                "CREATE TABLE IF NOT EXISTS receipt (id INTEGER PRIMARY KEY, receipt BLOB)"
            )
            database.run("REPLACE INTO receipt VALUES (0, ?)", receipt)
            self.save_counter(counter)

    def close(self) -> None:
        self._database.connection.close()
