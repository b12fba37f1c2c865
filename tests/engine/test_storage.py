"""What the database itself holds, and what it refuses."""

import asyncio

import pytest

from onward.errors import Error
from onward.settings import Settings
from onward.store import base, open_store
from tests.support.agents import API, WORKFLOWS, has, ok, progress, refused
from tests.support.care import contents
from tests.support.sql import DatabaseError, run_sql, sql_session
from tests.support.waiting import at_once

STRUCTURE = {
    "sqlite": "SELECT sql FROM sqlite_schema ORDER BY name",
    "postgresql": """
        SELECT concat_ws(' ', table_name, column_name, udt_name, is_nullable, collation_name)
        FROM information_schema.columns WHERE table_schema = 'onward'
        UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'onward'
        UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger ORDER BY 1""",
}


def test_a_newer_format_is_refused_untouched(server, start_server, ada, database_kind, database):
    ada.start()
    run_sql(database, "INSERT INTO migrations VALUES (9999, 'from the future')")
    has(refused(ada.get("/ready"), 503, "SERVICE_UNAVAILABLE"), migrations_applied=False)
    server.stop()
    before = contents(database)

    with pytest.raises(Error, match=r"format 9999.*Upgrade Onward"):
        start_server()
    assert contents(database) == before


def test_migrating_step_by_step_equals_a_fresh_install(start_server, new_database, database_kind, monkeypatch):
    fresh, migrated, migrations = new_database(), new_database(), base.MIGRATIONS
    start_server(database=fresh).stop()
    for count in range(1, len(migrations) + 1):
        monkeypatch.setattr(base, "MIGRATIONS", migrations[:count])
        monkeypatch.setattr(base, "FORMAT_VERSION", count)
        open_and_close(migrated)
        assert run_sql(migrated, "SELECT max(version) FROM migrations") == [(count,)]

    assert run_sql(migrated, STRUCTURE[database_kind]) == run_sql(fresh, STRUCTURE[database_kind])
    has(start_server(database=migrated).agent("ada").abandon(), status="recoverable")


def open_and_close(database):
    async def migrate():
        await (await open_store(Settings(database=database))).close()

    asyncio.run(migrate())


def test_a_migration_that_fails_leaves_nothing_behind(database_kind, database, tmp_path, monkeypatch):
    open_and_close(database)
    before = run_sql(database, STRUCTURE[database_kind])
    broken = tmp_path / "9999_broken.sql"
    broken.write_text("CREATE TABLE half (done TEXT); CREATE INDEX nothing ON missing (done);")
    monkeypatch.setattr(base, "MIGRATIONS", [*base.MIGRATIONS, broken])
    monkeypatch.setattr(base, "FORMAT_VERSION", base.FORMAT_VERSION + 1)

    with pytest.raises(Error):
        open_and_close(database)
    assert run_sql(database, STRUCTURE[database_kind]) == before


def test_many_servers_may_migrate_at_once(start_server, database):
    servers = at_once([start_server] * 6)

    key = servers[0].agent("ada").key
    assert len({server.client(key).start()["scope_id"] for server in servers}) == 1
    assert run_sql(database, "SELECT count(*) FROM migrations") == [(base.FORMAT_VERSION,)]


def test_checkpoints_and_events_go_only_with_a_whole_finished_workflow(ada, database):
    unfinished, finished = (ada.start(initial_checkpoint=progress()) for _ in range(2))
    ok(ada.act(finished, "cancel"))

    with sql_session(database) as execute:
        for table in ("checkpoints", "events"):
            for statement in (f"UPDATE {table} SET body = ''", f"DELETE FROM {table}", f"TRUNCATE {table}"):
                with pytest.raises(DatabaseError, match=r'append-only|"TRUNCATE": syntax'):
                    execute(statement)
        with pytest.raises(DatabaseError, match="only finished"):
            execute(f"DELETE FROM workflows WHERE id = '{unfinished['id']}'")

        execute(f"DELETE FROM workflows WHERE id = '{finished['id']}'")
        for table in ("checkpoints", "events"):
            execute(f"DELETE FROM {table} WHERE workflow_id = '{finished['id']}'")
            assert execute(f"SELECT DISTINCT workflow_id FROM {table}") == [(unfinished["id"],)]


def test_no_key_or_token_can_be_recovered_from_the_database_or_the_log(ada, admin, database_kind, database, caplog):
    caplog.set_level("DEBUG")
    once = {"Idempotency-Key": "k"}
    minted = ok(admin.post(f"{API}/admin/api-keys", params={"agent_id": "cy"}, headers=once))["api_key"]
    work = ada.abandon()
    token = ada.claim(work, idempotency_key="k")
    for action in ("resume", "claims/renew", "heartbeats", "claims/release"):
        ok(ada.act(work, action, idempotency_key=ada.key, lease_token=token, note=token, reason=f"Lost {token}"))
    ada.post(WORKFLOWS, json={"title": [token]})

    stored = repr(contents(database)) + caplog.text
    for secret in (minted, token, ada.key, admin.key):
        assert secret[-30:] not in stored
    assert ada.claim(work, idempotency_key="k") == token
