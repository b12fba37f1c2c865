"""The PowerContext protocol: scopes, what they hold, and reports over them."""

from __future__ import annotations

from typing import TYPE_CHECKING
from urllib.parse import quote

from msgspec.json import decode
from msgspec.structs import replace

from onward.engine.queries import handoff as queries
from onward.errors import Refusal
from onward.operations.call import encode
from onward.operations.handoff.handoffs import SCOPE, its_journal, its_source
from onward.operations.operation import Operation, Reply
from onward.rules.handoff import directory, journal, reports, revisions
from onward.rules.handoff.model import Journal, Revision
from onward.rules.ledger import Ledger
from onward.rules.scopes import Scope
from onward.wire import handoff_scopes as wire
from onward.wire.handoff import ArtifactRef, InScope

if TYPE_CHECKING:
    from onward.operations.call import Call


async def list_scopes(call: Call, request: wire.ListScopes) -> wire.Listing[wire.ScopeView]:
    page = await queries.scopes(call.service.store, call.caller, request)
    views = await call.read(lambda ledger: [directory.scope_view(ledger, scope) for scope in page.items], page.items)
    return wire.Listing(views, page.next_cursor)


async def create_source(call: Call, request: wire.CreateSource) -> Reply:
    reply = await call.write(journal.create_source)
    location = f"/v1/scopes/{quote(request.scope_id)}/sources/content/{decode(reply.body)['source_id']}"
    return replace(reply, headers=(("location", location),))


async def _listed(call: Call, request: wire.ListInScope) -> Journal:
    if not 1 <= request.limit <= 100:
        raise Refusal("PAGE_SIZE_OUT_OF_RANGE", "`limit` must be from 1 to 100.", field="limit", reason="Out of range")
    return await call.read(lambda ledger: journal.journal_of(ledger, request.scope_id))


async def list_sources(call: Call, request: wire.ListInScope) -> wire.Listing[wire.SourceRecord]:
    await _listed(call, request)
    page = await queries.entries(call.service.store, request)
    return wire.Listing(list(map(journal.source_record, page.items)), page.next_cursor)


async def list_handoff_artifacts(call: Call, request: wire.ListFamily) -> wire.Listing[wire.RevisionItem]:
    found = await _listed(call, request)
    if request.cursor:
        raise Refusal("BAD_REQUEST", "This list has one page, and issues no cursor. List again without one.")
    if request.family != "handoff" or request.tag or not found.head:
        return wire.Listing([], None)
    head = await call.read(lambda ledger: ledger.require(Revision, found.scope_id, found.head))
    return wire.Listing([revisions.revision_item(head)], None)


def get_revision(ledger: Ledger, request: wire.GetHead | wire.GetRevision | wire.ListRevisions) -> wire.RevisionRecord:
    found = journal.journal_of(ledger, request.scope_id)
    number = request.revision if isinstance(request, wire.GetRevision) else found.head or 1
    artifact = ArtifactRef(request.family, request.artifact_id, number)
    return revisions.revision_record(revisions.revision_at(ledger, found, artifact))


async def get_artifact(call: Call, request: wire.GetHead) -> Reply:
    head = await call.read(lambda ledger: get_revision(ledger, request))
    tag = f'"revision:{head.revision}"'
    if {tag, "*"} & {each.strip().removeprefix("W/") for each in (request.if_none_match or "").split(",")}:
        return Reply(b"", headers=(("etag", tag),), status=304)
    return Reply(encode(head), headers=(("etag", tag),))


async def list_revisions(call: Call, request: wire.ListRevisions) -> wire.Listing[wire.RevisionItem]:
    found = await _listed(call, request)
    if not journal.has_revision(found, ArtifactRef(request.family, request.artifact_id, 1)):
        raise revisions.no_revision(found)
    page = await queries.revisions(call.service.store, request)
    return wire.Listing(list(map(revisions.revision_item, page.items)), page.next_cursor)


async def get_report(call: Call, request: wire.GetReport) -> Reply:
    store, selection = call.service.store, request.selection
    named = [selection.root_scope_id] if isinstance(selection, wire.Subtree) else getattr(selection, "scope_ids", [])

    def require_named(ledger: Ledger) -> None:
        ledger.want((Scope, (scope_id,)) for scope_id in named)
        for scope_id in named:
            journal.scope_at(ledger, scope_id)

    await call.read(require_named)
    reports.require_small(*await queries.report_size(store, call.caller, request))
    heads = await queries.heads(store, call.caller, request)
    report = await call.read(lambda ledger: reports.report(ledger, request, heads), (scope for scope, _ in heads))
    selection_digest, report_digest = report["selection_digest"], report["report_digest"]
    if request.format == "markdown":
        reply, suffix = Reply(reports.markdown(report).encode(), content_type="text/markdown; charset=utf-8"), "md"
    else:
        wrapped = wire.ReportReply("json", report, None, selection_digest, report_digest)
        reply, suffix = Reply(encode(report if request.download else wrapped)), "json"
    reports.require_small(len(reply.body), len(heads))
    headers = {
        "cache-control": "no-store",
        "x-powercontext-selection-digest": selection_digest,
        "x-powercontext-report-digest": report_digest,
    } | ({"content-disposition": f'attachment; filename="handoff-report.{suffix}"'} if request.download else {})
    return replace(reply, headers=tuple(headers.items()))


S = "/v1/scopes/{scope_id}"
ARTIFACT = f"{S}/artifacts/{{family}}/{{artifact_id}}"
KEY = {"integration": "codex", "kind": "workspace", "external_id": "billing"}

# fmt: off
OPERATIONS = [
    Operation(
        "create_scope", "POST /v1/scopes", "Create a scope. The same key and values give the same scope again.",
        "write", wire.CreateScope, wire.ScopeView, directory.create_scope, status=201,
        errors="SCOPE_IDEMPOTENCY_CONFLICT",
        example={"title": "Billing", "summary": "The billing team's work", "idempotency_key": "billing"},
    ),
    Operation(
        "list_scopes", "GET /v1/scopes", "List scopes by id: all of them, or with any parameter a page.",
        "read", wire.ListScopes, wire.Listing[wire.ScopeView], handler=list_scopes,
    ),
    Operation("get_scope", f"GET {S}", "Read a scope.", "read", InScope, wire.ScopeView, directory.get_scope),
    Operation(
        "get_default_scope", "GET /v1/scopes/default", "Read the scope that this key uses when it names none.",
        "read", wire.NoInput, wire.ScopeView, directory.get_default_scope,
    ),
    Operation(
        "set_default_scope", "PUT /v1/scopes/default", "Choose the default scope.",
        "operator", InScope, wire.ScopeView, directory.set_default_scope, example=SCOPE,
    ),
    Operation(
        "set_scope_binding", "PUT /v1/scope-bindings", "Bind an integration's key to a scope.",
        "write", wire.ScopeBinding, wire.ScopeBinding, directory.set_binding, example=SCOPE | {"key": KEY},
    ),
    Operation(
        "clear_scope_binding", "POST /v1/scope-bindings/clear", "Remove a binding.",
        "write", wire.OnBinding, wire.Cleared, directory.clear_binding, example={"key": KEY},
    ),
    Operation(
        "resolve_scope_binding", "POST /v1/scope-bindings/resolve",
        "Find a scope: the one named, else the first that is bound, else the default.",
        "read", wire.ResolveBinding, wire.ScopeView, directory.resolve_binding, example={"binding_keys": [KEY]},
    ),
    Operation(
        "create_source", f"POST {S}/sources", "Keep any JSON as a source, under an id that the server picks.",
        "write", wire.CreateSource, wire.SourceRecord, handler=create_source, needs=its_journal, status=201,
        example={"content": {"passed": 41}},
    ),
    Operation(
        "list_sources", f"GET {S}/sources", "List a scope's journal, oldest first.",
        "read", wire.ListInScope, wire.Listing[wire.SourceRecord], handler=list_sources,
        errors="PAGE_SIZE_OUT_OF_RANGE",
    ),
    Operation(
        "get_source", f"GET {S}/sources/{{source_type}}/{{source_id}}", "Read a source. Its type is `content`.",
        "read", wire.GetSource, wire.SourceRecord, journal.get_source, needs=its_source, errors="SOURCE_NOT_FOUND",
    ),
    Operation(
        "list_handoff_artifacts", f"GET {S}/artifacts/{{family}}", "List the family `handoff`: its newest revision.",
        "read", wire.ListFamily, wire.Listing[wire.RevisionItem], handler=list_handoff_artifacts,
        errors="PAGE_SIZE_OUT_OF_RANGE",
    ),
    Operation(
        "get_artifact", f"GET {ARTIFACT}", "Read the newest revision. The family and the id are both `handoff`.",
        "read", wire.GetHead, wire.RevisionRecord, handler=get_artifact, header_fields=("if_none_match",),
        errors="ARTIFACT_NOT_FOUND",
    ),
    Operation(
        "list_artifact_revisions", f"GET {ARTIFACT}/revisions", "List the handoff's revisions, newest first.",
        "read", wire.ListRevisions, wire.Listing[wire.RevisionItem], handler=list_revisions,
        errors="ARTIFACT_NOT_FOUND PAGE_SIZE_OUT_OF_RANGE",
    ),
    Operation(
        "get_artifact_revision", f"GET {ARTIFACT}/revisions/{{revision}}", "Read one revision of the handoff.",
        "read", wire.GetRevision, wire.RevisionRecord, get_revision, errors="ARTIFACT_NOT_FOUND",
    ),
    Operation(
        "get_handoff_report", "POST /v1/handoff-reports/get", "Report on the newest handoff of many scopes.",
        "read", wire.GetReport, wire.ReportReply, handler=get_report, errors="HANDOFF_REPORT_TOO_LARGE",
        example={"selection": {"mode": "all"}},
    ),
]
# fmt: on
