"""API keys. Only their hashes are stored, and an agent has one live key except while a rotation overlaps."""

from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from onward.errors import Refusal
from onward.rules.ledger import Caller, Key, Ledger, Row
from onward.rules.scopes import chosen_scope
from onward.wire.admin import CreateKey, Keys, KeyView, MintedKey, OnAgent, RotateKey
from onward.wire.base import SECOND, stamp, stamp_or_none


class ApiKey(Struct, frozen=True):
    hash: str
    label: str | None
    is_admin: bool
    read_only: bool
    scope_ids: tuple[str, ...]
    created_at: int
    ends_at: int | None = None

    def is_live(self, now: int) -> bool:
        return self.ends_at is None or now < self.ends_at


class KeyOwner(Row):
    hash: str
    agent_id: str

    def key(self) -> Key:
        return (self.hash,)


class Agent(Row):
    locked = True

    id: str
    keys: tuple[ApiKey, ...] = ()

    def key(self) -> Key:
        return (self.id,)

    def derived(self) -> tuple[Row, ...]:
        return tuple(KeyOwner(key.hash, self.id) for key in self.keys)


KEY_MEMORY_SECONDS = 0.5  # so a revoked key stops working on every server within a second
KEYS_CHANGED = object()  # a notice: callers remembered from before now are out of date


def hash_secret(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()


def identify(ledger: Ledger, key_hash: str) -> Caller | None:
    if owner := ledger.get(KeyOwner, key_hash):
        for key in ledger.require(Agent, owner.agent_id).keys:
            if key.hash == key_hash and key.is_live(ledger.now):
                return Caller(owner.agent_id, key.is_admin, key.read_only, key.scope_ids, key_hash=key_hash)
    return None


def create_key(ledger: Ledger, request: CreateKey) -> MintedKey:
    agent = ledger.get(Agent, request.agent_id) or Agent(request.agent_id)
    if any(key.is_live(ledger.now) for key in agent.keys):
        raise Refusal(
            "API_KEY_ALREADY_EXISTS",
            f"{agent.id!r} has a live key already. Rotate or revoke it, or choose another agent id.",
            agent_id=agent.id,
        )
    scope_ids = tuple(dict.fromkeys(chosen_scope(ledger, scope_id) for scope_id in request.scope_ids))
    return _mint(ledger, agent, ApiKey("", request.label, request.is_admin, request.read_only, scope_ids, ledger.now))


def rotate_key(ledger: Ledger, request: RotateKey) -> MintedKey:
    agent = _end_keys(ledger, request.agent_id, ledger.now + request.overlap_seconds * SECOND)
    return _mint(ledger, agent, replace(agent.keys[-1], created_at=ledger.now, ends_at=None))


def revoke_keys(ledger: Ledger, request: OnAgent) -> Keys:
    return Keys(key_views(_end_keys(ledger, request.agent_id, ledger.now), ledger.now))


def key_views(agent: Agent, now: int) -> list[KeyView]:
    return [
        KeyView(
            agent.id,
            key.label,
            key.is_admin,
            key.read_only,
            key.scope_ids,
            stamp(key.created_at),
            stamp_or_none(key.ends_at),
            key.is_live(now),
        )
        for key in agent.keys
    ]


def _mint(ledger: Ledger, agent: Agent, rights: ApiKey) -> MintedKey:
    secret = ledger.new_secret("nrb_")
    ledger.put(Agent(agent.id, (*agent.keys, replace(rights, hash=hash_secret(secret)))))
    return MintedKey(agent.id, secret, rights.is_admin)


def _end_keys(ledger: Ledger, agent_id: str, at: int) -> Agent:
    agent = ledger.get(Agent, agent_id)
    if agent is None or not any(key.is_live(ledger.now) for key in agent.keys):
        raise Refusal("API_KEY_NOT_FOUND", f"{agent_id!r} has no live key. Create one.", agent_id=agent_id)
    ledger.announce(KEYS_CHANGED)
    return ledger.put(Agent(agent_id, tuple(replace(key, ends_at=min(key.ends_at or at, at)) for key in agent.keys)))
