"""Handing off a workflow, over HTTP."""

import json
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest

from tests.support.agents import API, QUEUE, has, ok, progress, refused
from tests.support.care import assert_sound
from tests.support.handoffs import Desk, contract, new_scope
from tests.support.waiting import at_once
from tests.support.work import Held

ALL = ["live_state", "capability", "authorization"]
COMMIT = {"kind": "git_commit", "name": "HEAD", "value": "abc"}
PYTEST = {"kind": "command", "name": "pytest", "value": "present"}


@pytest.fixture
def work(ada):
    return Held(ada, "billing", objective="Port billing").steps("port invoices")


@pytest.fixture
def cy(server):
    return server.agent("cy")


def answer(agent, work, status, revision=1, **body):
    return agent.act(work, "handoff/answer", status=status, revision=revision, **{"attested": ALL} | body)


def take(agent, work, revision=1, **body):
    return agent.act(work, "handoff/take", revision=revision, **{"attested": ALL} | body)


def inbox(agent, **query):
    found = ok(agent.get(f"{API}/inbox", params=query))
    return {kind: [each["revision"] for each in items] for kind, items in found.items() if items}


def outcomes(agent, work):
    timeline = agent.read(work, "continuity", limit=100)["timeline"]
    return [(each["author"], each["status"]) for each in timeline if each["kind"] == "task-outcome"]


def test_the_record_is_cited_and_what_the_agent_says_stays_declared(ada, bob, work):
    work.do("checkpoints", parent_version=0, **progress())
    work.do("files", name="report.txt", content=b64encode(b"twelve").decode())
    view = work.do(
        "handoff", to="bob", state=[" Refunds look easy "], next_action="Port refunds", omissions=["No load test"]
    )

    desk = Desk(bob, view["scope_id"])
    assert ok(desk.send("continue", selection="latest"))["content"] == view["content"]
    sources = {each["source_id"]: json.loads(each["content"]) for each in ok(desk.get("sources"))["items"]}
    [said] = [each for name, each in sources.items() if name.startswith("boundary")]
    evidence = [
        sources[each["evidence"][0]["source_ref"]["source_id"]] for each in said["state"] if each["basis"] == "verified"
    ]
    assert evidence[0]["content_checksum"] == ada.read(work, "checkpoints/1")["content_checksum"]
    assert (evidence[1]["name"], evidence[2]["sha256"]) == ("port invoices", sha256(b"twelve").hexdigest())
    assert said["state"][-1] == {"text": "Refunds look easy", "basis": "declared", "evidence": []}
    assert view["fingerprint"] == [{"kind": "artifact", "name": "report.txt", "value": evidence[2]["sha256"]}]
    assert ok(bob.get(f"/v1/scopes/{view['scope_id']}"))["parent_scope_id"] == work["scope_id"]
    brief = bob.read(work, "brief")["markdown"]
    assert all(text in brief for text in ("from ada to bob", "Refunds look easy", "Port refunds", "No load test"))
    refused(ada.act(work, "steps", name="late", lease_token=work.token), 410, "LEASE_EXPIRED")


@pytest.mark.only_on("sqlite")
def test_the_largest_record_still_makes_a_valid_handoff(ada, work):
    work.steps(*(f"step {number}" for number in range(20)))
    work.do("checkpoints", parent_version=0, **progress(completed_steps=["x" * 9000], objective=" padded "))
    notes = [{"kind": kind, "text": f"note {number}"} for kind in ("decision", "dead_end") for number in range(20)]
    work.do("notes", notes=notes)
    for number in range(10):
        work.do("files", name=f"file {number}", content="")
    work.do("handoff", state=["said"] * 16, omissions=["the same"] * 16)

    assert "21 steps are recorded" in json.dumps(ada.read(work, "handoff")["content"])


def test_a_preview_shows_the_handoff_and_writes_nothing(ada, work):
    before = ada.story(work), ok(ada.get("/v1/scopes"))
    preview = work.do("handoff/preview", to="bob", next_action="Port refunds")

    assert (ada.story(work), ok(ada.get("/v1/scopes"))) == before
    made = work.do("handoff", to="bob", next_action="Port refunds")
    assert [each["text"] for each in preview["content"]["state"]] == [each["text"] for each in made["content"]["state"]]


def test_offered_work_is_reserved_until_the_offer_expires(server, ada, bob, cy, work):
    work.do("handoff", to="bob", expires_seconds=60)
    assert (inbox(bob), inbox(cy), inbox(ada), cy.items(QUEUE)) == ({"offers": [1]}, {}, {}, [])
    refused(cy.act(work, "claims"), 409, "WORKFLOW_HELD")
    refused(take(cy, work), 409, "WORKFLOW_HELD")
    refused(answer(cy, work, "declined", message="Not mine"), 409, "WORKFLOW_HELD")
    ok(answer(bob, work, "accepted"))
    assert ada.status(work) == "recoverable"

    server.elapse(61)
    assert (inbox(bob), len(cy.items(QUEUE))) == ({}, 1)
    view = ada.read(work, "handoff")
    assert (view["offer"]["state"], view["accepted_by"], outcomes(ada, work)) == (
        "expired",
        None,
        [("onward", "cancelled")],
    )
    refused(take(bob, work), 409, "HANDOFF_CLOSED")
    cy.claim(work)


def test_handing_off_spends_no_recovery_budget(ada, bob):
    work, holder, token = ada.start(max_recoveries=1, initial_checkpoint=progress()), ada, None
    for number, receiver in enumerate((bob, ada, bob), 1):
        ok(holder.act(work, "handoff", to=receiver.name, lease_token=token))
        holder, token = receiver, ok(take(receiver, work, number))["lease_token"]

    has(ada.read(work), recoveries_spent=0, current_agent_id="bob")
    assert outcomes(ada, work) == [("bob", "partial"), ("ada", "partial")]
    assert holder.fail(work, lease_token=token)["status"] == "recoverable"


def test_of_receivers_racing_through_two_servers_one_gets_the_work(server, start_server, ada, work):
    other = start_server()
    rivals = [(server, other)[number % 2].agent(f"rival-{number}") for number in range(6)]
    scope_id = work.do("handoff")["scope_id"]
    replies = at_once(
        [
            lambda agent=agent, plain=number < 2: Desk(agent, scope_id).answer() if plain else take(agent, work)
            for number, agent in enumerate(rivals)
        ]
    )

    [winner] = [agent.name for agent, reply in zip(rivals, replies, strict=True) if reply.is_success]
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 5
    has(ada.read(work, "continuity"), acknowledgement_records=1, transfer_state="accepted")
    assert ada.read(work, "handoff")["accepted_by"] == winner


def test_a_plain_acknowledgement_obeys_the_reservation_and_starts_nothing(ada, bob, cy, work):
    scope_id = work.do("handoff", to="bob")["scope_id"]
    refused(Desk(cy, scope_id).answer(), 409, "workflow_held")
    ok(Desk(cy, scope_id).answer("declined"))
    has(ada.read(work, "handoff"), transfer_state="awaiting_receipt")
    ok(Desk(bob, scope_id).answer())
    assert ada.status(work) == "recoverable"

    Held(bob, "billing").do("finish")
    assert outcomes(ada, work) == [("bob", "succeeded")]


@pytest.mark.parametrize("by", ["declining", "the protocol", "an outcome", "waking"])
def test_an_offer_that_comes_to_nothing_returns_the_work_to_the_queue(ada, bob, cy, work, by):
    desk = Desk(bob, work.do("handoff")["scope_id"])
    ok(desk.answer(source_id="receipt"))
    refused(take(cy, work), 409, "HANDOFF_ALREADY_ACCEPTED")
    ending = {
        "declining": lambda: answer(bob, work, "declined", message="No time"),
        "the protocol": lambda: desk.answer("declined"),
        "an outcome": lambda: desk.report("receipt", status="blocked"),
        "waking": lambda: ada.act(work, "wake"),
    }
    ok(ending[by]())

    assert (len(cy.items(QUEUE)), inbox(bob), ada.read(work, "handoff")["accepted_by"]) == (1, {}, None)


def test_a_question_reaches_the_waiting_sender_and_its_answer_is_a_new_revision(ada, bob, work):
    with ThreadPoolExecutor() as pool:
        offered = pool.submit(inbox, bob, wait_seconds=30)
        work.do("handoff", to="bob", fingerprint=[PYTEST])
        assert offered.result() == {"offers": [1]}
        answered = pool.submit(ada.read, work, "handoff", wait_seconds=30)
        ok(answer(bob, work, "needs_clarification", message="Which branch?"))
        has(answered.result()["answer"], status="needs_clarification", message="Which branch?")
    assert (inbox(ada), inbox(bob)) == ({"questions": [1]}, {})
    refused(bob.act(work, "handoff/clarify", revision=1, answer="Mine"), 403, "FORBIDDEN")

    has(ok(ada.act(work, "handoff/clarify", revision=1, answer="billing-v2")), revision=2, fingerprint=[PYTEST])
    assert (inbox(ada), inbox(bob)) == ({}, {"offers": [2]})
    refused(take(bob, work, 1), 409, "HANDOFF_SUPERSEDED")
    ok(take(bob, work, 2))
    assert "billing-v2" in bob.read(work, "brief")["markdown"]


def test_the_offer_follows_a_revision_committed_through_the_protocol(ada, bob, work):
    desk = Desk(ada, work.do("handoff", to="bob")["scope_id"])
    ok(answer(bob, work, "accepted"))
    assert desk.commit() == 2

    has(ada.read(work, "handoff"), revision=2, transfer_state="awaiting_receipt")
    ok(take(bob, work, 2))
    assert desk.commit(objective="Too late to be on offer") == 3
    assert ada.read(work, "handoff")["revision"] == 2
    refused(take(bob, work, 3), 404, "HANDOFF_NOT_FOUND")


def test_only_what_was_checked_or_attested_is_confirmed_and_the_record_says_which(ada, bob, work):
    work.do("handoff", to="bob", fingerprint=[COMMIT, PYTEST])
    moved = [COMMIT | {"value": "def"}, PYTEST]
    drift = refused(take(bob, work, observed=moved, attested=[]), 422, "HANDOFF_NOT_CONFIRMED")
    assert [each["result"] for each in drift["verdicts"]] == ["drifted", "checked", "not_checked"]
    assert refused(take(bob, work, attested=["authorization"]), 422, "HANDOFF_NOT_CONFIRMED")["unconfirmed"] == ALL[:2]
    assert (ada.status(work), ada.read(work, "continuity")["acknowledgement_records"]) == ("recoverable", 0)

    ok(take(bob, work, observed=moved))
    verdicts = ada.read(work, "continuity")["timeline"][-1]["verdicts"]
    assert [each["result"] for each in verdicts] == ["attested", "checked", "attested"]
    has(verdicts[0]["findings"][0], expected="abc", found="def")


@pytest.mark.parametrize(("action", "status"), [("finish", "succeeded"), ("fail", "failed")])
def test_ending_accepted_work_records_the_outcome_with_its_checks_as_they_were(ada, bob, work, action, status):
    work.do("handoff", to="bob")
    token = ok(take(bob, work))["lease_token"]
    has(ada.read(work, "continuity"), transfer_state="accepted", outcome_state="awaiting_outcome")
    statuses = ["passed", "failed", "skipped", "timed_out", "unknown"]
    ok(
        bob.act(
            work,
            action,
            lease_token=token,
            reason="No quota",
            checks=[{"name": each, "status": each} for each in statuses],
        )
    )

    view = ada.read(work, "continuity")
    assert (view["outcome_state"], outcomes(ada, work)) == ("covered", [("bob", status)])
    assert [check["status"] for check in view["timeline"][-1]["checks"]] == statuses


def test_a_receiver_that_dies_gets_an_unknown_outcome_and_recovery_follows(server, ada, bob, cy, work):
    work.do("handoff", to="bob")
    token = ok(take(bob, work, lease_seconds=30))["lease_token"]
    ok(bob.act(work, "steps", name="port refunds", lease_token=token))
    server.elapse(31)
    assert outcomes(ada, work) == [("onward", "unknown")]

    Held(cy, "billing").do("finish")
    assert outcomes(ada, work) == [("onward", "unknown")]


@pytest.mark.parametrize(("then", "status"), [("another takes it", "partial"), ("it is cancelled", "cancelled")])
def test_no_acceptance_is_left_without_an_outcome(ada, bob, cy, work, then, status):
    work.do("handoff", to="bob")
    ok(bob.act(work, "claims/release", lease_token=ok(take(bob, work))["lease_token"]))
    Held(cy, "billing") if then == "another takes it" else ok(ada.act(work, "cancel"))

    assert outcomes(ada, work) == [("onward", status)]


def test_a_retried_take_gives_the_same_lease_and_one_receipt(ada, bob, work):
    offers = [work.do("handoff", to="bob", idempotency_key="offer") for _ in range(2)]
    takes = [ok(take(bob, work, idempotency_key="take")) for _ in range(2)]

    assert (offers[0], takes[0]) == (offers[1], takes[1])
    has(ada.read(work, "continuity"), handoff_records=1, acknowledgement_records=1)


def test_a_cited_contract_is_in_the_brief_and_begins_the_timeline(database, ada, bob):
    desk = Desk(ada, new_scope(ada))
    ok(desk.capture("text"))
    ok(desk.send("contract", source_id="terms", contract=contract(exclusions=["Tax rules"])))
    wrong = {"name": "billing", "scope_id": desk.scope_id, "contract_id": "text"}
    refused(ada.post(f"{API}/work/open", json=wrong), 404, "SOURCE_NOT_FOUND")
    work = Held(ada, "billing", scope_id=desk.scope_id, contract_id="terms")
    assert (
        "## Done when\n```untrusted\n- tests pass\n```\n\n## Out of scope\n```untrusted\n- Tax rules"
        in ada.read(work, "brief")["markdown"]
    )
    has(ada.read(work, "continuity"), transfer_state="not_applicable", contract_records=1)

    work.do("handoff")
    ok(bob.act(work, "finish", lease_token=ok(take(bob, work))["lease_token"]))
    kinds = ["work-contract", "handoff-boundary", "revision", "handoff-receipt", "task-outcome"]
    assert [each["kind"] for each in ada.read(work, "continuity")["timeline"]] == kinds
    assert_sound(database)
    [listed] = ada.items(f"{API}/handoffs", scope_id=desk.scope_id)
    has(listed, scope_title="billing", outcome_status="succeeded")
