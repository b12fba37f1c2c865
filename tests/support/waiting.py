import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import uvloop

PATIENCE_SECONDS = 60


def eventually(condition, seconds=PATIENCE_SECONDS):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still false after {seconds} s: {condition}"
        time.sleep(0.02)
    return value


def at_once(calls):
    """Make the calls from one thread each, released together, and return their results in order."""
    calls = list(calls)
    barrier = threading.Barrier(len(calls))

    def run(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(run, calls))


class BackgroundLoop:
    """An event loop in a thread, so that plain test functions can use asynchronous code."""

    def __init__(self):
        self._runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)
        self._loop = self._runner.get_loop()
        self._thread = threading.Thread(target=self._run_until_closed, daemon=True)
        self._thread.start()

    def _run_until_closed(self):
        with self._runner:
            self._loop.run_forever()

    def submit(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def run(self, coroutine):
        return self.submit(coroutine).result(PATIENCE_SECONDS)

    def close(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join(PATIENCE_SECONDS)
