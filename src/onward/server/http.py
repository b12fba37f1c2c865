"""HTTP. The table's operations are served straight from ASGI, which is the hot path; other pages go to Starlette."""

import asyncio
import logging
import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Match, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onward.engine.committer import overloaded
from onward.errors import Refusal
from onward.operations.call import Call, check_permission, refusal_reply
from onward.operations.operation import Operation, Reply
from onward.operations.parsing import max_body_bytes, parse, too_large
from onward.operations.service import Service
from onward.rules.ledger import Caller, Origin
from onward.server.connections import SMALL_BYTES, Room
from onward.server.gate import Gate, api_key_in, unauthenticated
from onward.server.metrics import Metrics
from onward.server.routing import Router, parameters_of
from onward.wire.link import PATH as LINK
from onward.wire.protocols import protocol_at

log = logging.getLogger("onward")

HARDENING = [
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"permissions-policy", b"geolocation=(), microphone=(), camera=()"),
]
HSTS = (b"strict-transport-security", b"max-age=31536000; includeSubDomains")
REQUEST_ID = re.compile(rb"[ -~]{1,64}")
HOST = re.compile(rb"[A-Za-z0-9._:\[\]-]{1,255}")
METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"))
NOBODY = Caller("", authenticated=False)
DRAIN_SECONDS = 10


class Exchange:
    """One request and its answer. Pages find it as `scope["onward"]`."""

    __slots__ = (
        "_held",
        "_receive",
        "_room",
        "_send",
        "added",
        "headers",
        "protocol",
        "request_id",
        "route",
        "scope",
        "status",
        "unread",
    )

    def __init__(
        self, scope: Scope, receive: Receive, send: Send, hardening: list[tuple[bytes, bytes]], room: Room
    ) -> None:
        self._room, self._held = room, 0
        self.scope, self._receive, self._send = scope, receive, send
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        offered = self.headers.get(b"x-request-id")
        self.protocol, self.added = protocol_at(scope["path"]), [*hardening]
        if own_header := self.protocol.request_id_header:
            self.request_id = os.urandom(8).hex()
            self.added.append((own_header, self.request_id.encode()))
        else:
            self.request_id = offered.decode() if offered and REQUEST_ID.fullmatch(offered) else os.urandom(16).hex()
        self.added.append((b"x-request-id", self.request_id.encode()))
        self.route, self.status, self.unread = "unmatched", 0, True

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), *self.added]
        await self._send(message)

    def hold(self, size: int) -> None:
        """Count this many bytes as kept in memory for this client, in place of what was counted before."""
        self._room.used += size - self._held
        self._held = size

    async def receive(self) -> Message:
        """Bytes are counted as they come. Counting what is declared would let a few idle senders fill the room."""
        message = await self._receive()
        self.unread = message.get("more_body", False)
        self.hold(self._held + len(message.get("body", b"")))
        if self._room.refuses(self._held, own=self._held):
            raise overloaded()
        return message

    async def body(self, limit: int) -> bytes:
        chunks, size = [], 0
        while self.unread:
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise ConnectionResetError
            chunks.append(message["body"])
            size += len(chunks[-1])
            if size > limit:
                raise too_large(limit, size)
        return b"".join(chunks)

    async def until_closed(self) -> None:
        """Return when the body has been read to its end or, if it already was, when the client has gone."""
        while (await self._receive()).get("more_body"):
            pass

    def base_url(self, configured: str) -> str:
        if configured:
            return configured.rstrip("/")
        host = self.headers.get(b"host", b"")
        return f"{self.scope['scheme']}://{host.decode() if HOST.fullmatch(host) else 'localhost'}"


class Http:
    def __init__(
        self,
        service: Service,
        gate: Gate,
        metrics: Metrics,
        operations: Iterable[Operation],
        pages: Sequence[Route],
        link: ASGIApp,
    ) -> None:
        self._service, self._settings, self._gate, self._metrics = service, service.settings, gate, metrics
        self._pages, self._link, self._router = pages, link, Router(operations)
        self._hardening = [*HARDENING, HSTS] if self._settings.environment == "production" else HARDENING
        self._app: ASGIApp = self._serve
        if self._settings.cors_origins:
            self._app = CORSMiddleware(
                self._serve,
                allow_origins=self._settings.cors_origins,
                allow_methods=("GET", "POST", "OPTIONS"),
                allow_headers=("Authorization", "Content-Type", "Idempotency-Key", "X-Agent-Id", "X-API-Key"),
                expose_headers=("X-Request-Id", "Idempotent-Replay", "X-RateLimit-Remaining"),
                max_age=600,
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await self._link(scope, receive, send)
            return
        began = time.perf_counter()
        exchange = scope["onward"] = Exchange(scope, receive, send, self._hardening, self._gate.room)
        try:
            await self._app(scope, exchange.receive, exchange.send)
        finally:
            exchange.hold(0)
            del scope["onward"]  # a cycle, which would keep every request for the garbage collector
        if exchange.status:
            method, seconds = scope["method"] if scope["method"] in METHODS else "other", time.perf_counter() - began
            self._metrics.request_answered(method, exchange.route, exchange.status, seconds)
            log.debug("%s %s %d %.1f ms", method, exchange.route, exchange.status, seconds * 1000)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange: Exchange = scope["onward"]
        try:
            self._gate.refuse_foreign(exchange.headers)
            methods, path_values = self._router.match(scope["raw_path"].decode("latin-1"))
            operation, allowed = methods.get(scope["method"]), set(methods)
            if operation is None or (operation.path == "/" and b"text/html" in exchange.headers.get(b"accept", b"")):
                for page in self._pages:
                    match, found = page.matches(scope)
                    if match is Match.FULL:
                        exchange.route = page.path
                        await page.handle({**scope, **found}, receive, send)
                        return
                    allowed |= (page.methods or set()) if match is Match.PARTIAL else set()
            reply = await self._operate(exchange, operation, path_values, allowed)
            if operation and operation.method == "GET" and self._gate.room.refuses(len(reply.body)):
                raise overloaded()
        except ConnectionResetError:
            return
        except Exception as error:
            operation, reply = None, refusal_reply(error, exchange.request_id, exchange.protocol)
            if exchange.status:
                return  # a page failed halfway; closing the connection is all that is left
        await self._answer(exchange, send, reply, reply.status or (operation.status if operation else 200))

    async def _operate(
        self, exchange: Exchange, operation: Operation | None, path_values: list[str], allowed: set[str]
    ) -> Reply:
        scope, headers, settings = exchange.scope, exchange.headers, self._settings
        api_key, caller = api_key_in(headers), None
        if operation:
            exchange.route = operation.path
        if operation and operation.permission == "open":
            caller = NOBODY
        else:
            caller = await self._gate.identify(headers, api_key)
            is_counted = (operation is None or operation.counted) if caller else operation is not None
            if is_counted and (allowance := self._gate.count(caller, api_key, (scope["client"] or ("",))[0])):
                exchange.added.append((b"x-ratelimit-limit", b"%d" % allowance.limit))
                exchange.added.append((b"x-ratelimit-remaining", b"%d" % allowance.remaining))
                if allowance.refusal:
                    raise allowance.refusal

        if caller is None and exchange.protocol.key_before_routing:
            raise unauthenticated()
        limit, declared = max_body_bytes(operation, settings), int(headers.get(b"content-length", 0))
        if declared > limit:
            raise too_large(limit, declared)
        if operation is None:
            if not allowed:
                raise Refusal("NOT_FOUND", "No route has this path. See /docs.", path=scope["path"])
            exchange.added.append((b"allow", ", ".join(sorted(allowed)).encode()))
            raise Refusal("HTTP_405", f"This path takes {' or '.join(sorted(allowed))}.")
        if caller is None:
            raise unauthenticated()
        check_permission(operation, caller)  # before the body is read

        body = await exchange.body(limit)
        if scope["path"].startswith(LINK):
            request = parse(operation, settings, body)
        else:
            parameters = parameters_of(operation, path_values, scope["query_string"])
            for name in operation.header_fields:
                parameters[name] = headers.get(name.replace("_", "-").encode(), b"").decode("latin-1")
            request = parse(operation, settings, body if operation.takes_body else b"", parameters)
        answer = Call(
            self._service,
            operation,
            request,
            Origin(caller, exchange.request_id),
            idempotency_key=headers.get(b"idempotency-key", b"").strip().decode("latin-1"),
            api_key=api_key,
            size=len(body),
            base_url=exchange.base_url(settings.public_base_url) if caller is NOBODY else "",
        ).start()
        if not getattr(request, "wait_seconds", 0):
            return await answer
        # A caller that has gone must not be handed work.
        waiting, gone = asyncio.ensure_future(answer), asyncio.ensure_future(exchange.until_closed())
        try:
            await asyncio.wait((waiting, gone), return_when=asyncio.FIRST_COMPLETED)
            if waiting.done():
                return waiting.result()
            raise ConnectionResetError
        finally:
            waiting.cancel()
            gone.cancel()

    async def _answer(self, exchange: Exchange, send: Send, reply: Reply, status: int) -> None:
        headers = [(b"content-type", reply.content_type.encode()), (b"content-length", b"%d" % len(reply.body))]
        if status == 503:  # so that a balancer may send the retry to another server
            headers.append((b"connection", b"close"))
        if status == 304:
            headers = []  # they would be taken to describe the copy that the client has
        if reply.replayed is not None:
            headers.append((b"idempotent-replay", b"true" if reply.replayed else b"false"))
        headers += [(name.encode(), value.encode()) for name, value in reply.headers]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        # Closing on a client that is still sending would reset the connection before it reads this answer.
        still_sending = exchange.unread and b"expect" not in exchange.headers
        lingers = still_sending or len(reply.body) > SMALL_BYTES  # a second send waits until the client has read
        exchange.hold(len(reply.body))
        await send({"type": "http.response.body", "body": reply.body, "more_body": lingers})
        if still_sending:
            with suppress(TimeoutError):
                await asyncio.wait_for(exchange.until_closed(), DRAIN_SECONDS)
        if lingers:
            await send({"type": "http.response.body", "body": b""})
