"""One receiver at a time, and an outcome from that receiver alone."""

import json

import pytest

from tests.support.agents import has, ok, refused
from tests.support.handoffs import CONFIRMED, Desk, revision, source
from tests.support.waiting import at_once


@pytest.fixture(autouse=True)
def _committed(sender):
    sender.commit()


def test_the_states_follow_a_handoff_to_its_outcome(sender, receiver):
    assert sender.states() == ("awaiting_receipt", "not_expected")
    ok(receiver.answer("needs_clarification"))
    assert sender.states() == ("needs_clarification", "not_expected")
    ok(receiver.answer(source_id="r"))
    has(sender.continuity(), outcome_state="awaiting_outcome", active_receipt_ref=source("r"))
    ok(receiver.report("r"), 202)
    has(sender.continuity(), outcome_state="covered", handoff_records=1, acknowledgement_records=2, outcome_records=1)
    sender.commit(objective="More")
    assert (sender.states(), sender.states(revision=1)[1]) == (("awaiting_receipt", "not_expected"), "covered")

    whole, page, paged = sender.continuity()["timeline"], {"next_cursor": ""}, []
    while page["next_cursor"] is not None:
        page = sender.continuity(limit=2, cursor=page["next_cursor"])
        paged += page["timeline"]
    assert paged == whole
    assert [each["author"] for each in whole] == ["ada", "ada", "bob", "bob", "bob", "ada", "ada"]


def test_of_racing_receivers_one_wins(server, start_server, sender):
    servers = (server, start_server())
    desks = [Desk(servers[n % 2].agent(f"rival-{n}"), sender.scope_id) for n in range(6)]
    replies = at_once([desk.answer for desk in desks])

    holders = [refused(reply, 409, "handoff_already_accepted")["holder"] for reply in replies if not reply.is_success]
    assert holders == [sender.continuity()["handoff"]["accepted_by"]] * 5


def test_an_acceptance_stands_until_its_holder_declines_or_does_not_succeed(sender, receiver, bystander):
    ok(receiver.answer(source_id="first"))
    for status in ("declined", "needs_clarification"):
        ok(bystander.answer(status, receiver="bob"))
    assert sender.states() == ("accepted", "awaiting_outcome")
    refused(bystander.answer(source_id="second"), 409, "handoff_already_accepted")

    ok(receiver.answer("declined"))
    refused(receiver.report("first"), 403, "forbidden")
    ok(receiver.answer(source_id="first"))  # a replay, which takes nothing back
    ok(bystander.answer(source_id="second"))
    ok(bystander.report("second", status="partial"))
    ok(receiver.answer(source_id="third"))
    ok(receiver.report("third"))
    refused(bystander.answer(), 409, "handoff_already_accepted")


def test_a_superseded_revision_cannot_be_accepted_but_a_timely_acceptance_runs_its_course(sender, receiver, bystander):
    receipt = ok(receiver.answer(source_id="r"))["receipt"]
    sender.commit(objective="More")

    assert refused(bystander.answer(), 409, "handoff_superseded") == {"current_revision": revision(2)}
    assert ok(receiver.answer(source_id="r"))["receipt"] == receipt
    ok(receiver.report("r"))
    ok(bystander.answer(number=2))


@pytest.mark.only_on("sqlite")
def test_identity_comes_from_the_key(sender, receiver, bystander):
    refused(bystander.answer(receiver="bob"), 422, "invalid_access_request")
    proxy = ok(bystander.answer("declined", receiver="bob", source_id="proxy"))["receipt_identity"]
    assert (proxy["principal"]["id"], proxy["receiver_identity_matches"]) == ("cy", False)
    refused(receiver.answer("declined", source_id="proxy"), 409, "receipt-identity")
    refused(receiver.answer(receiver_checks=CONFIRMED | {"capability": "not_checked"}), 422, "invalid_request")
    refused(receiver.answer("declined", message=None), 422, "invalid_request")
    ok(receiver.answer(source_id="r"))
    refused(bystander.report("r"), 403, "forbidden")


@pytest.mark.only_on("sqlite")
def test_only_an_exact_acceptance_can_have_an_outcome_and_no_text_passes_for_one(sender, receiver):
    ok(receiver.answer(source_id="prepared", selection="prepared", prepared=sender.prepare(), revision=None))
    assert sender.states()[0] == "awaiting_receipt"
    ok(receiver.answer("needs_clarification", source_id="question"))
    ok(receiver.answer(source_id="real"))
    forged = json.loads(ok(sender.get("sources/content/real"))["content"]) | {"schema": "other"}
    ok(receiver.capture("forged", json.dumps(forged), metadata={"kind": "handoff-receipt"}))

    for source_id in ("prepared", "question", "forged", "absent"):
        assert refused(receiver.report(source_id), 422, "invalid_request")["field"] == "outcome.handoff_receipt_ref"
    assert sender.continuity()["acknowledgement_records"] == 3
