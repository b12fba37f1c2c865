"""PostgreSQL as other people run it: pooled, shared, and behind the URL that they hand out."""

import os
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trustme

from onward.errors import Error
from tests.support.agents import QUEUE, WORKFLOWS, has, ok, progress, refused
from tests.support.postgres import pgbouncer, pgbouncer_binary, postgres_binaries, throwaway_postgres
from tests.support.processes import free_port, run_onward
from tests.support.sql import DatabaseError, run_sql, sql_session
from tests.support.waiting import at_once, eventually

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
        left_behind = """
            SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'client_encoding'
            UNION ALL SELECT name FROM pg_prepared_statements UNION ALL SELECT pg_listening_channels()"""
        assert [run_sql(pooled, left_behind, schema=None) for _ in range(6)] == [[]] * 6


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


def test_a_database_that_cannot_hold_all_text_is_refused(start_server, postgres):
    with postgres.empty_database("TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'") as latin:
        with pytest.raises(Error, match="UTF8"):
            start_server(database=latin)
        assert run_sql(latin, "SELECT nspname FROM pg_namespace WHERE nspname = 'onward'") == []


@pytest.fixture
def own_postgres():
    """A server that the test may reconfigure: its URL and its data folder."""
    if not postgres_binaries():
        pytest.skip("PostgreSQL is not installed")
    with throwaway_postgres(postgres_binaries(), durable=True) as url:
        yield url, Path(run_sql(url, "SHOW data_directory")[0][0])


def test_sslmode_is_obeyed(own_postgres, start_server, tmp_path, monkeypatch):
    url, data = own_postgres
    with pytest.raises(Error, match="SSL"):
        start_server(database=f"{url}?sslmode=require")

    authority, trusted, other = trustme.CA(), tmp_path / "trusted.pem", tmp_path / "other.pem"
    authority.cert_pem.write_to_path(trusted)
    trustme.CA().cert_pem.write_to_path(other)
    identity = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    for name in ("server.crt", "server.key"):
        identity.write_to_path(data / name)
        os.chown(data / name, data.stat().st_uid, -1)
        (data / name).chmod(0o600)
    (data / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")
    with sql_session(url) as execute:
        execute("ALTER SYSTEM SET ssl = on")
        execute("SELECT pg_reload_conf()")
        eventually(lambda: execute("SHOW ssl") == [("on",)])

    for query in ("sslmode=disable", f"sslmode=verify-full&sslrootcert={other}", "sslrootcert=system"):
        with pytest.raises(Error, match=r"no encryption|certificate verify failed"):
            start_server(database=f"{url}?{query}")
    monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
    for query in ("sslmode=require", f"sslmode=verify-full&sslrootcert={trusted}", "sslrootcert=system"):
        has(start_server(database=f"{url}?{query}").agent(query[:128]).start(), status="active")


def test_a_role_needs_nothing_but_its_schema(own_postgres, start_server):
    url, _ = own_postgres
    run_sql(url, "CREATE ROLE tenant LOGIN PASSWORD 'p@ss/w:rd?'")
    tenant = f"postgres://tenant:p%40ss%2Fw%3Ard%3F@{url.partition('@')[2]}"
    with pytest.raises(Error, match="permission denied"):
        start_server(database=tenant)

    run_sql(url, "CREATE SCHEMA onward AUTHORIZATION tenant")
    ada = start_server(database=tenant).agent("ada")
    recover(ada, ada)


def test_a_failover_is_an_outage_that_servers_sit_out(own_postgres, start_server):
    url, data = own_postgres
    ada = start_server(database=url, clock=None).agent("ada")
    work = ada.start()

    def is_standby():
        with suppress(OSError, *DatabaseError):
            return run_sql(url, "SELECT pg_is_in_recovery()") == [(True,)]

    # When one of its processes dies PostgreSQL starts afresh, and this file then makes it a standby.
    (data / "standby.signal").touch()
    os.kill(run_sql(url, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")[0][0], signal.SIGKILL)
    eventually(is_standby)
    for _ in range(3):
        refused(ada.act(work, "heartbeats"), 503, "SERVICE_UNAVAILABLE")
    eventually(lambda: ada.get("/ready").status_code == 503)

    run_sql(url, "SELECT pg_promote()")
    eventually(lambda: ada.get("/ready").is_success)
    ok(ada.act(work, "heartbeats"))
