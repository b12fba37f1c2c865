"""The server's end of the link. When a link closes unannounced, the work held over it is freed within a second."""

import asyncio
import secrets
from contextlib import suppress
from functools import partial

import msgspec
from starlette.types import Receive, Scope, Send

from onward.errors import Error, Refusal
from onward.operations.call import Call, finished_reply, refusal_reply
from onward.operations.operation import Reply
from onward.operations.parsing import max_body_bytes, parse, too_large
from onward.operations.service import Service
from onward.operations.table import OPERATIONS
from onward.rules.ledger import Caller, Origin
from onward.server.gate import Gate, api_key_in, unauthenticated
from onward.wire.link import CANCEL, FULL_FRAME_BYTES, PATH, Answer, Request

# Past either, the link is not read until answers have gone out, and the sender's own socket holds it back.
MAX_UNANSWERED, MAX_UNANSWERED_BYTES = 4096, 64 * 1_048_576
MAX_READING = 8  # handlers and reads at once, besides those that wait: their answers may be large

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
                allowance = self.gate.count(None, api_key, address)
                raise (allowance and allowance.refusal) or unauthenticated()
        except Error as error:
            reply = refusal_reply(error, secrets.token_hex(16))
            json = [(b"content-type", b"application/json")]
            await send({"type": "websocket.http.response.start", "status": reply.status, "headers": json})
            await send({"type": "websocket.http.response.body", "body": reply.body})
            return
        await send({"type": "websocket.accept"})
        await Link(self, headers, api_key, send).run(receive)


class Link:
    def __init__(self, links: Links, headers: dict[bytes, bytes], api_key: str, send: Send) -> None:
        self._links, self._service, self._headers, self._api_key, self._send = (
            links,
            links.service,
            headers,
            api_key,
            send,
        )
        self._id = secrets.token_hex(8)
        self._writes: set[asyncio.Future[Reply]] = set()
        self._tasks: dict[int, asyncio.Future[Reply]] = {}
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
                except msgspec.DecodeError:
                    await self._send({"type": "websocket.close", "code": 1007, "reason": "Not a link frame"})
                    break
                await self._start_all(requests, sending)
        finally:
            sending.cancel()
            for task in self._tasks.values():
                task.cancel()
        await self._free_held_work()

    async def _start_all(self, requests: list[Request], sending: "asyncio.Task[None]") -> None:
        caller: Caller | Error
        try:  # asked for each frame, so that a revoked key stops working here too
            caller = await self._links.gate.identify(self._headers, self._api_key) or unauthenticated()
        except Error as error:
            caller = error
        for request in requests:
            while self._is_full() and not sending.done():
                self._has_room.clear()
                await self._has_room.wait()
            self._start(request, caller)

    def _is_full(self) -> bool:
        return self._unanswered >= MAX_UNANSWERED or self._unanswered_bytes >= MAX_UNANSWERED_BYTES

    def _start(self, request: Request, caller: Caller | Error) -> None:
        if request.operation == CANCEL:
            if task := self._tasks.get(request.number):
                task.cancel()
            return
        size, settings = len(request.body), self._service.settings
        self._unanswered += 1
        self._unanswered_bytes += size
        try:
            if isinstance(caller, Error):
                raise caller
            operation = OPERATIONS.get(request.operation)
            if operation is None:
                raise Refusal(
                    "NOT_FOUND", "This server has no such operation. Upgrade it.", path=request.operation[:100]
                )
            if (
                operation.counted
                and (allowance := self._links.gate.count(caller, self._api_key, ""))
                and allowance.refusal
            ):
                raise allowance.refusal
            if size > (limit := max_body_bytes(operation, settings)):
                raise too_large(limit, size)
            parsed = parse(operation, settings, request.body)
            origin = Origin(caller, f"{self._id}-{request.number}", self._id)
            key, api_key = request.idempotency_key, self._api_key
            call = Call(self._service, operation, parsed, origin, idempotency_key=key, api_key=api_key, size=size)
            if call.is_plain_write:
                future = asyncio.ensure_future(call.start())
                self._writes.add(future)
            else:
                future = self._tasks[request.number] = asyncio.create_task(self._handle(call))
        except Exception as error:
            self._answer(request.number, size, refusal_reply(error, f"{self._id}-{request.number}"), 0)
        else:
            future.add_done_callback(partial(self._finished, request.number, size, operation.status))

    async def _handle(self, call: Call) -> Reply:
        if getattr(call.request, "wait_seconds", 0):
            return await call.start()
        async with self._reading:
            while self._unanswered_bytes >= 2 * MAX_UNANSWERED_BYTES and self._answers:
                self._has_room.clear()
                await self._has_room.wait()
            return await call.start()

    def _finished(self, number: int, size: int, status: int, future: "asyncio.Future[Reply]") -> None:
        self._writes.discard(future)
        self._tasks.pop(number, None)
        self._answer(number, size, finished_reply(future, f"{self._id}-{number}"), status)

    def _answer(self, number: int, size: int, reply: Reply, status: int) -> None:
        self._unanswered_bytes += len(reply.body) - size
        self._answers.append(Answer(number, reply.status or status, reply.body))
        self._has_answers.set()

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
                    self._unanswered_bytes -= size
                    self._has_room.set()
        finally:
            self._has_room.set()

    async def _free_held_work(self) -> None:
        """Only after this link's own writes, or one of them could tie a lease to it again."""
        with suppress(Error):
            await self._service.committer.submit(lambda _: None)
        await asyncio.gather(*self._writes, return_exceptions=True)
        while not self._links.stopping:
            try:
                await self._service.sweeper.detach(self._id)
                return
            except Error:
                await asyncio.sleep(0.5)
