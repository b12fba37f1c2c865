"""Requests and replies about keys and the service itself."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from onward.wire.base import AgentId, ScopeId, Time


class OnAgent(Struct, kw_only=True):
    agent_id: AgentId


class CreateKey(OnAgent, kw_only=True):
    label: Annotated[str, Meta(max_length=255)] | None = None
    is_admin: bool = False
    read_only: bool = False
    scope_ids: Annotated[tuple[ScopeId, ...], Meta(max_length=100)] = ()


class RotateKey(OnAgent, kw_only=True):
    overlap_seconds: Annotated[int, Meta(ge=0, le=31_536_000)] = 3600


class MintedKey(Struct):
    agent_id: str
    api_key: str
    is_admin: bool
    warning: str = "Store this key now. Only its hash is kept, so it cannot be shown again."


class KeyView(Struct):
    agent_id: str
    label: str | None
    is_admin: bool
    read_only: bool
    scope_ids: tuple[str, ...]
    created_at: Time
    ends_at: Time | None
    live: bool


class Keys(Struct):
    items: list[KeyView]


class Identity(Struct):
    agent_id: str
    authenticated: bool
    is_admin: bool
    demo_mode: bool
    read_only: bool
    scope_ids: tuple[str, ...]


class Reaped(Struct):
    claims_expired: int = 0
    suspected: int = 0
    made_recoverable: int = 0
    dead_lettered: int = 0
    skipped_locked: bool = False


class Health(Struct):
    status: Literal["ok"]
    service: str
    version: str
    environment: str
    time: Time


class Readiness(Struct):
    status: Literal["ready"]
    database: Literal["ok"]
    migrations_applied: bool
    reaper_last_success: Time | None
    time: Time


class Index(Struct):
    service: str
    version: str
    description: str
    uptime_seconds: float
    skill_md: str
    openapi: str
    docs: str
    health: str
    recoverable_workflows: str
