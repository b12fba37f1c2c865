"""The rows of a scope's journal and of its handoff. The `Journal` row is the lock that guards the others."""

from typing import Any, Literal

from msgspec import Raw, Struct

from onward.rules.ledger import Key, Row
from onward.wire.handoff import Content, OutcomeStatus, ReceiptStatus, RecordKind
from onward.wire.live_state import Probe, Verdict
from onward.wire.offers import OfferState, OutcomeState, TransferState

SourceKind = RecordKind | Literal["content"]
ANYONE = ""


class Journal(Row):
    """It is rewritten by every write to the scope, so nothing in it grows with history."""

    locked = True

    scope_id: str
    workflow_id: str | None = None  # set if the scope holds a workflow's handoffs
    position: int = 0
    head: int = 0
    head_digest: str = ""
    mark: int = 0  # the position of the last boundary that a model drafted from
    records: dict[str, int] = {}  # how many of each kind

    def key(self) -> Key:
        return (self.scope_id,)

    def columns(self) -> tuple[Any, ...]:
        return (self.scope_id, self.head)


class Source(Row):
    """What rules must know of a source. Its content is in an `Entry`, so that checking a citation stays cheap."""

    scope_id: str
    source_id: str
    position: int
    kind: SourceKind  # set by the operation that wrote it, so no text can pass for a record
    author: str
    digest: str
    handoff_digest: str | None = None  # of a boundary: the handoff that it yields
    accepted: int | None = None  # of a receipt: the revision that it accepts
    names_another: bool = False  # of a receipt: its receiver is not its author

    def key(self) -> Key:
        return (self.scope_id, self.source_id)


class Entry(Row):
    source: Source
    created_at: int
    content: Raw  # JSON; a work record is in its wire form
    verdicts: list[Verdict] = []

    def key(self) -> Key:
        return (self.source.scope_id, self.source.position)

    def columns(self) -> tuple[Any, ...]:
        return (*self.key(), self.source.kind)


class Revision(Row):
    scope_id: str
    revision: int
    created_at: int
    content: Content
    fingerprint: list[Probe] = []
    from_record: int = 0  # this many of its first statements only repeat a workflow's record

    def key(self) -> Key:
        return (self.scope_id, self.revision)


class Answer(Struct, frozen=True, omit_defaults=True):
    status: ReceiptStatus
    agent_id: str
    source_id: str
    message: str | None = None
    verdicts: list[Verdict] = []


class Offer(Struct, frozen=True):
    workflow_id: str
    name: str
    to: str | None
    generation: int  # of the lease that was given up
    lasts: int
    expires_at: int
    state: OfferState = "open"


class Transfer(Row):
    """How one revision is changing hands."""

    scope_id: str
    revision: int
    created_at: int
    sender: str
    position: int  # the journal's, at the commit
    differs_from_boundary: bool = False
    offer: Offer | None = None
    answer: Answer | None = None  # the receipt that decides the state
    acceptance: Answer | None = None  # while it stands
    outcome: OutcomeStatus | None = None  # the latest that is linked to `answer`
    withdrawals: dict[str, int] = {}  # the position of each agent's last decline

    def key(self) -> Key:
        return (self.scope_id, self.revision)

    @property
    def open_offer(self) -> Offer | None:
        return self.offer if self.offer and self.offer.state == "open" else None

    @property
    def reserved_for(self) -> str | None:
        return self.acceptance.agent_id if self.acceptance else self.offer.to if self.offer else None

    @property
    def transfer_state(self) -> TransferState:
        return self.answer.status if self.answer else "awaiting_receipt"

    @property
    def outcome_state(self) -> OutcomeState:
        return (
            "not_expected" if self.transfer_state != "accepted" else "covered" if self.outcome else "awaiting_outcome"
        )

    def columns(self) -> tuple[Any, ...]:
        offered_to = asked_by = None
        if self.open_offer:
            offered_to = self.reserved_for or ANYONE
            if self.answer and self.answer.status == "needs_clarification":
                asked_by = self.answer.agent_id
        return (*self.key(), self.created_at, self.sender, offered_to, asked_by)


class Binding(Row):
    integration: str
    kind: str
    external_id: str
    scope_id: str

    def key(self) -> Key:
        return (self.integration, self.kind, self.external_id)


class ScopeCreation(Row):
    namespace: str
    idempotency_key: str
    scope_id: str

    def key(self) -> Key:
        return (self.namespace, self.idempotency_key)
