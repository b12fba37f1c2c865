"""The queries behind timelines and charts. Their answers are of a bounded size, however long the history."""

from collections import Counter, defaultdict

from msgspec.json import Decoder

from onward.engine.reading import Where
from onward.rules.ledger import Caller
from onward.rules.recovery.model import Workflow
from onward.rules.recovery.timeline import ENDINGS
from onward.store.base import Store
from onward.wire.base import stamp
from onward.wire.history import StepRun
from onward.wire.views import EventView

MAX_RUNS = 200
# An event's body starts with two ids and then its type. Looking only there, no agent's text can pass for a type.
TYPE_AT = len('{"id":"","workflow_id":"","event_type":"') + 2 * 36 + 1
TYPE_LENGTH = 12
TYPE_START = f"substr(body, {TYPE_AT}, {TYPE_LENGTH})"
ROUTINE = ("heartbeat_received", "claim_renewed", "stale_update_rejected")
TURNS = ("workflow_created", "claim_acquired", "claim_expired", *ENDINGS)
CHECKPOINTS = ("checkpoint_created",)

_event = Decoder(EventView).decode


async def notable_events(store: Store, workflow_id: str, limit: int) -> list[EventView]:
    """The latest `limit` events each of turns, of checkpoints and of the rest, oldest first."""
    rows: list[tuple[int, str]] = []
    for test, types in (("IN", TURNS), ("IN", CHECKPOINTS), ("NOT IN", TURNS + CHECKPOINTS + ROUTINE)):
        starts = ", ".join(f"'{name[:TYPE_LENGTH]}'" for name in types)
        sql = f"SELECT position, body FROM events WHERE workflow_id = ? AND {TYPE_START} {test} ({starts})"
        found = await store.scan(f"{sql} ORDER BY position DESC LIMIT ?", workflow_id, limit)
        rows += [(position, body) for position, body in found]
    return [_event(body) for _, body in sorted(rows)]


async def step_runs(store: Store, workflow: Workflow) -> dict[tuple[int, str], list[StepRun]]:
    """The recorded steps of each lease generation and agent, in about MAX_RUNS groups."""
    sql = (
        "SELECT generation, agent_id, count(*), count(CASE WHEN kind = 'effect' THEN 1 END), "
        "min(recorded_at), max(recorded_at), min(name) FROM steps WHERE workflow_id = ? AND state = 'done' "
        f"GROUP BY generation, agent_id, number / {workflow.last_step // MAX_RUNS + 1} ORDER BY 5"
    )
    runs = defaultdict(list)
    for generation, agent_id, count, effects, first, last, name in await store.scan(sql, workflow.id):
        runs[generation, agent_id].append(
            StepRun(count, effects, stamp(first), stamp(last), name if count == 1 else None)
        )
    return runs


async def tallies(store: Store, caller: Caller, first_slot: int, slots_each: int) -> dict[int, Counter[str]]:
    """Totals by name, for each period of `slots_each` slots since 1970."""
    where = Where().add("slot >= ?", first_slot).visible("scope_id", caller)
    sql = f"SELECT slot / {slots_each:d}, name, sum(value) FROM activity {where} GROUP BY 1, 2"
    totals: dict[int, Counter[str]] = defaultdict(Counter)
    for period, name, total in await store.scan(sql, *where.values):
        totals[period][name] = int(total)
    return totals
