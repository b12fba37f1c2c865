"""Makes deadlines fire without a request. It only finds what is due and submits it; the rules decide."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

from onward.engine.committer import Committer
from onward.engine.holders import freed_locks
from onward.errors import Error
from onward.rules.ledger import Measure
from onward.rules.recovery import deadlines
from onward.rules.recovery.model import NEVER, Workflow
from onward.wire.admin import Reaped
from onward.wire.base import SECOND

log = logging.getLogger("onward")

CHUNK = 1000
PURGE_INTERVAL_SECONDS = 60


class Sweeper:
    def __init__(self, committer: Committer) -> None:
        self._committer, self._store = committer, committer.store
        self._holders = (0,) if committer.embedded else (0, 1)  # values of `held_remotely` that are ours to judge
        self._turn = asyncio.Lock()
        self._purge_at = time.monotonic() + (PURGE_INTERVAL_SECONDS if committer.embedded else 0)
        self._in_flight: dict[str, asyncio.Future[tuple[Workflow, Workflow] | None]] = {}
        self.last_success: int | None = None
        self._tasks = [asyncio.create_task(self._run()), asyncio.create_task(self._keep_alive())]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def sweep(self, patience: float | None = None) -> Reaped:
        """Apply every deadline that is due. With `patience`, do not wait longer than that for a locked workflow."""
        async with self._turn:
            began, reaped = time.perf_counter(), Reaped()
            await self._committer.keep_alive()
            await self.probe_holders()
            while due := await self._due():
                for workflow_id in due:
                    rule = partial(deadlines.sweep, workflow_id=workflow_id)
                    future = self._committer.submit(rule, needs=[(Workflow, (workflow_id,))], urgent=True)
                    self._in_flight[workflow_id] = future
                    future.add_done_callback(partial(self._landed, workflow_id))
                done, _ = await asyncio.wait([self._in_flight[workflow_id] for workflow_id in due], timeout=patience)
                changes = [change for future in done if (change := future.result()) and change[0] is not change[1]]
                for before, after in changes:
                    _count(reaped, before, after)
                if not changes:
                    break  # the database's clock is a little behind our estimate of it
            self.last_success = self._now()
            notice = self._committer.new_batch()
            notice.notices += [Measure("sweep_seconds", time.perf_counter() - began)]
            self._committer.publish(notice)
            return reaped

    def _landed(self, workflow_id: str, future: "asyncio.Future[object]") -> None:
        del self._in_flight[workflow_id]
        future.exception()  # still due, if it failed

    async def probe_holders(self) -> None:
        for path in freed_locks(self._store.holders_folder):
            await self.detach(path.name)
            path.unlink(missing_ok=True)

    async def detach(self, link: str) -> None:
        """A link has closed unannounced: tell each workflow that was held over it."""
        closed_at = self._now()
        ids = [row[0] for row in await self._store.fetch("SELECT id FROM workflows WHERE link = ?", link)]
        for start in range(0, len(ids), CHUNK):
            await asyncio.gather(
                *(
                    self._committer.submit(
                        partial(deadlines.detach, workflow_id=workflow_id, link=link, closed_at=closed_at),
                        needs=[(Workflow, (workflow_id,))],
                        urgent=True,
                    )
                    for workflow_id in ids[start : start + CHUNK]
                )
            )

    def _now(self) -> int:
        return self._committer.clock(self._store.estimated_clock())

    async def _due(self) -> list[str]:
        now, due = self._now(), []
        for remote in self._holders:
            sql = "SELECT id FROM workflows WHERE held_remotely = ? AND due_second <= ? AND due_at <= ? LIMIT ?"
            rows = await self._store.fetch(sql, remote, now // SECOND, now, CHUNK + len(self._in_flight))
            due += [row[0] for row in rows if row[0] not in self._in_flight]
        return due

    async def _seconds_to_next(self) -> float:
        """Until the next deadline, or the next poll, which finds those that are set meanwhile."""
        now, longest = self._now(), self._committer.settings.sweep_interval_seconds
        horizon, soonest = now + int(longest * SECOND), NEVER
        for remote in self._holders:
            sql = "SELECT min(due_at) FROM workflows WHERE held_remotely = ? AND due_second <= ?"
            soonest = min(soonest, (await self._store.fetch(sql, remote, horizon // SECOND))[0][0] or NEVER)
        return min(longest, max(0.005, (soonest - now) / SECOND))

    async def _run(self) -> None:
        pause, failing = 0.0, False
        while True:
            await asyncio.sleep(pause)
            pause = self._committer.settings.sweep_interval_seconds
            try:
                await self.sweep(patience=1)
                await self._purge_replays()
                pause, failing = await self._seconds_to_next(), False
            except Exception as error:
                if not failing:  # once for each outage, not for each attempt
                    log.warning("Deadlines cannot be applied: %s", error, exc_info=not isinstance(error, Error))
                failing = True
                self._committer.note_stall()

    async def _keep_alive(self) -> None:
        """Apart from sweeps, so that a long sweep is not taken for an outage."""
        while not self._committer.embedded:
            await asyncio.sleep(0.25)
            with suppress(Error):
                await self._committer.keep_alive()

    async def _purge_replays(self) -> None:
        if time.monotonic() < self._purge_at:
            return
        sql = "DELETE FROM replays WHERE id IN (SELECT id FROM replays WHERE expires_at < ? LIMIT ?) RETURNING 1"
        async with self._store.transaction() as transaction:
            purged = await transaction.fetch(sql, self._now(), 5 * CHUNK)
        if len(purged) < 5 * CHUNK:
            self._purge_at = time.monotonic() + PURGE_INTERVAL_SECONDS


def _count(reaped: Reaped, before: Workflow, after: Workflow) -> None:
    reaped.claims_expired += after.expired_claims - before.expired_claims
    if after.status != before.status:
        reaped.suspected += after.status == "suspected_failed"
        reaped.made_recoverable += after.status == "recoverable"
        reaped.dead_lettered += after.status == "dead_letter"
