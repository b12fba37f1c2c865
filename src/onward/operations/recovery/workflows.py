"""Workflows, checkpoints, claims, the queue and events."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from onward.engine.queries import recovery as queries
from onward.operations.operation import Operation
from onward.rules.ledger import Ledger, Slot
from onward.rules.recovery import checkpoints, claims, lifecycle
from onward.rules.recovery.context import evaluation_of, want_context
from onward.rules.recovery.deadlines import find
from onward.rules.recovery.model import Description, Workflow
from onward.rules.recovery.package import recovery_package
from onward.rules.recovery.views import workflow_view
from onward.rules.scopes import DEFAULT_SCOPE
from onward.wire import recovery as wire
from onward.wire import views
from onward.wire.base import SECOND, Nothing, Page, Paging, given, stamp

if TYPE_CHECKING:
    from onward.operations.call import Call

W = "/api/v1/workflows/{workflow_id}"
HOLDER_ERRORS = "NOT_LEASE_HOLDER FORBIDDEN FENCING_TOKEN_STALE LEASE_EXPIRED INVALID_STATE_TRANSITION"
LEASE_ERRORS = "NOT_LEASE_HOLDER FENCING_TOKEN_STALE LEASE_EXPIRED"
TOKEN = {"lease_token": "lease_<from the claim>"}
CHECKPOINT = {
    "objective": "Compare five grants and recommend one",
    "completed_steps": ["Find the grants"],
    "remaining_steps": ["Compare deadlines", "Write the recommendation"],
    "decisions": [{"decision": "Leave out loans", "reason": "The client will not take on debt"}],
    "next_action": "Compare deadlines",
    "context_summary": "Five grants found; their links are in `variables`.",
}


def its_workflow(request: Any) -> tuple[Slot, ...]:
    return ((Workflow, (request.workflow_id,)),)


def its_description(request: Any) -> tuple[Slot, ...]:
    return ((Workflow, (request.workflow_id,)), (Description, (request.workflow_id,)))


async def found(call: Call, workflow_id: str) -> Workflow:
    return await call.read(lambda ledger: find(ledger, workflow_id))


async def list_workflows(call: Call, request: wire.ListWorkflows) -> Page[views.WorkflowView]:
    page = await queries.workflows(call.service.store, call.caller, request)

    def show(ledger: Ledger) -> Page[views.WorkflowView]:
        ledger.want((Description, (workflow.id,)) for workflow in page.items)
        return page.of(lambda workflow: workflow_view(ledger, workflow))

    return await call.read(show)


async def list_recoverable(call: Call, request: wire.ListRecoverable) -> Page[views.QueueEntry]:
    service = call.service
    min_score = service.settings.min_score_for_resume
    page = await queries.queue(service.store, call.caller, request, service.now(), min_score)

    def show(ledger: Ledger) -> Page[views.QueueEntry]:
        ledger.want((Description, (workflow.id,)) for workflow in page.items)
        return page.of(
            lambda workflow: views.QueueEntry(
                workflow=workflow_view(ledger, workflow),
                context_score=workflow.score,
                resumable=not workflow.blockers and workflow.score >= min_score,
                blocking_issue_codes=list(workflow.blockers),
                seconds_since_recoverable=max(0, ledger.now - workflow.recoverable_at) / SECOND,
                latest_checkpoint_version=workflow.version,
            )
        )

    return await call.read(show)


async def list_checkpoints(call: Call, request: wire.ListOnWorkflow) -> Page[views.CheckpointView]:
    await found(call, request.workflow_id)
    return await queries.checkpoints(call.service.store, request)


async def list_workflow_events(call: Call, request: wire.ListOnWorkflow) -> Page[views.EventView]:
    await found(call, request.workflow_id)
    return await queries.events(
        call.service.store, call.caller, request.workflow_id, request.cursor, given(request.limit)
    )


async def list_events(call: Call, request: Paging) -> Page[views.EventView]:
    return await queries.events(call.service.store, call.caller, None, request.cursor, given(request.limit))


async def get_recovery_package(call: Call, request: wire.OnWorkflow) -> views.RecoveryPackage:
    workflow, store = await found(call, request.workflow_id), call.service.store
    steps = await queries.latest_step_names(store, workflow, workflow.step_count)
    events = await queries.events(store, call.caller, workflow.id, None, 20)
    return await call.read(lambda ledger: recovery_package(ledger, workflow, steps, events.items))


async def get_stats(call: Call, request: Nothing) -> views.Stats:
    store = call.service.store
    counts = await queries.counters(store, call.caller)
    statuses = {status: counts.get(status, 0) for status in lifecycle.NEXT_STATUSES}
    recent = await queries.recently_updated(store, call.caller, 200, among=sum(statuses.values()))

    def scores(some: list[Workflow], ledger: Ledger) -> list[int]:
        want_context(ledger, some)
        return [evaluation_of(ledger, workflow).score for workflow in some]

    bands = dict.fromkeys(("0-19", "20-39", "40-59", "60-79", "80-100"), 0)
    for start in range(0, len(recent), 10):  # a few at a time, because a checkpoint may be large
        for score in await call.read(partial(scores, recent[start : start + 10])):
            bands[list(bands)[min(score // 20, 4)]] += 1
    recovered = counts.get("recovered")
    return views.Stats(
        status_counts=statuses,
        total_workflows=sum(statuses.values()),
        active_claims=counts.get("active_claims", 0),
        expired_claims=counts.get("expired_claims", 0),
        checkpoints_total=counts.get("checkpoints", 0),
        events_total=counts.get("events", 0),
        average_recovery_seconds=counts.get("recovery_micros", 0) / recovered / SECOND if recovered else None,
        context_score_distribution=bands,
        recent_events=(await queries.events(store, call.caller, None, None, 25)).items,
        generated_at=stamp(call.service.now()),
    )


# fmt: off
OPERATIONS = [
    Operation(
        "create_workflow", "POST /api/v1/workflows", "Start a workflow, held by the caller.",
        "write", wire.CreateWorkflow, views.WorkflowView, lifecycle.create_workflow, needs=lambda _: (DEFAULT_SCOPE,),
        status=201, replay_lasts=True, errors="UNSUPPORTED_SCHEMA_VERSION SCOPE_NOT_FOUND SOURCE_NOT_FOUND",
        example={"title": "Compare grants", "objective": CHECKPOINT["objective"], "initial_checkpoint": CHECKPOINT},
    ),
    Operation(
        "list_workflows", "GET /api/v1/workflows", "List workflows, newest first.",
        "read", wire.ListWorkflows, Page[views.WorkflowView], handler=list_workflows, example={"status": "active"},
    ),
    Operation(
        "get_workflow", f"GET {W}", "Read a workflow.",
        "read", wire.OnWorkflow, views.WorkflowView, lifecycle.get_workflow, needs=its_description,
    ),
    Operation(
        "send_heartbeat", f"POST {W}/heartbeats", "Say that the holder is alive. This does not renew a lease.",
        "write", wire.Heartbeat, views.HeartbeatView, lifecycle.heartbeat, needs=its_workflow,
        urgent=True, counted=False, errors=HOLDER_ERRORS, example={"note": "Reading the third grant"},
    ),
    Operation(
        "fail_workflow", f"POST {W}/fail", "Give the work up as failed, so that another agent can take it.",
        "write", wire.Fail, views.WorkflowView, lifecycle.fail, needs=its_description,
        token_compared=False, errors=HOLDER_ERRORS, example={"reason": "The search API is down"},
    ),
    Operation(
        "complete_workflow", f"POST {W}/complete", "Complete the work. The last checkpoint must leave no step.",
        "write", wire.Complete, views.WorkflowView, lifecycle.complete, needs=its_description,
        token_compared=False, replay_lasts=True, example={"final_checkpoint_version": 2, "summary": "Recommended one"},
        errors=f"{HOLDER_ERRORS} WORKFLOW_ALREADY_COMPLETED STALE_CHECKPOINT_VERSION COMPLETION_REQUIREMENTS_NOT_MET",
    ),
    Operation(
        "cancel_workflow", f"POST {W}/cancel", "End the work for good. For its creator or an admin.",
        "write", wire.Cancel, views.WorkflowView, lifecycle.cancel, needs=its_description,
        errors="FORBIDDEN INVALID_STATE_TRANSITION", example={"reason": "No longer needed"},
    ),
    Operation(
        "reopen_workflow", f"POST {W}/reopen", "Give a dead letter one more attempt.",
        "admin", wire.Reopen, views.WorkflowView, lifecycle.reopen, needs=its_description,
        errors="INVALID_STATE_TRANSITION", example={"reason": "The search API is back"},
    ),
    Operation(
        "create_checkpoint", f"POST {W}/checkpoints", "Record progress on top of the current checkpoint.",
        "write", wire.CreateCheckpoint, views.CheckpointView, checkpoints.create_checkpoint, needs=its_workflow,
        status=201, token_compared=False, reply_again=checkpoints.created_by,
        example={"parent_version": 1, **CHECKPOINT},
        errors=f"{HOLDER_ERRORS} UNSUPPORTED_SCHEMA_VERSION STALE_CHECKPOINT_VERSION",
    ),
    Operation(
        "list_checkpoints", f"GET {W}/checkpoints", "List checkpoints, newest first.",
        "read", wire.ListOnWorkflow, Page[views.CheckpointView], handler=list_checkpoints,
    ),
    Operation(
        "get_checkpoint", f"GET {W}/checkpoints/{{version}}", "Read one checkpoint.",
        "read", wire.OnCheckpoint, views.CheckpointView, checkpoints.get_checkpoint, errors="CHECKPOINT_NOT_FOUND",
    ),
    Operation(
        "diff_checkpoint", f"GET {W}/checkpoints/{{version}}/diff", "See what a checkpoint changed.",
        "read", wire.OnCheckpoint, views.CheckpointDiff, checkpoints.diff_checkpoint, errors="CHECKPOINT_NOT_FOUND",
    ),
    Operation(
        "evaluate_context", f"POST {W}/evaluate-context", "Score the latest checkpoint, or a draft. Stores nothing.",
        "read", wire.Evaluate, views.Evaluation, checkpoints.evaluate_context, example={"checkpoint": CHECKPOINT},
    ),
    Operation(
        "list_recoverable", "GET /api/v1/recoverable-workflows", "List waiting work, by priority and then by wait.",
        "read", wire.ListRecoverable, Page[views.QueueEntry], handler=list_recoverable,
        example={"resumable_only": True},
    ),
    Operation(
        "get_recovery_package", f"GET {W}/recovery-package", "Read all that a successor needs.",
        "read", wire.OnWorkflow, views.RecoveryPackage, handler=get_recovery_package,
    ),
    Operation(
        "create_claim", f"POST {W}/claims", "Take an exclusive lease on recoverable work.",
        "write", wire.CreateClaim, views.ClaimGrant, claims.create_claim, needs=its_description,
        status=201, example={"lease_seconds": 300},
        errors="CLAIM_ALREADY_HELD WORKFLOW_NOT_RECOVERABLE WORKFLOW_HELD DOMAIN_VALIDATION_FAILED",
    ),
    Operation(
        "get_active_claim", f"GET {W}/claims/active", "Read the active claim, without its token.",
        "read", wire.OnWorkflow, views.ClaimView, claims.get_active_claim, errors="CLAIM_NOT_FOUND",
    ),
    Operation(
        "renew_claim", f"POST {W}/claims/renew", "Extend the lease. This is not a heartbeat.",
        "write", wire.Renew, views.ClaimView, claims.renew_claim, needs=its_workflow,
        urgent=True, counted=False, errors=LEASE_ERRORS, example={**TOKEN, "lease_seconds": 300},
    ),
    Operation(
        "release_claim", f"POST {W}/claims/release", "Return the work to the queue.",
        "write", wire.Release, views.ClaimView, claims.release_claim, needs=its_workflow,
        errors=LEASE_ERRORS, example=TOKEN,
    ),
    Operation(
        "resume_workflow", f"POST {W}/resume", "Start on claimed work.",
        "write", wire.Resume, views.WorkflowView, claims.resume, needs=its_description,
        errors=f"{LEASE_ERRORS} WORKFLOW_NOT_RECOVERABLE", example=TOKEN,
    ),
    Operation(
        "list_workflow_events", f"GET {W}/events", "List a workflow's events, newest first.",
        "read", wire.ListOnWorkflow, Page[views.EventView], handler=list_workflow_events,
    ),
    Operation(
        "list_events", "GET /api/v1/events", "List every workflow's events, newest first.",
        "read", Paging, Page[views.EventView], handler=list_events,
    ),
    Operation("get_stats", "GET /api/v1/stats", "Read the totals.", "read", Nothing, views.Stats, handler=get_stats),
]
# fmt: on
