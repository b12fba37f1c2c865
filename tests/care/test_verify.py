import json
from pathlib import Path

import pytest

from onward.care import walking
from onward.store.tables import TABLES
from tests.support.care import assert_sound, care, done, write_handoffs, write_history
from tests.support.processes import run_onward
from tests.support.sql import run_sql, sql_session

UNGUARD = {
    "sqlite": "SELECT 'DROP TRIGGER ' || name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name != 'steps'",
    "postgresql": "SELECT 'DROP TRIGGER ' || tgname || ' ON ' || tgrelid::regclass FROM pg_trigger",
}
MINE = "workflow_id = '{billing}'"
NTH_EVENT = f"position = (SELECT position FROM events WHERE {MINE} ORDER BY position {{}})"

# What is done to the database, and what verify must then say.
HARM = [
    (
        f"UPDATE events SET body = replace(body, '_acquired', '_renewed') "
        f"WHERE {NTH_EVENT.replace('{}', 'LIMIT 1 OFFSET 1')}",
        "workflow {billing}: event 2 (claim_renewed) breaks the hash chain",
    ),
    (f"DELETE FROM events WHERE {NTH_EVENT.replace('{}', 'LIMIT 1')}", "{billing}: event 1 (claim_acquired) breaks"),
    (f"DELETE FROM events WHERE {NTH_EVENT.replace('{}', 'DESC LIMIT 1')}", "{billing}: its hash chain does not end"),
    (f"UPDATE events SET body = 'noise' WHERE {MINE}", "{billing}: event 1 cannot be read"),
    (f"UPDATE events SET scope_id = 'other' WHERE {MINE}", "{billing}: event 1 is filed under another scope"),
    (
        f"UPDATE checkpoints SET body = replace(body, 'Rank by', 'Sort by') WHERE {MINE}",
        "workflow {billing}: checkpoint 1 does not match its checksum",
    ),
    (f"DELETE FROM checkpoints WHERE {MINE}", "{billing}: its checkpoints are not those that its events record"),
    (f"UPDATE checkpoints SET body = '[' WHERE {MINE}", "checkpoints row {billing} 1: it cannot be read"),
    ("UPDATE files SET content = (SELECT chain FROM events LIMIT 1)", "its content does not match its digest"),
    ("DELETE FROM files", "{billing} invoice.bin 1: it refers to file 40aff2e9"),
    ("DELETE FROM steps WHERE name = 'add up'", "{billing}: recorded steps: 2 stored, 3 expected"),
    ("UPDATE steps SET result = NULL WHERE name = 'add up'", "{billing}: the result of step 'add up' is missing"),
    ("UPDATE steps SET state = 'done' WHERE name = 'charge bob'", "{billing}: step 'charge bob' is done, and its list"),
    ("DELETE FROM notes", "{billing}: notes: 0 stored, 1 expected"),
    (f"DELETE FROM fences WHERE {MINE}", "{billing}: its lease generation is not that of its latest fence"),
    (f"DELETE FROM descriptions WHERE {MINE}", "{billing}: descriptions: 0 stored, 1 expected"),
    ("DELETE FROM workflows WHERE id = '{billing}'", "workflow {billing}: it is gone, but has rows in events"),
    ("INSERT INTO fences VALUES ('zzz', 'hash', 1, 'eve')", "workflow zzz: it is gone, but has rows in fences"),
    (
        "UPDATE workflows SET due_at = NULL WHERE id = '{billing}'",
        "{billing}: its body and its columns disagree on due",
    ),
    (
        """UPDATE workflows SET body = replace(body, '"agent":"ada"', '"agent":"eve"') WHERE id = '{billing}'""",
        "{billing}: its lease is not its holder's",
    ),
    (
        "DELETE FROM queue WHERE tag = 'grants'",
        "workflow {waiting}: its row ('{waiting}', 'grants') in queue is missing",
    ),
    ("INSERT INTO queue VALUES ('', '{billing}', 's', 0, 0, 0, 1)", "queue row {billing} : it should not be there"),
    ("DELETE FROM work_names WHERE name = 'billing'", "in work_names is missing"),
    ("DELETE FROM workflow_tags WHERE tag = 'money'", "in workflow_tags is missing"),
    ("INSERT INTO key_owners VALUES ('hash', 'ada')", "key_owners row hash: it should not be there"),
    ("DELETE FROM counters WHERE name = 'completed'", "its counter 'completed' is off by -1"),
    ("UPDATE entries SET body = replace(body, 'Ship', 'Skip')", "the work-contract 'terms' does not match its digest"),
    ("UPDATE revisions SET body = replace(body, 'Port refunds', 'Rest')", "revision 1 does not match its digest"),
    ("DELETE FROM sources WHERE source_id = 'test-run'", "1: it refers to sources row"),
    ("DELETE FROM entries WHERE position = 1", "entry rows: 4 stored, 5 expected"),
    ("DELETE FROM transfers", "transfer rows: 0 stored, 1 expected"),
    ("DELETE FROM journals", "it is gone, but has rows in revisions"),
    ("DELETE FROM collections", "turns/1: it refers to collections row"),
    ("DELETE FROM scopes", "{billing}: it refers to scope"),
]


@pytest.fixture
def history(ada, bob):
    write_handoffs(ada, bob)
    return write_history(ada, bob)


def test_a_sound_database_passes_while_it_is_served(history, database):
    result = run_onward("verify", database=database)

    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("All is sound in ")
    assert result.stdout.endswith(". Checked 10 workflows, 38 events, 6 checkpoints, 8 steps, 3 files.\n")


def test_every_row_is_checked_however_the_tables_are_split(history, database, monkeypatch):
    monkeypatch.setattr(walking, "CHUNK_ROWS", 2)
    monkeypatch.setattr(walking, "CHUNK_BYTES", 700)

    report = done("verify", database)

    with sql_session(database) as execute:
        assert report["rows"] == {t.name: execute(f"SELECT count(*) FROM {t.name}")[0][0] for t in TABLES.values()}


def test_each_kind_of_harm_is_named(history, server, database, database_kind):
    server.stop()
    ids = {name: work["id"] for name, work in vars(history).items()}
    with sql_session(database) as execute:
        for (statement,) in execute(UNGUARD[database_kind]):
            execute(statement)
        for harm, finding in HARM:
            table = harm.replace("FROM ", "").replace("INTO ", "").split()[1]
            execute(f"CREATE TEMPORARY TABLE kept AS SELECT * FROM {table}")
            execute(harm.format_map(ids))

            result = care("verify", database)

            assert result.exit_code == 1, harm
            assert finding.format_map(ids) in result.stdout, harm
            for undo in (f"DELETE FROM {table}", f"INSERT INTO {table} SELECT * FROM kept", "DROP TABLE kept"):
                execute(undo)
    assert_sound(database)


@pytest.mark.only_on("sqlite")
def test_findings_cannot_steer_a_terminal_and_come_as_json(history, database):
    run_sql(database, "INSERT INTO key_owners VALUES (char(27) || '[2J', 'ada')")

    assert "key_owners row \\x1b[2J: it should not be there\nFound 1 problem in " in care("verify", database).stdout
    result = care("verify", database, "--json")
    assert result.exit_code == 1
    assert json.loads(result.stdout)["problems"][0]["subject"] == "key_owners row \x1b[2J"


@pytest.mark.only_on("sqlite")
def test_damaged_pages_are_reported_and_never_backed_up(history, server, database, tmp_path):
    server.stop()
    ((page,),) = run_sql(database, "SELECT rootpage FROM sqlite_schema WHERE name = 'events'")
    ((size,),) = run_sql(database, "PRAGMA page_size")
    with Path(database).open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)

    result = care("verify", database)
    assert result.exit_code == 1
    assert result.stdout.startswith("database: ")
    assert "is damaged" in care("backup", database, tmp_path / "backup").stderr
    assert not list(tmp_path.iterdir())
    assert "malformed" in care("prune", database, "--older-than", "0s", "--yes").stderr


@pytest.mark.parametrize("command", ["verify", "backup", "prune"])
def test_a_mistyped_target_is_not_taken_for_an_empty_database(command, database, database_kind, tmp_path):
    arguments = {"backup": [tmp_path / "backup"], "prune": ["--older-than", "1d"]}.get(command, [])

    result = care(command, database, *arguments)

    assert result.exit_code == 1
    assert "--database" in result.stderr
    if database_kind == "sqlite":
        assert not Path(database).exists()
    else:
        assert not run_sql(database, "SELECT FROM pg_namespace WHERE nspname = 'onward'")
