"""The rows that make up a workflow. Times are microseconds."""

from typing import Any, Literal, get_args

from msgspec import Struct

from onward.rules.ledger import Key, Row
from onward.wire.base import SECOND
from onward.wire.recovery import AttentionReason, ClaimStatus, FailurePolicy, HoldReason, Priority, Status
from onward.wire.views import ArtifactView, CheckpointView, NoteView

WRITABLE = frozenset(("active", "claimed", "suspected_failed"))
FINAL = frozenset(("completed", "cancelled"))
RANKS: dict[str, int] = {priority: rank for rank, priority in enumerate(get_args(Priority))}
ANY_TAG = ""
NEVER = 2**62


class Claim(Struct, frozen=True, omit_defaults=True):
    id: str
    agent_id: str
    token_hash: str
    token_prefix: str
    created_at: int
    expires_at: int
    status: ClaimStatus = "active"
    resumed: bool = False
    renewed_at: int | None = None
    renewal_count: int = 0
    released_at: int | None = None
    release_reason: str | None = None
    covers_silence: bool = False  # its holder is promised the whole lease, however short the heartbeat timeout
    embedded: bool = False
    link: str | None = None
    link_epoch: int = 0  # its holder's count of links, as of the renewal that set `link`
    reattach_by: int | None = None  # set while the link is gone


class Hold(Struct, frozen=True, omit_defaults=True):
    reason: HoldReason
    until: int | None = None
    agent_ids: tuple[str, ...] = ()
    note: str | None = None
    covers: "Hold | None" = None  # in force again once this one is lifted


class HandedOff(Struct, frozen=True, omit_defaults=True):
    """The latest handoff. The rest is in the scope that holds the workflow's handoffs."""

    scope_id: str
    revision: int
    is_open: bool = False
    receiver: str | None = None  # who accepted it, until the work is someone else's
    receipt_id: str | None = None


class Doubt(Struct, frozen=True, omit_defaults=True):
    """An effect's intent, until its result is known."""

    name: str
    agent_id: str
    generation: int
    started_at: int
    settle_micros: int
    alive_at: int  # when its holder was last known to be alive, and so perhaps still acting
    running: bool = True  # its holder has the lease and has reported nothing yet
    repeats: bool = False  # an earlier attempt's outcome is unknown too
    error: str | None = None
    has_late_result: bool = False


class Waiting(Row):
    """A place in the queue: one for each of the workflow's tags, and one under ANY_TAG."""

    tag: str
    workflow_id: str
    scope_id: str
    rank: int
    since: int
    score: int  # -1 with a blocking issue
    takeable: int

    def key(self) -> Key:
        return (self.workflow_id, self.tag)


class Workflow(Row, kw_only=True):
    """Everything that changes. It is rewritten by every command, so nothing in it grows with history."""

    locked = True

    id: str
    scope_id: str
    creator: str
    created_at: int
    updated_at: int
    heartbeat_timeout: int
    max_recoveries: int
    name: str | None = None  # named work is made of steps: see `transitions.lose` for its budget
    priority: Priority = "normal"
    failure_policy: FailurePolicy = "recover"
    tags: tuple[str, ...] = ()

    status: Status = "active"
    agent: str | None = None
    generation: int = 0
    skipped_generations: int = 0  # by the next claim, after a restore
    claim: Claim | None = None  # the latest, active or not
    hold: Hold | None = None
    doubts: tuple[Doubt, ...] = ()
    handoff: HandedOff | None = None
    contract_id: str | None = None

    heartbeat_at: int = 0
    silent_at: int = 0  # when silence next changes the status: to suspicion, or from suspicion to loss
    credited_at: int = 0  # outages that ended by then are already added to the deadlines
    reprieved: bool = False
    progress_timeout: int | None = None
    progress_at: int = 0
    stalled: bool = False

    failed_at: int | None = None
    recoverable_at: int = 0
    recovered_at: int | None = None
    completed_at: int | None = None
    recovery_count: int = 0
    recovery_micros: int | None = None
    spent: int = 0
    progressed: bool = False  # since the latest claim
    resume_spends: bool = False
    planned: bool = False  # it waits by choice, so resuming it is no recovery from a failure
    score: int = 0  # with `blockers`, as of the latest change while recoverable
    blockers: tuple[str, ...] = ()

    version: int = 0
    checkpoint_id: str | None = None
    last_step: int = 0
    step_count: int = 0
    last_note: int = 0
    note_count: int = 0
    note_bytes: int = 0
    last_artifact: int = 0
    failed_artifacts: int = 0
    expired_claims: int = 0
    event_count: int = 0
    chain: bytes = b""

    def key(self) -> Key:
        return (self.id,)

    @property
    def lease(self) -> Claim | None:
        claim = self.claim
        return claim if claim is not None and claim.status == "active" else None

    @property
    def deadline(self) -> int | None:
        """The next moment at which the passing of time changes this workflow."""
        if self.status not in WRITABLE:
            return self.hold.until if self.hold else None
        silence, lease = self.holder_deadlines()
        due = silence if silence < lease else lease
        if self.progress_timeout and not self.stalled:
            return min(due, self.progress_at + self.progress_timeout)
        return due

    def holder_deadlines(self) -> tuple[int, int]:
        """When its silence next changes the status, and when its lease ends."""
        lease, silence = self.lease, NEVER if self.status == "claimed" else self.silent_at
        if lease is None:
            return silence, NEVER
        ends = min(lease.expires_at, lease.reattach_by) if lease.reattach_by else lease.expires_at
        return NEVER if lease.covers_silence else silence, ends

    @property
    def held_remotely(self) -> bool:
        return self.status in WRITABLE and not ((lease := self.lease) and lease.embedded)

    @property
    def attention(self) -> AttentionReason | None:
        """Why a person is needed, if one is."""
        if self.status in FINAL:
            return None
        if self.status in WRITABLE:
            return "stalled" if self.stalled else None
        if self.doubts:
            return "in_doubt"
        if self.status == "dead_letter":
            return "dead_letter"
        if self.hold and self.hold.reason != "backing_off" and (not self.hold.until or self.hold.reason == "reserved"):
            return self.hold.reason
        return None

    def columns(self) -> tuple[Any, ...]:
        """What queries filter and sort on.

        The two times that move with every write are indexed by the second, so most writes touch no index.
        """
        deadline, lease = self.deadline, self.lease
        return (
            self.id,
            self.scope_id,
            self.status,
            self.priority,
            self.created_at,
            self.creator,
            self.agent,
            self.attention,
            lease and lease.link,
            1 if self.held_remotely else 0,
            deadline and deadline // SECOND,
            None if self.status == "cancelled" else self.updated_at // SECOND,
            deadline,
            self.updated_at,
        )

    def derived(self) -> tuple[Row, ...]:
        if self.status != "recoverable" or self.hold:
            return ()
        score = -1 if self.blockers else self.score
        return tuple(
            Waiting(tag, self.id, self.scope_id, RANKS[self.priority], self.recoverable_at, score, int(self.takeable))
            for tag in dict.fromkeys((ANY_TAG, *self.tags))
        )

    @property
    def takeable(self) -> bool:
        # A doubt does not stop a taker, who meets it at that effect.
        return self.status == "recoverable" and not self.hold and self.blockers in ((), ("EFFECT_IN_DOUBT",))

    def counts(self) -> tuple[tuple[str, str, int], ...]:
        scope, attention = self.scope_id, self.attention
        doubts = sum(not doubt.running for doubt in self.doubts) if self.doubts and self.status not in FINAL else 0
        return (
            (scope, "queued", self.status == "recoverable" and not self.hold),
            (scope, "doubts", doubts),
            (scope, f"attention {attention}" if attention else "attention", attention is not None),
            (scope, self.status, 1),
            (scope, "active_claims", self.lease is not None),
            (scope, "expired_claims", self.expired_claims),
            (scope, "checkpoints", self.version),
            (scope, "events", self.event_count),
            (scope, "recovered", self.recovery_micros is not None),
            (scope, "recovery_micros", self.recovery_micros or 0),
        )


class Tagged(Row):
    tag: str
    created_at: int
    workflow_id: str

    def key(self) -> Key:
        return (self.tag, self.created_at, self.workflow_id)


class Description(Row):
    """What a workflow was created with. It may be large, and never changes."""

    workflow_id: str
    title: str
    objective: str
    metadata: dict[str, Any]

    def key(self) -> Key:
        return (self.workflow_id,)

    def columns(self) -> tuple[Any, ...]:
        return (self.workflow_id, self.title.casefold(), self.objective.casefold())


class Name(Row):
    """A name within a scope. It outlives a pruned workflow, whose id becomes one too, so that neither starts again."""

    name: str
    scope_id: str
    workflow_id: str

    def key(self) -> Key:
        return (self.name, self.scope_id)


class Fence(Row):
    """Every token ever granted, so that an old one is told from a wrong one."""

    workflow_id: str
    token_hash: str
    generation: int
    agent_id: str

    def key(self) -> Key:
        return (self.workflow_id, self.token_hash)


class Checkpoint(Row):
    view: CheckpointView

    def key(self) -> Key:
        return (self.view.workflow_id, self.view.version)


class Artifact(Row):
    number: int
    view: ArtifactView
    attached: bool = False  # its bytes are in a File

    def key(self) -> Key:
        return (self.view.workflow_id, self.view.name, self.view.checkpoint_version or 0)

    def columns(self) -> tuple[Any, ...]:
        # Only Onward's own keys are looked up, and a caller's may be too long for an index.
        return (*self.key(), self.view.id, self.number, self.view.storage_key if self.attached else None)


class File(Row):
    sha256: str
    content: bytes

    def key(self) -> Key:
        return (self.sha256,)


class Event(Row):
    """`chain` is the SHA-256 of the workflow's previous `chain` followed by `body`."""

    workflow_id: str
    scope_id: str
    chain: bytes
    body: str


class Step(Row):
    """A step or an effect. An effect in doubt has no result, unless a replaced holder sent one late."""

    workflow_id: str
    name: str
    number: int
    kind: Literal["step", "effect"]
    state: Literal["done", "in_doubt"]
    agent_id: str
    generation: int
    recorded_at: int
    result: bytes | None

    def key(self) -> Key:
        return (self.workflow_id, self.name)


class Note(Row):
    workflow_id: str
    digest: str
    number: int
    after_version: int
    view: NoteView

    def key(self) -> Key:
        return (self.workflow_id, self.digest)
