"""The SQL with which a batch reads and writes its rows on SQLite."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from onward.rules.ledger import Key
from onward.rules.recovery.model import Step
from onward.store.tables import TABLES, Table, Writes

Statements = Iterator[tuple[str, Iterable[tuple[Any, ...]]]]  # each with the values of every time that it runs

STEPS = TABLES[Step]
MAX_UNFILED_BYTES = 4096  # a larger result has pages of its own anyway, so it is filed at once and written only once


def statements(writes: Writes) -> Statements:
    for table, keys in writes.deletes.items():
        yield from _deleting(table, keys)
    for table, pairs in writes.updates.items():
        if table is STEPS:  # its new result may belong in the other table
            yield from _deleting(table, [before.key() for before, _ in pairs])
            yield from _inserting(table, [after for _, after in pairs])
            continue
        # SQLite rewrites the index of every column that is set, changed or not, so set only those that changed.
        groups: dict[tuple[bool, ...], list[tuple[Any, ...]]] = {}
        for before, after in pairs:
            changed, values = table.change(before, after)
            groups.setdefault(changed, []).append(values)
        for changed, rows in groups.items():
            yield _update(table, changed), rows
    for table, new_rows in writes.inserts.items():
        yield from _inserting(table, new_rows)


def _deleting(table: Table, keys: list[Key]) -> Statements:
    for name in ("new_steps", "filed_steps") if table is STEPS else (table.name,):
        yield f"DELETE FROM {name} WHERE {_matching(table.key)}", keys


def _inserting(table: Table, rows: list[Any]) -> Statements:
    if table is STEPS:
        if small := [step for step in rows if len(step.result or b"") <= MAX_UNFILED_BYTES]:
            yield _insert(table, "OR ROLLBACK INTO new_steps"), map(table.values, small)
        if len(small) == len(rows):
            return
        rows = [step for step in rows if len(step.result or b"") > MAX_UNFILED_BYTES]
    yield _insert(table, f"INTO {table.name}"), map(table.values, rows)


def _matching(columns: tuple[str, ...]) -> str:
    return " AND ".join(f"{column} = ?" for column in columns)


@cache
def select(table: Table, key_length: int) -> str:
    return f"SELECT {table.selected} FROM {table.name} WHERE {_matching(table.key[:key_length])}"


@cache
def _insert(table: Table, into: str) -> str:
    marks = ", ".join("?" * len(table.columns))
    return f"INSERT {into} ({', '.join(table.columns)}) VALUES ({marks}) {table.on_conflict}"


@cache
def _update(table: Table, changed: tuple[bool, ...]) -> str:
    """Takes all of the row's values. It counts them all, because the last column is always set."""
    equals = {column: f"{column} = ?{place}" for place, column in enumerate(table.columns, 1)}
    setting = [column for column, differs in zip(table.columns, changed, strict=True) if differs]
    assignments, key = ", ".join(map(equals.__getitem__, setting)), " AND ".join(map(equals.__getitem__, table.key))
    return f"UPDATE {table.name} SET {assignments} WHERE {key}"
