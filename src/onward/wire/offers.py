"""Handing off a workflow, and Onward's own views of handoffs."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from onward.wire.base import AgentId, Id, Paging, ScopeId, Time
from onward.wire.handoff import (
    NOT_BLANK,
    Check,
    Content,
    Contract,
    Disposition,
    Number,
    OutcomeStatus,
    ReceiptStatus,
    RecordKind,
    SourceRef,
)
from onward.wire.live_state import Aspect, Probe, Verdict
from onward.wire.recovery import AsHolder, OnWorkflow
from onward.wire.work import Wait

OFFER_SECONDS = 3600

Saying = Annotated[str, Meta(max_length=4000, pattern=NOT_BLANK)]
Sayings = Annotated[list[Saying], Meta(max_length=16)]
OfferState = Literal["open", "taken", "declined", "expired", "withdrawn", "superseded"]
TransferState = Literal["not_applicable", "awaiting_receipt", "accepted", "needs_clarification", "declined"]
OutcomeState = Literal["not_expected", "awaiting_outcome", "covered"]


class HandOff(AsHolder, kw_only=True):
    to: AgentId | None = None
    next_action: Saying | None = None
    state: Sayings = []
    omissions: Sayings = []
    disposition: Disposition = "continuable"
    expires_seconds: Annotated[float, Meta(gt=0, le=31_536_000)] = OFFER_SECONDS
    fingerprint: Annotated[list[Probe], Meta(max_length=500)] = []


class OnOffer(OnWorkflow, kw_only=True):
    revision: Number


class Acceptance(OnOffer, kw_only=True):
    message: Saying | None = None
    observed: Annotated[list[Probe], Meta(max_length=1000)] = []
    attested: Annotated[list[Aspect], Meta(max_length=3)] = []


class AnswerHandoff(Acceptance, kw_only=True):
    status: ReceiptStatus


class TakeHandoff(Acceptance, kw_only=True):
    lease_seconds: int | UnsetType = UNSET


class ClarifyHandoff(OnOffer, kw_only=True):
    answer: Saying


class GetHandoff(OnWorkflow, kw_only=True):
    revision: Number | None = None
    wait_seconds: Wait = 0


class GetInbox(Struct, kw_only=True):
    limit: int | UnsetType = UNSET
    wait_seconds: Wait = 0


class ListHandoffs(Paging, kw_only=True):
    scope_id: ScopeId | None = None
    newest_only: bool = False  # one for each scope


class GetScopeContinuity(Paging, kw_only=True):
    scope_id: ScopeId
    revision: Number | None = None


class GetWorkContinuity(Paging, kw_only=True):
    workflow_id: Id
    revision: Number | None = None


class OfferView(Struct):
    workflow_id: Id
    name: str
    to: str | None  # None means whoever accepts first
    state: OfferState
    expires_at: Time
    lease_generation: int  # of the lease that was given up


class AnswerView(Struct):
    status: ReceiptStatus
    agent_id: str
    message: str | None
    verdicts: list[Verdict]  # empty unless the receipt came with a comparison


class HandoffView(Struct, kw_only=True):
    scope_id: str
    scope_title: str
    revision: int
    is_head: bool
    sender: str
    created_at: Time
    offer: OfferView | None  # None unless a workflow was handed off
    transfer_state: TransferState
    outcome_state: OutcomeState
    accepted_by: str | None  # while that acceptance stands
    answer: AnswerView | None
    outcome_status: OutcomeStatus | None
    differs_from_boundary: bool
    content: Content
    fingerprint: list[Probe]

    @property
    def awaits_answer(self) -> bool:
        return self.offer is not None and self.offer.state == "open" and self.answer is None


class Inbox(Struct):
    offers: list[HandoffView]
    questions: list[HandoffView]  # the caller's own offers, about which someone has asked


class Milestone(Struct, kw_only=True):
    kind: RecordKind | Literal["revision"]
    author: str
    created_at: Time
    text: str | None
    source_id: str | None = None
    revision: int | None = None
    status: str | None = None
    verdicts: list[Verdict] = []
    checks: list[Check] = []


class Continuity(Struct, kw_only=True):
    scope_id: str | None  # None for a workflow that was never handed off
    transfer_state: TransferState
    outcome_state: OutcomeState
    active_receipt_ref: SourceRef | None
    handoff_result_covered: bool
    contract_records: int
    handoff_records: int
    acknowledgement_records: int
    outcome_records: int
    handoff: HandoffView | None
    contract: Contract | None = None  # the one that the workflow cites
    timeline: list[Milestone]  # oldest first
    next_cursor: str | None
