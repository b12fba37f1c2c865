"""Lets a request wait for work. A commit here or a hint from elsewhere wakes it early; otherwise it polls."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

POLL_SECONDS = 0.25


class Wakeups:
    def __init__(self) -> None:
        self._next = asyncio.Event()
        self._closed = False

    def wake(self) -> None:
        self._next.set()
        self._next = asyncio.Event()

    def close(self) -> None:
        """End every wait now, as if its time had run out."""
        self._closed = True
        self.wake()

    async def chances(self, seconds: float) -> AsyncIterator[None]:
        """Yield at once, and again whenever something may have changed, until the time is up."""
        give_up_at = time.monotonic() + seconds
        while True:
            woken = self._next  # taken before looking, so that a change during the look is not missed
            yield
            left = give_up_at - time.monotonic()
            if left <= 0 or self._closed:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, POLL_SECONDS)):
                    await woken.wait()
