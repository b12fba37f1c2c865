"""What a dialect must provide, and the migrations that both share."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Sized
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from onward.errors import Error
from onward.rules.ledger import Key, Row
from onward.store.tables import Table, Writes

Records = Sequence[Sequence[Any]]

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
FORMAT_VERSION = len(MIGRATIONS)


def is_shared(migration: Path) -> bool:
    """One named `*.sqlite.sql` or `*.postgres.sql` changes how that database keeps rows, never what the rows are."""
    return len(migration.suffixes) == 1


def marks(values: Sized) -> str:
    return ", ".join("?" * len(values))


class Unavailable(Error):
    """The database cannot be used just now. A write that ended this way may or may not have happened."""

    def __init__(self, cause: str, **details: Any) -> None:
        super().__init__(f"{cause}. Try again shortly.", "SERVICE_UNAVAILABLE", details)


class Conflict(Exception):
    """Another transaction got there first. Nothing was written, so decide again."""


class Layout(NamedTuple):
    """A table as some format has it."""

    name: str
    columns: dict[str, Any]  # the type of each, such as `int | None`
    key: tuple[str, ...]
    serial: str | None  # the column that the database numbers by itself


class Reader(ABC):
    @abstractmethod
    async def fetch(self, sql: str, *values: Any) -> Records: ...

    @abstractmethod
    async def select(self, table: Table, keys: list[Key]) -> Records:
        """The rows whose keys equal or start with these, which are all of one length."""


class Transaction(Reader):
    @abstractmethod
    async def lock(self, table: Table, keys: list[Key]) -> tuple[list[Row], list[Key]]:
        """Lock and read rows without waiting. Also returns the keys of those that someone else has locked."""

    @abstractmethod
    async def clock(self) -> int:
        """The database's time: now, or straight after a `lock`, when that had its last row."""

    @abstractmethod
    async def write(self, writes: Writes) -> None: ...

    @abstractmethod
    async def load(self, layout: Layout, records: Records) -> None:
        """Insert many whole records as they are. A serial column goes on from the highest."""

    @abstractmethod
    async def migrate(self, script: str) -> None:
        """Run a migration, respelled for this database."""


class Store(Reader):
    description: str  # for people: it never holds a password
    dialect: str
    is_local = False  # if so, it has `transaction_here`
    lanes = 1  # how many batches it is worth writing at once
    driver_error: type[Exception]  # what is neither an outage nor a conflict is raised as the driver has it
    holders_folder: Path  # where the embedded holders on this machine keep their locks

    def __init__(self) -> None:
        self.on_hint: Callable[[], None] = lambda: None
        self._skew = 0

    @abstractmethod
    async def open(self, *, create: bool = True, migrate: bool = True) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def transaction(self, *, long: bool = False) -> AbstractAsyncContextManager[Transaction]:
        """A write transaction. When the block ends without an error, it is on disk. A `long` one may take hours."""

    def transaction_here(self) -> AbstractContextManager[Transaction]:
        """A transaction for any thread, whose methods never suspend. Its one `write` commits it.

        Where another would wait, it raises `Conflict`.
        """
        raise NotImplementedError

    @abstractmethod
    def snapshot(self) -> AbstractAsyncContextManager[Reader]:
        """Reads that all see one moment and hold up no writer. For commands: they may block the loop."""

    @abstractmethod
    async def damage(self) -> list[str]:
        """What the database's own check of its pages and indexes finds."""

    @abstractmethod
    async def scan(self, sql: str, *values: Any) -> Records:
        """As `fetch`, for a query that may take long."""

    @abstractmethod
    async def format_version(self, reader: Reader) -> int:
        """The number of migrations applied; 0 in an empty database."""

    @abstractmethod
    def hint(self) -> None:
        """Tell other processes, if there is a way, to look for work now and not at their next poll."""

    def reader(self, *, urgent: bool = False) -> AbstractAsyncContextManager[Reader]:
        """For several reads in a row, so that the rows of the first do not wait in memory for a turn at the next."""
        return nullcontext(self)

    def estimated_clock(self) -> int:
        """The database's time without asking it. Good enough to show ages, never to decide."""
        return time.time_ns() // 1000 + self._skew

    async def is_current(self, reader: Reader) -> bool:
        found = await self.format_version(reader)
        if found > FORMAT_VERSION:
            raise Error(
                f"{self.description} has format {found}, and this Onward reads up to {FORMAT_VERSION}. "
                "It was left untouched. Upgrade Onward."
            )
        return found == FORMAT_VERSION

    async def apply_migrations(self, transaction: Transaction, up_to: int | None = None) -> int:
        """Returns the format found. Dialects call this under their lock: another process may have just migrated."""
        if await self.is_current(transaction):
            return FORMAT_VERSION
        applied = await self.format_version(transaction)
        if not applied:
            await transaction.migrate("CREATE TABLE migrations (version BIGINT PRIMARY KEY, name TEXT NOT NULL);")
        for version, path in enumerate(MIGRATIONS[applied:up_to], applied + 1):
            if is_shared(path) or path.suffixes[0] == f".{self.dialect}":
                await transaction.migrate(path.read_text(encoding="utf-8"))
            await transaction.fetch("INSERT INTO migrations VALUES (?, ?)", version, path.stem)
        return applied
