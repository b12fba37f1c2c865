"""Checkpoints: numbered, checksummed and never changed."""

import json
from hashlib import sha256

from msgspec.structs import asdict

from onward.errors import Refusal
from onward.rules.ledger import Ledger, Measure
from onward.rules.recovery.authority import authorize, require_writable
from onward.rules.recovery.context import evaluation_of
from onward.rules.recovery.deadlines import changing, find
from onward.rules.recovery.events import emit, emit_as_holder
from onward.rules.recovery.model import Checkpoint, Workflow
from onward.rules.recovery.transitions import note_progress
from onward.wire.base import stamp
from onward.wire.recovery import CheckpointDraft, CreateCheckpoint, Evaluate, OnCheckpoint
from onward.wire.views import CheckpointDiff, CheckpointView, Diff, Evaluation

CONTENT_FIELDS = CheckpointDraft.__struct_fields__

# The standard library, not msgspec: the checksum is defined over Python's spelling of floats (1e+22).
_canonical = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, sort_keys=True, separators=(",", ":"), default=asdict
).encode


def checksum(body: CheckpointDraft, version: int) -> str:
    content = {name: getattr(body, name) for name in CONTENT_FIELDS}
    content["version"] = version
    return sha256(_canonical(content).encode()).hexdigest()


def create_checkpoint(ledger: Ledger, request: CreateCheckpoint) -> CheckpointView:
    workflow = find(ledger, request.workflow_id)
    authorize(ledger, workflow, request.lease_token)
    require_known_schema(ledger, request)
    require_writable(workflow)
    if request.parent_version != workflow.version:
        metadata = {"submitted_parent_version": request.parent_version, "reason": "stale_version"}
        actor = ledger.caller.agent_id
        emit(ledger, ledger.edit(workflow), "stale_update_rejected", metadata, actor=actor, version=workflow.version)
        ledger.keep()
        hint = f"Read checkpoint {workflow.version}, merge your progress, and send it with that `parent_version`."
        raise Refusal(
            "STALE_CHECKPOINT_VERSION",
            f"Nothing was saved: the current checkpoint is {workflow.version}, not {request.parent_version}. {hint}",
            current_checkpoint_version=workflow.version,
            your_parent_version=request.parent_version,
            hint=hint,
        )
    return append_checkpoint(ledger, changing(ledger, workflow), request)


def created_by(ledger: Ledger, request: CreateCheckpoint) -> CheckpointView:
    return get_checkpoint(ledger, OnCheckpoint(workflow_id=request.workflow_id, version=request.parent_version + 1))


def require_known_schema(ledger: Ledger, body: CheckpointDraft) -> None:
    supported = ledger.settings.checkpoint_schema_versions
    if body.schema_version not in supported:
        raise Refusal(
            "UNSUPPORTED_SCHEMA_VERSION",
            f"Nothing was saved: that `schema_version` is unknown. Use {' or '.join(supported)}.",
            found=body.schema_version,
            supported=supported,
        )


def append_checkpoint(ledger: Ledger, workflow: Workflow, body: CheckpointDraft) -> CheckpointView:
    checkpoint = CheckpointView(
        id=ledger.new_id(),
        workflow_id=workflow.id,
        version=workflow.version + 1,
        parent_version=workflow.version or None,
        producing_agent_id=ledger.caller.agent_id,
        lease_generation=workflow.generation,
        content_checksum=checksum(body, workflow.version + 1),
        created_at=stamp(ledger.now),
        **{name: getattr(body, name) for name in CONTENT_FIELDS},
    )
    ledger.put(Checkpoint(checkpoint))
    workflow.version, workflow.checkpoint_id = checkpoint.version, checkpoint.id
    note_progress(workflow, ledger.now)
    metadata = {
        "completed_steps": len(body.completed_steps),
        "remaining_steps": len(body.remaining_steps),
        "content_checksum": checkpoint.content_checksum,
    }
    emit_as_holder(ledger, workflow, "checkpoint_created", metadata)
    return checkpoint


def get_checkpoint(ledger: Ledger, request: OnCheckpoint) -> CheckpointView:
    workflow = find(ledger, request.workflow_id)
    if not 1 <= request.version <= workflow.version:
        raise Refusal(
            "CHECKPOINT_NOT_FOUND",
            f"There is no such checkpoint: this workflow has {workflow.version}, numbered from 1.",
            workflow_id=workflow.id,
            version=request.version,
        )
    return ledger.require(Checkpoint, workflow.id, request.version).view


def diff_checkpoint(ledger: Ledger, request: OnCheckpoint) -> CheckpointDiff:
    new = get_checkpoint(ledger, request)
    if new.parent_version is None:
        diff = Diff(new.completed_steps, [], new.decisions, True, True)
    else:
        old = ledger.require(Checkpoint, new.workflow_id, new.parent_version).view
        already = set(old.completed_steps)
        diff = Diff(
            steps_completed_since_parent=[step for step in new.completed_steps if step not in already],
            steps_removed_from_remaining=sorted(set(old.remaining_steps) - set(new.remaining_steps)),
            decisions_added=[decision for decision in new.decisions if decision not in old.decisions],
            next_action_changed=new.next_action != old.next_action,
            objective_changed=new.objective != old.objective,
        )
    return CheckpointDiff(new.workflow_id, new.version, new.parent_version, diff)


def evaluate_context(ledger: Ledger, request: Evaluate) -> Evaluation:
    evaluation = evaluation_of(ledger, find(ledger, request.workflow_id), request.checkpoint)
    ledger.announce(Measure("score", evaluation.score))
    return evaluation
