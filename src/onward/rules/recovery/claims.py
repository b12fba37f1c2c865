"""Claims: an exclusive lease on waiting work, then resuming, renewing and releasing it."""

from msgspec import to_builtins
from msgspec.structs import replace

from onward.errors import Refusal
from onward.rules.handoff import closing
from onward.rules.keys import hash_secret
from onward.rules.ledger import Ledger, Measure
from onward.rules.recovery.activity import tally
from onward.rules.recovery.authority import check_token
from onward.rules.recovery.context import evaluation_of
from onward.rules.recovery.deadlines import changing, find
from onward.rules.recovery.events import emit, emit_as_holder
from onward.rules.recovery.model import Claim, Fence, Workflow
from onward.rules.recovery.transitions import end_claim, make_recoverable, restart_heartbeat
from onward.rules.recovery.views import claim_view, workflow_view
from onward.wire.base import SECOND, given, stamp, stamp_or_none
from onward.wire.recovery import CreateClaim, OnWorkflow, Release, Renew, Resume, WithLease
from onward.wire.views import ClaimGrant, ClaimView, WorkflowView
from onward.wire.wording import how_to_resolve, spoken


def create_claim(ledger: Ledger, request: CreateClaim) -> ClaimGrant:
    workflow = find(ledger, request.workflow_id)
    require_unclaimed(ledger, workflow)
    if workflow.status != "recoverable":
        raise _wrong_status(workflow, "Only recoverable work can be claimed. List the recoverable workflows.")
    require_no_hold(ledger, workflow)
    evaluation = evaluation_of(ledger, workflow)
    if evaluation.blocking_issues and not request.acknowledge_blocking_issues:
        raise Refusal(
            "DOMAIN_VALIDATION_FAILED",
            "Not claimed: the context has blocking issues. Read them, then send `acknowledge_blocking_issues: true`.",
            code="BLOCKING_CONTEXT_ISSUES",
            score=evaluation.score,
            blocking_issues=to_builtins(evaluation.blocking_issues),
            recommended_repairs=evaluation.recommended_repairs,
        )
    workflow, seconds = changing(ledger, workflow), given(request.lease_seconds)
    workflow.score = evaluation.score
    claim, token = grant(ledger, workflow, seconds, request.note, acknowledged=request.acknowledge_blocking_issues)
    view = claim_view(workflow, claim)
    return ClaimGrant(view, token, view.expires_at, seconds, workflow.generation, workflow_view(ledger, workflow))


def require_unclaimed(ledger: Ledger, workflow: Workflow) -> None:
    if lease := workflow.lease:
        how = "and its lease is live. Wait, or take other work"
        _, lease_ends = workflow.holder_deadlines()
        if lease_ends <= ledger.now:  # seen by an embedded client
            how = "through a server, and only a server can tell that it is gone. Run `onward serve`, or take it over"
        raise Refusal(
            "CLAIM_ALREADY_HELD",
            f"{lease.agent_id!r} holds this work {how}.",
            retry_after=max(1, (lease.expires_at - ledger.now) // SECOND),
            held_by_agent_id=lease.agent_id,
            expires_at=stamp(lease.expires_at),
            lease_generation=workflow.generation,
        )


def require_no_hold(ledger: Ledger, workflow: Workflow) -> None:
    hold = workflow.hold
    if hold is None or ledger.caller.agent_id in hold.agent_ids:
        return
    remedy = f"run: onward wake {workflow.id}"
    if hold.reason == "reserved" and not hold.agent_ids:
        remedy = f"run: onward handoff accept {workflow.id}"
    if hold.reason == "review":
        remedy = f"first check for effects that its backup lacks, since they would run again. Then {remedy}"
    if hold.reason == "in_doubt" and workflow.doubts:
        remedy = how_to_resolve(workflow.id, workflow.doubts[0].name)
    until = f" until {stamp(hold.until)}" if hold.until else ""
    why = " for ".join((spoken(hold.reason), *map(repr, hold.agent_ids)))
    raise Refusal(
        "WORKFLOW_HELD",
        f"This work is on hold ({why}){until}. To free it now, {remedy}",
        retry_after=max(1, (hold.until - ledger.now) // SECOND) if hold.until else None,
        reason=hold.reason,
        until=stamp_or_none(hold.until),
        agent_ids=hold.agent_ids,
    )


def grant(
    ledger: Ledger, workflow: Workflow, seconds: int, note: str | None = None, *, acknowledged: bool = False
) -> tuple[Claim, str]:
    """Give the caller the next generation's lease, and return it with its token."""
    assert workflow.lease is None
    if workflow.handoff:
        closing.on_grant(ledger, workflow)
    token, now, agent_id = ledger.origin.lease_token or ledger.new_secret("lease_"), ledger.now, ledger.caller.agent_id
    claim = workflow.claim = Claim(
        ledger.new_id(),
        agent_id,
        hash_secret(token),
        token[:12],
        created_at=now,
        expires_at=now + seconds * SECOND,
        embedded=ledger.batch.embedded,
        link=ledger.origin.link,
    )
    workflow.status, workflow.agent, workflow.hold = "claimed", agent_id, None
    workflow.generation += 1 + workflow.skipped_generations
    workflow.skipped_generations = 0
    workflow.credited_at = workflow.progress_at = now
    workflow.progressed = workflow.reprieved = False
    ledger.put(Fence(workflow.id, claim.token_hash, workflow.generation, agent_id))
    metadata = {
        "lease_seconds": seconds,
        "expires_at": stamp(claim.expires_at),
        "context_score": workflow.score,
        "acknowledged_blocking_issues": acknowledged,
        "note": note,
    }
    emit_as_holder(ledger, workflow, "claim_acquired", metadata)
    return claim, token


def resume(ledger: Ledger, request: Resume) -> WorkflowView:
    workflow, _ = leased(ledger, request)
    if workflow.status != "claimed":
        raise _wrong_status(workflow, "Only claimed work can be resumed, and only once. Carry on with it.")
    begin(ledger, workflow, request.note)
    return workflow_view(ledger, workflow)


def begin(ledger: Ledger, workflow: Workflow, note: str | None = None) -> None:
    """The claimer starts work. For the first holder of named work, that is no recovery."""
    assert workflow.claim is not None
    workflow.status, workflow.claim = "active", replace(workflow.claim, resumed=True)
    last_heard_at = workflow.heartbeat_at
    restart_heartbeat(workflow, ledger.now)
    if workflow.name and workflow.generation == 1:
        return
    workflow.recovery_count += 1
    workflow.spent += workflow.resume_spends
    workflow.recovered_at = ledger.now
    if workflow.failed_at is not None and not workflow.planned:
        workflow.recovery_micros = max(0, ledger.now - workflow.failed_at)
        tally(ledger, workflow, "recovered")
        tally(ledger, workflow, "recovery_micros", workflow.recovery_micros)
        ledger.announce(Measure("recovery_seconds", workflow.recovery_micros / SECOND))
        ledger.announce(Measure("takeover_seconds", max(0, ledger.now - last_heard_at) / SECOND))
    emit_as_holder(ledger, workflow, "workflow_resumed", {"recovery_count": workflow.recovery_count, "note": note})


def renew_claim(ledger: Ledger, request: Renew) -> ClaimView:
    workflow, lease = leased(ledger, request)
    lease = extend(ledger, workflow, lease, given(request.lease_seconds))
    metadata = {"lease_seconds": request.lease_seconds, "expires_at": stamp(lease.expires_at)}
    emit(ledger, workflow, "claim_renewed", metadata, actor=lease.agent_id, generation=workflow.generation)
    return claim_view(workflow, lease)


def extend(ledger: Ledger, workflow: Workflow, lease: Claim, seconds: int, link_epoch: int | None = None) -> Claim:
    """Renew the lease. From now on it is tied to the link that this renewal came over, or to none."""
    # One that was held up on a link that its holder has since left would tie the lease to a link about to close.
    if link_epoch is None or link_epoch >= lease.link_epoch:
        lease = replace(lease, link=ledger.origin.link, link_epoch=link_epoch or lease.link_epoch, reattach_by=None)
    workflow.reprieved = False
    workflow.claim = replace(
        lease, expires_at=ledger.now + seconds * SECOND, renewed_at=ledger.now, renewal_count=lease.renewal_count + 1
    )
    return workflow.claim


def release_claim(ledger: Ledger, request: Release) -> ClaimView:
    workflow, lease = leased(ledger, request)
    released = end_claim(ledger, workflow, "released", request.reason)
    assert released is not None
    workflow.failed_at = ledger.now
    make_recoverable(ledger, workflow, {"trigger": "claim_released"}, spends=not workflow.name, actor=lease.agent_id)
    return claim_view(workflow, released)


def get_active_claim(ledger: Ledger, request: OnWorkflow) -> ClaimView:
    workflow = find(ledger, request.workflow_id)
    if workflow.lease is None:
        raise Refusal(
            "CLAIM_NOT_FOUND", f"No claim is active: this work is {workflow.status}.", workflow_id=workflow.id
        )
    return claim_view(workflow, workflow.lease)


def leased(ledger: Ledger, request: WithLease) -> tuple[Workflow, Claim]:
    workflow = find(ledger, request.workflow_id)
    check_token(ledger, workflow, request.lease_token)
    assert workflow.claim is not None
    return changing(ledger, workflow), workflow.claim


def _wrong_status(workflow: Workflow, remedy: str) -> Refusal:
    message = f"This work is {workflow.status}. {remedy}"
    return Refusal("WORKFLOW_NOT_RECOVERABLE", message, current_status=workflow.status)
