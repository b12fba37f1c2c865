"""Requests and replies for collections: named sets of records that outlive any one workflow and can be deleted."""

from typing import Annotated

from msgspec import Meta, Struct, field

from onward.wire.base import Id, ScopeId
from onward.wire.work import MAX_RESULT_BYTES, OpenWork

LAST_CHARACTER = "\U0010ffff"  # sorts after every key, so it bounds a prefix
MAX_CHANGES, MAX_PAGE = 50_000, 1000

CollectionName = Annotated[str, Meta(min_length=1, max_length=300, pattern=f"^[^{LAST_CHARACTER}]*$")]
RecordKey = Annotated[str, Meta(min_length=1, max_length=300)]
Bound = Annotated[str, Meta(max_length=300)]


class Change(Struct):
    """A null `value` deletes the record. With `if_absent`, a record that exists is left as it is."""

    key: RecordKey
    value: Annotated[bytes, Meta(max_length=MAX_RESULT_BYTES)] | None
    if_absent: bool = False

    def __post_init__(self) -> None:
        if "\0" in self.key or LAST_CHARACTER in self.key:
            raise ValueError("A key may not hold NUL or U+10FFFF")


Changes = Annotated[list[Change], Meta(max_length=MAX_CHANGES)]


class WriteRecords(Struct, kw_only=True):
    """With `workflow_id`, nothing is saved unless the caller holds that work."""

    collection: CollectionName
    changes: Changes
    scope_id: ScopeId | None = None
    workflow_id: Id | None = None
    lease_token: str | None = None
    progress: bool = True  # whether it counts as progress of that work, after which a loss spends no recovery

    def __post_init__(self) -> None:
        if self.lease_token and not self.workflow_id:
            raise ValueError("`lease_token` needs `workflow_id`")


class Written(Struct):
    scope_id: ScopeId


class OpenRun(OpenWork, kw_only=True):
    """`name` is the collection's. `changes` are made only if a new run starts, and together with it."""

    name: CollectionName
    changes: Changes = field(default_factory=list)


class Span(Struct, kw_only=True):
    """The names or keys that start with `prefix`, and lie strictly between `after` and `before`."""

    scope_id: ScopeId | None = None
    prefix: Bound = ""
    after: Bound | None = None
    before: Bound | None = None
    descending: bool = False
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 100


class ReadRecords(Span, kw_only=True):
    collection: CollectionName
    keys: Annotated[list[RecordKey], Meta(min_length=1, max_length=MAX_PAGE)] | None = None
    values: bool = True


class RecordView(Struct):
    key: str
    value: bytes  # empty if values were not asked for


class Records(Struct):
    """A page ends early once it holds 8 MiB."""

    items: list[RecordView]
    has_more: bool


class CollectionNames(Struct):
    items: list[str]
    has_more: bool
