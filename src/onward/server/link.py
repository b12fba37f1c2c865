"""The server's end of the link. When a link closes unannounced, the work held over it is freed within a second."""

import asyncio
import secrets
import time
from collections import Counter
from contextlib import suppress
from functools import partial

import msgspec
from starlette.types import Receive, Scope, Send

from onward.engine.committer import overloaded
from onward.errors import Error, Refusal
from onward.operations.call import Call, finished_reply, refusal_reply
from onward.operations.operation import Operation, Reply
from onward.operations.service import Service
from onward.operations.table import OPERATIONS
from onward.rules.ledger import Caller, Origin
from onward.server.connections import DROPPED
from onward.server.gate import Gate, api_key_in, unauthenticated
from onward.wire.link import CANCEL, FULL_FRAME_BYTES, PATH, Answer, Request

# Past either, the link is not read until answers have gone out, and the sender's own socket holds it back.
MAX_UNANSWERED, MAX_UNANSWERED_BYTES = 4096, 16 * 1_048_576
MAX_READING = 8  # handlers and reads at once, besides those that wait: their answers may be large
# A frame is started in parts. Then the client works on the answers to one while we commit the next, and one huge
# frame keeps no other link waiting.
REQUESTS_IN_A_TURN = 32
SETTLED_SECONDS = 1  # no younger link is sent elsewhere, in case there is nowhere else

_decode = msgspec.msgpack.Decoder(list[Request]).decode
_encode = msgspec.msgpack.Encoder().encode


class Links:
    def __init__(self, service: Service, gate: Gate) -> None:
        self.service, self.gate = service, gate
        self.stopping = False  # links that close now are our doing, and cost their holders nothing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()
        headers = dict(scope["headers"])
        api_key, address = api_key_in(headers), (scope["client"] or ("",))[0]
        try:
            if scope["path"] != PATH:
                raise Refusal("NOT_FOUND", f"The link is at {PATH}.", path=scope["path"])
            self.gate.refuse_foreign(headers)
            if await self.gate.identify(headers, api_key) is None:
                self.gate.admit(None, api_key, address)
                raise unauthenticated()
        except Error as error:
            reply = refusal_reply(error, secrets.token_hex(16))
            json = [(b"content-type", b"application/json")]
            await send({"type": "websocket.http.response.start", "status": reply.status, "headers": json})
            await send({"type": "websocket.http.response.body", "body": reply.body})
            return
        await send({"type": "websocket.accept"})
        await Link(self, headers, api_key, send, scope["state"]).run(receive)


class Link:
    def __init__(
        self, links: Links, headers: dict[bytes, bytes], api_key: str, send: Send, state: dict[str, bool]
    ) -> None:
        self._links, self._service, self._room = links, links.service, links.gate.room
        self._headers, self._api_key, self._send, self._state = headers, api_key, send, state
        self._id, self._opened_at = secrets.token_hex(8), time.monotonic()
        self._is_open, self._should_move = True, False
        self._writes: set[asyncio.Future[Reply]] = set()
        self._tasks: dict[int, asyncio.Future[Reply]] = {}
        self._counted: Counter[int] = Counter()
        self._answers: list[Answer] = []
        self._unanswered = self._unanswered_bytes = 0
        self._has_answers, self._has_room = asyncio.Event(), asyncio.Event()
        self._reading = asyncio.Semaphore(MAX_READING)

    async def run(self, receive: Receive) -> None:
        sending = asyncio.create_task(self._send_answers())
        try:
            while (message := await receive())["type"] == "websocket.receive":
                try:
                    requests = _decode(message.get("bytes") or b"")
                except (msgspec.DecodeError, RecursionError):
                    await self._send({"type": "websocket.close", "code": 1007, "reason": "Not a link frame"})
                    break
                await self._start_all(requests, sending)
        finally:
            sending.cancel()
            self._count(-self._unanswered_bytes)
            self._is_open = False
            for task in self._tasks.values():
                task.cancel()
        await self._free_held_work()

    async def _start_all(self, requests: list[Request], sending: "asyncio.Task[None]") -> None:
        caller: Caller | Error
        try:  # asked for each frame, so that a revoked key stops working here too
            caller = await self._links.gate.identify(self._headers, self._api_key) or unauthenticated()
        except Error as error:
            caller = error
        for place, request in enumerate(requests, 1):
            while (self._unanswered >= MAX_UNANSWERED or self._holds_too_much()) and not sending.done():
                self._has_room.clear()
                await self._has_room.wait()
            if sending.done():
                return
            self._start(request, caller)
            if not place % REQUESTS_IN_A_TURN:
                await asyncio.sleep(0)

    def _holds_too_much(self) -> bool:
        return self._unanswered_bytes >= MAX_UNANSWERED_BYTES or self._room.refuses(self._unanswered_bytes)

    def _count(self, size: int) -> None:
        if self._is_open:
            self._unanswered_bytes += size
            self._room.used += size

    def _start(self, request: Request, caller: Caller | Error) -> None:
        if request.operation == CANCEL:
            if task := self._tasks.get(request.number):
                task.cancel()
            return
        size, operation = len(request.body), OPERATIONS.get(request.operation)
        request_id = f"{self._id}-{request.number}"
        self._unanswered += 1
        self._count(size)
        try:
            if isinstance(caller, Error):
                raise caller
            if operation is None:
                raise Refusal(
                    "NOT_FOUND", "This server has no such operation. Upgrade it.", path=request.operation[:100]
                )
            if operation.counted:
                self._links.gate.admit(caller, self._api_key, "")
            if operation.method != "GET" and not operation.urgent and self._service.committer.is_full():
                raise overloaded()  # before parsing, so that refusing costs much less than serving
            origin = Origin(caller, request_id, self._id)
            call = self._service.prepare(operation, request.body, origin, request.idempotency_key, self._api_key)
            if call.is_plain_write:
                future = asyncio.ensure_future(call.start())
                self._writes.add(future)
            else:
                future = self._tasks[request.number] = asyncio.create_task(self._handle(request.number, call))
        except Exception as error:
            self._answer(request.number, size, refusal_reply(error, request_id), operation)
        else:
            future.add_done_callback(partial(self._finished, request.number, request_id, size, operation))

    async def _handle(self, number: int, call: Call) -> Reply:
        if getattr(call.request, "wait_seconds", 0):
            return await call.start()
        async with self._reading:
            while self._holds_too_much() and self._answers:
                self._has_room.clear()
                await self._has_room.wait()
            reply = await call.start()
        if call.operation.method == "GET" and self._room.refuses(len(reply.body)):
            return refusal_reply(overloaded(), call.origin.request_id or "")
        # Counted at once: every other read may run before `_finished` does.
        self._counted[number] += len(reply.body)
        self._count(len(reply.body))
        return reply

    def _finished(
        self, number: int, request_id: str, size: int, operation: Operation, future: "asyncio.Future[Reply]"
    ) -> None:
        if future in self._writes:
            self._writes.remove(future)
        else:
            self._tasks.pop(number, None)
            size += self._counted.pop(number, 0)
        self._answer(number, size, finished_reply(future, request_id), operation)

    def _answer(self, number: int, size: int, reply: Reply, operation: Operation | None) -> None:
        if reply.status == 503 and operation and operation.urgent:
            self._should_move = time.monotonic() > self._opened_at + SETTLED_SECONDS
        self._count(len(reply.body) - size)
        if not self._answers:
            self._has_answers.set()
        self._answers.append(Answer(number, reply.status or (operation.status if operation else 0), reply.body))

    async def _send_answers(self) -> None:
        try:
            with suppress(OSError, RuntimeError):  # the link has closed, as `run` is about to hear
                while await self._has_answers.wait():
                    count = size = 0
                    while count < len(self._answers) and size < FULL_FRAME_BYTES:
                        size += len(self._answers[count].body)
                        count += 1
                    frame, self._answers = self._answers[:count], self._answers[count:]
                    if not self._answers:
                        self._has_answers.clear()
                    await self._send({"type": "websocket.send", "bytes": _encode(frame)})
                    self._unanswered -= count
                    del frame
                    self._count(-size)
                    self._has_room.set()
                    if self._should_move:  # we cannot keep its leases, and another server perhaps can
                        self._state[DROPPED] = True
                        await self._send({"type": "websocket.close", "code": 1013, "reason": "Try another server"})
                        return
        finally:
            self._has_room.set()

    async def _free_held_work(self) -> None:
        """Only after this link's own writes, or one of them could tie a lease to it again."""
        with suppress(Error):
            await self._service.committer.submit(lambda _: None)
        await asyncio.gather(*self._writes, return_exceptions=True)
        while not (self._links.stopping or DROPPED in self._state):
            try:
                await self._service.sweeper.detach(self._id)
                return
            except Error:
                await asyncio.sleep(0.5)
