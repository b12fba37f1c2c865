"""Each comparison takes an empty folder, runs Onward and a peer one after the other, and yields figures."""

from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import peers, rest, sdk
from benchmarks.figures import Cost, Figure, Ratio
from benchmarks.processes import in_fresh_process, onward_server, postgres

Comparison = Callable[[Path], Iterator[Figure]]
COMPARISONS: dict[str, Comparison] = {}


def comparison(function: Comparison) -> Comparison:
    COMPARISONS[function.__name__.replace("_", "-")] = function
    return function


@comparison
def rest_sqlite(scratch: Path) -> Iterator[Figure]:
    """64 agents on SQLite: synced, idempotent REST checkpoints against LangGraph's steps."""
    with onward_server(scratch, str(scratch / "onward.db")) as server:
        ours = rest.checkpoints(server.port, server.key, agents=64)
    theirs = in_fresh_process(peers.langgraph_sync, scratch / "langgraph.db", agents=64, steps=50)
    yield Ratio(ours, theirs, at_least=5)
    yield Cost("Peak server memory", server.peak_megabytes, "MB", at_most=150)


@comparison
def rest_postgres(scratch: Path) -> Iterator[Figure]:
    """64 agents on one PostgreSQL: synced, idempotent REST checkpoints against DBOS's steps."""
    with postgres() as url:
        with onward_server(scratch, url) as server:
            ours = rest.checkpoints(server.port, server.key, agents=64)
        theirs = in_fresh_process(peers.dbos, url, agents=64, steps=50)
    yield Ratio(ours, theirs, at_least=2.5)


@comparison
def sdk_steps(scratch: Path) -> Iterator[Figure]:
    """64 async agents through a server on SQLite: synced steps of 1 kB against Restate's."""
    with onward_server(scratch, str(scratch / "onward.db")) as server:
        ours = in_fresh_process(sdk.async_steps, server.url, server.key, agents=64, steps=200)
    yield Ratio(ours, in_fresh_process(peers.restate, scratch, agents=64, steps=200), at_least=2)


@comparison
def embedded_steps(scratch: Path) -> Iterator[Figure]:
    """One agent with no server, on SQLite: synced steps of 1 kB against LangGraph's, sync and then async."""
    for ours, theirs in [(sdk.sync_steps, peers.langgraph_sync), (sdk.async_steps, peers.langgraph_async)]:
        yield Ratio(
            in_fresh_process(ours, scratch / f"{ours.__name__}.db", agents=1, steps=2000),
            in_fresh_process(theirs, scratch / f"{theirs.__name__}.db", agents=1, steps=2000),
            at_least=2,
        )


@comparison
def langgraph_saver(scratch: Path) -> Iterator[Figure]:
    """One graph on OnwardSaver (embedded) and on LangGraph's SQLite saver: two figures for 1 thread, two for 64."""
    for agents, steps in [(1, 2000), (64, 50)]:
        load = {"agents": agents, "steps": steps}
        theirs = in_fresh_process(peers.langgraph_sync, scratch / f"langgraph-{agents}.db", **load)
        for held in (False, True):
            ours = in_fresh_process(sdk.langgraph_saver, scratch / f"onward-{agents}-{held}.db", held=held, **load)
            yield Ratio(ours, theirs, at_least=1)


@comparison
def takeover(scratch: Path) -> Iterator[Figure]:
    """From kill -9 of a holder to the first step of a standby, through a server with default timings."""
    with onward_server(scratch, str(scratch / "onward.db")) as server:
        yield Cost("Takeover", sdk.takeover_seconds(server.url, server.key), "s", at_most=1.3)
