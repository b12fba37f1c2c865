"""Each comparison takes an empty folder, runs Onward and a peer one after the other, and yields figures."""

from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import peers, rest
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
