"""Adds Onward to a coding agent's settings, or takes it out. Everything else in those files stays."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from onward.coding.hosts import HOSTS, files_of
from onward.errors import Error

SKILL = Path(__file__).parent / "onward" / "SKILL.md"
SKILL_MARK = "  installed-by: onward\n"
GRACE = "mcp_optional_startup_grace_ms = 10000  # for the onward server\n"
# Codex gives an MCP server only the variables that are named. Their values are written nowhere.
VARIABLES = """
    ONWARD_URL ONWARD_API_KEY ONWARD_DATABASE ONWARD_POSTGRES_SCHEMA ONWARD_HOME XDG_DATA_HOME ONWARD_AGENT
    ONWARD_WORK_ID ONWARD_LEASE_TOKEN ONWARD_MIN_LEASE_SECONDS ONWARD_MAX_LEASE_SECONDS
""".split()  # noqa: SIM905


class Change(NamedTuple):
    """An empty text stands for no file. `shown` is the old text laid out as the new one is, for a short diff."""

    path: Path
    shown: str
    after: str


def changes(host: str, project: Path | None, command: list[str] | None, options: list[str]) -> list[Change]:
    """What installing would change, with `command` as the way to run Onward. With None, what undoing would."""
    files = files_of(host, project)
    server: dict[str, Any] | None = None
    if command:
        server = {"command": command[0], "args": [*command[1:], "mcp", "--host", host, *options]}
    # With `exec` the hook's parent is the host itself, as the MCP server's is.
    hook = f"exec {shlex.join([*command, 'hook', '--host', host, *options])}" if command else None
    servers = _edited(files.servers, partial(_set_server, host, server))
    if host == "codex":
        servers = servers._replace(after=_with_grace(servers.after, wanted=command is not None))
    planned = [
        servers,
        _edited(files.hooks, partial(_set_hooks, host, hook)),
        _skill(files.skill, wanted=command is not None),
    ]
    return [change for change in planned if change.shown != change.after]


def make(change: Change) -> None:
    path = change.path.resolve()  # a link into someone's dotfiles stays a link
    if change.after or change.path.is_symlink():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        draft.touch(0o600 if path.name == ".claude.json" else 0o666)
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.write_text(change.after or ("{}\n" if change.path.suffix == ".json" else ""), encoding="utf-8")
        draft.replace(path)
        return
    path.unlink()
    with suppress(OSError):  # at the first folder that holds something else
        for folder in change.path.parents:
            if folder.name not in ("onward", "skills", ".agents", ".claude", ".codex"):
                break
            folder.rmdir()


def read(path: Path) -> Any:
    text = _text(path)
    try:
        return tomlkit.parse(text) if path.suffix == ".toml" else json.loads(text.strip() or "{}")
    except (ValueError, tomlkit.exceptions.TOMLKitError) as error:
        raise Error(f"Nothing was changed: {path} cannot be read ({error}). Mend it first.") from None


def servers_key(host: str) -> str:
    return "mcp_servers" if host == "codex" else "mcpServers"


def is_our_hook(hook: dict[str, Any]) -> bool:
    return bool(re.match(r"exec .* hook --host (claude|codex)\b", str(hook.get("command"))))


def is_our_server(server: dict[str, Any]) -> bool:
    return "mcp" in server.get("args", ())


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.exists() else ""


def _edited(path: Path, edit: Callable[[Any], None]) -> Change:
    def laid_out() -> str:
        if path.suffix == ".toml":
            return (text := tomlkit.dumps(document).rstrip("\n")) and text + "\n"
        indent = re.search(r"^[ \t]+", _text(path), re.MULTILINE)
        return json.dumps(document, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n" if document else ""

    document = read(path)
    before = laid_out()
    try:
        edit(document)
    except (AttributeError, TypeError):
        raise Error(f"Nothing was changed: {path} is not shaped as its program documents. Mend it first.") from None
    except Error as error:
        raise Error(f"Nothing was changed: {path} {error}") from None
    return Change(path, before, laid_out())


def _set_server(host: str, server: dict[str, Any] | None, document: Any) -> None:
    key = servers_key(host)
    present = document.get(key, {}).get("onward")
    if server is None:
        if present is not None and is_our_server(present):
            del document[key]["onward"]
            if not document[key]:
                del document[key]
    elif present is not None and not is_our_server(present):
        raise Error("has another MCP server named `onward`. Rename or remove it first.")
    else:
        if host == "codex":
            server = server | {"env_vars": list(dict.fromkeys([*(present or {}).get("env_vars", ()), *VARIABLES]))}
        if present is None and key in document:
            document[key]["onward"] = server
        elif present is None:
            document[key] = {"onward": server}
        else:
            present.update({name: value for name, value in server.items() if present.get(name) != value})


def _with_grace(text: str, *, wanted: bool) -> str:
    """Without this, Codex's first request goes out before our server has started, and the model has no tools."""
    text = text.replace(GRACE, "")
    return GRACE + text if wanted and GRACE.split()[0] not in text else text


def _set_hooks(host: str, command: str | None, document: Any) -> None:
    """Ours are changed where they stand, because Codex remembers its trust in a hook by its position."""
    events = document.get("hooks", {})
    for event, seconds in HOSTS[host].events.items():
        groups = events.get(event, [])
        ours = [(group, hook) for group in groups for hook in group.get("hooks", ()) if is_our_hook(hook)]
        if command:
            wanted = {"type": "command", "command": command, "timeout": seconds}
            if ours:
                ours.pop(0)[1].update(wanted)
            else:
                groups.append({"hooks": [wanted]})
            document["hooks"], events[event] = events, groups
        for group, hook in ours:
            group["hooks"].remove(hook)
            if not group["hooks"]:
                groups.remove(group)
            if not groups:
                del events[event]
            if not events:
                del document["hooks"]


def _skill(path: Path, *, wanted: bool) -> Change:
    before = _text(path)
    if before and SKILL_MARK not in before:
        if wanted:
            raise Error(f"Nothing was changed: {path} is another skill named `onward`. Move it first.")
        return Change(path, before, before)
    return Change(path, before, SKILL.read_text(encoding="utf-8") if wanted else "")
