"""Named work: holding it, and its steps, effects and notes. The SDK is made of these."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from onward.engine.queries import recovery as queries
from onward.errors import Refusal
from onward.operations.call import encode
from onward.operations.operation import Operation, Reply
from onward.operations.recovery.workflows import (
    HOLDER_ERRORS,
    LEASE_ERRORS,
    TOKEN,
    W,
    found,
    its_description,
    its_workflow,
)
from onward.rules.ledger import Ledger, Slot
from onward.rules.recovery import holding, notes, steps
from onward.rules.recovery.brief import brief
from onward.rules.recovery.deadlines import find
from onward.rules.recovery.model import Step, Workflow
from onward.rules.recovery.views import workflow_view
from onward.rules.scopes import DEFAULT_SCOPE
from onward.wire import work as wire
from onward.wire.base import Page, stamp
from onward.wire.recovery import OnWorkflow
from onward.wire.views import WorkflowView

if TYPE_CHECKING:
    from onward.operations.call import Call


def its_step(request: Any) -> tuple[Slot, ...]:
    return ((Workflow, (request.workflow_id,)), (Step, (request.workflow_id, request.name)))


async def open_work(
    call: Call, request: wire.OpenWork, rule: Callable[..., wire.HeldWork] = holding.open_work
) -> Reply:
    async for _ in call.chances(request.wait_seconds):
        await call.service.sweeper.probe_holders()  # a script run again must not wait to learn that it was killed
        try:
            return await call.write(rule)
        except Refusal as refusal:
            if refusal.code not in ("CLAIM_ALREADY_HELD", "WORKFLOW_HELD"):
                raise
            busy = refusal
    raise busy


async def take_work(call: Call, request: wire.TakeWork) -> Reply:
    await call.service.sweeper.probe_holders()
    async for _ in call.chances(request.wait_seconds):
        passed_over: list[str] = []
        while (candidates := await queries.takeable(call.service.store, call.caller, request)) not in ([], passed_over):
            try:
                return await call.write(holding.take_work, candidates)
            except holding.NothingTaken:
                passed_over = candidates
    # Finding nothing changes nothing, so it is not remembered: the same key may look again.
    return Reply(encode(wire.TakenWork(None)))


async def find_work(call: Call, request: wire.FindWork) -> WorkflowView:
    ids = await queries.matching(call.service.store, call.caller, request.name, request.scope_id)
    if not ids:
        raise Refusal("WORKFLOW_NOT_FOUND", f"No work is named {request.name!r}, and no id starts so. List the work.")
    if len(ids) > 1:
        message = f"{request.name!r} matches several workflows. Give one of these ids: {', '.join(ids)}"
        raise Refusal("AMBIGUOUS_NAME", message, workflow_ids=ids)

    def show(ledger: Ledger) -> WorkflowView:
        if ledger.get(Workflow, ids[0]) is None:
            raise holding.pruned(request.name)
        return workflow_view(ledger, find(ledger, ids[0]))

    return await call.read(show)


async def complete_work(call: Call, request: wire.CompleteWork) -> Reply:
    workflow = await found(call, request.workflow_id)
    return await call.write(holding.complete_work, await queries.latest_step_names(call.service.store, workflow, 500))


async def list_steps(call: Call, request: wire.ListSteps) -> Page[wire.StepView]:
    await found(call, request.workflow_id)
    return (await queries.steps(call.service.store, request)).of(_step_view)


def get_step(ledger: Ledger, request: wire.OnStep) -> wire.StepView:
    step = ledger.get(Step, find(ledger, request.workflow_id).id, request.name)
    if step is None:
        raise Refusal("STEP_NOT_FOUND", f"No step is named {request.name!r}. List the steps.", name=request.name)
    return _step_view(step)


def _step_view(step: Step) -> wire.StepView:
    return wire.StepView(
        name=step.name,
        number=step.number,
        kind=step.kind,
        state=step.state,
        agent_id=step.agent_id,
        lease_generation=step.generation,
        recorded_at=stamp(step.recorded_at),
        has_result=step.result is not None,
        result=Raw(step.result or b"null"),
    )


async def get_brief(call: Call, request: wire.GetBrief) -> wire.Brief:
    workflow = await found(call, request.workflow_id)
    names = await queries.latest_step_names(call.service.store, workflow, request.max_characters // 10)
    return wire.Brief(
        workflow.id, await call.read(lambda ledger: brief(ledger, workflow, names, request.max_characters))
    )


OPEN_ERRORS = "CLAIM_ALREADY_HELD WORKFLOW_HELD WORKFLOW_NOT_RECOVERABLE WORKFLOW_PRUNED FORBIDDEN SCOPE_NOT_FOUND"
NAMED = {"name": "invoices-2027-01", "objective": "Bill January", "tags": ["billing"]}

# fmt: off
OPERATIONS = [
    Operation(
        "open_work", "POST /api/v1/work/open", "Start the work of this name, or take it over if its holder is gone.",
        "write", wire.OpenWork, wire.HeldWork, handler=open_work, needs=lambda _: (DEFAULT_SCOPE,), example=NAMED,
        errors=OPEN_ERRORS,
    ),
    Operation(
        "submit_work", "POST /api/v1/work/submit", "Queue fresh work. A name that exists is returned as it is.",
        "write", wire.SubmitWork, WorkflowView, holding.submit_work, needs=lambda _: (DEFAULT_SCOPE,), example=NAMED,
        errors="WORKFLOW_PRUNED SCOPE_NOT_FOUND SOURCE_NOT_FOUND",
    ),
    Operation(
        "take_work", "POST /api/v1/work/take", "Wait for, claim and resume the best waiting work that has these tags.",
        "write", wire.TakeWork, wire.TakenWork, handler=take_work, example={"tags": ["billing"], "wait_seconds": 0},
    ),
    Operation(
        "find_work", "GET /api/v1/work", "Find a workflow by its name, or by the start of its id.",
        "read", wire.FindWork, WorkflowView, handler=find_work, example={"name": NAMED["name"]},
        errors="WORKFLOW_NOT_FOUND AMBIGUOUS_NAME WORKFLOW_PRUNED",
    ),
    Operation(
        "renew_work", f"POST {W}/keep", "Renew the lease and send a heartbeat at once, writing no event.",
        "write", wire.RenewWork, wire.Renewed, holding.renew_work, needs=its_workflow,
        urgent=True, counted=False, errors=LEASE_ERRORS, example=TOKEN,
    ),
    Operation(
        "pause_work", f"POST {W}/pause", "Free the work until a time, or until someone wakes it.",
        "write", wire.PauseWork, WorkflowView, holding.pause_work, needs=its_description,
        errors=HOLDER_ERRORS, example={"seconds": 3600, "note": "The quota resets in an hour"},
    ),
    Operation(
        "wake_work", f"POST {W}/wake", "Lift a hold, so that the work is in the queue again.",
        "write", OnWorkflow, WorkflowView, holding.wake_work, needs=its_description,
        errors="INVALID_STATE_TRANSITION FORBIDDEN ADMIN_REQUIRED",
    ),
    Operation(
        "complete_work", f"POST {W}/finish", "Write the final checkpoint from the steps and notes, and complete.",
        "write", wire.CompleteWork, WorkflowView, handler=complete_work, needs=its_description,
        token_compared=False, counted=False, example={"summary": "Billed twelve customers"},
        errors=f"{HOLDER_ERRORS} COMPLETION_REQUIREMENTS_NOT_MET",
    ),
    Operation(
        "record_step", f"POST {W}/steps", "Record a step's result, any JSON of up to 32 MiB, under a name.",
        "write", wire.RecordStep, wire.Recorded, steps.record_step, needs=its_step, opaque="result",
        status=201, token_compared=False, counted=False, example={"name": "list customers", "result": ["ada", "bob"]},
        errors=f"{HOLDER_ERRORS} STEP_ALREADY_RECORDED EFFECT_IN_DOUBT",
    ),
    Operation(
        "list_steps", f"GET {W}/steps", "List steps and effects, oldest first.",
        "read", wire.ListSteps, Page[wire.StepView], handler=list_steps, counted=False, example={"results": True},
    ),
    Operation(
        "get_step", f"GET {W}/step", "Read one step with its result, or a doubt with its late result.",
        "read", wire.OnStep, wire.StepView, get_step, needs=its_step, counted=False,
        errors="STEP_NOT_FOUND", example={"name": "list customers"},
    ),
    Operation(
        "begin_effect", f"POST {W}/effects/begin", "Record the intent to act. Act only if the answer is `granted`.",
        "write", wire.BeginEffect, wire.Intent, steps.begin_effect, needs=its_step, on_replay=steps.confirm_intent,
        counted=False, errors=f"{HOLDER_ERRORS} LIMIT_REACHED", example={"name": "charge ada"},
    ),
    Operation(
        "finish_effect", f"POST {W}/effects/finish", "Record that an effect happened, did not, or is unknown.",
        "write", wire.FinishEffect, wire.Recorded, steps.finish_effect, needs=its_step, opaque="result",
        token_compared=False, counted=False, example={"name": "charge ada", "result": {"charge": "ch_1"}},
        errors=f"{HOLDER_ERRORS} STEP_NOT_FOUND STEP_ALREADY_RECORDED EFFECT_NOT_SETTLED EFFECT_IN_DOUBT",
    ),
    Operation(
        "resolve_effect", f"POST {W}/effects/resolve", "Settle a doubt by hand, without holding the work.",
        "write", wire.ResolveEffect, WorkflowView, steps.resolve_effect, needs=its_step, opaque="result",
        errors="STEP_NOT_FOUND FORBIDDEN EFFECT_NOT_SETTLED INVALID_STATE_TRANSITION",
        example={"name": "charge ada", "outcome": "done"},
    ),
    Operation(
        "add_notes", f"POST {W}/notes", "Add decisions, dead ends, a plan or a next action. Earlier ones stay.",
        "write", wire.AddNotes, wire.Noted, notes.add_notes, needs=its_workflow,
        errors=f"{HOLDER_ERRORS} LIMIT_REACHED",
        example={"notes": [{"kind": "decision", "text": "Bill in euros", "reason": "The contracts are in euros"}]},
    ),
    Operation(
        "get_brief", f"GET {W}/brief", "Read the work as Markdown for a model or a person.",
        "read", wire.GetBrief, wire.Brief, handler=get_brief,
    ),
]
# fmt: on
