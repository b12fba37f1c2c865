"""Named work: opening it, taking it from the queue, keeping it, pausing it and completing it."""

import re

from msgspec.structs import replace

from onward.errors import Refusal
from onward.rules.ledger import Ledger
from onward.rules.recovery.authority import held
from onward.rules.recovery.checkpoints import append_checkpoint
from onward.rules.recovery.claims import begin, extend, grant, leased, require_no_hold, require_unclaimed
from onward.rules.recovery.context import context_of, latest_checkpoint, want_context
from onward.rules.recovery.deadlines import changing, find, settled
from onward.rules.recovery.lifecycle import finish, new_workflow
from onward.rules.recovery.model import WRITABLE, Hold, Name, Workflow
from onward.rules.recovery.transitions import end_claim, lift_hold, make_recoverable, restart_heartbeat
from onward.rules.recovery.views import doubt_views, workflow_view
from onward.rules.scopes import can_see, scopes_meant
from onward.wire.base import SECOND, UUID_PATTERN, given, micros_of, stamp
from onward.wire.recovery import CheckpointDraft, OnWorkflow
from onward.wire.views import WorkflowView
from onward.wire.work import (
    CompleteWork,
    HeldWork,
    OpenWork,
    PauseWork,
    Renewed,
    RenewWork,
    SubmitWork,
    TakenWork,
    TakeWork,
)


class NothingTaken(Refusal):
    """Every candidate went to someone else. It is raised so that no idempotency record keeps the empty answer."""

    def __init__(self) -> None:
        super().__init__("WORKFLOW_NOT_RECOVERABLE", "Other agents took the waiting work first. Look again.")


def submit_work(ledger: Ledger, request: SubmitWork) -> WorkflowView:
    """Queue new work. A name that exists is left as it is, so submitting twice is safe."""
    workflow = named(ledger, request.name, request.scope_id)
    if workflow is None:
        workflow = _new_work(ledger, request)
        make_recoverable(ledger, workflow, {"trigger": "submitted"}, planned=True, actor=workflow.creator)
    return workflow_view(ledger, workflow)


def open_work(ledger: Ledger, request: OpenWork) -> HeldWork:
    seconds = given(request.lease_seconds)
    workflow = named(ledger, request.name, request.scope_id)
    if workflow is None:
        return hold_work(ledger, _new_work(ledger, request), seconds)
    if workflow.status == "completed":
        return _held_work(ledger, workflow, None, seconds)
    if workflow.status in ("cancelled", "dead_letter"):
        remedy = f"Mend the cause, then run: onward reopen {workflow.id}"
        remedy = "Use a new name to start it again." if workflow.status == "cancelled" else remedy
        message = f"{request.name!r} is {workflow.status}. {remedy}"
        raise Refusal("WORKFLOW_NOT_RECOVERABLE", message, current_status=workflow.status, workflow_id=workflow.id)
    workflow = changing(ledger, workflow)
    if workflow.status in WRITABLE:
        _take_over(ledger, workflow, request)
    overridden = ("in_doubt", "backing_off", "paused") if request.take_over else ("in_doubt", "backing_off")
    if workflow.hold and workflow.hold.reason not in overridden:
        require_no_hold(ledger, workflow)
    if request.progress_timeout_seconds:
        workflow.progress_timeout = int(request.progress_timeout_seconds * SECOND)
    return hold_work(ledger, workflow, seconds)


def _take_over(ledger: Ledger, workflow: Workflow, request: OpenWork) -> None:
    if not request.take_over:
        require_unclaimed(ledger, workflow)
        if workflow.lease is None:  # unnamed work, opened by its id, whose creator holds it without a lease
            message = f"{workflow.agent!r} holds this work. Wait, or take other work."
            raise Refusal("CLAIM_ALREADY_HELD", message, retry_after=1, held_by_agent_id=workflow.agent)
    caller = ledger.caller
    if not (caller.is_admin or caller.agent_id in (workflow.creator, workflow.agent)):
        message = f"{workflow.agent!r} holds this work. Only that agent, the creator or an admin may take it over."
        raise Refusal("FORBIDDEN", message, current_agent_id=workflow.agent)
    end_claim(ledger, workflow, "released", "taken_over")
    workflow.heartbeat_at = ledger.now  # as far as anyone knows, the holder is alive and acting
    make_recoverable(ledger, workflow, {"trigger": "taken_over"}, planned=True, actor=caller.agent_id)


def take_work(ledger: Ledger, request: TakeWork, candidates: list[str]) -> TakenWork:
    """Claim and resume the first candidate that still waits, passing over those that another server has locked."""
    for workflow_id in candidates:
        if (Workflow, (workflow_id,)) not in ledger.batch.contended:
            workflow = ledger.get(Workflow, workflow_id)
            if workflow and (workflow := settled(ledger, workflow)).takeable:
                return TakenWork(hold_work(ledger, changing(ledger, workflow), given(request.lease_seconds)))
    raise NothingTaken


def hold_work(ledger: Ledger, workflow: Workflow, lease_seconds: int) -> HeldWork:
    _, token = grant(ledger, workflow, lease_seconds, acknowledged=bool(workflow.blockers))
    begin(ledger, workflow)
    assert workflow.claim is not None
    workflow.claim = replace(workflow.claim, covers_silence=True)
    return _held_work(ledger, workflow, token, lease_seconds)


def renew_work(ledger: Ledger, request: RenewWork) -> Renewed:
    """Restart both clocks, and write no event."""
    workflow, lease = leased(ledger, request)
    if not request.check_only:
        lease = extend(ledger, workflow, lease, given(request.lease_seconds), request.link_epoch)
    restart_heartbeat(workflow, ledger.now)
    return Renewed(stamp(lease.expires_at))


def pause_work(ledger: Ledger, request: PauseWork) -> WorkflowView:
    workflow = held(ledger, request.workflow_id, request.lease_token)
    until = None
    if request.until is not None:
        until = max(ledger.now, micros_of(request.until))
    elif request.seconds is not None:
        until = ledger.now + int(request.seconds * SECOND)
    hold: Hold | None = Hold(request.reason, until, note=request.note)
    if request.reason == "in_doubt" and not workflow.doubts:
        hold = None  # someone has resolved it meanwhile
    end_claim(ledger, workflow, "released", request.reason)
    metadata = {"trigger": request.reason}
    make_recoverable(ledger, workflow, metadata, planned=True, hold=hold, actor=ledger.caller.agent_id)
    return workflow_view(ledger, workflow)


def wake_work(ledger: Ledger, request: OnWorkflow) -> WorkflowView:
    workflow, caller = find(ledger, request.workflow_id), ledger.caller
    if workflow.status != "recoverable":
        message = f"Nothing changed: this work is {workflow.status}, not on hold."
        raise Refusal("INVALID_STATE_TRANSITION", message, current_status=workflow.status)
    if hold := workflow.hold:
        last_holder = workflow.claim and workflow.claim.agent_id
        if hold.reason == "review" and not caller.is_admin:
            raise Refusal("ADMIN_REQUIRED", "This work was restored from a backup. Only an admin may wake it.")
        if hold.reason == "reserved" and not (caller.is_admin or caller.agent_id in (workflow.creator, last_holder)):
            raise Refusal("FORBIDDEN", "This work is handed off. Only its sender, its creator or an admin may wake it.")
        workflow = changing(ledger, workflow)
        lift_hold(ledger, workflow)
    return workflow_view(ledger, workflow)


def complete_work(ledger: Ledger, request: CompleteWork, latest_steps: list[str]) -> WorkflowView:
    """Write the final checkpoint and complete. A checkpoint names 500 steps at most; the step list has them all."""
    workflow = held(ledger, request.workflow_id, request.lease_token)
    want_context(ledger, [workflow])
    context = context_of(ledger, workflow)
    body = context.body if context else CheckpointDraft(objective=workflow_view(ledger, workflow).objective)
    final = replace(
        body,
        completed_steps=list(dict.fromkeys(body.completed_steps + latest_steps))[-500:],
        remaining_steps=[],
        decisions=body.decisions[-200:],
        next_action="Nothing: the work is complete.",
        context_summary=request.summary or body.context_summary or f"Completed with {workflow.step_count} steps.",
    )
    append_checkpoint(ledger, workflow, final)
    return finish(ledger, workflow, request.summary, request.checks)


def named(ledger: Ledger, name: str, scope_id: str | None) -> Workflow | None:
    """The work of that name in the scope. A workflow's id names it too, so unnamed work can be opened."""
    entry = next(filter(None, (ledger.get(Name, name, each) for each in scopes_meant(ledger, scope_id))), None)
    if entry is None:
        return _with_id(ledger, name) if re.fullmatch(UUID_PATTERN, name) else None
    if ledger.get(Workflow, entry.workflow_id) is None:
        raise pruned(name)
    return find(ledger, entry.workflow_id)


def _with_id(ledger: Ledger, workflow_id: str) -> Workflow | None:
    if workflow := ledger.get(Workflow, workflow_id):
        return settled(ledger, workflow) if can_see(ledger, workflow.scope_id) else None
    if any(
        each.workflow_id == workflow_id and can_see(ledger, each.scope_id) for each in ledger.under(Name, workflow_id)
    ):
        raise pruned(workflow_id)
    return None


def pruned(name: str) -> Refusal:
    return Refusal("WORKFLOW_PRUNED", f"{name!r} ended and was pruned, so it cannot run again. Use a new name.")


def _new_work(ledger: Ledger, request: SubmitWork) -> Workflow:
    title = request.title or request.name
    workflow = new_workflow(ledger, request, title, request.objective or title)
    workflow.name = request.name
    if request.progress_timeout_seconds:
        workflow.progress_timeout = int(request.progress_timeout_seconds * SECOND)
    ledger.put(Name(request.name, workflow.scope_id, workflow.id))
    return workflow


def _held_work(ledger: Ledger, workflow: Workflow, token: str | None, lease_seconds: int) -> HeldWork:
    checkpoint = latest_checkpoint(ledger, workflow)
    checkpointed = checkpoint.completed_steps if checkpoint else []
    return HeldWork(
        workflow_view(ledger, workflow), token, lease_seconds, checkpointed, doubt_views(workflow, ledger.now)
    )
