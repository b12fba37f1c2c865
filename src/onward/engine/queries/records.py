"""Reads of collections, each a range of an index."""

from onward.engine.reading import Where, fitting
from onward.rules.records import Record
from onward.store.base import Store, marks
from onward.store.tables import TABLES
from onward.wire.records import LAST_CHARACTER, CollectionNames, ReadRecords, Records, RecordView, Span

SMALL_BYTES = 8192


async def names(store: Store, scope_id: str, span: Span) -> CollectionNames:
    where = _within(span, scope_id)
    where.add("EXISTS (SELECT 1 FROM records r WHERE r.scope_id = c.scope_id AND r.collection = c.name)")
    rows = await store.scan(f"SELECT name FROM collections c {where} {_ordered(span)}", *where.values, span.limit + 1)
    return CollectionNames([row[0] for row in rows[: span.limit]], has_more=len(rows) > span.limit)


async def read(store: Store, scope_id: str, request: ReadRecords) -> Records:
    """Large values are fetched only once their sizes show that they fit in the page."""
    where = _within(request, scope_id).add("collection = ?", request.collection)
    if request.keys:
        where.add(f"name IN ({marks(request.keys)})", *request.keys)
    columns = f"length(value), CASE WHEN length(value) <= {SMALL_BYTES} THEN value END" if request.values else "0, NULL"
    sql = f"SELECT name, {columns} FROM records {where} {_ordered(request)}"
    rows = await store.fetch(sql, *where.values, request.limit + 1)
    count = fitting((row[1] for row in rows), request.limit)
    found: dict[str, bytes | None] = {name: value if size else b"" for name, size, value in rows[:count]}
    if large := [(scope_id, request.collection, name) for name, value in found.items() if value is None]:
        found |= {name: value for *_, name, value in await store.select(TABLES[Record], large)}
    items = [RecordView(name, value) for name, value in found.items() if value is not None]
    return Records(items, has_more=len(rows) > len(found))


def _within(span: Span, scope_id: str) -> Where:
    # One bound on each side, because SQLite seeks by only one. No name holds NUL, so \x01 makes the very next name.
    first = max(span.prefix, span.after + "\x01" if span.after else "")
    end = min(span.prefix + LAST_CHARACTER, LAST_CHARACTER if span.before is None else span.before)
    return Where().add("scope_id = ? AND name >= ? AND name < ?", scope_id, first, end)


def _ordered(span: Span) -> str:
    return f"ORDER BY name {'DESC' if span.descending else 'ASC'} LIMIT ?"
