"""Acknowledgements and outcomes. One receiver's acceptance stands at a time, and only it reports the outcome."""

from msgspec import to_builtins

from onward.errors import Refusal
from onward.rules.handoff import forms
from onward.rules.handoff.journal import (
    append_record,
    broken,
    evidence_of,
    head_of,
    identity_of,
    journal_of,
    require_evidence,
    source_at,
)
from onward.rules.handoff.model import Answer, Journal, Source, Transfer
from onward.rules.handoff.revisions import resolve
from onward.rules.ledger import Ledger
from onward.wire.handoff import (
    Acknowledge,
    Acknowledgement,
    ArtifactCitation,
    Outcome,
    Receipt,
    ReceiverChecks,
    RecordOutcome,
    WorkReceipt,
)
from onward.wire.live_state import Verdict

CONFIRMED = ReceiverChecks("confirmed", "confirmed", "confirmed")


def acknowledge(ledger: Ledger, request: Acknowledge, verdicts: list[Verdict] | None = None) -> Acknowledgement:
    journal, me, accepts = journal_of(ledger, request.scope_id), ledger.caller.agent_id, request.status == "accepted"
    names_another = request.receiver != me
    if accepts and names_another:
        raise Refusal("INVALID_ACCESS_REQUEST", f"You may accept only as yourself. Send {me!r} as `receiver`.")
    earlier = ledger.get(Source, journal.scope_id, request.source_id)
    if earlier and earlier.kind == "handoff-receipt" and (earlier.author, earlier.names_another) != (me, names_another):
        raise Refusal("RECEIPT_IDENTITY", "That `source_id` is a receipt of another identity. Use a new one.")
    if accepts and request.receiver_checks != CONFIRMED:
        raise broken("receiver_checks", "To accept, all three must be `confirmed`")
    if not accepts and request.message is None:
        raise broken("message", "Say why you decline, or what you need to know")
    resolution = resolve(ledger, request)
    missing = list(dict.fromkeys(each for check in resolution.evidence_checks for each in check.unavailable_evidence))
    if accepts and missing:
        raise broken("prepared", "Some of its evidence is unavailable, so it cannot be accepted")

    transfer = None
    if request.revision and not earlier:  # a receipt sent again changes nothing
        transfer = ledger.require(Transfer, journal.scope_id, request.revision.revision)
        if accepts:
            require_say(journal, transfer, me)
    record = Receipt(
        receiver=request.receiver,
        status=request.status,
        selection=request.selection,
        selected_revision=request.revision,
        prepared_digest=forms.compact_digest(request.prepared) if request.prepared else None,
        receiver_checks=request.receiver_checks,
        evidence_status="unavailable" if missing else "available",
        unavailable_evidence=missing,
        message=request.message,
    )
    receipt = append_record(
        ledger,
        journal.scope_id,
        request.source_id,
        "handoff-receipt",
        record,
        verdicts=verdicts,
        accepted=transfer.revision if transfer and accepts else None,
        names_another=names_another,
    )
    if transfer and has_a_say(transfer, me):
        answer = Answer(request.status, me, request.source_id, request.message, verdicts or [])
        transfer = ledger.edit(transfer)
        transfer.answer, transfer.outcome = answer, None
        if request.status != "needs_clarification":
            transfer.acceptance = answer if accepts else None
    if transfer and request.status == "declined":
        ledger.edit(transfer).withdrawals = transfer.withdrawals | {me: receipt.position}
    source = ledger.require(Source, journal.scope_id, request.source_id)
    return Acknowledgement(identity_of(source), resolution, receipt)


def has_a_say(transfer: Transfer, agent_id: str) -> bool:
    """A bystander's receipt is recorded, and changes nothing."""
    return transfer.reserved_for in (None, agent_id)


def require_head(journal: Journal, revision: int) -> None:
    if revision != journal.head:
        message = f"Nothing was saved: revision {journal.head} has replaced revision {revision}. Read that one."
        raise Refusal("HANDOFF_SUPERSEDED", message, current_revision=to_builtins(head_of(journal)))


def require_say(journal: Journal, transfer: Transfer, agent_id: str) -> None:
    require_head(journal, transfer.revision)
    if transfer.acceptance and (holder := transfer.acceptance.agent_id) != agent_id:
        message = f"Nothing was saved: {holder!r} has accepted this handoff already. Look for other work."
        raise Refusal("HANDOFF_ALREADY_ACCEPTED", message, holder=holder)
    if transfer.offer:
        require_open(transfer)
        if not has_a_say(transfer, agent_id):
            message = f"Nothing was saved: this work is reserved for {transfer.offer.to!r}. Look for other work."
            raise Refusal("WORKFLOW_HELD", message, reason="reserved", agent_ids=[transfer.offer.to])


def require_open(transfer: Transfer) -> None:
    if not transfer.open_offer:
        state = transfer.offer.state if transfer.offer else "never made"
        message = f"Nothing was saved: this offer has ended ({state}). If the work is in the queue, take it from there."
        raise Refusal("HANDOFF_CLOSED", message, state=state)


def record_outcome(ledger: Ledger, request: RecordOutcome) -> WorkReceipt:
    journal, outcome = journal_of(ledger, request.scope_id), request.outcome
    is_new, receipt = not ledger.get(Source, journal.scope_id, request.source_id), None
    if outcome.handoff_receipt_ref:
        receipt = source_at(ledger, journal.scope_id, outcome.handoff_receipt_ref)
        if receipt is None or receipt.accepted is None:
            raise broken("outcome.handoff_receipt_ref", "It must name the acceptance of an exact revision")
        if receipt.author != ledger.caller.agent_id:
            raise Refusal("FORBIDDEN", f"Only {receipt.author!r}, who accepted, may record this outcome.")
        if is_new and is_withdrawn(ledger, receipt):
            raise Refusal("FORBIDDEN", "You declined this handoff after accepting it. Accept it again first.")
    produced = map(ArtifactCitation, outcome.produced_artifacts)
    require_evidence(ledger, journal, [*evidence_of([*outcome.observations, *outcome.checks]), *produced])
    if receipt and is_new:
        link_outcome(ledger, receipt, outcome)
    return append_record(ledger, journal.scope_id, request.source_id, "task-outcome", outcome)


def is_withdrawn(ledger: Ledger, receipt: Source) -> bool:
    transfer = ledger.require(Transfer, receipt.scope_id, receipt.accepted)
    return transfer.withdrawals.get(receipt.author, 0) > receipt.position


def link_outcome(ledger: Ledger, receipt: Source, outcome: Outcome) -> None:
    transfer = ledger.edit(ledger.require(Transfer, receipt.scope_id, receipt.accepted))
    if transfer.answer and transfer.answer.source_id == receipt.source_id:
        transfer.outcome = outcome.status
    if outcome.status != "succeeded" and transfer.acceptance and transfer.acceptance.agent_id == receipt.author:
        transfer.acceptance = None
