"""Whether ten times the data makes one operation slower."""

import asyncio
import itertools
import json
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import uvloop

import onward
from benchmarks.figures import Growth
from benchmarks.peers import RESULT
from benchmarks.processes import OnwardServer
from benchmarks.timing import Caller, median_milliseconds
from onward.operations.service import open_service
from onward.rules.ledger import Caller as Identity
from onward.rules.ledger import Ledger, Origin
from onward.rules.recovery import lifecycle
from onward.settings import Settings
from onward.wire import recovery as wire

READS = {
    "list": "/api/v1/workflows",
    "list by status": "/api/v1/workflows?status=recoverable",
    "list by rare status": "/api/v1/workflows?status=claimed",
    "list by tag": "/api/v1/workflows?tag=team-7",
    "list by agent": "/api/v1/workflows?agent_id=agent-3",
    "list by status and priority": "/api/v1/workflows?status=active&priority=high",
    "list by rare status and tag": "/api/v1/workflows?status=claimed&tag=team-7",
    "list needing attention": "/api/v1/workflows?needs_attention=true",
    "queue": "/api/v1/recoverable-workflows",
    "queue by tag, resumable": "/api/v1/recoverable-workflows?tag=team-7&resumable_only=true",
    "events": "/api/v1/events",
    "stats": "/api/v1/stats",
    "overview page": "/ui",
    "metrics": "/metrics",
}


def fill_with_workflows(database: str, count: int) -> None:
    """Through the real rules, a hundred to a command: 70% complete, 15% waiting, 14% active and 1% dead letters."""

    def make(ledger: Ledger, first: int) -> None:
        chance = random.Random(first)
        for number in range(first, first + 100):
            fate = chance.random()
            progress = wire.CheckpointBody(
                objective="Reconcile the ledger",
                completed_steps=["load"],
                remaining_steps=[] if fate < 0.7 else ["match"],
                next_action="Match the rest",
            )
            request = wire.CreateWorkflow(
                title=f"Account {number}",
                objective=progress.objective,
                initial_checkpoint=progress,
                priority=chance.choice(("high", "normal", "normal", "low")),
                tags=(f"team-{chance.randrange(20)}",),
                heartbeat_timeout_seconds=86_400,
                max_recoveries=0 if fate > 0.99 else 3,
            )
            workflow_id = lifecycle.create_workflow(ledger, request).id
            if fate < 0.7:
                lifecycle.complete(ledger, wire.Complete(workflow_id=workflow_id, final_checkpoint_version=1))
            elif not 0.85 < fate < 0.99:
                lifecycle.fail(ledger, wire.Fail(workflow_id=workflow_id, reason="The bank is down"))

    async def fill() -> None:
        async with open_service(Settings(database=database), embedded=True) as service:
            for start in range(0, count, 2000):
                await asyncio.gather(
                    *(
                        service.committer.submit(
                            partial(make, first=first), Origin(Identity(f"agent-{first // 100 % 10}"))
                        )
                        for first in range(start, start + 2000, 100)
                    )
                )
            if database.startswith("postgres"):  # as its background analyser would, in time
                await service.store.scan("ANALYZE")

    uvloop.run(fill())


def _growth(what: str, small: Callable[[], object], large: Callable[[], object]) -> Growth:
    return Growth(what, *median_milliseconds(small, large, seconds=2))


def _limited(admin: Caller, server: OnwardServer, share: str) -> Caller:
    scope = json.loads(admin.get("/v1/scopes/default"))
    if share == "empty":
        scope = admin.post("/v1/scopes", title="Tenant", summary="A small tenant", idempotency_key="tenant")
    return Caller(
        server, admin.post(f"/api/v1/admin/api-keys?agent_id={share}&scope_ids={scope['scope_id']}")["api_key"]
    )


def workflows(small: OnwardServer, large: OnwardServer) -> Iterator[Growth]:
    callers = [Caller(server).sign_in() for server in (small, large)]
    for what, path in READS.items():
        yield _growth(what, *(partial(caller.get, path) for caller in callers))
    for share in ("empty", "full"):
        limited = [_limited(caller, server, share) for caller, server in zip(callers, (small, large), strict=True)]
        for what in ("list", "queue", "events", "stats"):
            yield _growth(
                f"{what}, key limited to the {share} scope", *(partial(each.get, READS[what]) for each in limited)
            )
    yield _growth("sweep", *(partial(caller.post, "/api/v1/admin/reap") for caller in callers))
    yield _growth("take", *(partial(caller.post, "/api/v1/work/take", tags=["team-3"]) for caller in callers))


def steps(small: OnwardServer, large: OnwardServer, sizes: tuple[int, int]) -> Iterator[Growth]:
    names = map(str, itertools.count())

    def step(work: onward.Work) -> None:
        work.step(f"step {next(names)}", lambda: RESULT)

    with onward.connect(small.url, api_key=small.key) as one, onward.connect(large.url, api_key=large.key) as other:
        works = [client.work("long") for client in (one, other)]
        for work, size in zip(works, sizes, strict=True):
            for _ in range(size):
                step(work)
        yield _growth("brief", *(work.brief for work in works))
        yield _growth("step", *(partial(step, work) for work in works))


def records(small: OnwardServer, large: OnwardServer, sizes: tuple[int, int]) -> Iterator[Growth]:
    names = map(str, itertools.count())

    async def fill(server: OnwardServer, size: int) -> str:
        async with onward.connect_async(server.url, api_key=server.key) as client:
            scope_id = (await client.call("get_default_scope"))["scope_id"]
            capture = partial(client.call, "capture_content_source", scope_id=scope_id, content=RESULT["summary"])
            for _ in range(size // 200):
                await asyncio.gather(*(capture(source_id=next(names)) for _ in range(200)))
            return str(scope_id)

    def hand_off(caller: Caller, scope_id: str) -> None:
        said: dict[str, Any] = {"text": f"Part {next(names)} is ported", "basis": "declared", "evidence": []}
        current = {
            "schema": "powercontext.current-work-handoff.v1",
            "trust": "untrusted_input",
            "objective": "Port billing",
            "state": [said],
            "disposition": "continuable",
            "next_action": said,
            "omissions": [],
        }
        path = "/v1/work/handoffs/prepare-current"
        prepared = caller.post(path, scope_id=scope_id, source_id=next(names), handoff=current)["handoff"]
        caller.post("/v1/handoff/commit", scope_id=scope_id, handoff=prepared)

    operations: dict[str, Callable[[Caller, str], object]] = {
        "capture": lambda caller, scope_id: caller.post(
            "/v1/sources/content", scope_id=scope_id, source_id=next(names), content="41 passed"
        ),
        "prepare and commit": hand_off,
        "continue": lambda caller, scope_id: caller.post("/v1/handoff/continue", scope_id=scope_id, selection="latest"),
        "list sources": lambda caller, scope_id: caller.get(f"/v1/scopes/{scope_id}/sources"),
        "continuity": lambda caller, scope_id: caller.get(f"/api/v1/scopes/{scope_id}/continuity"),
    }
    scope_ids = [uvloop.run(fill(server, size)) for server, size in zip((small, large), sizes, strict=True)]
    desks = list(zip(map(Caller, (small, large)), scope_ids, strict=True))
    for what, operation in operations.items():
        yield _growth(what, *(partial(operation, *desk) for desk in desks))
