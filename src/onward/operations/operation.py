"""What one row of the operations table says."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from onward.rules.ledger import Ledger, Slot
from onward.wire.protocols import Protocol, protocol_at

if TYPE_CHECKING:
    from onward.operations.call import Call

# "admin" is within the key's scopes; "operator" is an admin whose key is not limited to scopes.
Permission = Literal["open", "read", "write", "admin", "operator"]


class Reply(Struct, frozen=True, gc=False):
    """A finished answer. `replayed` is None unless the request carried an idempotency key."""

    body: bytes
    replayed: bool | None = None
    content_type: str = "application/json"
    headers: tuple[tuple[str, str], ...] = ()
    status: int | None = None  # the operation's own, unless this says otherwise


def no_rows(request: Any) -> Sequence[Slot]:
    return ()


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    route: str  # the method and the path; the path's parameters are fields of `input`
    summary: str
    permission: Permission
    input: Any  # a msgspec Struct
    output: Any
    # One of these two does the work: a rule alone, or a handler that may query and call outside as well.
    rule: Callable[[Ledger, Any], Any] | None = None
    handler: Callable[["Call", Any], Awaitable[Any]] | None = None
    needs: Callable[[Any], Sequence[Slot]] = no_rows  # rows to load before the rule first runs
    status: int = 200
    errors: str = ""  # codes particular to it, separated by spaces
    example: dict[str, Any] = field(default_factory=dict)

    in_query: bool = False  # a POST that takes its input in the query string
    header_fields: tuple[str, ...] = ()  # fields of `input` that come as headers, such as `if_none_match`
    opaque: str | None = None  # a large field that is stored unread, and lifts the limit on the body
    urgent: bool = False  # it keeps a lease alive, so it is never shed for other writes
    counted: bool = True  # against the rate limit, which must never cost an agent its work
    token_compared: bool = True  # whether `lease_token` tells one idempotent request from another
    replay_lasts: bool = False  # its idempotency record lasts as long as the workflow
    reply_again: Callable[[Ledger, Any], Any] | None = None  # finds the reply in what was stored, so no copy is kept
    on_replay: Callable[[Ledger, Any, bytes], None] | None = None  # may refuse to replay

    @cached_property
    def method(self) -> str:
        return self.route.split()[0]

    @cached_property
    def path(self) -> str:
        return self.route.split()[1]

    @cached_property
    def protocol(self) -> Protocol:
        return protocol_at(self.path)

    @cached_property
    def path_fields(self) -> tuple[str, ...]:
        return tuple(re.findall(r"\{(\w+)\}", self.route))

    @cached_property
    def is_plain_write(self) -> bool:
        """One rule does it all, and changes something."""
        return self.rule is not None and self.method != "GET" and self.permission != "read"

    @cached_property
    def takes_body(self) -> bool:
        return self.method != "GET" and not self.in_query
