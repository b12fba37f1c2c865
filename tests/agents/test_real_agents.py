"""From Claude Code to Codex and back, with the real CLIs. Only the model is scripted. Run `make test-agents`."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from onward.coding.checkout import repository_tag
from tests.support.processes import ONWARD
from tests.support.scripted_model import RATE_LIMIT, SILENCE, ScriptedModel, Use
from tests.support.waiting import PATIENCE_SECONDS, eventually

pytestmark = [pytest.mark.real_agents, pytest.mark.only_on("sqlite"), pytest.mark.timeout(300)]

CLAUDE_OFFLINE = {
    "ANTHROPIC_API_KEY": "dummy",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_AUTOUPDATER": "1",
}
CODEX_OFFLINE = """
model = "scripted"
model_provider = "scripted"
approval_policy = "never"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features = {{ plugins = false, apps = false }}
projects."{root}".trust_level = "trusted"

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "DUMMY_KEY"
request_max_retries = 0
stream_max_retries = 0
"""


class Cli:
    """One of the two, installed for a user whose home and environment hold nothing else."""

    def __init__(self, host, checkout, home, store):
        self.host, self.checkout, self.home = host, checkout, home / host
        self.env = {"HOME": str(self.home), "DUMMY_KEY": "dummy", **CLAUDE_OFFLINE, **store}
        self.env |= {name: os.environ[name] for name in ("PATH", "ONWARD_HOME") if name in os.environ}

    def tool(self, name, /, **arguments):
        return Use(f"mcp__onward__{name}", arguments) if self.host == "claude" else Use(name, arguments, "mcp__onward")

    def shell(self, command):
        return Use("Bash", {"command": command}) if self.host == "claude" else Use("exec_command", {"cmd": command})

    @contextmanager
    def running(self, prompt, *script, where=("--user",), under=(), options=()):
        with ScriptedModel(*script) as model:
            (self.home / ".codex").mkdir(parents=True, exist_ok=True)
            (self.home / ".codex/config.toml").write_text(CODEX_OFFLINE.format(root=self.checkout.root, url=model.url))
            place = {"cwd": self.checkout.root, "env": self.env | {"ANTHROPIC_BASE_URL": model.url}}
            subprocess.run([*ONWARD, "install", self.host, *where], check=True, **place)
            command = {
                "claude": ["claude", "-p", prompt, "--allowedTools", "Bash,mcp__onward"],
                "codex": ["codex", "exec", "--dangerously-bypass-hook-trust", "--sandbox", "workspace-write", prompt],
            }[self.host]
            with subprocess.Popen(
                [*under, *command, *options], stdin=subprocess.DEVNULL, start_new_session=True, **place
            ) as process:
                try:
                    yield model, process
                finally:
                    if process.poll() is None:
                        os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.settings(clock=None)
@pytest.mark.parametrize(
    ("one", "ending", "other", "is_embedded"),
    [
        ("claude", "limit", "codex", True),
        ("claude", "kill", "codex", False),
        ("claude", "handoff", "codex", False),
        ("codex", "limit", "claude", False),
        ("codex", "kill", "claude", True),
    ],
)
def test_another_vendors_agent_finishes_the_work_in_another_clone(
    one, ending, other, is_embedded, server, database, key_of, works, first, second, user_home
):
    def cli(host, checkout):
        store = {"ONWARD_URL": server.url, "ONWARD_API_KEY": key_of(host)}
        return Cli(host, checkout, user_home, {"ONWARD_DATABASE": database} if is_embedded else store)

    sender, receiver = cli(one, first), cli(other, second)
    first.write({"unpushed.py": "committed earlier"}).commit()
    script = [
        sender.tool("open_work", name="refunds", objective="Add refunds to billing"),
        sender.shell("echo 'def refund(): ...' > refunds.py; echo '# refunds' >> app.py"),
        sender.tool("record_progress", decisions=["Refund to the same card"], next_action="Write the tests"),
        sender.shell("echo 'written last' > CHANGES"),
        *{
            "limit": [RATE_LIMIT],
            "kill": [SILENCE],
            "handoff": [sender.tool("hand_off", to=other, next_action="Write the tests"), RATE_LIMIT],
        }[ending],
    ]
    with sender.running("Add refunds", *script) as (model, process):
        if ending == "kill":
            assert model.fell_silent.wait(PATIENCE_SECONDS)
            os.killpg(process.pid, signal.SIGKILL)
        assert process.wait(PATIENCE_SECONDS) != 0
    eventually(lambda: works()[0].status == "recoverable")
    if ending == "limit":
        assert (works()[0].hold.note, works()[0].recoveries_spent) == ("Its agent reached a usage limit.", 0)

    offer = {"revision": 1, "attest": ["capability", "authorization"]} if ending == "handoff" else {}
    script = [
        receiver.tool("restore_changes", work="refunds"),
        receiver.tool("acknowledge", name="refunds", decision="accept", **offer),
        receiver.shell("grep -q refund refunds.py && echo passed > test_refunds.txt"),
        receiver.tool("finish_work", summary="Refunds are added and tested"),
        "Done.",
    ]
    with receiver.running("Carry on", *script) as (model, process):
        assert process.wait(2 * PATIENCE_SECONDS) == 0

    start = model.heard(0)
    assert all(part in start for part in ("Add refunds to billing", "Refund to the same card", "Write the tests"))
    assert "- onward: " in start  # in its list of skills
    assert "Accepted" in model.heard(2)
    assert (second.files(), second.head) == (first.files() | {"test_refunds.txt": (b"passed\n", False)}, first.head)
    assert [(work.status, work.current_agent_id) for work in works()] == [("completed", other)]
    if ending == "handoff":
        assert server.call("get_handoff", workflow_id=works()[0].id).outcome_status == "succeeded"


@pytest.mark.settings(clock=None)
def test_a_project_install_saves_the_work_of_a_model_that_never_calls_a_tool(
    server, database, works, first, second, user_home
):
    claude, codex = (
        Cli(*each, user_home, {"ONWARD_DATABASE": database}) for each in (("claude", first), ("codex", second))
    )
    with claude.running("Add refunds", claude.shell("echo edited > app.py"), RATE_LIMIT, where=()) as (_, process):
        process.wait(PATIENCE_SECONDS)
    [work] = works()

    script = [codex.tool("open_work", name=work.id), codex.tool("restore_changes"), "Done."]
    with codex.running("Carry on", *script, where=()) as (model, process):
        assert process.wait(PATIENCE_SECONDS) == 0

    assert "Add refunds" in model.heard(0) and second.read("app.py") == "edited\n"
    assert not (second.root / ".mcp.json").exists()
    assert works()[0].hold.note == "Its conversation ended."


@pytest.mark.settings(clock=None)
def test_a_worker_resumes_unattended_after_a_limit_if_that_was_chosen(
    server, database, works, first, second, user_home
):
    store = {"ONWARD_DATABASE": database}
    claude, codex = Cli("claude", first, user_home, store), Cli("codex", second, user_home, store)
    script = [claude.shell("echo edited > app.py"), RATE_LIMIT]
    with claude.running("Add refunds", *script, where=("--resume-after", "300")) as (_, process):
        process.wait(PATIENCE_SECONDS)
    [work] = works()
    assert work.hold.until
    server.call("wake_work", workflow_id=work.id)  # as the time would

    worker = [*ONWARD, "worker", "--tag", repository_tag(second.root), "--"]
    with codex.running("Carry on", codex.tool("restore_changes"), "Done.", under=worker) as (model, _):
        eventually(lambda: works()[0].status == "completed")

    assert "this conversation holds the work" in model.heard(0) and second.read("app.py") == "edited\n"
    assert len(works()) == 1


@pytest.mark.settings(clock=None)
def test_claude_code_has_its_brief_and_its_work_after_compaction(server, database, works, first, user_home):
    claude = Cli("claude", first, user_home, {"ONWARD_DATABASE": database})

    def converse(prompt, *script, options=("--continue",)):
        with claude.running(prompt, *script, options=options) as (model, process):
            assert process.wait(PATIENCE_SECONDS) == 0
        return model

    opening = claude.tool("open_work", name="refunds", objective="Add refunds")
    converse("Add refunds", opening, claude.tool("record_progress", dead_ends=["The v1 API"]), "Later.", options=())
    converse("/compact", "<summary>Nothing much.</summary>")
    model = converse("Go on", claude.tool("finish_work", summary="Done"), "Done.")

    assert "Nothing much" in model.heard(0) and "- The v1 API" in model.heard(0)
    assert [work.status for work in works()] == ["completed"]
