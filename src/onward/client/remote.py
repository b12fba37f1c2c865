"""Reaches a server: over the link while it is up, and over plain HTTP while it is not."""

import asyncio
import logging
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from onward.client.channel import UNREACHABLE, Pending, Transport
from onward.errors import Error
from onward.settings import is_loopback
from onward.wire.link import CANCEL, FULL_FRAME_BYTES, PATH, Answer, Request

if TYPE_CHECKING:
    import httpx2

log = logging.getLogger("onward")

LARGE_BYTES = 256 * 1024  # larger requests go over HTTP, so that no renewal waits behind one
CONNECT_SECONDS, HTTP_SECONDS, LONGEST_WAIT_SECONDS = 5, 30, 60
HTTP_AT_ONCE = 32
# What may be unanswered on the link. The rest waits here, where a renewal can overtake it.
WINDOW_BYTES, LEAST_BYTES = 4 * 1_048_576, 4096
RELINK_SECONDS = 0.3

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Answer]).decode
_link_sockets: set[Any] = set()


def _leave_to_parent() -> None:
    """A forked child shares its parent's links, and would keep them open after the parent died."""
    with open(os.devnull) as nothing:  # in place of each, because its number may yet be closed
        for socket in _link_sockets:
            if socket and socket.fileno() >= 0:
                os.dup2(nothing.fileno(), socket.fileno(), inheritable=False)
    _link_sockets.clear()


os.register_at_fork(after_in_child=_leave_to_parent)


class Remote(Transport):
    def __init__(self, url: str, api_key: str | None, agent: str | None, *, link: bool) -> None:
        self._url, self._wants_link = url.rstrip("/") + PATH, link
        parts = urlsplit(url)
        self._name, self._is_local = parts.netloc.rpartition("@")[2], is_loopback(parts.hostname or "")
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._headers |= {"X-Agent-Id": agent} if agent and not api_key else {}
        if not all(value.isascii() and value.isprintable() for value in self._headers.values()):
            raise Error("The API key or agent name has a character that it cannot have. Copy it again.")
        self._write: Callable[[bytes], None] | None = None  # while the link is up
        self._on_link: dict[int, Pending] = {}
        self._backlog: deque[Pending] = deque()
        self._window: dict[int, int] = {}  # what each request takes of it
        self._window_used = 0
        self._unsent: list[Request] = []
        self._first_attempt = asyncio.Event()
        self._tasks: dict[int, asyncio.Task[None]] = {}  # requests over HTTP
        self._linking: list[asyncio.Task[None]] = []
        self._http: httpx2.AsyncClient | None = None
        self._http_turns = asyncio.Semaphore(HTTP_AT_ONCE)

    async def open(self) -> None:
        if self._wants_link:
            self._linking.append(asyncio.create_task(self._keep_linked()))
            await self._first_attempt.wait()

    async def close(self) -> None:
        tasks = [*self._linking, *self._tasks.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if self._http:
            await self._http.aclose()

    def send(self, requests: list[Pending]) -> None:
        for request in requests:
            if not self._fits_link(request):
                self._tasks[request.number] = asyncio.create_task(self._post(request))
            elif _jumps_the_queue(request):
                self._put_on_link(request)
            else:
                self._backlog.append(request)
        self._fill_window()

    def _fill_window(self) -> None:
        while self._backlog and self._window_used < WINDOW_BYTES:
            request = self._backlog.popleft()
            size = self._window[request.number] = max(len(request.body), LEAST_BYTES)
            self._window_used += size
            self._put_on_link(request)
        self._write_unsent()

    def _write_unsent(self) -> None:
        while self._unsent and self._write:
            count = size = 0
            while count < len(self._unsent) and size < FULL_FRAME_BYTES:
                size += len(self._unsent[count].body) + 100
                count += 1
            frame, self._unsent = self._unsent[:count], self._unsent[count:]
            with suppress(ExceptionGroup):  # the reader hears of it too, and resends
                self._write(_encode(frame))

    def _put_on_link(self, request: Pending) -> None:
        self._on_link[request.number] = request
        self._unsent.append(Request(request.number, request.operation, request.body, request.key))

    def cancel(self, request: Pending) -> None:
        if request.number in self._on_link:
            self._unsent.append(Request(request.number, CANCEL, b""))
            self._write_unsent()
        elif task := self._tasks.pop(request.number, None):
            task.cancel()
            self.channel.answered([request])

    def _fits_link(self, request: Pending) -> bool:
        return self._write is not None and not request.large and len(request.body) < LARGE_BYTES

    async def _keep_linked(self) -> None:
        from websockets import WebSocketException, broadcast, connect

        failures = 0
        while True:
            try:
                async with connect(
                    "ws" + self._url.removeprefix("http"),
                    additional_headers=self._headers,
                    proxy=None if self._is_local else True,
                    compression=None,
                    max_size=None,
                    write_limit=2 * WINDOW_BYTES,  # a ping that waits for room in this buffer never times out
                    open_timeout=CONNECT_SECONDS,
                    ping_interval=3,
                    ping_timeout=6,
                    close_timeout=0.5,
                ) as socket:
                    _link_sockets.add(plain_socket := socket.transport.get_extra_info("socket"))
                    # It writes at once and never waits. The window bounds what can pile up.
                    failures, self._write = 0, partial(broadcast, [socket], raise_exceptions=True)
                    self.channel.relinked()
                    self._first_attempt.set()
                    try:
                        while True:
                            self._read(await socket.recv(decode=False))
                    finally:
                        _link_sockets.discard(plain_socket)
                        self._unlink()
            except (OSError, ValueError, WebSocketException) as error:
                log.debug("The link to %s is down: %s", self._name, type(error).__name__)
            self._first_attempt.set()
            await asyncio.sleep(min(0.02 * (2 ** min(failures, 10) - 1), 5))
            failures += 1

    def _read(self, frame: bytes) -> None:
        answered = []
        for answer in _decode(frame):
            if request := self._on_link.pop(answer.number, None):
                request.status, request.reply = answer.status, answer.body
                answered.append(request)
                self._window_used -= self._window.pop(answer.number, 0)
        self._fill_window()
        self.channel.answered(answered)

    def _unlink(self) -> None:
        lost = [*self._on_link.values(), *self._backlog]
        self._write, self._on_link, self._unsent = None, {}, []
        self._backlog, self._window, self._window_used = deque(), {}, 0
        self._first_attempt.clear()
        for request in lost:
            request.status, request.reply = UNREACHABLE, f"the link to {self._name} closed".encode()
        self.channel.relinked()
        self.channel.answered(lost)

    async def _post(self, request: Pending) -> None:
        if self._wants_link and not self._first_attempt.is_set():
            with suppress(TimeoutError):  # loading the HTTP client would use up much of the second that we have
                await asyncio.wait_for(self._first_attempt.wait(), RELINK_SECONDS)
        if _jumps_the_queue(request):
            await self._exchange(request)
        else:
            async with self._http_turns:
                await self._exchange(request)

    async def _exchange(self, request: Pending) -> None:
        if self._fits_link(request):  # the link came back meanwhile
            del self._tasks[request.number]
            self.send([request])
            return
        import httpx2

        self._http = self._http or httpx2.AsyncClient(
            headers=self._headers,
            trust_env=not self._is_local,
            verify=self._url.startswith("https"),  # loading certificates is slow, and plain HTTP has no use for them
            limits=httpx2.Limits(max_connections=None),
        )
        patience = HTTP_SECONDS + LONGEST_WAIT_SECONDS if b'"wait_seconds"' in request.body else HTTP_SECONDS
        timeout = httpx2.Timeout(
            CONNECT_SECONDS if request.operation == "renew_work" else patience, connect=CONNECT_SECONDS
        )
        try:
            headers = {"Idempotency-Key": request.key, "Content-Type": "application/json"}
            url = f"{self._url}/{request.operation}"
            response = await self._http.post(url, content=request.body, headers=headers, timeout=timeout)
            request.status, request.reply = response.status_code, response.content
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            request.status, request.reply = UNREACHABLE, f"{self._name}: {str(error) or type(error).__name__}".encode()
        del self._tasks[request.number]
        self.channel.answered([request])


def _jumps_the_queue(request: Pending) -> bool:
    """A renewal must not wait, and a wait for work must not make others wait."""
    return request.operation == "renew_work" or b'"wait_seconds"' in request.body
