"""What time does to a workflow. Every rule finds its workflow here, so none acts on a deadline that has passed."""

from msgspec.structs import replace

from onward.errors import Refusal
from onward.rules.ledger import Ledger, Outage
from onward.rules.recovery.events import emit
from onward.rules.recovery.model import WRITABLE, Workflow
from onward.rules.recovery.transitions import end_claim, lift_hold, lose
from onward.rules.scopes import can_see
from onward.wire.base import SECOND, stamp

TIME_TO_RECONNECT = 10 * SECOND


def find(ledger: Ledger, workflow_id: str) -> Workflow:
    """The workflow as it is now, to be read only."""
    workflow = ledger.get(Workflow, workflow_id)
    if workflow is None or not can_see(ledger, workflow.scope_id):
        raise Refusal(
            "WORKFLOW_NOT_FOUND", f"There is no workflow {workflow_id}. Check the id.", workflow_id=workflow_id
        )
    return settled(ledger, workflow)


def changing(ledger: Ledger, workflow: Workflow) -> Workflow:
    workflow = ledger.edit(workflow)
    workflow.updated_at = ledger.now
    return workflow


def settled(ledger: Ledger, workflow: Workflow) -> Workflow:
    batch = ledger.batch
    if batch.embedded:
        if workflow.held_remotely:
            return workflow  # its holder talks to a server, and only a server knows whether it could have
    elif batch.outages and batch.outages[-1].ended > workflow.credited_at and workflow.held_remotely:
        workflow = ledger.edit(workflow)
        for outage in batch.outages:
            _credit(workflow, outage)
        ledger.keep()
    deadline = workflow.deadline
    if deadline is not None and deadline <= ledger.now:
        workflow = changing(ledger, workflow)
        if not _spare(ledger, workflow):
            _expire(ledger, workflow)
        ledger.keep()
    return workflow


def _credit(workflow: Workflow, outage: Outage) -> None:
    """Give back the time that an outage took.

    The extra time to reconnect is given once for each silence, or a server that kept restarting would keep
    dead work alive.
    """
    if outage.ended <= workflow.credited_at:
        return
    taken = outage.ended - max(outage.began, workflow.credited_at)
    floor = 0 if workflow.reprieved else outage.ended + TIME_TO_RECONNECT

    def extended(deadline: int) -> int:
        if deadline <= outage.began:
            return deadline
        workflow.reprieved |= deadline + taken < floor
        return max(deadline + taken, floor)

    workflow.credited_at = outage.ended
    workflow.silent_at = extended(workflow.silent_at)
    workflow.progress_at += taken
    if lease := workflow.lease:
        reattach_by = lease.reattach_by and extended(lease.reattach_by)
        workflow.claim = replace(lease, expires_at=extended(lease.expires_at), reattach_by=reattach_by)


def _spare(ledger: Ledger, workflow: Workflow) -> bool:
    """What kept this process from the database kept an embedded holder from renewing. It gets one chance to."""
    lease, until = workflow.lease, ledger.batch.stalled_at + TIME_TO_RECONNECT
    _, lease_ends = workflow.holder_deadlines()
    if not (lease and lease.embedded and lease_ends <= ledger.now < until):
        return False
    if workflow.reprieved or lease.reattach_by:
        return False
    workflow.claim, workflow.reprieved = replace(lease, expires_at=until), True
    return True


def _expire(ledger: Ledger, workflow: Workflow) -> None:
    now, lease = ledger.now, workflow.lease
    silence_ends, lease_ends = workflow.holder_deadlines()
    if workflow.status not in WRITABLE:
        lift_hold(ledger, workflow, by_clock=True)
    elif workflow.status == "suspected_failed" and silence_ends <= min(now, lease_ends):
        _lose_holder(ledger, workflow, "heartbeat_timeout")
    elif lease and lease_ends <= now:
        workflow.failed_at = now
        _lose_holder(ledger, workflow, "holder_gone" if lease.reattach_by else "lease_expired")
    elif workflow.status == "active" and silence_ends <= now:
        workflow.status, workflow.failed_at = "suspected_failed", now
        workflow.silent_at = now + int(ledger.settings.suspect_grace_seconds * SECOND)
        metadata = {
            "trigger": "heartbeat_timeout",
            "last_heartbeat_at": stamp(workflow.heartbeat_at),
            "heartbeat_timeout_seconds": workflow.heartbeat_timeout,
        }
        emit(ledger, workflow, "failure_suspected", metadata, version=workflow.version, by_clock=True)
    else:
        workflow.stalled = True
        emit(ledger, workflow, "workflow_stalled", {"last_progress_at": stamp(workflow.progress_at)}, by_clock=True)


def _lose_holder(ledger: Ledger, workflow: Workflow, trigger: str) -> None:
    lose(ledger, workflow, trigger, end_claim(ledger, workflow, "expired", trigger))


def sweep(ledger: Ledger, workflow_id: str) -> tuple[Workflow, Workflow] | None:
    """Apply what is due, and return the workflow before and after."""
    workflow = ledger.get(Workflow, workflow_id)
    return (workflow, settled(ledger, workflow)) if workflow else None


def detach(ledger: Ledger, workflow_id: str, link: str, closed_at: int) -> None:
    """The holder's link closed unannounced. An embedded holder is dead; a remote one has a moment to come back."""
    workflow = ledger.get(Workflow, workflow_id)
    if workflow is None:
        return
    workflow = settled(ledger, workflow)
    lease = workflow.lease
    if lease is None or lease.link != link:
        return
    workflow = ledger.edit(workflow)
    grace = 0
    if not lease.embedded:
        grace = int(ledger.settings.link_grace_seconds * SECOND)
        workflow.heartbeat_at = ledger.now  # the open link was a sign of life
    # Counted from the close, so that the last of many workflows on a link waits no longer than the first.
    reattach_by = max(min(closed_at, ledger.now), workflow.credited_at) + grace
    outages = ledger.batch.outages
    if not lease.embedded and outages and (lease.renewed_at or lease.created_at) < outages[-1].ended:
        reattach_by = max(reattach_by, outages[-1].ended + TIME_TO_RECONNECT)  # the outage may have closed the link
    workflow.claim = replace(lease, link=None, reattach_by=reattach_by)
    settled(ledger, workflow)
