"""How the dashboard says things. Everything here is plain text, which the templates escape.

A tone is a colour in the stylesheet: good, busy, warn, bad, handoff or quiet.
"""

import json
from datetime import datetime
from typing import Any, get_args

import msgspec

from onward.rules.recovery.artifacts import STORED_HERE
from onward.rules.recovery.score import CHECKS
from onward.wire.base import SECOND, micros_of
from onward.wire.offers import HandoffView, Milestone
from onward.wire.recovery import Priority
from onward.wire.views import ArtifactView, EventView

STATUSES = {
    "active": ("Active", "busy"),
    "suspected_failed": ("Suspected failed", "warn"),
    "recoverable": ("Recoverable", "warn"),
    "claimed": ("Claimed", "busy"),
    "completed": ("Completed", "good"),
    "cancelled": ("Cancelled", "quiet"),
    "dead_letter": ("Dead letter", "bad"),
}
# Why work needs attention, or is on hold.
REASONS = {
    "in_doubt": ("In doubt", "warn"),
    "dead_letter": ("Dead letter", "bad"),
    "stalled": ("Stalled", "warn"),
    "reserved": ("Handoff waiting", "handoff"),
    "paused": ("Paused", "quiet"),
    "review": ("Held for review", "warn"),
    "backing_off": ("Backing off", "quiet"),
}
# Why a turn ended, or why work joined the queue.
TRIGGERS = {
    "holder_gone": ("crashed", "bad"),
    "lease_expired": ("lost its lease", "bad"),
    "heartbeat_timeout": ("went silent", "bad"),
    "explicit_failure": ("failed", "bad"),
    "claim_released": ("let go", "quiet"),
    "restored": ("was cut off by a restore", "warn"),
    "taken_over": ("was replaced", "quiet"),
    "paused": ("paused", "quiet"),
    "in_doubt": ("stopped at a doubt", "warn"),
    "handed_off": ("handed off", "handoff"),
    "completed": ("completed", "good"),
    "cancelled": ("was cancelled", "quiet"),
}
EVENTS = {
    "workflow_created": ("Created", "quiet"),
    "checkpoint_created": ("Checkpoint written", "quiet"),
    "heartbeat_received": ("Heartbeat", "quiet"),
    "failure_suspected": ("Went silent", "warn"),
    "explicit_failure_reported": ("Failed", "bad"),
    "workflow_made_recoverable": ("Made recoverable", "warn"),
    "workflow_dead_lettered": ("Given up", "bad"),
    "workflow_stalled": ("Stalled", "warn"),
    "claim_acquired": ("Claimed", "busy"),
    "claim_expired": ("Lease lost", "bad"),
    "workflow_resumed": ("Resumed", "busy"),
    "workflow_completed": ("Completed", "good"),
    "workflow_cancelled": ("Cancelled", "quiet"),
    "effect_in_doubt": ("Effect in doubt", "warn"),
    "effect_resolved": ("Doubt resolved", "good"),
}
# The results of receipts, comparisons, outcomes and checks. Any other is quiet.
TONES = {
    "good": ("accepted", "checked", "succeeded", "passed", "complete"),
    "busy": ("attested", "continuable"),
    "warn": ("needs_clarification", "partial", "blocked", "timed_out", "unknown", "expired"),
    "bad": ("declined", "drifted", "failed"),
}
DONE = {
    "resolve": "The doubt is resolved.",
    "reopen": "Reopened: the work is in the queue for one more attempt.",
    "wake": "Woken: the work is in the queue.",
    "cancel": "Cancelled.",
}
ATTENTION = ("in_doubt", "dead_letter", "stalled", "reserved", "review", "paused")  # the most pressing first
ADVICE = {
    "in_doubt": "An effect may or may not have happened. Check the outside system, then say which.",
    "dead_letter": "Recovery was given up. Mend the cause, then reopen it for one more attempt.",
    "stalled": "The holder is alive but makes no progress. Stop it, and another agent can take over.",
    "reserved": "Handed off, and not yet taken. Ask the receiver, or wake the work to open it to all.",
    "paused": "Its holder put it aside. Waking returns it to the queue.",
    "review": "Restored from a backup, which may lack later effects. Check them, then wake it.",
    "backing_off": "It failed again without progress, so it rests before the next attempt.",
}
CHOICES = {
    "status": [(status, label) for status, (label, _) in STATUSES.items()],
    "attention": [(reason, REASONS[reason][0]) for reason in ATTENTION],
    "priority": [(priority, priority.capitalize()) for priority in get_args(Priority)],
}


def spoken(name: str) -> str:
    return name.replace("_", " ")


def trigger(name: str) -> tuple[str, str]:
    return TRIGGERS.get(name, (spoken(name), "quiet"))


def event(view: EventView) -> tuple[str, str, str]:
    """What happened, its tone, and what was said about it."""
    kind, said = view.event_type, view.metadata
    label, tone = EVENTS.get(kind, (spoken(kind).capitalize(), "handoff" if kind.startswith("handoff") else "quiet"))
    details = [spoken(said[name]) for name in ("trigger", "outcome", "status", "state") if said.get(name)]
    details += [
        str(said[name])
        for name in ("effect", "name", "to", "message", "reason", "error", "summary", "note")
        if said.get(name)
    ]
    if kind in ("claim_released", "workflow_dead_lettered"):  # their reasons are mostly Onward's own codes
        details = list(map(spoken, details))
    return label, tone, " · ".join(dict.fromkeys(details))


def result(status: str) -> tuple[str, str]:
    return spoken(status).capitalize(), next((tone for tone in TONES if status in TONES[tone]), "quiet")


def is_unanswered(handoff: HandoffView) -> bool:
    """A handoff of complete work asks nothing of anyone."""
    awaits = handoff.transfer_state in ("awaiting_receipt", "needs_clarification")
    return awaits and handoff.content.disposition != "complete"


def transfer(handoff: HandoffView) -> tuple[str, str]:
    if handoff.offer and handoff.offer.state in ("expired", "withdrawn", "superseded"):
        return result(handoff.offer.state)
    return ("Unanswered", "handoff") if handoff.answer is None else result(handoff.transfer_state)


def milestone(view: Milestone) -> tuple[str, str]:
    label, tone = result(view.status or "")
    return {
        "work-contract": ("Contract", "quiet"),
        "handoff-boundary": ("Prepared", "quiet"),
        "revision": (f"Handed off as revision {view.revision}", "handoff"),
        "handoff-receipt": (f"{label}, revision {view.revision}" if view.revision else label, tone),
        "task-outcome": (f"Outcome: {label.lower()}", tone),
    }[view.kind]


def issue(code: str) -> str:
    return CHECKS[code].message


def is_stored(artifact: ArtifactView) -> bool:
    return artifact.verification_status == "verified" and artifact.storage_key == f"{STORED_HERE}{artifact.sha256}"


def micros(stamp: str) -> int:
    return micros_of(datetime.fromisoformat(stamp))


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s" if seconds >= 0.1 else f"{seconds * 1000:.0f} ms"
    for unit, size, limit in (("s", 1, 100), ("min", 60, 100), ("h", 3600, 48)):
        if seconds < size * limit:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds / 86_400:,.0f} days"


def relative(stamp: str, now: int) -> str:
    seconds = (now - micros(stamp)) / SECOND
    return (
        "just now" if abs(seconds) < 10 else f"{duration(seconds)} ago" if seconds > 0 else f"in {duration(-seconds)}"
    )


def exact(stamp: str) -> str:
    return f"{stamp[:10]} {stamp[11:19]} UTC"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: int) -> str:
    return count(number, "byte") if number < 10_000 else f"{number / 1000:,.0f} kB"


def pretty(value: Any, limit: int = 20_000) -> str:
    """Indented JSON, cut at `limit` characters."""
    compact = msgspec.json.encode(value)
    text = (compact if len(compact) > limit else msgspec.json.format(compact)).decode()
    return text if len(text) <= limit else text[:limit] + "…"


def as_json(text: str) -> str:
    return json.dumps(text)
