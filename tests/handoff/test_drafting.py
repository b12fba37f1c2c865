"""Drafting by a model, against a scripted endpoint."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest
import rfc8785

from tests.support.agents import has, ok, refused
from tests.support.handoffs import Desk, cite, new_scope, source
from tests.support.model import draft
from tests.support.waiting import PATIENCE_SECONDS, eventually

one_database = pytest.mark.only_on("sqlite")


@pytest.fixture
def server(start_server, model):
    return start_server(model_url=model.url, model_name="small", model_api_key="model key")


@pytest.fixture(autouse=True)
def _evidence(sender):
    ok(sender.capture("log"))
    ok(sender.capture("later", "42 passed"))


def prepare(desk, **body):
    return desk.send("prepare", **{"objective": " Port billing ", "evidence": [cite("log")]} | body)


def activate(desk, source_id):
    return desk.send("activate", objective="Port billing", boundary_source=source(source_id))


def test_a_draft_is_sealed_and_an_edit_shows(start_server, model, sender):
    drafted = ok(prepare(sender))
    has(model.requests[0], path="/v1/chat/completions", model="small", key="Bearer model key")
    assert json.loads(model.requests[0]["messages"][1]["content"])["evidence"] == [
        {"number": 1, "content": "41 passed"}
    ]
    has(drafted, objective=" Port billing ", state=[{"text": "The tests pass", "citations": [cite("log")]}])

    elsewhere = Desk(start_server(model_url=model.url).client(sender.agent.key), sender.scope_id)
    prepared = ok(elsewhere.send("finalize", draft=drafted))
    as_stored = json.loads(json.dumps(drafted).replace('"name"', '"source_type"'))
    del as_stored["generation"]
    has(
        prepared["content"]["generation"],
        edit_status="unchanged",
        original_draft_digest=sha256(rfc8785.dumps(as_stored)).hexdigest(),
    )
    prepared["content"]["omissions"] = []
    assert ok(sender.send("commit", handoff=prepared))["content"]["generation"]["edit_status"] == "edited"


@one_database
def test_a_seal_that_is_altered_missing_or_foreign_is_refused(ada, sender):
    drafted = ok(prepare(sender))
    receipt, prepared = drafted["generation"]["receipt"], ok(sender.send("finalize", draft=drafted))
    for reply in (
        *(sender.send("finalize", draft=drafted | {"generation": {"receipt": each}}) for each in ("x" + receipt, "é")),
        sender.send("commit", handoff=prepared | {"generation": None}),
        Desk(ada, new_scope(ada)).send("finalize", draft=drafted),
    ):
        refused(reply, 422, "invalid_handoff_generation")


@one_database
def test_an_unusable_draft_is_retried_once_and_then_refused(model, sender):
    for answer, reason in (
        ("I cannot help with that", "shape"),
        (draft(state=[{"text": "Made up", "evidence": [2]}]), "citation"),
        (draft(omissions=["x" * 8000]), "budget"),
        (draft(next_action=None), "rollover_next_action"),
        (draft(state=[{"text": "The plan is as discussed above.", "evidence": [1]}]), "rollover_quality"),
    ):
        model.script = [answer, answer, answer, f"<think>{{hm}}</think>```json\n{json.dumps(draft())}\n```"]
        reply = prepare(sender, rollover_reasons=["delegation"])
        assert refused(reply, 503, "inference_unavailable") == {"reason": reason}
        ok(prepare(sender, rollover_reasons=["delegation"]))


@one_database
def test_an_endpoint_that_takes_no_schema_is_asked_without_one(model, sender):
    model.script = [400]
    ok(prepare(sender))
    assert ["response_format" in request for request in model.requests] == [True, False]


def test_a_boundary_is_drafted_from_once_and_a_failure_leaves_the_mark(model, sender):
    model.script = [500]
    refused(activate(sender, "later"), 503, "inference_unavailable")
    has(ok(activate(sender, "later")), status="generated", previous_position=0, current_position=2)
    for source_id in ("later", "log"):
        has(ok(activate(sender, source_id)), status="ignored", previous_position=2, current_position=2, draft=None)
    assert len(model.requests) == 2


def test_a_slow_model_holds_no_lock_and_is_overtaken(model, sender):
    release = threading.Event()
    model.script = [lambda: release.wait(PATIENCE_SECONDS) and draft()]
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(activate, sender, "log")
        eventually(lambda: model.requests and not model.script)
        assert ok(activate(sender, "later"))["status"] == "generated"
        release.set()
        assert ok(slow.result())["status"] == "ignored"


@one_database
def test_a_model_that_does_not_answer_times_out(start_server, model, sender):
    release = threading.Event()
    model.script = [lambda: release.wait(PATIENCE_SECONDS)]
    impatient = start_server(model_url=model.url, model_timeout_seconds=0.2).client(sender.agent.key)
    refused(prepare(Desk(impatient, sender.scope_id)), 503, "inference_timeout")
    release.set()


@one_database
def test_with_no_model_drafting_is_unavailable_and_says_so(start_server, sender):
    sealed, plain = ok(prepare(sender)), Desk(start_server().client(sender.agent.key), sender.scope_id)

    assert ok(plain.agent.get("/v1/capabilities"))["handoff_generation"] is False
    refused(prepare(plain, evidence=[cite("absent")]), 503, "handoff_generation_unavailable")
    refused(activate(plain, "absent"), 404, "handoff_evidence_not_found")
    refused(activate(plain, "log"), 503, "handoff_generation_unavailable")
    refused(plain.send("finalize", draft=sealed), 422, "invalid_handoff_generation")
    assert ok(plain.send("finalize", draft=sealed | {"generation": None}))["content"]["generation"] is None
