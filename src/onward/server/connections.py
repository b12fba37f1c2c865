"""Bounds on what a slow or stalled client can cost. uvicorn itself has none once a request has begun."""

import asyncio
from collections.abc import Iterable
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

STALL_SECONDS = 10  # a connection is dropped when it has held us up for one whole period of this length
LEAST_BYTES = 10_000  # that an unfinished request must bring in a period
MAX_HEAD_BYTES, MAX_PIPELINED = 65_536, 64
SMALL_BYTES = 16_384
DROPPED = "onward.dropped"  # set in the scope of a link that we ended


class Room:
    """The bytes that a process holds for its clients: requests from their first byte, answers until their last."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0

    def refuses(self, size: int, own: int = 0) -> bool:
        """What is small always fits, so large requests and answers cannot crowd out renewals and steps."""
        return size > SMALL_BYTES and self.used - own > self.limit


class Watched(asyncio.Protocol):
    transport: asyncio.Transport
    _unsent = 0

    def resume_writing(self) -> None:
        self._unsent = 0
        super().resume_writing()

    def is_stalled(self) -> bool:
        """Since this was last asked."""
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        return 0 < before <= self._unsent

    def drop(self) -> None:
        self.transport.abort()  # closing would wait for the client to read


class HttpConnection(Watched, HttpToolsProtocol):
    _head_bytes = _received = 0
    _unfinished: object = None

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and self in self.connections:
            self.send_400_response(f"The URL and headers are over {MAX_HEAD_BYTES} bytes.")
        elif len(self.pipeline) > MAX_PIPELINED:
            self.drop()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def is_stalled(self) -> bool:
        is_whole = self.cycle and self.cycle.scope is self.scope and not (self.cycle.more_body or self._head_bytes)
        is_owed = not (is_whole or self.flow.read_paused)
        before, self._unfinished = self._unfinished, (self.scope or self) if is_owed else None
        trickles = before is not None and before is self._unfinished and self._received < LEAST_BYTES
        self._received = 0
        return super().is_stalled() or trickles


class LinkConnection(Watched, WebSocketsSansIOProtocol):
    async def send(self, message: Any) -> None:
        """Return only when the socket has taken the frame, so that it is counted until then."""
        await super().send(message)
        await self.writable.wait()

    def drop(self) -> None:
        self.scope["state"][DROPPED] = True
        super().drop()


async def drop_stalled(connections: Iterable[object]) -> None:
    while True:
        await asyncio.sleep(STALL_SECONDS)
        for connection in list(connections):
            if isinstance(connection, Watched) and connection.is_stalled():
                connection.drop()
