"""The link under a proxy that cuts it, loses its replies or blocks it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import websockets
from websockets.sync.client import connect as open_socket

import onward
from onward.client.channel import Channel
from onward.server.link import Links
from tests.support.sql import run_sql
from tests.support.waiting import eventually


@pytest.fixture
def proxy(served, proxy_to):
    return proxy_to(served.target)


@pytest.fixture
def far(served, proxy):
    with onward.connect(proxy.url, **served.options("ada")) as client:
        yield client
        proxy.restore()


@pytest.fixture
def near(served):
    with onward.connect(served.target, **served.options("bob")) as client:
        yield client


@pytest.fixture
def patient(start_server):
    """A server that waits long for a broken link, so that a slow machine cannot change the outcome."""
    return start_server(clock=None, link_grace_seconds=60)


def test_a_link_cut_while_its_holder_is_inside_an_effect_repeats_nothing(far, near, proxy):
    inside, checked, charges = threading.Event(), threading.Event(), []

    def charge(key):
        inside.set()
        checked.wait(60)
        charges.append(key)
        return "receipt"

    def check(key):
        found = "receipt" if key in charges else None
        checked.set()
        return found

    with ThreadPoolExecutor() as threads:
        old = far.work("job")
        cut_off = threads.submit(old.effect, "charge", charge)
        inside.wait(60)
        proxy.cut()
        with near.take(wait=60) as work:
            assert work.effect("charge", charge, check=check) == "receipt"
        proxy.restore()
        with pytest.raises(onward.LeaseLost):
            cut_off.result()
    assert len(charges) == 1


def test_a_holder_that_is_cut_off_starts_no_step_until_it_knows_where_it_stands(far, near, proxy):
    old, lost = far.work("job"), threading.Event()
    old.on_lost(lost.set)
    proxy.cut()
    with ThreadPoolExecutor() as threads, near.take(wait=60):
        attempt = threads.submit(old.step, "next", lambda: pytest.fail("ran without a lease"))
        proxy.restore()
        with pytest.raises(onward.LeaseLost):
            attempt.result()
    assert lost.is_set()


def test_a_replaced_holder_that_is_still_inside_its_effect_keeps_it_from_settling(served, far):
    inside, done = threading.Event(), threading.Event()
    old = far.work("job", lease_seconds=3)

    def settles_in():
        return served.server.call("get_recovery_package", workflow_id=old.id).doubts[0].settles_in_seconds

    with ThreadPoolExecutor() as threads:
        attempt = threads.submit(old.effect, "charge", lambda key: inside.set() or done.wait(60))
        inside.wait(60)
        served.server.call("open_work", name="job", take_over=True)
        eventually(lambda: not old.is_held)
        readings = [settles_in()]
        eventually(lambda: readings.append(settles_in()) or readings[-1] > readings[-2])
        done.set()
        with pytest.raises(onward.LeaseLost):
            attempt.result()
    assert served.server.call("get_recovery_package", workflow_id=old.id).doubts[0].has_late_result


@pytest.mark.parametrize("lost_at", ["open", "step", "intent", "result", "complete"])
def test_a_lost_reply_is_resent_and_takes_effect_once(patient, proxy_to, lost_at):
    proxy, calls = proxy_to(patient.url), []

    def arrive(place):
        calls.append(place)
        if place == lost_at:
            proxy.hold_replies()
            holding.set()

    def run():
        arrive("open")
        with client.work("job") as work:
            work.step("list", lambda: arrive("step"))
            arrive("intent")
            work.effect("charge", lambda key: arrive("result"))
            arrive("complete")

    def is_written():
        if not patient.call("list_workflows").items:
            return False
        workflow = patient.call("find_work", name="job")
        steps = [step.state for step in patient.call("list_steps", workflow_id=workflow.id).items]
        expected = {"open": [], "step": ["done"], "intent": ["done", "in_doubt"], "result": ["done", "done"]}
        return workflow.status == "completed" if lost_at == "complete" else steps == expected[lost_at]

    holding = threading.Event()
    with onward.connect(proxy.url, api_key=patient.agent("ada").key) as client, ThreadPoolExecutor() as threads:
        running = threads.submit(run)
        holding.wait(60)
        eventually(is_written)
        proxy.cut()
        proxy.restore()
        running.result()
    assert calls == ["open", "step", "intent", "result", "complete"]
    assert patient.call("find_work", name="job").lease_generation == 1


def test_the_sdk_works_where_websockets_are_blocked(served, monkeypatch):
    async def refuse(self, scope, receive, send):
        await send({"type": "websocket.close"})

    monkeypatch.setattr(Links, "__call__", refuse)
    with onward.connect(served.target, **served.options("ada")) as client:
        client.submit("job")
        with client.take(wait=5) as work:
            assert work.effect("charge", lambda key: "receipt") == "receipt"
    assert served.server.call("find_work", name="job").status == "completed"


def test_connecting_names_a_wrong_key_or_address_at_once(served, proxy):
    with pytest.raises(onward.Error, match="API key"):
        onward.connect(served.target, api_key="nrb_wrong")
    proxy.cut()
    with pytest.raises(onward.Error, match="cannot be reached"):
        onward.connect(proxy.url, api_key="nrb_wrong")


def test_a_revoked_key_stops_working_on_an_open_link(served, near):
    served.server.call("revoke_api_key", agent_id="bob")
    with pytest.raises(onward.Error) as refusal:
        near.submit("job")
    assert refusal.value.code == "UNAUTHENTICATED"


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("operation", ["take_work", "get_inbox"])
def test_a_wait_ends_when_its_key_is_revoked(served, near, operation):
    async def wait():
        waiting = asyncio.ensure_future(near.aio.call(operation, wait_seconds=20))
        await asyncio.sleep(0)
        await near.aio.call("who_am_i")  # which follows the wait on the link
        served.server.call("revoke_api_key", agent_id="bob")
        await waiting

    with pytest.raises(onward.Error, match="revoked while"):
        asyncio.run(wait())


@pytest.mark.only_on("sqlite")
def test_one_frame_carries_many_operations_and_a_bad_one_spoils_no_other(server, ada):
    url = server.url.replace("http", "ws") + "/api/v1/link"
    with pytest.raises(websockets.InvalidStatus, match="401"):
        open_socket(url, proxy=None)
    frame = [[1, "submit_work", b'{"name": "a"}'], [2, "submit_work", b"{"], [3, "nonsense", b""], [4, "reap", b""]]
    with open_socket(url, additional_headers={"X-API-Key": ada.key}, proxy=None) as socket:
        socket.send(msgspec.msgpack.encode(frame))
        statuses = {}
        while len(statuses) < 4:
            statuses |= {number: status for number, status, _ in msgspec.msgpack.decode(socket.recv(60))}
        assert statuses == {1: 200, 2: 422, 3: 404, 4: 403}
        socket.send("not a frame")
        with pytest.raises(websockets.ConnectionClosed, match="1007"):
            socket.recv(60)


@pytest.mark.only_on("sqlite")
def test_an_interrupt_before_a_request_leaves_does_not_cost_the_link(served, near, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Channel, "send", interrupt)
        near.submit("never")
    near.submit("job")

    with near.work("job"):
        assert run_sql(served.server.settings.database, "SELECT count(link) FROM workflows") == [(1,)]
