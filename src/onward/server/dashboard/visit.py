"""One request from a signed-in person. Everything that a page reads or does goes through the dispatcher."""

from typing import Any, NamedTuple
from urllib.parse import urlencode

from msgspec.json import encode

from onward.engine.reading import read
from onward.errors import Refusal
from onward.operations.call import check_permission
from onward.operations.parsing import parse
from onward.operations.service import Service
from onward.operations.table import OPERATIONS
from onward.rules.ledger import Ledger, Origin


class Allowed(Refusal):
    """Raised after a rule has passed, so that what it did is dropped."""


class Visit(NamedTuple):
    service: Service
    origin: Origin
    path: dict[str, str]
    query: dict[str, str]  # without empty values

    async def call(self, operation: str, /, **arguments: Any) -> Any:
        return await self.service.call(operation, arguments, self.origin)

    async def find(self, operation: str, /, **arguments: Any) -> Any:
        """As `call`, but None if it is refused."""
        try:
            return await self.call(operation, **arguments)
        except Refusal:
            return None

    async def may(self, name: str, /, **arguments: Any) -> bool:
        """Whether the operation would succeed now. Its own rule is asked, so that a button cannot disagree with it."""
        operation = OPERATIONS[name]
        request = parse(operation, self.service.settings, encode(arguments))

        def rehearse(ledger: Ledger) -> None:
            assert operation.rule is not None
            operation.rule(ledger, request)
            raise Allowed("", "")

        try:
            check_permission(operation, self.origin.caller)
            await read(self.service.committer, rehearse, self.origin)
        except Refusal as refusal:
            return isinstance(refusal, Allowed)
        raise AssertionError("a rehearsal always raises")

    def given(self, *names: str) -> dict[str, str]:
        return {name: self.query[name] for name in names if name in self.query}

    def link(self, **changes: Any) -> str:
        """This page with some of its query changed, from the top of its list unless a cursor is given."""
        query = self.query | {"cursor": None, "done": None} | changes
        return "?" + urlencode({name: value for name, value in query.items() if value})
