"""Signing in to the dashboard. A link or a cookie stands for an API key, and only hashes of all three are stored."""

from typing import Literal

from onward.rules.keys import hash_secret
from onward.rules.ledger import Key, Ledger, Row
from onward.wire.base import SECOND

Kind = Literal["link", "cookie"]
LIFE_SECONDS: dict[Kind, int] = {"link": 300, "cookie": 12 * 3600}


class SignIn(Row):
    locked = True  # so that two servers cannot both spend one link

    hash: str
    kind: Kind
    key_hash: str
    expires_at: int

    def key(self) -> Key:
        return (self.hash,)


def issue(ledger: Ledger, kind: Kind, key_hash: str) -> str:
    secret = ledger.new_secret("")
    ledger.put(SignIn(hash_secret(secret), kind, key_hash, ledger.now + LIFE_SECONDS[kind] * SECOND))
    return secret


def key_behind(ledger: Ledger, kind: Kind, secret: str, *, spend: bool = False) -> str | None:
    """The hash of the key that the secret stands for, unless it has expired or been spent."""
    sign_in = ledger.get(SignIn, hash_secret(secret))
    if sign_in is None or sign_in.kind != kind or sign_in.expires_at <= ledger.now:
        return None
    if spend:
        ledger.remove(sign_in)
    return sign_in.key_hash
