"""Keys, health and the service itself."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from msgspec.json import decode

from onward.operations.operation import Operation
from onward.rules import keys
from onward.store.base import FORMAT_VERSION, Unavailable
from onward.version import __version__
from onward.wire import admin as wire
from onward.wire.base import Nothing, stamp, stamp_or_none

if TYPE_CHECKING:
    from onward.operations.call import Call

DESCRIPTION = "Keeps an AI agent's work alive when the agent does not last."
KEYS = "/api/v1/admin/api-keys"


async def who_am_i(call: Call, request: Nothing) -> wire.Identity:
    me, demo_mode = call.caller, call.service.settings.demo_mode
    return wire.Identity(me.agent_id, me.authenticated, me.is_admin, demo_mode, me.read_only, me.scope_ids)


async def reap(call: Call, request: Nothing) -> wire.Reaped:
    return await call.service.sweeper.sweep()


async def list_api_keys(call: Call, request: Nothing) -> wire.Keys:
    rows, now = await call.service.store.scan("SELECT body FROM agents ORDER BY id"), call.service.now()
    return wire.Keys([key for (body,) in rows for key in keys.key_views(decode(body, type=keys.Agent), now)])


async def health(call: Call, request: Nothing) -> wire.Health:
    return wire.Health("ok", "onward", __version__, call.service.settings.environment, stamp(call.service.now()))


async def readiness(call: Call, request: Nothing) -> wire.Readiness:
    service = call.service
    if await service.store.format_version(service.store) != FORMAT_VERSION:
        raise Unavailable("The database does not have this release's format", migrations_applied=False)
    if not service.committer.is_running:
        raise Unavailable("This server has stopped writing")
    await service.committer.keep_alive()  # a database that reads but cannot write is not ready
    return wire.Readiness("ready", "ok", True, stamp_or_none(service.sweeper.last_success), stamp(service.now()))


async def index(call: Call, request: Nothing) -> wire.Index:
    paths = ("/skill.md", "/openapi.json", "/docs", "/health", "/api/v1/recoverable-workflows")
    uptime = time.monotonic() - call.service.started_at
    return wire.Index("onward", __version__, DESCRIPTION, uptime, *(call.base_url + path for path in paths))


# fmt: off
OPERATIONS = [
    Operation(
        "who_am_i", "GET /api/v1/agents/me", "See what your key is.",
        "read", Nothing, wire.Identity, handler=who_am_i,
    ),
    Operation(
        "reap", "POST /api/v1/admin/reap", "Apply every due deadline now.",
        "operator", Nothing, wire.Reaped, handler=reap,
    ),
    Operation(
        "create_api_key", f"POST {KEYS}", "Mint a key for an agent. It is shown only this once.",
        "operator", wire.CreateKey, wire.MintedKey, keys.create_key, status=201, in_query=True,
        errors="API_KEY_ALREADY_EXISTS SCOPE_NOT_FOUND", example={"agent_id": "researcher"},
    ),
    Operation(
        "list_api_keys", f"GET {KEYS}", "List keys, without their secrets.",
        "operator", Nothing, wire.Keys, handler=list_api_keys,
    ),
    Operation(
        "rotate_api_key", f"POST {KEYS}/rotate", "Mint a key with the same rights. The old one ends after the overlap.",
        "operator", wire.RotateKey, wire.MintedKey, keys.rotate_key, status=201, in_query=True,
        errors="API_KEY_NOT_FOUND", example={"agent_id": "researcher", "overlap_seconds": 3600},
    ),
    Operation(
        "revoke_api_key", f"POST {KEYS}/revoke", "End an agent's keys.",
        "operator", wire.OnAgent, wire.Keys, keys.revoke_keys, in_query=True,
        errors="API_KEY_NOT_FOUND", example={"agent_id": "researcher"},
    ),
    Operation("health", "GET /health", "Is the process up?", "open", Nothing, wire.Health, handler=health),
    Operation("readiness", "GET /ready", "Can it serve?", "open", Nothing, wire.Readiness, handler=readiness),
    Operation("index", "GET /", "Find the guide and the docs.", "open", Nothing, wire.Index, handler=index),
]
# fmt: on
