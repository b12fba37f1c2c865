"""SQLite: one file, shared by a server and any number of embedded clients."""

import asyncio
import os
import re
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import apsw

from onward.errors import Error
from onward.rules.ledger import Key
from onward.store.base import MIGRATIONS, Conflict, Layout, Reader, Records, Store, Transaction, Unavailable, is_shared
from onward.store.sqlite_connection import OUTAGES, Connection, Optimist
from onward.store.tables import Table

LOCK_WAIT_SECONDS = 5
# A hop to a thread and back costs more than a quick sync, but a slow sync on the loop would stall every request.
QUICK_COMMIT_SECONDS = 0.002
LARGE_COMMIT_ROWS = 32  # from here on, the hop costs less than the loop can do meanwhile
LOG_PAGES, LOG_COMMITS = 7000, 250
APPLICATION_ID = int.from_bytes(b"Onwd")

# SQLite's locks belong to the process. Closing any other descriptor of the file drops them, and a forked child
# believes that it has its parent's. Either way another process would delete the log from under a writer.
_creating = threading.Lock()
_opened_by: dict["Sqlite", int] = {}


class Sqlite(Store):
    dialect, driver_error = "sqlite", apsw.Error
    is_local = True

    def __init__(self, target: str) -> None:
        super().__init__()
        if "://" in target or target == ":memory:":
            raise Error("The database must be the path of a SQLite file, or a postgresql:// URL.")
        if re.match(r"[\w.-]+:\d+(/|$)", target):
            raise Error(
                f"{target} looks like an address. Start it with http:// or postgresql://, or with ./ for a file."
            )
        # Resolved, so that every spelling of the path shares one folder of locks.
        self.path = Path(target).expanduser().resolve()
        self.description = str(self.path)
        self.holders_folder = self.path.with_name(self.path.name + "-holders")
        self._connections: list[Connection] = []
        self._spare: list[Optimist] = []  # empty while a thread has it
        self._turn = asyncio.Lock()
        self._commit_thread = ThreadPoolExecutor(1, "onward-commit")
        self._scan_thread = ThreadPoolExecutor(1, "onward-scan")
        self._commit_seconds, self._commits_in_log = 0.0, 0

    async def open(self, *, create: bool = True, migrate: bool = True) -> None:
        if not (create or self.path.exists()):
            raise Error(f"There is no database at {self.path}. Name yours with --database or ONWARD_DATABASE.")
        if any(store.path == self.path and pid != os.getpid() for store, pid in _opened_by.copy().items()):
            raise Error(
                f"{self.path} was open when this process was forked, so SQLite could lose what is written here. "
                'Use multiprocessing.get_context("spawn"), or connect only after forking, or use a server.'
            )
        _opened_by[self] = os.getpid()
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _creating:
                if not self.path.exists():  # SQLite gives its other files the same mode
                    os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._connections = [Connection(self.path) for _ in range(3)]
            self._writer, self._reader, self._scanner = self._connections
            self._spare.append(spare := Optimist(self.path))
            for reader in (self._reader, self._scanner):
                reader.db.set_busy_timeout(LOCK_WAIT_SECONDS * 1000)  # readers wait only while a log is recovered
            is_current = await self.is_current(self._reader)
            for writer in (self._writer, spare):
                await self._when_unlocked(writer.set_up_to_write)
                writer.db.set_wal_hook(self._empty_log_in_time)
            if migrate and not is_current:
                async with self.transaction() as transaction:
                    await self.apply_migrations(transaction)
        except (OSError, apsw.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise Error(f"Cannot open {self.path}: {cause}. Name an Onward database, in a writable folder.") from error

    async def apply_migrations(self, transaction: Transaction, up_to: int | None = None) -> int:
        found = await super().apply_migrations(transaction, up_to)
        await transaction.fetch(f"PRAGMA application_id = {APPLICATION_ID}")
        return found

    async def close(self) -> None:
        self._commit_thread.shutdown()
        self._scan_thread.shutdown()
        while self._connections:
            self._connections.pop().db.close()
        self._close_spare()
        _opened_by.pop(self, None)

    async def format_version(self, reader: Reader) -> int:
        sql = "SELECT application_id, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id"
        ((owner, objects),) = await reader.fetch(sql)
        if not objects:
            return 0
        if owner != APPLICATION_ID:
            raise Error(f"{self.path} is another program's database. It was left untouched. Name another file.")
        return int((await reader.fetch("SELECT coalesce(max(version), 0) FROM migrations"))[0][0])

    async def fetch(self, sql: str, *values: Any) -> Records:
        return self._reader.query(sql, values)

    async def select(self, table: Table, keys: list[Key]) -> Records:
        return await self._reader.select(table, keys)

    async def scan(self, sql: str, *values: Any) -> Records:
        if _is_exiting():
            return await self.fetch(sql, *values)
        return await asyncio.get_running_loop().run_in_executor(self._scan_thread, self._scanner.query, sql, values)

    def hint(self) -> None:
        """Processes that share a file have only their polls."""

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Reader]:
        connection = Connection(self.path)
        with closing(connection.db) as db:
            db.set_busy_timeout(LOCK_WAIT_SECONDS * 1000)
            db.execute("BEGIN")
            try:
                yield connection
            except (apsw.CorruptError, UnicodeDecodeError) as error:
                raise Error(f"{self.path} is damaged: {error}. Restore a backup into a new file.") from error

    async def damage(self) -> list[str]:
        try:
            return [finding for (finding,) in await self.fetch("PRAGMA integrity_check") if finding != "ok"]
        except apsw.CorruptError as error:
            return [str(error)]

    @asynccontextmanager
    async def transaction(self, *, long: bool = False) -> AsyncIterator[Transaction]:
        db = self._writer.db
        async with self._turn:
            try:
                await self._when_unlocked(partial(self._writer.begin, "IMMEDIATE"))
                changes_before = db.total_changes()
                yield self._writer
                changes = db.total_changes() - changes_before
                if not changes:
                    db.execute("COMMIT")
                elif (changes < LARGE_COMMIT_ROWS and self._commit_seconds < QUICK_COMMIT_SECONDS) or _is_exiting():
                    self._timed_commit()
                else:
                    await self._commit_in_thread()
                self._writer.end_well()
            except apsw.ConstraintError as error:
                raise Conflict(str(error)) from error
            except OUTAGES as error:
                raise Unavailable(f"The database cannot be written ({error})") from error
            finally:
                if db.in_transaction:
                    db.execute("ROLLBACK")

    @contextmanager
    def transaction_here(self) -> Iterator[Transaction]:
        try:
            spare = self._spare.pop()
        except IndexError:
            raise Conflict("another thread is writing") from None
        try:
            spare.begin("DEFERRED")
            yield spare
            spare.end_well()
        except (apsw.Error, Unavailable) as error:
            raise Conflict(str(error)) from error
        finally:
            if spare.db.in_transaction:
                spare.db.execute("ROLLBACK")
            self._spare.append(spare)
            if not self._connections:  # we were closed meanwhile
                self._close_spare()

    def _close_spare(self) -> None:
        with suppress(IndexError):
            self._spare.pop().db.close()

    async def _when_unlocked(self, attempt: Callable[[], None]) -> None:
        """Poll for the write lock. SQLite's own wait would block the loop."""
        give_up_at, pause = time.monotonic() + LOCK_WAIT_SECONDS, 0.0005
        while True:
            try:
                return attempt()
            except apsw.BusyError:
                if time.monotonic() > give_up_at:
                    raise Unavailable("Another process is keeping the database locked") from None
                await asyncio.sleep(pause)
                pause = min(pause * 1.2, 0.01)

    def _empty_log_in_time(self, db: apsw.Connection, name: str, pages: int) -> int:
        """After each commit. Small commits sync faster in a short log, and large ones copy less from a long one."""
        self._commits_in_log += 1
        if pages >= LOG_PAGES or self._commits_in_log >= LOG_COMMITS:
            self._commits_in_log = 0
            with suppress(apsw.Error):  # the commit stands, and a later one tries again
                db.wal_checkpoint()
        return apsw.SQLITE_OK

    def _timed_commit(self) -> None:
        began = time.perf_counter()
        self._writer.db.execute("COMMIT")
        # Capped, so that the occasional checkpoint of the log does not pass for a slow disk.
        took = min(time.perf_counter() - began, 2 * QUICK_COMMIT_SECONDS)
        self._commit_seconds += (took - self._commit_seconds) / 8

    async def _commit_in_thread(self) -> None:
        def commit() -> None:
            started.release()
            self._timed_commit()

        started = threading.Lock()
        started.acquire()
        running = self._commit_thread.submit(commit)
        started.acquire()  # hands over the interpreter, or the commit would not start until the loop had nothing to do
        try:
            await asyncio.wrap_future(running)
        except asyncio.CancelledError:
            if not running.cancel():
                running.exception()  # the connection is that thread's until it is done
            raise


async def layouts(format_version: int) -> dict[str, Layout]:
    """The tables of that format, on either database, found by running its migrations in memory."""
    types: dict[str, Any] = {"TEXT": str, "BLOB": bytes, "BIGINT": int, "INTEGER": int}
    scratch, found = Connection(Path(":memory:")), {}
    with closing(scratch.db):
        for path in filter(is_shared, MIGRATIONS[:format_version]):
            await scratch.migrate(path.read_text(encoding="utf-8"))
        for (table,) in scratch.query("SELECT name FROM sqlite_schema WHERE type = 'table'"):
            info = scratch.query('SELECT pk, name, type, "notnull" FROM pragma_table_info(?)', (table,))
            found[table] = Layout(
                table,
                {
                    name: types[kind] if place or required else types[kind] | None
                    for place, name, kind, required in info
                },
                key=tuple(name for place, name, _, _ in sorted(map(tuple, info)) if place),
                serial=next((name for _, name, kind, _ in info if kind == "INTEGER"), None),
            )
    return found


def _is_exiting() -> bool:
    """Thread pools take no work once the main thread has ended, but other threads may still be at theirs."""
    return not threading.main_thread().is_alive()
