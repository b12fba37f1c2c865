import threading
import time
from datetime import UTC, datetime, timedelta


class Clock:
    """Time that moves only when a test says so, apart from a microsecond per reading that keeps readings distinct."""

    def __init__(self):
        self._lock = threading.Lock()
        self.microseconds = time.time_ns() // 1000

    def __call__(self, _database_reading):
        with self._lock:
            self.microseconds += 1
            return self.microseconds

    def advance(self, seconds=0, **units):
        with self._lock:
            self.microseconds += timedelta(seconds=seconds, **units) // timedelta(microseconds=1)

    @property
    def now(self):
        return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=self.microseconds)
