"""The SDK's own thread. It carries requests and renews leases, whatever the caller's threads and loops are doing."""

import asyncio
import itertools
import logging
import os
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TYPE_CHECKING

import uvloop

from onward.errors import Error

if TYPE_CHECKING:
    from onward.client.lease import Lease

log = logging.getLogger("onward")

UNREACHABLE = 0  # in place of a status
WORTH_RESENDING = (UNREACHABLE, 429, 502, 503, 504)


class Pending:
    """A request until its answer. It is safe to send again: it has an idempotency key, or needs none."""

    __slots__ = (
        "abandoned",
        "body",
        "give_up_at",
        "key",
        "large",
        "number",
        "operation",
        "reply",
        "status",
        "tries",
        "waiter",
    )

    def __init__(self, operation: str, body: bytes, key: str, give_up_at: float, large: bool) -> None:
        self.operation, self.body, self.key, self.give_up_at, self.large = operation, body, key, give_up_at, large
        self.number = self.tries = self.status = 0
        self.reply, self.abandoned = b"", False
        self.waiter: asyncio.Future[None] | Callable[[], None]


class Transport(ABC):
    """Runs on the channel's thread, sets each request's `status` and `reply`, and hands it to `channel.answered`."""

    channel: "Channel"

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def send(self, requests: list[Pending]) -> None: ...

    @abstractmethod
    def cancel(self, request: Pending) -> None:
        """Stop a request that is waiting for work. A write is not taken back."""

    def answer_here(self, request: Pending) -> bool:
        """Answer on the caller's own thread, if there is a way."""
        return False


class Channel:
    def __init__(self, transport: Transport, timeout: float | None) -> None:
        self.transport, self.timeout = transport, timeout
        transport.channel = self
        self.epoch = 0  # rises when the link goes or comes, after which no lease is certain until it is renewed
        self.leases: set[Lease] = set()  # those being renewed
        self._outbox: deque[Pending] = deque()
        self._unanswered: dict[int, Pending] = {}
        self._flush_is_due = self._closed = self._warned = False
        self._numbers, self._key_prefix, self._pid = itertools.count(1), os.urandom(16).hex(), os.getpid()
        self.loop = uvloop.new_event_loop()
        self._stop = asyncio.Event()
        self.opened: Future[None] = Future()
        self.ended: Future[None] = Future()
        for future in (self.opened, self.ended):
            future.set_running_or_notify_cancel()  # so that no waiter can cancel it
        threading.Thread(target=self._run, name="onward", daemon=True).start()

    def new_key(self) -> str:
        return f"{self._key_prefix}-{next(self._numbers)}"

    def send(self, request: Pending) -> None:
        """From any thread. Requests that gather before the channel's thread runs travel together."""
        if self._closed or self._pid != os.getpid():
            raise closed()
        request.number = next(self._numbers)
        self._outbox.append(request)
        if not self._flush_is_due:
            self._flush_is_due = True
            self.soon(self._flush)
        if self._closed and request in self._outbox:
            raise closed()

    def answer_here(self, request: Pending) -> bool:
        """For a caller that would block anyway. It must be alone, to overtake no request and miss no batch."""
        is_alone = not (self._outbox or self._unanswered or self._closed) and self._pid == os.getpid()
        return is_alone and self.transport.answer_here(request)

    def abandon(self, request: Pending) -> None:
        request.abandoned = True
        self.soon(self._flush)  # a signal may have cut `send` short of asking for this
        self.soon(lambda: self.transport.cancel(request))

    def soon(self, callback: Callable[[], object]) -> None:
        try:
            self.loop.call_soon_threadsafe(callback)
        except RuntimeError:
            assert self.loop.is_closed()

    def close(self) -> "Future[None]":
        self._closed = True
        if self._pid != os.getpid():  # a forked child has no such thread, and the connection is its parent's
            return self.opened
        self.soon(self._stop.set)
        return self.ended

    def relinked(self) -> None:
        self.epoch += 1
        for lease in list(self.leases):
            lease.renew_now()

    def answered(self, requests: Iterable[Pending]) -> None:
        by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
        for request in requests:
            if request.status in WORTH_RESENDING and self._resend_later(request):
                continue
            self._warned = False
            if self._unanswered.pop(request.number, None) is None:
                continue
            if isinstance(waiter := request.waiter, asyncio.Future):
                by_loop.setdefault(waiter.get_loop(), []).append(waiter)
            else:
                waiter()
        for loop, futures in by_loop.items():
            if not loop.is_closed():
                loop.call_soon_threadsafe(_resolve, futures)

    def _resend_later(self, request: Pending) -> bool:
        if request.abandoned or self._closed or time.monotonic() > request.give_up_at:
            return False
        # The first resend is immediate: a holder whose link broke has a second to come back.
        pause = 1 if request.status == 429 else min(0.02 * (2 ** min(request.tries, 6) - 1), 0.5)
        request.tries += 1
        if request.tries == 10 and not self._warned:
            self._warned = True
            log.warning("Onward is not taking requests (status %s). Still trying.", request.status or "unreachable")
        self.loop.call_later(pause, self._resend, request)
        return True

    def _resend(self, request: Pending) -> None:
        if request.abandoned or self._closed:
            self.answered([request])
        else:
            self.transport.send([request])

    def _flush(self) -> None:
        self._flush_is_due = False
        requests = list(self._outbox)
        for request in requests:
            self._unanswered[request.number] = request
            self._outbox.popleft()  # only now, so that another thread always finds it in one of the two
        if requests and not self._stop.is_set():
            self.transport.send(requests)

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
                runner.run(self._serve())
        finally:
            self.ended.set_result(None)

    async def _serve(self) -> None:
        try:
            await self.transport.open()
        except Exception as error:
            self._closed = True
            await self.transport.close()
            self.opened.set_exception(error)
            return
        self.opened.set_result(None)
        await self._stop.wait()
        await self.transport.close()
        self._flush()
        for request in self._unanswered.values():
            request.status, request.reply = UNREACHABLE, b"the client was closed"
        self.answered(list(self._unanswered.values()))


def _resolve(futures: list["asyncio.Future[None]"]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


def closed() -> Error:
    return Error("This client is closed, or was opened before a fork. Connect again.", "CLIENT_CLOSED")
