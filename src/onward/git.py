"""Runs git. Hooks import this, so it imports little."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from onward.errors import Error

# Inherited from a git hook or an alias, these would point git at another repository than the folder's.
REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")


class GitError(Error):
    """Git refused, or is not installed."""


def git(folder: Path, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
    """What git prints. It takes no optional lock, so a command that reads never rewrites the index."""
    inherited = {name: value for name, value in os.environ.items() if name not in REDIRECTS}
    try:
        ran = subprocess.run(
            ["git", "--no-optional-locks", "--literal-pathspecs", "-C", folder, *arguments],
            input=stdin,
            capture_output=True,
            env={**inherited, **(env or {})},
        )
    except FileNotFoundError:
        raise GitError("Git is not on the PATH. Install it.", "GIT_FAILED") from None
    if ran.returncode:
        raise GitError(f"Git refused: {ran.stderr.decode(errors='replace').strip()[-1000:]}", "GIT_FAILED")
    return ran.stdout


def ask(folder: Path, *arguments: str) -> str | None:
    """Git's answer as text, or None where it says no."""
    try:
        return os.fsdecode(git(folder, *arguments)).removesuffix("\n")
    except GitError:
        return None


def root_of(folder: Path) -> Path | None:
    """The top of the checkout that holds the folder."""
    root = ask(folder, "rev-parse", "--show-toplevel")
    return Path(root) if root else None


def changed_paths(root: Path) -> list[str]:
    """Every path that differs from HEAD, staged or not, and every untracked one that git does not ignore."""
    status = git(root, "status", "--porcelain", "-z", "--untracked-files=all", "--no-renames")
    return sorted({os.fsdecode(entry[3:]) for entry in status.split(b"\0") if entry})
