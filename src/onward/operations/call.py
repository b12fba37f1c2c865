"""One request on its way through: permission, then its rule or handler, with idempotency around the write."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from hashlib import sha256
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec.structs import replace

from onward.engine.committer import internal_error, overloaded
from onward.engine.deciding import Command
from onward.engine.reading import read
from onward.errors import Error, Refusal
from onward.operations.operation import Operation, Reply
from onward.rules.keys import KEY_MEMORY_SECONDS, identify
from onward.rules.ledger import Caller, Ledger, Origin, Row, Slot
from onward.rules.replays import Attempt, Replay, earlier_reply, remember
from onward.wire.codes import CODES
from onward.wire.protocols import RECOVERY, Protocol

if TYPE_CHECKING:
    from onward.operations.service import Service

T = TypeVar("T")
MAX_HANDLING = 1024  # reads and handlers at once, besides those that wait for work
encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode


def check_permission(operation: Operation, caller: Caller) -> None:
    permission = operation.permission
    if permission in ("admin", "operator") and not caller.is_admin:
        raise Refusal("ADMIN_REQUIRED", "Only an admin key may do this. Ask an administrator.")
    if permission == "operator" and caller.scope_ids:
        raise Refusal(
            "FORBIDDEN", "This concerns the whole server, and your key is limited to scopes. Use another key."
        )
    if caller.read_only and permission not in ("open", "read") and operation.method != "GET":
        raise Refusal("FORBIDDEN", "This key may only read. Use another key.")


def refusal_reply(error: BaseException, request_id: str, protocol: Protocol = RECOVERY) -> Reply:
    """Any error as the API answers it. One that is no refusal is a bug, and is logged."""
    if not (isinstance(error, Error) and error.code in CODES):
        logging.getLogger("onward").error("Request %s failed", request_id, exc_info=error)
        error = internal_error()
    headers = [("retry-after", str(error.retry_after))] if error.retry_after is not None else []
    headers += [("www-authenticate", "Bearer")] if error.code == "UNAUTHENTICATED" else []
    return Reply(
        encode(protocol.error_body(error, request_id)), headers=tuple(headers), status=CODES[error.code].status
    )


def finished_reply(call: "asyncio.Future[Reply]", request_id: str) -> Reply:
    if call.cancelled():
        return Reply(b"", status=499)
    return refusal_reply(error, request_id) if (error := call.exception()) else call.result()


class Call:
    """`api_key` seals any secret in the idempotency record; `size` is what the request weighs in the queue."""

    __slots__ = ("_attempt", "_size", "base_url", "caller", "operation", "origin", "request", "service")

    def __init__(
        self,
        service: "Service",
        operation: Operation,
        request: Any,
        origin: Origin,
        *,
        idempotency_key: str = "",
        api_key: str = "",
        size: int = 0,
        base_url: str = "",
    ) -> None:
        self.service, self.operation, self.request, self.origin = service, operation, request, origin
        self.caller, self.base_url, self._size = origin.caller, base_url, size
        self._attempt = None
        if idempotency_key and operation.method == "POST":
            self._attempt = self._attempt_for(idempotency_key, api_key)

    @property
    def is_plain_write(self) -> bool:
        """If so, `start` queues it at once and returns a future, with no task of its own."""
        return self.operation.is_plain_write or bool(self.operation.rule and self._attempt)

    def start(self) -> Awaitable[Reply]:
        operation = self.operation
        check_permission(operation, self.caller)
        return self.write(operation.rule) if operation.rule and self.is_plain_write else self._handle()

    async def _handle(self) -> Reply:
        service, weight = self.service, not getattr(self.request, "wait_seconds", 0)
        if weight and service.handling >= MAX_HANDLING:
            raise overloaded()
        service.handling += weight
        try:
            return await self._run_handler()
        finally:
            service.handling -= weight

    async def _run_handler(self) -> Reply:
        operation = self.operation
        if operation.handler is None:
            assert operation.rule is not None
            answer = await self.read(lambda ledger: operation.rule(ledger, self.request))  # type: ignore[misc]
        elif self._attempt is None:
            answer = await operation.handler(self, self.request)
        else:
            # Twins take turns, so that what a handler does outside the database is done once too.
            async with self.service.turns.setdefault(self._attempt.id, asyncio.Lock()):
                answer = await self._replay() or await operation.handler(self, self.request)
                if not isinstance(answer, Reply):
                    answer = await self.write(lambda *_: answer)
        return answer if isinstance(answer, Reply) else Reply(encode(answer))

    async def chances(self, seconds: float) -> AsyncIterator[None]:
        """As `Wakeups.chances`. A wait must not outlast the key that began it."""
        key_hash, checked_at = self.caller.key_hash, time.monotonic()
        async for _ in self.service.wakeups.chances(seconds):
            if key_hash and time.monotonic() > checked_at + KEY_MEMORY_SECONDS:
                checked_at = time.monotonic()
                if await self.read(lambda ledger: identify(ledger, key_hash)) is None:
                    raise Refusal("UNAUTHENTICATED", "The API key was revoked while this request waited. Use another.")
            yield

    async def read(self, rule: Callable[[Ledger], T], rows: Iterable[Row] = ()) -> T:
        return await read(self.service.committer, rule, self.origin, self.operation.needs(self.request), rows)

    def write(self, rule: Callable[..., Any], *extra: Any) -> "asyncio.Future[Reply]":
        """Commit `rule(ledger, request, *extra)` together with the idempotency record, or replay that record."""
        once, needs = self._once(rule, extra)
        return self.service.committer.submit(once, self.origin, needs, size=self._size, urgent=self.operation.urgent)

    async def write_here(self) -> Reply:
        """As `start` for a plain write, but on the calling thread: see `Committer.commit_here`."""
        assert self.operation.rule
        check_permission(self.operation, self.caller)
        once, needs = self._once(self.operation.rule, ())
        await self.service.committer.commit_here(command := Command(once, self.origin, needs))
        if command.error:
            raise command.error
        return command.answer  # type: ignore[no-any-return]

    def _once(
        self, rule: Callable[..., Any], extra: tuple[Any, ...]
    ) -> tuple[Callable[[Ledger], Reply], Sequence[Slot]]:
        operation, request, attempt = self.operation, self.request, self._attempt

        def once(ledger: Ledger) -> Reply:
            if attempt is None:
                answer = rule(ledger, request, *extra)
                return answer if type(answer) is Reply else Reply(encode(answer))
            if replay := self._replay_in(ledger):
                return replay
            ledger.seal = attempt.seal
            answer = rule(ledger, request, *extra)
            body = encode(answer)
            remember(
                ledger, attempt, b"" if operation.reply_again else body, answer.id if operation.replay_lasts else None
            )
            return Reply(body, replayed=False)

        needs = operation.needs(request)
        return once, (*needs, (Replay, (attempt.id,))) if attempt else needs

    async def rehearse(self, rule: Callable[..., Any]) -> Reply | None:
        """Raise what `write` would raise, or return what it would replay, but keep nothing."""

        def dry_run(ledger: Ledger) -> Reply | None:
            replay = self._replay_in(ledger)
            if replay is None:
                rule(ledger, self.request)
            ledger.discard()
            return replay

        return await self.service.committer.submit(dry_run, self.origin, self.operation.needs(self.request))

    async def _replay(self) -> Reply | None:
        return await read(self.service.committer, self._replay_in, self.origin)

    def _replay_in(self, ledger: Ledger) -> Reply | None:
        body = earlier_reply(ledger, self._attempt) if self._attempt else None
        if body is None:
            return None
        if self.operation.reply_again:
            body = encode(self.operation.reply_again(ledger, self.request))
        if self.operation.on_replay:
            self.operation.on_replay(ledger, self.request, body)
        return Reply(body, replayed=True)

    def _attempt_for(self, idempotency_key: str, api_key: str) -> Attempt:
        operation, request = self.operation, self.request
        path = operation.path.format_map({name: getattr(request, name) for name in operation.path_fields})
        compared = request if operation.token_compared else replace(request, lease_token=None)
        scope = f"{self.caller.agent_id}\0{path}\0{idempotency_key}".encode()
        fingerprint = sha256(_encode_sorted(compared)).digest()
        return Attempt(sha256(scope).digest(), fingerprint, api_key.encode() + b"\0" + scope, path, idempotency_key)
