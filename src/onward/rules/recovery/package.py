"""The recovery package: all that a successor needs, in one read."""

from onward.rules.ledger import Ledger
from onward.rules.recovery.context import artifacts_of, context_of, evaluation_of, latest_checkpoint, notes_of
from onward.rules.recovery.lifecycle import REQUIREMENTS
from onward.rules.recovery.model import Workflow
from onward.rules.recovery.views import claim_view, doubt_views, workflow_view
from onward.wire.views import EventView, RecoveryPackage, ResumeInstructions


def recovery_package(ledger: Ledger, workflow: Workflow, steps: list[str], events: list[EventView]) -> RecoveryPackage:
    evaluation = evaluation_of(ledger, workflow)
    context, artifacts = context_of(ledger, workflow), artifacts_of(ledger, workflow)
    decisions = context.body.decisions if context else []
    checkpointed = context.body.completed_steps if context else []
    already = set(checkpointed)
    instructions = ResumeInstructions(
        next_action=context.body.next_action if context else None,
        must_preserve=[
            *(
                f"Decision: {each.decision}" + (f" (reason: {each.reason})" if each.reason else "")
                for each in decisions
            ),
            *(f"Artifact '{each.name}' at {each.uri or f'storage_key:{each.storage_key}'}" for each in artifacts),
        ],
        must_not_repeat=checkpointed + [step for step in steps if step not in already],
        completion_requirements=[f"{name}: {description}" for name, description in REQUIREMENTS.items()],
        claim_first=workflow.status == "recoverable",
        expected_parent_version=workflow.version,
    )
    return RecoveryPackage(
        workflow=workflow_view(ledger, workflow),
        latest_checkpoint=latest_checkpoint(ledger, workflow),
        context_evaluation=evaluation,
        artifacts=artifacts,
        active_claim=claim_view(workflow, workflow.lease) if workflow.lease else None,
        resume_instructions=instructions,
        checkpoint_history=list(range(1, workflow.version + 1)),
        recent_events=events,
        doubts=doubt_views(workflow, ledger.now),
        notes=[note.view for note in notes_of(ledger, workflow)],
    )
