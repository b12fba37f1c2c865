"""Restores a snapshot in a checkout. Another agent wrote it, so only git writes files, and git keeps them inside."""

import os
from pathlib import Path

from msgspec import DecodeError, msgpack

from onward.coding.checkout import branch_of, commit_of
from onward.coding.snapshot import Snapshot, parts_of
from onward.errors import Error
from onward.git import GitError, changed_paths, git

NO_HOOKS = ("-c", "core.hooksPath=/dev/null")
APPLY = ("apply", "--whitespace=nowarn")


def restore(root: Path, content: bytes) -> str:
    """Return what was done, for a person or a model."""
    try:
        snapshot = msgpack.decode(content, type=Snapshot)
    except (DecodeError, RecursionError) as error:
        raise _refused(f"this is no save that this version of Onward can read ({error}). Upgrade it.") from None
    head, patch, here = snapshot.head, snapshot.patch, commit_of(root)
    if head and not commit_of(root, head):
        _unpack(root, snapshot)
    has_commits = head is None or (here is not None and _is_ancestor(root, head, here))
    paths = paths_in(root, patch)
    if in_the_way := _local_changes(root, paths):  # those that are the very same change can be passed over
        parts = dict(zip(paths, parts_of(patch), strict=False))
        for path in in_the_way:
            if path in parts and _succeeds(root, *APPLY, "--check", "--reverse", stdin=parts[path]):
                del parts[path]
        patch = b"".join(parts.values())
        in_the_way = _local_changes(root, paths_in(root, patch))
    fits = has_commits and not in_the_way and _succeeds(root, *APPLY, "--check", stdin=patch)
    if has_commits and (not patch or (not fits and _succeeds(root, *APPLY, "--check", "--reverse", stdin=patch))):
        return f"Already here: {snapshot.summary}"
    if in_the_way:
        names = ", ".join(map(repr, in_the_way[:10])) + (" and more" if in_the_way[10:] else "")
        raise _refused(f"it would overwrite local changes to {names}. Commit, stash or move them, and try again.")
    moved = ""
    if head and head != here and not fits:
        moved = f" This checkout is now on {_move(root, head, here, snapshot.branch)}."
    try:
        if patch:
            git(root, *APPLY, stdin=patch)
    except GitError as error:
        raise Error(f"The changes were not restored.{moved} {error}", "NOT_RESTORED") from None
    return f"Restored {snapshot.summary}{moved}"


def _unpack(root: Path, snapshot: Snapshot) -> None:
    missing = f"this checkout lacks commit {snapshot.base}, on which the work builds. Run `git fetch`, and try again."
    if snapshot.base and not commit_of(root, snapshot.base):
        raise _refused(missing)
    try:
        git(root, "index-pack", "--stdin", "--strict", stdin=snapshot.pack)
    except GitError as error:
        raise _refused(f"its commits cannot be added here. Run `git fetch`, and try again. {error}") from None


def paths_in(root: Path, patch: bytes) -> list[str]:
    counted = git(root, *APPLY, "--numstat", "-z", stdin=patch).split(b"\0")[:-1] if patch else []
    paths = list(dict.fromkeys(os.fsdecode(entry.split(b"\t", 2)[2]) for entry in counted))
    if outside := [path for path in paths if Path(path).is_absolute() or {"..", ".git"} & {*Path(path).parts}]:
        raise _refused(f"it names {outside[0]!r}, which is outside the working tree. Do not trust this save.")
    return paths


def _local_changes(root: Path, paths: list[str]) -> list[str]:
    """Those of the paths that are changed here, or that exist without git knowing: ignored files too."""
    unknown = git(root, "ls-files", "-z", "--others", "--", *paths).split(b"\0")[:-1] if paths else []
    return sorted(set(paths).intersection(changed_paths(root)).union(map(os.fsdecode, unknown)))


def _move(root: Path, head: str, here: str | None, branch: str | None) -> str:
    """Bring HEAD to the saved commit. A branch here is only ever moved forward."""
    try:
        if branch and branch == branch_of(root) and (here is None or _is_ancestor(root, here, head)):
            git(root, *NO_HOOKS, "merge", "--ff-only", "--no-overwrite-ignore", "--no-autostash", head)
            return branch
        switch = (*NO_HOOKS, "switch", "--no-overwrite-ignore", "--no-recurse-submodules")
        for name in (branch, f"onward/{head[:12]}"):
            if name and not commit_of(root, name) and _succeeds(root, "check-ref-format", "--branch", name):
                git(root, *switch, f"--create={name}", head)
                return name
        git(root, *switch, "--detach", head)
    except GitError as error:
        raise _refused(f"local changes are in the way of its commits. {error}") from None
    return "a detached HEAD"


def _is_ancestor(root: Path, older: str, newer: str) -> bool:
    return _succeeds(root, "merge-base", "--is-ancestor", older, newer)


def _succeeds(root: Path, *arguments: str, stdin: bytes = b"") -> bool:
    try:
        git(root, *arguments, stdin=stdin)
    except GitError:
        return False
    return True


def _refused(why: str) -> Error:
    return Error(f"Nothing was restored: {why}", "NOT_RESTORED")
