"""Loads the rows that rules ask for: one query for each table, however many rules asked."""

from collections import defaultdict
from collections.abc import Iterable

from onward.rules.ledger import Batch, Key, Row, Slot
from onward.store.base import Reader, Transaction
from onward.store.tables import TABLES


def _by_kind(slots: Iterable[Slot]) -> dict[type[Row], list[Key]]:
    keys = defaultdict(list)
    for kind, key in slots:
        keys[kind].append(key)
    return keys


async def lock(transaction: Transaction, batch: Batch, slots: Iterable[Slot]) -> None:
    for kind, keys in _by_kind(slots).items():
        rows, contended = await transaction.lock(TABLES[kind], keys)
        for key in keys:
            batch.stored[kind, key] = None
        for row in rows:
            batch.stored[kind, row.key()] = row
        for key in contended:
            del batch.stored[kind, key]
            batch.contended.add((kind, key))


async def load(reader: Reader, batch: Batch, slots: Iterable[Slot], prefixes: Iterable[Slot] = ()) -> None:
    for kind, keys in _by_kind(slots).items():
        table = TABLES[kind]
        for key in keys:
            batch.stored[kind, key] = None
        for row in map(table.row, await reader.select(table, keys)):
            batch.stored[kind, row.key()] = row

    groups = defaultdict(list)
    for kind, prefix in prefixes:
        groups[kind, len(prefix)].append(prefix)
        batch.prefixes[kind, prefix] = []
    for (kind, length), keys in groups.items():
        assert not kind.locked, "rows that need a lock are asked for one by one"
        table = TABLES[kind]
        for row in map(table.row, await reader.select(table, keys)):
            slot = (kind, row.key())
            batch.stored.setdefault(slot, row)
            batch.prefixes[kind, slot[1][:length]].append(slot)
