"""Events and states in plain words. The words hold agents' text, so whoever shows them must escape them."""

from onward.wire.views import EventView, WorkflowView

TRIGGERS = {
    "submitted": "it was submitted",
    "holder_gone": "its holder is gone",
    "lease_expired": "its lease ran out",
    "heartbeat_timeout": "its holder went silent",
    "explicit_failure": "it failed",
    "claim_released": "it was released",
    "taken_over": "it was taken over",
    "admin_reopen": "it was reopened",
    "in_doubt": "an effect is in doubt",
    "paused": "it was paused",
    "handed_off": "it was handed off",
}


def words(code: str) -> str:
    return code.replace("_", " ")


def state_of(workflow: WorkflowView) -> str:
    """The status, or for waiting work what it waits for."""
    if workflow.attention:
        return words(workflow.attention.reason)
    if workflow.hold:
        return words(workflow.hold.reason)
    return "waiting" if workflow.status == "recoverable" else words(workflow.status)


def tell(event: EventView) -> str:
    """What happened, without who or when."""
    facts = event.metadata
    trigger = TRIGGERS.get(facts.get("trigger", "")) or words(facts.get("trigger", ""))
    detail = facts.get("error") or facts.get("reason") or facts.get("summary") or facts.get("note")
    match event.event_type:
        case "claim_acquired":
            what = f"took hold (lease {event.lease_generation})"
        case "claim_expired":
            what = "lost its lease"
        case "claim_released":
            what, detail = "let go", words(facts["reason"])
        case "explicit_failure_reported":
            what = "failed"
        case "workflow_made_recoverable" if facts.get("hold"):
            until = f" until {facts['until'][:19]}Z" if facts["until"] else ""
            what = f"on hold{until}: {trigger}" + (", so it backs off" if facts["hold"] == "backing_off" else "")
        case "workflow_made_recoverable":
            what = f"queued: {trigger}"
        case "workflow_dead_lettered":
            what, detail = f"given up: {trigger}", words(facts["reason"])
        case "checkpoint_created":
            what = f"checkpoint {event.checkpoint_version}"
        case "effect_resolved":
            outcome = "happened" if facts["outcome"] == "done" else "did not happen"
            what = f"settled by a {facts['by']}: {facts['effect']!r} {outcome}"
        case "handoff_offered":
            what = f"offered revision {facts['revision']} to {facts['to'] or 'anyone'}"
        case "handoff_answered":
            what, detail = f"answered: {words(facts['status'])}", facts["message"]
        case "handoff_ended":
            what = f"the offer is {facts['state']}"
        case "handoff_outcome":
            what = f"outcome of the handoff: {facts['status']}"
        case other:
            subject = facts.get("effect") or facts.get("name")
            what = words(other.removeprefix("workflow_")) + (f": {subject!r}" if subject else "")
    return f"{what} ({detail})" if detail else what
