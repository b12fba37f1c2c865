"""The changes of status that several rules share: ending a claim, losing a holder, joining the queue."""

from typing import Any

from msgspec.structs import replace

from onward.rules.handoff import closing
from onward.rules.ledger import Ledger
from onward.rules.recovery.activity import tally
from onward.rules.recovery.context import rescore
from onward.rules.recovery.events import emit
from onward.rules.recovery.model import Claim, Hold, Workflow
from onward.wire.base import SECOND, stamp, stamp_or_none
from onward.wire.recovery import ClaimStatus
from onward.wire.wording import spoken

MAX_BACK_OFF_SECONDS = 300


def restart_heartbeat(workflow: Workflow, now: int) -> None:
    workflow.heartbeat_at = workflow.credited_at = now
    workflow.silent_at = now + workflow.heartbeat_timeout * SECOND
    workflow.reprieved = False
    if workflow.status == "suspected_failed":
        workflow.status = "active"


def note_progress(workflow: Workflow, now: int) -> None:
    restart_heartbeat(workflow, now)
    workflow.progressed, workflow.progress_at, workflow.stalled = True, now, False


def end_claim(ledger: Ledger, workflow: Workflow, status: ClaimStatus, reason: str) -> Claim | None:
    """End the active claim, if there is one, and return it."""
    if status == "released" and workflow.doubts:  # it was not lost, so it may have been acting until now
        workflow.doubts = tuple(
            replace(each, alive_at=ledger.now) if each.running else each for each in workflow.doubts
        )
    if (lease := workflow.lease) is None:
        return None
    ended = workflow.claim = replace(lease, status=status, released_at=ledger.now, release_reason=reason)
    holder: dict[str, Any] = {"actor": lease.agent_id, "generation": workflow.generation}
    if status == "expired":
        workflow.expired_claims += 1
        metadata = {"claim_id": lease.id, "expired_at": stamp(lease.expires_at)}
        if lease.covers_silence:  # no suspicion came first to say when its holder was last heard from
            metadata["last_heartbeat_at"] = stamp(workflow.heartbeat_at)
        emit(ledger, workflow, "claim_expired", metadata, by_clock=True, **holder)
    elif status == "released":
        emit(ledger, workflow, "claim_released", {"reason": reason}, **holder)
    if workflow.name:
        ledger.wake()  # someone may be waiting to open it
    return ended


def let_go(workflow: Workflow) -> None:
    """Nobody holds the work any more, so what its holder had begun is now in doubt."""
    workflow.agent, workflow.stalled = None, False
    workflow.doubts = tuple(
        replace(doubt, running=False, alive_at=max(doubt.alive_at, workflow.heartbeat_at)) if doubt.running else doubt
        for doubt in workflow.doubts
    )


def lose(ledger: Ledger, workflow: Workflow, trigger: str, ended: Claim | None) -> None:
    """The holder failed or is gone: queue the work for another, or give up on it.

    Named work spends its budget only on losses with no progress, and backs off when they repeat.
    """
    tally(ledger, workflow, "lost")
    by_clock = trigger != "explicit_failure"
    if by_clock:
        summary = f"The receiver was lost ({spoken(trigger)}), so how far it got is unknown."
        closing.report_outcome(ledger, workflow, "unknown", summary, author=closing.ONWARD)
    spends = not (workflow.name and workflow.progressed)
    if spends and ended and not ended.resumed:
        workflow.spent += 1
    exhausted = workflow.spent >= workflow.max_recoveries and (spends or workflow.max_recoveries == 0)
    if exhausted or workflow.failure_policy == "dead_letter":
        let_go(workflow)
        workflow.status = "dead_letter"
        metadata = {
            "trigger": trigger,
            "reason": "max_recoveries_exhausted" if exhausted else "failure_policy",
            "failure_policy": workflow.failure_policy,
            "recovery_count": workflow.recovery_count,
            "max_recoveries": workflow.max_recoveries,
        }
        emit(ledger, workflow, "workflow_dead_lettered", metadata, by_clock=by_clock)
        return
    hold = None
    if workflow.name and spends and workflow.spent:
        hold = Hold("backing_off", ledger.now + min(2**workflow.spent, MAX_BACK_OFF_SECONDS) * SECOND)
    make_recoverable(ledger, workflow, {"trigger": trigger}, spends=spends, hold=hold, by_clock=by_clock)


def make_recoverable(
    ledger: Ledger,
    workflow: Workflow,
    metadata: dict[str, Any],
    *,
    spends: bool = False,
    planned: bool = False,
    hold: Hold | None = None,
    actor: str | None = None,
    by_clock: bool = False,
) -> None:
    let_go(workflow)
    workflow.status, workflow.recoverable_at, workflow.hold = "recoverable", ledger.now, hold
    workflow.resume_spends, workflow.planned = spends, planned
    rescore(ledger, workflow)
    if hold:
        metadata = metadata | {"hold": hold.reason, "until": stamp_or_none(hold.until), "note": hold.note}
    emit(
        ledger,
        workflow,
        "workflow_made_recoverable",
        metadata,
        actor=actor,
        version=workflow.version,
        by_clock=by_clock,
    )
    ledger.wake()


def lift_hold(ledger: Ledger, workflow: Workflow, *, by_clock: bool = False) -> None:
    if workflow.hold:
        closing.end_offer(ledger, workflow, "expired" if by_clock else "withdrawn")
        actor = None if by_clock else ledger.caller.agent_id
        emit(ledger, workflow, "hold_lifted", {"hold": workflow.hold.reason}, actor=actor, by_clock=by_clock)
        workflow.hold = workflow.hold.covers
        ledger.wake()
