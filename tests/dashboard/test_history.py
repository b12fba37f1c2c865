"""The reads that the dashboard is drawn from."""

import pytest

from tests.support.agents import API, QUEUE, WORKFLOWS, has, ok, seconds_between
from tests.support.work import Held


def test_a_timeline_gives_each_holder_a_turn_with_its_steps_and_its_ending(server, ada, bob):
    Held(ada, "bill", lease_seconds=30).steps("list", "add up")
    server.elapse(31)
    server.elapse(5)
    work = Held(bob, "bill").steps("send")
    work.do("finish")

    first, second = ada.read(work, "timeline")["turns"]

    has(first, agent_id="ada", ending="lease_expired")
    has(second, agent_id="bob", ending="completed")
    assert [[run["name"] for run in turn["steps"]] for turn in (first, second)] == [["list", "add up"], ["send"]]
    assert seconds_between(first["ended_at"], second["began_at"]) == 36


def test_a_silent_creators_turn_ends_at_its_last_heartbeat(server, ada):
    work = ada.start(heartbeat_timeout_seconds=60)
    server.elapse(10)
    ok(ada.act(work, "heartbeats"))
    server.elapse(61)
    server.elapse(31)

    timeline = ada.read(work, "timeline")

    (turn,) = timeline["turns"]
    has(turn, agent_id="ada", ending="heartbeat_timeout")
    assert seconds_between(turn["began_at"], turn["ended_at"]) == 10
    assert "heartbeat_received" not in [event["event_type"] for event in timeline["events"]]


def test_a_long_history_gives_a_timeline_of_bounded_size(ada):
    for _ in range(14):
        Held(ada, "bill").do("claims/release")
    work = Held(ada, "bill").steps(*map(str, range(210)))

    timeline = ada.read(work, "timeline")

    assert timeline["has_earlier"]
    assert [turn["lease_generation"] for turn in timeline["turns"]] == list(range(4, 16))
    runs = timeline["turns"][-1]["steps"]
    assert len(runs) <= 200
    assert sum(run["count"] for run in runs) == 210


@pytest.mark.only_on("sqlite")
def test_a_flood_of_other_events_does_not_hide_who_holds_the_work(ada):
    work = Held(ada, "bill")
    for _ in range(301):
        work.do("effects/begin", name="charge", idempotent=True)

    assert [turn["agent_id"] for turn in ada.read(work, "timeline")["turns"]] == ["ada"]


def test_activity_is_counted_in_the_period_in_which_it_happened(server, ada, bob):
    work = ada.abandon()
    server.elapse(3600)
    token = bob.take_over(work)
    bob.checkpoint(work, remaining_steps=[], lease_token=token)
    ok(bob.act(work, "complete", final_checkpoint_version=2, lease_token=token))

    periods = ok(ada.get(f"{API}/activity", params={"period_minutes": 30}))["periods"]

    assert len(periods) == 48
    has(periods[-3], started=1, lost=1, recovered=0, completed=0, average_recovery_seconds=None)
    has(periods[-1], started=0, lost=0, recovered=1, completed=1)
    assert periods[-1]["average_recovery_seconds"] == pytest.approx(3600, abs=1)


def test_the_queue_splits_into_resumable_and_blocked_work(ada):
    safe, blocked = ada.abandon(), ada.fail(ada.start())

    def listed(**query):
        return [entry["workflow"]["id"] for entry in ada.items(QUEUE, **query)]

    assert (listed(resumable_only=True), listed(blocked_only=True)) == ([safe["id"]], [blocked["id"]])


def test_workflows_can_be_listed_by_why_they_need_attention(ada):
    dead = ada.abandon(failure_policy="dead_letter")
    Held(ada, "resting").do("pause")

    assert [work["id"] for work in ada.items(WORKFLOWS, attention="dead_letter")] == [dead["id"]]


def test_steps_can_be_paged_from_the_newest(ada):
    work = Held(ada, "bill").steps("a", "b", "c")

    steps = ada.items(f"{WORKFLOWS}/{work['id']}/steps", newest_first=True, limit=2)

    assert [step["name"] for step in steps] == ["c", "b", "a"]
