"""The lists and counts of the recovery API. Each reads an index or a counter."""

import re

from msgspec.json import Decoder

from onward.engine.reading import Where, fitting, numbered, page, read_cursor
from onward.rules.ledger import Caller
from onward.rules.recovery.model import ANY_TAG, RANKS, Artifact, Checkpoint, Step, Workflow
from onward.store.base import Store, marks
from onward.wire.base import MAX_INT64, SECOND, Page, given
from onward.wire.recovery import ListOnWorkflow, ListRecoverable, ListWorkflows
from onward.wire.views import ArtifactView, CheckpointView, EventView
from onward.wire.work import ListSteps, TakeWork

SMALL_RESULT_BYTES = 8192
CANDIDATES = 32
FEW_WORKFLOWS, FEW_SCOPES = 1000, 100
SHORTEST_ID_PREFIX = 4  # or a mistyped short name would often pick other work
DESCRIPTION_BYTES = "(SELECT octet_length(body) FROM descriptions WHERE workflow_id = w.id)"

_workflow = Decoder(Workflow).decode
_checkpoint = Decoder(Checkpoint).decode
_artifact = Decoder(Artifact).decode
_event = Decoder(EventView).decode


async def _in_scopes(store: Store, caller: Caller, column: str, below: str | None = None) -> Where:
    """Keep to the scopes that the caller may see, and to those `below` one if it is given.

    The few that hold workflows are spelled out: behind a subquery, a planner cannot tell a small tenant from a large.
    """

    def visible(column: str) -> Where:
        return Where().visible(column, caller).within(column, [below] if below else [])

    if not (where := visible("scope_id")).values:
        return where
    rows = await store.fetch(f"SELECT DISTINCT scope_id FROM counters {where} LIMIT {FEW_SCOPES}", *where.values)
    if len(rows) == FEW_SCOPES:
        return visible(column)
    return Where().add(f"{column} IN ({marks(rows)})" if rows else "1 = 0", *(row[0] for row in rows))


async def workflows(store: Store, caller: Caller, request: ListWorkflows) -> Page[Workflow]:
    source, order = "workflows w", ("w.created_at", "w.id")
    is_combined = request.tag or request.priority or request.agent_id or request.search
    # SQLite cannot know which filter is the narrowest, but the counters can. The LIMIT keeps the subquery apart.
    if request.status and is_combined and (await counters(store, Caller(""))).get(request.status, 0) < FEW_WORKFLOWS:
        source = f"(SELECT * FROM workflows WHERE status = '{request.status}' LIMIT {MAX_INT64}) w"
        if request.tag:
            source += " CROSS JOIN workflow_tags t"
    elif request.tag:
        source, order = "workflow_tags t CROSS JOIN workflows w", ("t.created_at", "t.workflow_id")
    limit, found = given(request.limit), {}
    # An OR over two columns could use neither index for the order, so ask for each and merge.
    for role in ("creator", "agent") if request.agent_id else (None,):
        where = await _in_scopes(store, caller, "w.scope_id", request.scope_id)
        if request.tag:
            where.add("t.tag = ? AND t.created_at = w.created_at AND t.workflow_id = w.id", request.tag)
        filters = {"status": request.status, "priority": request.priority, "attention": request.attention}
        for column, value in (filters | {str(role): request.agent_id}).items():
            if value:
                where.add(f"w.{column} = ?", value)
        if request.needs_attention:
            where.add("w.attention IS NOT NULL")
        if request.search:
            pattern = "%" + re.sub(r"[%_!]", r"!\g<0>", request.search.casefold()) + "%"
            like = "folded_title LIKE ? ESCAPE '!' OR folded_objective LIKE ? ESCAPE '!'"
            where.add(f"EXISTS (SELECT 1 FROM descriptions WHERE workflow_id = w.id AND ({like}))", pattern, pattern)
        if request.cursor:
            where.add(f"({', '.join(order)}) < (?, ?)", *read_cursor("workflows", request.cursor, int, str))
        sql = f"SELECT w.body, {DESCRIPTION_BYTES} FROM {source} {where} ORDER BY {' DESC, '.join(order)} DESC LIMIT ?"
        for body, size in await (store.scan if len(where.values) > 1 else store.fetch)(sql, *where.values, limit + 1):
            workflow = _workflow(body)
            found[workflow.created_at, workflow.id] = (workflow, size)
    newest = sorted(found, reverse=True)
    limit = fitting((found[place][1] for place in newest), limit)
    return page("workflows", [(place, found[place][0]) for place in newest], limit)


async def queue(store: Store, caller: Caller, request: ListRecoverable, now: int, min_score: int) -> Page[Workflow]:
    where, limit = await _in_scopes(store, caller, "q.scope_id"), given(request.limit)
    where.add("q.tag = ?", request.tag or ANY_TAG)
    if request.priority:
        where.add("q.rank = ?", RANKS[request.priority])
    if request.min_age_seconds:
        where.add("q.since <= ?", now - request.min_age_seconds * SECOND)
    if request.resumable_only:
        where.add("q.score >= ?", min_score)
    if request.blocked_only:
        where.add(f"q.score < {min_score:d}")  # spelled out, or the partial index would not be chosen
    order = "q.rank, q.since, q.workflow_id"
    if request.cursor:
        where.add(f"({order}) > (?, ?, ?)", *read_cursor("queue", request.cursor, int, int, str))
    first = f"(SELECT {order} FROM queue q {where} ORDER BY {order} LIMIT ?) q"
    source = f"{first} JOIN workflows w ON w.id = q.workflow_id ORDER BY {order}"
    rows = await store.fetch(f"SELECT {order}, w.body, {DESCRIPTION_BYTES} FROM {source}", *where.values, limit + 1)
    return page("queue", [(row[:3], _workflow(row[3])) for row in rows], fitting((row[4] for row in rows), limit))


async def takeable(store: Store, caller: Caller, request: TakeWork) -> list[str]:
    """The best waiting work that has every one of the tags."""
    first, *others = request.tags or (ANY_TAG,)
    where = await _in_scopes(store, caller, "q.scope_id", request.scope_id)
    where.add("q.tag = ? AND q.takeable = 1", first)
    for tag in others:
        where.add("EXISTS (SELECT 1 FROM queue WHERE tag = ? AND workflow_id = q.workflow_id)", tag)
    sql = f"SELECT q.workflow_id FROM queue q {where} ORDER BY q.rank, q.since, q.workflow_id LIMIT {CANDIDATES}"
    return [row[0] for row in await store.fetch(sql, *where.values)]


async def matching(store: Store, caller: Caller, text: str, scope_id: str | None) -> list[str]:
    """The workflows of that name; if there is none, those whose id starts with it."""
    by_name = ("work_names", "workflow_id", "name = ?", (text,))
    by_id = ("workflows", "id", "id >= ? AND id < ?", (text, text + "~"))
    for table, column, condition, values in (by_name, by_id) if len(text) >= SHORTEST_ID_PREFIX else (by_name,):
        where = Where().add(condition, *values).visible("scope_id", caller)
        if scope_id:
            where.add("scope_id = ?", scope_id)
        if rows := await store.fetch(f"SELECT {column} FROM {table} {where} ORDER BY 1 LIMIT 10", *where.values):
            return [row[0] for row in rows]
    return []


def _of(workflow_id: str) -> Where:
    return Where().add("workflow_id = ?", workflow_id)


async def checkpoints(store: Store, request: ListOnWorkflow) -> Page[CheckpointView]:
    name, where, limit = f"checkpoints {request.workflow_id}", _of(request.workflow_id), given(request.limit)
    rows = await numbered(
        store, name, "body FROM checkpoints", where, "version", request.cursor, limit, newest_first=True
    )
    return rows.of(lambda row: _checkpoint(row[0]).view)


async def events(
    store: Store, caller: Caller, workflow_id: str | None, cursor: str | None, limit: int
) -> Page[EventView]:
    where = _of(workflow_id) if workflow_id else await _in_scopes(store, caller, "scope_id")
    name = f"events {workflow_id or ''}"
    rows = await numbered(store, name, "body FROM events", where, "position", cursor, limit, newest_first=True)
    return rows.of(lambda row: _event(row[0]))


async def artifacts(store: Store, workflow_id: str, cursor: str | None, limit: int) -> Page[ArtifactView]:
    name, where = f"artifacts {workflow_id}", _of(workflow_id)
    rows = await numbered(
        store, name, "body FROM artifacts", where, "number", cursor, limit, newest_first=False, may_end_early=False
    )
    return rows.of(lambda row: _artifact(row[0]).view)


async def artifact(store: Store, workflow_id: str, artifact_id: str) -> Artifact | None:
    rows = await store.fetch("SELECT body FROM artifacts WHERE workflow_id = ? AND id = ?", workflow_id, artifact_id)
    return _artifact(rows[0][0]) if rows else None


async def attached_file(store: Store, workflow_id: str, storage_key: str, sha256: str) -> bytes | None:
    """Files are shared by digest, so one is served only through an artifact that really attached it."""
    sql = "SELECT body FROM artifacts WHERE workflow_id = ? AND storage_key = ?"
    if not any(_artifact(body).attached for (body,) in await store.fetch(sql, workflow_id, storage_key)):
        return None
    rows = await store.scan("SELECT content FROM files WHERE sha256 = ?", sha256)
    return rows[0][0] if rows else None


async def steps(store: Store, request: ListSteps) -> Page[Step]:
    result = f"CASE WHEN length(result) <= {SMALL_RESULT_BYTES} THEN result END" if request.results else "NULL"
    select = f"{', '.join(Step.__struct_fields__[:-1])}, {result} FROM steps"
    name, where = f"steps {request.workflow_id}", _of(request.workflow_id)
    rows = await numbered(
        store,
        name,
        select,
        where,
        "number",
        request.cursor,
        request.limit,
        newest_first=request.newest_first,
        may_end_early=False,
    )
    return rows.of(lambda row: Step(*row))


async def latest_step_names(store: Store, workflow: Workflow, limit: int) -> list[str]:
    """The newest recorded steps, oldest first."""
    if not workflow.step_count:
        return []
    # The nth recorded step's number is n or more. Without that bound, PostgreSQL may read and sort them all.
    where = _of(workflow.id).add("number > ? AND number <= ?", workflow.step_count - limit, workflow.last_step)
    sql = f"SELECT name, number FROM steps {where} AND state = 'done' ORDER BY number DESC LIMIT ?"
    run = store.scan if min(limit, workflow.step_count) > 5000 else store.fetch
    return [row[0] for row in reversed(await run(sql, *where.values, limit))]


async def counters(store: Store, caller: Caller) -> dict[str, int]:
    where = Where().visible("scope_id", caller)
    rows = await store.fetch(f"SELECT name, sum(value) FROM counters {where} GROUP BY name", *where.values)
    return {name: int(total) for name, total in rows}


async def waiting_since(store: Store, priority: str) -> int | None:
    sql = "SELECT since FROM queue WHERE tag = ? AND rank = ? ORDER BY since LIMIT 1"
    return next((since for (since,) in await store.fetch(sql, ANY_TAG, RANKS[priority])), None)


async def recently_updated(store: Store, caller: Caller, limit: int, among: int) -> list[Workflow]:
    # An expression hides the index by scope, through which a large tenant's workflows would all be read and sorted.
    scope_id = "scope_id" if among < FEW_WORKFLOWS else "scope_id || ''"
    where = (await _in_scopes(store, caller, scope_id)).add("updated_second IS NOT NULL")
    sql = f"SELECT body FROM workflows {where} ORDER BY updated_second DESC, updated_at DESC LIMIT ?"
    return [_workflow(row[0]) for row in await store.scan(sql, *where.values, limit)]
