"""Every feature through every interface that offers it, one call at a time, small and large."""

import asyncio
import itertools
import json
import os
import random
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import onward
from benchmarks.figures import Timing
from benchmarks.processes import OnwardServer
from benchmarks.timing import Caller, median_milliseconds
from onward.mcp.handles import HANDLE
from tests.support.processes import ONWARD

Calls = dict[str, Callable[[], object]]
SIZES = {"small": (3, 10), "large": (2000, 2000)}  # rows in a result, and steps already in the work
_names = (f"name-{number}" for number in itertools.count())


def rows(count: int) -> list[dict[str, Any]]:
    """About 100 bytes each, and never the same twice."""
    return [
        {"id": random.getrandbits(40), "city": "Malmö", "score": random.random(), "text": os.urandom(16).hex()}
        for _ in range(count)
    ]


def checkout(folder: Path) -> Path:
    folder.mkdir()
    (folder / "code.py").write_text("print('hello')\n")
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Begin"]):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
    return folder


def hook_event(folder: Path, event: str) -> bytes:
    return json.dumps(
        {"session_id": "benchmark", "cwd": str(folder), "hook_event_name": event, "source": "resume"}
    ).encode()


def sdk_calls(client: Any, work: Any, result: object, file: Path, run: Callable[[Any], Any]) -> Calls:
    """`run` waits for what an async client returns."""

    def fresh() -> Any:
        return run(client.work(next(_names)))

    def take() -> None:
        run(client.submit(next(_names), tags=[work.id]))
        run(run(client.take(tags=[work.id])).complete())

    def hand_off() -> None:
        sent = run(fresh().hand_off(next_action="Carry on"))
        run(run(sent.take(attest=True)).complete())

    return {
        "open and complete": lambda: run(fresh().complete()),
        "submit, take and complete": take,
        "open, hand off, take and complete": hand_off,
        "brief": lambda: run(work.brief()),
        "step": lambda: run(work.step(next(_names), lambda: result)),
        "effect": lambda: run(work.effect(next(_names), lambda key: result)),
        "note": lambda: run(work.note(decision=next(_names))),
        "attach": lambda: run(work.attach(file, name=next(_names))),
    }


def rest_calls(caller: Caller, work: onward.Work, result: object) -> Calls:
    path, versions = f"/api/v1/workflows/{work.id}", itertools.count()
    write = partial(caller.post, lease_token=work.lease_token)
    progress = {
        "objective": "Survey",
        "completed_steps": ["one"],
        "remaining_steps": ["two"],
        "variables": {"rows": result},
    }
    reads = ("", "/recovery-package", "/brief", "/steps", "/events", "/checkpoints")
    return {
        "create": lambda: caller.post(
            "/api/v1/workflows", title="Survey", objective="Be timed", metadata={"rows": result}
        ),
        "heartbeat": lambda: write(f"{path}/heartbeats"),
        "checkpoint": lambda: write(f"{path}/checkpoints", parent_version=next(versions), **progress),
        "step": lambda: write(f"{path}/steps", name=next(_names), result=result),
        "score": lambda: caller.post(f"{path}/evaluate-context"),
        **{f"GET workflow{part}": partial(caller.get, path + part) for part in reads},
        **{
            f"GET {part}": partial(caller.get, f"/api/v1/{part}")
            for part in ("workflows", "recoverable-workflows", "stats")
        },
    }


def mcp_calls(caller: Caller, work: onward.Work) -> Calls:
    def tool(tool_name: str, /, **arguments: object) -> Any:
        reply = caller.post(
            "/mcp", jsonrpc="2.0", id=1, method="tools/call", params={"name": tool_name, "arguments": arguments}
        )
        assert not reply["result"].get("isError"), reply
        return reply["result"]["content"][0]["text"]

    handle = HANDLE.search(tool("open_work", name=next(_names), objective="Be timed"))[0]
    return {
        "find_work": lambda: tool("find_work"),
        "find_work, a brief": lambda: tool("find_work", name=work.name),
        "open_work": lambda: tool("open_work", name=next(_names), objective="Be timed"),
        "record_progress": lambda: tool(
            "record_progress", handle=handle, done=[next(_names)], decisions=[next(_names)]
        ),
    }


def command_calls(work: onward.Work, folder: Path, variables: dict[str, str]) -> Calls:
    def command(*arguments: str, stdin: bytes = b"", **more: str) -> None:
        environment = os.environ | variables | more
        subprocess.run([*ONWARD, *arguments], input=stdin, cwd=folder, env=environment, check=True, capture_output=True)

    held = {"ONWARD_WORK_ID": work.id, "ONWARD_LEASE_TOKEN": work.lease_token or ""}
    return {
        "list": lambda: command("list"),
        "show": lambda: command("show", work.name),
        "brief": lambda: command("brief", work.name),
        "run": lambda: command("run", next(_names), "--", "true"),
        "step": lambda: command("step", next(_names), "--", "true", **held),
        "hook": lambda: command("hook", "--host", "claude", stdin=hook_event(folder, "SessionStart")),
    }


def survey(server: OnwardServer, database: str, scratch: Path) -> Iterator[Timing]:
    folder, file = checkout(scratch / "checkout"), scratch / "result.json"
    with (
        onward.connect(server.url, api_key=server.key) as remote,
        onward.connect(database) as embedded,
        asyncio.Runner() as runner,
    ):

        def awaited(awaitable: Any) -> Any:
            return runner.get_loop().run_until_complete(awaitable)

        for size, (row_count, step_count) in SIZES.items():
            result, caller = rows(row_count), Caller(server).sign_in()
            file.write_text(json.dumps(result))
            work, local = remote.work(next(_names)), embedded.work(next(_names))
            for each, _ in itertools.product((work, local), range(step_count)):
                each.step(next(_names), lambda: rows(3))
            pages = ("", "/workflows", "/queue", "/handoffs", f"/workflows/{work.id}")
            interfaces = {
                "CLI": command_calls(work, folder, {"ONWARD_URL": server.url, "ONWARD_API_KEY": server.key}),
                "CLI, embedded": command_calls(local, folder, {"ONWARD_DATABASE": database}),
                "dashboard": {f"/ui{page}".replace(work.id, "ID"): partial(caller.get, f"/ui{page}") for page in pages},
                "MCP": mcp_calls(caller, work),
                "SDK": sdk_calls(remote, work, result, file, lambda value: value),
                "async SDK": sdk_calls(remote.aio, work.aio, result, file, awaited),
                "embedded": sdk_calls(embedded, local, result, file, lambda value: value),
                "REST": rest_calls(caller, work, result),
            }
            for interface, calls in interfaces.items():
                for feature, call in calls.items():
                    yield Timing(
                        f"{interface}: {feature} ({size})", *median_milliseconds(call, seconds=0.2, at_most=20)
                    )
