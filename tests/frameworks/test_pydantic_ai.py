"""Agents that fail, overlap and change, within one process."""

import asyncio
from contextlib import contextmanager, suppress

import pytest
from pydantic_ai import Agent, ModelAPIError, ModelResponse, TextPart, ToolCallPart, UserError
from pydantic_ai.capabilities import AbstractCapability, ModelFallback
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

import onward
from onward.pydantic_ai import SAFE_TO_REPEAT, OnwardDurability
from tests.frameworks.scripted import do
from tests.frameworks.scripted_agent import EVERYTHING, respond, support

pytestmark = pytest.mark.usefixtures("done")


@pytest.fixture
def holding(local):
    """Holds the work, and leaves it for another holder."""

    @contextmanager
    def hold():
        with local.work("ticket") as work:
            yield work
            work.release()

    return hold


def away_at_turn(turn):
    def respond_or_fail(messages, info):
        if len(messages) // 2 == turn:
            raise ModelAPIError("scripted", "Over quota")
        return respond(messages, info)

    return respond_or_fail


def broken_refund():
    do("refund")
    raise TimeoutError


async def echo(messages, info):
    do(prompt := messages[-1].parts[0].content)
    return ModelResponse([TextPart(f"Re: {prompt}")])


def test_outside_work_an_agent_runs_as_usual(done):
    agent = support()
    agent.run_sync("Help"), agent.run_sync("Help")

    assert done() == EVERYTHING * 2


def test_finished_work_replays_the_same_messages_and_usage(local, done):
    def run():
        with local.work("ticket"):
            result = support().run_sync("Help")
        return [part.content for each in result.new_messages() for part in each.parts if hasattr(part, "content")], (
            result.usage
        )

    assert run() == run()
    assert done() == EVERYTHING


def test_a_second_try_in_the_same_process_continues_the_run(holding, done):
    with holding():
        with pytest.raises(ModelAPIError):
            support(respond=away_at_turn(2)).run_sync("Help")
        assert support().run_sync("Help").output == "Told: refunded"
    assert done() == EVERYTHING


def test_asking_the_same_twice_is_two_runs(holding, done):
    for _ in range(2):
        with holding():
            support().run_sync("Help"), support().run_sync("Help")
    assert done() == EVERYTHING * 2


def test_a_fallback_s_answer_stands_when_the_first_model_is_back(holding, done):
    for first_choice in (away_at_turn(1), respond):
        with holding():
            models = {"spare": FunctionModel(respond)}
            support(ModelFallback("spare"), respond=first_choice, models=models).run_sync("Help")
    assert done() == EVERYTHING


def test_runs_that_start_in_another_order_get_their_own_answers(holding, done):
    agent = Agent(FunctionModel(echo), name="echo", capabilities=[OnwardDurability()])

    async def ask(prompts):
        return [result.output for result in await asyncio.gather(*map(agent.run, prompts))]

    for prompts in ("abc", "cba"):
        with holding():
            assert asyncio.run(ask(prompts)) == [f"Re: {prompt}" for prompt in prompts]
    assert sorted(done()) == ["a", "b", "c"]


def test_the_same_prompt_later_in_a_conversation_is_a_new_run_for_another_holder(holding, done):
    agent, history = Agent(FunctionModel(echo), name="echo", capabilities=[OnwardDurability()]), []
    for _ in range(3):
        with holding():
            history = agent.run_sync("Go on", message_history=history).all_messages()
    assert done() == ["Go on"] * 3


def test_a_changed_prompt_does_not_silently_start_an_unfinished_run_afresh(holding, done):
    with holding(), suppress(ModelAPIError):
        support(respond=away_at_turn(2)).run_sync("Help, at 10:00")

    with holding():
        with pytest.raises(UserError, match="run_id='") as refused:
            support().run_sync("Help, at 10:05")
        support().run_sync("Help, at 10:05", run_id=str(refused.value).split("run_id='")[1][:12])
    assert done() == EVERYTHING


def test_a_tool_that_raises_is_in_doubt_even_if_a_hook_hides_errors_from_the_run(holding, local, done):
    class Forgiving(AbstractCapability):
        async def on_tool_execute_error(self, ctx, **_):
            return "It failed. Try again."

    with holding(), pytest.raises(TimeoutError):
        support(refund=broken_refund).run_sync("Help")

    with pytest.raises(onward.InDoubt), holding():
        support(Forgiving()).run_sync("Help")
    assert done() == EVERYTHING[:4]
    assert local.call("find_work", name="ticket")["hold"]["reason"] == "in_doubt"


def test_a_doubt_among_parallel_calls_puts_the_work_on_hold(holding, local):
    def call_both(messages, info):
        return ModelResponse([ToolCallPart("look_up"), ToolCallPart("refund")])

    with holding(), pytest.raises(TimeoutError):
        support(respond=call_both, refund=broken_refund).run_sync("Help")

    with pytest.raises(onward.InDoubt), holding():
        support().run_sync("Help")
    assert local.call("find_work", name="ticket")["hold"]["reason"] == "in_doubt"


@pytest.mark.parametrize("holders", [1, 2])
def test_a_tool_that_is_safe_to_repeat_is_run_again_and_the_agent_inside_it_is_not(local, done, holders):
    manager = Agent(TestModel(), name="manager", capabilities=[OnwardDurability()])
    failures = [TimeoutError()]

    @manager.tool_plain(metadata=SAFE_TO_REPEAT)
    async def delegate():
        answer = (await support().run("Help")).output
        if failures:
            raise failures.pop()
        return answer

    for _ in range(holders):
        with suppress(TimeoutError), local.work("ticket"):
            if holders == 1:
                with pytest.raises(TimeoutError):
                    manager.run_sync("Go")
            output = manager.run_sync("Go").output
    assert ("Told: refunded" in output, done()) == (True, EVERYTHING)


def test_a_streamed_run_is_replayed(local, done):
    async def stream(messages, info):
        do("model")
        yield "Hello, "
        yield "Ada"

    agent = Agent(FunctionModel(stream_function=stream), name="greeter", capabilities=[OnwardDurability()])

    async def run():
        async with local.aio.work("greeting"), agent.run_stream("Greet") as result:
            return await result.get_output()

    assert ([asyncio.run(run()), asyncio.run(run())], done()) == (["Hello, Ada"] * 2, ["model"])
