"""Real agent processes, killed, frozen and interrupted: through a server and embedded, on both databases."""

import signal
from contextlib import suppress
from types import SimpleNamespace

import pytest

import onward
from tests.support.waiting import eventually

WAITING = {"wait": 60}
ONCE_EACH = ["list", "charge", "mail"]


def test_a_kill_between_steps_repeats_nothing(place, spawn_agent, outside):
    first = spawn_agent(place, stop_at="between steps", work={"lease_seconds": 3600})
    assert first.reached() == "between steps"
    first.kill_now()

    # The lease has an hour to run, so only the closed link or the freed lock can have ended it.
    second = spawn_agent(place, agent="bob", work=WAITING if place.server else {})
    assert second.reached() == "completed"
    assert outside.read_text().split() == ONCE_EACH


def test_a_kill_just_after_an_effect_is_settled_by_its_check(place, spawn_agent, outside):
    first = spawn_agent(place, stop_at="after charge", settle=3600)
    assert first.reached() == "after charge"
    first.kill_now()

    assert spawn_agent(place, agent="bob", work=WAITING).reached() == "completed"
    assert outside.read_text().split() == ONCE_EACH


def test_a_kill_just_before_an_effect_runs_it_once_it_has_settled(place, spawn_agent, outside):
    first = spawn_agent(place, stop_at="before charge", settle=0.5)
    assert first.reached() == "before charge"
    first.kill_now()

    assert spawn_agent(place, agent="bob", work=WAITING).reached() == "completed"
    assert outside.read_text().split() == ONCE_EACH


def test_a_doubt_with_no_check_waits_for_a_person(place, spawn_agent, outside, client):
    first = spawn_agent(place, stop_at="after charge", check=False)
    assert first.reached() == "after charge"
    first.kill_now()

    with pytest.raises(onward.InDoubt, match="onward resolve"), client.take(wait=60) as work:
        work.effect("charge", lambda key: pytest.fail("repeated"))
    (listed,) = client.call("list_workflows", needs_attention=True)["items"]
    assert listed["attention"]["command"] == f"onward resolve {work.id} charge"
    assert client.take() is None

    client.call("resolve_effect", workflow_id=work.id, name="charge", outcome="done")
    assert spawn_agent(place, check=False).reached() == "completed"
    assert outside.read_text().split() == ONCE_EACH


def test_a_frozen_holder_that_wakes_starts_no_further_effect(served, spawn_agent, outside):
    frozen = spawn_agent(served, stop_at="between steps", work={"lease_seconds": 3})
    assert frozen.reached() == "between steps"
    frozen.send_signal(signal.SIGSTOP)
    successor = spawn_agent(served, agent="bob", stop_at="between steps", work=WAITING)
    assert successor.reached() == "between steps"

    frozen.send_signal(signal.SIGCONT)
    frozen.go_on()
    assert frozen.reached() == "LeaseLost"
    assert outside.read_text().split() == ["list"]
    successor.go_on()
    assert successor.reached() == "completed"


@pytest.mark.parametrize("place", ["embedded"], indirect=True)
def test_a_frozen_embedded_holder_loses_its_lease_although_it_keeps_its_lock(place, spawn_agent, outside, client):
    frozen = spawn_agent(place, stop_at="between steps", work={"lease_seconds": 3})
    assert frozen.reached() == "between steps"

    def freeze_outside_a_write():
        frozen.send_signal(signal.SIGCONT)
        frozen.send_signal(signal.SIGSTOP)
        with suppress(onward.Error), onward.connect(place.target, timeout=0) as other:
            return other.submit("proof that the database is free")

    eventually(freeze_outside_a_write)
    with client.work("job", wait=60):
        frozen.send_signal(signal.SIGCONT)
        frozen.go_on()
        assert frozen.reached() == "LeaseLost"
    assert outside.read_text().split() == ["list"]


def test_ctrl_c_releases_the_work_and_spends_nothing(place, spawn_agent, client):
    agent = spawn_agent(place, stop_at="before list", work={"max_recoveries": 0})
    assert agent.reached() == "before list"
    agent.send_signal(signal.SIGINT)
    assert agent.reached() == "KeyboardInterrupt"

    with client.take() as work:
        assert work.workflow.recoveries_spent == 0


@pytest.mark.only_on("sqlite")
def test_a_forked_child_does_not_keep_its_dead_parent_alive(place, spawn_agent, client):
    parent = spawn_agent(place, stop_at="between steps", fork=True, work={"lease_seconds": 3600})
    assert parent.reached() == "between steps"
    parent.kill_now()
    assert client.take(wait=60).name == "job"


@pytest.mark.only_on("sqlite")
def test_a_server_sees_that_an_embedded_holder_on_its_file_has_died(served, database, spawn_agent):
    embedded = spawn_agent(type(served)(database), stop_at="between steps", work={"lease_seconds": 3600})
    assert embedded.reached() == "between steps"
    embedded.kill_now()
    eventually(lambda: served.server.call("find_work", name="job").status == "recoverable")


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_server_restart_in_mid_work_is_invisible(spawn_server, spawn_agent, outside, how):
    server = spawn_server()
    key = server.agent("ada").key
    place = SimpleNamespace(target=server.url, options=lambda agent: {"api_key": key})
    agent = spawn_agent(place, stop_at="after charge")
    assert agent.reached() == "after charge"

    getattr(server, how)()
    agent.go_on()
    restarted = spawn_server(port=server.port)
    assert agent.reached() == "completed"
    assert outside.read_text().split() == ONCE_EACH
    (workflow,) = restarted.client(key).items("/api/v1/workflows")
    assert (workflow["lease_generation"], workflow["recovery_count"]) == (1, 0)
