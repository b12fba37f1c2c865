"""One connection to a SQLite file, as a reader or a transaction."""

import re
import time
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Any

import apsw

from onward.rules.ledger import Key, Row
from onward.store.base import Conflict, Layout, Records, Transaction, Unavailable
from onward.store.sqlite_statements import Statements, select, statements
from onward.store.tables import Table, Writes

MOST_REMEMBERED = 2000  # rows of a table
MOST_IN_ONE_CALL = 32  # statements
OUTAGES = (apsw.BusyError, apsw.FullError, apsw.IOError, apsw.CantOpenError, apsw.ReadOnlyError, apsw.ProtocolError)
WRITER_SETTINGS = (
    "PRAGMA page_size = 8192;"  # rows of 1 to 2 kB would leave a quarter of the default page empty
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
    "PRAGMA cache_size = -16384; PRAGMA journal_size_limit = 67108864"
)

APPEND_ONLY = r"""
CREATE TRIGGER \1_never_change BEFORE UPDATE ON \1 BEGIN SELECT RAISE(ABORT, '\1 are append-only'); END;
CREATE TRIGGER \1_stay BEFORE DELETE ON \1 WHEN EXISTS (SELECT 1 FROM workflows WHERE id = OLD.workflow_id)
BEGIN SELECT RAISE(ABORT, '\1 are append-only'); END;
CREATE TRIGGER IF NOT EXISTS unfinished_workflows_stay BEFORE DELETE ON workflows
WHEN OLD.status NOT IN ('completed', 'cancelled') BEGIN SELECT RAISE(ABORT, 'only finished workflows are pruned'); END;
"""


class Connection(Transaction):
    """It remembers the rows that it has locked, for as long as it is sure that nothing else has changed the file."""

    def __init__(self, path: Path) -> None:
        self.db = apsw.Connection(str(path), statementcachesize=400)
        self._remembered: dict[Table, dict[Key, Row]] = defaultdict(dict)
        self._version: object = None
        self._ended_well = False

    def set_up_to_write(self) -> None:
        self.db.execute(WRITER_SETTINGS).fetchall()

    def begin(self, how: str) -> None:
        """The version changes when another connection commits. Asking for it also takes the snapshot."""
        ((version,),) = self.db.execute(f"BEGIN {how}; PRAGMA data_version").fetchall()
        if version != self._version or not self._ended_well:
            self._remembered.clear()
        self._version, self._ended_well = version, False

    def end_well(self) -> None:
        """Say that all that the transaction wrote is committed."""
        self._ended_well = True

    def query(self, sql: str, values: tuple[Any, ...] = ()) -> Records:
        self._remembered.clear()  # it might change any row
        try:
            return self.db.execute(sql, values).fetchall()
        except OUTAGES as error:
            raise Unavailable(f"The database cannot be used ({error})") from error

    async def fetch(self, sql: str, *values: Any) -> Records:
        return self.query(sql, values)

    async def select(self, table: Table, keys: list[Key]) -> Records:
        try:
            return self.db.executemany(select(table, len(keys[0])), keys).fetchall()
        except OUTAGES as error:
            raise Unavailable(f"The database cannot be read ({error})") from error

    async def lock(self, table: Table, keys: list[Key]) -> tuple[list[Row], list[Key]]:
        known = self._remembered[table]
        if len(known) > MOST_REMEMBERED:
            known.clear()
        if unknown := [key for key in keys if key not in known]:
            known.update((row.key(), row) for row in map(table.row, await self.select(table, unknown)))
        return [known[key] for key in keys if key in known], []  # the transaction has the whole file

    async def clock(self) -> int:
        return time.time_ns() // 1000

    async def write(self, writes: Writes) -> None:
        self._run(statements(writes))
        for table, known in self._remembered.items():
            for key in writes.deletes.get(table, ()):
                known.pop(key, None)
            for _, row in writes.updates.get(table, ()):
                known[row.key()] = row

    def _run(self, script: Statements) -> None:
        for sql, rows in script:
            self.db.executemany(sql, rows)

    async def load(self, layout: Layout, records: Records) -> None:
        marks = ", ".join("?" * len(layout.columns))
        self.db.executemany(f"INSERT INTO {layout.name} ({', '.join(layout.columns)}) VALUES ({marks})", records)

    async def migrate(self, script: str) -> None:
        script = re.sub(r"APPEND ONLY (\w+);", APPEND_ONLY, re.sub(r"--.*", "", script))
        self.query(script.replace("SERIAL KEY", "INTEGER PRIMARY KEY"))


class Optimist(Connection):
    """Reads a snapshot, and takes the write lock only within one call that also commits.

    So no signal handler runs under the lock, where it could wait for a write of its own for ever.
    """

    def _run(self, script: Statements) -> None:
        runs = list(islice(((sql, row) for sql, rows in script for row in rows), MOST_IN_ONE_CALL + 1))
        if len(runs) > MOST_IN_ONE_CALL:
            raise Conflict("too many rows for one call")
        self.db.execute(";".join([sql for sql, _ in runs]) + ";COMMIT", [value for _, row in runs for value in row])
