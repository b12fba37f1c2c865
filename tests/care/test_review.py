"""A restored backup has forgotten what came after it, so its unfinished work waits for a person."""

from types import SimpleNamespace

import pytest

from tests.support.agents import API, QUEUE, WORKFLOWS, has, ok, refused
from tests.support.care import assert_sound, care, done, write_handoffs, write_history
from tests.support.work import Held

ALL = ["live_state", "capability", "authorization"]


@pytest.fixture
def history(ada, bob, admin):
    return write_history(ada, bob)


@pytest.fixture
def back_up(database, tmp_path):
    return lambda source=database: done("backup", source, tmp_path / "backup", "--overwrite")


@pytest.fixture
def restore(start_server, new_database, tmp_path, ada, bob, admin):
    """Serves the backup from a new database, to the same agents."""

    def restore():
        result = care("restore", target := new_database(), tmp_path / "backup")
        assert result.exit_code == 0, result.output
        server, agents = start_server(database=target), {"ada": ada, "bob": bob, "admin": admin}
        clients = {name: server.client(agent.key, agent.name) for name, agent in agents.items()}
        return SimpleNamespace(database=target, server=server, said=result.stdout, **clients)

    return restore


def test_unfinished_work_is_on_hold_and_no_event_is_written(history, ada, back_up, restore):
    back_up()
    new = restore()

    held = [history.billing, history.paused, history.claimed, history.active, history.waiting, history.submitted]
    assert "Unfinished and on hold: 6." in new.said
    new.server.elapse(30 * 86_400)  # no deadline lifts it
    for work in held:
        has(now := new.ada.read(work), status="recoverable", current_agent_id=None, recoveries_spent=0)
        assert now["hold"]["reason"] == "review"
        assert now["attention"]["command"].startswith(("onward wake ", "onward resolve "))
        refused(new.bob.act(work, "claims", acknowledge_blocking_issues=True), 409, "WORKFLOW_HELD")
        refused(new.ada.post(f"{API}/work/open", json={"name": work["id"], "take_over": True}), 409, "WORKFLOW_HELD")
        refused(new.ada.act(work, "wake"), 403, "ADMIN_REQUIRED")
    assert [new.ada.status(work) for work in (history.report, history.dead)] == ["completed", "dead_letter"]
    assert new.ada.items(QUEUE) == []
    assert len(new.ada.items(WORKFLOWS, needs_attention=True)) == 7
    has(ok(new.ada.get(f"{API}/stats")), active_claims=0, events_total=32)
    assert [turn["ending"] for turn in new.ada.read(history.billing, "timeline")["turns"]] == ["restored"]
    assert_sound(new.database)

    ok(new.admin.act(history.waiting, "wake"))
    assert [item["workflow"]["id"] for item in new.ada.items(QUEUE)] == [history.waiting["id"]]
    new.bob.take_over(history.waiting)
    assert_sound(new.database)


def test_no_holder_from_before_or_after_the_backup_may_write(history, ada, bob, back_up, restore):
    back_up()
    later = ok(bob.act(history.waiting, "claims"))
    new = restore()

    def writes():
        return [
            new.ada.act(history.billing, "steps", name="more", lease_token=history.billing.token),
            new.bob.act(history.claimed, "resume", lease_token=history.claimed["token"]),
            new.bob.act(history.waiting, "heartbeats", lease_token=later["lease_token"]),
            new.ada.act(history.active, "heartbeats"),
        ]

    codes = ["LEASE_EXPIRED", "LEASE_EXPIRED", "NOT_LEASE_HOLDER", "INVALID_STATE_TRANSITION"]
    assert [response.json()["error"]["code"] for response in writes()] == codes

    for work in (history.billing, history.claimed, history.active, history.waiting):
        ok(new.admin.act(work, "wake"))
        grant = ok(new.bob.act(work, "claims", acknowledge_blocking_issues=True))
        assert grant["fencing_token"] > 1000  # beyond the forgotten claims, for outside systems that compare them
    codes = ["FENCING_TOKEN_STALE", "FENCING_TOKEN_STALE", "NOT_LEASE_HOLDER", "NOT_LEASE_HOLDER"]
    assert [response.json()["error"]["code"] for response in writes()] == codes
    assert_sound(new.database)


@pytest.mark.only_on("sqlite")
def test_an_open_intent_becomes_a_doubt_that_takes_time_to_settle(history, back_up, restore):
    back_up()
    new = restore()
    assert new.ada.read(history.billing)["attention"]["reason"] == "in_doubt"
    ok(new.admin.act(history.billing, "wake"))

    successor = Held(new.bob, "billing")

    assert successor.do("effects/begin", name="charge ada")["state"] == "done"
    assert successor.do("effects/begin", name="charge bob")["state"] == "in_doubt"
    denial = {"name": "charge bob", "outcome": "not_done", "lease_token": successor.token}
    refused(new.bob.act(successor, "effects/finish", **denial), 409, "EFFECT_NOT_SETTLED")


@pytest.mark.only_on("sqlite")
def test_an_effect_that_the_backup_forgot_can_be_recorded_during_the_review(history, back_up, restore):
    back_up()
    new = restore()
    verdict = {"name": "send the second", "outcome": "done"}
    refused(new.ada.act(history.paused, "effects/resolve", **verdict), 404, "STEP_NOT_FOUND")

    done("resolve", new.database, "reminder", "send the second", "--done", "--result", "7")
    has(new.ada.read(history.paused, "step", name="send the second"), state="done", result=7)
    assert new.ada.read(history.paused)["hold"]["reason"] == "review"
    assert_sound(new.database)


def test_a_pause_outlasts_the_review_of_any_number_of_restores(history, ada, back_up, restore):
    pause = ada.read(history.paused)["hold"]
    back_up()
    back_up(restore().database)
    new = restore()

    assert ok(new.admin.act(history.paused, "wake"))["hold"] == pause
    new.server.elapse(7 * 86_400)
    assert Held(new.bob, "reminder").token


@pytest.mark.only_on("sqlite")
def test_a_handoff_cannot_be_taken_past_the_review(ada, bob, back_up, restore):
    offered = write_handoffs(ada, bob).offered
    back_up()
    new = restore()

    refused(new.bob.act(offered, "handoff/take", revision=1, attested=ALL), 409, "WORKFLOW_HELD")
    ok(new.bob.act(offered, "handoff/answer", revision=1, status="accepted", attested=ALL))
    refused(new.bob.post(f"{API}/work/open", json={"name": "port billing"}), 409, "WORKFLOW_HELD")

    ok(new.admin.act(offered, "wake"))
    Held(new.bob, "port billing").do("finish")
    assert_sound(new.database)
