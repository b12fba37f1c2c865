"""The context score: could a stranger carry on from what is recorded?"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from onward.settings import Settings
from onward.wire.recovery import CheckpointDraft, Status
from onward.wire.views import ArtifactView, Evaluation, Issue

MIN_REASON_LENGTH = 12


class Check(NamedTuple):
    blocking: bool
    weight: int
    message: str
    repair: str


CHECKS = {
    "NO_CHECKPOINT": Check(True, 100, "There is no checkpoint.", "Write a checkpoint."),
    "UNSUPPORTED_SCHEMA_VERSION": Check(True, 30, "The schema version is unknown.", "Use a supported schema version."),
    "MISSING_OBJECTIVE": Check(True, 25, "The objective is blank.", "State what the work is for."),
    "MISSING_NEXT_ACTION": Check(True, 20, "There is no next action.", "Name the very next thing to do."),
    "NO_REMAINING_STEPS_BUT_INCOMPLETE": Check(
        True, 15, "No steps remain, yet the work is not complete.", "List what remains, or complete the work."
    ),
    "COMPLETE_WITH_REMAINING_STEPS": Check(
        True, 20, "The work is complete, yet steps remain.", "Empty the remaining steps."
    ),
    "CONTRADICTORY_STEPS": Check(
        True, 15, "A step is both completed and remaining.", "Keep each step in one list only."
    ),
    "MISSING_CONTEXT_SUMMARY": Check(False, 8, "There is no summary.", "Summarise what a stranger needs to know."),
    "NO_DECISIONS_RECORDED": Check(
        False, 4, "Steps are completed, but no decision is recorded.", "Record the choices made so far."
    ),
    "DECISION_WITHOUT_REASON": Check(False, 6, "A decision has no real reason.", "Say why each decision was made."),
    "MISSING_PARENT_VERSION": Check(False, 5, "The checkpoint names no parent.", "Write a new checkpoint."),
    "CHECKPOINT_VERSION_GAP": Check(False, 10, "The parent is not the version before.", "Write a new checkpoint."),
    "ARTIFACT_MISSING_LOCATION": Check(True, 15, "An artifact has no location.", "Give it a URI or a storage key."),
    "ARTIFACT_VERIFICATION_FAILED": Check(
        True, 20, "An artifact failed verification.", "Verify it again, or register a replacement."
    ),
    "ARTIFACT_MISSING_CHECKSUM": Check(False, 8, "An artifact has no digest.", "Register it with its SHA-256."),
    "ARTIFACT_UNVERIFIED": Check(False, 5, "An artifact's digest is unchecked.", "Verify the artifact."),
    "EFFECT_IN_DOUBT": Check(
        True, 20, "An effect may or may not have happened.", "Find out from the outside system, and record it."
    ),
}


class Context(NamedTuple):
    """What a successor would read: the latest checkpoint, joined with any steps and notes."""

    body: CheckpointDraft
    version: int | None
    parent_version: int | None
    has_steps: bool = False


def evaluate(
    context: Context | None, status: Status, artifacts: list[ArtifactView], doubts: list[str], settings: Settings
) -> Evaluation:
    if context is None:
        issues = [_issue("NO_CHECKPOINT", None)]
    else:
        issues = [*_checkpoint_issues(context, status, settings), *_artifact_issues(artifacts)]
    if doubts:
        issues.append(_issue("EFFECT_IN_DOUBT", "doubts", effects=doubts))
    blocking = [issue for issue in issues if issue.severity == "blocking"]
    warnings = [issue for issue in issues if issue.severity == "warning"]
    score = max(0, 100 - sum(issue.weight for issue in issues))
    return Evaluation(
        resumable=not blocking and score >= settings.min_score_for_resume,
        score=score,
        blocking_issues=blocking,
        warnings=warnings,
        recommended_repairs=[CHECKS[issue.code].repair for issue in blocking + warnings],
        evaluated_checkpoint_version=context.version if context else None,
        min_score_for_resume=settings.min_score_for_resume,
    )


def _issue(code: str, field: str | None, *, softened: bool = False, **details: Any) -> Issue:
    check = CHECKS[code]
    return Issue(
        code, "blocking" if check.blocking and not softened else "warning", check.message, check.weight, field, details
    )


def _checkpoint_issues(context: Context, status: Status, settings: Settings) -> Iterator[Issue]:
    body, version, parent, _ = context
    some_done = context.has_steps or bool(body.completed_steps)
    supported = settings.checkpoint_schema_versions
    if body.schema_version not in supported:
        yield _issue("UNSUPPORTED_SCHEMA_VERSION", "schema_version", found=body.schema_version, supported=supported)
    if is_blank(body.objective):
        yield _issue("MISSING_OBJECTIVE", "objective")
    if is_blank(body.next_action):
        yield _issue("MISSING_NEXT_ACTION", "next_action")
    if not body.remaining_steps and status not in ("completed", "cancelled"):
        yield _issue("NO_REMAINING_STEPS_BUT_INCOMPLETE", "remaining_steps", softened=some_done)
    if body.remaining_steps and status == "completed":
        yield _issue("COMPLETE_WITH_REMAINING_STEPS", "remaining_steps", remaining_count=len(body.remaining_steps))
    if overlapping := _normalised(body.completed_steps) & _normalised(body.remaining_steps):
        yield _issue("CONTRADICTORY_STEPS", "remaining_steps", overlapping=sorted(overlapping))
    if is_blank(body.context_summary):
        yield _issue("MISSING_CONTEXT_SUMMARY", "context_summary")
    if some_done and not body.decisions:
        yield _issue("NO_DECISIONS_RECORDED", "decisions")
    for index, decision in enumerate(body.decisions):
        if len((decision.reason or "").strip()) < MIN_REASON_LENGTH:
            yield _issue("DECISION_WITHOUT_REASON", f"decisions[{index}]", min_reason_length=MIN_REASON_LENGTH)
            break
    if version and version > 1 and parent is None:
        yield _issue("MISSING_PARENT_VERSION", "parent_version")
    if version and parent is not None and parent != version - 1:
        yield _issue("CHECKPOINT_VERSION_GAP", "parent_version", version=version, parent_version=parent)


def _artifact_issues(artifacts: list[ArtifactView]) -> list[Issue]:
    first: dict[str, Issue] = {}
    for artifact in artifacts:
        found, field = [], f"artifacts.{artifact.name}"
        if not (artifact.uri or artifact.storage_key):
            found.append(_issue("ARTIFACT_MISSING_LOCATION", field))
        if artifact.verification_status == "failed":
            found.append(_issue("ARTIFACT_VERIFICATION_FAILED", field, error=artifact.verification_error))
        if not artifact.sha256:
            found.append(_issue("ARTIFACT_MISSING_CHECKSUM", field))
        elif artifact.verification_status == "unverified":
            found.append(_issue("ARTIFACT_UNVERIFIED", field))
        for issue in found:
            first.setdefault(issue.code, issue)
    return list(first.values())


def is_blank(text: str | None) -> bool:
    return not text or text.isspace()


def _normalised(steps: list[str]) -> set[str]:
    return {" ".join(step.lower().split()) for step in steps}
