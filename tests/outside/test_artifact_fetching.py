"""Artifact verification over HTTP, against hosts of our own on loopback."""

import gzip
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from tests.support.agents import ok, progress, refused
from tests.support.processes import free_port
from tests.support.waiting import PATIENCE_SECONDS, eventually

REPORT = b"grant,deadline\nNorth,March\n"
DIGEST = sha256(REPORT).hexdigest()

pytestmark = pytest.mark.settings(artifact_allow_private_networks=True)
guarded = pytest.mark.settings(artifact_allow_private_networks=False)
one_database = pytest.mark.only_on("sqlite")


class Host(ThreadingHTTPServer):
    """Answers every GET with `status`, `headers` and `body`, once `may_answer` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Answer)
        self.url = f"http://127.0.0.1:{self.server_port}/report.csv"
        self.status, self.headers, self.body = 200, {"Content-Type": "text/csv"}, [REPORT]
        self.requests = []
        self.may_answer = threading.Event()
        self.may_answer.set()


class Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        host = self.server
        host.requests.append(self.headers)
        host.may_answer.wait(PATIENCE_SECONDS)
        with suppress(OSError):
            self.send_response(host.status)
            for header in host.headers.items():
                self.send_header(*header)
            self.end_headers()
            for chunk in host.body:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass


@pytest.fixture
def host():
    with Host() as host, ExitStack() as stopping:
        threading.Thread(target=host.serve_forever, args=[0.01]).start()
        stopping.callback(host.shutdown)
        stopping.callback(host.may_answer.set)
        yield host


@pytest.fixture
def names(monkeypatch):
    """The only DNS in these tests: a name gives its list of answers in turn, and any other name is unknown."""
    known, resolve = {}, socket.getaddrinfo

    def look_up(name, port, family=0, type=0, proto=0, flags=0):
        name = name.decode() if isinstance(name, bytes) else name
        addresses = known[name].pop(0) if name in known else [name]
        return [
            found for each in addresses for found in resolve(each, port, family, type, proto, socket.AI_NUMERICHOST)
        ]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return known


@pytest.fixture
def work(ada):
    return ada.start(initial_checkpoint=progress(remaining_steps=[]))


def register(agent, work, uri, **fields):
    return agent.act(work, "artifacts", **{"name": "report", "uri": uri, "sha256": DIGEST, "verify": True} | fields)


def verify(agent, work, artifact):
    return agent.act(work, f"artifacts/{artifact['id']}/verify")


def failure(response):
    return refused(response, 422, "ARTIFACT_VERIFICATION_FAILED")["error"]


def artifacts(agent, work):
    return agent.read(work, "artifacts")["items"]


def test_a_matching_file_is_verified_and_measured(ada, work, host):
    artifact = ok(register(ada, work, host.url, sha256=DIGEST.upper(), size_bytes=1), 201)

    assert (artifact["verification_status"], artifact["verification_error"]) == ("verified", None)
    assert (artifact["size_bytes"], artifact["content_type"]) == (len(REPORT), "text/csv")
    assert artifact["verified_at"]
    assert ada.story(work)[-1] == "artifact_registered"
    assert len(host.requests) == 1
    assert "Authorization" not in host.requests[0]


def test_a_mismatch_is_stored_and_blocks_completion_until_it_verifies(ada, bob, work, host):
    host.body = [b"half a report"]
    error = failure(register(ada, work, host.url))

    [artifact] = artifacts(ada, work)
    assert (artifact["verification_status"], artifact["verification_error"]) == ("failed", error)
    assert ada.story(work)[-1] == "artifact_verification_failed"
    assert "artifact_registered" not in ada.story(work)
    refused(ada.act(work, "complete", final_checkpoint_version=1), 422, "COMPLETION_REQUIREMENTS_NOT_MET")

    host.body = [REPORT]
    mended = ok(verify(bob, work, artifact), 200)
    assert (mended["verification_status"], mended["verification_error"]) == ("verified", None)
    ok(ada.act(work, "complete", final_checkpoint_version=1))


def test_a_replacement_removes_a_failed_artifact_of_any_version_but_not_its_events(ada, work, host):
    failure(register(ada, work, host.url, sha256="0" * 64))
    ada.checkpoint(work, remaining_steps=[])
    replacement = ok(register(ada, work, host.url), 201)

    assert artifacts(ada, work) == [replacement]
    assert "artifact_verification_failed" in ada.story(work)
    assert ok(ada.act(work, "evaluate-context"))["blocking_issues"] == []
    ok(ada.act(work, "complete", final_checkpoint_version=2))


def test_checking_finished_work_reports_and_stores_nothing(ada, work, host):
    artifact = ok(register(ada, work, host.url))
    ok(ada.act(work, "complete", final_checkpoint_version=1))
    story = ada.story(work)

    host.body = [b"changed since"]
    failure(verify(ada, work, artifact))

    assert artifacts(ada, work) == [artifact]
    assert ada.story(work) == story


def test_nothing_is_fetched_for_a_refused_or_replayed_registration(ada, bob, work, host):
    first = register(ada, work, host.url, idempotency_key="once")
    assert ok(register(ada, work, host.url, idempotency_key="once")) == ok(first)
    refused(register(ada, work, host.url), 409, "ARTIFACT_ALREADY_EXISTS")
    refused(register(bob, work, host.url, name="other"), 403, "FORBIDDEN")
    ada.fail(work)
    refused(register(ada, work, host.url, name="other"), 409, "INVALID_STATE_TRANSITION")

    assert len(host.requests) == 1


def test_a_slow_host_delays_nobody_and_a_holder_replaced_meanwhile_stores_nothing(server, ada, bob, work, host):
    host.may_answer.clear()
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(register, server.client(ada.key), work, host.url)
        eventually(lambda: host.requests)
        ada.fail(work)
        bob.take_over(work)
        assert not slow.done()
        host.may_answer.set()

    refused(slow.result(), 403, "NOT_LEASE_HOLDER")
    assert artifacts(bob, work) == []


@one_database
@pytest.mark.settings(artifact_timeout_seconds=0.5)
def test_the_time_limit_covers_a_download_that_never_pauses_for_long(ada, work, host):
    host.body = (b"." for _ in range(3000) if not threading.Event().wait(0.02))
    assert "0.5 s" in failure(register(ada, work, host.url))


@one_database
@pytest.mark.settings(artifact_max_bytes=len(REPORT))
def test_the_size_limit_counts_the_bytes_received(ada, work, host):
    ok(register(ada, work, host.url))
    host.body = [REPORT, b"!"]
    assert "limit" in failure(register(ada, work, host.url, name="larger"))


@one_database
def test_a_compressed_answer_is_never_expanded(ada, work, host):
    packed = gzip.compress(bytes(5_000_000))
    host.headers, host.body = {"Content-Encoding": "gzip"}, [packed]
    assert ok(register(ada, work, host.url, sha256=sha256(packed).hexdigest()))["size_bytes"] == len(packed)


@one_database
def test_only_a_whole_answer_with_status_200_counts(ada, work, host):
    for answer in [
        (302, {"Location": host.url}),
        (302, {"Location": "http://[broken"}),
        (206, {}),
        (404, {}),
        (200, {"Content-Length": "999"}),
        (200, {"Broken\0": "header"}),
    ]:
        host.status, host.headers = answer
        host.requests.clear()
        failure(register(ada, work, host.url))
        assert len(host.requests) == 1
    failure(register(ada, work, f"http://127.0.0.1:{free_port()}/"))


@one_database
def test_an_overlong_content_type_is_dropped(ada, work, host):
    host.headers = {"Content-Type": "text/" + "x" * 124}
    assert ok(register(ada, work, host.url))["content_type"] is None


@one_database
def test_a_proxy_in_the_environment_is_ignored(ada, work, host, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    ok(register(ada, work, host.url))


@one_database
def test_the_fetch_goes_to_an_address_from_its_one_lookup_and_keeps_the_name(ada, work, host, names):
    names["files.test"] = [["::1", "127.0.0.1"]]  # Nothing listens on the first, and a second lookup would fail.
    ok(register(ada, work, f"http://files.test:{host.server_port}/"))
    assert host.requests[0]["Host"] == f"files.test:{host.server_port}"


@one_database
def test_the_certificate_must_be_for_the_name_in_the_url(ada, work, host, names, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("files.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    host.socket = tls.wrap_socket(host.socket, server_side=True)
    names.update({"files.test": [["127.0.0.1"]], "other.test": [["127.0.0.1"]]})

    assert "CERTIFICATE" in failure(register(ada, work, f"https://other.test:{host.server_port}/"))
    ok(register(ada, work, f"https://files.test:{host.server_port}/"))


@guarded
def test_by_default_this_machine_is_out_of_reach_however_it_is_spelt(ada, work, host, names):
    names["files.test"] = [["127.0.0.1"]] * 2
    for name in ["127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1", "[::1]", "[::ffff:127.0.0.1]", "files.test"]:
        for verified in (True, False):
            uri = f"http://public.test@{name}:{host.server_port}/"
            details = refused(register(ada, work, uri, verify=verified), 422, "UNSAFE_ARTIFACT_URL")
            assert details == {"url": uri, "host": name.strip("[]")}

    assert artifacts(ada, work) == host.requests == []


@guarded
@one_database
def test_a_name_that_does_not_resolve_registers_and_is_checked_again_at_each_fetch(ada, work, host, names):
    artifact = ok(register(ada, work, f"http://files.test:{host.server_port}/", verify=False), 201)

    names["files.test"] = [["127.0.0.1"]]
    refused(verify(ada, work, artifact), 422, "UNSAFE_ARTIFACT_URL")
    assert artifacts(ada, work) == [artifact]
    assert host.requests == []

    del names["files.test"]
    assert "resolve" in failure(verify(ada, work, artifact))


@one_database
def test_a_malformed_url_is_refused_even_where_private_networks_are_allowed(ada, work, names):
    for uri in [
        *("report.csv", "file:///report.csv", "ftp://127.0.0.1/", "http://", "http:///report", "http://[::1"),
        *(
            "http://127.0.0.1:0/",
            "http://127.0.0.1:65536/",
            "http://127.0.0.1:port/",
            "http://a b/",
            "http://a/\r\nX: y",
        ),
    ]:
        assert refused(register(ada, work, uri, verify=False), 422, "UNSAFE_ARTIFACT_URL") == {"url": uri}
    assert artifacts(ada, work) == []


@guarded
@one_database
@pytest.mark.settings(artifact_timeout_seconds=0.2)
def test_a_lookup_that_never_returns_holds_up_neither_registration_nor_the_time_limit(ada, work, monkeypatch):
    over, resolve = threading.Event(), socket.getaddrinfo

    def look_up(name, *arguments, **options):
        if name == b"files.test":
            over.wait()
        return resolve("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    try:
        assert "0.2 s" in failure(register(ada, work, "http://files.test/"))
    finally:
        over.set()
