"""Reads a whole table in chunks, each bounded in bytes as well as in rows: one row can be 32 MiB."""

from collections.abc import AsyncIterator, Iterable

from onward.engine.reading import Where
from onward.rules.ledger import Key
from onward.store.base import Layout, Reader, Records, marks

CHUNK_ROWS, CHUNK_BYTES = 1000, 2 * 1_048_576


async def walk(
    reader: Reader, layout: Layout, *, after: Key = (), through: Key = (), only: str = ""
) -> AsyncIterator[Records]:
    """Whole records in the order of their keys. `after` and `through` may be the starts of keys; `only` is SQL."""
    columns, key = list(layout.columns), layout.key
    # Both databases know the length of a value without reading it.
    lengths = (name for name, kind in layout.columns.items() if not isinstance(0, kind))
    size = " + ".join(["0", *(f"coalesce(octet_length({name}), 0)" for name in lengths)])

    async def following(selected: str, limit: int) -> Records:
        where = Where().add(only) if only else Where()
        if within:
            where.add(f"{key[0]} = ? AND {key[1]} > ?", *after)
        else:
            for sign, bound in ((">", after), ("<=", through)):
                if bound:
                    where.add(f"({', '.join(key[: len(bound)])}) {sign} ({marks(bound)})", *bound)
        sql = f"SELECT {selected} FROM {layout.name} {where} ORDER BY {', '.join(key)} LIMIT {limit}"
        return await reader.fetch(sql, *where.values)

    while True:
        # SQLite cannot seek to a pair that ends in a serial column. Asked for what follows an event, it would
        # read that workflow's events from the first for every chunk, so the rest of them is asked for apart.
        within = key[1:] == (layout.serial,) and len(after) == 2
        # SQLite reads a view in order only if the columns of that order are selected.
        sizes = await following(", ".join([size, *key]), CHUNK_ROWS)
        for length in split((record[0] for record in sizes), CHUNK_BYTES):
            if records := await following(", ".join(columns), length):
                after = tuple(records[-1][columns.index(name)] for name in key)
                yield records
        if len(sizes) < CHUNK_ROWS:
            if not within:
                return
            after = after[:1]


def split(sizes: Iterable[int], limit: int) -> list[int]:
    """The lengths of runs that each stay within `limit`, or else hold one item."""
    lengths: list[int] = []
    room = -1
    for size in sizes:
        if size > room:
            lengths.append(0)
            room = limit
        lengths[-1] += 1
        room -= size
    return lengths


async def count_rows(reader: Reader, tables: Iterable[str]) -> int:
    return sum([(await reader.fetch(f"SELECT count(*) FROM {table}"))[0][0] for table in tables])
