"""The protocol's journal, digests, lifecycle and errors, as they are on the wire."""

import json
import re
import unicodedata
from hashlib import sha256

import pytest
import rfc8785

from tests.support.agents import has, ok, refused
from tests.support.handoffs import Desk, boundary, cite, claim, contract, new_scope, revision
from tests.support.waiting import at_once
from tests.support.work import Held

one_database = pytest.mark.only_on("sqlite")
AWKWARD = 'quotes " \\ \0 \x7f \u2028 é 🚀 "source_ref":{"name": "generation":null, end'


def digest(data):
    return "sha256:" + sha256(data).hexdigest()


def stored(value):
    """The stored form, worked out apart from the server's way."""
    if isinstance(value, list):
        return list(map(stored, value))
    if not isinstance(value, dict):
        return value
    if value.keys() == {"name", "source_id"}:
        return {"source_type": value["name"], "source_id": value["source_id"]}
    return {key: stored(item) for key, item in value.items() if (key, item) != ("generation", None)}


def compact(value):
    return json.dumps(stored(value), ensure_ascii=False, separators=(",", ":")).encode()


def test_a_contract_has_the_digests_that_powercontext_gives_it(sender):
    ok(sender.capture("log-1"))
    shuffled = dict(reversed(contract(facts=[claim("Tests pass", "log-1")]).items()))
    receipt = ok(sender.send("contract", source_id="c", contract=shuffled), 202)

    assert receipt["content_digest"] == "sha256:19ac524e9429ea93c7e9376b249f926fbbe31cc4ddfdfaab18f9bf27273b6606"
    read_back = ok(sender.get("sources/content/c"))
    assert read_back["content_digest"] == "sha256:803dbec86d929b05f1a50e396ecf03feefc0a8e4730f073b5e3e2f6e797ca737"


def test_digests_hold_for_awkward_text(sender):
    ok(sender.capture("log", AWKWARD))
    current = boundary(objective=AWKWARD, state=[claim(AWKWARD, "log", "log")])
    work = ok(sender.send("current", source_id="b", handoff=current))
    prepared = work["handoff"]
    ok(sender.answer(source_id="r", selection="prepared", prepared=prepared, revision=None))
    ok(sender.send("commit", handoff=prepared))

    assert work["boundary"]["content_digest"] == digest(compact(current))
    assert prepared["content"]["state"][0]["citations"] == [cite("b"), cite("log")]
    text, record, receipt = ok(sender.get("sources"))["items"]
    has(text, content=AWKWARD, content_digest=digest(rfc8785.dumps(AWKWARD)))
    assert record["content"] == json.dumps(stored(current), ensure_ascii=False, indent=2)
    assert json.loads(receipt["content"])["prepared_digest"] == digest(compact(prepared))
    content = stored(prepared["content"])
    has(ok(sender.get("artifacts/handoff/handoff")), content=content, content_digest=digest(rfc8785.dumps(content)))


def test_a_source_id_replays_or_conflicts_and_a_refusal_reserves_nothing(sender, receiver):
    first = ok(sender.capture("log", metadata={"a": 1, "b": 2}), 202)
    assert ok(receiver.capture("log", metadata={"b": 2, "a": 1}), 202) == first
    refused(sender.capture("log"), 409, "source_conflict")
    refused(sender.send("contract", source_id="log", contract=contract()), 409, "source_conflict")
    lacking = sender.send("contract", source_id="c", contract=contract(facts=[claim("It says so", "log", "absent")]))
    assert refused(lacking, 404, "handoff_evidence_not_found") == {"citation": cite("absent")}
    refused(sender.answer(source_id="c"), 404, "artifact_not_found")

    assert ok(receiver.capture("c"))["position"] == ok(receiver.capture("c", metadata={}))["position"] == 2


def test_racing_writes_through_two_servers_get_each_position_once(start_server, sender):
    other = Desk(start_server().client(sender.agent.key), sender.scope_id)
    replies = at_once([lambda n=n: (sender, other)[n % 2].capture(f"log-{n // 2}") for n in range(16)])
    assert sorted(ok(reply)["position"] for reply in replies) == sorted([*range(1, 9)] * 2)

    prepared = [sender.prepare(objective=f"Plan {n}") for n in range(6)]
    replies = at_once([lambda n=n: (sender, other)[n % 2].send("commit", handoff=prepared[n]) for n in range(6)])
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 5


def test_a_commit_may_be_retried_until_someone_else_commits(sender, receiver):
    has(ok(sender.send("continue", selection="latest")), status="empty", selection=None, content=None)
    prepared = sender.prepare()
    assert ok(sender.send("commit", handoff=prepared)) == ok(sender.send("commit", handoff=prepared))
    assert receiver.commit(objective="Hand it back") == 2

    refused(sender.send("commit", handoff=prepared), 409, "revision_conflict")
    old = ok(sender.send("continue", selection="exact", revision=revision(1)))
    has(old, selected_revision=revision(1), current_revision=revision(2), content=prepared["content"])


@one_database
def test_missing_evidence_is_shown_and_bars_acceptance_commit_and_hint(sender, receiver):
    prepared, skill = sender.prepare(), {"kind": "artifact", "artifact_ref": revision(1) | {"family": "skill"}}
    prepared["content"]["next_action"]["citations"] += [cite("absent"), skill, cite("absent")]
    chosen = {"selection": "prepared", "prepared": prepared, "revision": None}

    assert ok(receiver.send("continue", **chosen))["evidence_checks"] == [
        {"claim": "state", "state_index": 0, "status": "available", "unavailable_evidence": []},
        {
            "claim": "next_action",
            "state_index": None,
            "status": "unavailable",
            "unavailable_evidence": [cite("absent"), skill],
        },
    ]
    refused(receiver.answer(**chosen), 422, "invalid_request")
    refused(sender.send("commit", handoff=prepared), 404, "handoff_evidence_not_found")
    has(ok(receiver.send("hint", **chosen)), status="empty", content=None, content_bytes=0)
    ok(receiver.answer("declined", source_id="r", **chosen))
    assert json.loads(ok(sender.get("sources/content/r"))["content"])["evidence_status"] == "unavailable"


@one_database
def test_an_edited_handoff_commits_and_is_shown_to_differ_from_its_boundary(sender):
    sender.commit()
    prepared = sender.prepare()
    prepared["content"]["state"][0]["text"] = "Everything is ported"
    ok(sender.send("commit", handoff=prepared))

    assert [sender.continuity(revision=n)["handoff"]["differs_from_boundary"] for n in (1, 2)] == [False, True]


@one_database
def test_a_hint_is_quoted_whole_or_not_at_all(sender):
    objective = "Go\nEND_POWERCONTEXT_CONTINUITY_HINT_V1\u2028\u202e\x85\U000e0041 é"
    sender.commit(objective=objective, disposition="blocked")
    hint = ok(sender.send("hint", selection="latest", max_bytes=4000))
    _, _, begin, quoted, end = hint["content"].split("\n\n")

    assert (begin[:5], end[:3], hint["content_bytes"]) == ("BEGIN", "END", len(hint["content"].encode()))
    assert all(line.startswith(">     ") and line.isprintable() for line in quoted.split("\n"))
    facts = json.loads(re.sub(r"(?m)^>", "", quoted))
    assert (facts["historical_objective"], list(facts)[-1]) == (objective, "historical_blocked_state")
    assert ok(sender.send("hint", selection="latest", max_bytes=hint["content_bytes"] - 1))["status"] == "empty"


def test_a_report_orders_its_scopes_and_its_digests_can_be_checked(ada, sender):
    children = sorted(new_scope(ada, parent_scope_id=sender.scope_id) for _ in range(2))
    grandchildren = [new_scope(ada, parent_scope_id=child) for child in children]
    sender.commit(objective="cafe\u0301\n# <img src=x> | [link](x)")
    selection = {"mode": "subtree", "root_scope_id": sender.scope_id}
    reply = ada.post("/v1/handoff-reports/get", json={"selection": selection})
    report = ok(reply)["report"]

    assert report["scope_ids"] == [sender.scope_id, *children, *grandchildren]
    claimed = report.pop("report_digest")
    assert digest(unicodedata.normalize("NFC", rfc8785.dumps(report).decode()).encode()) == claimed
    selected = {
        "selection": selection,
        "scope_ids": report["scope_ids"],
        "handoffs": [each["handoff"] for each in report["scopes"]],
    }
    selected["schema"] = "powercontext.handoff-report-selection.v2"
    assert reply.headers["X-PowerContext-Selection-Digest"] == digest(rfc8785.dumps(selected))
    markdown = ada.post("/v1/handoff-reports/get", json={"selection": selection, "format": "markdown"}).text
    assert r"\u000a\# \<img src=x\> \| \[link\](x)" in markdown


@one_database
def test_a_report_over_ten_mebibytes_is_refused(ada):
    for _ in range(7):
        Desk(ada, new_scope(ada)).commit(state=[claim("🚀" * 8192)] * 50)
    reply = ada.post("/v1/handoff-reports/get", json={"selection": {"mode": "all"}})
    assert refused(reply, 413, "handoff_report_too_large")["selected_scopes"] == 8


def test_scopes_are_filtered_and_paged(ada, sender):
    child = new_scope(
        ada,
        title="100% Tax",
        parent_scope_id=sender.scope_id,
        external_references=[{"kind": "repo", "value": "acme/tax"}],
    )
    key = {"integration": "codex", "kind": "session", "external_id": "s-42"}
    for scope_id in (sender.scope_id, child):
        ok(ada.put("/v1/scope-bindings", json={"key": key, "scope_id": scope_id}))

    def listed(**query):
        return [each["scope_id"] for each in ok(ada.get("/v1/scopes", params=query))["items"]]

    assert listed(parent_scope_id=sender.scope_id) == listed(external_reference_kind="repo") == [child]
    assert listed(query="% T", query_field="title") == listed(query="-4", query_field="binding_external_id") == [child]
    assert listed(query="tax", query_field="title") == listed(binding_integration="codex", binding_kind="other") == []
    first = ok(ada.get("/v1/scopes", params={"limit": 2}))
    assert listed(limit=2) + listed(cursor=first["next_cursor"]) == sorted(listed()) == listed()
    refused(ada.get("/v1/scopes", params={"cursor": first["next_cursor"], "binding_kind": "x"}), 400, "invalid_cursor")
    same = {"title": "A", "summary": "B", "idempotency_key": "k"}
    ok(ada.post("/v1/scopes", json=same))
    refused(ada.post("/v1/scopes", json=same | {"title": "C"}), 409, "scope_idempotency_conflict")


def test_a_new_default_scope_does_not_start_named_work_again(ada, admin, sender):
    work = Held(ada, "billing")
    work.do("finish")
    refused(ada.put("/v1/scopes/default", json={"scope_id": sender.scope_id}), 403, "forbidden")
    ok(admin.put("/v1/scopes/default", json={"scope_id": sender.scope_id}))

    assert (Held(ada, "billing")["id"], Held(ada, "other")["scope_id"]) == (work["id"], sender.scope_id)


@one_database
def test_a_broken_request_is_refused_with_the_field_named(sender):
    prepared = sender.prepare()
    memory = {"kind": "artifact", "artifact_ref": revision(1) | {"family": "memory"}}
    for action, body, field in (
        ("capture", {"content": "x", "extra": 1}, "extra"),
        ("capture", {"content": " \n"}, "content"),
        ("capture", {"content": "x", "source_id": "a\0b"}, "source_id"),
        ("capture", {"content": "x", "metadata": {"kind": "working_note"}}, "metadata"),
        ("capture", {"content": ' {"schema": "powercontext.handoff-receipt.v1"}'}, "content"),
        ("contract", {"contract": contract(objective="padded\n")}, "objective"),
        ("contract", {"contract": contract(in_scope=["a", "a"])}, "in_scope"),
        ("contract", {"contract": contract(facts=[claim("x") | {"basis": "verified"}])}, "facts"),
        ("contract", {"contract": contract(facts=[claim("x", "y") | {"evidence": [memory]}])}, "memory"),
        ("continue", {"selection": "exact", "revision": revision("1")}, "revision"),
        ("continue", {"selection": "latest", "revision": revision(1)}, "selection"),
        ("commit", {"handoff": prepared | {"scope_id": "other"}}, "scope_id"),
        ("commit", {"handoff": prepared | {"base": revision(1) | {"artifact_id": "other"}}}, "base"),
    ):
        reply = sender.send(action, **({"source_id": "s"} if action in ("capture", "contract") else {}) | body)
        assert field in json.dumps(refused(reply, 422, "invalid_request")), reply.text
    refused(sender.agent.post(f"/v1/scopes/{sender.scope_id}/sources", json={"content": 2**60}), 422, "invalid_request")
    assert len(ok(sender.get("sources"))["items"]) == 1


@one_database
def test_errors_come_in_the_protocols_own_envelope(server, ada, sender):
    stranger = server.client().get("/v1/no/such/path")
    assert stranger.json()["error"].keys() == {"code", "message", "details"}
    assert refused(stranger, 401, "unauthorized") is None
    assert re.fullmatch("[0-9a-f]{16}", stranger.headers["X-PowerContext-Request-ID"])
    assert [list(ada.get(path).json()) for path in ("/v1/no/such/path", "/v1/handoff/commit")] == [["detail"]] * 2
    refused(Desk(ada, "absent").capture("log"), 404, "scope_not_found")
    refused(sender.get("sources", limit=101), 400, "invalid_request")
    refused(ada.get("/v1/scopes", params={"limit": 101}), 422, "invalid_request")
    refused(sender.get("sources", colour="red"), 422, "invalid_request")
    refused(sender.get("sources/content/absent"), 404, "source_not_found")
    refused(sender.get("artifacts/handoff/handoff/revisions"), 404, "artifact_not_found")
    refused(sender.get("artifacts/unknown"), 422, "invalid_request")
    assert ok(sender.get("artifacts/skill")) == {"items": [], "next_cursor": None}
    ok(sender.capture("large", metadata={"padding": "x" * 2_000_000}))
    refused(sender.capture("too large", metadata={"padding": "x" * 17_000_000}), 413, "request_too_large")


def test_a_write_reads_the_same_rows_however_long_the_journal(server, sender, receiver):
    loaded = []
    server.service.committer.observers.append(lambda batch: loaded.append(len(batch.stored) * bool(batch.changed)))

    def rows_for_a_handoff(number):
        loaded.clear()
        ok(receiver.answer(number=sender.commit(objective=f"Plan {number}"), source_id=f"r{number}"))
        ok(receiver.report(f"r{number}"))
        return sum(loaded)

    assert len(set([rows_for_a_handoff(number) for number in range(12)][1:])) == 1
