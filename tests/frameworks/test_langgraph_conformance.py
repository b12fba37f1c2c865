"""LangGraph's own suite for savers."""

import asyncio

from langgraph.checkpoint.conformance import checkpointer_test, validate

from onward.langgraph import OnwardSaver

REQUIRED = {"put": 17, "put_writes": 10, "get_tuple": 10, "list": 16, "delete_thread": 5}
OPTIONAL = {"delete_for_runs": 7, "copy_thread": 8, "prune": 8}


def test_the_saver_passes_every_required_and_optional_case(client):
    @checkpointer_test(name="OnwardSaver")
    async def fresh_saver():
        saver = OnwardSaver(client)
        yield saver
        await saver.aprune(
            [name.removeprefix("langgraph/") for name in client.collections().names()], strategy="delete"
        )

    results = asyncio.run(validate(fresh_saver)).results

    assert [failure for result in results.values() for failure in result.failures] == []
    assert {name: result.tests_passed for name, result in results.items()} == REQUIRED | OPTIONAL
