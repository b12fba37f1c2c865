"""Hooks as real processes, with no MCP server beside them."""

import json
import subprocess
import sys

import pytest

from tests.support.checkouts import Checkout
from tests.support.conversations import Conversation
from tests.support.processes import ONWARD, environment, free_port
from tests.support.waiting import PATIENCE_SECONDS, at_once
from tests.support.work import Held

pytestmark = pytest.mark.only_on("sqlite")


def apply(checkout, conversation, *arguments):
    settings = environment(**conversation.settings)
    return subprocess.run(
        [*ONWARD, "apply", *arguments], cwd=checkout.root, env=settings, capture_output=True, text=True
    )


@pytest.mark.only_on("sqlite", "postgresql")
def test_edits_outlive_a_usage_limit_and_reach_another_agent_in_another_clone(talk, works, first, second, tmp_path):
    claude, codex = talk("claude", first), talk("codex", second)
    assert claude("SessionStart", source="startup") == ""
    claude.edits({"app.py": "edited", ".env": "A=1"}, prompt=f"Add refunds; the key is ghp_{'A1b2' * 9}")
    todos = [{"content": "Edit app.py", "status": "completed"}, {"content": "Write tests", "status": "pending"}]
    claude("PostToolUse", tool_input={"todos": todos})
    first.write({"last.py": "written just before the limit"})
    claude.transcript.write_text('{"type":"assistant","error":"rate_limit","isApiErrorMessage":true}\n')
    claude("SessionEnd")  # the host did not wait for its own StopFailure hook

    [work] = works()
    assert (work.status, work.hold.reason, work.hold.until, work.recoveries_spent) == ("recoverable", "paused", None, 0)
    brief = codex("SessionStart", source="startup")
    assert all(part in brief for part in ("Add refunds", "usage limit", "Write tests", ".env (looks like", work.id))
    assert "ghp_" not in brief and "Edit app.py" not in brief
    assert talk("codex", Checkout.new(tmp_path / "unrelated", a="b"))("SessionStart") == ""

    assert "Restored 2 changed" in apply(second, codex).stdout
    assert second.files() == {name: file for name, file in first.files().items() if name != ".env"}


def test_a_conversation_keeps_its_work_through_compaction_an_idle_night_and_a_limit(server, talk, works, first):
    claude = talk("claude", first, "--resume-after", "60")
    claude.edits({"app.py": "edited"}, prompt="Add refunds")
    server.elapse(3000)
    claude("Stop", last_assistant_message="Refunds half done. " + "x" * 50_000)
    server.elapse(3000)
    assert works()[0].lease_generation == 1  # each event renewed it

    server.elapse(3601)
    brief = claude("SessionStart", source="compact")
    assert "holds the work" in brief and "Refunds half done" in brief and "restore_changes" not in brief

    claude("StopFailure", error="rate_limit")
    assert works()[0].hold.until
    claude("UserPromptSubmit", prompt="Go on")
    assert [work.status for work in works()] == ["active"]


def test_a_brief_fits_what_the_hosts_pass_on_whole(ada, talk, first):
    claude = talk("claude", first)
    claude.edits({f"{'long' * 40}{number}.pem": "x" for number in range(50)}, prompt="x" * 20_000)
    tags = ada.get("/api/v1/workflows").json()["items"][0]["tags"]
    for number in range(6):
        notes = [{"kind": kind, "text": f"{each}" * 2000} for each in range(9) for kind in ("decision", "remark")]
        Held(ada, f"{number}" * 200, objective="y" * 10_000, tags=tags).do("notes", notes=notes)

    assert 5000 < len(talk("codex", first)("SessionStart")) <= 10_000
    assert len(claude("SessionStart", source="compact")) <= 10_000


def test_nothing_is_stored_for_a_question_or_again_for_an_unchanged_checkout(server, talk, works, first):
    claude = talk("claude", first.write({"README.md": "the user's own edit"}))
    claude.edits({}, prompt="What does this do?")
    assert works() == []

    first.write({"app.py": "edited"})
    at_once([lambda: claude("PostToolUse")] * 3)  # as after tools that ran in parallel
    assert len(works()) == 1

    events = server.call("get_stats").events_total
    claude.edits({"debug.log": "ignored", "app.py": "edited"})
    assert server.call("get_stats").events_total == events


def test_a_conversation_is_told_when_its_work_is_taken_over_and_saves_nothing_over_it(
    server, admin, talk, works, first
):
    claude = talk("claude", first)
    claude.edits({"app.py": "edited"}, prompt="Add refunds")
    [work] = works()
    saves = server.call("list_artifacts", workflow_id=work.id)
    Held(admin, work.name, take_over=True).do("pause")

    assert "no longer holds" in claude.edits({"app.py": "edited again"})
    assert server.call("list_artifacts", workflow_id=work.id) == saves and works()[0].hold.reason == "paused"


def test_work_that_hooks_opened_ends_once_its_changes_are_committed(talk, works, first):
    def converse(files):
        claude = talk("claude", first)
        claude.edits(files, prompt="Change it")
        claude("Stop")
        claude("SessionEnd")

    converse({"app.py": "one"})
    converse({"app.py": "two"})
    assert [work.status for work in works()] == ["completed", "recoverable"]

    first.commit()
    assert talk("claude", first)("SessionStart") == ""
    assert [work.status for work in works()] == ["completed", "completed"]


def test_under_onward_run_hooks_save_into_the_work_that_it_holds(server, key_of, works, first):
    held = Held(server.client(key_of("ada")), "refunds", objective="Add refunds")
    lent = {"url": server.url, "api_key": key_of("ada"), "work_id": held["id"], "lease_token": held.token}
    claude = Conversation("claude", first, **lent)

    assert "Add refunds" in claude("SessionStart")
    claude.edits({"app.py": "edited"})
    claude("SessionEnd")

    assert [(work.status, work.lease_generation) for work in works()] == [("active", 1)]
    assert len(server.call("list_artifacts", workflow_id=held["id"]).items) == 1


def test_a_hook_neither_fails_nor_hangs_when_the_server_does(server, proxy_to, key_of, works, first, home):
    down = Conversation("claude", first, url=f"http://127.0.0.1:{free_port()}")
    assert down("SessionStart") == ""
    first.write({"app.py": "edited"})
    assert "onward doctor" in down.output("Stop")["systemMessage"]

    proxy = proxy_to(server.url)
    proxy.black_hole()
    down.settings = {"url": proxy.url, "api_key": key_of("claude")}
    down.seconds = 0.5
    down("SessionStart")
    assert "no answer" in (home / "conversations" / "trouble.txt").read_text()

    down.settings["url"], down.seconds = server.url, PATIENCE_SECONDS
    down("Stop")
    assert len(works()) == 1 and not (home / "conversations" / "trouble.txt").exists()


@pytest.mark.parametrize("stdin", ["", "[]", '{"hook_event_name": "SessionStart", "session_id": "x", "cwd": "/none"}'])
def test_a_hook_ignores_what_it_cannot_read(stdin):
    ran = subprocess.run([*ONWARD, "hook", "--host", "codex", "--later"], input=stdin, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")


def test_a_hook_imports_only_what_it_needs(server, key_of, first):
    def imported(event):
        ran = subprocess.run(
            [sys.executable, "-X", "importtime", *ONWARD[1:], "hook", "--host", "claude"],
            input=json.dumps({"hook_event_name": event, "session_id": "x", "cwd": str(first.root)}),
            env=environment(url=server.url, api_key=key_of("claude")),
            capture_output=True,
            text=True,
        )
        return {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}

    assert not imported("PostToolUse") & {"onward.client.channel", "httpx2"}
    asking = imported("SessionStart")
    assert "onward.client.channel" in asking and not asking & {"mcp", "starlette", "apsw", "tomlkit", "websockets"}
