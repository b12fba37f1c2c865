"""Real server processes that share one database."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx2
import pytest

from tests.support.agents import API, QUEUE, WORKFLOWS, has, ok, path_of, progress, refused
from tests.support.processes import run_onward
from tests.support.sql import sql_session
from tests.support.waiting import PATIENCE_SECONDS, at_once, eventually

pytestmark = pytest.mark.only_on("postgresql")


@pytest.fixture
def pair(spawn_server):
    """Two servers that start, and so migrate, together."""
    starting = [spawn_server(wait=False, min_lease_seconds=1) for _ in range(2)]
    return [server.wait_until_ready() for server in starting]


def on_each(servers, agent):
    return [server.client(agent.key, agent.name) for server in servers]


def test_of_twenty_racing_claimers_exactly_one_wins(pair):
    admin = pair[0].agent("operator", is_admin=True)
    keys = [ok(admin.post(f"{API}/admin/api-keys", params={"agent_id": f"rival-{n}"}))["api_key"] for n in range(20)]
    rivals = [pair[n % 2].client(key) for n, key in enumerate(keys)]

    for _ in range(5):
        work = admin.abandon()
        responses = at_once(partial(rival.act, work, "claims") for rival in rivals)

        (winner,) = [response.json()["claim"] for response in responses if response.is_success]
        for loser in (response for response in responses if not response.is_success):
            has(refused(loser, 409, "CLAIM_ALREADY_HELD"), held_by_agent_id=winner["agent_id"])
        assert admin.story(work).count("claim_acquired") == 1


def test_overlapping_retries_and_racing_creates_run_once(pair):
    routes = on_each(pair, pair[0].agent("operator", is_admin=True)) * 4
    admin = routes[0]

    def retried(path, key, **request):
        responses = at_once(partial(route.post, path, headers={"Idempotency-Key": key}, **request) for route in routes)
        bodies = [ok(response, 201) for response in responses]
        assert sorted(response.headers["Idempotent-Replay"] for response in responses) == ["false"] + ["true"] * 7
        assert bodies == bodies[:1] * 8
        return bodies[0]

    for key in "abcde":
        work = retried(WORKFLOWS, key, json={"title": key, "objective": "o"})
        retried(path_of(work, "checkpoints"), key, json=progress(parent_version=0))
        admin.fail(work)
        retried(path_of(work, "claims"), key)
        has(admin.read(work), checkpoint_count=1, lease_generation=1)

        minted = at_once(partial(route.post, f"{API}/admin/api-keys", params={"agent_id": key}) for route in routes)
        assert sorted(response.status_code for response in minted) == [201] + [409] * 7
    has(ok(admin.get(f"{API}/stats")), total_workflows=5, checkpoints_total=5, active_claims=5)


@pytest.mark.only_on("sqlite", "postgresql")
def test_killing_either_server_loses_nothing_acknowledged_and_repeats_nothing(pair, spawn_server):
    ada = pair[0].agent("ada")
    works = [ada.start() for _ in range(6)]
    acknowledged = {work["id"]: [] for work in works}
    routes, enough = on_each(pair, ada), threading.Event()

    def write(work):
        give_up_at = time.monotonic() + PATIENCE_SECONDS
        for turn in itertools.count():
            assert time.monotonic() < give_up_at
            written = acknowledged[work["id"]]
            body = progress(parent_version=len(written), idempotency_key=str(len(written)))
            try:
                response = routes[turn % 2].act(work, "checkpoints", **body)
            except httpx2.TransportError:
                response = None
            if response is not None and response.status_code != 503:
                written.append(ok(response, 201))
                if enough.is_set():
                    return

    def wait_for_more_writes():
        before = [len(written) for written in acknowledged.values()]
        eventually(lambda: all(len(written) > n + 5 for written, n in zip(acknowledged.values(), before, strict=True)))

    with ThreadPoolExecutor(len(works)) as threads:
        writers = [threads.submit(write, work) for work in works]
        try:
            for victim in pair:
                wait_for_more_writes()
                victim.kill()
                wait_for_more_writes()
                spawn_server(port=victim.port)
        finally:
            enough.set()
        for writer in writers:
            writer.result()

    for work in works:
        assert ada.items(path_of(work, "checkpoints"), limit=100)[::-1] == acknowledged[work["id"]]


def test_a_revoked_key_stops_on_every_server_within_a_second(pair, database):
    routes = on_each(pair, pair[0].agent("ada"))
    work = routes[0].start()
    with ThreadPoolExecutor(1) as thread:
        revoking = thread.submit(run_onward, "keys", "revoke", "ada", database=database)
        while not revoking.done():
            for route in routes:
                route.get(WORKFLOWS)  # keeps the key in each server's memory
            time.sleep(0.05)
    assert revoking.result().returncode == 0

    time.sleep(1)
    for route in routes:
        refused(route.act(work, "heartbeats"), 401, "UNAUTHENTICATED")


def test_a_lease_granted_by_a_dead_server_is_expired_once_by_the_others(pair, spawn_server):
    doomed = spawn_server(min_lease_seconds=1)
    ada = doomed.agent("ada")
    works = [ada.abandon() for _ in range(10)]
    for work in works:
        ada.claim(work, lease_seconds=1)
    doomed.kill()

    ada = pair[0].client(ada.key)
    eventually(lambda: len(ada.items(QUEUE)) == len(works))
    assert [ada.story(work).count("claim_expired") for work in works] == [1] * len(works)


def test_one_locked_row_does_not_stall_the_rest(pair, database):
    ada, ada_elsewhere = on_each(pair, pair[0].agent("ada"))
    stuck, free, lapsing = ada.abandon(), ada.start(), ada.abandon()
    for work in (stuck, lapsing):
        ada.claim(work, lease_seconds=1)

    with sql_session(database) as execute, ThreadPoolExecutor(1) as thread:
        execute("BEGIN")
        execute(f"SELECT 1 FROM workflows WHERE id = '{stuck['id']}' FOR UPDATE")
        waiting = thread.submit(ada.act, stuck, "cancel")
        for route in (ada, ada_elsewhere) * 5:
            route.checkpoint(free)
        eventually(lambda: lapsing["id"] in [item["workflow"]["id"] for item in ada.items(QUEUE)])
        ok(ada.get("/ready"))

        assert ada.items(WORKFLOWS, status="cancelled") == []
        execute("ROLLBACK")
    assert waiting.result().status_code in (200, 503)
    has(ok(ada.act(stuck, "cancel")), status="cancelled")


def test_a_write_to_a_row_that_stays_locked_is_told_to_retry(ada, database, monkeypatch):
    monkeypatch.setattr("onward.engine.committer.CONTENTION_SECONDS", 0.05)
    work = ada.start()
    with sql_session(database) as execute:
        execute("BEGIN")
        execute("SELECT FROM workflows FOR UPDATE")
        has(ada.act(work, "heartbeats").json()["error"], code="SERVICE_UNAVAILABLE", retryable=True)
    assert ada.story(work) == ["workflow_created"]


def test_workers_share_one_port_and_their_metrics_add_up(spawn_server):
    server = spawn_server("--workers", "3")
    key = server.agent("ada").key
    callers = [server.client(key) for _ in range(12)]
    for _ in range(3):
        at_once(caller.start for caller in callers)

    assert [caller.metric("nrb_workflows_created_total") for caller in callers] == [36] * len(callers)
    eventually(lambda: callers[0].metric("nrb_http_requests_total", route=WORKFLOWS, status="201") == 36)
    server.stop()
    with pytest.raises(httpx2.ConnectError):
        server.client().get("/health")


def test_a_server_hears_at_once_of_work_that_another_has_queued(start_server):
    listening, ada = start_server(), start_server().agent("ada")
    heard = threading.Event()
    listening.service.store.on_hint = heard.set

    assert eventually(lambda: ada.abandon() and heard.wait(0.2))
