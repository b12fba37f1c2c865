"""Who is calling, and whether they have called too often. Every surface of the server enters here."""

import math
import re
import time
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from onward.errors import Refusal
from onward.operations.service import Service
from onward.rules.ledger import Caller
from onward.server.connections import Room
from onward.server.metrics import Metrics
from onward.settings import is_loopback

Headers = Mapping[bytes, bytes]
DEMO_AGENT_ID = re.compile(rb"[A-Za-z0-9._:@-]{1,128}")


class Allowance(NamedTuple):
    limit: int
    remaining: int
    refusal: Refusal | None


def unauthenticated() -> Refusal:
    message = "The API key is missing, unknown or revoked. Send `Authorization: Bearer <key>`."
    return Refusal("UNAUTHENTICATED", message)


def api_key_in(headers: Headers) -> str:
    scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
    return ((scheme.lower() == b"bearer" and key.strip()) or headers.get(b"x-api-key", b"").strip()).decode("latin-1")


class Gate:
    def __init__(self, service: Service, metrics: Metrics) -> None:
        self._service, self._settings, self._metrics = service, service.settings, metrics
        self._windows: dict[tuple[bool, str], list[float]] = {}  # when each window ends, and its requests so far
        self._tidy_at = 0.0
        self.room = Room(service.settings.max_waiting_bytes)

    async def identify(self, headers: Headers, api_key: str) -> Caller | None:
        if api_key:
            return await self._service.authenticate(api_key)
        if not self._settings.demo_mode:
            return None
        named = headers.get(b"x-agent-id", b"")
        return Caller(named.decode() if DEMO_AGENT_ID.fullmatch(named) else "demo-agent", authenticated=False)

    def refuse_foreign(self, headers: Headers) -> None:
        """Demo mode needs no key, so a web page must not reach it, by its own origin or by rebinding a name."""
        if not self._settings.demo_mode:
            return
        host, origin = headers.get(b"host", b"").decode("latin-1"), headers.get(b"origin", b"").decode("latin-1")
        try:
            is_local = is_loopback(urlsplit(f"//{host}").hostname or "")
        except ValueError:
            is_local = False
        if not is_local or origin not in ("", f"http://{host}", *self._settings.cors_origins):
            raise Refusal("FORBIDDEN", "Demo mode answers only this machine, not other sites. Use 127.0.0.1.")

    def admit(self, caller: Caller | None, api_key: str, address: str) -> None:
        """Count a request, and refuse it if it is one too many."""
        if (allowance := self.count(caller, api_key, address)) and allowance.refusal:
            raise allowance.refusal

    def count(self, caller: Caller | None, api_key: str, address: str) -> Allowance | None:
        """Count a request against its key, or against its address if it has no valid one. Each process counts alone."""
        settings = self._settings
        if not settings.rate_limit_requests:
            return None
        limit = settings.rate_limit_requests if caller else settings.rate_limit_unauthenticated_requests
        now = self._service.committer.clock(time.time_ns() // 1000) / 1e6
        if now > self._tidy_at:
            self._windows = {who: window for who, window in self._windows.items() if window[0] > now}
            self._tidy_at = now + settings.rate_limit_window_seconds
        who = (True, api_key or caller.agent_id) if caller else (False, address)
        window = self._windows.get(who)
        if window is None or window[0] <= now:
            window = self._windows[who] = [now + settings.rate_limit_window_seconds, 0]
        window[1] += 1
        if window[1] <= limit:
            return Allowance(limit, limit - int(window[1]), None)
        self._metrics.rate_limited.inc()
        wait = math.ceil(window[0] - now)
        message = f"Over {limit} requests in {settings.rate_limit_window_seconds} s. Try again in {wait} s."
        return Allowance(limit, 0, Refusal("RATE_LIMITED", message, retry_after=wait))
