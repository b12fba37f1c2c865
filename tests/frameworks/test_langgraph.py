"""Real graphs on the saver."""

import asyncio
import json
import operator
from contextlib import suppress
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

import onward
from onward.langgraph import OnwardSaver

THREAD = {"configurable": {"thread_id": "chat"}}


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    document: str


def say(word):
    return lambda state: {"log": [word]}


def chain(saver, schema=State, **nodes):
    nodes = nodes or {"first": say("first"), "second": say("second")}
    return StateGraph(schema).add_sequence(nodes.items()).add_edge(START, next(iter(nodes))).compile(checkpointer=saver)


def turn(saver, graph, input, config=THREAD):
    with saver.run(input, config) as run:
        return graph.invoke(run.input, run.config)


def failing(times, word="late"):
    failures = iter(range(times))

    def node(state):
        if next(failures, None) is not None:
            raise RuntimeError("The model is away")
        return {"log": [word]}

    return node


@pytest.fixture
def saver(local):
    return OnwardSaver(local)


def test_sync_and_async_graphs_work_inside_an_event_loop_with_and_without_held_work(client):
    saver = OnwardSaver(client)
    graph = chain(saver)

    async def turns():
        graph.invoke({"log": [1]}, THREAD)
        await graph.ainvoke({"log": [2]}, THREAD)
        turn(saver, graph, {"log": [3]})
        async with saver.arun({"log": [4]}, THREAD) as run:
            await graph.ainvoke(run.input, run.config)
        with client.work("other work"):
            await graph.ainvoke({"log": [5]}, THREAD)
        assert len(list(graph.get_state_history(THREAD))) == len([_ async for _ in graph.aget_state_history(THREAD)])

    asyncio.run(turns())
    assert graph.get_state(THREAD).values["log"] == [each for n in range(1, 6) for each in (n, "first", "second")]


def test_an_async_client_serves_an_async_standby():
    async def main():
        async with onward.connect_async() as client:
            saver = OnwardSaver(client)
            graph = chain(saver, first=say("first"), second=failing(1))
            with suppress(RuntimeError):
                turn(saver, graph, {"log": []})
            async with await saver.aresume(await client.take()) as run:
                return await graph.ainvoke(run.input, run.config)

    assert asyncio.run(main()) == {"log": ["first", "late"]}


def test_a_graph_with_branches_subgraphs_and_time_travel_has_the_history_that_the_stock_saver_gives(saver):
    def history_on(saver):
        inner = chain(None, ask=lambda state: {"log": [interrupt("May I?")]}, after=say("inner"))
        builder = StateGraph(State).add_node("each", lambda word: {"log": [word]}).add_node("inner", inner)
        builder.add_conditional_edges(START, lambda state: [Send("each", word) for word in "abcdefghijkl"])
        graph = builder.add_edge("each", "inner").compile(checkpointer=saver)
        graph.invoke({"log": [], "document": "a\0b"}, THREAD)
        paused = graph.get_state(THREAD).config
        graph.invoke(Command(resume="yes"), THREAD)
        graph.invoke(None, graph.update_state(paused, {"document": "fork"}, as_node="each"))
        graph.invoke(Command(resume="no"), THREAD)
        return [
            (each.values, each.next, each.metadata["step"], [task.result for task in each.tasks])
            for each in graph.get_state_history(THREAD)
        ]

    assert history_on(saver) == history_on(InMemorySaver())


def test_each_run_of_a_thread_is_a_workflow_and_a_finished_thread_runs_again(saver, local):
    graph = chain(saver)
    turn(saver, graph, {"log": [1]})

    assert turn(saver, graph, {"log": [1]})["log"] == [1, "first", "second"] * 2
    runs = [(each["name"], each["status"]) for each in local.call("list_workflows")["items"]]
    assert sorted(runs) == [("langgraph/chat#1", "completed"), ("langgraph/chat#2", "completed")]


def test_a_held_thread_is_read_by_anyone_and_written_by_its_run_alone(saver):
    graph = chain(saver)
    with saver.run({"log": []}, THREAD) as run:
        graph.invoke(run.input, run.config)
        graph.update_state(run.config, {"log": ["by the run"]})
        for intrude in (
            lambda: saver.run({"log": []}, THREAD),
            lambda: graph.invoke({"log": ["intruder"]}, THREAD),
            lambda: graph.update_state(THREAD, {"log": ["intruder"]}),
            lambda: saver.delete_thread("chat"),
        ):
            with pytest.raises(onward.Busy):
                intrude()
        assert graph.get_state(THREAD).values["log"] == ["first", "second", "by the run"]
    with pytest.raises(onward.LeaseLost):
        graph.invoke({"log": ["too late"]}, run.config)


def test_in_a_run_no_node_starts_before_the_last_one_is_saved_even_in_a_subgraph(local):
    saved = []

    class Slow(OnwardSaver):
        async def aput(self, config, checkpoint, *rest):
            await asyncio.sleep(0.02)
            address = await super().aput(config, checkpoint, *rest)
            saved.append(checkpoint["channel_values"].get("log"))
            return address

    def check(state):
        return {"log": [state["log"] in saved]}

    async def main():
        saver = Slow(local)
        graph = chain(saver, first=say("first"), second=check, inner=chain(None, third=say("third"), fourth=check))
        async with saver.arun({"log": []}, THREAD) as run:
            return await graph.ainvoke(run.input, run.config)

    assert asyncio.run(main())["log"][2:] == ["first", True, "third", True]


def test_another_input_is_refused_while_a_run_is_unfinished_and_the_same_one_continues_it(saver):
    graph = chain(saver, first=say("first"), second=failing(1))
    with pytest.raises(RuntimeError):
        turn(saver, graph, {"log": [1]})

    with pytest.raises(onward.Error, match="onward cancel"):
        saver.run({"log": [2]}, THREAD)
    assert turn(saver, graph, {"log": [1]})["log"] == [1, "first", "late"]


def test_a_node_that_always_fails_uses_up_the_recoveries_of_its_run(saver, local):
    graph = chain(saver, only=failing(100))
    for _ in range(3):  # the first try made progress, so it is free
        with pytest.raises(RuntimeError), saver.run({"log": []}, THREAD, max_recoveries=1) as run:
            graph.invoke(run.input, run.config)

    assert local.call("find_work", name=run.work.name)["status"] == "dead_letter"


@pytest.mark.parametrize("is_sent", [False, True])
@pytest.mark.parametrize("by_id", [False, True])
def test_a_standby_gives_an_answer_to_the_question_that_it_was_for_and_no_other(saver, local, is_sent, by_id):
    graph = chain(saver, ask=lambda state: {"log": [interrupt("Pay?"), interrupt("Ship?")]})
    (question,) = turn(saver, graph, {"log": []})["__interrupt__"]
    with saver.run(Command(resume={question.id: "pay"} if by_id else "pay"), THREAD) as run:
        if is_sent:
            graph.invoke(run.input, run.config)
        run.work.release()

    with saver.resume(local.take()) as run:
        assert graph.invoke(run.input, run.config)["__interrupt__"][0].value == "Ship?"
    assert turn(saver, graph, Command(resume="ship"))["log"] == ["pay", "ship"]


def test_an_answer_that_a_subgraph_has_used_is_not_given_to_its_next_question(saver):
    def ask(question):
        return lambda state: {"log": [interrupt(question)]}

    graph = chain(saver, inner=chain(None, pay=ask("Pay?"), work=failing(1), ship=ask("Ship?")))
    turn(saver, graph, {"log": []})
    with pytest.raises(RuntimeError):
        turn(saver, graph, Command(resume="pay"))

    assert turn(saver, graph, None)["__interrupt__"][0].value == "Ship?"


def test_a_command_that_is_interrupted_updates_once_and_keeps_its_answer(saver):
    def ask(state):
        answer = interrupt("Pay?")
        if stops:
            raise stops.pop()
        return {"log": [answer]}

    graph, stops = chain(saver, ask=ask), [KeyboardInterrupt()]
    turn(saver, graph, {"log": []})
    with pytest.raises(KeyboardInterrupt):
        turn(saver, graph, Command(resume="pay", update={"log": ["noted"]}))

    assert turn(saver, graph, None) == {"log": ["noted", "pay"]}


def test_a_run_from_an_earlier_checkpoint_is_continued_on_its_own_branch(saver, local):
    turn(saver, chain(saver), {"log": []})
    graph = chain(saver, first=say("other"), second=failing(1))
    before_first = next(each.config for each in graph.get_state_history(THREAD) if each.next == ("first",))
    saver.run(None, before_first).work.release()

    with pytest.raises(RuntimeError), saver.resume(local.take()) as run:
        graph.invoke(run.input, run.config)
    assert turn(saver, chain(saver, first=say("repeated"), second=say("late")), None, before_first) == {
        "log": ["other", "late"]
    }


def test_an_effect_in_a_node_is_not_repeated_when_the_node_is(saver):
    charges, then = [], failing(1)

    def charge(state):
        onward.current_work().effect("charge", charges.append)
        return then(state)

    graph = chain(saver, charge=charge)
    with pytest.raises(RuntimeError):
        turn(saver, graph, {"log": []})

    assert (turn(saver, graph, None), len(charges)) == ({"log": ["late"]}, 1)


def test_work_that_is_no_run_of_a_thread_is_refused(saver, local):
    with local.work("invoices") as work, pytest.raises(onward.Error, match="no run of a thread"):
        saver.resume(work)


def test_a_run_of_another_scope_is_not_mistaken_for_one_of_a_thread_with_the_same_id(saver, local):
    scope_id = local.call("create_scope", title="Team", summary="A team", idempotency_key="team")["scope_id"]
    turn(saver, chain(saver), {"log": ["ours"]})

    with OnwardSaver(local, scope_id=scope_id).run({"log": ["theirs"]}, THREAD) as theirs:
        with pytest.raises(onward.Error, match="no run of a thread"):
            OnwardSaver(local).resume(theirs.work)
        assert OnwardSaver(local, scope_id=scope_id).resume(theirs.work).input == {"log": ["theirs"]}


def test_a_graph_inside_any_held_work_is_fenced_by_it(saver, local):
    graph = chain(saver)
    with pytest.raises(onward.LeaseLost), local.work("job"):
        graph.invoke({"log": ["held"]}, THREAD)
        local.work("job", take_over=True)
        graph.invoke({"log": ["replaced"]}, THREAD)

    assert graph.get_state(THREAD).values["log"] == ["held", "first", "second"]


def test_work_in_another_database_does_not_draw_a_thread_there(saver, tmp_path):
    with onward.connect(tmp_path / "other.db") as other, other.work("job"):
        chain(saver).invoke({"log": []}, THREAD)
        assert other.collections().names() == []
    assert saver.get_tuple(THREAD)


def test_what_a_run_streams_is_plain_data_that_a_server_can_send_on(saver):
    with saver.run({"log": []}, THREAD) as run:
        events = json.dumps(list(chain(saver).stream(run.input, run.config, stream_mode="checkpoints")))

    assert ("second" in events, run.work.lease_token in events) == (True, False)


def test_a_thread_id_past_the_limit_is_refused_with_the_limit(saver):
    chain(saver).invoke({"log": []}, {"configurable": {"thread_id": "x" * 290}})
    with pytest.raises(onward.Error, match="290 characters"):
        chain(saver).invoke({"log": []}, {"configurable": {"thread_id": "x" * 291}})


def test_a_value_that_does_not_change_is_stored_once_and_deleted_with_its_last_checkpoint(saver, local):
    def copies():
        return sum(b"long text" in value for _, value in local.collections().scan("langgraph/chat"))

    graph = chain(saver)
    graph.update_state(THREAD, {"log": []})
    graph.update_state(THREAD, {"document": "long text " * 1000})
    at_first = copies()
    for number in range(5):
        graph.invoke({"log": [number]}, THREAD)
    assert copies() == at_first

    saver.prune(["chat"])
    assert (copies(), graph.get_state(THREAD).values["document"]) == (1, "long text " * 1000)
    saver.delete_thread("chat")
    assert local.collections().names() == []


def test_pruning_and_copying_keep_what_a_delta_channel_is_rebuilt_from(saver):
    def extend(log, updates):
        return [*log, *(entry for update in updates for entry in update)]

    graph = chain(saver, TypedDict("Deltas", {"log": Annotated[list, DeltaChannel(extend, snapshot_frequency=7)]}))
    for number in range(4):
        whole = turn(saver, graph, {"log": [number]})
    before = len(list(saver.list(THREAD)))

    saver.prune(["chat"])
    saver.copy_thread("chat", "copy")

    assert (len(whole["log"]), 1 < len(list(saver.list(THREAD))) < before) == (12, True)
    assert graph.get_state({"configurable": {"thread_id": "copy"}}).values == whole


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("checkpoint_id", ["next", "a key that is too long" * 20])
def test_writes_that_wait_for_a_checkpoint_are_saved_whether_or_not_it_is(saver, monkeypatch, is_async, checkpoint_id):
    monkeypatch.setattr("onward.langgraph.riders.WAIT_SECONDS", 0.5)
    first = saver.put(THREAD, empty_checkpoint(), {}, {})

    async def call(method, *arguments):
        if is_async:
            return await getattr(saver, f"a{method}")(*arguments)
        return await asyncio.to_thread(getattr(saver, method), *arguments)

    async def write():
        await call("put_writes", first, [("log", "result")], "task")
        return saver.get_tuple(first).pending_writes

    async def both():
        writing = asyncio.create_task(write())
        await asyncio.sleep(0.05)
        with suppress(onward.Error):
            await call("put", first, empty_checkpoint() | {"id": checkpoint_id}, {}, {})
        return await writing

    assert asyncio.run(both()) == [("task", "log", "result")]


def test_a_task_s_first_writes_stand_and_its_latest_error(saver):
    def pending_on(saver):
        first = saver.put({"configurable": {"thread_id": "chat", "checkpoint_ns": ""}}, empty_checkpoint(), {}, {})
        for writes in (
            [("__error__", "first"), ("b", 1)],
            [("a", 2), ("b", 2), ("c", 2)],
            [("a", 3)],
            [("__error__", "latest")],
        ):
            saver.put_writes(first, writes, "task")
        return saver.get_tuple(first).pending_writes

    assert pending_on(saver) == pending_on(InMemorySaver())


def test_continuing_an_empty_thread_does_not_bar_its_first_input(saver):
    with pytest.raises(onward.Error, match="nothing to continue"):
        saver.run(None, THREAD)
    assert turn(saver, chain(saver), {"log": []}) == {"log": ["first", "second"]}


def test_a_graph_that_starts_again_and_always_fails_uses_up_the_work_around_it(saver, local):
    graph = chain(saver, first=say("first"), second=failing(9))
    for _ in range(2):
        with pytest.raises(RuntimeError), local.work("job", max_recoveries=1):
            graph.invoke({"log": []}, THREAD)
    assert local.call("find_work", name="job")["status"] == "dead_letter"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("durability", "expected"), [(None, ["first"]), ("exit", [])])
def test_in_any_held_work_a_node_is_saved_before_the_next_starts(saver, local, is_async, durability, expected):
    def look(state):
        saved = saver.get_tuple(THREAD)
        return {"log": [saved.checkpoint["channel_values"].get("log", []) if saved else []]}

    graph = chain(saver, first=say("first"), second=look)
    with local.work("job"):
        result = (graph.ainvoke if is_async else graph.invoke)({"log": []}, THREAD, durability=durability)
        assert (asyncio.run(result) if is_async else result)["log"] == ["first", expected]
