"""One transaction a step, not two.

LangGraph saves a task's writes in the background, and its next checkpoint an instant later. So the writes wait that
instant, to ride with the checkpoint. Either way their call returns only when they are on disk.
"""

import asyncio
import threading
from collections.abc import Hashable

WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.002, 0.02
MOST_RIDERS, MOST_BYTES = 16, 65_536  # so that they fit in a request beside the largest checkpoint

Records = dict[str, bytes]


class Rider:
    """Waits by blocking its thread."""

    def __init__(self, records: Records) -> None:
        self.records, self.is_saved = records, False
        self._arrived = threading.Lock()
        self._arrived.acquire()

    async def wait(self, seconds: float | None) -> bool:
        return self._arrived.acquire(timeout=seconds or -1)

    def arrive(self, *, is_saved: bool) -> None:
        self.is_saved = is_saved
        self._arrived.release()


class AsyncRider(Rider):
    def __init__(self, records: Records) -> None:
        self.records, self.is_saved = records, False
        self._future: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def wait(self, seconds: float | None) -> bool:
        await asyncio.wait([self._future], timeout=seconds)
        return self._future.done()

    def arrive(self, *, is_saved: bool) -> None:
        self.is_saved = is_saved
        if not (loop := self._future.get_loop()).is_closed():
            loop.call_soon_threadsafe(self._future.set_result, None)


class Riders:
    def __init__(self, kind: type[Rider]) -> None:
        self._kind, self._lock = kind, threading.Lock()
        self.trip_seconds = 0.0  # of the latest checkpoint. In a busy process both that and the instant are longer.
        self._waiting: dict[Hashable, list[Rider]] = {}

    async def ride(self, destination: Hashable, records: Records) -> bool:
        """Whether a checkpoint came by and saved these records. If not, the caller must."""
        rider = self._kind(records)
        with self._lock:
            if len(self._waiting.get(destination, ())) >= MOST_RIDERS or sum(map(len, records.values())) > MOST_BYTES:
                return False
            self._waiting.setdefault(destination, []).append(rider)
        try:
            has_arrived = await rider.wait(max(WAIT_SECONDS, min(self.trip_seconds, LONGEST_WAIT_SECONDS)))
        finally:
            was_left = self._leave(destination, rider)
        if not (has_arrived or was_left):
            await rider.wait(None)
        return rider.is_saved

    def pick_up(self, destination: Hashable) -> list[Rider]:
        """The caller must tell each of them when it has arrived, saved or not."""
        with self._lock:
            return self._waiting.pop(destination, [])

    def _leave(self, destination: Hashable, rider: Rider) -> bool:
        with self._lock:
            if rider not in (waiting := self._waiting.get(destination, [])):
                return False
            waiting.remove(rider)
            if not waiting:
                del self._waiting[destination]
            return True
