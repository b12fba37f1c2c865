"""What holds for every request, whatever it asks for."""

import re
import uuid

import pytest

from tests.support.agents import API, WORKFLOWS, has, invalid, ok, path_of, progress, refused

pytestmark = pytest.mark.only_on("sqlite")
NOBODY = {"id": str(uuid.uuid4())}
MEBIBYTE = 1024 * 1024


def with_metadata(value):
    return b'{"title": "t", "objective": "o", "metadata": {"v": %s}}' % value


def test_a_request_is_checked_for_size_route_key_right_and_schema_in_that_order(server, ada, admin):
    stranger, reopen = server.client(), path_of(NOBODY, "reopen")
    refused(stranger.post("/nowhere", content=b" " * (MEBIBYTE + 1)), 413, "REQUEST_TOO_LARGE")
    has(refused(stranger.post(f"{API}/nowhere", content=b"{"), 404, "NOT_FOUND"), path=f"{API}/nowhere")
    assert refused(stranger.delete(reopen), 405, "HTTP_405") == {}
    refused(stranger.post("/health"), 405, "HTTP_405")
    refused(stranger.post(reopen, content=b"{"), 401, "UNAUTHENTICATED")
    assert refused(ada.post(reopen, content=b"{"), 403, "ADMIN_REQUIRED") == {}
    broken = refused(admin.post(reopen, content=b"{"), 422, "SCHEMA_VALIDATION_FAILED")
    has(broken["violations"][0], type="json_invalid")
    refused(admin.post(reopen), 404, "WORKFLOW_NOT_FOUND")


@pytest.mark.only_on("sqlite", "postgresql")
def test_every_path_of_an_unknown_workflow_is_not_found(admin):
    body = progress(
        parent_version=0, reason="r", final_checkpoint_version=1, name="n", storage_key="k", lease_token="t"
    )
    reads = ["", "checkpoints", "checkpoints/1", "checkpoints/1/diff", "claims/active", "recovery-package"]
    writes = ["heartbeats", "fail", "complete", "cancel", "reopen", "checkpoints", "evaluate-context", "resume"]
    writes += ["claims", "claims/renew", "claims/release", "artifacts", "artifacts/upload-url"]
    requests = [("GET", part) for part in [*reads, "events", "artifacts"]]
    requests += [("POST", part) for part in [*writes, f"artifacts/{uuid.uuid4()}/verify"]]

    for method, part in requests:
        response = admin.request(method, path_of(NOBODY, part), json=body if method == "POST" else None)
        has(refused(response, 404, "WORKFLOW_NOT_FOUND"), workflow_id=NOBODY["id"])
        assert invalid(admin.request(method, path_of({"id": "nonsense"}, part), json=body)) == ["path", "workflow_id"]


def test_a_body_needs_no_content_type_and_cannot_redirect_the_request(ada):
    work, other = ada.start(), ada.start()
    ok(ada.post(path_of(work, "heartbeats")))
    ok(ada.post(path_of(work, "cancel"), content=b'{"workflow_id": "%s"}' % other["id"].encode()))
    assert (ada.status(work), ada.status(other)) == ("cancelled", "active")


@pytest.mark.only_on("sqlite", "postgresql")
def test_awkward_json_is_a_schema_error(ada):
    values = [b'"\xff"', rb'"\u0000"', rb'{"\u0000": 1}', rb'"\\\u0000"', rb'"\ud800"', rb'{"\udc00": 1}']
    values += [b"NaN", b"Infinity", b"-Infinity", b"1e999", b"9" * 1001, b"-" + b"9" * 5000]
    values += [b"[" * depth + b"]" * depth for depth in (127, 100_000)]
    for body in [*map(with_metadata, values), b"[]", b"null", b'"text"', b"{} {}", "{}".encode("utf-16")]:
        assert invalid(ada.post(WORKFLOWS, content=body))[0] == "body", body[:80]
    assert ada.items(WORKFLOWS) == []

    for value in (b"[" * 126 + b"]" * 126, b'"%s"' % (b"[9" * 2000), b'"%s"' % (b"9" * 2000), rb'"\ud83d\ude42"'):
        work = ok(ada.post(WORKFLOWS, content=with_metadata(value)), 201)
        has(ada.read(work), metadata=work["metadata"])


def test_the_body_limit_counts_the_bytes_received(ada):
    exact = with_metadata(b"1").ljust(MEBIBYTE)
    ok(ada.post(WORKFLOWS, content=exact), 201)
    declared = refused(ada.post(WORKFLOWS, content=exact * 8), 413, "REQUEST_TOO_LARGE")
    has(declared, max_request_bytes=MEBIBYTE, content_length=8 * MEBIBYTE)
    streamed = refused(ada.post(WORKFLOWS, content=iter([exact] * 8)), 413, "REQUEST_TOO_LARGE")
    assert streamed["content_length"] > MEBIBYTE


def test_every_response_has_a_request_id_and_hardening_headers(server, ada):
    responses = [ada.get(path) for path in (WORKFLOWS, "/health", "/metrics", "/nowhere", path_of(NOBODY))]
    responses += [server.client().get(WORKFLOWS), ada.put(WORKFLOWS), ada.post(WORKFLOWS, content=b" " * 2 * MEBIBYTE)]
    for response in responses:
        headers = response.headers
        assert re.fullmatch("[0-9a-f]{32}", headers["X-Request-Id"])
        has(headers, **{"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"})
        has(headers, **{"Referrer-Policy": "no-referrer", "Cross-Origin-Opener-Policy": "same-origin"})
        assert all(
            f"{sensor}=()" in headers["Permissions-Policy"] for sensor in ("geolocation", "microphone", "camera")
        )
        assert "Strict-Transport-Security" not in headers
        if response.is_error:
            has(response.json(), request_id=headers["X-Request-Id"])
            has(response.json()["error"], retryable=False, retry_after_seconds=None)
            assert response.json()["error"]["message"]
            assert "Retry-After" not in headers


@pytest.mark.settings(environment="production")
def test_production_asks_browsers_for_https(server):
    health = server.client().get("/health")
    has(ok(health), environment="production")
    assert health.headers["Strict-Transport-Security"] == "max-age=31536000; includeSubDomains"


def test_a_usable_request_id_is_echoed_into_events_and_any_other_is_replaced(ada):
    work = ada.start()
    for sent, is_usable in [('trace "7"', True), ("x" * 64, True), ("x" * 65, False), ("", False), (b"\xe9", False)]:
        response = ada.post(path_of(work, "heartbeats"), headers={"X-Request-Id": sent})
        request_id = response.headers["X-Request-Id"]
        assert request_id == sent if is_usable else re.fullmatch("[0-9a-f]{32}", request_id)
        has(ada.events(work)[-1], request_id=request_id)


def test_browsers_may_call_from_configured_origins_only(start_server):
    def preflight(caller, origin):
        asked = "Authorization, Content-Type, Idempotency-Key, X-Agent-Id, X-API-Key"
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": asked}
        return caller.options(WORKFLOWS, headers=headers)

    friend = "https://app.example"
    caller = start_server(cors_origins=(friend,)).client()
    assert "Access-Control-Allow-Origin" not in preflight(start_server().client(), friend).headers
    assert "Access-Control-Allow-Origin" not in preflight(caller, "https://other.example").headers

    allowed = preflight(caller, friend)
    assert allowed.is_success
    has(allowed.headers, **{"Access-Control-Allow-Origin": friend, "Access-Control-Max-Age": "600"})
    assert set(allowed.headers["Access-Control-Allow-Methods"].split(", ")) == {"GET", "POST", "OPTIONS"}
    assert "Access-Control-Allow-Credentials" not in allowed.headers
    assert allowed.headers["X-Request-Id"]
    for refusal in ({}, {"content": b" " * 2 * MEBIBYTE}):
        exposed = caller.post(WORKFLOWS, headers={"Origin": friend}, **refusal).headers["Access-Control-Expose-Headers"]
        assert set(exposed.split(", ")) >= {"X-Request-Id", "Idempotent-Replay", "X-RateLimit-Remaining"}


def test_open_endpoints_need_no_key(server):
    stranger = server.client()
    server.sweep()
    for prefix in ("", API):
        health, ready = ok(stranger.get(f"{prefix}/health")), ok(stranger.get(f"{prefix}/ready"))
        has(health, status="ok")
        has(ready, status="ready", database="ok", migrations_applied=True)
        assert all(health[name] for name in ("service", "version", "environment", "time"))
        assert all(ready[name] for name in ("reaper_last_success", "time"))

    index = ok(stranger.get("/"))
    has(index, service=health["service"], version=health["version"], health=f"{server.url}/health")
    has(index, skill_md=f"{server.url}/skill.md", openapi=f"{server.url}/openapi.json", docs=f"{server.url}/docs")
    has(index, recoverable_workflows=f"{server.url}{API}/recoverable-workflows")
    assert index["description"]
    assert index["uptime_seconds"] >= 0


def test_a_bug_is_answered_with_a_request_id_that_finds_it_in_the_log(ada, monkeypatch, caplog):
    monkeypatch.setattr("onward.engine.queries.recovery.counters", lambda *_: 1 / 0)
    response = ada.get(f"{API}/stats")

    assert refused(response, 500, "INTERNAL_ERROR") == {}
    has(response.json(), request_id=response.headers["X-Request-Id"])
    assert response.headers["X-Request-Id"] in caplog.text
    assert "ZeroDivisionError" in caplog.text
    assert "ZeroDivisionError" not in response.text
