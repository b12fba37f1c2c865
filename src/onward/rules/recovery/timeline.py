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
    suspected_since = last_alive = ""
    for event in events:
        kind = event.event_type
        if kind == "claim_acquired" or (kind == "workflow_created" and not is_named):
            turns.append(Turn(event.actor_agent_id or "", event.lease_generation or 0, event.created_at))
        elif kind == "failure_suspected":
            suspected_since = event.metadata["last_heartbeat_at"]
        elif kind == "claim_expired":
            last_alive = event.metadata.get("last_heartbeat_at", event.created_at)
        elif kind in ENDINGS and turns and turns[-1].ending is None:
            turn = turns[-1]
            turn.ending = ENDINGS[kind] or event.metadata["trigger"]
            # A loss is noticed some time after the holder has gone, and that time belongs to the gap.
            gone_at = {"heartbeat_timeout": suspected_since, "lease_expired": last_alive, "holder_gone": last_alive}
            turn.ended_at = gone_at.get(turn.ending or "") or event.created_at
    return turns
