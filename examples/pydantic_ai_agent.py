"""A Pydantic AI agent under Onward. Run it twice: the second run asks no model and refunds nothing."""

from pydantic_ai import Agent

import onward
from onward.pydantic_ai import SAFE_TO_REPEAT, OnwardDurability

# The "test" model calls each tool once, and needs no account.
agent = Agent("test", name="support", capabilities=[OnwardDurability()])


@agent.tool_plain(metadata=SAFE_TO_REPEAT)
def look_up_order() -> str:
    return "Order 1017 was charged twice."


@agent.tool_plain
def refund() -> str:  # if it is interrupted it is in doubt, and is not run again until someone says so
    print("Refunding order 1017")
    return "Refunded."


with onward.connect() as client, client.work("ticket-1017"):
    print(agent.run_sync("The customer of order 1017 was charged twice.").output)
