"""The past at a glance: a workflow's timeline, and activity over time."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onward.engine.queries import history
from onward.operations.operation import Operation
from onward.operations.recovery.workflows import W, found
from onward.rules.recovery.activity import SLOT
from onward.rules.recovery.timeline import turns_in
from onward.wire.base import SECOND, stamp
from onward.wire.history import SLOT_MINUTES, Activity, GetActivity, Period, Timeline
from onward.wire.recovery import OnWorkflow

if TYPE_CHECKING:
    from onward.operations.call import Call

MAX_TURNS, MAX_EVENTS, PERIODS = 12, 300, 48


async def get_timeline(call: Call, request: OnWorkflow) -> Timeline:
    workflow, store = await found(call, request.workflow_id), call.service.store
    events = await history.notable_events(store, workflow.id, MAX_EVENTS)
    turns = turns_in(events, is_named=bool(workflow.name))[-MAX_TURNS:]
    runs = await history.step_runs(store, workflow)
    for turn in turns:
        turn.steps = runs[turn.lease_generation, turn.agent_id]
        if turn.ending is None and not (turn is turns[-1] and workflow.agent):  # only a restore writes no event
            turn.ending, turn.ended_at = "restored", max([turn.began_at, *(run.last_at for run in turn.steps)])
    first_generation = 1 if workflow.name else 0
    has_earlier = (turns[0].lease_generation if turns else workflow.generation) > first_generation
    began_at = turns[0].began_at if turns and has_earlier else stamp(workflow.created_at)
    return Timeline(workflow.id, began_at, turns, [each for each in events if each.created_at >= began_at], has_earlier)


async def get_activity(call: Call, request: GetActivity) -> Activity:
    slots_each = request.period_minutes // SLOT_MINUTES
    first = call.service.now() // SLOT // slots_each - PERIODS + 1
    totals = await history.tallies(call.service.store, call.caller, first * slots_each, slots_each)

    def period(number: int) -> Period:
        total, began_at = totals[number], stamp(number * slots_each * SLOT)
        average = total["recovery_micros"] / total["recovered"] / SECOND if total["recovered"] else None
        return Period(began_at, total["started"], total["completed"], total["lost"], total["recovered"], average)

    return Activity(request.period_minutes, [period(number) for number in range(first, first + PERIODS)])


# fmt: off
OPERATIONS = [
    Operation(
        "get_timeline", f"GET {W}/timeline", "See who held the work when, with their steps in groups.",
        "read", OnWorkflow, Timeline, handler=get_timeline,
    ),
    Operation(
        "get_activity", "GET /api/v1/activity", "Count starts, completions, losses and recoveries in 48 periods.",
        "read", GetActivity, Activity, handler=get_activity, example={"period_minutes": 30},
    ),
]
# fmt: on
