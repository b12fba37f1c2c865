"""The lists of scopes, sources, revisions and handoffs."""

from hashlib import sha256

from msgspec.json import Decoder, encode
from msgspec.structs import replace

from onward.engine.reading import Where, fitting, numbered, page, read_cursor
from onward.rules.handoff.model import ANYONE, Entry, Revision, Transfer
from onward.rules.ledger import Caller
from onward.rules.recovery.model import Step
from onward.rules.scopes import Scope
from onward.store.base import Store, marks
from onward.wire.base import MAX_INT64, Page, given
from onward.wire.handoff_scopes import ExactScopes, GetReport, ListInScope, ListScopes, Subtree
from onward.wire.offers import ListHandoffs

_scope = Decoder(Scope).decode
_entry = Decoder(Entry).decode
_revision = Decoder(Revision).decode
_transfer = Decoder(Transfer).decode

REFERENCE = "EXISTS (SELECT 1 FROM scope_references r WHERE r.scope_id = s.id AND {})"
BINDING = "EXISTS (SELECT 1 FROM bindings b WHERE b.scope_id = s.id AND {})"


def _in(scope_id: str) -> Where:
    return Where().add("scope_id = ?", scope_id)


async def scopes(store: Store, caller: Caller, request: ListScopes) -> Page[Scope]:
    where, field, query = Where().visible("s.id", caller), request.query_field, request.query
    if request.parent_scope_id:
        where.add("s.parent_id = ?", request.parent_scope_id).visible("s.parent_id", caller)
    # For each table: what must be equal, and the column in which `query` is sought.
    for template, equal, searched in (
        ("{}", {}, {"scope_id": "s.id", "title": "s.title", "summary": "s.summary"}),
        (REFERENCE, {"r.kind": request.external_reference_kind}, {"external_reference_value": "r.value"}),
        (
            BINDING,
            {"b.integration": request.binding_integration, "b.kind": request.binding_kind},
            {"binding_external_id": "b.external_id"},
        ),
    ):
        conditions = {f"{column} = ?": value for column, value in equal.items() if value}
        if query and field in searched:
            conditions[f"replace({searched[field]}, ?, '') <> {searched[field]}"] = query
        if conditions:
            where.add(template.format(" AND ".join(conditions)), *conditions.values())
    name = f"scopes {sha256(encode(replace(request, limit=None, cursor=None))).hexdigest()[:16]}"
    if request.cursor:
        where.add("s.id > ?", *read_cursor(name, request.cursor, str))
    limit = MAX_INT64 - 1 if request == ListScopes() else request.limit or 50
    rows = await store.scan(
        f"SELECT s.id, s.body FROM scopes s {where} ORDER BY s.id LIMIT ?", *where.values, limit + 1
    )
    return page(name, [(row[:1], _scope(row[1])) for row in rows], limit)


async def entries(store: Store, request: ListInScope) -> Page[Entry]:
    name, where = f"sources {request.scope_id}", _in(request.scope_id)
    rows = await numbered(
        store, name, "body FROM entries", where, "position", request.cursor, request.limit, newest_first=False
    )
    return rows.of(lambda row: _entry(row[0]))


async def revisions(store: Store, request: ListInScope) -> Page[Revision]:
    name, where = f"revisions {request.scope_id}", _in(request.scope_id)
    rows = await numbered(
        store, name, "body FROM revisions", where, "revision", request.cursor, request.limit, newest_first=True
    )
    return rows.of(lambda row: _revision(row[0]))


def _reported(caller: Caller, request: GetReport) -> tuple[str, Where]:
    where, selection = Where().visible("s.id", caller), request.selection
    if isinstance(selection, ExactScopes):
        where.add(f"s.id IN ({marks(selection.scope_ids)})", *selection.scope_ids)
    elif isinstance(selection, Subtree):
        where.within("s.id", [selection.root_scope_id])
    joined = (
        "LEFT JOIN journals j ON j.scope_id = s.id LEFT JOIN revisions r ON r.scope_id = s.id AND r.revision = j.head"
    )
    return f"FROM scopes s {joined} {where}", where


async def report_size(store: Store, caller: Caller, request: GetReport) -> tuple[int, int]:
    """About how many bytes, and how many scopes."""
    source, where = _reported(caller, request)
    size = "length(s.body) + coalesce(length(r.body), 0)"
    ((total, count),) = await store.scan(f"SELECT coalesce(sum({size}), 0), count(*) {source}", *where.values)
    return int(total), count


async def heads(store: Store, caller: Caller, request: GetReport) -> list[tuple[Scope, Revision | None]]:
    source, where = _reported(caller, request)
    rows = await store.scan(f"SELECT s.body, r.body {source} ORDER BY s.id", *where.values)
    return [(_scope(scope), _revision(head) if head else None) for scope, head in rows]


async def transfers(store: Store, caller: Caller, request: ListHandoffs) -> Page[Transfer]:
    where = Where().visible("scope_id", caller).within("scope_id", [request.scope_id] if request.scope_id else [])
    order, limit = "created_at, scope_id, revision", given(request.limit)
    if request.newest_only:
        where.add("revision = (SELECT head FROM journals j WHERE j.scope_id = t.scope_id)")
    if request.cursor:
        where.add(f"({order}) < (?, ?, ?)", *read_cursor("handoffs", request.cursor, int, str, int))
    size = "(SELECT octet_length(r.body) FROM revisions r WHERE r.scope_id = t.scope_id AND r.revision = t.revision)"
    sql = f"SELECT {order}, body, {size} FROM transfers t {where} ORDER BY {order.replace(',', ' DESC,')} DESC LIMIT ?"
    rows = await store.scan(sql, *where.values, limit + 1)
    return page("handoffs", [(row[:3], _transfer(row[3])) for row in rows], fitting((row[4] for row in rows), limit))


async def inbox(store: Store, caller: Caller, limit: int) -> tuple[list[Transfer], list[Transfer]]:
    """Offers that await the caller, and its own offers that await its answer to a question. Oldest first."""
    me = caller.agent_id

    async def matching(condition: str, *values: str) -> list[Transfer]:
        where = Where().add(condition, *values).visible("scope_id", caller)
        rows = await store.fetch(
            f"SELECT body FROM transfers {where} ORDER BY created_at LIMIT ?", *where.values, limit
        )
        return [_transfer(row[0]) for row in rows]

    not_asked = "coalesce(asked_by, '') <> ?"
    named = await matching(f"offered_to = ? AND {not_asked}", me, me)
    open_to_all = await matching(f"offered_to = ? AND sender <> ? AND {not_asked}", ANYONE, me, me)
    return (named + open_to_all)[:limit], await matching("sender = ? AND asked_by IS NOT NULL", me)


async def timeline(store: Store, scope_id: str, cursor: str | None, limit: int) -> Page[Entry | Transfer]:
    """Work records and revisions, oldest first. A revision comes after the position at which it was committed."""
    name = f"timeline {scope_id}"
    position, revision = read_cursor(name, cursor, int, int) if cursor else (0, 0)
    source = "FROM entries WHERE scope_id = ? AND position > ? AND kind <> 'content' ORDER BY position LIMIT ?"
    sizes = await store.scan(f"SELECT octet_length(body) {source}", scope_id, position, limit)
    limit, records = fitting((size for (size,) in sizes), limit), f"SELECT body {source}"
    commits = "SELECT body FROM transfers WHERE scope_id = ? AND revision > ? ORDER BY revision LIMIT ?"
    rows: list[Entry | Transfer] = [_entry(row[0]) for row in await store.scan(records, scope_id, position, limit + 1)]
    rows += [_transfer(row[0]) for row in await store.fetch(commits, scope_id, revision, limit + 1)]
    found = []
    for row in sorted(
        rows, key=lambda row: (row.source.position, 0) if isinstance(row, Entry) else (row.position, row.revision)
    ):
        position, revision = (row.source.position, revision) if isinstance(row, Entry) else (position, row.revision)
        found.append(((position, revision), row))
    return page(name, found, limit)


async def latest_steps(store: Store, workflow_id: str, limit: int) -> list[Step]:
    """Without their results, oldest first."""
    columns = ", ".join(Step.__struct_fields__[:-1])
    sql = f"SELECT {columns}, NULL FROM steps WHERE workflow_id = ? AND state = 'done' ORDER BY number DESC LIMIT ?"
    return [Step(*row) for row in reversed(await store.fetch(sql, workflow_id, limit))]
