"""Checks a set-up by using it: the store, git, and each host's settings, MCP server and hooks."""

import json
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from onward.client import connect
from onward.coding import installing
from onward.coding.checkout import repository_tag
from onward.coding.hooks import trouble_file
from onward.coding.hosts import HOSTS, files_of
from onward.errors import Error
from onward.git import git, root_of
from onward.settings import Settings, server_url
from onward.wire.admin import Identity

PATIENCE_SECONDS = 30
OLDEST_GIT = (2, 30)
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "doctor", "version": "1"}}


class Finding(NamedTuple):
    result: Literal["ok", "warning", "fault"]
    subject: str
    message: str
    remedy: str = ""


def examine(folder: Path) -> Iterator[Finding]:
    yield _store()
    root = root_of(folder)
    try:
        version = git(folder, "--version").decode().strip()
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_GIT:
            yield Finding("fault", "git", f"This is {version}.", "Install git {}.{} or later.".format(*OLDEST_GIT))
        elif root:
            yield Finding("ok", "git", f"{version}, in {root}, whose work is tagged {repository_tag(root)}")
        else:
            yield Finding("warning", "git", "This is no git checkout, so hooks do nothing here.", "Run `git init`.")
    except Error as error:
        yield Finding("fault", "git", "Git does not run.", error.message)
    found = [each for host in HOSTS for project in (root or folder, None) for each in _host(host, project)]
    remedy = "Run `onward install claude` or `onward install codex`."
    yield from found or [Finding("warning", "agents", "Onward is installed in no coding agent.", remedy)]
    try:
        when, what = time.ctime(trouble_file().stat().st_mtime), trouble_file().read_text()
        remedy = "Start the agent with the variables of this shell. The next hook that works clears this."
        yield Finding("warning", "hooks", f"The last hook failed, on {when}. {what}", remedy)
    except FileNotFoundError:
        pass
    except OSError as error:
        yield Finding(
            "fault", "hooks", f"They cannot keep their files: {error}", "Set ONWARD_HOME to a writable folder."
        )


def _store() -> Finding:
    url = server_url()
    try:
        place = url or Settings.from_environment().target
        with connect(link=False, timeout=5) as client:
            me: Identity = client.call("who_am_i", Identity)
    except (Error, OSError) as error:
        remedy = "Check ONWARD_URL, and run `onward serve` there." if url else "Check ONWARD_DATABASE and ONWARD_HOME."
        if getattr(error, "code", "") == "UNAUTHENTICATED":
            remedy = "Set ONWARD_API_KEY to a key from `onward keys create NAME`, run on the server."
        return Finding("fault", "store", str(error), remedy)
    if me.read_only:
        return Finding("fault", "store", "This key may only read.", "Use one from `onward keys create NAME`.")
    return Finding("ok", "store", f"{place}, as {me.agent_id}" if url else f"{place}, with no server")


def _host(host: str, project: Path | None) -> Iterator[Finding]:
    subject, files = f"{host}, {'project' if project else 'user'}", files_of(host, project)
    again = f"Run `onward install {host}{'' if project else ' --user'}`."
    try:
        server = installing.read(files.servers).get(installing.servers_key(host), {}).get("onward")
        settings = installing.read(files.hooks)
        hooks = {
            event: hook["command"]
            for event, groups in settings.get("hooks", {}).items()
            for group in groups
            for hook in filter(installing.is_our_hook, group.get("hooks", ()))
        }
    except (Error, AttributeError, TypeError) as error:
        problem = str(error).removeprefix("Nothing was changed: ") if isinstance(error, Error) else None
        yield Finding("fault", subject, problem or f"{files.servers} or {files.hooks} is malformed.", "Mend the file.")
        return
    if not (server or hooks or files.skill.exists()):
        return
    problems = [
        _server_problem(server, files.servers),
        f"{files.hooks} has no hook for {', '.join(sorted(gone))}."
        if (gone := HOSTS[host].events.keys() - hooks)
        else "",
        *(_hook_problem(command) for command in set(hooks.values())),
    ]
    if not files.skill.exists() or files.skill.read_bytes() != installing.SKILL.read_bytes():
        problems.append(f"The skill at {files.skill} is missing or of another version.")
    faults = [Finding("fault", subject, problem, again) for problem in problems if problem]
    if settings.get("disableAllHooks"):
        faults.append(Finding("fault", subject, "All hooks are off.", f"Remove `disableAllHooks` from {files.hooks}."))
    if server and project and "nrb_" in str(server):
        remedy = "Remove it, rotate the key, and set ONWARD_API_KEY in the environment."
        faults.append(Finding("fault", subject, f"{files.servers} holds an API key, and may be committed.", remedy))
    yield from faults or [Finding("ok", subject, "The MCP server and the hooks run, and the skill is current.")]
    if not shutil.which(host):
        yield Finding("warning", subject, f"`{host}` is not on the PATH.", f"Install {HOSTS[host].title}.")
    if host == "codex" and hooks and not _is_trusted(files.hooks):
        yield Finding("warning", subject, "Codex has no record of trusting these hooks.", HOSTS[host].next_steps)


def _server_problem(server: Any, file: Path) -> str:
    if not server:
        return f"{file} has no MCP server named `onward`."
    if not installing.is_our_server(server):
        return ""  # the user's own entry, such as one over HTTP
    hello = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}) + "\n"
    problem, printed = _try([server.get("command", ""), *server["args"]], hello)
    return "" if '"serverInfo"' in printed else f"The MCP server does not start: {problem or 'it gave no answer'}"


def _hook_problem(command: str) -> str:
    event = json.dumps({"hook_event_name": "Doctor", "session_id": "doctor"})
    problem, _ = _try(shlex.split(command)[1:], event)
    return problem and f"The hooks do not start: {problem}"


def _try(command: list[str], stdin: str) -> tuple[str, str]:
    """What went wrong, if anything, and what was printed. It runs outside the checkout, so that it holds no work."""
    try:
        with tempfile.TemporaryDirectory() as nowhere:
            ran = subprocess.run(
                command, input=stdin, capture_output=True, text=True, cwd=nowhere, timeout=PATIENCE_SECONDS
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error), ""
    return (ran.stderr.strip()[-300:] or f"exit status {ran.returncode}") if ran.returncode else "", ran.stdout


def _is_trusted(hooks_file: Path) -> bool:
    try:
        trusted = installing.read(files_of("codex", None).servers).get("hooks", {}).get("state", {})
    except Error:
        return False
    events = {key.split(":")[-3].replace("_", "") for key in trusted if key.startswith(f"{hooks_file}:")}
    return events >= {event.lower() for event in HOSTS["codex"].events}
