"""Times single calls."""

import http.client
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

from benchmarks.processes import OnwardServer


def median_milliseconds(*calls: Callable[[], object], seconds: float = 1, at_most: int = 300) -> list[float]:
    """Each call's median time. They take turns, so that whatever disturbs the machine disturbs them alike."""
    times: list[list[float]] = [[] for _ in calls]
    for call in calls:
        call()
    give_up_at = time.perf_counter() + seconds
    while len(times[0]) < 3 or (time.perf_counter() < give_up_at and len(times[0]) < at_most):
        for call, taken in zip(calls, times, strict=True):
            began = time.perf_counter()
            call()
            taken.append(time.perf_counter() - began)
    return [statistics.median(taken) * 1000 for taken in times]


class Caller:
    """One kept HTTP connection, from the standard library because that adds least to a measurement."""

    def __init__(self, server: OnwardServer, key: str | None = None) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", server.port)
        self._headers = {
            "Authorization": f"Bearer {key or server.key}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }

    def send(self, method: str, path: str, body: object = None) -> bytes:
        self._connection.request(method, path, None if body is None else json.dumps(body).encode(), self._headers)
        response = self._connection.getresponse()
        content = response.read()
        assert response.status < 400, content[:500]
        if cookie := response.getheader("set-cookie"):
            self._headers["Cookie"] = cookie.partition(";")[0]
        return content

    def get(self, path: str) -> bytes:
        return self.send("GET", path)

    def post(self, path: str, **body: object) -> Any:
        return json.loads(self.send("POST", path, body))

    def sign_in(self) -> "Caller":
        self.get(f"/ui/enter?link={self.post('/ui/links')['link']}")
        return self
