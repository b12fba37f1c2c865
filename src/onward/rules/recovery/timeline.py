"""Reads who held a workflow, and when, from its events."""

from onward.wire.history import Turn
from onward.wire.views import EventView

ENDINGS = {
    "workflow_made_recoverable": None,  # the event's trigger says why
    "workflow_dead_lettered": None,
    "workflow_completed": "completed",
    "workflow_cancelled": "cancelled",
}


def turns_in(events: list[EventView], *, is_named: bool) -> list[Turn]:
    """`events` come oldest first. The creator of unnamed work holds it without a claim."""
    turns: list[Turn] = []
    silent_since = None
    for event in events:
        kind = event.event_type
        if kind == "claim_acquired" or (kind == "workflow_created" and not is_named):
            turns.append(Turn(event.actor_agent_id or "", event.lease_generation or 0, event.created_at))
        elif kind == "failure_suspected":
            silent_since = event.metadata["last_heartbeat_at"]
        elif kind in ENDINGS and turns and turns[-1].ending is None:
            turn = turns[-1]
            turn.ending = ENDINGS[kind] or event.metadata["trigger"]
            turn.ended_at = silent_since if turn.ending == "heartbeat_timeout" else event.created_at
    return turns
