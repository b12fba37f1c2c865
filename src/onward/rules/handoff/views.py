"""Onward's own views of handoffs: one transfer, and the timeline from contract to outcome."""

from msgspec.json import decode

from onward.errors import Refusal
from onward.rules.handoff.journal import entry_of, journal_of, reference
from onward.rules.handoff.model import Entry, Journal, Revision, Source, Transfer
from onward.rules.ledger import Ledger
from onward.rules.recovery.model import Workflow
from onward.rules.scopes import Scope
from onward.wire.base import stamp
from onward.wire.handoff import Contract, Outcome, Receipt
from onward.wire.offers import AnswerView, Continuity, HandoffView, Milestone, OfferView


def contract_entry(ledger: Ledger, workflow: Workflow) -> Entry | None:
    if workflow.contract_id is None:
        return None
    source = ledger.get(Source, workflow.scope_id, workflow.contract_id)
    if source is None or source.kind != "work-contract":
        message = f"The work's scope has no contract {workflow.contract_id!r}. Create the contract there first."
        raise Refusal("SOURCE_NOT_FOUND", message)
    return entry_of(ledger, source)


def contract_of(ledger: Ledger, workflow: Workflow) -> Contract | None:
    entry = contract_entry(ledger, workflow)
    return decode(entry.content, type=Contract) if entry else None


def handoff_lines(ledger: Ledger, workflow: Workflow) -> tuple[list[str], list[str]]:
    """For the brief: what the latest handoff says beyond the record, and what it leaves out."""
    if workflow.handoff is None:
        return [], []
    key = (workflow.handoff.scope_id, workflow.handoff.revision)
    ledger.want([(Transfer, key), (Revision, key)])
    transfer, revision = ledger.require(Transfer, *key), ledger.require(Revision, *key)
    offer, answer, content = transfer.offer, transfer.answer, revision.content
    assert offer is not None
    lines = [
        f"Revision {transfer.revision} ({content.disposition}), from {transfer.sender} to {offer.to or 'anyone'} "
        f"at {stamp(transfer.created_at)}; the offer is {offer.state}"
    ]
    if answer:
        lines.append(f"{answer.agent_id}: {answer.status}" + (f" ({answer.message})" if answer.message else ""))
    lines += [f"Outcome: {transfer.outcome}"] if transfer.outcome else []
    lines += [statement.text for statement in content.state[revision.from_record :]]
    return lines, [omission.text for omission in content.omissions]


def transfer_at(ledger: Ledger, scope_id: str | None, revision: int | None) -> Transfer:
    """That revision's, or the newest one's."""
    head = journal_of(ledger, scope_id).head if scope_id else 0
    if not 0 < (revision or head) <= head:
        has = f"The newest is revision {head}" if head else "Nothing was handed off here"
        raise Refusal("HANDOFF_NOT_FOUND", f"There is no such handoff. {has}.")
    return ledger.require(Transfer, scope_id, revision or head)


def handoff_views(ledger: Ledger, transfers: list[Transfer]) -> list[HandoffView]:
    ledger.want(
        slot
        for each in transfers
        for slot in ((Revision, each.key()), (Scope, (each.scope_id,)), (Journal, (each.scope_id,)))
    )
    return [handoff_view(ledger, transfer) for transfer in transfers]


def handoff_view(ledger: Ledger, transfer: Transfer) -> HandoffView:
    revision, offer, answer = ledger.require(Revision, *transfer.key()), transfer.offer, transfer.answer
    return HandoffView(
        scope_id=transfer.scope_id,
        scope_title=ledger.require(Scope, transfer.scope_id).title,
        revision=transfer.revision,
        is_head=transfer.revision >= ledger.require(Journal, transfer.scope_id).head,
        sender=transfer.sender,
        created_at=stamp(transfer.created_at),
        offer=OfferView(offer.workflow_id, offer.name, offer.to, offer.state, stamp(offer.expires_at), offer.generation)
        if offer
        else None,
        transfer_state=transfer.transfer_state,
        outcome_state=transfer.outcome_state,
        accepted_by=transfer.acceptance.agent_id if transfer.acceptance else None,
        answer=AnswerView(answer.status, answer.agent_id, answer.message, answer.verdicts) if answer else None,
        outcome_status=transfer.outcome,
        differs_from_boundary=transfer.differs_from_boundary,
        content=revision.content,
        fingerprint=revision.fingerprint,
    )


def continuity(
    ledger: Ledger, scope_id: str | None, revision: int | None, rows: list[Entry | Transfer], next_cursor: str | None
) -> Continuity:
    journal = journal_of(ledger, scope_id) if scope_id else Journal("")
    transfer = transfer_at(ledger, scope_id, revision) if revision or journal.head else None
    active = transfer.answer if transfer and transfer.transfer_state == "accepted" else None
    ledger.want((Revision, row.key()) for row in rows if isinstance(row, Transfer))
    return Continuity(
        scope_id=scope_id,
        transfer_state=transfer.transfer_state if transfer else "not_applicable",
        outcome_state=transfer.outcome_state if transfer else "not_expected",
        active_receipt_ref=reference(active.source_id) if active else None,
        handoff_result_covered=transfer is not None and transfer.outcome_state == "covered",
        contract_records=journal.records.get("work-contract", 0),
        handoff_records=journal.records.get("handoff-boundary", 0),
        acknowledgement_records=journal.records.get("handoff-receipt", 0),
        outcome_records=journal.records.get("task-outcome", 0),
        handoff=handoff_view(ledger, transfer) if transfer else None,
        timeline=[milestone(row) if isinstance(row, Entry) else _committed(ledger, row) for row in rows],
        next_cursor=next_cursor,
    )


def _committed(ledger: Ledger, transfer: Transfer) -> Milestone:
    content = ledger.require(Revision, *transfer.key()).content
    return Milestone(
        kind="revision",
        author=transfer.sender,
        created_at=stamp(transfer.created_at),
        text=content.next_action.text if content.next_action else None,
        revision=transfer.revision,
        status=content.disposition,
    )


def milestone(entry: Entry) -> Milestone:
    source = entry.source
    assert source.kind != "content"
    step = Milestone(
        kind=source.kind,
        author=source.author,
        created_at=stamp(entry.created_at),
        text=None,
        source_id=source.source_id,
    )
    if source.kind == "handoff-receipt":
        receipt = decode(entry.content, type=Receipt)
        step.text, step.status, step.verdicts = receipt.message, receipt.status, entry.verdicts
        step.revision = receipt.selected_revision.revision if receipt.selected_revision else None
    elif source.kind == "task-outcome":
        outcome = decode(entry.content, type=Outcome)
        step.text, step.status, step.checks = outcome.summary, outcome.status, outcome.checks
    else:
        step.text = decode(entry.content)["objective"]
    return step
