"""`onward install` and `onward doctor`."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from onward.cli import main
from tests.support.checkouts import Checkout
from tests.support.processes import free_port

THEIR_HOOKS = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "notify é"}]}]}, "other": [1]}
THEIR_TOML = '# mine\nmodel = "x"  # stays\n\n[mcp_servers.other]\ncommand = "other"\n\n[tui]\ntheme = "dark"\n'


def onward(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture(autouse=True)
def project(first, monkeypatch):
    (first.root / "deep").mkdir()
    monkeypatch.chdir(first.root / "deep")
    return first


@pytest.fixture(params=["project", "user"])
def place(request, project, user_home):
    return (project, []) if request.param == "project" else (Checkout(user_home), ["--user"])


@pytest.mark.parametrize("host", ["claude", "codex"])
@pytest.mark.parametrize("has_settings", [True, False])
def test_an_install_keeps_settings_and_can_be_previewed_repeated_and_undone(place, host, has_settings, monkeypatch):
    folder, where = place
    monkeypatch.setenv("ONWARD_API_KEY", "nrb_secret")
    servers, hooks = (".claude.json" if where else ".mcp.json"), ".claude/settings.json"
    theirs = json.dumps({"mcpServers": {"other": {"command": "other", "env": {"KEY": "private"}}}}, indent="\t") + "\n"
    if host == "codex":
        servers, hooks, theirs = ".codex/config.toml", ".codex/hooks.json", THEIR_TOML
    if has_settings:
        folder.write({servers: theirs, hooks: json.dumps(THEIR_HOOKS, indent=4, ensure_ascii=False) + "\n"})
    before, folders = folder.files(), {path for path in folder.root.rglob("*") if path.is_dir()}

    preview = onward("install", host, *where, "--dry-run")
    assert "SessionStart" in preview and "private" not in preview and folder.files() == before

    onward("install", host, *where)
    installed = folder.files()
    listed = (
        tomllib.loads(folder.read(servers))["mcp_servers"]
        if host == "codex"
        else json.loads(folder.read(servers))["mcpServers"]
    )
    assert listed.keys() == ({"onward", "other"} if has_settings else {"onward"})
    assert "nrb_secret" not in str(installed)
    assert onward("install", host, *where) == "Nothing to change.\n"

    onward("install", host, *where, "--resume-after", "90", "--command", "onward")
    stop = [hook["command"] for group in json.loads(folder.read(hooks))["hooks"]["Stop"] for hook in group["hooks"]]
    assert stop == ["notify é"] * has_settings + [f"exec onward hook --host {host} --resume-after 90"]

    onward("install", host, *where, "--undo")
    assert folder.files() == before and folders == {path for path in folder.root.rglob("*") if path.is_dir()}


@pytest.mark.parametrize(
    "files",
    [
        {".claude/settings.json": "{ // a comment"},
        {".claude/settings.json": '{"hooks": []}'},
        {".mcp.json": '{"mcpServers": {"onward": {"type": "http", "url": "http://127.0.0.1/mcp"}}}'},
        {".claude/skills/onward/SKILL.md": "my own skill"},
    ],
)
def test_an_install_that_would_lose_something_changes_nothing(project, files):
    before = project.write(files).files()
    assert next(iter(files)) in onward("install", "claude", status=1)
    assert project.files() == before


def test_a_linked_private_settings_file_stays_so(user_home, tmp_path, monkeypatch):
    dotfile = tmp_path / "dotfile.json"
    dotfile.write_text("{}")
    dotfile.chmod(0o600)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(user_home))
    (user_home / "settings.json").symlink_to(dotfile)

    onward("install", "claude", "--user")

    assert "SessionStart" in dotfile.read_text() and dotfile.stat().st_mode & 0o777 == 0o600


def test_the_skill_is_valid(project):
    onward("install", "codex")
    validate = [Path(sys.executable).with_name("agentskills"), "validate", project.root / ".agents/skills/onward"]
    ran = subprocess.run(validate, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_the_doctor_passes_a_good_set_up_in_a_project_that_has_modules_of_our_names(project, monkeypatch):
    assert "onward install claude" in onward("doctor")
    project.write({"json.py": "raise SystemExit(3)", "onward.py": "raise SystemExit(3)"})
    onward("install", "codex")

    findings = [(each["result"], each["subject"]) for each in json.loads(onward("doctor", "--json"))]
    assert findings[:3] == [("ok", "store"), ("ok", "git"), ("ok", "codex, project")]
    command = json.loads(project.read(".codex/hooks.json"))["hooks"]["Stop"][0]["hooks"][0]["command"]
    assert subprocess.run(command, shell=True, cwd=project.root, input=b"").returncode == 0


@pytest.mark.only_on("sqlite")
def test_the_doctor_names_each_fault_and_its_remedy(project, server, monkeypatch):
    onward("install", "claude", "--command", "/moved/onward")
    settings = json.loads(project.read(".claude/settings.json"))
    del settings["hooks"]["Stop"]
    project.write(
        {".claude/settings.json": json.dumps(settings | {"disableAllHooks": True}), ".codex/config.toml": "["}
    )
    (project.root / ".claude/skills/onward/SKILL.md").unlink()
    monkeypatch.setenv("ONWARD_URL", server.url)

    report = onward("doctor", status=1)

    faults = ["MCP server does not start", "hooks do not start", "no hook for Stop", "skill at", "disableAllHooks"]
    assert all(part in report for part in [*faults, "config.toml", "onward install claude", "ONWARD_API_KEY"])
    monkeypatch.setenv("ONWARD_URL", f"http://127.0.0.1:{free_port()}")
    assert "onward serve" in onward("doctor", status=1)
