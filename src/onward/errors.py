"""The errors that Onward raises. Every message says what happened and what to do next."""

from typing import Any


class Error(Exception):
    """The root of Onward's errors. `code` is stable; the message is for people."""

    def __init__(
        self,
        message: str,
        code: str = "ERROR",
        details: dict[str, Any] | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(message)
        self.message, self.code, self.details, self.retry_after = message, code, details or {}, retry_after


class Refusal(Error):
    """The service said no. `onward.wire.codes` lists the codes."""

    def __init__(self, code: str, message: str, /, *, retry_after: int | None = None, **details: Any) -> None:
        super().__init__(message, code, details, retry_after)


class Busy(Error):
    """Someone else holds this work, or it is on hold."""


class LeaseLost(Error):
    """This holder was replaced, or its lease ended. It can write nothing more and must stop."""


class InDoubt(Error):
    """An effect may or may not have happened, and nothing here can tell which."""


class Unconfirmed(Error):
    """A handoff was not accepted: something has drifted, or was neither checked nor attested."""


class Finished(Error):
    """The work is complete, so nothing new may run in it."""
