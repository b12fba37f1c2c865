"""Holding work over HTTP, where no process remembers anything: the agent keeps a handle.

A handle is the start of the workflow's id and a secret from which the lease token is derived. So any server can use
it, it is short enough for a model to copy, and the database has only the hash that it has of any token.
"""

import re
import secrets
from base64 import b32encode
from typing import Any

from msgspec.json import decode
from msgspec.structs import replace

from onward.coding.conversation import long_lease
from onward.errors import Error
from onward.mcp.holders import Held, Holder
from onward.operations.call import encode
from onward.operations.service import Service
from onward.operations.table import OPERATIONS
from onward.rules.ledger import Origin, derive_secret
from onward.wire.views import WorkflowView
from onward.wire.work import HeldWork

HANDLE = re.compile(r"wk_([0-9a-f]{8})([0-9a-f]{4})([a-z2-7]{16})")


class HandleHolder(Holder):
    """It lives for one request."""

    def __init__(self, service: Service, origin: Origin) -> None:
        self._service, self._secret = service, b32encode(secrets.token_bytes(10)).decode().lower()
        self._origin = replace(origin, lease_token=_token(self._secret))

    async def call(self, operation: str, returns: Any = Any, /, **arguments: Any) -> Any:
        reply = await self._service.prepare(OPERATIONS[operation], encode(arguments), self._origin).start()
        return reply.body if returns is bytes else decode(reply.body, type=returns)

    def terms(self) -> dict[str, Any]:
        return {"lease_seconds": long_lease(self._service.settings)}

    async def keep(self, work: HeldWork) -> str:
        return (
            f"Your handle is wk_{work.workflow.id.replace('-', '')[:12]}{self._secret}. Pass it as `handle` in each "
            f"call, and make one at least every {work.lease_seconds} s, or the work is freed."
        )

    async def held(self, reference: str) -> Held:
        if not (handle := HANDLE.fullmatch(reference.strip())):
            message = "Nothing was done: `handle` must be what open_work returned. If you lost it, call find_work."
            raise Error(message, "BAD_ARGUMENTS")
        workflow = await self.call("find_work", WorkflowView, name=f"{handle[1]}-{handle[2]}")
        held = Held(workflow.id, _token(handle[3]))
        await self.call("renew_work", **held._asdict(), **self.terms())
        return held


def _token(secret: str) -> str:
    return "lease_" + derive_secret(b"handle", secret.encode())
