"""Types that every part of the API shares."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, Generic, TypeVar

from msgspec import UNSET, Meta, Struct, UnsetType

SECOND = 1_000_000  # inside Onward, a time is a whole number of microseconds since 1970
MAX_INT64 = 2**63 - 1

UUID_PATTERN = "^[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}$"
Id = Annotated[str, Meta(pattern=UUID_PATTERN, max_length=36)]
Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
AgentId = Annotated[str, Meta(min_length=1, max_length=128)]
ScopeId = Annotated[str, Meta(min_length=1, max_length=256)]
Object = dict[str, Any]

Item = TypeVar("Item")
Other = TypeVar("Other")


class Page(Struct, Generic[Item]):
    items: list[Item]
    next_cursor: str | None
    has_more: bool

    def of(self, convert: Callable[[Item], Other]) -> "Page[Other]":
        return Page(list(map(convert, self.items)), self.next_cursor, self.has_more)


class Paging(Struct, kw_only=True):
    limit: int | UnsetType = UNSET
    cursor: str | None = None


class Nothing(Struct):
    pass


class Problem(Struct):
    code: str
    message: str
    retryable: bool
    retry_after_seconds: int | None
    details: Object


class ErrorBody(Struct):
    error: Problem
    request_id: str


@lru_cache(maxsize=1024)
def _whole_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def stamp(micros: int) -> str:
    return f"{_whole_second(micros // SECOND)}.{micros % SECOND:06d}Z"


def stamp_or_none(micros: int | None) -> str | None:
    return None if micros is None else stamp(micros)


def micros_of(moment: datetime) -> int:
    return (moment - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


def given(value: int | UnsetType) -> int:
    """A field that the dispatcher has filled in from the settings."""
    assert value is not UNSET
    return value
