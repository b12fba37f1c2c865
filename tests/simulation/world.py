"""A seeded world around the real service and SDK logic: a clock, a scheduler and an unkind network."""

import asyncio
import hashlib
import heapq
import itertools
import math
import random
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace
from unittest.mock import patch

from onward.operations.call import Call, refusal_reply
from onward.operations.parsing import parse
from onward.operations.service import open_service
from onward.operations.table import OPERATIONS
from onward.rules.ledger import Caller, Origin
from onward.settings import Settings
from onward.store.base import Unavailable

EPOCH = 1_800_000_000


class Suspend:
    """Stops the fiber that awaits it, and hands `arrange` the function that resumes it."""

    def __init__(self, arrange):
        self.arrange = arrange

    def __await__(self):
        yield self


class Message:
    """One request. The network may deliver it any number of times, in any order with the others."""

    def __init__(self, process, pending, resume):
        self.process, self.pending, self.resume = process, pending, resume
        self.resend_is_due = False


class World:
    def __init__(self, database, seed, checker):
        self.settings, self.random, self.checker = Settings(database=database), random.Random(seed), checker
        self.now, self.operations, self.faulty = 0.0, 0, True
        self.faults = dict.fromkeys(("lost request", "lost reply", "duplicate", "failed commit", "outage"), 0)
        self.history = hashlib.sha256()
        self._timers, self._order, self._arrived = [], itertools.count(), []
        self._closed_links, self._ticks, self._down_until, self._running = [], 0, 0.0, None

    def later(self, seconds, action):
        heapq.heappush(self._timers, (self.now + seconds, next(self._order), action))

    def sleep(self, seconds):
        return Suspend(lambda resume: self.later(seconds, resume))

    def fault(self, kind, chance):
        happens = self.faulty and self.random.random() < chance
        self.faults[kind] = self.faults.get(kind, 0) + happens
        return happens

    def spawn(self, process, coroutine):
        """Run a fiber of `process`. It stops for good when the process dies, and pauses while that is frozen."""

        def resume():
            if process.is_dead:
                return
            if process.frozen_until > self.now:
                self.later(process.frozen_until - self.now, resume)
            else:
                try:
                    coroutine.send(None).arrange(resume)
                except StopIteration:
                    return

        process.fibers.append(coroutine)
        resume()

    def send(self, message):
        if self.fault("lost request", 0.01):
            self._resend(message)
            return
        self.later(self.random.expovariate(30), lambda: self._arrived.append((message, message.process.link)))
        if self.fault("duplicate", 0.02):
            link = message.process.link
            self.later(self.random.uniform(0, 3), lambda: self._arrived.append((message, link)))

    def close_link(self, link):
        self._closed_links.append(link)
        self._arrived = [entry for entry in self._arrived if entry[1] != link]

    def _resend(self, message):
        def again():
            message.resend_is_due = False
            if message.resume and not message.process.is_dead:
                self.send(message)

        if not message.resend_is_due:
            message.resend_is_due = True
            self.later(self.random.uniform(0.1, 0.6), again)

    @asynccontextmanager
    async def running(self):
        sdk_clock = SimpleNamespace(monotonic=lambda: self.now, time=lambda: self.now)
        # A commit that moved to a thread would let the real scheduler have a say.
        with (
            patch("onward.client.lease.time", sdk_clock),
            patch.multiple("onward.store.sqlite", QUICK_COMMIT_SECONDS=math.inf, LARGE_COMMIT_ROWS=math.inf),
        ):
            await self._start_server()
            try:
                yield self
            finally:
                await self._running.aclose()

    async def _start_server(self):
        self._running = AsyncExitStack()
        with patch("os.urandom", self.random.randbytes):
            opening = open_service(self.settings, clock=lambda _: int((EPOCH + self.now) * 1e6))
            self.service = await self._running.enter_async_context(opening)
        await self.service.sweeper.close()  # the world sweeps, on its own clock
        transaction = self.service.store.transaction

        @asynccontextmanager
        async def unreliable():
            async with transaction() as opened:
                yield opened
                if self.fault("failed commit", 0.005):
                    raise Unavailable("The commit failed")
            if self.fault("failed commit", 0.005):
                raise Unavailable("The commit's outcome was lost")

        self.service.store.transaction = unreliable

    async def tick(self):
        until = self.now + self.random.uniform(0.02, 0.2)
        while self._timers and self._timers[0][0] <= until:
            self.now, _, action = heapq.heappop(self._timers)
            action()
        self.now = until
        self._ticks += not self._down_until
        if self._down_until:
            await self._stay_down()
        elif self.fault("outage", float(self._ticks % 700 == 200)):
            self._down_until = self.now + self.random.choice((1, 5, 45, 45))
        else:
            await self._serve()

    async def _stay_down(self):
        arrived, self._arrived = self._arrived, []
        for message, _ in arrived:
            self._resend(message)
        if self.now > self._down_until:
            await self._running.aclose()
            await self._start_server()
            self._down_until = 0

    async def _serve(self):
        arrived, self._arrived = self._arrived, []
        self.random.shuffle(arrived)
        while arrived:
            size = self.random.randint(1, len(arrived))
            batch, arrived = arrived[:size], arrived[size:]
            replies = await asyncio.gather(*(self._handle(*entry) for entry in batch))
            self.checker.see_batch([(message, reply) for (message, _), reply in zip(batch, replies, strict=True)])
            for (message, _), reply in zip(batch, replies, strict=True):
                self._reply(message, reply)
        try:
            while self._closed_links:
                await self.service.sweeper.detach(self._closed_links[-1])
                self._closed_links.pop()
            await self.service.sweeper.sweep()
        except Unavailable:
            return

    async def _handle(self, message, link):
        self.operations += self.faulty
        pending, process = message.pending, message.process
        try:
            operation = OPERATIONS[pending.operation]
            origin = Origin(Caller(process.agent_id, is_admin=process.is_admin), link=link)
            request = parse(operation, self.settings, pending.body)
            return await Call(self.service, operation, request, origin, idempotency_key=pending.key).start()
        except Exception as error:
            return refusal_reply(error, "")

    def _reply(self, message, reply):
        self.history.update(reply.body)
        if reply.status == 503 or self.fault("lost reply", 0.01):
            self._resend(message)
        elif message.resume:
            resume, message.resume = message.resume, None
            message.pending.status, message.pending.reply = reply.status or 200, reply.body
            self.later(self.random.expovariate(30), resume)
