import sys
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from itertools import product

import pytest

from onward.care import prune
from onward.engine.queries import recovery as queries
from tests.support.agents import API, WORKFLOWS, has, ok, path_of, refused
from tests.support.care import assert_sound, attach, care, contents, done, write_history
from tests.support.handoffs import Desk, new_scope, revision
from tests.support.sql import run_sql, sql_session
from tests.support.waiting import eventually
from tests.support.work import Held

MONTH = ("--older-than", "30d")


@pytest.fixture
def clock(clock):
    """Prune goes by the database's own clock, so the work is done in the past."""
    clock.advance(days=-40)
    return clock


def finished(agent, name, content=b"A report"):
    work = Held(agent, name, tags=["monthly"]).steps("draft")
    attach(work, "report.txt", content)
    work.do("finish")
    return work


def download(agent, work, content):
    return agent.get(path_of(work, f"files/{sha256(content).hexdigest()}")).content


def test_a_preview_removes_nothing_and_foretells_what_will_go(server, ada, bob, database):
    write_history(ada, bob)
    server.stop()
    before = contents(database)

    said = care("prune", database, *MONTH).stdout
    foretold = done("prune", database, *MONTH)

    assert said.startswith("Would remove 2 workflows that ended before 2")
    assert said.endswith("  report\nNothing was removed. To remove them for good, run this again with --yes.\n")
    assert contents(database) == before
    has(foretold, removed=False, workflows=2, files=1, file_bytes=11)
    outcome = done("prune", database, *MONTH, "--yes")
    assert outcome == foretold | {"removed": True, "ended_before": outcome["ended_before"]}


def test_only_old_finished_work_goes_and_it_goes_whole(clock, ada, bob, database):
    history = write_history(ada, bob)
    once = ok(ada.post(WORKFLOWS, json={"title": "Once", "objective": "Go"}, headers={"Idempotency-Key": "once"}))
    ok(ada.act(once, "cancel"))
    clock.advance(days=20)
    ok(ada.act(history.waiting, "cancel"))  # begun long ago, ended lately

    has(done("prune", database, *MONTH, "--yes"), workflows=3, files=1)

    gone = {work["id"] for work in (history.report, history.cancelled, once)}
    assert {work["id"] for work in ada.items(WORKFLOWS)} == {work["id"] for work in vars(history).values()} - gone
    traces = {table for table, rows in contents(database).items() if any(each in repr(rows) for each in gone)}
    assert traces == {"work_names"}
    refused(ada.get(path_of(history.report)), 404, "WORKFLOW_NOT_FOUND")
    assert ok(ada.get(f"{API}/stats"))["total_workflows"] == 7
    assert_sound(database)
    has(done("prune", database, *MONTH, "--yes"), workflows=0, files=0)


def test_pruned_work_never_starts_again_even_after_a_move(ada, start_server, database, new_database, tmp_path):
    unnamed = ok(ada.act(ada.start(scope_id=new_scope(ada)), "cancel"))
    names = ("invoices", finished(ada, "invoices")["id"], unnamed["id"])
    done("prune", database, *MONTH, "--yes")
    done("backup", database, tmp_path / "backup")
    done("restore", moved := new_database(), tmp_path / "backup")

    for agent in (ada, start_server(database=moved).client(ada.key)):
        for action, name in product(("open", "submit"), names):
            refused(agent.post(f"{API}/work/{action}", json={"name": name}), 410, "WORKFLOW_PRUNED")


def test_a_file_stays_while_any_workflow_has_it(ada, database):
    finished(ada, "old", b"shared")
    live = Held(ada, "live")
    for name, content in (("a", b"shared"), ("b", b"first draft"), ("b", b"second draft")):
        attach(live, name, content)

    has(done("prune", database, *MONTH, "--yes"), workflows=1, files=1, file_bytes=len(b"first draft"))

    assert [download(ada, live, content) for content in (b"shared", b"second draft")] == [b"shared", b"second draft"]
    assert_sound(database)


@pytest.mark.only_on("postgresql")  # SQLite has one writer at a time
def test_a_file_that_is_being_attached_again_is_not_removed(server, ada, database):
    finished(ada, "old", b"shared")
    live = Held(ada, "live")
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND pid IN (SELECT pid FROM pg_stat_activity WHERE {})"

    with sql_session(database) as execute, ThreadPoolExecutor() as threads:
        # Hold the server's transaction just before it commits, when it has found the file to be there already.
        for statement in (
            "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 "
            "AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END'",
            "CREATE TRIGGER dawdle AFTER INSERT ON artifacts FOR EACH ROW EXECUTE FUNCTION dawdle()",
            "SELECT pg_advisory_lock(1)",
        ):
            execute(statement)
        # It needs the same row of counters as the prune only if it is on the prune's shard.
        server.service.committer._shard = 1
        attaching = threads.submit(attach, live, "copy", b"shared")
        eventually(lambda: execute(waiting.format("datname = current_database()")) == [(1,)])
        pruning = threads.submit(done, "prune", database, *MONTH, "--yes")
        eventually(lambda: pruning.done() or execute(waiting.format("datname = current_database()")) == [(2,)])
        execute("SELECT pg_advisory_unlock(1)")
        attaching.result()
        has(pruning.result(), workflows=1, files=0)

    assert download(ada, live, b"shared") == b"shared"


def test_an_interrupted_prune_leaves_whole_workflows_and_can_be_run_again(ada, database, monkeypatch):
    for number in range(6):
        finished(ada, f"job {number}", b"%d" % number)
    monkeypatch.setattr(prune, "BATCH_ROWS", 70)  # two workflows
    markings, marks = iter(range(len(prune.GO_WITH_IT) + 3)), prune.marks

    with monkeypatch.context() as patch:  # stops in the middle of the second batch
        patch.setattr(prune, "marks", lambda ids: sys.exit(1) if next(markings, None) is None else marks(ids))
        assert care("prune", database, *MONTH, "--yes").exit_code == 1

    assert len(ada.items(WORKFLOWS)) == 4
    assert_sound(database)
    has(done("prune", database, *MONTH, "--yes"), workflows=4, files=6)
    assert run_sql(database, "SELECT count(*) FROM events") == [(0,)]


def test_a_list_that_a_prune_cuts_into_is_told_to_try_again(ada, database, monkeypatch):
    finished(ada, "old")
    list_workflows = queries.workflows

    async def then_prune(*arguments):
        found = await list_workflows(*arguments)
        done("prune", database, *MONTH, "--yes")
        return found

    monkeypatch.setattr(queries, "workflows", then_prune)

    refused(ada.get(WORKFLOWS), 503, "SERVICE_UNAVAILABLE")
    assert ada.items(WORKFLOWS) == []


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("age", ["30", "-1d", "1.5d", "3M", "1y", "", "9" * 30 + "d"])
def test_an_unclear_age_is_refused(age, database):
    result = care("prune", database, "--older-than", age, "--yes")

    assert result.exit_code == 2
    assert "For example: 30d" in result.stderr


def test_work_stays_with_its_files_while_a_handoff_of_it_is_live(ada, bob, database):
    work = Held(ada, "port billing").steps("port invoices")
    attach(work, "plan.md", b"first plan")
    desk = Desk(bob, work.do("handoff", to="bob")["scope_id"])
    taken = ok(bob.act(work, "handoff/take", revision=1, attested=["live_state", "capability", "authorization"]))
    work.agent, work.token = bob, taken["lease_token"]
    attach(work, "plan.md", b"second plan")
    has(done("prune", database, *MONTH, "--yes"), files=0)  # the handoff still cites the first

    work.do("finish")
    desk.commit()
    has(done("prune", database, *MONTH, "--yes"), workflows=0, kept_for_handoffs=1)
    assert download(bob, work, b"second plan") == b"second plan"

    ok(desk.answer("declined", 2))
    has(done("prune", database, *MONTH, "--yes"), workflows=1, kept_for_handoffs=0)
    assert ok(desk.send("continue", selection="exact", revision=revision(1)))["content"]["objective"] == "port billing"
    assert len(ok(bob.get(f"{API}/handoffs"))["items"]) == 2
    assert_sound(database)
    assert run_sql(database, "SELECT count(*) FROM files") == [(0,)]
