"""What a backup holds, and which files and targets are refused."""

import os
import pty
import subprocess
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

import onward
from onward.care import archive, backup, restore, verify, walking
from onward.store import base, sqlite
from tests.support.agents import WORKFLOWS, has, ok, progress
from tests.support.care import (
    assert_sound,
    attach,
    care,
    contents,
    done,
    read_everything,
    write_handoffs,
    write_history,
)
from tests.support.processes import ONWARD, free_port, run_onward
from tests.support.sql import run_sql
from tests.support.waiting import PATIENCE_SECONDS, eventually
from tests.support.work import Held


@pytest.fixture
def file(tmp_path):
    return tmp_path / "onward.backup"


@pytest.fixture
def other_kind(database_kind, postgres, tmp_path_factory):
    """An empty target of the kind that is not under test."""
    if database_kind == "sqlite":
        with postgres.empty_database() as url:
            yield url
    else:
        yield str(tmp_path_factory.mktemp("other") / "onward.db")


def is_untouched(target):
    if "://" in target:
        return not run_sql(target, "SELECT FROM pg_namespace WHERE nspname = 'onward'")
    return not Path(target).exists()


def test_a_backup_taken_under_load_moves_to_the_other_database_and_back(
    server, start_server, clock, ada, bob, admin, database, other_kind, new_database, tmp_path, monkeypatch
):
    write_history(ada, bob)
    write_handoffs(ada, bob)
    acknowledged, stop = [], threading.Event()

    def write(agent):
        for number in count():
            work = Held(agent, f"{agent.name} {number}", tags=["load"])
            for version in range(25):
                work.steps(f"step {version}").do("checkpoints", **progress(parent_version=version))
                acknowledged.append((work["id"], version + 1))
                if stop.is_set():
                    return
            attach(work, "log", os.urandom(100))
            work.do("finish")

    async def walk_between_writes(reader, layout):
        written = len(acknowledged)
        eventually(lambda: len(acknowledged) > written)
        async for records in walking.walk(reader, layout):
            yield records

    with ThreadPoolExecutor() as threads, monkeypatch.context() as patch:
        patch.setattr(backup, "walk", walk_between_writes)  # so that writes surely fall between every two tables
        writers = [threads.submit(write, server.agent(name)) for name in ("cy", "di", "ed")]
        try:
            eventually(lambda: len(acknowledged) > 20)
            before = dict(acknowledged)
            done("backup", database, tmp_path / "there")
        finally:
            stop.set()
    assert [writer.result() for writer in writers] == [None] * 3

    done("restore", other_kind, tmp_path / "there", "--no-hold")
    done("backup", other_kind, tmp_path / "back")
    done("restore", home_again := new_database(), tmp_path / "back", "--no-hold")

    assert_sound(other_kind)
    assert contents(home_again) == contents(other_kind)
    now = clock.microseconds
    source, there, back = (
        read_everything(start_server(database=target, clock=lambda _: now).client(admin.key))
        for target in (database, other_kind, home_again)
    )
    assert there == back
    for workflow_id, version in before.items():
        assert len(there[f"{WORKFLOWS}/{workflow_id}/checkpoints"]) >= version
    assert len(there["/api/v1/events"]) < len(source["/api/v1/events"])
    for work in there[WORKFLOWS]:
        for request in (request for request in there if work["id"] in request):
            if "load" not in work["tags"]:
                assert there[request] == source[request]
            elif request.endswith(("/events", "/checkpoints")) and there[request]:  # newest first
                assert there[request] == source[request][-len(there[request]) :]


def test_a_planned_move_is_identical_and_work_goes_on(
    server, start_server, clock, ada, bob, admin, database, other_kind, file
):
    history, now = write_history(ada, bob), clock.microseconds
    write_handoffs(ada, bob)
    key = admin.key
    server.stop()

    assert run_onward("backup", file, database=database).stdout.startswith("Backed up 10 workflows from ")
    assert run_onward("restore", file, "--no-hold", database=other_kind).stdout.startswith("Restored 10 workflows")

    old, new = (start_server(database=target, clock=lambda _: now) for target in (database, other_kind))
    assert read_everything(new.client(key)) == read_everything(old.client(key))
    holder = history.billing.agent = new.client(ada.key)
    history.billing.do("effects/finish", name="charge bob", result=2)
    history.billing.do("heartbeats")
    assert holder.items("/api/v1/events")[0]["event_type"] == "heartbeat_received"  # numbered after the rest
    replayed = holder.post(WORKFLOWS, json={"title": "Active", "objective": "Go on"}, headers={"Idempotency-Key": "k"})
    assert ok(replayed)["id"] == history.active["id"]


def test_every_table_comes_back_row_for_row_except_sign_ins(
    server, ada, bob, database, new_database, file, monkeypatch
):
    write_history(ada, bob)
    write_handoffs(ada, bob)
    server.stop()
    run_sql(database, "INSERT INTO sign_ins VALUES ('hash', 'cookie', 'key', 1)")
    monkeypatch.setattr(walking, "CHUNK_ROWS", 3)
    monkeypatch.setattr(walking, "CHUNK_BYTES", 1000)

    done("backup", database, file)
    done("restore", restored := new_database(), file, "--no-hold")

    stored = contents(database)
    assert [table for table, rows in stored.items() if not rows] == [], "Write to this table in tests/support/care.py"
    assert contents(restored) == stored | {"sign_ins": []}


@pytest.mark.only_on("sqlite")
def test_a_backup_holds_no_key_or_token_and_only_its_owner_may_read_it(ada, bob, database, new_database, file):
    history = write_history(ada, bob)
    token = ada.claim(history.waiting, idempotency_key="k")

    done("backup", database, file)
    done("restore", restored := new_database(), file)

    assert file.stat().st_mode & 0o777 == 0o600
    for secret in (ada.key, bob.key, token, history.billing.token):
        assert secret[-30:] not in repr(contents(restored))


def test_an_older_format_is_backed_up_as_it_is_and_upgraded_by_the_restore(
    server, ada, database, new_database, file, tmp_path, monkeypatch
):
    ada.abandon()
    server.stop()
    later = tmp_path / "9999_later.sql"
    later.write_text("ALTER TABLE agents ADD COLUMN shout TEXT; UPDATE agents SET shout = upper(id);")
    migrations, before = [*base.MIGRATIONS, later], contents(database)
    for module in (base, sqlite):
        monkeypatch.setattr(module, "MIGRATIONS", migrations)
    for module in ("onward.care", restore.__name__, verify.__name__, base.__name__):
        monkeypatch.setattr(f"{module}.FORMAT_VERSION", len(migrations))

    done("backup", database, file)
    assert "run `onward serve` once to upgrade it" in care("verify", database).stderr
    assert contents(database) == before

    has(done("restore", restored := new_database(), file), workflows=1, on_hold=1)
    assert run_sql(restored, "SELECT shout FROM agents") == [("ADA",)]
    assert_sound(restored)


def test_a_damaged_backup_is_refused_with_nothing_changed(ada, database, new_database, file):
    ada.abandon()
    done("backup", database, file)
    whole, target = file.read_bytes(), new_database()
    places = [*range(24), *range(24, len(whole), 211), len(whole) - 1]
    damaged = [whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :] for place in places]
    damaged += [whole[:place] for place in places] + [whole + b"\n", whole * 2]

    for content in damaged:
        file.write_bytes(content)
        result = care("restore", target, file)
        assert result.exit_code == 1
        assert "is damaged: it was cut short or changed" in result.stderr or "not an Onward backup" in result.stderr
    assert is_untouched(target)


@pytest.mark.parametrize(
    ("format_version", "table", "records", "complaint"),
    [
        (9999, "facts", [], "has format 9999"),
        (1, "facts; DROP TABLE facts", [], "has no table"),
        (1, "facts", [("name", 5)], "Expected `str`"),
        (1, "facts", [("name", "a"), ("name", "b")], "Nothing was restored"),
    ],
)
def test_a_backup_that_cannot_be_loaded_leaves_the_target_empty(
    format_version, table, records, complaint, database, file
):
    with archive.writing(file, archive.Header(format_version, 0), overwrite=False) as add:
        add("agents", [("ada", "{}")])
        add(table, records)

    result = care("restore", database, file)

    assert result.exit_code == 1
    assert complaint in result.stderr
    assert contents(database) == {}


def test_a_target_in_use_is_refused_with_nothing_changed(server, ada, database, file):
    done("backup", database, file)
    ada.start()
    server.stop()
    before = contents(database)

    result = care("restore", database, file)

    assert result.exit_code == 1
    assert "already holds Onward's tables" in result.stderr
    assert contents(database) == before


@pytest.mark.only_on("postgresql")
def test_another_programs_table_is_never_loaded_into(ada, database, new_database, file):
    done("backup", database, file)
    run_sql(target := new_database(), "CREATE SCHEMA onward")
    run_sql(target, "CREATE TABLE events (theirs TEXT)")

    result = care("restore", target, file)

    assert result.exit_code == 1
    assert 'relation "events" already exists' in result.stderr
    assert contents(target) == {"events": []}


@pytest.mark.only_on("sqlite")
@pytest.mark.settings(clock=None)
def test_an_agent_that_runs_through_a_planned_move_keeps_its_work(start_server, database, other_kind, file):
    old = start_server(port=(port := free_port()))
    with onward.connect(old.url, api_key=old.agent("ada").key) as client, client.work("billing") as work:
        work.step("before", lambda: 1)
        old.stop()
        done("backup", database, file)
        done("restore", other_kind, file, "--no-hold")
        new = start_server(database=other_kind, port=port)
        work.step("after", lambda: 2)

    has(new.agent("bob").read({"id": work.id}), status="completed", step_count=2, lease_generation=1)


@pytest.mark.only_on("sqlite")
def test_no_file_is_replaced_by_accident(ada, database, file, monkeypatch):
    done("backup", database, file)
    first = file.read_bytes()
    ada.start()

    assert "add --overwrite" in care("backup", database, file).stderr
    assert "is not a backup" in care("backup", database, database, "--overwrite").stderr
    with monkeypatch.context() as patch:  # as if the file had appeared while the backup ran
        patch.setattr(backup, "_require_free", lambda *_: None)
        assert "File exists" in care("backup", database, file).stderr
    assert file.read_bytes() == first

    has(done("backup", database, file, "--overwrite"), workflows=1)
    assert list(file.parent.iterdir()) == [file]
    assert_sound(database)


def test_a_full_disk_leaves_the_earlier_backup_and_no_partial_one(ada, database, file):
    done("backup", database, file)
    first = file.read_bytes()
    attach(Held(ada, "large"), "noise", os.urandom(500_000))

    cramped = ["sh", "-c", 'ulimit -f 400 && exec "$@"', "sh"]  # no file may pass 400 blocks
    command = [*cramped, *ONWARD, "backup", file, "--overwrite", "--database", database]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)

    assert result.returncode == 1
    assert result.stderr.startswith(f"Error: Cannot write {file}: File too large.")
    assert (list(file.parent.iterdir()), file.read_bytes()) == ([file], first)


def test_memory_does_not_grow_with_the_data(server, ada, database, new_database, file):
    work, megabyte = Held(ada, "large"), 1_048_576
    for number in range(48):
        work.do("steps", name=f"step {number}", result="x" * megabyte)
    server.stop()

    for line in (("backup", database, file), ("restore", restored := new_database(), file), ("verify", restored)):
        tracemalloc.start()
        try:
            done(*line)
            assert tracemalloc.get_traced_memory()[1] < 24 * megabyte, line[0]
        finally:
            tracemalloc.stop()
    assert run_sql(restored, "SELECT count(*) FROM steps WHERE length(result) > 1000000") == [(48,)]


@pytest.mark.only_on("sqlite")
def test_a_terminal_gets_a_progress_bar(ada, database, file):
    ada.start()
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as screen, open(terminal, "wb") as terminal:
        command = [*ONWARD, "backup", file, "--database", database]
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True, timeout=PATIENCE_SECONDS)
        shown = b""
        while b"100%" not in shown:
            shown += screen.read(4096)

    assert b"Backing up" in shown
