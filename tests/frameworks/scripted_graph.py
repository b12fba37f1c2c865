"""A graph of three nodes, each of which asks a scripted model. As a program, it runs one thread."""

import os

from langchain_core.language_models import FakeListChatModel
from langgraph.graph import MessagesState, StateGraph

import onward
from onward.langgraph import OnwardSaver
from tests.frameworks.scripted import do

THREAD = {"configurable": {"thread_id": "report"}}
NODES = ["plan", "draft", "send"]


def node(name):
    def ask(state):
        do(name)
        return {"messages": [FakeListChatModel(responses=[f"{name} by {os.getpid()}"]).invoke(state["messages"])]}

    return name, ask


def compiled(saver):
    builder = StateGraph(MessagesState).add_sequence([node(name) for name in NODES])
    return builder.set_entry_point("plan").compile(checkpointer=saver)


if __name__ == "__main__":
    with onward.connect() as client:
        saver = OnwardSaver(client)
        try:
            with saver.run({"messages": [("user", "Write the report")]}, THREAD, tags=["reports"]) as run:
                do("open")
                print(
                    *(message.text for message in compiled(saver).invoke(run.input, run.config)["messages"]), sep="\n"
                )
        except onward.LeaseLost:
            print("lease lost")
