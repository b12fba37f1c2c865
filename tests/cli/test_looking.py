import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import onward
from tests.support.shell import Shell, ended
from tests.support.sql import run_sql, sql_session
from tests.support.waiting import eventually

HOSTILE = "-x \x1b]0;title\x07\x1b[2J\x9b\u202e\n$(touch pwned)'{"
HELD_UP_AT_COMMIT = """DO $$ BEGIN
CREATE FUNCTION held_up() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
CREATE CONSTRAINT TRIGGER late AFTER INSERT ON descriptions INITIALLY DEFERRED
FOR EACH ROW WHEN (NEW.folded_title = 'late') EXECUTE FUNCTION held_up();
END $$"""


def leave_in_doubt(client, name="billing", effect="charge", **options):
    with suppress(onward.InDoubt), client.work(name, **options) as work:
        work.step("list", list)
        work.note(decision="Bill in euros")
        with suppress(ZeroDivisionError):
            work.effect(effect, lambda key: 1 / 0)
    return work


@pytest.mark.only_on("sqlite")
def test_what_needs_attention_comes_first_with_a_command_that_works_when_pasted(anywhere):
    client = anywhere.client()
    leave_in_doubt(client)
    client.submit("newer")

    assert [each["name"] for each in anywhere.json("list")] == ["billing", "newer"]
    listed = anywhere.onward("list")[0]
    assert listed.startswith("Needs attention")
    ended(anywhere.spawn("sh", "-c", listed.partition("If it did not:")[2].splitlines()[0]))

    with client.work("billing") as work:
        assert work.effect("charge", lambda key: "ran again") == "ran again"


def test_a_list_spans_pages_is_filtered_and_says_when_it_is_cut_short(shell):
    client = shell.client()
    for number in range(30):
        client.submit(f"job {number}", tags=["odd"] * (number % 2))

    output, errors = shell.onward("list", "--limit", "29")
    assert len(output.splitlines()) == 30 and "Raise --limit" in errors
    assert shell.onward("list", "--limit", "30")[1] == ""
    assert len(shell.json("list", "--tag", "odd")) == 15
    assert shell.json("list", "--attention") == []


def test_show_tells_the_story_in_order_and_takes_the_start_of_an_id(shell):
    work = leave_in_doubt(shell.client())

    shown = shell.onward("show", work.id[:8])[0]
    told = ["Needs attention", "division by zero", "--done", "created", "step 'list'", "Bill in euros", "on hold"]
    assert sorted(told, key=shown.index) == told
    latest = shell.json("show", "billing", "--limit", "2")
    assert len(latest["timeline"]) == 2 and latest["has_earlier"]
    assert shell.onward("show", "billing", "list")[0] == "[]\n"
    assert "No work is named" in shell.onward("cancel", work.id[:3], status=1)[1]


def test_agents_text_steers_no_terminal_and_no_shell(shell):
    client = shell.client()
    work = leave_in_doubt(client, HOSTILE, HOSTILE, objective=HOSTILE, tags=[HOSTILE])
    printed = [shell.onward(*command)[0] for command in (["list"], ["show", work.id], ["brief", work.id])]
    printed += [shell.onward("show", work.id, "--json")[0]]

    ended(shell.spawn("bash", "-c", printed[0].partition("If it happened:")[2].splitlines()[0]))
    printed += shell.onward("run", work.id, "--", "true")
    printed += shell.onward("watch", work.id)

    assert all(line.isprintable() for text in printed for line in text.split("\n"))
    assert not (shell.folder / "pwned").exists()


def test_a_late_result_is_shown_and_is_not_thrown_away_by_accident(shell):
    client = shell.client()

    def replaced_meanwhile(key):
        shell.client().work("billing", take_over=True).release()
        return {"receipt": 7}

    with pytest.raises(onward.LeaseLost), client.work("billing") as work:
        work.effect("charge", replaced_meanwhile)

    assert '{"receipt": 7}' in shell.onward("show", "billing")[0]
    assert "--force" in shell.onward("resolve", "billing", "charge", "--retry", status=1)[1]
    assert '{"receipt": 7}' in shell.onward("resolve", "billing", "charge", "--done")[1]
    assert shell.json("show", "billing", "charge")["result"] == {"receipt": 7}


@pytest.mark.only_on("sqlite")
def test_work_is_woken_reopened_and_cancelled(anywhere):
    client = anywhere.client()
    client.work("job", max_recoveries=0).pause()
    assert anywhere.json("wake", "job")["hold"] is None
    client.work("job").fail("Out of memory")
    assert anywhere.json("reopen", "job")["status"] == "recoverable"
    assert "cancelled" in anywhere.onward("cancel", "job", "--reason", "Not needed")[0]
    assert "cancelled (Not needed)" in anywhere.onward("watch", "job", status=1)[0]


@pytest.mark.only_on("sqlite")
def test_watch_prints_each_step_once_and_ends_with_the_work(anywhere):
    with anywhere.client().work("job") as work:
        watching, everything = anywhere.start("watch", "job", "--json"), anywhere.start("watch")

        def slow(key):
            work.step("during", list)
            while b"during" not in watching.stdout.readline():
                assert watching.poll() is None

        work.effect("slow", slow)
        for number in range(50):
            work.step(f"s{number}", list)

    texts = [json.loads(line)["text"] for line in watching.stdout]
    assert texts == ["effect 'slow'", *(f"step 's{number}'" for number in range(50)), "checkpoint 1", "completed"]
    assert watching.wait() == 0
    assert any(b"job: completed" in line for line in everything.stdout)


@pytest.mark.only_on("postgresql")
def test_watch_shows_an_event_that_is_committed_after_a_newer_one(start_server, database, tmp_path):
    slow, quick = start_server(), start_server()
    slow.service.committer._shard, quick.service.committer._shard = 100, 200
    ada = slow.agent("ada", is_admin=True)
    ada.start(title="first")

    with Shell(tmp_path, url=quick.url, api_key=ada.key) as shell, ThreadPoolExecutor() as threads:
        lines = shell.start("watch").stdout
        assert b"first" in lines.readline()
        run_sql(database, HELD_UP_AT_COMMIT)
        with sql_session(database) as execute:
            execute("SELECT pg_advisory_lock(1)")
            threads.submit(ada.start, title="late")
            eventually(lambda: run_sql(database, "SELECT 1 FROM pg_locks WHERE NOT granted"))
            quick.client(ada.key).start(title="newer")
            assert b"newer" in lines.readline()

        assert b"late" in lines.readline()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["resolve", "billing", "charge"], "--done if"),
        (["resolve", "billing", "charge", "--done", "--result", "ch_1"], "not JSON"),
        (["resolve", "billing", "chrage", "--done"], "In doubt: 'charge'"),
        (["list", "--database", "typo.db"], "no database at typo.db"),
        (["list", "--url", "localhost:8000"], "must start with http"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(shell, arguments, complaint):
    client = shell.client()
    work = leave_in_doubt(client)
    process = shell.start(*arguments)
    assert complaint in process.communicate()[1].decode() and process.returncode
    assert client.call("get_workflow", workflow_id=work.id)["attention"]


def test_list_imports_no_web_or_postgres_library(shell):
    imported = ended(shell.spawn(sys.executable, "-X", "importtime", "-m", "onward", "list"))[1]
    modules = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert "apsw" in modules
    assert not modules & {"starlette", "uvicorn", "httpx2", "websockets", "asyncpg", "jinja2", "mcp", "pydantic"}
