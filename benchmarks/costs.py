"""What Onward costs to keep running: idle holders, stored bytes, start-up and a slow disk."""

import asyncio
import json
import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from multiprocessing.synchronize import Event
from pathlib import Path

import psutil
import uvloop

import onward
from benchmarks import sdk
from benchmarks.figures import Cost
from benchmarks.peers import RESULT
from benchmarks.processes import OnwardServer
from benchmarks.timing import Caller, median_milliseconds

SLOW_SYNC_SECONDS = 0.005
# The hook runs inside each COMMIT that wrote something, on the committing thread, as a slow sync would.
SLOW_DISK = f"""
import apsw, time
apsw.connection_hooks.append(lambda db: db.set_commit_hook(lambda: bool(time.sleep({SLOW_SYNC_SECONDS}))))
"""


def many_holders(server: OnwardServer, count: int) -> Iterator[Cost]:
    processes = multiprocessing.get_context("spawn")
    ready = [processes.Event() for _ in range(4)]
    holders = [
        processes.Process(target=_hold, args=(server.url, server.key, f"{number}", count // 4, event), daemon=True)
        for number, event in enumerate(ready)
    ]
    for holder in holders:
        holder.start()
    assert all(event.wait(120) for event in ready), "The holders did not start."
    process, began = psutil.Process(server.pid), time.perf_counter()
    used = sum(process.cpu_times()[:2])
    time.sleep(30)  # three renewals each
    yield Cost(
        "Server CPU", (sum(process.cpu_times()[:2]) - used) / (time.perf_counter() - began), "cores", at_most=0.1
    )

    caller = Caller(server)
    assert json.loads(caller.get("/api/v1/stats"))["active_claims"] == count, "A live holder lost its lease."
    began = time.perf_counter()
    for holder in holders:
        holder.kill()
    while json.loads(caller.get("/api/v1/workflows?status=active&limit=1"))["items"]:
        assert time.perf_counter() < began + 60, "The work never came free."
        time.sleep(0.05)
    yield Cost("From their death until all are recoverable", time.perf_counter() - began, "s", at_most=3)
    yield Cost("Peak server memory", server.peak_megabytes, "MB", at_most=300)


def _hold(url: str, key: str, prefix: str, count: int, ready: Event) -> None:
    async def hold() -> None:
        async with onward.connect_async(url, api_key=key) as client:
            for start in range(0, count, 50):
                await asyncio.gather(*(client.work(f"{prefix}-{number}") for number in range(start, start + 50)))
            ready.set()
            await asyncio.sleep(240)

    uvloop.run(hold())


def stored_bytes(file: Path) -> Cost:
    agents, steps = 20, 1000
    sdk.async_steps(file, agents=agents, steps=steps)
    payload = agents * steps * len(json.dumps(RESULT, separators=(",", ":")))
    return Cost("File size over payload", file.stat().st_size / payload, "x", at_most=1.5)


def start_up(what: str, command: list[str], stdin: bytes = b"", **options: object) -> Cost:
    run = partial(subprocess.run, input=stdin, check=True, capture_output=True, **options)
    bare, ours = median_milliseconds(
        partial(run, [sys.executable, "-c", "import asyncio, json"]), partial(run, command), seconds=4
    )
    return Cost(f"{what}, {ours:.0f} ms against {bare:.0f} ms:", ours / bare, "x", at_most=5)


def reads_beside_slow_commits(server: OnwardServer) -> Iterator[Cost]:
    caller = Caller(server)
    workflow_id = caller.post("/api/v1/workflows", title="Read me", objective="Be read")["id"]
    writing = multiprocessing.get_context("spawn").Process(
        target=partial(sdk.async_steps, server.url, server.key, agents=8, steps=5000), daemon=True
    )
    writing.start()
    time.sleep(3)
    for what, path in (("A read", f"/api/v1/workflows/{workflow_id}"), ("/health", "/health"), ("/ready", "/ready")):
        taken = []
        for _ in range(300):
            began = time.perf_counter()
            caller.get(path)
            taken.append((time.perf_counter() - began) * 1000)
            time.sleep(0.003)  # so that requests fall at every point of a commit
        assert writing.is_alive(), "The writers stopped early."
        yield Cost(
            f"{what}, 90th percentile:", statistics.quantiles(taken, n=10)[-1], "ms", at_most=SLOW_SYNC_SECONDS * 500
        )
    writing.kill()
