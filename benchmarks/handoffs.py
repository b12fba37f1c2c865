"""Closed-loop handoffs over the PowerContext protocol. The same client and requests go to either server."""

import asyncio
import sys
import time
from typing import Any

import uvloop

from benchmarks.figures import Rate
from tests.support.handoffs import CONFIRMED, PATHS, boundary, claim, outcome

MEASURED_SECONDS = 10
ATTEMPTS = 10  # on a busy machine, some of PowerContext's requests time out on its SQLite lock


def rate(who: str, url: str, key: str, *, agents: int) -> Rate:
    return Rate(who, uvloop.run(_measure(url, key, agents)))


async def _measure(url: str, key: str, agents: int) -> float:
    import aiohttp

    async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {key}"}) as http:

        async def post(path: str, **body: Any) -> Any:
            for _ in range(ATTEMPTS):
                try:
                    async with http.post(path, json=body) as reply:
                        if reply.ok:
                            return await reply.json()
                        failure = f"{url}{path} answered {reply.status}: {await reply.text()}"
                    if reply.status < 500:
                        break
                except aiohttp.ClientConnectionError as error:  # the peer closes a connection after its own errors
                    failure = f"{url}{path}: {error}"
                print(f"  Sending again: {failure}", file=sys.stderr)
            raise RuntimeError(failure)

        async def hand_off(scope_id: str, number: int) -> None:
            work = boundary(state=[claim(f"Part {part} of module {number} is ported") for part in range(5)])
            prepared = await post(PATHS["current"], scope_id=scope_id, source_id=f"boundary-{number}", handoff=work)
            committed = await post("/v1/handoff/commit", scope_id=scope_id, handoff=prepared["handoff"])
            receipt_id, exact = f"receipt-{number}", {"selection": "exact", "revision": committed["reference"]}
            await post(PATHS["acknowledge"], scope_id=scope_id, source_id=receipt_id, **exact, **acceptance)
            ended = outcome(receipt_id, status="partial")
            await post(PATHS["outcome"], scope_id=scope_id, source_id=f"outcome-{number}", outcome=ended)

        async def agent(scope_id: str) -> int:
            done = 0
            while time.perf_counter() < start + MEASURED_SECONDS:
                done += 1
                await hand_off(scope_id, done)
            return done

        me = (await (await http.get("/v1/access/me")).json())["principal"]["id"]
        acceptance = {"receiver": me, "status": "accepted", "receiver_checks": CONFIRMED}
        scope_ids = [
            (await post("/v1/scopes", title="Benchmark", summary="Benchmark", idempotency_key=str(number)))["scope_id"]
            for number in range(agents)
        ]
        await hand_off(scope_ids[0], 0)  # to warm up
        start = time.perf_counter()
        return sum(await asyncio.gather(*map(agent, scope_ids))) / (time.perf_counter() - start)
