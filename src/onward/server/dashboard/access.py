"""Who is looking. A cookie stands for an API key, which is looked up afresh for every page."""

import secrets
from functools import partial
from hashlib import sha256
from hmac import compare_digest
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from onward.engine import sign_ins
from onward.engine.committer import ONWARD
from onward.engine.reading import read
from onward.errors import Refusal
from onward.operations.service import Service
from onward.rules import keys
from onward.rules.ledger import Caller


class Access:
    """`owner` is whoever opened the database with `onward ui`. They have no key, and no other process knows them."""

    def __init__(self, service: Service, owner: Caller | None = None) -> None:
        self._service, self.owner = service, owner
        self.owner_hash = secrets.token_hex(32)

    async def issue(self, kind: sign_ins.Kind, key_hash: str) -> str:
        return await sign_ins.issue(self._service.store, kind, key_hash, self._service.now())

    async def spend(self, kind: sign_ins.Kind, secret: str) -> str | None:
        return await sign_ins.spend(self._service.store, kind, secret, self._service.now())

    async def caller_of_cookie(self, cookie: str) -> Caller | None:
        key_hash = await sign_ins.key_behind(self._service.store, "cookie", cookie, self._service.now())
        return await self.caller_of_key(key_hash)

    async def caller_of_key(self, key_hash: str | None) -> Caller | None:
        if key_hash is None:
            return None
        if key_hash == self.owner_hash:
            return self.owner
        return await read(self._service.committer, partial(keys.identify, key_hash=key_hash), ONWARD)


def form_token(cookie: str) -> str:
    return sha256(f"form {cookie}".encode()).hexdigest()


def refuse_cross_site(headers: Headers, own_url: str, cookie: str, token: str) -> None:
    """SameSite is not enough: another port of this host is the same site, and signing in needs no cookie."""
    if fetch_site := headers.get("sec-fetch-site"):
        is_ours = fetch_site == "same-origin"
    else:  # browsers send that header only over HTTPS and to this machine
        origin = headers.get("origin")
        is_ours = origin is None or origin.partition("://")[2] in (headers.get("host"), urlsplit(own_url).netloc)
    if not (is_ours and compare_digest(token.encode(), form_token(cookie).encode())):
        raise Refusal("FORBIDDEN", "Nothing changed: that form is not from this dashboard, or is old. Reload the page.")
