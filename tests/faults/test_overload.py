"""Too much load, and clients that stall. Memory stays bounded, the excess is refused, and a holder keeps its lease."""

import asyncio
import itertools
import resource
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import pytest
import uvloop
import websockets

import onward
from onward.wire.link import PATH
from tests.faults.fleet import LEASE_SECONDS, LONG, ON_BOTH_IF_LONG, SETTINGS
from tests.support.agents import API, has, ok
from tests.support.care import assert_sound
from tests.support.processes import environment
from tests.support.sql import run_sql
from tests.support.waiting import PATIENCE_SECONDS, eventually
from tests.support.work import Held

MIB = 1_048_576
# The long form keeps the default limits.
ROOM, LIMITS = (128 * MIB, {}) if LONG else (8 * MIB, {"max_waiting_bytes": 8 * MIB, "max_waiting_writes": 256})
LARGE, CROWD = (30 * MIB, 100) if LONG else (4 * MIB, 80)

pytestmark = [pytest.mark.timeout(600 if LONG else 120), ON_BOTH_IF_LONG]


@pytest.fixture
def besieged(spawn_server, database, figures):
    """A server and a key. A holder keeps its lease throughout, and the server's memory is checked at the end."""
    with onward.connect(database) as client:
        key = client.call("create_api_key", agent_id="ada")["api_key"]
    server = spawn_server(rate_limit_requests=0, **SETTINGS | LIMITS)

    def peak():
        status = Path(f"/proc/{server.process.pid}/status")
        if not status.exists():
            pytest.skip("Peak memory is read from /proc")
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024

    with onward.connect(server.url, api_key=key) as client, client.work("kept", lease_seconds=LEASE_SECONDS) as work:
        before = peak()
        yield server.client(key, "ada")
        work.step("still held", lambda: True)
    figures.update({"MiB at rest": before // MIB, "MiB at the peak": peak() // MIB})
    assert peak() - before < 6 * ROOM + 100 * MIB
    assert "Traceback" not in server.output, server.output
    assert_sound(database)


def link_of(agent):
    url, headers = f"ws{str(agent.base_url)[4:]}{PATH}", {"Authorization": f"Bearer {agent.key}"}
    return websockets.connect(url, additional_headers=headers, proxy=None, ping_interval=None, max_size=None)


def head(agent, line, length=0):
    return (
        f"{line} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {agent.key}\r\nContent-Length: {length}\r\n\r\n".encode()
    )


def address(agent):
    return "127.0.0.1", urlsplit(str(agent.base_url)).port


def is_retryable_refusal(status, body):
    return status == 503 and msgspec.json.decode(body)["error"]["retryable"]


async def offer(agent, names, seconds, rate=None):
    """Submit work over 16 links: at `rate` whatever the answers or, with none, as fast as they come."""
    waits = {200: [], 503: []}

    async def one_link():
        async with link_of(agent) as link:
            sent_at, answered = {}, asyncio.Event()

            async def read():
                async for frame in link:
                    for number, status, body in msgspec.msgpack.decode(frame):
                        assert status == 200 or waits[503] or is_retryable_refusal(status, body), body
                        waits[status].append(time.monotonic() - sent_at.pop(number))
                    if not sent_at:
                        answered.set()

            async with asyncio.TaskGroup() as tasks:
                reading, sent = tasks.create_task(read()), 0
                while (elapsed := time.monotonic() - began) < seconds:
                    numbers = list(
                        itertools.islice(names, min(int(elapsed * rate / 16) - sent + 1, 10_000) if rate else 16)
                    )
                    sent_at |= dict.fromkeys(numbers, time.monotonic())
                    sent += len(numbers)
                    answered.clear()
                    await link.send(msgspec.msgpack.encode([[n, "submit_work", b'{"name":"%d"}' % n] for n in numbers]))
                    await (asyncio.sleep(0.05) if rate else answered.wait())
                while sent_at:
                    await asyncio.sleep(0.05)
                reading.cancel()

    began = time.monotonic()
    await asyncio.gather(*(one_link() for _ in range(16)))
    return waits[200], waits[503], time.monotonic() - began


def test_ten_times_the_sustainable_load_is_shed(besieged, database, figures):
    names, seconds = itertools.count(), 15 if LONG else 1.5
    served, _, took = uvloop.run(offer(besieged, names, seconds / 3))
    sustainable = len(served) / took
    accepted, refused, took = uvloop.run(offer(besieged, names, seconds, 10 * sustainable))

    assert accepted
    assert refused
    assert run_sql(database, "SELECT count(*) FROM workflows") == [(1 + len(served) + len(accepted),)]
    figures["writes a second, sustained"] = round(sustainable)
    figures["offered a second"] = round((len(accepted) + len(refused)) / seconds)
    figures["accepted a second"] = round(len(accepted) / took)
    figures["median ms to a refusal"] = round(1000 * statistics.median(refused))


async def status_of(reader):
    top = await reader.readuntil(b"\r\n\r\n")
    status, body = int(top.split()[1]), await reader.readexactly(int(top.partition(b"content-length:")[2].split()[0]))
    assert status < 300 or is_retryable_refusal(status, body), body
    return status


def test_a_crowd_of_http_clients_is_served_or_refused(besieged, figures):
    count, work = 6000 if LONG else 200, Held(besieged, "busy")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    async def crowd():
        connections = [await asyncio.open_connection(*address(besieged)) for _ in range(count)]
        for number, (_, writer) in enumerate(connections):
            body = b'{"name":"%d"}' % number
            write = head(besieged, f"POST {API}/work/submit", len(body)) + body
            writer.write(write if number % 4 else head(besieged, f"GET {API}/workflows/{work['id']}"))
        statuses = await asyncio.gather(*(status_of(reader) for reader, _ in connections))
        for _, writer in connections:
            writer.close()
        return Counter(statuses)

    statuses = uvloop.run(crowd())
    assert statuses[200]
    figures.update({"served": statuses[200], "refused": statuses[503]})


def test_many_large_bodies_at_once_are_refused_beyond_the_room_for_them(besieged, figures):
    work, padding = Held(besieged, "large"), b"x" * LARGE

    async def send_all_but_the_end(number):
        reader, writer = await asyncio.open_connection(*address(besieged))
        start = b'{"lease_token":"%s","name":"%d","result":"' % (work.token.encode(), number)
        writer.write(head(besieged, f"POST {API}/workflows/{work['id']}/steps", len(start) + LARGE + 2) + start)
        writer.write(padding)
        await writer.drain()
        return reader, writer

    async def crowd():
        connections = await asyncio.gather(*map(send_all_but_the_end, range(CROWD)))
        work.steps("small")
        for _, writer in connections:
            writer.write(b'"}')
        statuses = await asyncio.gather(*(status_of(reader) for reader, _ in connections))
        for _, writer in connections:
            writer.close()
        return Counter(statuses)

    statuses = uvloop.run(crowd())
    assert statuses[201]
    assert statuses[503]
    figures.update({"MiB sent": CROWD * LARGE // MIB, "served": statuses[201], "refused": statuses[503]})


def test_clients_that_never_read_cannot_make_a_server_keep_their_answers(besieged, figures):
    work = Held(besieged, "large")
    work.do("steps", name="large", result="x" * LARGE)
    path = f"{API}/workflows/{work['id']}/step?name=large"
    asking = msgspec.json.encode({"workflow_id": work["id"], "name": "large"})

    async def crowd():
        with ExitStack() as sockets:
            for _ in range(CROWD // 4):
                link = await link_of(besieged)
                sockets.callback(link.transport.abort)
                link.transport.pause_reading()
                await link.send(msgspec.msgpack.encode([[number, "get_step", asking] for number in range(4)]))
            for _ in range(CROWD):
                sockets.enter_context(socket.create_connection(address(besieged))).sendall(
                    head(besieged, f"GET {path}")
                )
            eventually(lambda: besieged.get(path).status_code == 503)
            work.steps("small")

    uvloop.run(crowd())
    eventually(lambda: besieged.get(path).is_success)
    figures["MiB asked for"] = 2 * CROWD * LARGE // MIB


# In a process of its own, and with a longer lease: making so many tasks keeps other threads waiting for seconds.
FLOOD = """
import asyncio, sys, onward
async def flood():
    async with onward.connect_async() as client, client.work("flood", lease_seconds=10) as work:
        await asyncio.gather(*(work.step(str(number), lambda: "x" * 1000) for number in range(int(sys.argv[1]))))
asyncio.run(flood())
"""


def test_an_agent_keeps_its_lease_behind_its_own_backlog(besieged, figures):
    count = figures["steps at once"] = 50_000 if LONG else 2000
    variables = environment(url=besieged.base_url, api_key=besieged.key)
    subprocess.run([sys.executable, "-c", FLOOD, str(count)], env=variables, check=True, timeout=300)
    flood = ok(besieged.get(f"{API}/work", params={"name": "flood"}))
    has(flood, status="completed", step_count=count, lease_generation=1)


@contextmanager
def dropped(agent, start):
    """A connection that sends `start`, then whatever the block sends, and must be closed by the server."""
    with socket.create_connection(address(agent), timeout=PATIENCE_SECONDS) as connection, suppress(ConnectionError):
        connection.sendall(start)
        yield connection
        while connection.recv(MIB):
            pass


def test_a_head_or_a_pipeline_without_end_is_cut_short(ada):
    chunked = head(ada, f"POST {API}/work/submit").replace(b"Content-Length: 0", b"Transfer-Encoding: chunked")
    for start, more in [
        (b"GET /", b"x"),
        (b"GET / HTTP/1.1\r\n", b"a: b\r\n"),
        (chunked + b"0\r\n", b"a: b\r\n"),
        (b"", head(ada, "GET /health")),
    ]:
        with dropped(ada, start) as connection:
            for _ in range(32):
                connection.sendall(more * (MIB // len(more)))
            pytest.fail(f"The server took 32 MiB of {more}")
    ok(ada.get("/health"))


def test_a_large_mcp_request_is_refused_like_any_other_when_there_is_no_room(start_server):
    ada = start_server(max_waiting_bytes=1).agent("ada")
    with socket.create_connection(address(ada)) as stalled:
        stalled.sendall(head(ada, f"POST {API}/work/submit", 1000) + b" " * 999)
        large = {"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"_meta": {"padding": "x" * 20_000}}}
        eventually(lambda: ada.post("/mcp", json=large).status_code == 503)


def test_stalled_clients_are_dropped_and_waiting_ones_are_not(start_server, monkeypatch):
    monkeypatch.setattr("onward.server.connections.STALL_SECONDS", 0.2)
    server = start_server(link_grace_seconds=0)
    ada = server.agent("ada")
    for start in (b"", b"GET /hea", head(ada, "GET /health") + b"GET"):
        with dropped(ada, start):
            pass
    with dropped(ada, head(ada, f"POST {API}/work/submit", 10_000)) as connection:
        for _ in range(3000):
            connection.send(b" ")
            time.sleep(0.02)
        pytest.fail("A trickle was let go on")
    monkeypatch.setattr("onward.server.connections.LEAST_BYTES", 0)  # this test's own client may be slow
    has(ok(ada.post(f"{API}/work/take", json={"wait_seconds": 1})), work=None)

    work = Held(ada, "large")
    work.do("steps", name="large", result="x" * MIB)
    asking = msgspec.json.encode({"workflow_id": work["id"], "name": "large"})

    async def stop_reading():
        link = await link_of(ada)
        await link.send(msgspec.msgpack.encode([[0, "open_work", b'{"name":"frozen"}']]))
        [[_, _, body]] = msgspec.msgpack.decode(await link.recv())
        link.transport.pause_reading()
        await link.send(msgspec.msgpack.encode([[number, "get_step", asking] for number in range(1, 100)]))
        with suppress(websockets.ConnectionClosed):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while True:
                    await link.ping()
                    await asyncio.sleep(0.05)
        return msgspec.json.decode(body)["workflow"]

    frozen = uvloop.run(stop_reading())
    server.elapse(5)
    assert ada.status(frozen) == "active"  # slow is not dead: its lease decides
