"""Runs the service inside this process. This is the only part of the SDK that imports it."""

import asyncio
import getpass
from contextlib import AsyncExitStack
from functools import partial

from msgspec import ValidationError, convert

from onward.client.channel import Pending, Transport
from onward.client.waiting import finish
from onward.engine.holders import HolderLock
from onward.errors import Error, Refusal
from onward.operations.call import finished_reply, refusal_reply
from onward.operations.operation import Reply
from onward.operations.service import open_service
from onward.operations.table import OPERATIONS
from onward.rules.ledger import Caller, Origin
from onward.settings import Settings
from onward.store.base import Conflict
from onward.wire.base import AgentId


class Embedded(Transport):
    """Whoever can open the database may do anything in it, so without a key the caller is an admin."""

    def __init__(self, target: str | None, api_key: str | None, agent: str | None, *, link: bool) -> None:
        self._settings = Settings.from_environment(database=target)
        self._api_key, self._agent, self._wants_link = api_key, agent, link
        self._stack = AsyncExitStack()
        self._running: dict[int, asyncio.Future[Reply]] = {}
        self._finished: list[Pending] = []

    async def open(self) -> None:
        self._service = await self._stack.enter_async_context(open_service(self._settings, embedded=True))
        link = None
        if self._wants_link:
            lock = HolderLock(self._service.store.holders_folder)
            self._stack.push_async_callback(self._unlock, lock)
            link = lock.link
        self._origin = Origin(await self._caller(), link=link)
        await self._service.sweeper.sweep(patience=1)

    async def _caller(self) -> Caller:
        if self._api_key:
            if caller := await self._service.authenticate(self._api_key):
                return caller
            raise Error("That API key is unknown or revoked in this database. Leave it out.", "UNAUTHENTICATED")
        try:
            return Caller(convert(self._agent or getpass.getuser(), AgentId), is_admin=True)
        except (ValidationError, KeyError, OSError):
            raise Error("An agent needs a name of 1 to 128 characters. Pass `agent`, or set ONWARD_AGENT.") from None

    async def _unlock(self, lock: HolderLock) -> None:
        lock.close()
        try:
            await self._service.sweeper.probe_holders()
        except Error:
            return  # the freed lock stays, for the next process to find

    async def close(self) -> None:
        for running in list(self._running.values()):
            running.cancel()
        await self._stack.aclose()

    def send(self, requests: list[Pending]) -> None:
        for request in requests:
            try:
                call = self._service.prepare(OPERATIONS[request.operation], request.body, self._origin, request.key)
                running = self._running[request.number] = asyncio.ensure_future(call.start())
                running.add_done_callback(partial(self._done, request))
            except Exception as error:
                self._answer(request, refusal_reply(error, ""))

    def answer_here(self, request: Pending) -> bool:
        """The hop to the channel's thread and back takes about as long as a write."""
        operation = OPERATIONS.get(request.operation)
        if not (operation and operation.is_plain_write and self._service.store.is_local):
            return False
        if self._service.committer.queue_length:  # an abandoned write is still made, and must come first
            return False
        try:
            reply = finish(self._service.prepare(operation, request.body, self._origin, request.key).write_here())
        except Conflict:
            return False
        except Refusal as refusal:
            reply = refusal_reply(refusal, "")
        request.status, request.reply = reply.status or 200, reply.body
        return True

    def cancel(self, request: Pending) -> None:
        if running := self._running.get(request.number):
            running.cancel()

    def _done(self, request: Pending, running: "asyncio.Future[Reply]") -> None:
        del self._running[request.number]
        self._answer(request, finished_reply(running, ""))

    def _answer(self, request: Pending, reply: Reply) -> None:
        request.status, request.reply = reply.status or 200, reply.body
        self._finished.append(request)
        if not self._running:
            self._deliver()
        elif len(self._finished) == 1:
            self.channel.loop.call_soon(self._deliver)  # after the rest of its batch

    def _deliver(self) -> None:
        finished, self._finished = self._finished, []
        self.channel.answered(finished)
