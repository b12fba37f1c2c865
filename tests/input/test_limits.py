"""Each row of docs/limits.md, against a real server whose memory is capped: the limit is taken, and one more is not."""

import json
import re
from base64 import b64encode
from pathlib import Path

import msgspec
import psutil
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from onward.wire.link import PATH as LINK
from onward.wire.link import Answer, Request
from tests.support.agents import API, WORKFLOWS, ok, path_of, progress
from tests.support.handoffs import Desk, boundary, claim, fresh, new_scope
from tests.support.processes import ServerProcess
from tests.support.waiting import PATIENCE_SECONDS
from tests.support.work import Held

MIB = 1_048_576
HEADROOM_BYTES = 400 * MIB
PAGE = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
ROWS = {
    what: (int(number.replace(",", "")) * (MIB if unit else 1), past)
    for what, number, unit, past in re.findall(r"^\| (.+?) \| (\d+(?:,\d+)*)( MiB)?[^|]* \| (\d+) \|", PAGE, re.M)
}


class Sender:
    """Each method sends something of the given size, and returns the status."""

    def __init__(self, server):
        self.server, self.ada = server, server.agent("ada")
        self._greedy, self._made, self._strangers = server.agent("greedy"), 0, 0

    def create(self, **fields):
        return self.ada.post(WORKFLOWS, json={"title": "t", "objective": "o"} | fields).status_code

    def held(self):
        return Held(self.ada, fresh("work"), lease_seconds=3600, heartbeat_timeout_seconds=3600)

    def act(self, action, **body):
        work = self.held()
        return self.ada.act(work, action, lease_token=work.token, **body).status_code

    def raw(self, path, start, end, size):
        return self.ada.post(
            path, content=start.encode() + b" " * (size - len(start) - len(end)) + end.encode()
        ).status_code

    def result(self, result, padding=b""):
        work = self.held()
        body = b'{"name":"n","lease_token":"%s","result":%s%s}' % (work.token.encode(), result, padding)
        return self.ada.post(path_of(work, "steps"), content=body).status_code

    def records(self, changes):
        return self.ada.post(f"{API}/collections/write", json={"collection": "c", "changes": changes}).status_code

    def desk(self):
        return Desk(self.ada, new_scope(self.ada))

    def source(self, content):
        return self.ada.post(
            f"/v1/scopes/{new_scope(self.ada)}/sources", content=b'{"content":%s}' % content
        ).status_code

    def link(self, key):
        address = self.server.url.replace("http", "ws") + LINK
        return connect(address, additional_headers={"X-API-Key": key}, proxy=None, max_size=None)

    def many(self, operation, bodies, key=None):
        """The highest status of many requests, sent a hundred to a frame."""
        statuses = []
        with self.link(key or self.ada.key) as link:
            for start in range(0, len(bodies), 100):
                some = bodies[start : start + 100]
                link.send(msgspec.msgpack.encode([Request(0, operation, json.dumps(each).encode()) for each in some]))
                while len(statuses) < start + len(some):
                    answers = msgspec.msgpack.decode(link.recv(PATIENCE_SECONDS), type=list[Answer])
                    statuses += [answer.status for answer in answers]
        return max(statuses)

    def as_holder(self, operation, bodies):
        work = self.held()
        return self.many(operation, [{"workflow_id": work["id"], "lease_token": work.token} | each for each in bodies])

    def notes(self, count):
        notes = [{"kind": "remark", "text": str(number)} for number in range(count)]
        return self.as_holder("add_notes", [{"notes": notes[start : start + 100]} for start in range(0, count, 100)])

    def requests(self, total):
        count, self._made = total - self._made, total
        return self.many("who_am_i", [{}] * count, self._greedy.key)

    def strangers(self, total):
        count, self._strangers = total - self._strangers, total
        status = max(self.ada.get(WORKFLOWS, headers={"Authorization": ""}).status_code for _ in range(count))
        return 200 if status == 401 else status  # within the limit, only the key is found wanting

    def scopes(self, depth):
        parent = None
        for _ in range(depth):
            parent = new_scope(self.ada, parent_scope_id=parent)
        body = {"title": "t", "summary": "s", "idempotency_key": fresh("scope"), "parent_scope_id": parent}
        return self.ada.post("/v1/scopes", json=body).status_code


def numbers(count):
    return [str(number) for number in range(count)]


def zeros(size):
    return b64encode(bytes(size)).decode()


def probes(count):
    return [{"kind": "command", "name": name} for name in numbers(count)]


CASES = {
    "Body": lambda s, n: s.raw(WORKFLOWS, '{"title":"t","objective":"o"', "}", n),
    "Body under `/v1`": lambda s, n: s.raw("/v1/scope-bindings/resolve", "{", "}", n),
    "Body that carries a result, a file or records": lambda s, n: s.raw(
        f"{API}/collections/write", '{"collection":"c","changes":[', "]}", n
    ),
    "The other fields of such a body": lambda s, n: s.raw(
        f"{API}/collections/write", '{"collection":"c","changes":[]', "}", n + 2
    ),
    "Nesting of a body, or of a result": lambda s, n: s.source(b"[" * (n - 1) + b"]" * (n - 1)),
    "Values in a body, apart from a result": lambda s, n: s.raw(
        "/v1/sources/content",
        f'{{"scope_id":"{new_scope(s.ada)}","source_id":"s","content":"c","metadata":{{"a":[{"0," * (n - 6)}0',
        "]}}",
        2 * MIB,
    ),
    "Integer in a body": lambda s, n: s.create(metadata={"n": 10 ** (n - 1)}),
    "`limit` of a list. Steps and records allow 1,000": lambda s, n: s.ada.get(f"{API}/events?limit={n}").status_code,
    "`wait_seconds`. The SDK asks again": lambda s, n: (
        s.ada.post(f"{API}/work/open", json={"name": fresh("work"), "wait_seconds": n}).status_code
    ),
    "Requests with one key, in a minute": Sender.requests,
    "Requests with no valid key from one address, in a minute": Sender.strangers,
    "Name or title": lambda s, n: s.create(title="x" * n),
    "Objective": lambda s, n: s.create(objective="x" * n),
    "Tags": lambda s, n: s.create(tags=numbers(n)),
    "Tag": lambda s, n: s.create(tags=["x" * n]),
    "Completed steps, or remaining steps, in a checkpoint": lambda s, n: s.create(
        initial_checkpoint=progress(completed_steps=numbers(n))
    ),
    "Decisions in a checkpoint": lambda s, n: s.create(initial_checkpoint=progress(decisions=[{"decision": "d"}] * n)),
    "Name of a step or effect": lambda s, n: s.act("steps", name="x" * n),
    # Decoded, this would take more than the server may have.
    "Result of a step or effect": lambda s, n: s.result((b"[" + b"{}," * (n // 3 - 2) + b"0").ljust(n - 1) + b"]"),
    "Effects with no result yet": lambda s, n: s.as_holder("begin_effect", [{"name": name} for name in numbers(n)]),
    "Note": lambda s, n: s.act("notes", notes=[{"kind": "remark", "text": "x" * n}]),
    "Notes in one request": lambda s, n: s.act("notes", notes=[{"kind": "plan"}] * n),
    "Notes on one piece of work": Sender.notes,
    "Attached file": lambda s, n: s.act("files", name="f", content=zeros(n)),
    "Name of a collection, or key of a record": lambda s, n: s.records([{"key": "x" * n, "value": ""}]),
    "Value of a record": lambda s, n: s.records([{"key": "k", "value": zeros(n)}]),
    "Changes in one write": lambda s, n: s.records([{"key": key, "value": None} for key in numbers(n)]),
    "Captured source": lambda s, n: s.desk().capture("s", "x" * n).status_code,
    "Statement under `/v1`": lambda s, n: (
        s.desk().send("current", source_id="s", handoff=boundary(state=[claim("x" * n)])).status_code
    ),
    "Statements of state under `/v1`": lambda s, n: (
        s.desk().send("current", source_id="s", handoff=boundary(state=[claim("x")] * n)).status_code
    ),
    "Lines of state, or omissions, when a workflow is handed off": lambda s, n: s.act("handoff", state=numbers(n)),
    "Probes in a fingerprint": lambda s, n: s.act("handoff", fingerprint=probes(n)),
    "Scopes above a scope": Sender.scopes,
}
# These need a slow disk or another host, or have no exact edge. Their tests stand beside their features.
ELSEWHERE = {
    "Writes that wait for a commit",
    "Artifact that is fetched to verify it",
    "Name of an upload to S3",
    "Report",
    "Answer of the drafting model",
}


@pytest.fixture(scope="module")
def sender(tmp_path_factory):
    if not hasattr(psutil, "RLIMIT_DATA"):
        pytest.skip("This system cannot cap another process's memory")
    folder = tmp_path_factory.mktemp("capped")
    settings = {"database": folder / "onward.db", "home": folder, "rate_limit_window_seconds": 3600}
    with ServerProcess(folder / "log", **settings) as server:
        sender = Sender(server.wait_until_ready())
        process = psutil.Process(server.process.pid)
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + HEADROOM_BYTES,) * 2)
        yield sender
        assert "Error" not in server.output


def test_every_row_of_the_table_is_tested():
    assert ROWS.keys() == CASES.keys() | ELSEWHERE


@pytest.mark.parametrize("what", CASES)
def test_a_limit_is_what_the_page_says(sender, what):
    limit, past = ROWS[what]
    assert CASES[what](sender, limit) < 300
    assert CASES[what](sender, limit + 1) == int(past)


def test_notes_are_limited_by_their_size_too(sender):
    plans = [{"notes": [{"kind": "plan", "steps": [f"{number:500}"] * 500}]} for number in range(134)]
    work = sender.held()
    statuses = [sender.ada.act(work, "notes", lease_token=work.token, **plan).status_code for plan in plans]
    assert statuses == [200] * 133 + [422]
    work.do("fail", reason="The successor must still be able to read them")


def test_a_report_past_the_limit_is_refused(sender):
    desks = [sender.desk() for _ in range(21)]
    for desk in desks:
        desk.commit(state=[claim("x" * 8192)] * 64)
    selection = {"mode": "exact", "scope_ids": [desk.scope_id for desk in desks]}
    assert sender.ada.post("/v1/handoff-reports/get", json={"selection": selection}).status_code == 413


def test_a_frame_past_the_limit_closes_only_its_link(sender):
    with sender.link(sender.ada.key) as link, pytest.raises(ConnectionClosed):
        link.send(bytes(4 * MIB + 1))
        link.recv(PATIENCE_SECONDS)
    assert sender.many("who_am_i", [{}]) == 200


def test_small_values_by_the_million_are_refused_before_they_are_built(sender):
    crowd = b"[" + b"{}," * 5_000_000 + b"0]"
    assert sender.source(crowd) == 413
    assert sender.result(b"0", b',"other":' + crowd) == 413
    assert sender.result(b"0", b"".join(b',"%d":0' % number for number in range(3_000_000))) == 413
    assert sender.ada.post(f"{API}/collections/write", content=b'{"changes":%s}' % crowd).status_code == 413
    assert sender.source(b"[" * 5_000_000) == 413
    assert sender.result(b"[" * 5_000_000) == 422
    assert sender.ada.post("/v1/scopes", json={f" - at `$[{'1' * 5000}]`": 0}).status_code == 422


@pytest.mark.parametrize("padding", [0, 2 * MIB])
def test_a_result_of_any_size_is_taken_only_if_a_successor_can_read_it(sender, padding):
    def status(value):
        return sender.result(b'["%s\\\\", "\\"[1e999", %s]' % (b"[" * padding, value))

    assert [status(each) for each in (b"1e308", b"1" * 1000, b"1e-999", b"[" * 127 + b"]" * 127)] == [201] * 4
    unreadable = (b"1E+999", b"1" * 400 + b".0", b"1" * 5000, b'"\xff"', b'"\\udc00"', b"[" * 128 + b"]" * 128)
    assert [status(each) for each in unreadable] == [422] * 6


def test_a_page_of_large_items_ends_early_and_loses_none(ada):
    large = {"text": "x" * (MIB - 2000)}
    works = [ada.fail(ada.start(metadata=large)) for _ in range(10)]
    work = ada.start()
    for version in range(10):
        ada.checkpoint(work, parent_version=version, variables=large)

    for path, count in (
        (path_of(work, "checkpoints"), 10),
        (WORKFLOWS, 11),
        (f"{API}/recoverable-workflows", len(works)),
    ):
        first, last = (page["items"] for page in ada.pages(path, limit=100))
        assert len(last) == 1
        assert len({json.dumps(item) for item in first + last}) == count
    ok(ada.get(f"{API}/stats"))
