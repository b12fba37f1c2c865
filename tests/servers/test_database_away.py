import time
from functools import partial
from urllib.parse import urlsplit

import pytest

from tests.support.agents import WORKFLOWS, has, ok, progress, refused
from tests.support.sql import run_sql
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


def test_a_write_cut_off_at_any_point_takes_effect_once_when_retried(start_server, proxy_to, database):
    link = proxy_to(database)
    ada = start_server(database=link.url, sweep_interval_seconds=3600).agent("ada")
    work = ada.start()

    for parent in range(200):
        write = partial(ada.act, work, "checkpoints", idempotency_key=str(parent), **progress(parent_version=parent))
        link.lose_reply_number = link.round_trips + 1 + parent % 20
        while (response := write()).status_code == 503:
            pass
        link.lose_reply_number = None
        has(ok(response), version=parent + 1)
        if cut_after_the_commit := response.headers["Idempotent-Replay"] == "true":
            break

    assert cut_after_the_commit
    assert ada.story(work) == ["workflow_created"] + ["checkpoint_created"] * (parent + 1)


def test_a_database_that_turns_connections_away_is_an_outage_not_a_bug(ada, postgres, database):
    name = urlsplit(database).path[1:]
    run_sql(postgres.url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    run_sql(postgres.url, f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = '{name}'")
    for _ in range(3):
        refused(ada.post(WORKFLOWS, json={"title": "t", "objective": "o"}), 503, "SERVICE_UNAVAILABLE")
        refused(ada.get("/ready"), 503, "SERVICE_UNAVAILABLE")

    run_sql(postgres.url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    eventually(lambda: ada.get("/ready").is_success)
    has(ada.start(), status="active")
