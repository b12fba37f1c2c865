"""`/mcp`: checks the key like any route, and only then loads the MCP SDK, which is slow to import."""

import asyncio
from importlib import import_module

from starlette.datastructures import QueryParams
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from onward.errors import Refusal
from onward.operations.parsing import invalid
from onward.operations.service import Service
from onward.rules.ledger import Origin
from onward.server.gate import Gate, api_key_in, unauthenticated


class Endpoint:
    def __init__(self, service: Service, gate: Gate) -> None:
        self._service, self._gate, self._is_loaded = service, gate, False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = scope["onward"]
        self._refuse_other_sites(exchange.headers.get(b"origin", b"").decode("latin-1"))
        api_key = api_key_in(exchange.headers)
        caller = await self._gate.identify(exchange.headers, api_key)
        self._gate.admit(caller, api_key, (scope["client"] or ("",))[0])
        if caller is None:
            raise unauthenticated()
        tools = QueryParams(scope["query_string"]).get("tools", "work")
        if tools not in ("work", "handoff"):
            raise invalid(["query", "tools"], "Expected `work` or `handoff`", "invalid")
        # Read here, because the MCP SDK would not pass on our refusal of a body that there is no room for.
        unread: list[Message] = [
            {"type": "http.request", "body": await exchange.body(self._service.settings.max_request_bytes)}
        ]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        if not self._is_loaded:
            await asyncio.to_thread(import_module, "onward.mcp.transports")  # on the loop it would stall every renewal
            self._is_loaded = True
        from onward.mcp.transports import answer

        await answer(self._service, Origin(caller, exchange.request_id), tools, scope, receive_again, send)

    def _refuse_other_sites(self, origin: str) -> None:
        """MCP demands this of every server, even one that asks for a key. Only browsers send an origin."""
        settings = self._service.settings
        own = "/".join(settings.public_base_url.split("/")[:3])
        if origin not in ("", own, *settings.cors_origins) and "*" not in settings.cors_origins:
            raise Refusal("FORBIDDEN", "Pages of that origin may not use MCP. Add it to ONWARD_CORS_ORIGINS.")


def mcp_pages(service: Service, gate: Gate) -> list[Route]:
    endpoint = Endpoint(service, gate)
    return [Route(path, endpoint, methods=["POST"]) for path in ("/mcp", "/mcp/")]
