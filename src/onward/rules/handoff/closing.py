"""What a workflow's ordinary changes mean for its handoff: the offer ends, or the receiver's outcome is recorded.

The recovery rules call these, so that no way of ending can forget the handoff.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from onward.rules.handoff.journal import append_record, new_source_id, reference
from onward.rules.handoff.model import Journal, Source, Transfer
from onward.rules.handoff.receipts import is_withdrawn, link_outcome
from onward.rules.ledger import Ledger
from onward.rules.recovery.events import emit
from onward.rules.recovery.model import Description, HandedOff, Workflow
from onward.wire.handoff import MAX_TEXT, Check, Claim, Outcome, OutcomeStatus
from onward.wire.masking import mask
from onward.wire.offers import OfferState
from onward.wire.recovery import CheckReport

ONWARD = "onward"  # the author of an outcome that no agent reported


def line(text: str) -> str:
    """Any text as the protocol will take it."""
    text = mask(text).strip() or "(blank)"
    return text if len(text) <= MAX_TEXT else text[: MAX_TEXT - 6] + " [cut]"


def declared(text: str) -> Claim:
    return Claim(line(text), "declared", [])


def transfer_of(ledger: Ledger, handoff: HandedOff) -> Transfer:
    ledger.get(Journal, handoff.scope_id)  # the lock comes first
    return ledger.require(Transfer, handoff.scope_id, handoff.revision)


def end_offer(ledger: Ledger, workflow: Workflow, state: OfferState) -> None:
    """An acceptance lapses with the offer, unless the work was taken."""
    handoff = workflow.handoff
    if handoff is None or not handoff.is_open:
        return
    transfer = ledger.edit(transfer_of(ledger, handoff))
    assert transfer.offer is not None
    transfer.offer, workflow.handoff = replace(transfer.offer, state=state), replace(handoff, is_open=False)
    metadata, by_clock = {"revision": handoff.revision, "state": state}, state == "expired"
    emit(
        ledger,
        workflow,
        "handoff_ended",
        metadata,
        actor=None if by_clock else ledger.caller.agent_id,
        by_clock=by_clock,
    )
    ledger.wake()
    if state != "taken":
        release_receiver(ledger, workflow, "cancelled", f"The offer was {state} before the work was taken.")


def on_grant(ledger: Ledger, workflow: Workflow) -> None:
    end_offer(ledger, workflow, "taken")
    if workflow.handoff and workflow.handoff.receiver != ledger.caller.agent_id:
        release_receiver(
            ledger, workflow, "partial", f"The receiver let the work go, and {ledger.caller.agent_id} took it."
        )


def on_cancel(ledger: Ledger, workflow: Workflow) -> None:
    end_offer(ledger, workflow, "withdrawn")
    release_receiver(ledger, workflow, "cancelled", "The workflow was cancelled.")


def release_receiver(ledger: Ledger, workflow: Workflow, status: OutcomeStatus, summary: str) -> None:
    """The work is no longer the receiver's. If it has reported no outcome, this is the outcome."""
    if (handoff := workflow.handoff) and handoff.receiver:
        if transfer_of(ledger, handoff).outcome is None:
            report_outcome(ledger, workflow, status, summary, author=ONWARD)
        ledger.edit(transfer_of(ledger, handoff)).acceptance = None
        workflow.handoff = replace(handoff, receiver=None, receipt_id=None)


def report_outcome(
    ledger: Ledger,
    workflow: Workflow,
    status: OutcomeStatus,
    summary: str,
    checks: Sequence[CheckReport] = (),
    *,
    remaining: Sequence[str] = (),
    author: str | None = None,
) -> None:
    """Record the outcome against the receipt of the receiver who held the work, if a receiver did."""
    handoff = workflow.handoff
    if handoff is None or handoff.receipt_id is None:
        return
    transfer_of(ledger, handoff)
    receipt = ledger.require(Source, handoff.scope_id, handoff.receipt_id)
    if is_withdrawn(ledger, receipt):
        return
    record = f"The record has {workflow.step_count} steps and {workflow.version} checkpoints."
    outcome = Outcome(
        schema="powercontext.task-outcome.v1",
        trust="untrusted_observation",
        objective=line(ledger.require(Description, workflow.id).objective),
        status=status,
        summary=line(summary),
        handoff_receipt_ref=reference(receipt.source_id),
        observations=[
            declared(record),
            *(declared(f"The effect {each.name!r} is in doubt.") for each in workflow.doubts[:32]),
        ],
        checks=[
            Check(
                name=line(each.name),
                status=each.status,
                details=line(each.details) if each.details else None,
                basis="declared",
                evidence=[],
            )
            for each in checks
        ],
        produced_artifacts=[],
        remaining_work=list(map(line, remaining)),
    )
    link_outcome(ledger, receipt, outcome)
    source_id = new_source_id(ledger, handoff.scope_id, "outcome-", 6)
    append_record(ledger, handoff.scope_id, source_id, "task-outcome", outcome, author=author)
    metadata = {"revision": handoff.revision, "status": status, "receiver": handoff.receiver}
    emit(ledger, workflow, "handoff_outcome", metadata, actor=None if author else handoff.receiver)
