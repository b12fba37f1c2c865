"""Closed-loop REST load: an agent has one connection and one workflow, and waits for each answer."""

import asyncio
import time
import uuid

import msgspec
import uvloop

from benchmarks.figures import Rate

WARM_UP_SECONDS = 1
MEASURED_SECONDS = 5

_CHECKPOINT = {
    "objective": "Translate the whole product manual from English into Swedish",
    "completed_steps": [f"Translated and proofread manual chapter {n}" for n in range(8)],
    "remaining_steps": [f"Translate and proofread the chapter {n}" for n in range(8, 12)],
    "decisions": [{"decision": "Keep menus in English", "reason": "The product is not localised yet"}],
    "next_action": "Translate the next chapter, 8",
    "context_summary": "Two thirds of the chapters are translated and proofread. " * 3,
    "variables": {"language": "swedish", "chapter": 8, "queries": []},
}


def checkpoints(port: int, key: str, *, agents: int) -> Rate:
    return Rate("Onward", uvloop.run(_measure(port, key, agents)))


async def _measure(port: int, key: str, agents: int) -> float:
    loop = asyncio.get_running_loop()
    fields = msgspec.json.encode(_CHECKPOINT).removeprefix(b"{")
    workflow = msgspec.json.encode(
        {
            "title": "Swedish manual",
            "objective": _CHECKPOINT["objective"],
            "heartbeat_timeout_seconds": 3600,
            "initial_checkpoint": _CHECKPOINT,
        }
    )

    async def agent() -> int:
        transport, connection = await loop.create_connection(lambda: _Connection(port, key), "127.0.0.1", port)
        created = msgspec.json.decode(await connection.post(b"/api/v1/workflows", workflow))
        path = f"/api/v1/workflows/{created['id']}/checkpoints".encode()
        version, counted = 1, 0
        while (sent_at := time.perf_counter()) < start + MEASURED_SECONDS:
            await connection.post(path, b'{"parent_version":%d,%b' % (version, fields))
            version += 1
            counted += sent_at >= start
        transport.close()
        return counted

    start = time.perf_counter() + WARM_UP_SECONDS
    async with asyncio.timeout(60):
        counts = await asyncio.gather(*(agent() for _ in range(agents)))
    return sum(counts) / (time.perf_counter() - start)


class _Connection(asyncio.Protocol):
    """Just enough HTTP. A full client would spend more CPU than the server, with which it shares the machine."""

    _transport: asyncio.Transport
    _answer: asyncio.Future[bytes]

    def __init__(self, port: int, key: str) -> None:
        self._headers = (
            f"Host: 127.0.0.1:{port}\r\nAuthorization: Bearer {key}\r\nContent-Type: application/json\r\n"
            f"Idempotency-Key: {uuid.uuid4().hex}-"
        ).encode()
        self._requests = 0
        self._received = b""

    def post(self, path: bytes, body: bytes) -> asyncio.Future[bytes]:
        self._requests += 1
        self._answer = asyncio.get_running_loop().create_future()
        self._transport.write(
            b"POST %b HTTP/1.1\r\n%b%d\r\nContent-Length: %d\r\n\r\n%b"
            % (path, self._headers, self._requests, len(body), body)
        )
        return self._answer

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, complete, body = self._received.partition(b"\r\n\r\n")
        if not complete or len(body) < int(head.lower().partition(b"content-length:")[2].partition(b"\r")[0]):
            return
        self._received = b""
        if head.startswith(b"HTTP/1.1 201"):
            self._answer.set_result(body)
        else:
            self._answer.set_exception(RuntimeError(f"The server refused a write: {body[:300]!r}"))

    def connection_lost(self, error: Exception | None) -> None:
        if not self._answer.done():
            self._answer.set_exception(error or ConnectionError("The server hung up."))
