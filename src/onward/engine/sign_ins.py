"""Dashboard sign-ins. A link or a cookie stands for an API key, and only hashes of all three are stored."""

import secrets
from typing import Literal

from onward.rules.keys import hash_secret
from onward.store.base import Store
from onward.wire.base import SECOND

Kind = Literal["link", "cookie"]
LIFE_SECONDS: dict[Kind, int] = {"link": 300, "cookie": 12 * 3600}
LIVE = "FROM sign_ins WHERE hash = ? AND kind = ? AND expires_at > ?"


async def issue(store: Store, kind: Kind, key_hash: str, now: int) -> str:
    secret, expires_at = secrets.token_urlsafe(32), now + LIFE_SECONDS[kind] * SECOND
    async with store.transaction() as transaction:
        await transaction.fetch("DELETE FROM sign_ins WHERE expires_at <= ?", now)
        sql = "INSERT INTO sign_ins (hash, kind, key_hash, expires_at) VALUES (?, ?, ?, ?)"
        await transaction.fetch(sql, hash_secret(secret), kind, key_hash, expires_at)
    return secret


async def key_behind(store: Store, kind: Kind, secret: str, now: int) -> str | None:
    """The hash of the key that the secret stands for, unless it has expired or been spent."""
    rows = await store.fetch(f"SELECT key_hash {LIVE}", hash_secret(secret), kind, now)
    return rows[0][0] if rows else None


async def spend(store: Store, kind: Kind, secret: str, now: int) -> str | None:
    """As `key_behind`, for the last time. Of two servers that try at once, one gets nothing."""
    if await key_behind(store, kind, secret, now) is None:
        return None  # a stranger must not be able to take the write lock
    async with store.transaction() as transaction:
        rows = await transaction.fetch(f"DELETE {LIVE} RETURNING key_hash", hash_secret(secret), kind, now)
    return rows[0][0] if rows else None
