"""Bytes that no client would write: damaged frames on the link, and damaged bodies, paths and headers over HTTP."""

import json
from contextlib import suppress
from http.client import HTTPConnection
from random import Random

import msgspec
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from onward.operations.table import OPERATIONS
from onward.wire.link import PATH as LINK
from onward.wire.link import Request
from tests.support.agents import API, ok
from tests.support.handoffs import new_scope
from tests.support.waiting import PATIENCE_SECONDS

pytestmark = pytest.mark.only_on("postgresql")  # the stricter of the two
SPLINTERS = [b"\xff", b"\xed\xa0\x80", b"\xc0\x80", b"%00", b"%ff", b"%", b'"', b"\\", b"\\u0000", b"[", b"9" * 30]


def damaged(random, data):
    place = random.randrange(len(data) + 1)
    return data[:place] + random.choice(SPLINTERS) + data[place + random.choice((0, 0, 1, 5)) :]


def test_a_damaged_frame_is_answered_or_closes_its_link_with_a_reason(server, ada, caplog):
    random = Random(0)
    frame = msgspec.msgpack.encode([Request(1, "submit_work", b'{"name":"job"}', "once")])
    nested = b"\x91\x95" + frame[2:] + b"\x91" * 100_000 + b"\x00"
    for each in ["text", b"", nested, b"\xdd\xff\xff\xff\xff", *(damaged(random, frame) for _ in range(60))]:
        with connect(
            server.url.replace("http", "ws") + LINK, additional_headers={"X-API-Key": ada.key}, proxy=None
        ) as link:
            link.send(each)
            with suppress(ConnectionClosedError):
                assert msgspec.msgpack.decode(link.recv(PATIENCE_SECONDS))[0][1] < 500
            assert link.close_code in (None, 1007), each[:80]
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_a_damaged_request_never_crashes_the_server(server, admin):
    random, real = Random(0), {"workflow_id": admin.start()["id"], "scope_id": new_scope(admin)}
    connection = HTTPConnection(server.url.removeprefix("http://"), timeout=PATIENCE_SECONDS)
    for operation in list(OPERATIONS.values()) * 3:
        path = operation.path.format_map({name: real.get(name, "1") for name in operation.path_fields})
        query = "&".join(f"{name}=1" for name in operation.input.__struct_fields__ if name != "wait_seconds")
        target = damaged(random, f"{path[1:]}?{query}".encode()) if random.random() < 0.5 else path[1:].encode()
        names = ("Idempotency-Key", "X-Request-Id", "If-None-Match", "Origin", "Content-Type", "Cookie")
        headers = {name: damaged(random, b"value") for name in names} | {"X-API-Key": admin.key}
        body = damaged(random, json.dumps(operation.example).encode())
        connection.request(operation.method, "/" + target.decode("ascii", "ignore"), body, headers)
        response = connection.getresponse()
        assert response.status != 500, (operation.name, target, body, response.read())
        response.read()
    connection.close()
    ok(admin.get(f"{API}/stats"))
