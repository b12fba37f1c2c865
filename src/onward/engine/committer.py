"""Group commit: take every waiting command, decide them in order, write once, and only then answer."""

import asyncio
import logging
import os
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import TypeVar

from msgspec import MsgspecError

from onward.engine.backlog import Backlog
from onward.engine.deciding import Command, decide
from onward.engine.loading import load, lock
from onward.errors import Error, Refusal
from onward.rules.ledger import Batch, Caller, Gone, Ledger, Origin, Slot
from onward.rules.liveness import LAST_ALIVE, Liveness, beat
from onward.rules.replays import Replay
from onward.settings import Settings
from onward.store.base import Conflict, Store, Transaction, Unavailable
from onward.store.tables import Writes
from onward.wire.base import SECOND

log = logging.getLogger("onward")

CONTENTION_SECONDS = 5
STALL_SECONDS = 0.25  # a longer wait to begin a transaction means that something is keeping writers out
FAILING_SECONDS = 10
ONWARD = Origin(Caller("onward", is_admin=True))

T = TypeVar("T")
Clock = Callable[[int], int]


class Committed:
    """A notice for the metrics: one batch is on disk."""

    def __init__(self, commands: int, seconds: float) -> None:
        self.commands, self.seconds = commands, seconds


class LongSilence(Exception):
    """No server has written for a while, perhaps an outage. That must be recorded before any deadline is judged."""


class Committer:
    def __init__(self, store: Store, settings: Settings, clock: Clock, *, embedded: bool) -> None:
        self.store, self.settings, self.clock, self.embedded = store, settings, clock, embedded
        self.random_bytes: Callable[[int], bytes] = os.urandom
        self.observers: list[Callable[[Batch], None]] = []
        self._liveness = Liveness("servers", alive_at=0)
        self._shard = random.randrange(64)
        self._stalled_at = self._failing_until = 0
        self._backlog = Backlog()
        self._running: dict[int, list[Command]] = {}  # by lane
        self._unanswered: set[Command] = set()
        self._waiting_bytes = 0
        self._arrived, self._idle = asyncio.Event(), asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._task = asyncio.create_task(self._run())

    @property
    def is_running(self) -> bool:
        return not self._task.done()

    @property
    def queue_length(self) -> int:
        return len(self._unanswered)

    def is_full(self, room: int = 1) -> bool:
        most, most_bytes = self.settings.max_waiting_writes * room, self.settings.max_waiting_bytes * room
        return len(self._unanswered) >= most or self._waiting_bytes > most_bytes

    def submit(
        self,
        rule: Callable[[Ledger], T],
        origin: Origin = ONWARD,
        needs: Sequence[Slot] = (),
        *,
        size: int = 0,
        urgent: bool = False,
    ) -> "asyncio.Future[T]":
        """Queue a rule. Cancelling the future does not take it back.

        What keeps a lease alive is `urgent`: it goes first, and has room of its own when the queue is full.
        """
        if self._task.done():
            raise Unavailable("This server has stopped writing")
        if self.is_full(8 if urgent else 1):
            raise overloaded()
        command = Command(rule, origin, needs, size)
        command.future = self._loop.create_future()
        self._unanswered.add(command)
        self._waiting_bytes += size
        self._enqueue(command, first=urgent)
        return command.future

    async def commit_here(self, command: Command) -> None:
        """Decide and commit on the calling thread, with no loop. `Conflict` means that it must be submitted instead."""
        batch = self.new_batch()
        try:
            with self.store.transaction_here() as transaction:
                await decide(batch, [command], partial(self._load, transaction, batch))
                if command.error and not isinstance(command.error, Refusal):
                    raise command.error
                if writes := Writes(batch, self._shard):
                    await transaction.write(writes)
        except (Gone, MsgspecError, AssertionError) as error:  # any other may be from the program's signal handler
            raise Conflict("damage, which the committer reports") from error
        if batch.wakes or batch.notices:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self.publish, batch)

    def new_batch(self, now: int = 0) -> Batch:
        batch = Batch(self.settings, self.random_bytes, embedded=self.embedded)
        batch.now, batch.outages = now, self._liveness.outages
        return batch

    def note_stall(self) -> None:
        self._stalled_at = self.clock(self.store.estimated_clock())

    async def keep_alive(self) -> None:
        """Write the last-alive record, if it is getting old.

        While other writes fail it is left until the gap counts as an outage: a full disk may have room for just this.
        """
        now, outage = self.clock(self.store.estimated_clock()), self.settings.outage_seconds
        oldest = outage if now < self._failing_until else min(outage / 4, 1)
        if not self.embedded and now - self._liveness.alive_at > oldest * SECOND:
            await self._beat()

    async def close(self) -> None:
        """Finish what is queued, then stop."""
        while self._unanswered and self.is_running:
            self._idle.clear()
            await self._idle.wait()
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    def _enqueue(self, command: Command, *, first: bool) -> None:
        self._backlog.add(command, urgent=first)
        self._arrived.set()

    async def _run(self) -> None:
        try:
            async with asyncio.TaskGroup() as lanes:
                for lane in range(self.store.lanes):
                    lanes.create_task(self._run_lane(lane))
        except Exception:
            log.exception("The committer has died")
        finally:
            self._fail(list(self._unanswered), Unavailable("This server has stopped writing"))
            self._idle.set()

    async def _run_lane(self, lane: int) -> None:
        backlog, running = self._backlog, self._running
        while True:
            while not (backlog.may_run_beside(chain(*running.values())) if running else backlog):
                self._arrived.clear()
                await self._arrived.wait()
            commands = running[lane] = backlog.take_batch()
            # Each lane has its own shard of the counters, or one would wait for the other's commit.
            await self._commit_or_split(commands, self._shard + lane)
            del running[lane]
            self._idle.set()
            if backlog:  # a batch on SQLite may never yield, and answers take two turns to get out
                await asyncio.sleep(0)
                await asyncio.sleep(0)

    async def _commit_or_split(self, commands: list[Command], shard: int) -> None:
        for _ in range(5):
            try:
                try:
                    return await self._commit(commands, shard)
                except LongSilence:
                    await self._beat()
            except Conflict as conflict:
                log.debug("Deciding again after %s", conflict)
            except Unavailable as outage:
                self.note_stall()
                self._failing_until = self._stalled_at + FAILING_SECONDS * SECOND
                # Those queued behind would only wait to hear the same.
                return self._fail([*commands, *self._backlog.take_all()], outage)
            except Exception:
                if len(commands) > 1:
                    break
                log.exception("A write failed (request %s)", commands[0].origin.request_id)
                return self._fail(commands, internal_error())
        if len(commands) == 1:
            return self._fail(commands, Unavailable("Nothing was saved: other writers kept getting there first"))
        for command in commands:
            if command in self._unanswered:
                await self._commit_or_split([command], shard)
        return None

    async def _commit(self, commands: list[Command], shard: int) -> None:
        began, batch = time.perf_counter(), self.new_batch()
        async with self.store.transaction() as transaction:
            if time.perf_counter() - began > STALL_SECONDS:
                self.note_stall()
            set_aside = await decide(batch, commands, partial(self._load, transaction, batch))
            if writes := Writes(batch, shard):
                await transaction.write(writes)
        if writes:
            self._failing_until = 0
        batch.notices.append(Committed(len(commands), time.perf_counter() - began))
        for command in commands:
            if command in set_aside:
                self._try_later(command)
            else:
                self._answer(command)
        self.publish(batch)

    def publish(self, batch: Batch) -> None:
        for observer in self.observers:
            try:
                observer(batch)
            except Exception:  # the batch is on disk, and must not look failed and be run again
                log.exception("An observer failed")

    async def _load(self, transaction: Transaction, batch: Batch, slots: set[Slot], prefixes: set[Slot]) -> None:
        to_lock = {slot for slot in slots if slot[0].locked} - batch.contended
        if to_lock or not batch.now:
            await lock(transaction, batch, to_lock)
            # Read the clock only now: a lease can run out while we wait for the locks.
            batch.now = max(batch.now, self.clock(await transaction.clock()))
            if not self.embedded and batch.now - self._liveness.alive_at > self.settings.outage_seconds * SECOND:
                raise LongSilence
            batch.outages = outages = self._liveness.outages  # one may have been recorded while we waited
            batch.stalled_at = max(self._stalled_at, outages[-1].ended if outages else 0)
            # The twin of a retried request may have committed just before we got its row.
            slots = slots | {slot for slot, row in batch.stored.items() if row is None and slot[0] is Replay}
        await load(transaction, batch, [slot for slot in slots if not slot[0].locked], prefixes)

    async def _beat(self) -> None:
        for _ in range(200):
            try:
                async with self.store.transaction() as transaction:
                    batch = self.new_batch()
                    await lock(transaction, batch, [LAST_ALIVE])
                    if batch.contended:
                        raise Conflict("another server's beat")
                    batch.now = self.clock(await transaction.clock())
                    ledger = Ledger(batch, ONWARD)
                    liveness = beat(ledger)
                    ledger.keep()
                    await transaction.write(Writes(batch, self._shard))
                self._liveness = liveness
                return
            except Conflict:
                await asyncio.sleep(0.005)
        raise Unavailable("The last-alive record is locked")

    def _try_later(self, command: Command) -> None:
        now = time.monotonic()
        command.give_up_at = command.give_up_at or now + CONTENTION_SECONDS
        if now > command.give_up_at:
            self._fail([command], Unavailable("Nothing was saved: another transaction is keeping this record locked"))
        else:
            pause = 0.002 + (now + CONTENTION_SECONDS - command.give_up_at) / 20
            self._loop.call_later(pause, lambda: self._enqueue(command, first=True))

    def _fail(self, commands: list[Command], error: Error) -> None:
        for command in commands:
            command.error = error
            self._answer(command)

    def _answer(self, command: Command) -> None:
        self._unanswered.discard(command)
        self._waiting_bytes -= command.size
        if command.error and not isinstance(command.error, Error):
            log.error("A rule failed (request %s)", command.origin.request_id, exc_info=command.error)
            command.error = internal_error()
        if command.future.done():
            return
        if command.error:
            command.future.set_exception(command.error)
        else:
            command.future.set_result(command.answer)


def overloaded() -> Refusal:
    return Refusal("SERVICE_UNAVAILABLE", "Nothing was saved: the server is overloaded. Try again.", retry_after=1)


def internal_error() -> Refusal:
    return Refusal("INTERNAL_ERROR", "Onward has a bug. Report it with the request id; the server's log has more.")
