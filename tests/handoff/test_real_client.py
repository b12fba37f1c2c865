"""PowerContext's own client, unchanged. It rejects any reply with a wrong status, field or value."""

import json

import pytest
from powercontext import http as pc
from powercontext.client import PowerContextClient, ServerResponseError

from onward.operations.table import OPERATIONS
from onward.wire.protocols import HANDOFF
from tests.support.handoffs import CONFIRMED, boundary, cite, claim, contract, outcome, revision, source

KEY = {"integration": "codex", "kind": "workspace", "external_id": "/src/billing"}
LOG = "logs/test run é"


def plain(reply):
    return reply.model_dump(mode="json", by_alias=True)


async def scopes_and_discovery(ada, admin):
    assert (await ada.get_liveness()).status == "ok"
    assert plain(await ada.get_readiness())["status"] == "ready"
    assert (await ada.get_capabilities()).handoff_generation
    assert (await ada.get_server_info()).server_id == (await admin.get_server_info()).server_id
    assert (await ada.get_access_principal()).principal.id == "ada"

    default = await ada.get_default_scope()
    wanted = pc.CreateScopeRequest(
        title="Billing",
        summary="Port it",
        idempotency_key="billing",
        parent_scope_id=default.scope_id,
        context_references=[default.scope_id],
        external_references=[{"kind": "repository", "value": "acme/billing"}],
    )
    scope = await ada.create_scope(wanted)
    assert default.title == "Default"
    assert scope == await ada.create_scope(wanted) == await ada.get_scope(scope.scope_id)
    assert len((await ada.list_scopes()).items) == 2
    assert (await ada.list_scopes("acme/", query_field=pc.ScopeQueryField("external_reference_value"))).items == [scope]

    bound = pc.ResolveScopeBindingRequest(binding_keys=[KEY])
    await ada.set_scope_binding(pc.SetScopeBindingRequest(key=KEY, scope_id=scope.scope_id))
    assert await ada.resolve_scope_binding(bound) == scope
    assert (await ada.clear_scope_binding(pc.ClearScopeBindingRequest(key=KEY))).cleared
    assert await ada.resolve_scope_binding(bound) == default
    assert await admin.set_default_scope(pc.SetDefaultScopeRequest(scope_id=scope.scope_id)) == scope
    assert await ada.get_default_scope() == scope
    return scope.scope_id


async def a_whole_handoff(ada, bob, scope_id):
    def request(kind, **fields):
        return kind.model_validate({"scope_id": scope_id} | fields)

    captured = await ada.capture_content_source(request(pc.CaptureContentSourceRequest, source_id=LOG, content="ok"))
    terms = contract(facts=[claim("Tests pass", LOG)])
    agreed = await ada.create_work_contract(request(pc.CreateWorkContractRequest, source_id="c", contract=terms))
    current = boundary(state=[claim("Invoices are ported", LOG)], omissions=["No load test"])
    work = await ada.handoff_current_work(request(pc.HandoffCurrentWorkRequest, source_id="b", handoff=current))
    assert (captured.position, agreed.position, work.boundary.position) == (1, 2, 3)
    committed = await ada.commit_handoff(request(pc.CommitHandoffRequest, handoff=work.handoff))
    assert plain(committed)["source_refs"] == [source("b"), source(LOG)]

    latest = await bob.continue_handoff(request(pc.ContinueHandoffRequest, selection="latest"))
    assert (latest.content, latest.selected_revision) == (committed.content, committed.reference)
    hint = await bob.prepare_handoff_hint(request(pc.PrepareHandoffHintRequest, selection="latest"))
    assert "Port refunds" in hint.content
    terms = {"status": "accepted", "selection": "exact", "revision": revision(1), "receiver_checks": CONFIRMED}
    accepted = await bob.acknowledge_handoff(
        request(pc.AcknowledgeHandoffRequest, source_id="r", receiver="bob", **terms)
    )
    assert accepted.receipt_identity.receiver_identity_matches
    with pytest.raises(ServerResponseError) as late:
        await ada.acknowledge_handoff(request(pc.AcknowledgeHandoffRequest, source_id="r2", receiver="ada", **terms))
    assert (late.value.status_code, late.value.code) == (409, "handoff_already_accepted")
    assert len(late.value.request_id) == 16
    ended = outcome("r", produced_artifacts=[revision(1)])
    assert (
        await bob.record_task_outcome(request(pc.RecordTaskOutcomeRequest, source_id="o", outcome=ended))
    ).position == 5

    draft = await bob.prepare_handoff(request(pc.PrepareHandoffRequest, objective="Go on", evidence=[cite("o")]))
    activated = await bob.activate_handoff(
        request(pc.ActivateHandoffRequest, objective="Go on", boundary_source=source("o"))
    )
    assert activated.draft.state == draft.state
    prepared = await bob.finalize_handoff(request(pc.FinalizeHandoffRequest, draft=draft))
    back = await bob.commit_handoff(request(pc.CommitHandoffRequest, handoff=prepared))
    assert (back.reference.revision, plain(back)["content"]["generation"]["edit_status"]) == (2, "unchanged")


async def reading_back(client, scope_id):
    created = await client.create_source(scope_id, pc.CreateSourceRequest(content={"passed": [41, None]}))
    assert await client.get_source(scope_id, "content", created.source_id) == created
    assert (await client.get_source(scope_id, "content", LOG)).content == "ok"
    first = await client.list_sources(scope_id, pc.ListSourcesRequest(limit=4))
    rest = await client.list_sources(scope_id, pc.ListSourcesRequest(cursor=first.next_cursor))
    assert [each.position for each in first.items + rest.items] == [1, 2, 3, 4, 5, 6]
    assert first.items[3].receipt_identity.principal.id == json.loads(first.items[3].content)["receiver"] == "bob"

    place = (scope_id, "handoff", "handoff")
    head = await client.get_artifact(*place)
    assert head == await client.get_artifact_revision(*place, 2)
    assert await client.get_artifact(*place, if_none_match='"revision:2"') is None
    assert await client.get_artifact(*place, if_none_match='"revision:1"') == head
    assert [
        each.revision for each in (await client.list_artifacts(scope_id, "handoff", pc.ListArtifactsRequest())).items
    ] == [2]
    revisions = await client.list_artifact_revisions(*place, pc.ListArtifactRevisionsRequest())
    assert [each.revision for each in revisions.items] == [2, 1]

    def asking(**fields):
        return pc.GetHandoffReportRequest.model_validate({"selection": {"mode": "all"}} | fields)

    report = await client.get_handoff_report(asking(format="json"))
    assert report.report["summary"]["continuable_count"] == report.report["summary"]["no_handoff_count"] == 1
    assert f"{scope_id}/handoff/handoff@2" in await client.get_handoff_report(asking(format="markdown"))
    downloaded = json.loads(await client.download_handoff_report(asking(format="json")))
    assert downloaded["selection_digest"] == report.selection_digest


def test_the_real_client_drives_every_operation(start_server, model):
    server = start_server(model_url=model.url)
    keys = [server.agent(name, is_admin=name == "admin").key for name in ("ada", "bob", "admin")]

    async def drive():
        ada, bob, admin = (PowerContextClient(server.url, token=key, timeout=60) for key in keys)
        async with ada, bob, admin:
            scope_id = await scopes_and_discovery(ada, admin)
            await a_whole_handoff(ada, bob, scope_id)
            await reading_back(bob, scope_id)

    server.run(drive())
    served = server.client().get("/metrics").text
    for each in OPERATIONS.values():
        if each.protocol is HANDOFF:
            assert f'method="{each.method}",route="{each.path}",status="{each.status}"' in served, each.name
