"""Agents of both frameworks in real processes, which are killed and frozen."""

import os
import signal

import pytest

from onward.langgraph import OnwardSaver
from tests.frameworks.scripted_agent import EVERYTHING, support
from tests.frameworks.scripted_graph import NODES, THREAD, compiled
from tests.support.waiting import PATIENCE_SECONDS, eventually

# A process takes a second or more to import its framework, so not every test runs every way.
sqlite_only = pytest.mark.only_on("sqlite")
embedded_only, remote_only = (pytest.mark.parametrize("reach", [reach]) for reach in ("embedded", "remote"))


def printed(process):
    lines = process.communicate(timeout=PATIENCE_SECONDS)[0].splitlines()
    assert process.returncode == 0
    return lines


def killed(process):
    assert process.wait(PATIENCE_SECONDS) == -signal.SIGKILL
    return process


def taken(client, tag):
    return eventually(lambda: client.take(tags=[tag], wait=1))


@pytest.fixture
def freeze(spawn, reach, clock):
    """Starts a process that freezes, and returns it with the options that replace it."""

    def start(module, place):
        process = spawn(module, freeze_after=place)
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        clock.advance(60)  # past its lease; an embedded engine has the real clock, so there it is pushed aside
        return process, {"take_over": reach == "embedded"}

    return start


@sqlite_only
@embedded_only
def test_a_killed_graph_that_is_run_again_repeats_no_finished_node(spawn, done):
    first = killed(spawn("scripted_graph", kill_before="send"))
    second = spawn("scripted_graph")

    assert printed(second) == [
        "Write the report",
        f"plan by {first.pid}",
        f"draft by {first.pid}",
        f"send by {second.pid}",
    ]
    assert done() == ["open", "plan", "draft", "open", "send"]


def test_a_crashed_run_waits_in_the_queue_and_a_standby_continues_it(spawn, done, client):
    killed(spawn("scripted_graph", kill_before="draft"))
    (waiting,) = eventually(lambda: client.call("list_recoverable")["items"])
    saver = OnwardSaver(client)

    with saver.resume(taken(client, "reports")) as run:
        assert len(compiled(saver).invoke(run.input, run.config)["messages"]) == 4

    assert done() == ["open", *NODES]
    assert client.call("get_workflow", workflow_id=waiting["workflow"]["id"])["status"] == "completed"


@sqlite_only
@embedded_only
def test_a_standby_is_given_the_input_of_a_run_that_died_before_its_first_checkpoint(spawn, client):
    killed(spawn("scripted_graph", kill_after="open"))
    saver = OnwardSaver(client)

    with saver.resume(taken(client, "reports")) as run:
        assert compiled(saver).invoke(run.input, run.config)["messages"][0].text == "Write the report"


def test_a_frozen_graph_that_wakes_cannot_overwrite_its_successor(freeze, done, client):
    frozen, replacing = freeze("scripted_graph", "draft")
    saver = OnwardSaver(client)
    with saver.run(None, THREAD, **replacing) as run:
        compiled(saver).invoke(run.input, run.config)
    history = list(saver.list(THREAD))

    frozen.send_signal(signal.SIGCONT)

    assert printed(frozen) == ["lease lost"]
    assert list(saver.list(THREAD)) == history
    assert done() == ["open", "plan", "draft", "draft", "send"]


@sqlite_only
def test_a_standby_pays_for_no_model_request_of_a_killed_agent_again(spawn, done, client):
    killed(spawn("scripted_agent", kill_before="model 2"))

    with taken(client, "tickets"):
        assert support().run_sync("Help").output == "Told: refunded"
    assert done() == EVERYTHING


@sqlite_only
@embedded_only
def test_a_tool_call_that_a_kill_interrupts_is_in_doubt_until_someone_resolves_it(spawn, done, client):
    killed(spawn("scripted_agent", kill_after="refund"))

    assert printed(spawn("scripted_agent")) == ["InDoubt"]
    work = client.call("find_work", name="ticket")
    (doubt,) = [step for step in client.call("list_steps", workflow_id=work["id"])["items"] if step["state"] != "done"]
    assert (work["attention"]["reason"], "tool refund" in doubt["name"]) == ("in_doubt", True)

    client.call("resolve_effect", workflow_id=work["id"], name=doubt["name"], outcome="done", result="seen at the bank")
    with client.work("ticket"):
        assert support().run_sync("Help").output == "Told: seen at the bank"
    assert done() == EVERYTHING


@sqlite_only
@remote_only
def test_a_frozen_agent_that_wakes_calls_no_further_tool(freeze, done, client):
    frozen, replacing = freeze("scripted_agent", "model 1")
    with client.work("ticket", **replacing):
        support().run_sync("Help")

    frozen.send_signal(signal.SIGCONT)

    assert printed(frozen) == ["LeaseLost"]
    assert done().count("refund") == 1
