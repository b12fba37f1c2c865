"""The two ways to wait: on an event loop, or by blocking the thread.

Under `BLOCKING` no coroutine ever suspends, so `finish` runs the SDK's coroutines with no loop at all.
"""

import asyncio
import inspect
import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import msgspec

from onward.client.channel import UNREACHABLE, Channel, Pending
from onward.errors import Busy, Error, InDoubt, LeaseLost, Unconfirmed

T = TypeVar("T")

PATIENCE_SECONDS = 60
LONGEST_POLL_SECONDS = 25  # under the time for which proxies leave a quiet request open
ERRORS: dict[str, type[Error]] = {
    "CLAIM_ALREADY_HELD": Busy,
    "WORKFLOW_HELD": Busy,
    "FENCING_TOKEN_STALE": LeaseLost,
    "LEASE_EXPIRED": LeaseLost,
    "NOT_LEASE_HOLDER": LeaseLost,
    "EFFECT_IN_DOUBT": InDoubt,
    "HANDOFF_ALREADY_ACCEPTED": Busy,
    "HANDOFF_NOT_CONFIRMED": Unconfirmed,
}


class NeverRan(Error):
    """A blocking client was given an async function, so none of its code ran."""


class Awaiting:
    async def answer(self, channel: Channel, request: Pending) -> None:
        waiter = request.waiter = asyncio.get_running_loop().create_future()
        channel.send(request)
        await waiter

    async def future(self, future: "Future[T]") -> T:
        return await asyncio.wrap_future(future)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call one of the user's functions."""
        result = function(*arguments)
        return await result if inspect.isawaitable(result) else result

    async def off_loop(self, function: Callable[[], T]) -> T:
        """Do something slow, such as reading a file."""
        return await asyncio.to_thread(function)

    async def ask(
        self,
        channel: Channel,
        operation: str,
        arguments: Any,
        *,
        keyed: bool = True,
        patience: float = PATIENCE_SECONDS,
        large: bool = False,
    ) -> bytes:
        """Run an operation, resending for `patience` seconds through an outage, unless the client has a timeout.

        A request that is not `keyed` must be harmless to repeat.
        """
        try:
            body = msgspec.json.encode(arguments)
        except (TypeError, ValueError) as error:
            raise Error(
                f"Nothing was sent: {error}. Pass plain text and JSON values.", "SCHEMA_VALIDATION_FAILED"
            ) from None
        give_up_at = time.monotonic() + (patience if channel.timeout is None else min(patience, channel.timeout))
        request = Pending(operation, body, channel.new_key() if keyed else "", give_up_at, large)
        try:
            await self.answer(channel, request)
        except BaseException:
            channel.abandon(request)
            raise
        if 200 <= request.status < 300:
            return request.reply
        raise _error_in(request)


class Blocking(Awaiting):
    async def answer(self, channel: Channel, request: Pending) -> None:
        if channel.answer_here(request):
            return
        answered = threading.Lock()
        answered.acquire()
        request.waiter = answered.release
        channel.send(request)
        answered.acquire()

    async def future(self, future: "Future[T]") -> T:
        return future.result()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result = function(*arguments)
        if inspect.iscoroutine(result):
            result.close()
            raise NeverRan("An async function needs `onward.connect_async`. It did not run.")
        return result

    async def off_loop(self, function: Callable[[], T]) -> T:
        return function()


AWAITING, BLOCKING = Awaiting(), Blocking()
FOREVER = math.inf


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking call tried to suspend")


def iterate(items: AsyncIterator[T]) -> Iterator[T]:
    """As `finish`, for an asynchronous iterator."""
    while True:
        try:
            yield finish(items.__anext__())  # type: ignore[arg-type]
        except StopAsyncIteration:
            return


def polls(wait: float) -> Iterator[dict[str, float]]:
    """A long wait as several short ones."""
    give_up_at = time.monotonic() + wait
    while True:
        left = give_up_at - time.monotonic()
        yield {"wait_seconds": min(left, LONGEST_POLL_SECONDS)} if left > 0 else {}
        if time.monotonic() >= give_up_at:
            return


def _error_in(request: Pending) -> Error:
    if request.status == UNREACHABLE:
        message = f"Onward cannot be reached ({request.reply.decode()}). Check the URL, and that the server is running."
        return Error(message, "SERVICE_UNAVAILABLE")
    try:
        problem = msgspec.json.decode(request.reply)["error"]
        kind = ERRORS.get(problem["code"], Error)
        return kind(problem["message"], problem["code"], problem["details"], problem.get("retry_after_seconds"))
    except (ValueError, LookupError, TypeError):
        message = f"The answer (status {request.status}) is not Onward's. Check the URL, and any proxy in between."
        return Error(message, "SERVICE_UNAVAILABLE" if request.status >= 499 else "UNEXPECTED_ANSWER")
