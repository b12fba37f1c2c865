"""A Pydantic AI agent whose scripted model looks up an order, refunds it, and answers. As a program, it runs once."""

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import onward
from onward.pydantic_ai import SAFE_TO_REPEAT, OnwardDurability
from tests.frameworks.scripted import do

EVERYTHING = ["model 0", "look_up", "model 1", "refund", "model 2"]


def respond(messages, info):
    turn = len(messages) // 2
    do(f"model {turn}")
    # As with a real model, a call's id is new each time that it is asked.
    calls = [ToolCallPart("look_up"), ToolCallPart("refund")]
    return ModelResponse([calls[turn] if turn < 2 else TextPart(f"Told: {messages[-1].parts[0].content}")])


def look_up():
    do("look_up")
    return "charged twice"


def refund():
    do("refund")
    return "refunded"


def support(*capabilities, respond=respond, refund=refund, **durability):
    agent = Agent(FunctionModel(respond), name="support", capabilities=[*capabilities, OnwardDurability(**durability)])
    agent.tool_plain(metadata=SAFE_TO_REPEAT)(look_up)
    agent.tool_plain(name="refund")(refund)
    return agent


if __name__ == "__main__":
    with onward.connect() as client:
        try:
            with client.work("ticket", tags=["tickets"]):
                print(support().run_sync("Help").output)
        except (onward.InDoubt, onward.LeaseLost) as error:
            print(type(error).__name__)
