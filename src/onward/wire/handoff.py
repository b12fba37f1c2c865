"""The PowerContext handoff protocol: work records, handoffs and their lifecycle.

Digests are taken over these types as they encode, so the order of their fields is part of the protocol.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from onward.wire.base import MAX_INT64

# What each pattern demands, for error messages. Identifiers become database keys, which cannot hold NUL.
NOT_BLANK, TRIMMED = r"\S", r"^\S([\s\S]*\S)?(?![\s\S])"
IDENTIFIER, NO_NUL, VISIBLE_ASCII = r"^(?!\s)[^\x00]*[^\s\x00](?![\s\S])", r"^[^\x00]*(?![\s\S])", r"^[!-~]+(?![\s\S])"
DEMANDS = {
    NOT_BLANK: "text that is not blank",
    TRIMMED: "text with no whitespace at either end",
    IDENTIFIER: "text with no NUL, and no whitespace at either end",
    NO_NUL: "text with no NUL",
    VISIBLE_ASCII: "visible ASCII characters",
}
MAX_TEXT = 8192

Text = Annotated[str, Meta(max_length=MAX_TEXT, pattern=NOT_BLANK)]
Line = Annotated[str, Meta(max_length=MAX_TEXT, pattern=TRIMMED)]
Lines = Annotated[list[Line], Meta(max_length=64)]
SomeLines = Annotated[list[Line], Meta(min_length=1, max_length=64)]
Name = Annotated[str, Meta(max_length=256, pattern=IDENTIFIER)]
ShortName = Annotated[str, Meta(max_length=128, pattern=IDENTIFIER)]
ScopeId = Annotated[str, Meta(min_length=1, max_length=256, pattern=NO_NUL)]
Token = Annotated[str, Meta(max_length=128, pattern=VISIBLE_ASCII)]
Number = Annotated[int, Meta(ge=1, le=MAX_INT64)]

Basis = Literal["declared", "verified"]
Disposition = Literal["continuable", "blocked", "complete"]
RecordKind = Literal["work-contract", "handoff-boundary", "handoff-receipt", "task-outcome"]
ReceiptStatus = Literal["accepted", "needs_clarification", "declined"]
OutcomeStatus = Literal["succeeded", "partial", "blocked", "failed", "cancelled", "unknown"]
CheckStatus = Literal["passed", "failed", "skipped", "timed_out", "unavailable", "cancelled", "unknown"]
Selection = Literal["prepared", "exact", "latest"]
Availability = Literal["available", "unavailable"]
RolloverReason = Literal[
    "user_requested", "host_context_budget", "host_compaction", "context_quality", "delegation", "manual_checkpoint"
]


class Strict(Struct, forbid_unknown_fields=True):
    pass


class Value(Struct, forbid_unknown_fields=True, frozen=True):
    pass


def require_distinct(owner: Struct, *names: str) -> None:
    for name in names:
        items = getattr(owner, name) or ()
        if len(set(items)) < len(items):
            raise ValueError(f"`{name}` holds the same item twice")


class SourceRef(Value, frozen=True):
    name: ShortName
    source_id: Name


class ArtifactRef(Value, frozen=True):
    family: Token
    artifact_id: Token
    revision: Number

    def __post_init__(self) -> None:
        if self.family == "memory":
            raise ValueError("The family `memory` is retired")


class SourceCitation(Value, frozen=True, tag_field="kind", tag="source"):
    source_ref: SourceRef


class ArtifactCitation(Value, frozen=True, tag_field="kind", tag="artifact"):
    artifact_ref: ArtifactRef


Citation = SourceCitation | ArtifactCitation


def _require_basis(basis: Basis, evidence: list[Citation]) -> None:
    if (basis == "verified") != bool(evidence):
        raise ValueError("`verified` needs some `evidence`, and `declared` takes none")


class Claim(Strict):
    text: Line
    basis: Basis
    evidence: Annotated[list[Citation], Meta(max_length=31)]

    def __post_init__(self) -> None:
        _require_basis(self.basis, self.evidence)


class Check(Strict, kw_only=True):
    name: Line
    status: CheckStatus
    details: Line | None = None
    basis: Basis
    evidence: Annotated[list[Citation], Meta(max_length=32)]

    def __post_init__(self) -> None:
        _require_basis(self.basis, self.evidence)


SomeClaims = Annotated[list[Claim], Meta(min_length=1, max_length=64)]


class Statement(Strict):
    text: Text
    citations: Annotated[list[Citation], Meta(min_length=1, max_length=32)]


class Omission(Strict):
    text: Text
    citation: Citation | None


Statements = Annotated[list[Statement], Meta(min_length=1, max_length=64)]
Omissions = Annotated[list[Omission], Meta(max_length=64)]


class Envelope(Strict):
    receipt: Annotated[str, Meta(min_length=1, max_length=MAX_TEXT)]


class Generation(Strict, kw_only=True):
    scope_id: ScopeId
    prompt_key: Literal["handoff.generate"]
    selection: Literal["built_in", "artifact"]
    artifact: ArtifactRef | None = None
    definition_version: Name
    builtin_version: Name
    compiled_digest: Token
    original_draft_digest: Token
    edit_status: Literal["unchanged", "edited"]


class Draft(Strict, kw_only=True):
    generation: Envelope | None = None
    objective: Text
    state: Statements
    disposition: Disposition
    next_action: Statement | None
    omissions: Omissions


class Content(Strict, kw_only=True):
    generation: Generation | None = None
    schema: Literal["powercontext.handoff.v1"]
    objective: Text
    state: Statements
    disposition: Disposition
    next_action: Statement | None
    omissions: Omissions

    @property
    def statements(self) -> list[Statement]:
        return [*self.state, self.next_action] if self.next_action else self.state

    @property
    def citations(self) -> list[Citation]:
        """Each once, in order. Those of omissions do not count."""
        return list(dict.fromkeys(citation for statement in self.statements for citation in statement.citations))


class Prepared(Strict, kw_only=True):
    generation: Envelope | None = None
    schema: Literal["powercontext.prepared-handoff.v1"]
    scope_id: ScopeId
    base: ArtifactRef | None
    content: Content


class Contract(Strict):
    schema: Literal["powercontext.work-contract.v1"]
    trust: Literal["untrusted_input"]
    objective: Line
    facts: Annotated[list[Claim], Meta(max_length=64)]
    in_scope: SomeLines
    exclusions: Lines
    completion_criteria: SomeLines
    authorization_notes: Lines
    open_questions: Lines

    def __post_init__(self) -> None:
        require_distinct(self, "in_scope", "exclusions", "completion_criteria", "authorization_notes", "open_questions")


class Boundary(Strict):
    schema: Literal["powercontext.current-work-handoff.v1"]
    trust: Literal["untrusted_input"]
    objective: Line
    state: SomeClaims
    disposition: Disposition
    next_action: Claim | None
    omissions: Lines

    def __post_init__(self) -> None:
        require_distinct(self, "omissions")


class ReceiverChecks(Strict):
    live_state: Literal["confirmed", "mismatch", "not_checked"]
    capability: Literal["confirmed", "insufficient", "not_checked"]
    authorization: Literal["confirmed", "insufficient", "not_checked"]


class Receipt(Struct, kw_only=True):
    schema: str = "powercontext.handoff-receipt.v1"
    trust: str = "untrusted_observation"
    receiver: str
    status: ReceiptStatus
    selection: Selection
    selected_revision: ArtifactRef | None
    prepared_digest: str | None
    receiver_checks: ReceiverChecks | None
    evidence_status: Availability
    unavailable_evidence: list[Citation]
    message: str | None


class Outcome(Strict, kw_only=True):
    schema: Literal["powercontext.task-outcome.v1"]
    trust: Literal["untrusted_observation"]
    objective: Line
    status: OutcomeStatus
    summary: Line
    handoff_receipt_ref: SourceRef | None = None
    observations: SomeClaims
    checks: Annotated[list[Check], Meta(max_length=64)]
    produced_artifacts: Annotated[list[ArtifactRef], Meta(max_length=32)]
    remaining_work: Lines

    def __post_init__(self) -> None:
        require_distinct(self, "remaining_work")


class InScope(Strict, kw_only=True):
    scope_id: ScopeId


class OnSource(InScope, kw_only=True):
    source_id: Name


class CreateContract(OnSource, kw_only=True):
    contract: Contract


class HandOffCurrent(OnSource, kw_only=True):
    handoff: Boundary


class RecordOutcome(OnSource, kw_only=True):
    outcome: Outcome


class Acknowledge(OnSource, kw_only=True):
    receiver: Name
    status: ReceiptStatus
    selection: Literal["prepared", "exact"]
    prepared: Prepared | None = None
    revision: ArtifactRef | None = None
    receiver_checks: ReceiverChecks | None = None
    message: Line | None = None


class Continue(InScope, kw_only=True):
    selection: Selection
    prepared: Prepared | None = None
    revision: ArtifactRef | None = None


class AskHint(Continue, kw_only=True):
    max_bytes: Annotated[int, Meta(ge=1, le=4000)] | None = None


class Prepare(InScope, kw_only=True):
    objective: Text
    rollover_reasons: list[RolloverReason] | None = None
    evidence: Annotated[list[Citation], Meta(min_length=1, max_length=32)]
    max_bytes: Annotated[int, Meta(ge=512, le=32_768)] | None = None

    def __post_init__(self) -> None:
        require_distinct(self, "rollover_reasons", "evidence")


class Activate(Prepare, kw_only=True):
    boundary_source: SourceRef
    evidence: Annotated[list[Citation], Meta(max_length=32)] | None = None  # type: ignore[assignment]


class Finalize(InScope, kw_only=True):
    draft: Draft


class Commit(InScope, kw_only=True):
    handoff: Prepared


class Capture(OnSource, kw_only=True):
    content: Annotated[str, Meta(max_length=200_000, pattern=NOT_BLANK)]
    metadata: dict[str, Any] | None = None


class Captured(Struct):
    status: Literal["accepted"]
    source: SourceRef
    position: int


class WorkReceipt(Struct):
    kind: RecordKind
    source: SourceRef
    position: int
    content_digest: str


class PreparedWork(Struct):
    boundary: WorkReceipt
    handoff: Prepared


class Committed(Struct):
    reference: ArtifactRef
    content: Content
    source_refs: list[SourceRef]
    artifact_refs: list[ArtifactRef]


class EvidenceCheck(Struct):
    claim: Literal["state", "next_action"]
    state_index: int | None
    status: Availability
    unavailable_evidence: list[Citation]


class Resolution(Struct):
    trust: Literal["untrusted_history"]
    status: Literal["resolved", "empty"]
    scope_id: str
    content: Content | None
    selection: Selection | None
    selected_revision: ArtifactRef | None
    current_revision: ArtifactRef | None
    evidence_checks: list[EvidenceCheck]


class Principal(Struct, kw_only=True):
    type: Literal["user", "service"] = "service"
    id: str
    description: str | None = None


class ReceiptIdentity(Struct):
    principal: Principal
    receiver_identity_matches: bool


class Acknowledgement(Struct):
    receipt_identity: ReceiptIdentity
    resolution: Resolution
    receipt: WorkReceipt


class Activation(Struct):
    status: Literal["generated", "ignored"]
    boundary_source: SourceRef
    previous_position: int
    current_position: int
    draft: Draft | None


class Hint(Struct):
    schema: Literal["powercontext.prepared-context.v1"]
    status: Literal["ready", "empty"]
    content: str | None
    content_bytes: int
