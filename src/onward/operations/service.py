"""A running Onward without any surface: the store, the committer, the sweeper and the keys."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from onward.engine.committer import ONWARD, Clock, Committer
from onward.engine.reading import read
from onward.engine.sweeper import Sweeper
from onward.engine.wakeups import Wakeups
from onward.operations.call import Call
from onward.operations.operation import Operation
from onward.operations.parsing import max_body_bytes, parse, too_large
from onward.operations.table import OPERATIONS
from onward.rules import keys
from onward.rules.ledger import Batch, Caller, Origin
from onward.rules.scopes import ensure_default_scope
from onward.settings import Settings
from onward.store import open_store


class Service:
    def __init__(self, committer: Committer) -> None:
        self.committer, self.store, self.settings = committer, committer.store, committer.settings
        self.sweeper, self.wakeups = Sweeper(committer), Wakeups()
        self.started_at = time.monotonic()
        self.handling = 0
        self.turns: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()
        self._callers: dict[str, asyncio.Task[Caller | None]] = {}
        self._callers_until = 0.0
        committer.observers.append(self._after_commit)
        self.store.on_hint = self.wakeups.wake

    def now(self) -> int:
        return self.committer.clock(self.store.estimated_clock())

    async def authenticate(self, api_key: str) -> Caller | None:
        if time.monotonic() > self._callers_until:
            self._callers, self._callers_until = {}, time.monotonic() + keys.KEY_MEMORY_SECONDS
        known = self._callers  # if these are forgotten while we read, what we read is forgotten with them
        lookup = known.get(api_key)  # one for all the requests that come with this key
        if lookup is None:
            rule = partial(keys.identify, key_hash=keys.hash_secret(api_key))
            lookup = known[api_key] = asyncio.create_task(read(self.committer, rule, ONWARD, urgent=True))
            lookup.add_done_callback(partial(_forget_unless_found, known, api_key))
        return lookup.result() if lookup.done() else await asyncio.shield(lookup)

    def prepare(
        self, operation: Operation, body: bytes, origin: Origin, idempotency_key: str = "", api_key: str = ""
    ) -> Call:
        """A call whose whole input is one JSON body, as on every surface but REST."""
        size = len(body)
        if size > (limit := max_body_bytes(operation, self.settings)):
            raise too_large(limit, size)
        request = parse(operation, self.settings, body)
        return Call(self, operation, request, origin, idempotency_key=idempotency_key, api_key=api_key, size=size)

    async def call(self, name: str, arguments: dict[str, Any] | None = None, origin: Origin = ONWARD) -> Any:
        """Run an operation from within this process, and return its reply as the operation's output type."""
        operation = OPERATIONS[name]
        reply = await self.prepare(operation, msgspec.json.encode(arguments or {}), origin).start()
        return reply.body if operation.output is bytes else msgspec.json.decode(reply.body, type=operation.output)

    def _after_commit(self, batch: Batch) -> None:
        if batch.wakes:
            self.wakeups.wake()
            self.store.hint()
        if keys.KEYS_CHANGED in batch.notices:
            self._callers_until = 0


def _forget_unless_found(known: dict[str, Any], api_key: str, lookup: "asyncio.Task[Caller | None]") -> None:
    if lookup.cancelled() or lookup.exception() or lookup.result() is None:
        del known[api_key]


@asynccontextmanager
async def open_service(
    settings: Settings, *, clock: Clock | None = None, embedded: bool = False
) -> AsyncIterator[Service]:
    """An `embedded` service runs inside a client or a command, and leaves remote holders to the servers.

    `clock` maps the database's time to the time to use, so that tests can move it.
    """
    async with AsyncExitStack() as stack:
        store = await open_store(settings)
        stack.push_async_callback(store.close)
        committer = Committer(store, settings, clock or int, embedded=embedded)
        stack.push_async_callback(committer.close)
        await read(committer, ensure_default_scope, ONWARD)
        await committer.keep_alive()
        service = Service(committer)
        stack.push_async_callback(service.sweeper.close)
        stack.callback(service.wakeups.close)
        yield service
