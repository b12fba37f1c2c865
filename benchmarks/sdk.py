"""Onward through its SDK, timed in the same way as the peers."""

import multiprocessing
import threading
import time
import uuid
from multiprocessing.synchronize import Event
from pathlib import Path

import uvloop

import onward
from benchmarks.figures import Rate
from benchmarks.peers import RESULT, countdown_graph, invocation, steps_per_second, steps_per_second_async


def sync_steps(target: str | Path, key: str | None = None, *, agents: int, steps: int) -> Rate:
    def workflow(count: int) -> None:
        with client.work(uuid.uuid4().hex) as work:
            for number in range(count):
                work.step(f"step {number}", lambda: RESULT)

    with onward.connect(target, api_key=key) as client:
        return Rate("Onward", steps_per_second(workflow, agents, steps))


def async_steps(target: str | Path, key: str | None = None, *, agents: int, steps: int) -> Rate:
    async def step() -> object:
        return RESULT

    async def measure() -> float:
        async def workflow(count: int) -> None:
            async with client.work(uuid.uuid4().hex) as work:
                for number in range(count):
                    await work.step(f"step {number}", step)

        async with onward.connect_async(target, api_key=key) as client:
            return await steps_per_second_async(workflow, agents, steps)

    return Rate("Onward (async)", uvloop.run(measure()))


def langgraph_saver(file: Path, *, agents: int, steps: int, runs: int, held: bool) -> Rate:
    """The peer's graph on our saver. If `held`, each thread is run as work, under a fenced lease."""
    from onward.langgraph import OnwardSaver

    def workflow(count: int) -> None:
        call = invocation(count)
        if held:
            with saver.run(call["input"], call["config"]) as run:
                graph.invoke(run.input, run.config)
        else:
            graph.invoke(**call)

    with onward.connect(file) as client:
        saver = OnwardSaver(client)
        graph = countdown_graph().compile(checkpointer=saver)
        return Rate(f"OnwardSaver{' (held)' * held}", steps_per_second(workflow, agents, steps, runs))


def takeover_seconds(url: str, key: str) -> float:
    processes = multiprocessing.get_context("spawn")
    holding, killed_at = processes.Event(), []
    holder = processes.Process(target=_hold, args=(url, key, holding), daemon=True)
    holder.start()

    def kill() -> None:
        killed_at.append(time.perf_counter())
        holder.kill()

    with onward.connect(url, api_key=key) as standby:
        assert holding.wait(60), "The holder did not start."
        threading.Timer(0.5, kill).start()  # By then the standby is waiting.
        work = standby.take(wait=60)
        assert work, "The work never came free."
        with work:
            work.step("second", lambda: RESULT)
            return time.perf_counter() - killed_at[0]


def _hold(url: str, key: str, holding: Event) -> None:
    with onward.connect(url, api_key=key) as client, client.work("takeover") as work:
        work.step("first", lambda: RESULT)
        holding.set()
        time.sleep(60)
