"""The PowerContext protocol: contracts, handoffs, acknowledgements and outcomes."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from onward.errors import Refusal
from onward.operations.operation import Operation, Reply
from onward.outside import model
from onward.rules.handoff import drafting, journal, receipts, reports, revisions
from onward.rules.handoff.model import Journal, Revision, Source, Transfer
from onward.rules.handoff.offers import following
from onward.rules.ledger import Slot
from onward.wire import handoff as wire

if TYPE_CHECKING:
    from onward.operations.call import Call


def its_journal(request: Any) -> list[Slot]:
    return [(Journal, (request.scope_id,))]


def its_source(request: Any) -> list[Slot]:
    return [(Journal, (request.scope_id,)), (Source, (request.scope_id, request.source_id))]


def its_evidence(request: wire.Commit) -> list[Slot]:
    return its_journal(request) + journal.source_slots(request.scope_id, request.handoff.content.citations)


def its_revision(request: wire.Acknowledge) -> list[Slot]:
    if request.revision is None:
        return its_source(request)
    key = (request.scope_id, request.revision.revision)
    return [*its_source(request), (Revision, key), (Transfer, key)]


def its_receipt(request: wire.RecordOutcome) -> list[Slot]:
    receipt = request.outcome.handoff_receipt_ref
    return its_source(request) + ([(Source, (request.scope_id, receipt.source_id))] if receipt else [])


async def drafted(call: Call, request: wire.Prepare) -> wire.Draft:
    """Ask the model, holding no lock. An unusable draft gets one more try, with the reason."""
    settings = call.service.settings
    if not settings.model_url:
        message = "No model is set up. Write the handoff yourself, or set ONWARD_MODEL_URL on the server."
        raise Refusal("HANDOFF_GENERATION_UNAVAILABLE", message)
    question = await call.read(lambda ledger: drafting.question(ledger, request))
    messages = [model.Message("system", drafting.INSTRUCTIONS), model.Message("user", question)]
    try:
        async with asyncio.timeout(settings.model_timeout_seconds):
            for _ in range(2):
                answer = await model.complete(settings, messages, drafting.answer_schema(request))
                try:
                    return drafting.draft_from(request, answer)
                except drafting.Unusable as unusable:
                    fault = unusable
                messages += [model.Message("assistant", answer), model.Message("user", f"{fault}. Answer again.")]
    except TimeoutError:
        message = f"The model took over {settings.model_timeout_seconds:g} s. Try again, or give it less evidence."
        raise Refusal("INFERENCE_TIMEOUT", message) from None
    message = f"The model's draft was unusable twice. {fault}. Try again, or write the handoff yourself."
    raise Refusal("INFERENCE_UNAVAILABLE", message, reason=fault.reason)


async def prepare_handoff(call: Call, request: wire.Prepare) -> wire.Draft:
    await call.read(lambda ledger: journal.journal_of(ledger, request.scope_id))
    draft = await drafted(call, request)
    return await call.read(lambda ledger: drafting.sealed(ledger, request.scope_id, draft))


async def activate_handoff(call: Call, request: wire.Activate) -> wire.Activation | Reply:
    ignored = await call.read(lambda ledger: drafting.ignored(ledger, request))
    return ignored or await call.write(drafting.activate, await drafted(call, request))


def _declared(text: str) -> dict[str, Any]:
    return {"text": text, "basis": "declared", "evidence": []}


SCOPE = {"scope_id": "scp_<from create_scope>"}
LOG = {"name": "content", "source_id": "test-log"}
CITED = [{"kind": "source", "source_ref": LOG}]
AIM = {"objective": "Port billing to the new API"}
CONTRACT = {
    "schema": "powercontext.work-contract.v1",
    "trust": "untrusted_input",
    **AIM,
    "facts": [],
    "in_scope": ["Invoices and refunds"],
    "exclusions": ["Tax rules"],
    "completion_criteria": ["The billing tests pass"],
    "authorization_notes": [],
    "open_questions": [],
}
BOUNDARY = {
    "schema": "powercontext.current-work-handoff.v1",
    "trust": "untrusted_input",
    **AIM,
    "state": [_declared("Invoices are ported")],
    "disposition": "continuable",
    "next_action": _declared("Port refunds"),
    "omissions": ["The load test was not run"],
}
DRAFT = {
    **AIM,
    "state": [{"text": "Invoices are ported", "citations": CITED}],
    "disposition": "continuable",
    "next_action": {"text": "Port refunds", "citations": CITED},
    "omissions": [],
}
PREPARED = {
    "schema": "powercontext.prepared-handoff.v1",
    **SCOPE,
    "base": None,
    "content": {"schema": "powercontext.handoff.v1", **DRAFT},
}
QUESTION = {
    "receiver": "bob",
    "status": "needs_clarification",
    "selection": "exact",
    "revision": {"family": "handoff", "artifact_id": "handoff", "revision": 1},
    "message": "Which branch has the invoices?",
}
OUTCOME = {
    "schema": "powercontext.task-outcome.v1",
    "trust": "untrusted_observation",
    **AIM,
    "status": "succeeded",
    "summary": "Refunds are ported",
    "observations": [_declared("The billing tests pass")],
    "checks": [{"name": "load test", "status": "skipped", "basis": "declared", "evidence": []}],
    "produced_artifacts": [],
    "remaining_work": [],
}
RECORDING = "SOURCE_CONFLICT HANDOFF_EVIDENCE_NOT_FOUND"
DRAFTING = "HANDOFF_EVIDENCE_NOT_FOUND HANDOFF_GENERATION_UNAVAILABLE INFERENCE_UNAVAILABLE INFERENCE_TIMEOUT"
ACCEPTING = "HANDOFF_ALREADY_ACCEPTED HANDOFF_SUPERSEDED HANDOFF_CLOSED WORKFLOW_HELD"

# fmt: off
OPERATIONS = [
    Operation(
        "capture_content_source", "POST /v1/sources/content", "Keep a text under an id, to be cited as evidence.",
        "write", wire.Capture, wire.Captured, journal.capture, needs=its_source, status=202, errors="SOURCE_CONFLICT",
        example=SCOPE | {"source_id": "test-log", "content": "41 passed"},
    ),
    Operation(
        "create_work_contract", "POST /v1/work/contracts/create", "Record what the work is, and when it is done.",
        "write", wire.CreateContract, wire.WorkReceipt, journal.create_contract, needs=its_source, status=202,
        errors=RECORDING, example=SCOPE | {"source_id": "contract-1", "contract": CONTRACT},
    ),
    Operation(
        "handoff_current_work", "POST /v1/work/handoffs/prepare-current",
        "Record where the work stands, and get a handoff that is ready to commit.",
        "write", wire.HandOffCurrent, wire.PreparedWork, revisions.hand_off_current, needs=its_source,
        errors=RECORDING, example=SCOPE | {"source_id": "boundary-1", "handoff": BOUNDARY},
    ),
    Operation(
        "prepare_handoff", "POST /v1/handoff/prepare", "Have a model draft a handoff from evidence.",
        "write", wire.Prepare, wire.Draft, handler=prepare_handoff, needs=its_journal,
        errors=DRAFTING, example=SCOPE | AIM | {"evidence": CITED},
    ),
    Operation(
        "activate_handoff", "POST /v1/handoff/activate", "Have a model draft a handoff, once for each boundary.",
        "write", wire.Activate, wire.Activation, handler=activate_handoff, needs=its_journal,
        errors=DRAFTING, example=SCOPE | AIM | {"boundary_source": LOG},
    ),
    Operation(
        "finalize_handoff", "POST /v1/handoff/finalize", "Check a draft's evidence, and make it ready to commit.",
        "write", wire.Finalize, wire.Prepared, revisions.finalize, needs=its_journal,
        errors="HANDOFF_EVIDENCE_NOT_FOUND INVALID_HANDOFF_GENERATION", example=SCOPE | {"draft": DRAFT},
    ),
    Operation(
        "commit_handoff", "POST /v1/handoff/commit", "Make a prepared handoff the scope's newest revision.",
        "write", wire.Commit, wire.Committed, following(revisions.commit), needs=its_evidence,
        errors="REVISION_CONFLICT HANDOFF_EVIDENCE_NOT_FOUND INVALID_HANDOFF_GENERATION",
        example=SCOPE | {"handoff": PREPARED},
    ),
    Operation(
        "continue_handoff", "POST /v1/handoff/continue", "Read a handoff, with a check of its evidence.",
        "read", wire.Continue, wire.Resolution, revisions.resolve, needs=its_journal,
        errors="ARTIFACT_NOT_FOUND", example=SCOPE | {"selection": "latest"},
    ),
    Operation(
        "prepare_handoff_hint", "POST /v1/handoff/hint", "Read a handoff as a short text for a model's context.",
        "read", wire.AskHint, wire.Hint, reports.hint, needs=its_journal,
        errors="ARTIFACT_NOT_FOUND", example=SCOPE | {"selection": "latest"},
    ),
    Operation(
        "acknowledge_handoff", "POST /v1/work/handoffs/acknowledge", "Accept or decline a handoff, or ask about it.",
        "write", wire.Acknowledge, wire.Acknowledgement, following(receipts.acknowledge), needs=its_revision,
        errors=f"ARTIFACT_NOT_FOUND SOURCE_CONFLICT RECEIPT_IDENTITY INVALID_ACCESS_REQUEST {ACCEPTING}",
        example=SCOPE | {"source_id": "receipt-1"} | QUESTION,
    ),
    Operation(
        "record_task_outcome", "POST /v1/work/outcomes/record", "Record how the work ended.",
        "write", wire.RecordOutcome, wire.WorkReceipt, following(receipts.record_outcome), needs=its_receipt,
        status=202, errors=RECORDING, example=SCOPE | {"source_id": "outcome-1", "outcome": OUTCOME},
    ),
]
# fmt: on
