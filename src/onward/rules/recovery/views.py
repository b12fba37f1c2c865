"""Rows as the API shows them."""

from hashlib import sha256
from uuid import UUID

from onward.rules.ledger import Ledger
from onward.rules.recovery.model import Claim, Description, Doubt, Workflow
from onward.wire.base import SECOND, stamp, stamp_or_none
from onward.wire.views import Attention, ClaimView, DoubtView, HoldView, WorkflowView
from onward.wire.wording import ADVICE, resolve_command

REMEDIES = {"dead_letter": "reopen", "stalled": "show", "paused": "wake", "reserved": "wake", "review": "wake"}


def workflow_view(ledger: Ledger, workflow: Workflow) -> WorkflowView:
    description, hold = ledger.require(Description, workflow.id), workflow.hold
    return WorkflowView(
        id=workflow.id,
        title=description.title,
        objective=description.objective,
        status=workflow.status,
        priority=workflow.priority,
        failure_policy=workflow.failure_policy,
        creator_agent_id=workflow.creator,
        current_agent_id=workflow.agent,
        heartbeat_timeout_seconds=workflow.heartbeat_timeout,
        last_heartbeat_at=stamp(workflow.heartbeat_at),
        heartbeat_age_seconds=max(0, ledger.now - workflow.heartbeat_at) / SECOND,
        checkpoint_count=workflow.version,
        current_checkpoint_version=workflow.version,
        latest_checkpoint_id=workflow.checkpoint_id,
        lease_generation=workflow.generation,
        recovery_count=workflow.recovery_count,
        max_recoveries=workflow.max_recoveries,
        tags=workflow.tags,
        metadata=description.metadata,
        created_at=stamp(workflow.created_at),
        updated_at=stamp(workflow.updated_at),
        failed_at=stamp_or_none(workflow.failed_at),
        recovered_at=stamp_or_none(workflow.recovered_at),
        completed_at=stamp_or_none(workflow.completed_at),
        name=workflow.name,
        scope_id=workflow.scope_id,
        step_count=workflow.step_count,
        recoveries_spent=workflow.spent,
        hold=HoldView(hold.reason, stamp_or_none(hold.until), hold.agent_ids, hold.note) if hold else None,
        attention=_attention(workflow),
    )


def _attention(workflow: Workflow) -> Attention | None:
    reason = workflow.attention
    if reason is None:
        return None
    if reason == "in_doubt":
        message = f"{ADVICE[reason]} Add --done or --retry to the command."
        return Attention(reason, message, resolve_command(workflow.id, workflow.doubts[0].name))
    return Attention(reason, ADVICE[reason], f"onward {REMEDIES[reason]} {workflow.id}")


def claim_view(workflow: Workflow, claim: Claim) -> ClaimView:
    return ClaimView(
        id=claim.id,
        workflow_id=workflow.id,
        agent_id=claim.agent_id,
        status=claim.status,
        lease_generation=workflow.generation,
        created_at=stamp(claim.created_at),
        expires_at=stamp(claim.expires_at),
        last_renewed_at=stamp_or_none(claim.renewed_at),
        released_at=stamp_or_none(claim.released_at),
        release_reason=claim.release_reason,
        renewal_count=claim.renewal_count,
        lease_token_prefix=claim.token_prefix,
    )


def effect_key(workflow_id: str, name: str) -> str:
    """The same on every attempt, and shaped as a UUID because some outside systems demand one."""
    return str(UUID(bytes=sha256(f"{workflow_id}/{name}".encode()).digest()[:16], version=4))


def doubt_view(workflow: Workflow, doubt: Doubt, now: int) -> DoubtView:
    alive_at = now if doubt.running else doubt.alive_at
    return DoubtView(
        name=doubt.name,
        key=effect_key(workflow.id, doubt.name),
        agent_id=doubt.agent_id,
        lease_generation=doubt.generation,
        started_at=stamp(doubt.started_at),
        running=doubt.running,
        settles_in_seconds=max(0, alive_at + doubt.settle_micros - now) / SECOND,
        error=doubt.error,
        has_late_result=doubt.has_late_result,
    )


def doubt_views(workflow: Workflow, now: int) -> list[DoubtView]:
    return [doubt_view(workflow, doubt, now) for doubt in workflow.doubts]
