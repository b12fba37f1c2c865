"""Places where SQLite, PostgreSQL or WebSockets behave otherwise than one would think."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import websockets
from websockets.sync.client import connect

import onward
from onward.wire.link import PATH
from tests.faults.cluster import Cluster
from tests.support.agents import API, has, ok, refused
from tests.support.sql import run_sql, sql_session
from tests.support.waiting import PATIENCE_SECONDS, eventually

FORKING = """
import os, sys, onward
with onward.connect(sys.argv[1]):
    if os.fork() == 0:
        try:
            onward.connect(sys.argv[1])
        except onward.Error as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
if os.fork() == 0:
    print(onward.connect(sys.argv[1]).submit("after closing").status, flush=True)
    os._exit(0)
os.wait()
"""


def test_a_child_forked_while_the_file_was_open_may_not_open_it(tmp_path):
    """It would hold none of SQLite's locks, and its parent would delete the log from under it."""
    command = [sys.executable, "-c", FORKING, tmp_path / "onward.db"]
    refusal, later = subprocess.check_output(command, text=True, timeout=PATIENCE_SECONDS).splitlines()
    assert "forked" in refusal
    assert later == "recoverable"


@pytest.mark.only_on("postgresql")
def test_a_commit_that_the_standby_never_got_is_not_acknowledged_even_to_a_retry(start_server):
    with Cluster() as cluster, ThreadPoolExecutor(1) as thread:
        cluster.start_primary()
        server = start_server(database=cluster.primary.url, sweep_interval_seconds=3600)
        ada = server.agent("ada")
        waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

        def open_work():
            return ada.post(f"{API}/work/open", json={"name": "job"}, headers={"Idempotency-Key": "once"})

        def cancel_the_wait():
            cluster.primary.ask(f"SELECT pg_cancel_backend(pid) {waiting}")
            return answer.done()

        cluster.start_standby()
        cluster.standby.stop()
        for _ in range(2):
            answer = thread.submit(open_work)
            eventually(cancel_the_wait)
            refused(answer.result(), 503, "SERVICE_UNAVAILABLE")
        assert run_sql(cluster.primary.url, "SELECT count(*) FROM workflows") == [(1,)]

        cluster.standby.start()
        eventually(lambda: open_work().is_success)
        cluster.primary.stop()
        cluster.promote()
        assert run_sql(cluster.standby.url, "SELECT count(*) FROM workflows") == [(1,)]


@pytest.mark.only_on("postgresql")
def test_a_host_that_does_not_answer_is_passed_over(start_server, database, proxy_to, monkeypatch):
    monkeypatch.setattr("onward.store.postgres.CONNECT_SECONDS", 1)
    vanished = proxy_to(database)
    vanished.black_hole()
    has(
        start_server(database=database.replace("@", f"@127.0.0.1:{vanished.port},")).agent("ada").start(),
        status="active",
    )


@pytest.mark.only_on("postgresql")
def test_slow_searches_hold_up_no_read_and_slow_reads_no_renewal(server, ada, database):
    store = server.service.store
    searches = [server.loop.submit(store.scan("SELECT pg_sleep(50)")) for _ in range(20)]
    eventually(lambda: run_sql(database, "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
    work = ada.abandon()
    token = ada.take_over(work)
    has(ada.read(work), status="active")

    searches += [server.loop.submit(store.fetch("SELECT pg_sleep(4)")) for _ in range(20)]
    eventually(lambda: len(run_sql(database, "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")) >= 4)
    ok(server.agent("bob").get(f"{API}/agents/me"))
    ok(ada.act(work, "claims/renew", lease_token=token))
    for search in searches:
        search.cancel()


@pytest.mark.only_on("sqlite")
@pytest.mark.settings(outage_seconds=2, sweep_interval_seconds=3600)
def test_a_renewal_that_waited_behind_the_record_of_an_outage_is_judged_with_it(server, ada, clock, database):
    work, committer = ada.abandon(), server.service.committer
    token = ada.take_over(work, lease_seconds=10)
    with ThreadPoolExecutor(1) as thread, sql_session(database) as execute:
        execute("BEGIN IMMEDIATE")
        clock.advance(60)
        server.loop.submit(committer.keep_alive())
        renewal = thread.submit(ada.act, work, "claims/renew", lease_token=token)
        eventually(lambda: committer.queue_length)
    ok(renewal.result())


@pytest.mark.only_on("postgresql")
@pytest.mark.settings(outage_seconds=2)
def test_room_for_the_last_alive_record_but_not_for_renewals_is_an_outage(server, ada, clock, database):
    work = ada.abandon()
    token = ada.take_over(work, lease_seconds=10)
    run_sql(database, "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'")
    run_sql(database, "CREATE TRIGGER no_room BEFORE UPDATE ON workflows FOR EACH ROW EXECUTE FUNCTION no_room()")
    for _ in range(15):
        refused(ada.act(work, "claims/renew", lease_token=token), 503, "SERVICE_UNAVAILABLE")
        clock.advance(1)
        server.run(server.service.committer.keep_alive())
    run_sql(database, "DROP TRIGGER no_room ON workflows")
    ok(ada.act(work, "claims/renew", lease_token=token))


class Link:
    def __init__(self, server, agent):
        headers = {"Authorization": f"Bearer {agent.key}"}
        self.socket = server.enter_context(connect(f"ws{server.url[4:]}{PATH}", additional_headers=headers, proxy=None))

    def ask(self, operation, **arguments):
        self.socket.send(msgspec.msgpack.encode([[1, operation, msgspec.json.encode(arguments)]]))
        [[_, status, body]] = msgspec.msgpack.decode(self.socket.recv(PATIENCE_SECONDS))
        assert status == 200, body
        return msgspec.json.decode(body)

    def open(self, name):
        held = self.ask("open_work", name=name)
        return {"workflow_id": held["workflow"]["id"], "lease_token": held["lease_token"]}


def links_held(database):
    return run_sql(database, "SELECT count(link) FROM workflows")[0][0]


@pytest.mark.only_on("sqlite")
def test_a_late_renewal_on_a_link_that_was_left_does_not_tie_the_lease_to_it(server, ada, database):
    old, new = Link(server, ada), Link(server, ada)
    lease, left_behind = old.open("job"), old.open("other")
    new.ask("renew_work", **lease, link_epoch=3)
    old.ask("renew_work", **lease, link_epoch=1)
    old.socket.close()
    eventually(lambda: links_held(database) < 2)

    server.elapse(2)
    assert ada.status({"id": left_behind["workflow_id"]}) == "recoverable"
    new.ask("renew_work", **lease, link_epoch=3)
    new.socket.close()


@pytest.mark.only_on("sqlite")
@pytest.mark.settings(outage_seconds=2)
def test_a_link_that_closed_during_an_outage_has_time_to_come_back(server, ada, clock, database):
    link = Link(server, ada)
    work = {"id": link.open("job")["workflow_id"]}
    clock.advance(5)
    link.socket.close()
    eventually(lambda: not links_held(database))

    for status in ["active"] * 6 + ["recoverable"]:
        server.elapse(1.5)
        assert ada.status(work) == status


@pytest.mark.only_on("sqlite")
@pytest.mark.settings(clock=None, link_grace_seconds=60)
def test_a_silent_link_is_given_up_although_much_is_waiting_to_be_sent(server, ada, proxy_to, monkeypatch):
    real_connect, cable = websockets.connect, proxy_to(server.url)
    monkeypatch.setattr("onward.client.remote.WINDOW_BYTES", 2**24)  # more than the sockets themselves hold
    impatient = {"ping_interval": 0.5, "ping_timeout": 1}
    monkeypatch.setattr(websockets, "connect", lambda url, **options: real_connect(url, **options | impatient))

    async def work_through_it():
        async with onward.connect_async(cable.url, api_key=ada.key) as client, client.work("job") as work:
            cable.black_hole()
            steps = asyncio.gather(*(work.step(str(number), lambda: "x" * 200_000) for number in range(100)))
            epoch = client._channel.epoch
            await asyncio.to_thread(eventually, lambda: client._channel.epoch > epoch)
            cable.restore()
            await steps
        return work

    has(ada.read({"id": asyncio.run(work_through_it()).id}), status="completed", step_count=100)
