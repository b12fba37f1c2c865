"""PostgreSQL as other people run it: pooled, shared, and behind the URL that they hand out."""

from functools import partial
from urllib.parse import urlsplit

import pytest

from tests.support.agents import QUEUE, WORKFLOWS, has, ok, progress
from tests.support.postgres import pgbouncer, pgbouncer_binary
from tests.support.processes import free_port, run_onward
from tests.support.sql import run_sql
from tests.support.waiting import at_once

pytestmark = pytest.mark.only_on("postgresql")


def recover(ada, bob):
    work = ada.abandon(tags=["t"])
    assert work["id"] in [item["workflow"]["id"] for item in bob.items(QUEUE, tag="t")]
    token = bob.take_over(work)
    bob.checkpoint(work, remaining_steps=[], lease_token=token)
    has(ok(bob.act(work, "complete", final_checkpoint_version=2, lease_token=token)), status="completed")


@pytest.mark.skipif(not pgbouncer_binary(), reason="PgBouncer is not installed")
def test_servers_work_through_pgbouncer_in_transaction_mode(spawn_server, database):
    with pgbouncer(database) as pooled:
        starting = [spawn_server(database=pooled, wait=False) for _ in range(2)]
        first, second = (server.wait_until_ready() for server in starting)
        ada, bob = first.agent("ada"), second.agent("bob")
        for _ in range(3):
            at_once([partial(recover, ada, bob)] * 6)

        has(ok(bob.get("/api/v1/stats"))["status_counts"], completed=18)
        assert run_sql(pooled, "SHOW search_path", schema=None) == run_sql(database, "SHOW search_path", schema=None)


def test_the_urls_that_providers_hand_out_are_understood(start_server, database):
    url = urlsplit(database)
    key = start_server().agent("ada").key
    for query in ("sslmode=prefer", "sslmode=prefer&channel_binding=prefer&connect_timeout=10", "pgbouncer=true"):
        ada = start_server(database=url._replace(scheme="postgres", query=query).geturl()).client(key)
        recover(ada, ada)


def test_onward_keeps_to_its_own_schema(start_server, database):
    def tables():
        listed = "SELECT table_schema, table_name FROM information_schema.tables"
        return set(run_sql(database, listed))

    for statement in ("CREATE TABLE workflows (theirs text)", "INSERT INTO workflows VALUES ('kept')"):
        run_sql(database, statement, schema="public")
    before = tables()
    ada, bob = start_server().agent("ada"), start_server(postgres_schema="user").agent("bob")
    recover(ada, ada)
    bob.start(initial_checkpoint=progress())

    assert {schema for schema, _ in tables() - before} == {"onward", "user"}
    assert [work["creator_agent_id"] for work in bob.items(WORKFLOWS)] == ["bob"]
    assert run_sql(database, "SELECT * FROM workflows", schema="public") == [("kept",)]


def test_a_database_that_cannot_be_used_is_explained_without_its_password(database):
    url, password = urlsplit(database), "hunter2-Zq9"
    address = url.netloc.rpartition("@")[2]
    for target in (
        f"postgresql://nobody_here:{password}@{address}{url.path}",
        f"postgresql://{address}/no_such_database?user=nobody_here&password={password}",
        f"postgresql://u:{password}@127.0.0.1:{free_port()}/db",
        f"postgresql://u:{password}@127.0.0.1:port/db",
        f"postgresql://u:{password}@{address}/db?sslmode=sometimes",
        f"postgresql://127.0.0.1:{password}/x@127.0.0.1/db",
        f"postgresql+asyncpg://nobody_here:{password}@{address}/db",
    ):
        result = run_onward("serve", "--port", "0", database=target)
        assert result.returncode != 0
        assert password not in result.stdout + result.stderr
        assert len(result.stderr.splitlines()) == 1, result.stderr
