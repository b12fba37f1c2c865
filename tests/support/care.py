"""The commands that care for the data, and a small history to care for."""

import json
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from click.testing import CliRunner

from onward.cli import main
from tests.support.agents import API, WORKFLOWS, ok, path_of, progress
from tests.support.handoffs import Desk, claim, contract, new_scope
from tests.support.sql import sql_session
from tests.support.work import Held

BINDING = {"integration": "codex", "kind": "workspace", "external_id": "billing"}


def care(command, database, *arguments):
    """Run a command in this process, which is much quicker than starting one."""
    line = [command, "--database", str(database), *map(str, arguments)]
    with ThreadPoolExecutor(1) as thread:  # this one may have a running loop, as under Playwright
        return thread.submit(CliRunner().invoke, main, line, catch_exceptions=False).result()


def done(command, database, *arguments):
    """The JSON of a command that succeeds."""
    result = care(command, database, *arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def assert_sound(database):
    assert done("verify", database)["problems"] == []


def attach(work, name, content):
    return work.do("files", name=name, content=b64encode(content).decode())


def write_history(ada, bob):
    """Work in every state, with every kind of record."""
    awkward = {"ratio": 1e22, "whole": 1.0, "huge": 2**70, "words": "naïve 🚀 \u2028 \\ '"}
    billing = Held(ada, "billing", tags=["money", "monthly"]).steps("list customers", "add up")
    billing.do("notes", notes=[{"kind": "decision", "text": "Round down", "reason": "It favours the customer"}])
    billing.do("checkpoints", **progress(parent_version=0, variables=awkward))
    billing.do("effects/begin", name="charge ada")
    billing.do("effects/finish", name="charge ada", result={"receipt": 1})
    attach(billing, "invoice.bin", bytes(range(256)))
    billing.do("effects/begin", name="charge bob")

    report = Held(ada, "report", tags=["monthly"]).steps("draft")
    report.do("steps", name="gather", result="a large result " * 400)
    attach(report, "report.txt", b"All is well")
    report.do("checkpoints", **progress(parent_version=0, remaining_steps=[]))
    report.do("finish")

    paused = Held(ada, "reminder").steps("send the first")
    paused.do("pause", seconds=7 * 86_400)

    claimed = ada.abandon(title="Claimed")
    claimed["token"] = bob.claim(claimed)
    active = ok(ada.post(WORKFLOWS, json={"title": "Active", "objective": "Go on"}, headers={"Idempotency-Key": "k"}))
    return SimpleNamespace(
        billing=billing,
        report=report,
        paused=paused,
        claimed=claimed,
        active=active,
        waiting=ada.abandon(title="Waiting", tags=["grants"], priority="high"),
        submitted=ok(ada.post(f"{API}/work/submit", json={"name": "fresh"})),
        dead=ada.abandon(title="Dead", max_recoveries=0),
        cancelled=ok(ada.act(ada.start(title="Cancelled"), "cancel")),
    )


def contents(database):
    """Every row of every table, as the database's own catalogue lists them. SQLite's steps are read from their view."""
    tables = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT GLOB '*_steps'"
    if "://" in database:
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'onward'"
    with sql_session(database) as execute:
        return {table: sorted(execute(f"SELECT * FROM {table}"), key=repr) for (table,) in execute(tables)}


def write_handoffs(ada, bob):
    """Both kinds of handoff, and a collection."""
    offered = Held(ada, "port billing").steps("port invoices")
    attach(offered, "plan.md", b"# Plan")
    offered.do("handoff", to="bob", next_action="Port refunds")

    scope_id = new_scope(ada, external_references=[{"kind": "repository", "value": "billing"}])
    sender, receiver = Desk(ada, scope_id), Desk(bob, scope_id)
    ok(ada.put("/v1/scope-bindings", json={"scope_id": scope_id, "key": BINDING}))
    ok(sender.capture("test-run", metadata={"suite": "billing"}))
    ok(sender.send("contract", source_id="terms", contract=contract()))
    sender.commit(state=[claim("Invoices are ported", "test-run")])
    ok(receiver.answer(source_id="accepted"))
    ok(receiver.report("accepted"))

    changes = [{"key": "turns/1", "value": b64encode(b"\x00Hello\xff").decode()}]
    ok(ada.post(f"{API}/collections/write", json={"collection": "chats/ada", "changes": changes}))
    return SimpleNamespace(offered=offered, scope_id=scope_id)


def read_everything(admin):
    """All that the API tells of what is stored, by request. Compare two of these taken on a stopped clock."""
    answers = {}

    def read(path, body=None):
        response = admin.post(path, json=body) if body else admin.get(path)
        assert response.status_code < 500, response.text
        is_json = "json" in response.headers["Content-Type"]
        answer = response.json() if is_json else response.content.hex()
        answers[f"{path} {body or ''}".strip()] = answer if response.is_success else response.status_code
        return answer

    def read_all(path, **query):
        answers[f"{path} {query or ''}".strip()] = items = admin.items(path, limit=100, **query)
        return items

    for path in ("stats", "activity", "admin/api-keys", "handoffs", "recoverable-workflows"):
        read(f"{API}/{path}")
    read_all(f"{API}/events")
    read_all(WORKFLOWS, tag="monthly")
    for work in read_all(WORKFLOWS):
        for part in ("recovery-package", "claims/active", "timeline", "handoff", "continuity"):
            read(path_of(work, part))
        for part in ("events", "checkpoints", "steps"):
            read_all(path_of(work, part))
        for artifact in read_all(path_of(work, "artifacts")):
            read(path_of(work, f"files/{artifact['sha256']}"))
        if work["name"]:
            read(f"{API}/work?name={work['name']}")
    for scope in read("/v1/scopes")["items"]:
        read(f"{API}/scopes/{scope['scope_id']}/continuity")
        for part in ("sources", "artifacts/handoff/handoff", "artifacts/handoff/handoff/revisions"):
            read(f"/v1/scopes/{scope['scope_id']}/{part}")
    read("/v1/scope-bindings/resolve", {"binding_keys": [BINDING]})
    for name in read(f"{API}/collections")["items"]:
        read(f"{API}/collections/read", {"collection": name})
    return answers
