"""Reads: rules run without locks, and lists paged by position."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import msgspec

from onward.engine.committer import Committer
from onward.engine.loading import load
from onward.errors import Refusal
from onward.rules.ledger import Caller, Gone, Ledger, Missing, Origin, Row, Slot
from onward.store.base import Store, Unavailable, marks
from onward.wire.base import MAX_INT64, Page

T = TypeVar("T")
PAGE_BYTES = 8 * 1_048_576


async def read(
    committer: Committer,
    rule: Callable[[Ledger], T],
    origin: Origin,
    needs: Sequence[Slot] = (),
    rows: Iterable[Row] = (),
    *,
    urgent: bool = False,
) -> T:
    """Run a rule that only looks, given any `rows` already in hand.

    If it meets a deadline that has passed, it goes through the committer, so no read shows what is not on disk.
    """
    batch = committer.new_batch(committer.clock(committer.store.estimated_clock()))
    batch.stored.update(((type(row), row.key()), row) for row in rows)
    missing = Missing(needs)
    async with committer.store.reader(urgent=urgent) as reader:
        while not batch.changed:
            await load(reader, batch, set(missing.slots), set(missing.prefixes))
            ledger = Ledger(batch, origin)
            try:
                answer = rule(ledger)
            except Missing as more:
                missing = more.with_traceback(None)  # which would keep this frame, and its rows, until a collection
            except Gone as gone:
                raise Unavailable(
                    "Work was pruned while it was being read; if this repeats, run `onward verify`"
                ) from gone
            except Refusal:
                if not batch.changed:
                    raise
            else:
                ledger.keep()
                if not batch.changed:
                    committer.publish(batch)
                    return answer
    return await committer.submit(rule, origin, needs)


class Where:
    """The conditions of a query, joined by AND."""

    def __init__(self) -> None:
        self._conditions: list[str] = []
        self.values: list[Any] = []

    def add(self, condition: str, *values: Any) -> "Where":
        self._conditions.append(condition)
        self.values += values
        return self

    def within(self, column: str, scope_ids: Sequence[str]) -> "Where":
        """Keep to these scopes and their descendants. None at all means every scope."""
        if scope_ids:
            below = f"SELECT scope_id FROM ancestry WHERE ancestor_id IN ({marks(scope_ids)})"
            self.add(f"{column} IN ({below})", *scope_ids)
        return self

    def visible(self, column: str, caller: Caller) -> "Where":
        return self.within(column, caller.scope_ids)

    def __str__(self) -> str:
        return f"WHERE {' AND '.join(self._conditions)}" if self._conditions else ""


def write_cursor(list_name: str, position: Sequence[Any]) -> str:
    return urlsafe_b64encode(msgspec.json.encode([list_name, *position])).rstrip(b"=").decode()


def read_cursor(list_name: str, cursor: str, *types: type) -> list[Any]:
    try:
        position: list[Any] = msgspec.json.decode(urlsafe_b64decode(cursor + "=="), type=list[int | str])[1:]
    except ValueError:
        position = []
    usable = all(0 <= part <= MAX_INT64 if isinstance(part, int) else "\0" not in part for part in position)
    if not (usable and tuple(map(type, position)) == types and write_cursor(list_name, position) == cursor):
        raise Refusal("BAD_REQUEST", "This list did not issue that cursor. List again without one.", cursor=cursor)
    return position


def fitting(sizes: Iterable[int], limit: int) -> int:
    """How many items to put in a page. It ends early, with the one that takes it past PAGE_BYTES."""
    return min(limit, next((count for count, total in enumerate(accumulate(sizes), 1) if total > PAGE_BYTES), limit))


def page(list_name: str, found: Sequence[tuple[Sequence[Any], T]], limit: int) -> Page[T]:
    """`found` holds (position, item) for up to `limit` + 1 matches: the extra one shows that there are more."""
    has_more = len(found) > limit
    cursor = write_cursor(list_name, found[limit - 1][0]) if has_more else None
    return Page([item for _, item in found[:limit]], cursor, has_more)


async def numbered(
    store: Store,
    name: str,
    select: str,
    where: Where,
    column: str,
    cursor: str | None,
    limit: int,
    *,
    newest_first: bool,
    may_end_early: bool = True,
) -> Page[Sequence[Any]]:
    """A page in the order of a numbered column. Large bodies are fetched only once their sizes show that they fit."""
    if cursor:
        where.add(f"{column} {'<' if newest_first else '>'} ?", *read_cursor(name, cursor, int))
    rest = f"{where} ORDER BY {column} {'DESC' if newest_first else 'ASC'} LIMIT ?"
    if may_end_early:
        sizes = await store.fetch(f"SELECT {select.replace('body', 'octet_length(body)')} {rest}", *where.values, limit)
        limit = fitting((size for (size,) in sizes), limit)
    sql = f"SELECT {column}, {select} {rest}"
    return page(name, [(row[:1], row[1:]) for row in await store.fetch(sql, *where.values, limit + 1)], limit)
