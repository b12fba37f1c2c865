"""Walks the whole operations table with a key limited to a scope, and with one limited to reading.

An operation that takes a `workflow_id` or a `scope_id` is covered by itself. Any other must be listed here.
"""

import json
import re
from hashlib import sha256
from types import SimpleNamespace

import msgspec
import pytest

from onward.operations.table import OPERATIONS
from onward.store.tables import TABLES
from tests.support.agents import API, ok, progress, refused
from tests.support.handoffs import Desk, boundary, cite, claim, new_scope, revision
from tests.support.work import Held

pytestmark = pytest.mark.settings(sweep_interval_seconds=3600)

NO_WORKFLOW, NO_SCOPE = "00000000-0000-4000-a000-000000000000", "scp_" + "0" * 26
BINDING = {"integration": "codex", "kind": "workspace", "external_id": "secret"}
# These name nothing, so they look at everything. Each is sent with every one of its variations.
SWEEPING = {
    "list_workflows": [{}, {"search": "secret"}, {"tag": "billing"}, {"agent_id": "owner"}, {"needs_attention": True}],
    "list_recoverable": [{}, {"tag": "billing"}],
    "list_events": [{}],
    "get_stats": [{}],
    "get_activity": [{"period_minutes": 30}],
    "find_work": [{"name": name} for name in ("secret", *"0123456789abcdef")],
    "take_work": [{}, {"tags": ["billing"]}],
    "read_records": [{"collection": "secret"}],
    "list_collections": [{}],
    "get_inbox": [{}],
    "list_handoffs": [{}],
    "list_scopes": [{}, {"binding_kind": "workspace"}, {"query": "secret", "query_field": "title"}],
    "get_default_scope": [{}],
    "resolve_scope_binding": [{"binding_keys": [BINDING]}, {"binding_keys": [BINDING], "allow_default": False}],
    "clear_scope_binding": [{"key": BINDING}],
    "get_handoff_report": [{"selection": {"mode": "all"}}],
    **{name: [{}] for name in ("who_am_i", "get_access_principal", "get_capabilities", "get_server_info")},
}
# With no scope named, these make something new in the key's own.
CREATING = {
    "create_workflow": {"title": "secret"},
    "open_work": {"name": "secret"},
    "submit_work": {"name": "secret waiting"},
    "write_records": {"collection": "secret"},
    "open_run": {"name": "secret"},
}
OTHER_WAYS_TO_NAME_A_SCOPE = [
    ("create_scope", lambda scope_id: {"parent_scope_id": scope_id}),
    ("list_scopes", lambda scope_id: {"parent_scope_id": scope_id}),
    ("resolve_scope_binding", lambda scope_id: {"explicit_scope_id": scope_id}),
    ("get_handoff_report", lambda scope_id: {"selection": {"mode": "exact", "scope_ids": [scope_id]}}),
    ("get_handoff_report", lambda scope_id: {"selection": {"mode": "subtree", "root_scope_id": scope_id}}),
]
FILLERS = {
    "version": 1,
    "revision": 1,
    "sha256": sha256(b"").hexdigest(),
    "artifact_id": "handoff",
    "family": "handoff",
    "source_id": "test-log",
}


def fields_of(operation):
    return {field.name: field.required for field in msgspec.structs.fields(operation.input)}


def send(agent, name, /, **given):
    """The operation's example, filled out with `given`."""
    operation, fields = OPERATIONS[name], fields_of(OPERATIONS[name])
    fillers = FILLERS | ({"artifact_id": NO_WORKFLOW} if "workflow_id" in fields else {})
    example = json.loads(json.dumps(operation.example).replace("scp_<from create_scope>", given.get("scope_id", "")))
    body = {field: value for field, value in fillers.items() if fields.get(field)} | example
    reply = agent.post(f"{API}/link/{name}", json=body | {field: given[field] for field in given if field in fields})
    assert reply.status_code != 500, (name, reply.text)
    assert "SCHEMA_VALIDATION_FAILED" not in reply.text, (name, reply.text)
    return reply


def seen(reply, *ids):
    """An answer without the ids that were sent, and without what changes by itself."""
    text = re.sub(
        r'"(request_id|report_digest)":"[^"]*"|\d{4}-\d\d-\d\dT[\d:.]+Z|"\w*seconds\w*":[^,}]*', "", reply.text
    )
    return reply.status_code, re.sub("|".join(ids), "", text) if ids else text


def furnish(owner, scope_id):
    """One of everything."""
    desk, here = Desk(owner, scope_id), {"scope_id": scope_id, "tags": ["billing"]}
    ok(desk.capture("test-log", "secret"))
    desk.commit(objective="secret")
    ok(owner.put("/v1/scope-bindings", json={"key": BINDING, "scope_id": scope_id}))
    ok(send(owner, "write_records", scope_id=scope_id, collection="secret"))
    ok(owner.post(f"{API}/work/submit", json={"name": "secret waiting"} | here))
    held = Held(owner, "secret", **here).steps("list customers")
    held.do("checkpoints", parent_version=0, **progress())
    held.do("files", name="secret", content="")
    held.do("effects/begin", name="charge ada")
    offers = {to: Held(owner, f"secret for {to}", **here) for to in ("limited", None)}
    children = [work.do("handoff", to=to)["scope_id"] for to, work in offers.items()]
    others = [owner.abandon(title="secret", max_recoveries=most, **here) for most in (0, 3)]
    return SimpleNamespace(scopes=[scope_id, *children], workflows=[held, *offers.values(), *others], token=held.token)


def contents(server):
    tables = [table.name for table in TABLES.values() if table.name not in ("liveness", "facts")]
    return {
        name: {repr(tuple(row)) for row in server.run(server.service.store.fetch(f"SELECT * FROM {name}"))}
        for name in tables
    }


@pytest.fixture
def owner(server):
    return server.agent("owner", is_admin=True)


@pytest.fixture
def default(owner):
    return ok(owner.get("/v1/scopes/default"))["scope_id"]


@pytest.fixture
def inside(owner, default):
    return new_scope(owner, parent_scope_id=default, context_references=[default])


@pytest.fixture
def limited(server, inside):
    """An admin, so that only its scope holds it back."""
    return server.agent("limited", is_admin=True, scope_ids=[inside])


def test_every_operation_is_covered():
    for name, operation in OPERATIONS.items():
        fields = fields_of(operation)
        must_name_its_target = fields.get("workflow_id") or fields.get("scope_id")
        is_listed = name in (*SWEEPING, *CREATING, "create_scope")
        assert must_name_its_target or is_listed or operation.permission in ("open", "operator"), name


def test_what_is_outside_looks_just_like_what_does_not_exist(server, owner, default, limited):
    outside = furnish(owner, default)
    before, token = contents(server), {"lease_token": outside.token}
    attempts = [
        (name, lambda target, field=field: {field: target} | (token if field == "workflow_id" else {}), field)
        for name, operation in OPERATIONS.items()
        for field in {"workflow_id", "scope_id"} & fields_of(operation).keys()
    ]
    attempts += [(name, naming, "scope_id") for name, naming in OTHER_WAYS_TO_NAME_A_SCOPE]
    attempts += [("find_work", lambda target: {"name": target}, "workflow_id")]

    for name, naming, field in attempts:
        absent, targets = (NO_SCOPE, outside.scopes[:2])
        if field == "workflow_id":
            absent, targets = NO_WORKFLOW, [work["id"] for work in outside.workflows]
        expected = send(limited, name, **naming(absent))
        assert expected.status_code in (403, 404) or name in (
            "list_workflows",
            "list_scopes",
            "list_handoffs",
            "take_work",
        ), name
        for target in targets:
            assert seen(send(limited, name, **naming(target)), target) == seen(expected, absent), name
    for name, operation in OPERATIONS.items():
        if operation.permission == "operator":
            refused(send(limited, name), 403, "FORBIDDEN")
    assert contents(server) == before


def test_nothing_that_happens_outside_changes_any_answer(owner, default, inside, limited):
    def answers():
        return {
            (name, str(each)): seen(limited.post(f"{API}/link/{name}", json=each))
            for name, variations in SWEEPING.items()
            for each in variations
        }

    Held(owner, "shared", scope_id=inside).do("handoff")
    before = answers()
    outside = [furnish(owner, scope_id) for scope_id in (default, new_scope(owner, title="secret"))]

    assert answers() == before
    assert not any(status == 422 or default in text for status, text in before.values())
    for name, given in CREATING.items():
        made = ok(send(limited, name, **given))
        assert made.get("workflow", made).get("scope_id", inside) == inside
    by_id = ok(send(limited, "open_work", name=outside[0].workflows[3]["id"]))
    assert by_id["workflow"]["scope_id"] == inside


def test_a_limited_key_can_neither_cite_nor_build_outside(owner, default, inside, limited):
    furnish(owner, default)
    new_scope(owner, idempotency_key="taken")
    desk, scope = Desk(limited, inside), {"title": "Mine", "summary": "Mine", "idempotency_key": "taken"}

    for evidence in (cite("test-log"), {"kind": "artifact", "artifact_ref": revision(1)}):
        citing = boundary(state=[claim("It says so", "test-log") | {"evidence": [evidence]}])
        refused(desk.send("current", source_id="b", handoff=citing), 404, "handoff_evidence_not_found")
    refused(limited.post("/v1/scopes", json=scope), 403, "forbidden")
    scope["parent_scope_id"] = inside
    refused(limited.post("/v1/scopes", json=scope | {"context_references": [default]}), 403, "forbidden")
    refused(limited.put("/v1/scope-bindings", json={"key": BINDING, "scope_id": inside}), 403, "forbidden")
    ok(limited.post("/v1/scopes", json=scope), 201)


def test_a_limited_key_reaches_its_scopes_and_their_descendants(owner, inside, limited):
    below = furnish(owner, new_scope(owner, parent_scope_id=inside))
    for name, operation in OPERATIONS.items():
        fields = fields_of(operation)
        if (fields.get("workflow_id") or fields.get("scope_id")) and operation.permission == "read":
            target = {"workflow_id": below.workflows[0]["id"], "scope_id": below.scopes[0]}
            assert seen(send(limited, name, **target)) == seen(send(owner, name, **target)), name
    ok(
        send(
            limited,
            "take_handoff",
            workflow_id=below.workflows[1]["id"],
            attested=["live_state", "capability", "authorization"],
        )
    )


def test_a_read_only_key_changes_nothing(server, owner, default):
    reader, there = server.agent("limited", is_admin=True, read_only=True), furnish(owner, default)
    before = contents(server)

    for name, operation in OPERATIONS.items():
        reply = send(reader, name, workflow_id=there.workflows[0]["id"], scope_id=default, lease_token=there.token)
        only_looks = operation.permission in ("open", "read") or operation.method == "GET"
        assert (reply.status_code != 403) == only_looks, name
    assert contents(server) == before
