"""Checks one snapshot of the database against itself, and names what is wrong. It writes nothing."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from copy import copy
from functools import cache
from hashlib import sha256
from typing import Any

import msgspec

from onward.care import Advance, Progress, existing_store
from onward.care.dossier import Dossier, JournalDossier, WorkflowDossier
from onward.care.ownership import OWNERS, implied_by, needed_by
from onward.care.walking import count_rows, walk
from onward.rules.handoff.model import Journal
from onward.rules.ledger import Key, Row
from onward.rules.recovery.model import Event, File, Name, Workflow
from onward.rules.scopes import Scope
from onward.settings import Settings
from onward.store import tables
from onward.store.base import FORMAT_VERSION, Layout, Reader
from onward.store.sqlite import layouts
from onward.store.tables import TABLES, Table

MAX_LISTED = 1000


class Problem(msgspec.Struct):
    subject: str
    message: str


class Report(msgspec.Struct):
    database: str
    rows: dict[str, int]  # checked, by table
    problem_count: int
    problems: list[Problem]  # the first MAX_LISTED

    def add(self, subject: str, message: str) -> None:
        self.problem_count += 1
        if len(self.problems) < MAX_LISTED:
            self.problems.append(Problem(subject, message))


async def verify(settings: Settings, progress: Progress) -> Report:
    known = await layouts(FORMAT_VERSION)
    async with existing_store(settings) as store:
        report = Report(store.description, {table.name: 0 for table in TABLES.values()}, 0, [])
        for finding in await store.damage():
            report.add("database", finding)
        if not report.problems:  # what is read from damaged pages would only mislead
            async with store.snapshot() as reader:
                with progress("Verifying", await count_rows(reader, report.rows)) as advance:
                    await Audit(reader, known, report, advance).run()
    return report


class Audit:
    def __init__(self, reader: Reader, known: dict[str, Layout], report: Report, advance: Advance) -> None:
        self._reader, self._layouts, self._report, self._advance = reader, known, report, advance
        self._counts: Counter[tuple[str, str]] = Counter()  # what rows add, less what the counters hold

    async def run(self) -> None:
        covered: set[type[Row]] = set()
        for opened in (WorkflowDossier, JournalDossier):
            covered |= {opened.kind, *opened.parts}
            after: Key = ()
            async for owners in self._rows(opened.kind):
                if owners:
                    await self._check_parts(opened, owners, after, owners[-1].key())
                    after = owners[-1].key()
            await self._check_parts(opened, [], after, ())
        for kind in TABLES:
            if kind not in covered:
                async for rows in self._rows(kind):
                    await self._check_others(kind, rows)
        for (scope_id, name), missing in self._counts.items():
            if missing:
                self._report.add(f"scope {scope_id}", f"its counter {name!r} is off by {-missing:+}")

    async def _rows(self, kind: type[Row], after: Key = (), through: Key = ()) -> AsyncIterator[list[Any]]:
        """The readable rows of a table, in chunks, after the checks that every row gets."""
        table = TABLES[kind]
        layout = self._layouts[table.name]
        layout = layout._replace(key=("workflow_id", "position")) if kind is Event else layout
        async for records in walk(self._reader, layout, after=after, through=through):
            decoded = (self._decode(table, dict(zip(layout.columns, record, strict=True))) for record in records)
            rows = [row for row in decoded if row is not None]
            for row in rows:
                for scope_id, name, amount in row.counts():
                    self._counts[scope_id, name] += amount
            await self._check_implied(rows)
            await self._check_needed(rows)
            yield rows
            self._report.rows[table.name] += len(records)
            self._advance(len(records))

    def _decode(self, table: Table, record: dict[str, Any]) -> Row | None:
        try:
            row = table.row([record["body"]]) if table.is_document else msgspec.convert(record, table.kind)
        except (msgspec.DecodeError, RecursionError, TypeError) as error:
            self._report.add(_subject(table, [record[name] for name in table.key]), f"it cannot be read: {error}")
            return None
        if table.is_document:
            columns = zip(table.columns, row.columns(), strict=False)
            if differing := ", ".join(name for name, value in columns if record[name] != value):
                subject = _subject(table, [record[name] for name in table.key])
                self._report.add(subject, f"its body and its columns disagree on {differing}")
                if row.key() != tuple(record[name] for name in table.key):
                    return None
        return row

    async def _check_implied(self, rows: list[Row]) -> None:
        expected: dict[Table, list[tuple[Row, Row]]] = defaultdict(list)
        for owner in rows:
            for row in implied_by(owner):
                expected[TABLES[type(row)]].append((owner, row))
        for table, pairs in expected.items():
            stored = await self._select(table, [row.key() for _, row in pairs])
            for owner, row in pairs:
                if stored.get(row.key()) != row:
                    state = "wrong" if row.key() in stored else "missing"
                    self._fault(owner, f"its row {row.key()} in {table.name} is {state}")

    async def _check_needed(self, rows: list[Row]) -> None:
        needs: dict[type[Row], list[tuple[Row, Key]]] = defaultdict(list)
        for row in rows:
            for kind, key in needed_by(row):
                needs[kind].append((row, key))
        for kind, pairs in needs.items():
            found = set(map(tuple, await self._reader.select(_keys_of(kind), list({key for _, key in pairs}))))
            for row, key in pairs:
                if key not in found:
                    self._fault(row, f"it refers to {_subject(TABLES[kind], key)}, which is gone")

    async def _check_parts(self, opened: type[Dossier], owners: list[Row], after: Key, through: Key) -> None:
        """Every part whose owner's key lies in this range, which holds exactly these owners."""
        dossiers = {owner.key(): opened(owner) for owner in owners}
        for kind in opened.parts:
            stray = None
            async for rows in self._rows(kind, after, through):
                for row in rows:
                    key = (row.workflow_id,) if kind is Event else row.key()[:1]
                    if dossier := dossiers.get(key):
                        if problem := dossier.add(row):
                            self._fault(dossier.owner, problem)
                    elif key != stray:
                        stray, subject = key, _subject(TABLES[opened.kind], key)
                        self._report.add(subject, f"it is gone, but has rows in {TABLES[kind].name}")
        for dossier in dossiers.values():
            for problem in dossier.problems():
                self._fault(dossier.owner, problem)

    async def _check_others(self, kind: type[Row], rows: list[Any]) -> None:
        if kind in OWNERS and rows:
            owner_kind, field = OWNERS[kind]
            owners = await self._select(TABLES[owner_kind], [(getattr(row, field),) for row in rows])
            for row in rows:
                owner = owners.get((getattr(row, field),))
                if kind is Name and owner is None:
                    continue  # the tombstone of a pruned workflow
                if owner is None or row.key() not in [
                    other.key() for other in implied_by(owner) if type(other) is kind
                ]:
                    self._fault(row, "it should not be there")
        for row in rows:
            if kind is tables.Counter:
                self._counts[row.scope_id, row.name] -= row.value
            elif kind is File and sha256(row.content).hexdigest() != row.sha256:
                self._fault(row, "its content does not match its digest")

    async def _select(self, table: Table, keys: list[Key]) -> dict[Key, Row]:
        found = {}
        for record in await self._reader.select(table, list(set(keys))):
            try:
                row = table.row(record)
            except (msgspec.DecodeError, RecursionError, TypeError):
                continue  # it is reported when its own table is read
            found[row.key()] = row
        return found

    def _fault(self, row: Row, message: str) -> None:
        self._report.add(_subject(TABLES[type(row)], row.key()), message)


@cache
def _keys_of(kind: type[Row]) -> Table:
    """The table, selecting only its key: a row that need merely exist may be a large file."""
    table = copy(TABLES[kind])
    table.selected = ", ".join(table.key)
    return table


def _subject(table: Table, key: Sequence[Any]) -> str:
    label = {Workflow: "workflow", Scope: "scope", Journal: "journal of scope", File: "file"}.get(
        table.kind, f"{table.name} row"
    )
    return f"{label} {' '.join(part.hex() if isinstance(part, bytes) else str(part) for part in key)}"
