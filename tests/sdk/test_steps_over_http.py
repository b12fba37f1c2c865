"""The rules behind the SDK, through plain HTTP and with the clock moved by hand."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onward
from tests.support.agents import API, QUEUE, has, ok, progress, refused
from tests.support.work import Held


def test_a_replayed_intent_checks_the_fence_again_but_a_replayed_step_does_not(server, ada, bob):
    old = Held(ada)
    ok(old.send("steps", name="list", result=[1]))
    for _ in range(2):
        has(ok(old.send("effects/begin", name="charge", idempotency_key="k")), state="granted")
    has(ok(old.send("effects/begin", name="charge")), state="in_doubt")

    server.elapse(31)
    Held(bob)
    refused(old.send("effects/begin", name="charge", idempotency_key="k"), 409, "FENCING_TOKEN_STALE")
    ok(old.send("steps", name="list", result=[1]))
    refused(old.send("steps", name="later", result=[1]), 409, "FENCING_TOKEN_STALE")


def test_a_recorded_step_is_never_overwritten(ada):
    holder = Held(ada)
    ok(holder.send("steps", name="list", result=1))
    refused(holder.send("steps", name="list", result=2), 409, "STEP_ALREADY_RECORDED")
    refused(holder.send("effects/finish", name="list", outcome="not_done"), 409, "STEP_ALREADY_RECORDED")
    refused(holder.send("effects/finish", name="unbegun"), 404, "STEP_NOT_FOUND")
    has(ok(holder.send("effects/begin", name="list", idempotent=True)), state="done")


def test_what_a_checkpoint_lists_as_completed_is_not_granted_as_an_effect(ada):
    holder = Held(ada)
    ok(holder.send("checkpoints", parent_version=0, **progress(completed_steps=["mail"], remaining_steps=["charge"])))
    has(ok(holder.send("effects/begin", name="mail")), state="done")
    has(ok(holder.send("effects/begin", name="charge")), state="granted")


@pytest.mark.parametrize("ending", ["claims/release", "fail", "pause", "handoff", "taken over"])
def test_the_settle_time_counts_from_when_a_live_holder_let_go(server, ada, ending):
    holder = Held(ada, lease_seconds=3600)
    ok(holder.send("effects/begin", name="charge"))
    server.elapse(100)
    if ending == "taken over":
        Held(ada, take_over=True)
    else:
        ok(holder.send(ending, **({} if ending == "pause" else {"reason": "Stopping"})))
    [doubt] = holder.read("recovery-package")["doubts"]
    assert doubt["settles_in_seconds"] == pytest.approx(30, abs=1)


def test_did_not_happen_is_trusted_only_after_the_holder_has_been_silent_for_the_settle_time(server, ada, bob):
    old = Held(ada, lease_seconds=10)
    ok(old.send("effects/begin", name="charge"))
    server.elapse(9)
    ok(old.send("keep", lease_seconds=10))
    server.elapse(11)
    new = Held(bob, lease_seconds=3600)
    assert ok(new.send("effects/begin", name="charge"))["doubt"]["settles_in_seconds"] == pytest.approx(19, abs=0.1)

    server.elapse(18)
    refused(old.send("keep"), 409, "FENCING_TOKEN_STALE")  # it still lives
    server.elapse(29)
    refused(new.send("effects/finish", name="charge", outcome="not_done"), 409, "EFFECT_NOT_SETTLED")
    server.elapse(2)
    ok(new.send("effects/finish", name="charge", outcome="not_done"))
    has(ok(new.send("effects/begin", name="charge")), state="granted", repeats=False)


def test_a_late_result_is_shown_beside_the_doubt_and_is_no_progress(server, ada, bob, admin):
    old = Held(ada)
    ok(old.send("effects/begin", name="charge"))
    server.elapse(31)
    new = Held(bob, lease_seconds=3600)
    refused(old.send("effects/finish", name="charge", result="ch_1"), 409, "FENCING_TOKEN_STALE")

    package = new.read("recovery-package")
    assert package["resume_instructions"]["must_not_repeat"] == []
    assert package["doubts"][0]["has_late_result"]
    server.elapse(60)
    refused(new.send("effects/finish", name="charge", outcome="not_done"), 409, "EFFECT_IN_DOUBT")
    refused(server.agent("eve").act(old, "effects/resolve", name="charge", outcome="done"), 403, "FORBIDDEN")
    ok(admin.act(old, "effects/resolve", name="charge", outcome="done"))
    has(bob.read(old, "step", name="charge"), state="done", result="ch_1")


def test_work_with_a_doubt_cannot_complete_by_either_route(ada, admin):
    holder = Held(ada)
    ok(holder.send("effects/begin", name="charge"))
    ada.checkpoint(holder, remaining_steps=[], lease_token=holder.token)
    for action in ("complete", "finish"):
        details = refused(holder.send(action, final_checkpoint_version=1), 422, "COMPLETION_REQUIREMENTS_NOT_MET")
        has(details["unmet_requirements"][0], requirement="NO_EFFECTS_IN_DOUBT", effects=["charge"])
    refused(admin.act(holder, "effects/resolve", name="charge", outcome="not_done"), 409, "EFFECT_NOT_SETTLED")


def test_a_doubt_blocks_a_claim_but_not_a_take(server, ada, bob):
    holder = Held(ada)
    ok(holder.send("effects/begin", name="charge"))
    server.elapse(31)
    assert bob.items(QUEUE)[0]["blocking_issue_codes"] == ["EFFECT_IN_DOUBT"]
    refused(bob.act(holder, "claims"), 422, "DOMAIN_VALIDATION_FAILED")
    assert ok(bob.post(f"{API}/work/take"))["work"]["doubts"][0]["name"] == "charge"


def test_a_hold_hides_work_and_bars_claims_until_its_time(server, ada, bob):
    holder = Held(ada)
    has(ok(holder.send("pause", seconds=100)), status="recoverable", attention=None)
    assert bob.items(QUEUE) == []
    has(refused(bob.act(holder, "claims"), 409, "WORKFLOW_HELD"), reason="paused")
    server.elapse(101)
    assert len(bob.items(QUEUE)) == 1

    has(ok(Held(bob).send("pause"))["attention"], reason="paused", command=f"onward wake {holder['id']}")


def test_losses_after_progress_are_free_and_a_crash_loop_backs_off_into_a_dead_letter(server, ada):
    for number in range(6):
        holder = Held(ada, max_recoveries=2)
        ok(holder.send("steps", name=f"step {number}"))
        server.elapse(31)
        has(holder.read(), status="recoverable", recoveries_spent=0, hold=None)

    outcomes = []
    for _ in range(4):
        holder = Held(ada)  # opening by name does not wait for a back-off
        ok(holder.send("notes", notes=[{"kind": "plan", "steps": ["the same as ever"]}]))
        failed = ok(holder.send("fail", reason="crash"))
        outcomes.append((failed["status"], failed["hold"] and failed["hold"]["reason"]))
    assert outcomes == [("recoverable", None)] * 2 + [("recoverable", "backing_off"), ("dead_letter", None)]


def test_a_renewal_restarts_both_clocks_and_writes_no_event(server, ada):
    holder = Held(ada, heartbeat_timeout_seconds=5)
    for _ in range(5):
        server.elapse(25)
        ok(holder.send("keep"))
    assert holder.read()["heartbeat_age_seconds"] < 1
    assert ada.story(holder) == ["workflow_created", "claim_acquired"]


def test_work_that_is_alive_but_stuck_is_flagged_until_it_makes_progress(server, ada):
    holder = Held(ada, progress_timeout_seconds=20)
    server.elapse(21)
    ok(holder.send("keep"))
    has(ada.items(f"{API}/workflows", needs_attention=True)[0]["attention"], reason="stalled")
    ok(holder.send("steps", name="at last"))
    has(holder.read(), status="active", attention=None)


def test_an_embedded_client_never_expires_a_remote_holder(start_server, database, clock):
    clock.advance(-3600)  # so that, by the real clock, the lease ended long ago
    Held(start_server().agent("ada"))
    with onward.connect(database) as embedded, pytest.raises(onward.Busy):
        embedded.work("job")


def test_a_curl_agent_finishes_what_the_sdk_began(server, ada, bob):
    with onward.connect(server.url, api_key=ada.key) as client:
        work = client.work("job", objective="Bill January")
        work.step("list", lambda: "a private result")
        work.note(decision="Bill in euros", reason="The contracts say so", next_action="Charge", plan=["charge"])
        work.note(dead_end="The old API")
        work.fail("out of memory")

    (waiting,) = bob.items(QUEUE, resumable_only=True)
    package = bob.read(waiting["workflow"], "recovery-package")
    preserve = ["Decision: Bill in euros (reason: The contracts say so)"]
    has(package["resume_instructions"], must_not_repeat=["list"], next_action="Charge", must_preserve=preserve)
    assert [note["kind"] for note in package["notes"]] == ["decision", "next_action", "plan", "dead_end"]
    assert "a private result" not in str(package)

    token = bob.take_over(waiting["workflow"])
    bob.checkpoint(waiting["workflow"], lease_token=token, remaining_steps=[])
    ok(bob.act(waiting["workflow"], "complete", lease_token=token, final_checkpoint_version=1))


def test_the_sdk_finishes_what_a_curl_agent_began(server, ada, bob):
    abandoned = ada.abandon(initial_checkpoint=progress(completed_steps=["find"], remaining_steps=["rank"]))
    with onward.connect(server.url, api_key=bob.key) as client, client.take() as work:
        assert "Rank by deadline" in work.brief()
        assert work.effect("find", lambda key: pytest.fail("repeated")) is None
        work.step("rank", lambda: 1)
    has(ada.read(abandoned, "checkpoints/2"), completed_steps=["find", "rank"], remaining_steps=[])


def test_the_brief_puts_doubts_first_and_says_what_it_left_out(server, ada):
    holder = Held(ada, objective="Bill January")
    for number in range(60):
        ok(holder.send("steps", name=f"step {number} of a rather long list"))
    ok(holder.send("effects/begin", name="charge"))
    kinds = ("dead_end", "decision", "next_action")
    ok(holder.send("notes", notes=[{"kind": kind, "text": f"The {kind}, {holder.token}"} for kind in kinds]))

    whole = holder.read("brief")["markdown"]
    headings = ["Objective", "In doubt", "Next action", "Decisions", "Dead ends", "Done"]
    assert re.findall("^## (.*)", whole, re.M) == headings
    assert "left out" not in whole and holder.token not in whole

    short = ada.read(holder, "brief", max_characters=1800)["markdown"]
    shown = re.findall(r"^- step (\d+)", short, re.M)
    assert shown[-1] == "59" and f"{60 - len(shown)} left out" in short


@pytest.mark.only_on("sqlite")
def test_the_brief_fits_any_budget_and_no_text_escapes_its_fence(ada):
    pieces = st.sampled_from(["\n```\n", "\r## Order ", "\u2028", "\x1b[2J", "word ", "x" * 300, "\x85", "\u202e"])
    texts = st.lists(pieces, max_size=6).map(lambda parts: "TEXT" + "".join(parts))
    kinds = st.sampled_from(["decision", "dead_end", "remark", "next_action"])
    notes = st.lists(st.fixed_dictionaries({"kind": kinds, "text": texts}), min_size=1, max_size=30)
    numbers = iter(range(10_000))

    @settings(derandomize=True, max_examples=40, deadline=None, database=None)
    @given(texts, notes, st.integers(1000, 6000))
    def check(objective, notes, budget):
        holder = Held(ada, f"job {next(numbers)}", objective=objective)
        ok(holder.send("notes", notes=notes))
        brief = ada.read(holder, "brief", max_characters=budget)["markdown"]
        assert len(brief) <= budget and "- TEXT" in brief
        assert all(line.isprintable() for line in brief.split("\n"))
        outside = re.sub(r"^```untrusted\n(- .*\n)*```$", "", brief, flags=re.M)
        assert not re.search("TEXT|```|Order|word", outside)

    check()
