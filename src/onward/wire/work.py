"""Requests and replies for named work made of steps, effects and notes."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Raw, Struct, UnsetType, field

from onward.wire.base import Id, ScopeId, Time
from onward.wire.recovery import (
    ArtifactName,
    AsHolder,
    ContentType,
    Description,
    Ending,
    Objective,
    OnWorkflow,
    Remark,
    Sha256,
    Summary,
    Tags,
    Title,
    WithLease,
    WorkflowOptions,
)
from onward.wire.views import DoubtView, NoteKind, WorkflowView

MAX_RESULT_BYTES = MAX_FILE_BYTES = 32 * 1_048_576
MAX_MESSAGE_BYTES = 45 * 1_048_576  # the largest file, in base64, with its other fields
WORK_LEASE_SECONDS = 30
SETTLE_SECONDS = 30
NULL = Raw(b"null")

WorkName = Annotated[str, Meta(min_length=1, max_length=200)]
StepName = Annotated[str, Meta(min_length=1, max_length=500)]
Wait = Annotated[float, Meta(ge=0, le=60)]


class SubmitWork(WorkflowOptions, kw_only=True):
    name: WorkName
    title: Title | None = None
    objective: Objective | None = None
    progress_timeout_seconds: Annotated[float, Meta(gt=0, le=31_536_000)] | None = None


class OpenWork(SubmitWork, kw_only=True):
    lease_seconds: int | UnsetType = UNSET
    wait_seconds: Wait = 0
    take_over: bool = False


class TakeWork(Struct, kw_only=True):
    tags: Tags = ()
    scope_id: ScopeId | None = None
    lease_seconds: int | UnsetType = UNSET
    wait_seconds: Wait = 0


class FindWork(Struct, kw_only=True):
    name: WorkName
    scope_id: ScopeId | None = None


class HeldWork(Struct):
    """Work that the caller now holds. Completed work comes with no lease, to be read only."""

    workflow: WorkflowView
    lease_token: str | None
    lease_seconds: int
    checkpointed_steps: list[str]
    doubts: list[DoubtView]


class TakenWork(Struct):
    work: HeldWork | None


class RenewWork(WithLease, kw_only=True):
    lease_seconds: int | UnsetType = UNSET
    check_only: bool = False  # for a process that joined the holder, which must not tie the lease to its own link
    link_epoch: Annotated[int, Meta(ge=0, le=2**31)] | None = None  # rises whenever the holder's link changes


class Renewed(Struct):
    lease_expires_at: Time


class PauseWork(AsHolder, kw_only=True):
    reason: Literal["paused", "in_doubt"] = "paused"
    until: Annotated[datetime, Meta(tz=True)] | None = None
    seconds: Annotated[float, Meta(ge=0, le=315_360_000)] | None = None
    note: Remark | None = None

    def __post_init__(self) -> None:
        if self.until is not None and self.seconds is not None:
            raise ValueError("Give `until` or `seconds`, not both")
        if self.until is not None and self.until.year > 9000:
            raise ValueError("`until` is too far away; leave it out to pause until someone wakes the work")


class CompleteWork(Ending, kw_only=True):
    summary: Summary | None = None


class RecordStep(AsHolder, kw_only=True):
    name: StepName
    result: Raw = field(default_factory=lambda: NULL)  # a plain Raw default cannot go into OpenAPI


class Recorded(Struct):
    number: int


class BeginEffect(AsHolder, kw_only=True):
    name: StepName
    idempotent: bool = False
    settle_seconds: Annotated[float, Meta(ge=0, le=86_400)] = SETTLE_SECONDS


class Intent(Struct):
    """`granted` is permission to act, once. `done` has a result already. `in_doubt` must be checked first."""

    state: Literal["granted", "done", "in_doubt"]
    key: str
    repeats: bool = False
    doubt: DoubtView | None = None


class FinishEffect(RecordStep, kw_only=True):
    outcome: Literal["done", "not_done", "unknown"] = "done"
    error: Description | None = None


class ResolveEffect(OnWorkflow, kw_only=True):
    name: StepName
    outcome: Literal["done", "not_done"]
    started_at: Time | None = None  # the doubt's own, so that a verdict on one attempt never lands on a later one
    result: Raw = field(default_factory=Raw)


class OnStep(OnWorkflow, kw_only=True):
    name: StepName


class ListSteps(OnWorkflow, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    cursor: str | None = None
    results: bool = False
    newest_first: bool = False


class StepView(Struct):
    """In a list, a result comes only on request and if it is small; `has_result` says that it came."""

    name: str
    number: int
    kind: Literal["step", "effect"]
    state: Literal["done", "in_doubt"]
    agent_id: str
    lease_generation: int
    recorded_at: Time
    has_result: bool
    result: Raw


class NoteBody(Struct):
    kind: NoteKind
    text: Annotated[str, Meta(max_length=4000)] = ""
    reason: Annotated[str, Meta(max_length=4000)] | None = None
    steps: Annotated[list[StepName], Meta(max_length=500)] = []

    def __post_init__(self) -> None:
        if self.kind != "plan" and not self.text.strip():
            raise ValueError(f"A note of kind `{self.kind}` needs `text`")
        if self.kind == "decision" and len(self.text) > 2000:
            raise ValueError("A decision has at most 2000 characters; put the rest in `reason`")


class AddNotes(AsHolder, kw_only=True):
    notes: Annotated[list[NoteBody], Meta(min_length=1, max_length=100)]


class Noted(Struct):
    note_count: int


class AttachFile(AsHolder, kw_only=True):
    name: ArtifactName
    content: Annotated[bytes, Meta(max_length=MAX_FILE_BYTES)]
    content_type: ContentType | None = None
    description: Description | None = None


class OnFile(OnWorkflow, kw_only=True):
    sha256: Sha256


class GetBrief(OnWorkflow, kw_only=True):
    max_characters: Annotated[int, Meta(ge=1000, le=1_000_000)] = 10_000


class Brief(Struct):
    workflow_id: Id
    markdown: str
