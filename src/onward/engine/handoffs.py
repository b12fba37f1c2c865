"""The lists of scopes, sources, revisions and handoffs."""

from hashlib import sha256

from msgspec.json import Decoder, encode
from msgspec.structs import replace

from onward.engine.queries import numbered
from onward.engine.reading import Where, page, read_cursor
from onward.rules.handoff.model import Entry, Revision
from onward.rules.ledger import Caller
from onward.rules.scopes import Scope
from onward.store.base import Store
from onward.wire.base import MAX_INT64, Page
from onward.wire.handoff_scopes import ExactScopes, GetReport, ListInScope, ListScopes, Subtree

_scope = Decoder(Scope).decode
_entry = Decoder(Entry).decode
_revision = Decoder(Revision).decode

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
        where.add(f"s.id IN ({', '.join('?' * len(selection.scope_ids))})", *selection.scope_ids)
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
