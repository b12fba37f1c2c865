"""Handing off a workflow: a revision in a scope of its own, and a hold that reserves the work until it is answered."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import convert, to_builtins
from msgspec.structs import replace

from onward.errors import Refusal
from onward.rules.handoff import citing, closing, forms, receipts
from onward.rules.handoff.journal import journal_of, new_source_id, revision_ref
from onward.rules.handoff.model import Journal, Offer, Revision, Transfer
from onward.rules.handoff.revisions import add_revision, record_boundary
from onward.rules.handoff.views import handoff_view, transfer_at
from onward.rules.ledger import Ledger
from onward.rules.recovery.authority import held
from onward.rules.recovery.claims import require_no_hold
from onward.rules.recovery.deadlines import changing, find, settled
from onward.rules.recovery.events import emit
from onward.rules.recovery.holding import hold_work
from onward.rules.recovery.model import Description, HandedOff, Hold, Step, Workflow
from onward.rules.recovery.notes import append_notes
from onward.rules.recovery.transitions import end_claim, lift_hold, make_recoverable
from onward.rules.scopes import Scope, new_scope_id
from onward.wire.base import SECOND, given, stamp
from onward.wire.handoff import Acknowledge, ReceiptStatus, ReceiverChecks, Statement
from onward.wire.live_state import Verdict, compare
from onward.wire.offers import Acceptance, AnswerHandoff, ClarifyHandoff, HandOff, HandoffView, TakeHandoff
from onward.wire.work import HeldWork, NoteBody

T = TypeVar("T")


def hand_off(ledger: Ledger, request: HandOff, latest_steps: list[Step]) -> HandoffView:
    workflow, me = held(ledger, request.workflow_id, request.lease_token), ledger.caller.agent_id
    name = workflow.name or ledger.require(Description, workflow.id).title
    remaining = [request.next_action] if request.next_action else []
    closing.report_outcome(ledger, workflow, "partial", "The receiver handed the work on.", remaining=remaining)
    if request.next_action:
        append_notes(ledger, workflow, [NoteBody("next_action", request.next_action)])

    scope_id = workflow.handoff.scope_id if workflow.handoff else _new_scope(ledger, workflow, name)
    journal_of(ledger, scope_id)
    from_record = citing.claims_from_record(ledger, workflow, scope_id, latest_steps)
    boundary = citing.boundary_of(ledger, workflow, request, from_record)
    _, content = record_boundary(ledger, scope_id, new_source_id(ledger, scope_id, "boundary-", 6), boundary)
    transfer = add_revision(ledger, scope_id, content, forms.compact_digest(content))
    revision = ledger.require(Revision, *transfer.key())
    revision.fingerprint, revision.from_record = citing.fingerprint_of(ledger, workflow, request), len(from_record)

    lasts = int(request.expires_seconds * SECOND)
    end_claim(ledger, workflow, "released", "handed_off")
    hold = _offer(
        ledger, workflow, transfer, Offer(workflow.id, name, request.to, workflow.generation, lasts, ledger.now + lasts)
    )
    make_recoverable(ledger, workflow, {"trigger": "handed_off"}, planned=True, hold=hold, actor=me)
    return handoff_view(ledger, transfer)


def _new_scope(ledger: Ledger, workflow: Workflow, name: str) -> str:
    parent = ledger.require(Scope, workflow.scope_id)
    summary, ancestors = f"The handoffs of workflow {workflow.id}", (parent.id, *parent.ancestor_ids)
    scope = Scope(new_scope_id(ledger), closing.line(name), summary, ancestors, (), (("workflow", workflow.id),))
    ledger.put(Journal(ledger.put(scope).id, workflow.id))
    return scope.id


def _offer(ledger: Ledger, workflow: Workflow, transfer: Transfer, offer: Offer) -> Hold:
    transfer.offer, workflow.handoff = offer, HandedOff(transfer.scope_id, transfer.revision, is_open=True)
    terms = {"revision": transfer.revision, "to": offer.to, "expires_at": stamp(offer.expires_at)}
    emit(ledger, workflow, "handoff_offered", terms | {"scope_id": transfer.scope_id}, actor=transfer.sender)
    ledger.wake()
    return Hold("reserved", offer.expires_at, (offer.to,) if offer.to else ())


def _reserve(workflow: Workflow, hold: Hold) -> None:
    if workflow.hold and workflow.hold.reason == "reserved":  # a restore's hold for review stays
        workflow.hold = hold


def following(rule: Callable[..., T]) -> Callable[..., T]:
    """A write of the protocol, after which the scope's workflow, if it has one on offer, is brought into line."""

    def write(ledger: Ledger, request: Any, *extra: Any) -> T:
        workflow_id = journal_of(ledger, request.scope_id).workflow_id
        workflow = ledger.get(Workflow, workflow_id) if workflow_id else None
        if (
            workflow is None
            or (handoff := (workflow := settled(ledger, workflow)).handoff) is None
            or not handoff.is_open
        ):
            return rule(ledger, request, *extra)
        before = closing.transfer_of(ledger, handoff)
        answer = rule(ledger, request, *extra)
        _follow(ledger, workflow, handoff, before)
        return answer

    return write


def _follow(ledger: Ledger, workflow: Workflow, handoff: HandedOff, before: Transfer) -> None:
    transfer, head = closing.transfer_of(ledger, handoff), ledger.require(Journal, handoff.scope_id).head
    if head != handoff.revision:
        _offer_anew(ledger, changing(ledger, workflow), before, ledger.require(Transfer, handoff.scope_id, head))
        return
    if (answer := transfer.answer) is None or (answer, transfer.acceptance) == (before.answer, before.acceptance):
        return
    workflow = changing(ledger, workflow)
    ledger.wake()
    if answer != before.answer:
        said = {"revision": handoff.revision, "status": answer.status, "message": answer.message}
        checks = {verdict.aspect: verdict.result for verdict in answer.verdicts}
        emit(ledger, workflow, "handoff_answered", said | {"checks": checks}, actor=answer.agent_id)
    if acceptance := transfer.acceptance:
        workflow.handoff = replace(handoff, receiver=acceptance.agent_id, receipt_id=acceptance.source_id)
        _reserve(
            workflow, Hold("reserved", transfer.offer.expires_at if transfer.offer else None, (acceptance.agent_id,))
        )
    elif answer.status != "needs_clarification" or before.acceptance:
        closing.end_offer(ledger, workflow, "declined")
        if workflow.hold and workflow.hold.reason == "reserved":
            lift_hold(ledger, workflow)


def _offer_anew(ledger: Ledger, workflow: Workflow, old: Transfer, new: Transfer) -> None:
    """The offer moves to a newer revision, which must be answered afresh."""
    assert old.offer is not None
    closing.end_offer(ledger, workflow, "superseded")
    ledger.require(Revision, *new.key()).fingerprint = ledger.require(Revision, *old.key()).fingerprint
    _reserve(workflow, _offer(ledger, workflow, new, replace(old.offer, expires_at=ledger.now + old.offer.lasts)))


acknowledge = following(receipts.acknowledge)


def transfer_for(ledger: Ledger, workflow_id: str, revision: int | None) -> Transfer:
    """That revision of the work's offers, or the latest. One committed while nothing was on offer is not among them."""
    handoff = find(ledger, workflow_id).handoff
    transfer = transfer_at(ledger, handoff.scope_id, revision or handoff.revision) if handoff else None
    if transfer is None or transfer.offer is None:
        raise Refusal("HANDOFF_NOT_FOUND", "No such offer was made of this work. List the handoffs.")
    return transfer


def answer_handoff(ledger: Ledger, request: AnswerHandoff) -> HandoffView:
    return handoff_view(ledger, _answer(ledger, request, request.status))


def take_handoff(ledger: Ledger, request: TakeHandoff) -> HeldWork:
    _answer(ledger, request, "accepted")
    workflow = changing(ledger, ledger.require(Workflow, request.workflow_id))
    require_no_hold(ledger, workflow)
    return hold_work(ledger, workflow, given(request.lease_seconds))


def _answer(ledger: Ledger, request: Acceptance, status: ReceiptStatus) -> Transfer:
    transfer, me = transfer_for(ledger, request.workflow_id, request.revision), ledger.caller.agent_id
    receipts.require_say(journal_of(ledger, transfer.scope_id), transfer, me)
    receipts.require_open(transfer)
    verdicts = compare(ledger.require(Revision, *transfer.key()).fingerprint, request.observed, request.attested)
    if status == "accepted" and not all(verdict.is_confirmed for verdict in verdicts):
        raise _unconfirmed(verdicts)
    receipt = Acknowledge(
        scope_id=transfer.scope_id,
        source_id=new_source_id(ledger, transfer.scope_id, "receipt-", 6),
        receiver=me,
        status=status,
        selection="exact",
        revision=revision_ref(transfer.revision),
        receiver_checks=convert({verdict.aspect: _in_protocol(verdict) for verdict in verdicts}, ReceiverChecks),
        message=closing.line(request.message) if request.message else None,
    )
    acknowledge(ledger, receipt, verdicts)
    return ledger.require(Transfer, *transfer.key())


def _in_protocol(verdict: Verdict) -> str:
    if verdict.result == "drifted":
        return "mismatch" if verdict.aspect == "live_state" else "insufficient"
    return "confirmed" if verdict.is_confirmed else "not_checked"


def _unconfirmed(verdicts: list[Verdict]) -> Refusal:
    drift = [
        str(finding)
        for verdict in verdicts
        if verdict.result == "drifted"
        for finding in verdict.findings
        if finding.has_drifted
    ]
    unchecked = [verdict.aspect for verdict in verdicts if verdict.result == "not_checked"]
    faults = [f"Drift: {'; '.join(drift[:5])}{' and more' if drift[5:] else ''}. Mend it, or decline."] if drift else []
    faults += [f"Not checked: {', '.join(unchecked)}."] if unchecked else []
    aspects = [verdict.aspect for verdict in verdicts if not verdict.is_confirmed]
    message = f"Not accepted. {' '.join(faults)} To accept on your own word, attest to: {', '.join(aspects)}."
    return Refusal("HANDOFF_NOT_CONFIRMED", message, unconfirmed=aspects, verdicts=to_builtins(verdicts))


def clarify_handoff(ledger: Ledger, request: ClarifyHandoff) -> HandoffView:
    """The sender's answer to a question is part of the handoff, so it makes a new revision."""
    old, caller = transfer_for(ledger, request.workflow_id, request.revision), ledger.caller
    receipts.require_head(journal_of(ledger, old.scope_id), old.revision)
    receipts.require_open(old)
    if not (caller.is_admin or caller.agent_id == old.sender):
        raise Refusal("FORBIDDEN", f"Only the sender, {old.sender!r}, or an admin may add to this handoff.")
    earlier = ledger.require(Revision, *old.key())
    if len(earlier.content.state) >= 64:
        raise Refusal("LIMIT_REACHED", "This handoff has 64 statements. Wake the work and hand it off again.", limit=64)
    question = old.answer.message if old.answer and old.answer.status == "needs_clarification" else None
    text = f"Asked: {question[:2000]} Answered: {request.answer}" if question else request.answer
    said = citing.recorded(
        ledger, old.scope_id, "clarification", text, {"question": question, "answer": request.answer}
    )
    content = replace(
        earlier.content, generation=None, state=[*earlier.content.state, Statement(said.text, said.evidence)]
    )
    new = add_revision(ledger, old.scope_id, content, forms.compact_digest(content))
    new.differs_from_boundary = old.differs_from_boundary
    ledger.require(Revision, *new.key()).from_record = earlier.from_record
    _offer_anew(ledger, changing(ledger, ledger.require(Workflow, request.workflow_id)), old, new)
    return handoff_view(ledger, new)
