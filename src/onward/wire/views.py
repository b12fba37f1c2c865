"""What the recovery API answers with."""

from typing import Literal

from msgspec import Struct

from onward.wire.base import Id, Object, Time
from onward.wire.recovery import (
    AttentionReason,
    CheckpointBody,
    ClaimStatus,
    Decision,
    FailurePolicy,
    HoldReason,
    Priority,
    Status,
    Verification,
)

NoteKind = Literal["decision", "dead_end", "plan", "next_action", "remark"]


class HoldView(Struct):
    reason: HoldReason
    until: Time | None
    agent_ids: tuple[str, ...]
    note: str | None


class Attention(Struct):
    reason: AttentionReason
    message: str
    command: str


class WorkflowView(Struct):
    id: Id
    title: str
    objective: str
    status: Status
    priority: Priority
    failure_policy: FailurePolicy
    creator_agent_id: str
    current_agent_id: str | None
    heartbeat_timeout_seconds: int
    last_heartbeat_at: Time
    heartbeat_age_seconds: float
    checkpoint_count: int
    current_checkpoint_version: int
    latest_checkpoint_id: Id | None
    lease_generation: int
    recovery_count: int
    max_recoveries: int
    tags: tuple[str, ...]
    metadata: Object
    created_at: Time
    updated_at: Time
    failed_at: Time | None
    recovered_at: Time | None
    completed_at: Time | None
    name: str | None
    scope_id: str
    step_count: int
    recoveries_spent: int
    hold: HoldView | None
    attention: Attention | None


class CheckpointView(CheckpointBody, kw_only=True):
    id: Id
    workflow_id: Id
    version: int
    parent_version: int | None
    producing_agent_id: str
    lease_generation: int
    content_checksum: str
    created_at: Time


class Diff(Struct):
    steps_completed_since_parent: list[str]
    steps_removed_from_remaining: list[str]
    decisions_added: list[Decision]
    next_action_changed: bool
    objective_changed: bool


class CheckpointDiff(Struct):
    workflow_id: Id
    version: int
    parent_version: int | None
    diff: Diff


class HeartbeatView(Struct):
    workflow_id: Id
    status: Status
    last_heartbeat_at: Time
    next_heartbeat_due_at: Time
    heartbeat_timeout_seconds: int


class ClaimView(Struct):
    id: Id
    workflow_id: Id
    agent_id: str
    status: ClaimStatus
    lease_generation: int
    created_at: Time
    expires_at: Time
    last_renewed_at: Time | None
    released_at: Time | None
    release_reason: str | None
    renewal_count: int
    lease_token_prefix: str


class ClaimGrant(Struct):
    claim: ClaimView
    lease_token: str
    lease_expires_at: Time
    lease_seconds: int
    fencing_token: int
    workflow: WorkflowView


class ArtifactView(Struct, kw_only=True):
    id: Id
    workflow_id: Id
    name: str
    uri: str | None
    storage_key: str | None
    sha256: str | None
    content_type: str | None
    size_bytes: int | None
    description: str | None
    checkpoint_version: int | None
    verification_status: Verification
    verification_error: str | None
    verified_at: Time | None
    produced_by_agent_id: str
    created_at: Time


class UploadUrl(Struct):
    upload_url: str
    method: Literal["PUT"]
    storage_key: str
    expires_in_seconds: int


class EventView(Struct):
    id: Id
    workflow_id: Id
    event_type: str
    actor_agent_id: str | None
    request_id: str | None
    checkpoint_version: int | None
    lease_generation: int | None
    metadata: Object
    created_at: Time


class Issue(Struct):
    code: str
    severity: Literal["blocking", "warning"]
    message: str
    weight: int
    field: str | None
    details: Object


class Evaluation(Struct):
    resumable: bool
    score: int
    blocking_issues: list[Issue]
    warnings: list[Issue]
    recommended_repairs: list[str]
    evaluated_checkpoint_version: int | None
    min_score_for_resume: int


class QueueEntry(Struct):
    workflow: WorkflowView
    context_score: int
    resumable: bool
    blocking_issue_codes: list[str]
    seconds_since_recoverable: float
    latest_checkpoint_version: int


class DoubtView(Struct):
    """An effect with an intent and no result. `key` is what the outside system was given."""

    name: str
    key: str
    agent_id: str
    lease_generation: int
    started_at: Time
    running: bool
    settles_in_seconds: float
    error: str | None
    has_late_result: bool


class NoteView(Struct):
    kind: NoteKind
    text: str
    reason: str | None
    steps: list[str]
    agent_id: str
    created_at: Time


class ResumeInstructions(Struct):
    next_action: str | None
    must_preserve: list[str]
    must_not_repeat: list[str]
    completion_requirements: list[str]
    claim_first: bool
    expected_parent_version: int


class RecoveryPackage(Struct):
    workflow: WorkflowView
    latest_checkpoint: CheckpointView | None
    context_evaluation: Evaluation
    artifacts: list[ArtifactView]
    active_claim: ClaimView | None
    resume_instructions: ResumeInstructions
    checkpoint_history: list[int]
    recent_events: list[EventView]
    doubts: list[DoubtView]
    notes: list[NoteView]


class Stats(Struct):
    status_counts: dict[str, int]
    total_workflows: int
    active_claims: int
    expired_claims: int
    checkpoints_total: int
    events_total: int
    average_recovery_seconds: float | None
    context_score_distribution: dict[str, int]
    recent_events: list[EventView]
    generated_at: Time
