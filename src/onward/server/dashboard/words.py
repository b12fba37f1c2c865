"""What the dashboard adds to `onward.wire.wording`. Everything here is plain text, which the templates escape.

A tone is a colour in the stylesheet: good, busy, warn, bad, handoff or quiet.
"""

import json
from datetime import datetime
from typing import Any, get_args

import msgspec

from onward.rules.recovery.artifacts import STORED_HERE
from onward.rules.recovery.score import CHECKS
from onward.wire import wording
from onward.wire.base import SECOND, micros_of
from onward.wire.offers import HandoffView, Milestone
from onward.wire.recovery import Priority, Status
from onward.wire.views import ArtifactView, EventView

# Statuses, holds, the ends of turns, events, and the results of receipts and checks. Any other is quiet.
TONES = {
    "good": "completed workflow_completed effect_resolved accepted checked succeeded passed complete",
    "busy": "active claimed claim_acquired workflow_resumed attested continuable",
    "warn": "suspected_failed recoverable in_doubt stalled review restored failure_suspected workflow_made_recoverable "
    "workflow_stalled effect_in_doubt needs_clarification partial blocked timed_out unknown expired",
    "bad": "dead_letter holder_gone lease_expired heartbeat_timeout explicit_failure explicit_failure_reported "
    "workflow_dead_lettered claim_expired declined drifted failed",
    "handoff": "reserved handed_off handoff_offered handoff_answered handoff_ended handoff_outcome",
}
_TONE_OF = {name: tone for tone, names in TONES.items() for name in names.split()}
STATUSES = get_args(Status)
DONE = {
    "resolve": "The doubt is resolved.",
    "reopen": "Reopened: the work is in the queue for one more attempt.",
    "wake": "Woken: the work is in the queue.",
    "cancel": "Cancelled.",
}
ATTENTION = ("in_doubt", "dead_letter", "stalled", "reserved", "review", "paused")  # the most pressing first
CHOICES = {"status": STATUSES, "attention": ATTENTION, "priority": get_args(Priority)}


def tone(name: str) -> str:
    return _TONE_OF.get(name, "quiet")


def pill(name: str) -> tuple[str, str]:
    """A label and its tone."""
    return wording.state(name).capitalize(), tone(name)


def event(view: EventView) -> tuple[str, str, str]:
    """What happened, its tone, and what was said about it."""
    what, said = wording.tell(view)
    return what[0].upper() + what[1:], tone(view.event_type), said


def is_unanswered(handoff: HandoffView) -> bool:
    """A handoff of complete work asks nothing of anyone."""
    awaits = handoff.transfer_state in ("awaiting_receipt", "needs_clarification")
    return awaits and handoff.content.disposition != "complete"


def transfer(handoff: HandoffView) -> tuple[str, str]:
    if handoff.offer and handoff.offer.state in ("expired", "withdrawn", "superseded"):
        return pill(handoff.offer.state)
    return ("Unanswered", "handoff") if handoff.answer is None else pill(handoff.transfer_state)


def milestone(view: Milestone) -> tuple[str, str]:
    label, shade = pill(view.status or "")
    return {
        "work-contract": ("Contract", "quiet"),
        "handoff-boundary": ("Prepared", "quiet"),
        "revision": (f"Handed off as revision {view.revision}", "handoff"),
        "handoff-receipt": (f"{label}, revision {view.revision}" if view.revision else label, shade),
        "task-outcome": (f"Outcome: {label.lower()}", shade),
    }[view.kind]


def issue(code: str) -> str:
    return CHECKS[code].message


def is_stored(artifact: ArtifactView) -> bool:
    return artifact.verification_status == "verified" and artifact.storage_key == f"{STORED_HERE}{artifact.sha256}"


def micros(stamp: str) -> int:
    return micros_of(datetime.fromisoformat(stamp))


def relative(stamp: str, now: int) -> str:
    return wording.ago((now - micros(stamp)) / SECOND)


def exact(stamp: str) -> str:
    return f"{stamp[:10]} {stamp[11:19]} UTC"


def pretty(value: Any, limit: int = 20_000) -> str:
    """Indented JSON, cut at `limit` characters."""
    compact = msgspec.json.encode(value)
    text = (compact if len(compact) > limit else msgspec.json.format(compact)).decode()
    return text if len(text) <= limit else text[:limit] + "…"


def as_json(text: str) -> str:
    return json.dumps(text)
