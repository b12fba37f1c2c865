"""Handing off a workflow: the offer, the inbox, the answer, and the view from contract to outcome."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.json import decode

from onward.engine.queries import handoff as queries
from onward.operations.call import encode
from onward.operations.operation import Operation, Reply
from onward.operations.recovery.workflows import HOLDER_ERRORS, W, found, its_description, its_workflow
from onward.rules.handoff import offers, views
from onward.rules.handoff.citing import CITED_STEPS
from onward.rules.ledger import Ledger
from onward.rules.scopes import chosen_scope
from onward.wire import offers as wire
from onward.wire.base import Page, given
from onward.wire.handoff import Contract
from onward.wire.work import HeldWork

if TYPE_CHECKING:
    from onward.operations.call import Call


async def hand_off_work(call: Call, request: wire.HandOff) -> Reply:
    return await call.write(
        offers.hand_off, await queries.latest_steps(call.service.store, request.workflow_id, CITED_STEPS)
    )


async def preview_handoff(call: Call, request: wire.HandOff) -> Reply:
    steps = await queries.latest_steps(call.service.store, request.workflow_id, CITED_STEPS)

    def rehearse(ledger: Ledger) -> Reply:
        reply = Reply(encode(offers.hand_off(ledger, request, steps)))
        ledger.discard()
        return reply

    return await call.read(rehearse)


async def get_handoff(call: Call, request: wire.GetHandoff) -> wire.HandoffView:
    def show(ledger: Ledger) -> wire.HandoffView:
        return views.handoff_view(ledger, offers.transfer_for(ledger, request.workflow_id, request.revision))

    async for _ in call.chances(request.wait_seconds):
        view = await call.read(show)
        if not view.awaits_answer:
            break
    return view


async def get_inbox(call: Call, request: wire.GetInbox) -> wire.Inbox:
    async for _ in call.chances(request.wait_seconds):
        now = call.service.now()
        offered, asked = (
            [transfer for transfer in each if transfer.offer and transfer.offer.expires_at > now]
            for each in await queries.inbox(call.service.store, call.caller, given(request.limit))
        )
        if offered or asked:
            break
    return await call.read(
        lambda ledger: wire.Inbox(views.handoff_views(ledger, offered), views.handoff_views(ledger, asked))
    )


async def list_handoffs(call: Call, request: wire.ListHandoffs) -> Page[wire.HandoffView]:
    page = await queries.transfers(call.service.store, call.caller, request)
    return Page(
        await call.read(lambda ledger: views.handoff_views(ledger, page.items)), page.next_cursor, page.has_more
    )


async def _continuity(
    call: Call, scope_id: str | None, request: wire.GetScopeContinuity | wire.GetWorkContinuity
) -> wire.Continuity:
    page = await queries.timeline(call.service.store, scope_id or "", request.cursor, given(request.limit))
    return await call.read(
        lambda ledger: views.continuity(ledger, scope_id, request.revision, page.items, page.next_cursor)
    )


async def get_scope_continuity(call: Call, request: wire.GetScopeContinuity) -> wire.Continuity:
    return await _continuity(call, await call.read(lambda ledger: chosen_scope(ledger, request.scope_id)), request)


async def get_work_continuity(call: Call, request: wire.GetWorkContinuity) -> wire.Continuity:
    workflow = await found(call, request.workflow_id)
    view = await _continuity(call, workflow.handoff.scope_id if workflow.handoff else None, request)
    if entry := await call.read(lambda ledger: views.contract_entry(ledger, workflow)):
        view.contract, view.contract_records = decode(entry.content, type=Contract), view.contract_records + 1
        view.timeline[:0] = [] if request.cursor else [views.milestone(entry)]
    return view


H = f"{W}/handoff"
OFFER = {
    "to": "bob",
    "next_action": "Port refunds",
    "omissions": ["The load test was not run"],
    "fingerprint": [{"kind": "command", "name": "pytest"}],
}
ACCEPTANCE = {"revision": 1, "observed": OFFER["fingerprint"], "attested": ["live_state", "authorization"]}
ANSWERING = "HANDOFF_NOT_FOUND HANDOFF_SUPERSEDED HANDOFF_CLOSED"
ACCEPTING = f"{ANSWERING} HANDOFF_ALREADY_ACCEPTED WORKFLOW_HELD HANDOFF_NOT_CONFIRMED"

# fmt: off
OPERATIONS = [
    Operation(
        "hand_off_work", f"POST {H}", "Build a handoff from the record, give up the lease and reserve the work.",
        "write", wire.HandOff, wire.HandoffView, handler=hand_off_work, needs=its_description, status=201,
        token_compared=False, counted=False, errors=f"{HOLDER_ERRORS} LIMIT_REACHED", example=OFFER,
    ),
    Operation(
        "preview_handoff", f"POST {H}/preview", "Show the handoff that would be made, and write nothing.",
        "write", wire.HandOff, wire.HandoffView, handler=preview_handoff, needs=its_description,
        errors=f"{HOLDER_ERRORS} LIMIT_REACHED", example=OFFER,
    ),
    Operation(
        "get_handoff", f"GET {H}", "Read the work's handoff. With `wait_seconds`, wait until it is answered or ends.",
        "read", wire.GetHandoff, wire.HandoffView, handler=get_handoff, needs=its_workflow, errors="HANDOFF_NOT_FOUND",
    ),
    Operation(
        "get_inbox", "GET /api/v1/inbox", "Wait for offers to you, and for questions about your own offers.",
        "read", wire.GetInbox, wire.Inbox, handler=get_inbox, example={"wait_seconds": 0},
    ),
    Operation(
        "answer_handoff", f"POST {H}/answer", "Accept, decline or ask for clarification. This starts nothing.",
        "write", wire.AnswerHandoff, wire.HandoffView, offers.answer_handoff, needs=its_workflow,
        errors=f"{ACCEPTING} INVALID_REQUEST", example=ACCEPTANCE | {"status": "accepted"},
    ),
    Operation(
        "take_handoff", f"POST {H}/take", "Accept and take the lease, in one transaction.",
        "write", wire.TakeHandoff, HeldWork, offers.take_handoff, needs=its_description,
        errors=ACCEPTING, example=ACCEPTANCE,
    ),
    Operation(
        "clarify_handoff", f"POST {H}/clarify", "Answer a question about your offer. That makes a new revision.",
        "write", wire.ClarifyHandoff, wire.HandoffView, offers.clarify_handoff, needs=its_workflow,
        errors=f"{ANSWERING} LIMIT_REACHED", example={"revision": 1, "answer": "The branch is billing-v2"},
    ),
    Operation(
        "list_handoffs", "GET /api/v1/handoffs", "List handoffs of both kinds, newest first, with their states.",
        "read", wire.ListHandoffs, Page[wire.HandoffView], handler=list_handoffs,
    ),
    Operation(
        "get_work_continuity", f"GET {W}/continuity", "Follow the work from its contract to its outcome.",
        "read", wire.GetWorkContinuity, wire.Continuity, handler=get_work_continuity, errors="HANDOFF_NOT_FOUND",
    ),
    Operation(
        "get_scope_continuity", "GET /api/v1/scopes/{scope_id}/continuity", "Follow a scope from contract to outcome.",
        "read", wire.GetScopeContinuity, wire.Continuity, handler=get_scope_continuity,
        errors="SCOPE_NOT_FOUND HANDOFF_NOT_FOUND",
    ),
]
# fmt: on
