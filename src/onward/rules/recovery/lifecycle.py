"""A workflow's life: created, kept alive, failed, completed, cancelled, reopened."""

from typing import Any

from msgspec import to_builtins

from onward.errors import Refusal
from onward.rules.handoff import closing
from onward.rules.handoff.views import contract_entry
from onward.rules.ledger import Ledger
from onward.rules.recovery.activity import tally
from onward.rules.recovery.authority import held
from onward.rules.recovery.checkpoints import append_checkpoint, require_known_schema
from onward.rules.recovery.context import latest_checkpoint
from onward.rules.recovery.deadlines import changing, find
from onward.rules.recovery.events import emit, emit_as_holder
from onward.rules.recovery.model import Description, Tagged, Workflow
from onward.rules.recovery.transitions import end_claim, let_go, lose, make_recoverable, restart_heartbeat
from onward.rules.recovery.views import workflow_view
from onward.rules.scopes import chosen_scope
from onward.wire.base import given, stamp, stamp_or_none
from onward.wire.recovery import (
    Cancel,
    CheckReport,
    Complete,
    CreateWorkflow,
    Fail,
    Heartbeat,
    OnWorkflow,
    Reopen,
    WorkflowOptions,
)
from onward.wire.views import HeartbeatView, WorkflowView

NEXT_STATUSES = {
    "active": ["cancelled", "completed", "dead_letter", "recoverable", "suspected_failed"],
    "suspected_failed": ["active", "cancelled", "completed", "dead_letter", "recoverable"],
    "recoverable": ["cancelled", "claimed"],
    "claimed": ["active", "cancelled", "completed", "dead_letter", "recoverable"],
    "dead_letter": ["cancelled", "recoverable"],
    "completed": [],
    "cancelled": [],
}

REQUIREMENTS = {
    "AT_LEAST_ONE_CHECKPOINT": "Write at least one checkpoint.",
    "NO_REMAINING_STEPS": "Write a last checkpoint whose `remaining_steps` is empty.",
    "NO_FAILED_ARTIFACTS": "Verify or replace every artifact that failed verification.",
    "FINAL_VERSION_MATCHES": "Send the current checkpoint's version as `final_checkpoint_version`.",
}


def create_workflow(ledger: Ledger, request: CreateWorkflow) -> WorkflowView:
    workflow = new_workflow(ledger, request, request.title, request.objective)
    if request.initial_checkpoint:
        require_known_schema(ledger, request.initial_checkpoint)
        append_checkpoint(ledger, workflow, request.initial_checkpoint)
    return workflow_view(ledger, workflow)


def new_workflow(ledger: Ledger, options: WorkflowOptions, title: str, objective: str) -> Workflow:
    agent_id = ledger.caller.agent_id
    workflow = Workflow(
        id=ledger.new_id(),
        scope_id=chosen_scope(ledger, options.scope_id),
        creator=agent_id,
        agent=agent_id,
        created_at=ledger.now,
        updated_at=ledger.now,
        heartbeat_timeout=given(options.heartbeat_timeout_seconds),
        max_recoveries=given(options.max_recoveries),
        priority=options.priority,
        failure_policy=options.failure_policy,
        tags=options.tags,
        contract_id=options.contract_id,
    )
    contract_entry(ledger, workflow)  # refuses one that is not there
    restart_heartbeat(ledger.put(workflow), ledger.now)
    ledger.put(Description(workflow.id, title, objective, options.metadata))
    for tag in dict.fromkeys(options.tags):
        ledger.append(Tagged(tag, ledger.now, workflow.id))
    tally(ledger, workflow, "started")
    emit(ledger, workflow, "workflow_created", {"priority": options.priority, "tags": options.tags}, actor=agent_id)
    return workflow


def get_workflow(ledger: Ledger, request: OnWorkflow) -> WorkflowView:
    return workflow_view(ledger, find(ledger, request.workflow_id))


def heartbeat(ledger: Ledger, request: Heartbeat) -> HeartbeatView:
    workflow = held(ledger, request.workflow_id, request.lease_token)
    metadata = {"revived_from_suspected_failure": workflow.status == "suspected_failed", "note": request.note}
    restart_heartbeat(workflow, ledger.now)
    emit(ledger, workflow, "heartbeat_received", metadata, actor=ledger.caller.agent_id, version=workflow.version)
    due_at = stamp(workflow.silent_at)
    return HeartbeatView(workflow.id, workflow.status, stamp(ledger.now), due_at, workflow.heartbeat_timeout)


def fail(ledger: Ledger, request: Fail) -> WorkflowView:
    workflow = held(ledger, request.workflow_id, request.lease_token)
    workflow.failed_at = ledger.now
    metadata = {"reason": request.reason, "details": request.details} | _shown(request.checks)
    emit(
        ledger, workflow, "explicit_failure_reported", metadata, actor=ledger.caller.agent_id, version=workflow.version
    )
    closing.report_outcome(ledger, workflow, "failed", request.reason, request.checks)
    lose(ledger, workflow, "explicit_failure", end_claim(ledger, workflow, "released", "agent_reported_failure"))
    return workflow_view(ledger, workflow)


def complete(ledger: Ledger, request: Complete) -> WorkflowView:
    workflow = find(ledger, request.workflow_id)
    if workflow.status == "completed":
        raise Refusal(
            "WORKFLOW_ALREADY_COMPLETED",
            "This work is complete already. Nothing more is needed.",
            completed_at=stamp_or_none(workflow.completed_at),
        )
    workflow = held(ledger, request.workflow_id, request.lease_token)
    if request.final_checkpoint_version != workflow.version:
        raise Refusal(
            "STALE_CHECKPOINT_VERSION",
            f"Not completed: the current checkpoint is {workflow.version}. Read it, then send that version.",
            current_checkpoint_version=workflow.version,
            your_final_checkpoint_version=request.final_checkpoint_version,
        )
    return finish(ledger, workflow, request.summary, request.checks)


def finish(ledger: Ledger, workflow: Workflow, summary: str | None, checks: list[CheckReport]) -> WorkflowView:
    checkpoint = latest_checkpoint(ledger, workflow)
    assert checkpoint is not None
    unmet: list[dict[str, Any]] = []

    def lacks(requirement: str, description: str | None = None, **extra: Any) -> None:
        description = description or REQUIREMENTS[requirement]
        unmet.append({"requirement": requirement, "description": description, "satisfied": False, **extra})

    if checkpoint.remaining_steps:
        lacks("NO_REMAINING_STEPS", remaining_steps=checkpoint.remaining_steps)
    if workflow.failed_artifacts:
        lacks("NO_FAILED_ARTIFACTS", failed_artifact_count=workflow.failed_artifacts)
    if workflow.doubts:
        effects = [doubt.name for doubt in workflow.doubts]
        lacks("NO_EFFECTS_IN_DOUBT", "Record the outcome of every effect in doubt.", effects=effects)
    if unmet:
        advice = " ".join(requirement["description"] for requirement in unmet)
        raise Refusal("COMPLETION_REQUIREMENTS_NOT_MET", f"Not completed. {advice}", unmet_requirements=unmet)
    closing.report_outcome(ledger, workflow, "succeeded", summary or "The work is complete.", checks)
    end_claim(ledger, workflow, "completed", "workflow_completed")
    workflow.status, workflow.completed_at = "completed", ledger.now
    tally(ledger, workflow, "completed")
    emit_as_holder(
        ledger,
        workflow,
        "workflow_completed",
        {"summary": summary, "recovery_count": workflow.recovery_count} | _shown(checks),
    )
    return workflow_view(ledger, workflow)


def _shown(checks: list[CheckReport]) -> dict[str, Any]:
    return {"checks": to_builtins(checks)} if checks else {}


def cancel(ledger: Ledger, request: Cancel) -> WorkflowView:
    workflow, caller = find(ledger, request.workflow_id), ledger.caller
    if not (caller.is_admin or caller.agent_id == workflow.creator):
        raise Refusal("FORBIDDEN", f"Only its creator, {workflow.creator!r}, or an admin may cancel this work.")
    if workflow.status == "completed":
        raise _cannot_become(workflow, "cancelled", request.reason)
    if workflow.status != "cancelled":
        workflow = changing(ledger, workflow)
        closing.on_cancel(ledger, workflow)
        end_claim(ledger, workflow, "released", "workflow_cancelled")
        let_go(workflow)
        workflow.status, workflow.hold = "cancelled", None
        emit(ledger, workflow, "workflow_cancelled", {"reason": request.reason}, actor=caller.agent_id)
    return workflow_view(ledger, workflow)


def reopen(ledger: Ledger, request: Reopen) -> WorkflowView:
    workflow = find(ledger, request.workflow_id)
    if workflow.status != "dead_letter":
        raise _cannot_become(workflow, "recoverable", request.reason)
    workflow = changing(ledger, workflow)
    metadata = {"trigger": "admin_reopen", "reason": request.reason}
    make_recoverable(ledger, workflow, metadata, spends=True, actor=ledger.caller.agent_id)
    return workflow_view(ledger, workflow)


def _cannot_become(workflow: Workflow, status: str, reason: str | None) -> Refusal:
    rule = "Only a dead letter can be reopened" if status == "recoverable" else "Completed work cannot be cancelled"
    return Refusal(
        "INVALID_STATE_TRANSITION",
        f"Nothing changed: this work is {workflow.status}. {rule}.",
        current_status=workflow.status,
        requested_status=status,
        allowed_next=NEXT_STATUSES[workflow.status],
        reason=reason,
    )
