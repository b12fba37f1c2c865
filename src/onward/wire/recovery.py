"""Requests of the Recovery Beacon protocol.

A field that defaults to UNSET takes its default and its bounds from the server's settings.
"""

from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from onward.wire.base import MAX_INT64, Id, Object, Paging, ScopeId
from onward.wire.handoff import CheckStatus, Name

Status = Literal["active", "suspected_failed", "recoverable", "claimed", "completed", "cancelled", "dead_letter"]
Priority = Literal["critical", "high", "normal", "low"]
FailurePolicy = Literal["recover", "dead_letter"]
ClaimStatus = Literal["active", "released", "expired", "completed"]
Verification = Literal["unverified", "verified", "failed"]
HoldReason = Literal["paused", "backing_off", "in_doubt", "reserved", "review"]
AttentionReason = Literal["in_doubt", "dead_letter", "stalled", "paused", "reserved", "review"]

MAX_UPLOAD_NAME_BYTES = 900  # with its folders, an S3 key has 1,024

Title = Annotated[str, Meta(min_length=1, max_length=200)]
Objective = Annotated[str, Meta(min_length=1, max_length=10_000)]
Tag = Annotated[str, Meta(max_length=64)]
Tags = Annotated[tuple[Tag, ...], Meta(max_length=20)]
Remark = Annotated[str, Meta(max_length=500)]
Summary = Annotated[str, Meta(max_length=10_000)]
StepList = Annotated[list[str], Meta(max_length=500)]
ArtifactName = Annotated[str, Meta(min_length=1, max_length=255)]
ContentType = Annotated[str, Meta(max_length=128)]
Description = Annotated[str, Meta(max_length=2000)]
Sha256 = Annotated[str, Meta(pattern="^[0-9a-fA-F]{64}$", max_length=64)]


class Decision(Struct):
    decision: Annotated[str, Meta(min_length=1, max_length=2000)]
    reason: Annotated[str, Meta(max_length=4000)] | None = None
    made_at: str | float | None = None

    def __post_init__(self) -> None:
        if (sent := self.made_at) is None:
            return
        try:
            moment = datetime.fromisoformat(sent) if isinstance(sent, str) else datetime.fromtimestamp(sent, UTC)
        except (ValueError, OverflowError, OSError):
            raise ValueError("`made_at` must be a date, a date and time, or Unix seconds") from None
        self.made_at = moment.isoformat().replace("+00:00", "Z")


class CheckpointDraft(Struct, kw_only=True):
    objective: Objective
    completed_steps: StepList = []
    remaining_steps: StepList = []
    decisions: Annotated[list[Decision], Meta(max_length=200)] = []
    next_action: Annotated[str, Meta(max_length=4000)] | None = None
    context_summary: Annotated[str, Meta(max_length=20_000)] | None = None
    variables: Object = {}
    schema_version: str = "1.0"


class CheckpointBody(CheckpointDraft, kw_only=True):
    # Required here: an omitted `remaining_steps` would pass for finished work.
    completed_steps: StepList
    remaining_steps: StepList


class WorkflowOptions(Struct, kw_only=True):
    priority: Priority = "normal"
    failure_policy: FailurePolicy = "recover"
    heartbeat_timeout_seconds: int | UnsetType = UNSET
    max_recoveries: int | UnsetType = UNSET
    tags: Tags = ()
    metadata: Object = {}
    scope_id: ScopeId | None = None
    contract_id: Name | None = None  # the `source_id` of a work contract in that scope


class CreateWorkflow(WorkflowOptions, kw_only=True):
    title: Title
    objective: Objective
    initial_checkpoint: CheckpointBody | None = None


class ListWorkflows(Paging, kw_only=True):
    status: Status | None = None
    priority: Priority | None = None
    tag: Tag | None = None
    agent_id: Annotated[str, Meta(max_length=128)] | None = None
    search: Annotated[str, Meta(max_length=200)] | None = None
    scope_id: ScopeId | None = None
    needs_attention: bool = False
    attention: AttentionReason | None = None


class ListRecoverable(Paging, kw_only=True):
    priority: Priority | None = None
    tag: Tag | None = None
    min_age_seconds: Annotated[int, Meta(ge=0, le=31_536_000)] = 0
    resumable_only: bool = False
    blocked_only: bool = False


class OnWorkflow(Struct, kw_only=True):
    workflow_id: Id


class ListOnWorkflow(Paging, kw_only=True):
    workflow_id: Id


class AsHolder(OnWorkflow, kw_only=True):
    lease_token: str | None = None


class WithLease(OnWorkflow, kw_only=True):
    lease_token: str


class Heartbeat(AsHolder, kw_only=True):
    note: Remark | None = None


class CheckReport(Struct):
    name: Title
    status: CheckStatus
    details: Description | None = None


class Ending(AsHolder, kw_only=True):
    checks: Annotated[list[CheckReport], Meta(max_length=64)] = []  # they go into the outcome of a handoff


class Fail(Ending, kw_only=True):
    reason: Annotated[str, Meta(min_length=1, max_length=2000)]
    details: Object = {}


class Complete(Ending, kw_only=True):
    final_checkpoint_version: Annotated[int, Meta(ge=1)]
    summary: Summary | None = None


class Cancel(OnWorkflow, kw_only=True):
    reason: Remark = "cancelled_by_agent"


class Reopen(OnWorkflow, kw_only=True):
    reason: Remark | None = None


class CreateCheckpoint(CheckpointBody, kw_only=True):
    workflow_id: Id
    parent_version: Annotated[int, Meta(ge=0)]
    lease_token: str | None = None


class OnCheckpoint(OnWorkflow, kw_only=True):
    version: int


class CreateClaim(OnWorkflow, kw_only=True):
    lease_seconds: int | UnsetType = UNSET
    note: Remark | None = None
    acknowledge_blocking_issues: bool = False


class Renew(WithLease, kw_only=True):
    lease_seconds: int | UnsetType = UNSET


class Release(WithLease, kw_only=True):
    reason: Annotated[str, Meta(max_length=255)] = "voluntary_release"


class Resume(WithLease, kw_only=True):
    note: Remark | None = None


class Evaluate(OnWorkflow, kw_only=True):
    checkpoint: CheckpointDraft | None = None


class RegisterArtifact(AsHolder, kw_only=True):
    name: ArtifactName
    uri: Annotated[str, Meta(max_length=2000)] | None = None
    storage_key: Annotated[str, Meta(max_length=1000)] | None = None
    sha256: Sha256 | None = None
    content_type: ContentType | None = None
    size_bytes: Annotated[int, Meta(ge=0, le=MAX_INT64)] | None = None
    description: Description | None = None
    checkpoint_version: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None
    verify: bool = False

    def __post_init__(self) -> None:
        if not (self.uri or self.storage_key):
            raise ValueError("An artifact needs a `uri` or a `storage_key`")
        if self.verify and not (self.uri and self.sha256):
            raise ValueError("`verify` needs both `uri` and `sha256`")
        self.sha256 = self.sha256 and self.sha256.lower()


class ListArtifacts(OnWorkflow, kw_only=True):
    limit: int | None = None
    cursor: str | None = None


class OnArtifact(OnWorkflow, kw_only=True):
    artifact_id: Id


class RequestUpload(OnWorkflow, kw_only=True):
    name: ArtifactName
    # It is signed, so the upload must be able to send it as a header.
    content_type: Annotated[str, Meta(max_length=128, pattern=r"^[ -~]*(?![\s\S])")] | None = None

    def __post_init__(self) -> None:
        # Storage that tidies paths would let such a key reach the files of other workflows.
        if {".", ".."} & set(self.name.replace("\\", "/").split("/")):
            raise ValueError("No part of `name` may be `.` or `..`")
        if len(self.name.encode()) > MAX_UPLOAD_NAME_BYTES:
            raise ValueError(f"`name` may take {MAX_UPLOAD_NAME_BYTES} bytes in UTF-8 at most")
