"""Each comparison takes an empty folder, runs Onward and a peer one after the other, and yields figures."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks import costs, handoffs, peers, rest, scale, sdk
from benchmarks.figures import Cost, Figure, Ratio
from benchmarks.processes import (
    POWERCONTEXT_VERSION,
    databases,
    in_fresh_process,
    onward_server,
    postgres,
    powercontext_server,
)
from benchmarks.survey import checkout, hook_event
from benchmarks.survey import survey as survey_of
from onward.wire.wording import count
from tests.support.processes import ONWARD, environment

Comparison = Callable[[Path], Iterator[Figure]]
COMPARISONS: dict[str, Comparison] = {}


def comparison(function: Comparison) -> Comparison:
    COMPARISONS[function.__name__.replace("_", "-")] = function
    return function


def on_both(function: Callable[[Path, Callable[[], str]], Iterator[Figure]]) -> None:
    """A comparison for each database. It also takes a maker of empty databases."""
    for kind in ("sqlite", "postgres"):

        def run(scratch: Path, kind: str = kind) -> Iterator[Figure]:
            with databases(kind, scratch) as new_database:
                yield from function(scratch, new_database)

        run.__name__, run.__doc__ = f"{function.__name__}_{kind}", function.__doc__
        comparison(run)


@comparison
def rest_sqlite(scratch: Path) -> Iterator[Figure]:
    """64 agents on SQLite: synced, idempotent REST checkpoints against LangGraph's steps."""
    with onward_server(scratch, str(scratch / "onward.db")) as server:
        ours = rest.checkpoints(server.port, server.key, agents=64)
    theirs = in_fresh_process(peers.langgraph_sync, scratch / "langgraph.db", agents=64, steps=50)
    yield Ratio("REST checkpoints, 64 agents, SQLite", ours, theirs, at_least=5)
    yield Cost("Peak server memory", server.peak_megabytes, "MB", at_most=150)


@comparison
def rest_postgres(scratch: Path) -> Iterator[Figure]:
    """64 agents on one PostgreSQL: synced, idempotent REST checkpoints against DBOS's steps."""
    with postgres() as url:
        with onward_server(scratch, url) as server:
            ours = rest.checkpoints(server.port, server.key, agents=64)
        theirs = in_fresh_process(peers.dbos, url, agents=64, steps=50)
    yield Ratio("REST checkpoints, 64 agents, PostgreSQL", ours, theirs, at_least=2.5)


@comparison
def sdk_steps(scratch: Path) -> Iterator[Figure]:
    """Async steps of 1 kB through a server, against Restate's: 64 agents on SQLite, on PostgreSQL, then 1 on SQLite."""
    for kind, agents, steps, goal in (("sqlite", 64, 500, 3), ("postgres", 64, 500, 1.5), ("sqlite", 1, 3000, 2)):
        with databases(kind, scratch) as new_database, onward_server(scratch, new_database()) as server:
            ours = in_fresh_process(sdk.async_steps, server.url, server.key, agents=agents, steps=steps)
        with TemporaryDirectory(dir=scratch) as folder:
            theirs = in_fresh_process(peers.restate, Path(folder), agents=agents, steps=steps)
        where = {"sqlite": "SQLite", "postgres": "PostgreSQL"}[kind]
        yield Ratio(f"Steps, {count(agents, 'agent')}, {where}", ours, theirs, at_least=goal)


@comparison
def embedded_steps(scratch: Path) -> Iterator[Figure]:
    """One agent with no server, on SQLite: synced steps of 1 kB against LangGraph's, sync and then async."""
    for ours, theirs in [(sdk.sync_steps, peers.langgraph_sync), (sdk.async_steps, peers.langgraph_async)]:
        yield Ratio(
            f"Embedded {ours.__name__.replace('_', ' ')}, 1 agent",
            in_fresh_process(ours, scratch / f"{ours.__name__}.db", agents=1, steps=2000),
            in_fresh_process(theirs, scratch / f"{theirs.__name__}.db", agents=1, steps=2000),
            at_least=2,
        )


@comparison
def langgraph_saver(scratch: Path) -> Iterator[Figure]:
    """One graph on OnwardSaver (embedded) and on LangGraph's SQLite saver: with 1 thread, with 64, in short runs."""
    for what, agents, steps, runs in [
        ("1 thread", 1, 2000, 1),
        ("64 threads", 64, 50, 1),
        ("runs of 3 steps", 1, 3, 300),
    ]:
        load = {"agents": agents, "steps": steps, "runs": runs}
        theirs = in_fresh_process(peers.langgraph_sync, scratch / f"langgraph-{steps}.db", **load)
        for held in (False, True):
            ours = in_fresh_process(sdk.langgraph_saver, scratch / f"onward-{steps}-{held}.db", held=held, **load)
            yield Ratio(f"OnwardSaver, {what}{', held' * held}", ours, theirs, at_least=1)


@comparison
def takeover(scratch: Path) -> Iterator[Figure]:
    """From kill -9 of a holder to the first step of a standby, through a server with default timings."""
    with onward_server(scratch, str(scratch / "onward.db")) as server:
        yield Cost("Takeover", sdk.takeover_seconds(server.url, server.key), "s", at_most=1.3)


@on_both
def survey(scratch: Path, new_database: Callable[[], str]) -> Iterator[Figure]:
    """Each feature through each interface, slowest first. Large is 200 kB results in work of 2,000 steps."""
    with onward_server(scratch, database := new_database()) as server:
        yield from survey_of(server, database, scratch)


@on_both
def many_workflows(scratch: Path, new_database: Callable[[], str]) -> Iterator[Figure]:
    """From 100,000 workflows to 1,000,000. Filling takes some minutes and 4 GB of disk."""
    small, large = new_database(), new_database()
    scale.fill_with_workflows(small, 100_000)
    scale.fill_with_workflows(large, 1_000_000)
    with onward_server(scratch, small) as one, onward_server(scratch, large) as other:
        yield from scale.workflows(one, other)


@on_both
def long_history(scratch: Path, new_database: Callable[[], str]) -> Iterator[Figure]:
    """From 2,000 steps in a workflow to 20,000, and from 10,000 records in a scope to 100,000."""
    with onward_server(scratch, new_database()) as small, onward_server(scratch, new_database()) as large:
        yield from scale.steps(small, large, (2000, 20_000))
        yield from scale.records(small, large, (10_000, 100_000))


@on_both
def many_holders(scratch: Path, new_database: Callable[[], str]) -> Iterator[Figure]:
    """One server keeps 10,000 workflows alive, and then all their holders are killed."""
    with onward_server(scratch, new_database()) as server:
        yield from costs.many_holders(server, 10_000)


@comparison
def stored_bytes(scratch: Path) -> Iterator[Figure]:
    """The SQLite file after 20,000 steps of 1 kB."""
    yield costs.stored_bytes(scratch / "onward.db")


@comparison
def start_up(scratch: Path) -> Iterator[Figure]:
    """Commands, on the default database, against `python -c "import asyncio, json"`."""
    where = {"cwd": checkout(scratch / "checkout"), "env": environment(home=scratch)}
    subprocess.run([*ONWARD, "submit", "something"], check=True, capture_output=True, **where)
    yield costs.start_up("onward list", [*ONWARD, "list"], **where)
    event = hook_event(scratch / "checkout", "SessionStart")
    yield costs.start_up("A hook", [*ONWARD, "hook", "--host", "claude"], event, **where)


@comparison
def slow_disk(scratch: Path) -> Iterator[Figure]:
    """Reads while 8 agents write and every commit on SQLite takes 5 ms longer."""
    (scratch / "sitecustomize.py").write_text(costs.SLOW_DISK)
    path = os.pathsep.join([str(scratch), *sys.path])
    with patch.dict(os.environ, PYTHONPATH=path), onward_server(scratch, str(scratch / "onward.db")) as server:
        yield from costs.reads_beside_slow_commits(server)


@comparison
def whole_handoffs(scratch: Path) -> Iterator[Figure]:
    """16 agents on SQLite, each in its own scope: prepare, commit, accept and outcome, against PowerContext."""
    with onward_server(scratch, str(scratch / "onward.db")) as server:
        ours = in_fresh_process(handoffs.rate, "Onward", server.url, server.key, agents=16)
    with powercontext_server(scratch) as (url, key):
        theirs = in_fresh_process(handoffs.rate, f"PowerContext {POWERCONTEXT_VERSION}", url, key, agents=16)
    yield Ratio("Whole handoffs, 16 agents", ours, theirs, at_least=100)
