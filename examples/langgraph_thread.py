"""A LangGraph thread under Onward. Kill it and run it again: it goes on after its last finished node."""

from langgraph.graph import MessagesState, StateGraph

import onward
from onward.langgraph import OnwardSaver


def research(state):
    return {"messages": [("ai", "Found five grants.")]}


def recommend(state):
    return {"messages": [("ai", f"Apply for the second. (Message {len(state['messages']) + 1} of this thread.)")]}


with onward.connect() as client:
    saver = OnwardSaver(client)
    builder = StateGraph(MessagesState).add_sequence([research, recommend]).set_entry_point("research")
    graph = builder.compile(checkpointer=saver)

    question = {"messages": [("user", "Which grant should we apply for?")]}
    with saver.run(question, {"configurable": {"thread_id": "grants"}}, tags=["advice"]) as run:
        print(graph.invoke(run.input, run.config)["messages"][-1].text)
