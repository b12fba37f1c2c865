"""Steps and effects: results recorded under a name.

An effect records its intent before it acts. Until a result follows it is a doubt on the workflow, and only a
result, a check made after the settle time, a declaration that it is idempotent, or a person can clear that.
"""

from msgspec.json import decode
from msgspec.structs import replace

from onward.errors import Refusal
from onward.rules.keys import hash_secret
from onward.rules.ledger import Ledger
from onward.rules.recovery.authority import held
from onward.rules.recovery.context import latest_checkpoint, rescore
from onward.rules.recovery.deadlines import changing, find
from onward.rules.recovery.events import emit, emit_as_holder
from onward.rules.recovery.model import FINAL, Doubt, Fence, Step, Workflow
from onward.rules.recovery.transitions import lift_hold, note_progress, restart_heartbeat
from onward.rules.recovery.views import doubt_view, effect_key, workflow_view
from onward.wire.base import SECOND, stamp
from onward.wire.views import WorkflowView
from onward.wire.wording import how_to_resolve
from onward.wire.work import BeginEffect, FinishEffect, Intent, Recorded, RecordStep, ResolveEffect

MAX_DOUBTS = 1000


def record_step(ledger: Ledger, request: RecordStep) -> Recorded:
    if step := ledger.get(Step, request.workflow_id, request.name):
        if _is_resent(ledger, request, step):
            return Recorded(step.number)
        workflow = held(ledger, request.workflow_id, request.lease_token)
        raise _already_recorded(step) if step.state == "done" else _in_doubt(workflow, step.name)
    workflow = held(ledger, request.workflow_id, request.lease_token)
    note_progress(workflow, ledger.now)
    return Recorded(_add_step(ledger, workflow, request.name, bytes(request.result)).number)


def _add_step(ledger: Ledger, workflow: Workflow, name: str, result: bytes) -> Step:
    number = workflow.last_step = workflow.last_step + 1
    workflow.step_count += 1
    agent_id, generation = ledger.caller.agent_id, workflow.generation
    return ledger.put(Step(workflow.id, name, number, "step", "done", agent_id, generation, ledger.now, result))


def begin_effect(ledger: Ledger, request: BeginEffect) -> Intent:
    workflow, now = held(ledger, request.workflow_id, request.lease_token), ledger.now
    step, key = ledger.get(Step, workflow.id, request.name), effect_key(workflow.id, request.name)
    if (
        step is None
        and (checkpoint := latest_checkpoint(ledger, workflow))
        and request.name in checkpoint.completed_steps
    ):
        step = _add_step(ledger, workflow, request.name, b"null")  # so that its result can be read like any other
    if step and step.state == "done":
        return Intent("done", key)
    earlier = _doubt(workflow, request.name)
    if earlier and not request.idempotent:
        return Intent("in_doubt", key, doubt=doubt_view(workflow, earlier, now))
    if len(workflow.doubts) >= MAX_DOUBTS and not earlier:
        raise Refusal("LIMIT_REACHED", f"{MAX_DOUBTS} effects have no result yet. Finish some first.", limit=MAX_DOUBTS)
    agent_id, settle = ledger.caller.agent_id, int(request.settle_seconds * SECOND)
    doubt = Doubt(request.name, agent_id, workflow.generation, now, settle, alive_at=now, repeats=bool(earlier))
    _intend(ledger, workflow, doubt)
    restart_heartbeat(workflow, now)
    if earlier:
        emit_as_holder(ledger, workflow, "effect_repeated", {"effect": request.name})
    return Intent("granted", key, repeats=doubt.repeats)


def confirm_intent(ledger: Ledger, request: BeginEffect, earlier_reply: bytes) -> None:
    """An intent is permission to act, so even its replay is given only to the holder, and only while it stands."""
    workflow = held(ledger, request.workflow_id, request.lease_token)
    if decode(earlier_reply, type=Intent).state == "granted":
        step, doubt = ledger.get(Step, workflow.id, request.name), _doubt(workflow, request.name)
        if step is None:
            raise _no_doubt(request.name)
        if doubt is None or not doubt.running:
            raise _in_doubt(workflow, request.name) if doubt else _already_recorded(step)


def finish_effect(ledger: Ledger, request: FinishEffect) -> Recorded:
    step = ledger.get(Step, request.workflow_id, request.name)
    if step and request.outcome == "done":
        if _is_resent(ledger, request, step):
            return Recorded(step.number)
        _keep_late_result(ledger, request, step)
    workflow = held(ledger, request.workflow_id, request.lease_token)
    doubt = _doubt(workflow, request.name)
    if step is None or doubt is None:
        raise _already_recorded(step) if step else _no_doubt(request.name)
    if request.outcome == "unknown":
        _set_doubt(workflow, doubt.name, replace(doubt, running=False, alive_at=ledger.now, error=request.error))
        emit_as_holder(ledger, workflow, "effect_in_doubt", {"effect": doubt.name, "error": request.error})
        return Recorded(step.number)
    if request.outcome == "not_done" and (doubt.repeats or not doubt.running):
        _require_settled(ledger, workflow, doubt)
    _close(ledger, workflow, step, bytes(request.result) if request.outcome == "done" else None)
    if request.outcome == "done":
        note_progress(workflow, ledger.now)
    if not doubt.running:
        _emit_resolved(ledger, workflow, doubt, request.outcome, by="check")
    return Recorded(step.number)


def resolve_effect(ledger: Ledger, request: ResolveEffect) -> WorkflowView:
    """A person, having looked at the outside system, says what happened."""
    workflow, caller = find(ledger, request.workflow_id), ledger.caller
    if workflow.hold and workflow.hold.reason == "review" and caller.is_admin and request.outcome == "done":
        workflow = _with_forgotten_intent(ledger, workflow, request.name)
    doubt = _doubt(workflow, request.name)
    if doubt is None:
        raise _no_doubt(request.name)
    if request.started_at not in (None, stamp(doubt.started_at)):
        raise _in_doubt(workflow, doubt.name, "It was tried again after you looked")
    latest_holder = workflow.claim and workflow.claim.agent_id
    if not (caller.is_admin or caller.agent_id in (workflow.creator, latest_holder, doubt.agent_id)):
        message = "Only the work's creator or latest holder, the effect's agent or an admin may resolve it."
        raise Refusal("FORBIDDEN", message)
    if workflow.status in FINAL:
        message = f"Nothing changed: this work is {workflow.status}, and takes no more writes."
        raise Refusal("INVALID_STATE_TRANSITION", message, current_status=workflow.status)
    if doubt.running:
        raise Refusal("EFFECT_NOT_SETTLED", f"{doubt.agent_id!r} is running this effect now. Wait for it to end.")
    workflow, step = changing(ledger, workflow), ledger.require(Step, workflow.id, doubt.name)
    _close(
        ledger, workflow, step, (bytes(request.result) or step.result or b"null") if request.outcome == "done" else None
    )
    _emit_resolved(ledger, workflow, doubt, request.outcome, by="person")
    if not workflow.doubts and workflow.hold and workflow.hold.reason == "in_doubt":
        lift_hold(ledger, workflow)
    rescore(ledger, workflow)
    return workflow_view(ledger, workflow)


def _with_forgotten_intent(ledger: Ledger, workflow: Workflow, name: str) -> Workflow:
    """A restored backup knows nothing of later effects, so whoever reviews the work may name one."""
    if ledger.get(Step, workflow.id, name) is None:
        workflow = changing(ledger, workflow)
        _intend(
            ledger, workflow, Doubt(name, ledger.caller.agent_id, workflow.generation, ledger.now, 0, 0, running=False)
        )
    return workflow


def _intend(ledger: Ledger, workflow: Workflow, doubt: Doubt) -> None:
    _set_doubt(workflow, doubt.name, doubt)
    number = workflow.last_step = workflow.last_step + 1
    ledger.put(
        Step(workflow.id, doubt.name, number, "effect", "in_doubt", doubt.agent_id, doubt.generation, ledger.now, None)
    )


def _doubt(workflow: Workflow, name: str) -> Doubt | None:
    return next((doubt for doubt in workflow.doubts if doubt.name == name), None)


def _set_doubt(workflow: Workflow, name: str, doubt: Doubt | None) -> None:
    others = tuple(other for other in workflow.doubts if other.name != name)
    workflow.doubts = (*others, doubt) if doubt else others


def _close(ledger: Ledger, workflow: Workflow, step: Step, result: bytes | None) -> None:
    """End a doubt: with its result, or with none, as if the effect had never begun."""
    _set_doubt(workflow, step.name, None)
    if result is None:
        ledger.remove(step)
    else:
        workflow.step_count += 1
        agent_id, generation = ledger.caller.agent_id, workflow.generation
        ledger.put(
            replace(step, state="done", result=result, agent_id=agent_id, generation=generation, recorded_at=ledger.now)
        )


def _require_settled(ledger: Ledger, workflow: Workflow, doubt: Doubt) -> None:
    left = doubt.alive_at + doubt.settle_micros - ledger.now
    if left > 0:
        raise Refusal(
            "EFFECT_NOT_SETTLED",
            "It is too early to say that this effect did not happen: it may be under way. Wait, then check again.",
            retry_after=-(-left // SECOND),
            name=doubt.name,
        )
    if doubt.has_late_result:
        raise _in_doubt(
            workflow, doubt.name, "The check says that it did not happen, but its holder later sent a result"
        )


def _sender_generation(ledger: Ledger, workflow: Workflow, token: str | None) -> int | None:
    if not token:
        return 0
    fence = ledger.get(Fence, workflow.id, hash_secret(token))
    return fence.generation if fence and fence.agent_id == ledger.caller.agent_id else None


def _is_resent(ledger: Ledger, request: RecordStep, step: Step) -> bool:
    """The same holder sends the same result again, so its reply was lost. That holds even if it was replaced since."""
    workflow = find(ledger, request.workflow_id)
    same = step.state == "done" and step.agent_id == ledger.caller.agent_id and step.result == bytes(request.result)
    return same and step.generation == _sender_generation(ledger, workflow, request.lease_token)


def _keep_late_result(ledger: Ledger, request: FinishEffect, step: Step) -> None:
    """A replaced holder's result is no progress, but whoever settles the doubt should see it."""
    workflow = find(ledger, request.workflow_id)
    doubt = _doubt(workflow, step.name)
    if doubt is None or doubt.has_late_result or workflow.status in FINAL or doubt.agent_id != ledger.caller.agent_id:
        return
    replaced = doubt.generation < workflow.generation or workflow.agent is None
    if replaced and doubt.generation == _sender_generation(ledger, workflow, request.lease_token):
        workflow = changing(ledger, workflow)
        _set_doubt(workflow, doubt.name, replace(doubt, has_late_result=True))
        ledger.put(replace(step, result=bytes(request.result)))
        emit(
            ledger,
            workflow,
            "late_result_received",
            {"effect": doubt.name},
            actor=doubt.agent_id,
            generation=doubt.generation,
        )
        ledger.keep()


def _emit_resolved(ledger: Ledger, workflow: Workflow, doubt: Doubt, outcome: str, by: str) -> None:
    emit_as_holder(ledger, workflow, "effect_resolved", {"effect": doubt.name, "outcome": outcome, "by": by})


def _already_recorded(step: Step) -> Refusal:
    message = f"Nothing was saved: {step.name!r} has a result already. Read that result, or use another name."
    return Refusal("STEP_ALREADY_RECORDED", message, name=step.name)


def _no_doubt(name: str) -> Refusal:
    return Refusal("STEP_NOT_FOUND", f"No effect named {name!r} is in doubt. List the work's doubts.", name=name)


def _in_doubt(workflow: Workflow, name: str, why: str = "It began, and no result was recorded") -> Refusal:
    message = f"{name!r} is in doubt. {why}. Find out what happened, then {how_to_resolve(workflow.id, name)}"
    return Refusal("EFFECT_IN_DOUBT", message, name=name)
