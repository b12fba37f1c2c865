"""One account of a workflow for its successor, whether it was recorded as checkpoints, as steps and notes, or both."""

from collections.abc import Iterable

from onward.rules.ledger import Ledger, Measure, Slot
from onward.rules.recovery.model import FINAL, Artifact, Checkpoint, Description, Note, Workflow
from onward.rules.recovery.score import Context, evaluate, is_blank
from onward.wire.recovery import CheckpointDraft, Decision
from onward.wire.views import ArtifactView, CheckpointView, Evaluation

CARRY_ON = "Carry on towards the objective, skipping the recorded steps."


def want_context(ledger: Ledger, workflows: Iterable[Workflow]) -> None:
    slots: list[Slot] = []
    prefixes: list[Slot] = []
    for workflow in workflows:
        slots.append((Description, (workflow.id,)))
        if workflow.version:
            slots.append((Checkpoint, (workflow.id, workflow.version)))
        if workflow.last_artifact:
            prefixes.append((Artifact, (workflow.id,)))
        if workflow.note_count:
            prefixes.append((Note, (workflow.id,)))
    ledger.want(slots, prefixes)


def latest_checkpoint(ledger: Ledger, workflow: Workflow) -> CheckpointView | None:
    return ledger.require(Checkpoint, workflow.id, workflow.version).view if workflow.version else None


def artifacts_of(ledger: Ledger, workflow: Workflow) -> list[ArtifactView]:
    artifacts = ledger.under(Artifact, workflow.id) if workflow.last_artifact else []
    return [artifact.view for artifact in sorted(artifacts, key=lambda artifact: artifact.number)]


def notes_of(ledger: Ledger, workflow: Workflow) -> list[Note]:
    return sorted(ledger.under(Note, workflow.id), key=lambda note: note.number) if workflow.note_count else []


def context_of(ledger: Ledger, workflow: Workflow) -> Context | None:
    checkpoint = latest_checkpoint(ledger, workflow)
    version, parent = (checkpoint.version, checkpoint.parent_version) if checkpoint else (None, None)
    if not (workflow.name or workflow.last_step or workflow.note_count):
        return Context(checkpoint, version, parent) if checkpoint else None

    base = checkpoint or CheckpointDraft(objective=ledger.require(Description, workflow.id).objective)
    next_action, remaining, summary = base.next_action, base.remaining_steps, base.context_summary
    decisions, completed = list(base.decisions), set(base.completed_steps)
    known = {(decision.decision, decision.reason) for decision in decisions}
    for note in notes_of(ledger, workflow):
        said = note.view
        if said.kind == "decision" and (said.text, said.reason) not in known:
            decisions.append(Decision(said.text, said.reason, said.created_at))
        elif note.after_version < workflow.version:
            continue  # a later checkpoint has had its say
        elif said.kind == "next_action":
            next_action = said.text
        elif said.kind == "plan":
            remaining = [step for step in said.steps if step not in completed]
        elif said.kind == "remark":
            summary = said.text
    # A program needs no next action written down: it runs again and skips what is recorded.
    if is_blank(next_action):
        next_action = "Nothing: the work has ended." if workflow.status in FINAL else CARRY_ON
    if not (checkpoint or remaining or workflow.status in FINAL):
        remaining = [base.objective]
    body = CheckpointDraft(
        objective=base.objective,
        completed_steps=base.completed_steps,
        remaining_steps=remaining,
        decisions=decisions,
        next_action=next_action,
        context_summary=summary,
        variables=base.variables,
        schema_version=base.schema_version,
    )
    return Context(body, version, parent, has_steps=workflow.step_count > 0)


def evaluation_of(ledger: Ledger, workflow: Workflow, draft: CheckpointDraft | None = None) -> Evaluation:
    want_context(ledger, [workflow])
    if draft is None:
        context = context_of(ledger, workflow)
    else:
        context = Context(draft, workflow.version + 1, workflow.version or None, workflow.step_count > 0)
    doubts = [doubt.name for doubt in workflow.doubts if not doubt.running]
    return evaluate(context, workflow.status, artifacts_of(ledger, workflow), doubts, ledger.settings)


def rescore(ledger: Ledger, workflow: Workflow) -> None:
    """Keep the score on waiting work, so that the queue can filter on it before paging."""
    if workflow.status == "recoverable":
        evaluation = evaluation_of(ledger, workflow)
        workflow.score = evaluation.score
        workflow.blockers = tuple(issue.code for issue in evaluation.blocking_issues)
        ledger.announce(Measure("score", evaluation.score))
