"""Durable steps a second in other systems, each written the way its manual recommends.

`agents` workflows run at once, and each records `steps` results of about 1 kB. Call these through
`in_fresh_process`, so that one peer's threads and imports cannot slow the next.
"""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypedDict

import uvloop

from benchmarks.figures import Rate
from benchmarks.processes import RESTATE_VERSION, restate_server
from tests.support.processes import free_port

RESULT = {"summary": "Two thirds of the chapters are translated and proofread. " * 17, "chapter": 8}
_WARM_UP_STEPS = 3


def steps_per_second(workflow: Callable[[int], object], agents: int, steps: int, runs: int = 1) -> float:
    """Times `workflow(steps)`, `runs` times over, in one thread per agent."""
    workflow(_WARM_UP_STEPS)
    start = time.perf_counter()
    with ThreadPoolExecutor(agents) as threads:
        list(threads.map(workflow, [steps] * agents * runs))
    return agents * runs * steps / (time.perf_counter() - start)


async def steps_per_second_async(workflow: Callable[[int], Awaitable[object]], agents: int, steps: int) -> float:
    """Times `workflow(steps)` in one task per agent."""
    await workflow(_WARM_UP_STEPS)
    start = time.perf_counter()
    await asyncio.gather(*(workflow(steps) for _ in range(agents)))
    return agents * steps / (time.perf_counter() - start)


def langgraph_sync(file: Path, *, agents: int, steps: int, runs: int = 1) -> Rate:
    from langgraph.checkpoint.sqlite import SqliteSaver

    with SqliteSaver.from_conn_string(str(file)) as saver:
        graph = countdown_graph().compile(checkpointer=saver)
        rate = steps_per_second(lambda count: graph.invoke(**invocation(count)), agents, steps, runs)
    return Rate(f"LangGraph {version('langgraph')}", rate)


def langgraph_async(file: Path, *, agents: int, steps: int) -> Rate:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    # Given plain functions, an async graph would pay for a trip to a thread on each call.
    async def count_down(state: _Countdown) -> _Countdown:
        return _count_down(state)

    async def next_node(state: _Countdown) -> str:
        return _next_node(state)

    async def measure() -> float:
        async with AsyncSqliteSaver.from_conn_string(str(file)) as saver:
            graph = countdown_graph(count_down, next_node).compile(checkpointer=saver)
            return await steps_per_second_async(lambda count: graph.ainvoke(**invocation(count)), agents, steps)

    return Rate(f"LangGraph {version('langgraph')} (async)", uvloop.run(measure()))


class _Countdown(TypedDict):
    left: int
    result: dict[str, Any]


def _count_down(state: _Countdown) -> _Countdown:
    return {"left": state["left"] - 1, "result": RESULT}


def _next_node(state: _Countdown) -> str:
    return "step" if state["left"] else "__end__"


def countdown_graph(node: Callable[..., Any] = _count_down, edge: Callable[..., Any] = _next_node) -> Any:
    from langgraph.graph import StateGraph

    return StateGraph(_Countdown).add_node("step", node).set_entry_point("step").add_conditional_edges("step", edge)


def invocation(count: int) -> dict[str, Any]:
    return {
        "input": {"left": count, "result": {}},
        "config": {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": count + 10},
        "durability": "sync",  # By default the next step starts before this one is saved.
    }


def dbos(database_url: str, *, agents: int, steps: int) -> Rate:
    from dbos import DBOS

    DBOS(config={"name": "benchmark", "system_database_url": database_url, "log_level": "ERROR"})

    @DBOS.step()
    def step() -> object:
        return RESULT

    @DBOS.workflow()
    def workflow(count: int) -> None:
        for _ in range(count):
            step()

    DBOS.launch()
    try:
        return Rate(f"DBOS {version('dbos')}", steps_per_second(workflow, agents, steps))
    finally:
        DBOS.destroy()


def restate(scratch: Path, *, agents: int, steps: int) -> Rate:
    import aiohttp
    from granian.server.embed.asyncio import Server
    from restate import Context, Service, app

    service = Service("Benchmark")

    async def step() -> object:
        return RESULT

    @service.handler()
    async def run(context: Context, count: int) -> int:
        for _ in range(count):
            await context.run_typed("step", step)
        return count

    async def measure(ingress_url: str, admin_url: str) -> float:
        port = free_port()
        host = Server(app([service]), address="127.0.0.1", port=port, interface="asginl", http="2", log_enabled=False)
        hosting = asyncio.create_task(host.serve())
        await asyncio.sleep(1)  # Granian does not say when it is listening.
        async with aiohttp.ClientSession(raise_for_status=True) as http:

            async def workflow(count: int) -> None:
                async with http.post(f"{ingress_url}/Benchmark/run", json=count) as response:
                    assert await response.json() == count

            await http.post(f"{admin_url}/deployments", json={"uri": f"http://127.0.0.1:{port}"})
            rate = await steps_per_second_async(workflow, agents, steps)
        host.stop()
        hosting.cancel()
        return rate

    with restate_server(scratch) as urls:
        return Rate(f"Restate {RESTATE_VERSION}", uvloop.run(measure(*urls)))
