"""Where each coding agent keeps its settings, and which of its events Onward uses."""

import os
from pathlib import Path
from typing import NamedTuple


class Files(NamedTuple):
    servers: Path
    hooks: Path
    skill: Path


class Host(NamedTuple):
    title: str
    events: dict[str, int]  # with the seconds that the host allows each
    next_steps: str


COMMON = {"SessionStart": 6, "UserPromptSubmit": 6, "PostToolUse": 10, "Stop": 10, "SessionEnd": 3}
HOSTS = {
    "claude": Host(
        "Claude Code", COMMON | {"StopFailure": 10}, "Start `claude`, and approve the `onward` server if it asks."
    ),
    "codex": Host(
        "Codex",
        COMMON | {"Interrupt": 3},
        "Start `codex`, trust the project if it asks, and trust the hooks with /hooks. Until then it skips them.",
    ),
}


def agent_of(host: str | None) -> str | None:
    """Who acts where there is no key. Under `onward run` it must be whoever holds the lease: the SDK's default."""
    return None if os.environ.get("ONWARD_AGENT") or os.environ.get("ONWARD_LEASE_TOKEN") else host


def files_of(host: str, project: Path | None) -> Files:
    """The project's files, or the user's."""
    top, skill = project or Path.home(), Path("skills", "onward", "SKILL.md")
    moved = None if project else os.environ.get("CLAUDE_CONFIG_DIR" if host == "claude" else "CODEX_HOME")
    folder = Path(moved) if moved else top / f".{host}"
    if host == "codex":
        return Files(folder / "config.toml", folder / "hooks.json", top / ".agents" / skill)
    servers = top / ".mcp.json" if project else Path(moved or top, ".claude.json")
    return Files(servers, folder / "settings.json", folder / skill)
