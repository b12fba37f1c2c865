"""The rest of the PowerContext protocol: scopes, reading back sources and revisions, and reports."""

from typing import Annotated, Any, Generic, Literal

from msgspec import Meta, Struct

from onward.wire.base import Item, Object, Time
from onward.wire.handoff import (
    IDENTIFIER,
    NO_NUL,
    ArtifactRef,
    InScope,
    Name,
    Number,
    OnSource,
    ReceiptIdentity,
    ScopeId,
    ShortName,
    Strict,
    Token,
    Value,
    require_distinct,
)

Paragraph = Annotated[str, Meta(max_length=2000, pattern=IDENTIFIER)]
BindingKind = Annotated[str, Meta(max_length=64, pattern=IDENTIFIER)]
Cursor = Annotated[str, Meta(max_length=4096)]
Family = Literal["handoff", "atomic-memory", "topic-memory", "experience", "skill", "profile", "prompt"]
QueryField = Literal["scope_id", "title", "summary", "external_reference_value", "binding_external_id"]


class NoInput(Strict):
    pass


class Listing(Struct, Generic[Item]):
    items: list[Item]
    next_cursor: str | None


class ExternalReference(Value, frozen=True):
    kind: ShortName
    value: Paragraph


class ScopeView(Struct):
    scope_id: str
    title: str
    summary: str
    parent_scope_id: str | None
    context_references: list[str]
    external_references: tuple[ExternalReference, ...]
    version: int = 1


class CreateScope(Strict, kw_only=True):
    title: Name
    summary: Paragraph
    idempotency_key: Name
    parent_scope_id: ScopeId | None = None
    context_references: Annotated[tuple[ScopeId, ...], Meta(max_length=1000)] | None = None
    external_references: Annotated[tuple[ExternalReference, ...], Meta(max_length=1000)] | None = None

    def __post_init__(self) -> None:
        require_distinct(self, "context_references", "external_references")


class ListScopes(Strict, kw_only=True):
    parent_scope_id: ScopeId | None = None
    external_reference_kind: ShortName | None = None
    binding_integration: ShortName | None = None
    binding_kind: BindingKind | None = None
    query: Annotated[str, Meta(min_length=1, max_length=2000, pattern=NO_NUL)] | None = None
    query_field: QueryField | None = None
    limit: Annotated[int, Meta(ge=1, le=100)] | None = None
    cursor: Cursor | None = None

    def __post_init__(self) -> None:
        if (self.query is None) != (self.query_field is None):
            raise ValueError("Give both `query` and `query_field`, or neither")


class BindingKey(Strict):
    integration: ShortName
    kind: BindingKind
    external_id: Name


class OnBinding(Strict):
    key: BindingKey


class ScopeBinding(OnBinding):
    scope_id: ScopeId


class Cleared(Struct):
    cleared: bool


class ResolveBinding(Strict, kw_only=True):
    explicit_scope_id: ScopeId | None = None
    binding_keys: Annotated[list[BindingKey], Meta(max_length=1000)] | None = None
    allow_default: bool | None = None


class CreateSource(InScope, kw_only=True):
    source_type: Literal["content"] | None = None
    content: Any


class GetSource(OnSource, kw_only=True):
    source_type: Literal["content"] = "content"


class ListInScope(InScope, kw_only=True):
    limit: int = 50
    cursor: Cursor | None = None


class SourceRecord(Struct, kw_only=True):
    """The client ignores the last three fields, which are Onward's own."""

    receipt_identity: ReceiptIdentity | None
    scope_id: str
    source_type: Literal["content"] = "content"
    source_id: str
    content: Any
    position: int
    content_digest: str
    kind: str
    author: str
    created_at: Time


class ListFamily(ListInScope, kw_only=True):
    family: Family
    tag: list[str] = []
    tag_match: Literal["all", "any"] | None = None


class OnArtifact(InScope, kw_only=True):
    family: Family
    artifact_id: Token


class GetHead(OnArtifact, kw_only=True):
    if_none_match: str | None = None


class GetRevision(OnArtifact, kw_only=True):
    revision: Number


class ListRevisions(ListInScope, kw_only=True):
    family: Family
    artifact_id: Token


class RevisionFacts(Struct, kw_only=True):
    scope_id: str
    family: str = "handoff"
    artifact_id: str = "handoff"
    revision: int
    sources: list[Object]
    artifacts: list[ArtifactRef]
    content_digest: str
    created_at: Time
    created_by: None = None
    restored_from_revision: None = None
    reason: None = None


class RevisionRecord(RevisionFacts, kw_only=True):
    content: Object


class RevisionItem(RevisionFacts, kw_only=True):
    title: None = None
    summary: None = None
    published_at: None = None
    source_count: None = None


class AllScopes(Strict, tag_field="mode", tag="all"):
    pass


class ExactScopes(Strict, tag_field="mode", tag="exact"):
    scope_ids: Annotated[list[ScopeId], Meta(min_length=1, max_length=10_000)]

    def __post_init__(self) -> None:
        require_distinct(self, "scope_ids")
        self.scope_ids.sort()


class Subtree(Strict, tag_field="mode", tag="subtree"):
    root_scope_id: ScopeId


class GetReport(Strict, kw_only=True):
    selection: AllScopes | ExactScopes | Subtree
    format: Literal["json", "markdown"] | None = None
    download: bool | None = None


class ReportReply(Struct):
    """With `download` the answer is the bare report, and with `format: markdown` it is Markdown."""

    format: Literal["json"]
    report: Object
    markdown: None
    selection_digest: str
    report_digest: str
