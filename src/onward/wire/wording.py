"""How Onward says things to people, in the API's messages, the command and the dashboard alike.

The words hold agents' text, so whoever shows them must escape them.
"""

from shlex import quote
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # every command imports this module as it starts
    from onward.wire.views import EventView, WorkflowView

STATES = {"reserved": "handoff waiting", "review": "held for review"}  # any other is its own name
# By the reason why work needs attention, or is on hold.
ADVICE = {
    "in_doubt": "An effect may or may not have happened. Check the outside system, then resolve it.",
    "dead_letter": "Recovery was given up. Mend the cause, then reopen it for one more attempt.",
    "stalled": "Its holder is alive but makes no progress. Stop it, and another agent can take over.",
    "reserved": "It is handed off, and not yet taken. Ask the receiver, or wake the work to open it to all.",
    "paused": "Its holder put it aside. Waking returns it to the queue.",
    "review": "It was restored from a backup, which may lack later effects. Check them, then wake it.",
    "backing_off": "It failed again without progress, so it rests before the next attempt.",
}
# What a holder did, by what ended its turn.
ENDINGS = {
    "holder_gone": "crashed",
    "lease_expired": "lost its lease",
    "heartbeat_timeout": "went silent",
    "explicit_failure": "failed",
    "claim_released": "let go",
    "restored": "was cut off by a restore",
    "taken_over": "was replaced",
    "paused": "paused",
    "in_doubt": "stopped at a doubt",
    "handed_off": "handed off",
    "completed": "completed",
    "cancelled": "was cancelled",
}


def printable(text: str) -> str:
    """Spells out control characters, line breaks included."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def spoken(name: str) -> str:
    return name.replace("_", " ")


def state(name: str) -> str:
    """A status, or a reason for attention or for a hold."""
    return STATES.get(name) or spoken(name)


def state_of(workflow: "WorkflowView") -> str:
    """The status, or for waiting work what it waits for."""
    waits = workflow.attention or workflow.hold
    return state(waits.reason if waits else workflow.status)


def ending(trigger: str) -> str:
    return ENDINGS.get(trigger) or spoken(trigger)


def tell(event: "EventView") -> tuple[str, str]:
    """What happened, without who or when, and what was said about it."""
    facts = event.metadata
    trigger = facts.get("trigger", "")
    cause = f"its holder {ENDINGS[trigger]}" if trigger in ENDINGS else spoken(trigger)
    detail = facts.get("error") or facts.get("reason") or facts.get("summary") or facts.get("note")
    match event.event_type:
        case "claim_acquired":
            what = f"took hold (lease {event.lease_generation})"
        case "claim_expired":
            what = "lost its lease"
        case "claim_released":
            what, detail = "let go", spoken(facts["reason"])
        case "failure_suspected":
            what = "went silent"
        case "explicit_failure_reported":
            what = "failed"
        case "workflow_made_recoverable" if facts.get("hold"):
            until = f" until {facts['until'][:19]}Z" if facts["until"] else ""
            what = f"on hold{until}: {cause}" + (", so it backs off" if facts["hold"] == "backing_off" else "")
        case "workflow_made_recoverable":
            what = f"queued: {cause}"
        case "workflow_dead_lettered":
            what, detail = f"given up: {cause}", spoken(facts["reason"])
        case "checkpoint_created":
            what = f"checkpoint {event.checkpoint_version}"
        case "effect_resolved":
            outcome = "happened" if facts["outcome"] == "done" else "did not happen"
            what = f"settled by a {facts['by']}: {facts['effect']!r} {outcome}"
        case "handoff_offered":
            what = f"offered revision {facts['revision']} to {facts['to'] or 'anyone'}"
        case "handoff_answered":
            what, detail = f"answered: {spoken(facts['status'])}", facts["message"]
        case "handoff_ended":
            what = f"the offer is {facts['state']}"
        case "handoff_outcome":
            what = f"outcome of the handoff: {facts['status']}"
        case other:
            subject = facts.get("effect") or facts.get("artifact")
            what = spoken(other.removeprefix("workflow_")) + (f": {subject!r}" if subject else "")
    return what, str(detail or "")


def because(text: str, reason: str | None) -> str:
    return f"{text} (because: {reason})" if reason else text


def resolve_command(workflow_id: str, effect: str) -> str:
    """It lacks the verdict on purpose: `--done|--retry`, if pasted, would say "done"."""
    return f"onward resolve {workflow_id} {quote(effect)}"


def how_to_resolve(workflow_id: str, effect: str) -> str:
    return f"run this with --done or --retry: {resolve_command(workflow_id, effect)}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(size_bytes: int) -> str:
    if size_bytes < 10_000:
        return count(size_bytes, "byte")
    return f"{size_bytes / 1e3:.0f} kB" if size_bytes < 1e6 else f"{size_bytes / 1e6:,.1f} MB"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s" if seconds >= 0.1 else f"{seconds * 1000:.0f} ms"
    for unit, size, limit in (("s", 1, 100), ("min", 60, 100), ("h", 3600, 48)):
        if seconds < size * limit:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds / 86_400:,.0f} days"


def ago(seconds: float) -> str:
    if abs(seconds) < 10:
        return "just now"
    return f"{duration(seconds)} ago" if seconds > 0 else f"in {duration(-seconds)}"
