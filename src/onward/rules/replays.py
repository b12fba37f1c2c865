"""Idempotency: the first success is stored with its write, and a repeat gets that reply again."""

from hashlib import sha256
from typing import NamedTuple

from onward.errors import Refusal
from onward.rules.ledger import Key, Ledger, Row, derive_secret
from onward.wire.base import SECOND

RECORD_LIFE = 24 * 3600 * SECOND


class Replay(Row):
    id: bytes
    fingerprint: bytes
    reply: bytes
    # Where the secret was cut out of the reply, and what makes it again: offset, nonce and the secret's hash.
    secret: bytes | None
    expires_at: int | None
    workflow_id: str | None  # set when the record lasts as long as that workflow

    def key(self) -> Key:
        return (self.id,)


class Attempt(NamedTuple):
    """A request that carries an idempotency key. `seal` is made of things that the database never holds."""

    id: bytes
    fingerprint: bytes
    seal: bytes
    path: str
    idempotency_key: str


def earlier_reply(ledger: Ledger, attempt: Attempt) -> bytes | None:
    record = ledger.get(Replay, attempt.id)
    if record is None:
        return None
    if record.fingerprint != attempt.fingerprint:
        raise _reused(attempt, "for a different request")
    # A database can show a commit that its standby never got. Writing the record again waits until it has.
    ledger.put(record)
    if record.secret is None:
        return record.reply
    offset, nonce, secret_hash = int.from_bytes(record.secret[:4]), record.secret[4:36], record.secret[36:]
    secret = derive_secret(attempt.seal, nonce).encode()
    if sha256(secret).digest() != secret_hash:
        raise _reused(attempt, "with another API key")
    return record.reply[:offset] + secret + record.reply[offset:]


def remember(ledger: Ledger, attempt: Attempt, reply: bytes, lasts_with: str | None) -> None:
    cut = None
    if ledger.sealed:
        nonce, secret = ledger.sealed[0], ledger.sealed[1].encode()
        before, after = reply.split(secret)
        reply, cut = before + after, len(before).to_bytes(4) + nonce + sha256(secret).digest()
    expires_at = None if lasts_with else ledger.now + RECORD_LIFE
    ledger.put(Replay(attempt.id, attempt.fingerprint, reply, cut, expires_at, lasts_with))


def _reused(attempt: Attempt, how: str) -> Refusal:
    return Refusal(
        "IDEMPOTENCY_KEY_REUSED",
        f"Nothing was done: this Idempotency-Key was already used {how}. Use a new key for each new request.",
        endpoint=attempt.path,
        idempotency_key=attempt.idempotency_key,
    )
