import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urlsplit

import pytest

from tests.support.agents import WORKFLOWS, has, ok, progress, refused
from tests.support.waiting import at_once, eventually

pytestmark = pytest.mark.only_on("postgresql")


@pytest.mark.parametrize("fault", ["cut", "black_hole"])
def test_a_server_refuses_while_its_database_is_away_then_recovers_and_agents_lose_nothing(
    spawn_server, proxy_to, database, fault
):
    link = proxy_to(database)
    server = spawn_server(database=link.url, min_lease_seconds=1, log_level="debug")
    ada = server.agent("ada")
    work = ada.abandon()
    token = ada.take_over(work, lease_seconds=3)

    getattr(link, fault)()
    lease_is_over = time.monotonic() + 3
    for response in at_once(
        [
            partial(ada.act, work, "heartbeats", lease_token=token),
            partial(ada.get, WORKFLOWS),
            partial(ada.get, "/ready"),
            partial(server.client("nrb_never_seen").get, WORKFLOWS),
        ]
    ):
        refused(response, 503, "SERVICE_UNAVAILABLE")
        has(response.json()["error"], retryable=True)
    ok(ada.get("/health"))
    time.sleep(max(0, lease_is_over - time.monotonic()))
    link.restore()

    eventually(lambda: ada.get("/ready").is_success)
    ok(ada.act(work, "claims/renew", lease_token=token))
    assert "claim_expired" not in ada.story(work)
    for secret in (urlsplit(database).password, token, ada.key):
        assert not secret or secret not in server.output


def test_a_write_whose_outcome_is_unknown_takes_effect_once_when_retried(start_server, proxy_to, database):
    link = proxy_to(database)
    ada = start_server(database=link.url).agent("ada")
    work = ada.start()

    def write(version):
        return ada.act(work, "checkpoints", idempotency_key=str(version), **progress(parent_version=version - 1))

    def write_until_acknowledged(versions):
        for version in versions:
            while (response := write(version)).status_code == 503:
                time.sleep(0.01)
            has(ok(response), version=version)

    with ThreadPoolExecutor(1) as thread:
        writer = thread.submit(write_until_acknowledged, range(1, 101))
        for _ in range(10):
            time.sleep(0.03)
            link.hold_replies()
            time.sleep(0.01)
            link.cut()
            link.restore()
        writer.result()

    assert eventually(lambda: ada.get("/ready").is_success)
    assert ada.story(work) == ["workflow_created"] + ["checkpoint_created"] * 100
