"""A scope's journal: appending sources, and finding what a citation names."""

from collections.abc import Iterable
from typing import Any

import rfc8785
from msgspec import DecodeError, Raw, Struct, to_builtins
from msgspec.json import Decoder, decode, encode

from onward.errors import Refusal
from onward.rules.handoff import forms
from onward.rules.handoff.model import Entry, Journal, Source, SourceKind
from onward.rules.ledger import Ledger, Slot
from onward.rules.scopes import Scope, can_see, no_scope
from onward.wire.base import stamp
from onward.wire.handoff import (
    ArtifactRef,
    Capture,
    Captured,
    Check,
    Citation,
    Claim,
    CreateContract,
    Principal,
    ReceiptIdentity,
    RecordKind,
    SourceCitation,
    SourceRef,
    WorkReceipt,
)
from onward.wire.handoff_scopes import CreateSource, GetSource, SourceRecord
from onward.wire.live_state import Verdict


class Schema(Struct):
    schema: Any = None


_schema_in = Decoder(Schema).decode


def broken(field: str, reason: str) -> Refusal:
    return Refusal("INVALID_REQUEST", f"{field}: {reason}. Correct it and send again.", field=field, reason=reason)


def scope_at(ledger: Ledger, scope_id: str) -> Scope:
    """To a limited key, a scope that is not there looks the same as one that is not its own."""
    scope = ledger.get(Scope, scope_id)
    if not can_see(ledger, scope_id):
        raise Refusal("FORBIDDEN", "This key is limited to other scopes. List them, or use another key.")
    if scope is None:
        raise no_scope(scope_id)
    return scope


def journal_of(ledger: Ledger, scope_id: str) -> Journal:
    """The journal as it is now, to be read only. Call this before reading any other row of the scope."""
    journal = ledger.get(Journal, scope_id)
    if journal is None or ledger.caller.scope_ids:
        scope_at(ledger, scope_id)
    return journal or Journal(scope_id)


def advancing(ledger: Ledger, scope_id: str) -> Journal:
    return ledger.edit(ledger.get(Journal, scope_id) or Journal(scope_id))


def reference(source_id: str) -> SourceRef:
    return SourceRef("content", source_id)


def cite(source_id: str) -> Citation:
    return SourceCitation(reference(source_id))


def revision_ref(revision: int) -> ArtifactRef:
    return ArtifactRef("handoff", "handoff", revision)


def head_of(journal: Journal) -> ArtifactRef | None:
    return revision_ref(journal.head) if journal.head else None


def has_revision(journal: Journal, artifact: ArtifactRef) -> bool:
    return artifact.family == artifact.artifact_id == "handoff" and artifact.revision <= journal.head


def source_slots(scope_id: str, citations: Iterable[Citation]) -> list[Slot]:
    return [(Source, (scope_id, each.source_ref.source_id)) for each in citations if type(each) is SourceCitation]


def source_at(ledger: Ledger, scope_id: str, source: SourceRef) -> Source | None:
    return ledger.get(Source, scope_id, source.source_id) if source.name == "content" else None


def unavailable(ledger: Ledger, journal: Journal, citations: list[Citation]) -> list[Citation]:
    """Those that name nothing in this scope, each once."""
    ledger.want(source_slots(journal.scope_id, citations))
    return [
        each
        for each in dict.fromkeys(citations)
        if not (
            source_at(ledger, journal.scope_id, each.source_ref)
            if isinstance(each, SourceCitation)
            else has_revision(journal, each.artifact_ref)
        )
    ]


def require_evidence(ledger: Ledger, journal: Journal, citations: list[Citation]) -> None:
    if citations and (missing := unavailable(ledger, journal, citations)):
        message = (
            f"Nothing was saved: this scope lacks {encode(missing[0]).decode()}. Capture it, or drop the citation."
        )
        raise Refusal("HANDOFF_EVIDENCE_NOT_FOUND", message, citation=to_builtins(missing[0]))


def evidence_of(claims: Iterable[Claim | Check | None]) -> list[Citation]:
    return [citation for claim in claims if claim for citation in claim.evidence]


def append(
    ledger: Ledger,
    scope_id: str,
    source_id: str,
    kind: SourceKind,
    content: bytes,
    digest: str,
    *,
    author: str | None = None,
    verdicts: list[Verdict] | None = None,
    **facts: Any,
) -> Source:
    """Give a source the next position, unless the same one has a position already."""
    if source := ledger.get(Source, scope_id, source_id):
        if (source.kind, source.digest) != (kind, digest):
            message = f"Nothing was saved: {source_id!r} is taken by different content. Use a new `source_id`."
            raise Refusal("SOURCE_CONFLICT", message)
        return source
    journal = advancing(ledger, scope_id)
    journal.position += 1
    journal.records = journal.records | {kind: journal.records.get(kind, 0) + 1}
    author = author or ledger.caller.agent_id
    source = ledger.put(Source(scope_id, source_id, journal.position, kind, author, digest, **facts))
    ledger.put(Entry(source, ledger.now, Raw(content), verdicts or []))
    return source


def append_record(
    ledger: Ledger, scope_id: str, source_id: str, kind: RecordKind, record: Struct, **facts: Any
) -> WorkReceipt:
    content = forms.encode(record)
    source = append(ledger, scope_id, source_id, kind, content, forms.digest(forms.stored(content)), **facts)
    return WorkReceipt(kind, reference(source_id), source.position, source.digest)


def append_content(ledger: Ledger, scope_id: str, source_id: str, content: Any, metadata: Any = None) -> Source:
    digest = forms.digest(encode([content, metadata or {}], order="sorted"))
    return append(ledger, scope_id, source_id, "content", encode(content), digest)


def new_source_id(ledger: Ledger, scope_id: str, prefix: str, random_bytes: int = 16) -> str:
    """A rule draws another each time that it runs, so it cannot be looked up. The table's key stands behind it."""
    source_id = prefix + ledger.batch.random_bytes(random_bytes).hex()
    ledger.assume_absent(Source, scope_id, source_id)
    return source_id


def create_contract(ledger: Ledger, request: CreateContract) -> WorkReceipt:
    require_evidence(ledger, journal_of(ledger, request.scope_id), evidence_of(request.contract.facts))
    return append_record(ledger, request.scope_id, request.source_id, "work-contract", request.contract)


def capture(ledger: Ledger, request: Capture) -> Captured:
    journal_of(ledger, request.scope_id)
    _refuse_receipt(request.content)
    if request.metadata and request.metadata.get("kind") == "working_note":
        raise broken("metadata.kind", "`working_note` is reserved")
    source = append_content(ledger, request.scope_id, request.source_id, request.content, request.metadata)
    return Captured("accepted", reference(source.source_id), source.position)


def create_source(ledger: Ledger, request: CreateSource) -> SourceRecord:
    journal_of(ledger, request.scope_id)
    _refuse_receipt(request.content)
    source = append_content(ledger, request.scope_id, new_source_id(ledger, request.scope_id, "src_"), request.content)
    try:
        return source_record(entry_of(ledger, source))
    except rfc8785.CanonicalizationError as error:
        raise broken("content", f"It has no canonical form ({error})") from None


def _refuse_receipt(content: Any) -> None:
    try:
        schema = _schema_in(content if isinstance(content, str) else encode(content)).schema
    except (DecodeError, RecursionError):
        return
    if schema == "powercontext.handoff-receipt.v1":
        raise broken("content", "Only an acknowledgement may write a handoff receipt")


def entry_of(ledger: Ledger, source: Source) -> Entry:
    return ledger.require(Entry, source.scope_id, source.position)


def get_source(ledger: Ledger, request: GetSource) -> SourceRecord:
    journal_of(ledger, request.scope_id)
    source = ledger.get(Source, request.scope_id, request.source_id)
    if source is None:
        raise Refusal("SOURCE_NOT_FOUND", f"This scope has no source {request.source_id!r}. List its sources.")
    return source_record(entry_of(ledger, source))


def identity_of(source: Source) -> ReceiptIdentity:
    return ReceiptIdentity(Principal(id=source.author), not source.names_another)


def content_of(entry: Entry) -> Any:
    """A work record reads back as text."""
    return decode(entry.content) if entry.source.kind == "content" else forms.indented(bytes(entry.content))


def source_record(entry: Entry) -> SourceRecord:
    source, content = entry.source, content_of(entry)
    return SourceRecord(
        receipt_identity=identity_of(source) if source.kind == "handoff-receipt" else None,
        scope_id=source.scope_id,
        source_id=source.source_id,
        content=content,
        position=source.position,
        content_digest=forms.canonical_digest(content),
        kind=source.kind,
        author=source.author,
        created_at=stamp(entry.created_at),
    )
