"""What OpenAI-compatible endpoints are documented to answer, besides a plain completion."""

import json

import pytest

from tests.support.agents import ok, refused
from tests.support.handoffs import Desk, cite, new_scope
from tests.support.model import RawReply, ScriptedModel, draft

pytestmark = pytest.mark.only_on("sqlite")


@pytest.fixture
def model():
    with ScriptedModel() as endpoint:
        yield endpoint


@pytest.fixture
def prepare(start_server, model):
    ada = start_server(model_url=f"{model.url}/?api-version=1").agent("ada")
    desk = Desk(ada, new_scope(ada))
    ok(desk.capture("log", f"41 passed, with {ada.key}"))

    def answered_with(reply):
        model.script.append(reply)
        return desk.send("prepare", objective="Port billing", evidence=[cite("log")])

    return answered_with


def completion(finish_reason="stop", **message):
    return RawReply(json.dumps({"choices": [{"message": message, "finish_reason": finish_reason}]}).encode())


def test_an_answer_in_chunks_is_read_without_its_thinking(prepare, model):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "{Let me see}"}]}
    drafted = ok(prepare(completion(role=None, content=[thinking, {"type": "text", "text": json.dumps(draft())}])))

    assert drafted["state"][0]["text"] == "The tests pass"
    [request] = model.requests
    assert request["path"] == "/v1/chat/completions?api-version=1"
    assert "41 passed, with nrb_[REDACTED]" in request["messages"][1]["content"]


def test_each_failure_names_its_own_remedy_and_is_not_asked_again(prepare, model):
    failures = [
        (401, "ONWARD_MODEL_API_KEY"),
        (404, "ONWARD_MODEL_NAME"),
        (413, "ONWARD_MODEL_EVIDENCE_CHARACTERS"),
        (completion(content=None, refusal="I cannot help with that"), "declined"),
        (completion("length", content='{"state": ['), "ran out of tokens"),
        (RawReply(b'{"error": {"message": "Sent with status 200"}}'), "not a chat completion"),
        (RawReply(b'{"usage":' + b"[" * 100_000), "not a chat completion"),
        (RawReply(b" " * 5_000_000), "bytes"),
    ]
    for reply, remedy in failures:
        response = prepare(reply)
        refused(response, 503, "inference_unavailable")
        assert remedy in response.text
    assert len(model.requests) == len(failures)


def test_the_endpoints_wish_to_be_left_alone_reaches_the_caller(prepare):
    assert prepare(RawReply(b"{}", 429, {"Retry-After": "17"})).headers["Retry-After"] == "17"
    assert "Retry-After" not in prepare(RawReply(b"{}", 503, {"Retry-After": "Fri, 1 Jan 2027 00:00:00 GMT"})).headers
