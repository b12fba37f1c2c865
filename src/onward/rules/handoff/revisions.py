"""A handoff's life in the protocol: prepared from a boundary or a draft, committed as a revision, and read back."""

from msgspec import convert
from msgspec.structs import replace

from onward.errors import Refusal
from onward.rules.handoff import forms
from onward.rules.handoff.journal import (
    advancing,
    append_record,
    broken,
    cite,
    evidence_of,
    has_revision,
    head_of,
    journal_of,
    require_evidence,
    revision_ref,
    source_at,
    unavailable,
)
from onward.rules.handoff.model import Journal, Revision, Transfer
from onward.rules.handoff.seals import content_of, unsealed
from onward.rules.ledger import Ledger
from onward.wire.base import stamp
from onward.wire.handoff import (
    Acknowledge,
    ArtifactCitation,
    ArtifactRef,
    Boundary,
    Citation,
    Claim,
    Commit,
    Committed,
    Content,
    Continue,
    Envelope,
    EvidenceCheck,
    Finalize,
    HandOffCurrent,
    Omission,
    Prepared,
    PreparedWork,
    Resolution,
    SourceCitation,
    Statement,
    WorkReceipt,
)
from onward.wire.handoff_scopes import RevisionItem, RevisionRecord


def hand_off_current(ledger: Ledger, request: HandOffCurrent) -> PreparedWork:
    journal, boundary = journal_of(ledger, request.scope_id), request.handoff
    require_evidence(ledger, journal, evidence_of([*boundary.state, boundary.next_action]))
    receipt, content = record_boundary(ledger, request.scope_id, request.source_id, boundary)
    return PreparedWork(receipt, _prepared(journal, content))


def record_boundary(ledger: Ledger, scope_id: str, source_id: str, boundary: Boundary) -> tuple[WorkReceipt, Content]:
    itself = cite(source_id)

    def statement(claim: Claim) -> Statement:
        return Statement(claim.text, list(dict.fromkeys([itself, *claim.evidence])) if claim.evidence else [itself])

    content = Content(
        schema="powercontext.handoff.v1",
        objective=boundary.objective,
        state=list(map(statement, boundary.state)),
        disposition=boundary.disposition,
        next_action=statement(boundary.next_action) if boundary.next_action else None,
        omissions=[Omission(text, None) for text in boundary.omissions],
    )
    digest = forms.compact_digest(content)
    return append_record(ledger, scope_id, source_id, "handoff-boundary", boundary, handoff_digest=digest), content


def finalize(ledger: Ledger, request: Finalize) -> Prepared:
    journal, draft = journal_of(ledger, request.scope_id), request.draft
    content = unsealed(ledger, request.scope_id, draft.generation, content_of(draft))
    require_evidence(ledger, journal, content.citations)
    return _prepared(journal, content, draft.generation)


def _prepared(journal: Journal, content: Content, envelope: Envelope | None = None) -> Prepared:
    return Prepared(
        generation=envelope,
        schema="powercontext.prepared-handoff.v1",
        scope_id=journal.scope_id,
        base=head_of(journal),
        content=content,
    )


def commit(ledger: Ledger, request: Commit) -> Committed:
    journal, prepared = journal_of(ledger, request.scope_id), request.handoff
    _require_own(journal, prepared, "handoff")
    if prepared.base and prepared.base != revision_ref(prepared.base.revision):
        raise broken("handoff.base", "It must be a revision of this scope's handoff")
    content = unsealed(ledger, request.scope_id, prepared.generation, prepared.content)
    digest, citations, revision = forms.compact_digest(content), content.citations, journal.head
    if digest != journal.head_digest:  # the same content again is a retry, whatever its base
        if prepared.base != head_of(journal):
            message = f"Nothing was saved: the newest revision is {journal.head or 'none'}, not `base`. Prepare again."
            raise Refusal("REVISION_CONFLICT", message)
        require_evidence(ledger, journal, citations)
        cited = (source_at(ledger, journal.scope_id, each.source_ref) for each in _of_sources(citations))
        yielded = {source.handoff_digest for source in cited if source} - {None}
        transfer = add_revision(ledger, journal.scope_id, content, digest)
        transfer.differs_from_boundary, revision = bool(yielded) and digest not in yielded, transfer.revision
    sources = [each.source_ref for each in _of_sources(citations)]
    return Committed(revision_ref(revision), content, sources, _artifacts(content))


def add_revision(ledger: Ledger, scope_id: str, content: Content, digest: str) -> Transfer:
    journal = advancing(ledger, scope_id)
    journal.head, journal.head_digest = journal.head + 1, digest
    ledger.put(Revision(scope_id, journal.head, ledger.now, content))
    return ledger.put(Transfer(scope_id, journal.head, ledger.now, ledger.caller.agent_id, journal.position))


def _of_sources(citations: list[Citation]) -> list[SourceCitation]:
    return [each for each in citations if isinstance(each, SourceCitation)]


def _artifacts(content: Content) -> list[ArtifactRef]:
    return [each.artifact_ref for each in content.citations if isinstance(each, ArtifactCitation)]


def _require_own(journal: Journal, prepared: Prepared, field: str) -> None:
    if prepared.scope_id != journal.scope_id:
        raise broken(f"{field}.scope_id", "It was prepared for another scope")


def revision_at(ledger: Ledger, journal: Journal, artifact: ArtifactRef | None) -> Revision:
    if artifact is None or not has_revision(journal, artifact):
        raise no_revision(journal)
    return ledger.require(Revision, journal.scope_id, artifact.revision)


def no_revision(journal: Journal) -> Refusal:
    has = f"Its handoff's newest is {journal.head}" if journal.head else "It has no handoff yet"
    return Refusal("ARTIFACT_NOT_FOUND", f"This scope has no such revision. {has}.")


def resolve(ledger: Ledger, request: Continue | Acknowledge) -> Resolution:
    journal, selection = journal_of(ledger, request.scope_id), request.selection
    if (request.prepared is not None, request.revision is not None) != (selection == "prepared", selection == "exact"):
        raise broken("selection", "`prepared` takes `prepared` alone, `exact` takes `revision` alone, `latest` neither")
    head, selected, missing = head_of(journal), None, set()
    if request.prepared:
        _require_own(journal, request.prepared, "prepared")
        content = request.prepared.content
        missing = set(unavailable(ledger, journal, content.citations))
    else:
        selected = request.revision or head
        if selected is None:
            return Resolution("untrusted_history", "empty", journal.scope_id, None, None, None, None, [])
        if selected.family != "handoff":
            raise broken("revision.family", "It must be `handoff`")
        content = revision_at(ledger, journal, selected).content  # its evidence was there at the commit, and stays
    checks = []
    for index, statement in enumerate(content.statements):
        lacks = [each for each in dict.fromkeys(statement.citations) if each in missing] if missing else []
        check = EvidenceCheck("state", index, "unavailable" if lacks else "available", lacks)
        checks.append(check if index < len(content.state) else replace(check, claim="next_action", state_index=None))
    return Resolution("untrusted_history", "resolved", journal.scope_id, content, selection, selected, head, checks)


def revision_record(revision: Revision) -> RevisionRecord:
    content = forms.stored_value(revision.content)
    return RevisionRecord(
        scope_id=revision.scope_id,
        revision=revision.revision,
        content=content,
        sources=[forms.stored_value(each)["source_ref"] for each in _of_sources(revision.content.citations)],
        artifacts=_artifacts(revision.content),
        content_digest=forms.canonical_digest(content),
        created_at=stamp(revision.created_at),
    )


def revision_item(revision: Revision) -> RevisionItem:
    return convert(revision_record(revision), RevisionItem, from_attributes=True)
