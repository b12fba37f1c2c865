"""Captures a checkout's uncommitted work: a pack of its unpushed commits, and a patch for the rest.

Git works on an index and an object folder of its own here, so nothing in the repository changes.
"""

import os
import re
import tempfile
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, msgpack

from onward.coding.checkout import branch_of, commit_of
from onward.coding.sensitive import holds_secret, is_secret_name
from onward.git import ask, changed_paths, git

MAX_FILE_BYTES, MAX_PATCH_BYTES, MAX_PACK_BYTES = 5 * 1_048_576, 16 * 1_048_576, 8 * 1_048_576
MAX_FILES, MAX_COMMITS, MAX_NAMED = 2000, 200, 200
SECRET, LARGE, NO_ROOM = "looks like a secret", "too large", "no room left"
LOCAL = "this checkout's own agent settings"
# Untracked, these hold one machine's paths and perhaps its keys, and the other checkout has its own.
AGENT_SETTINGS = re.compile(r"\.mcp\.json\Z|\.claude/settings|\.codex/|\.(claude|agents)/skills/onward/")

Commit = Annotated[str, Meta(pattern=r"^[0-9a-f]{40}([0-9a-f]{24})?\Z")]


class Snapshot(Struct):
    branch: str | None
    base: Commit | None  # what another checkout must have already
    head: Commit | None  # what the patch applies to
    commits: int = 0
    pack: bytes = b""
    files: int = 0
    patch: bytes = b""
    left_out: list[str] = []

    @property
    def is_empty(self) -> bool:
        return not (self.commits or self.patch or any(LOCAL not in each for each in self.left_out))

    @property
    def summary(self) -> str:
        place = f"{self.branch or 'a detached HEAD'} at {(self.head or 'its start')[:12]}"
        left_out = f" Left out: {'; '.join(self.left_out)}." if self.left_out else ""
        return f"{self.files} changed file(s) and {self.commits} unpushed commit(s) on {place}.{left_out}"

    def encoded(self) -> bytes:
        return msgpack.encode(self)


def capture(root: Path, since: str | None = None) -> Snapshot:
    """In a repository with no remote, the commits after `since` count as unpushed."""
    head, branch, paths = commit_of(root), branch_of(root), changed_paths(root)
    snapshot = Snapshot(branch and _shown(branch), head, head)
    if head:
        has_remote = git(root, "for-each-ref", "--count=1", "refs/remotes")
        pushed = ["--remotes"] if has_remote else [since] if since and commit_of(root, since) else []
        if not _pack_commits(root, snapshot, [head, "--not", *pushed]):
            snapshot.head = snapshot.base
            committed = git(root, "diff-tree", "-r", "-z", "--name-only", _tree(root, snapshot.base), head)
            paths = sorted({*paths, *_names(committed)})
    if kept := _choose(root, snapshot, paths):
        _make_patch(root, snapshot, kept)
    if (more := len(snapshot.left_out) - MAX_NAMED) > 0:
        snapshot.left_out[MAX_NAMED:] = [f"{more} more"]
    return snapshot


def glance(root: Path) -> str:
    """Differs after any edit, and costs far less than a capture, because it reads no file."""
    facts: list[object] = [commit_of(root)]
    for path in changed_paths(root):
        status = (root / path).lstat() if os.path.lexists(root / path) else None
        facts += [path, status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns)]
    return sha256(ascii(facts).encode()).hexdigest()


def _pack_commits(root: Path, snapshot: Snapshot, unpushed: list[str]) -> bool:
    """A commit cannot travel without one of its files. If one must stay behind, the patch carries the others."""
    commits = [line.split() for line in git(root, "rev-list", "--first-parent", "--parents", *unpushed).splitlines()]
    if not commits:
        return True
    snapshot.base = commits[-1][1].decode() if commits[-1][1:] else None
    why = None
    if len(commits) > MAX_COMMITS:
        why = "too many"
    elif b"\n~" in git(
        root, "rev-list", "--objects", f"--filter=blob:limit={MAX_FILE_BYTES + 1}", "--filter-print-omitted", *unpushed
    ):
        why = f"a file in them is {LARGE}"
    else:
        listed = git(root, "rev-list", *unpushed)
        show = ("diff-tree", "--stdin", "-r", "--root", "--cc")
        names = _names(git(root, *show, "-z", "--name-only", "--no-commit-id", "--diff-filter=d", stdin=listed))
        if any(map(is_secret_name, names)) or holds_secret(git(root, *show, "-v", "-p", "-a", "-U0", stdin=listed)):
            why = f"something in them {SECRET}"
        else:
            objects = git(root, "rev-list", "--objects", *unpushed)
            pack = git(root, "pack-objects", "--stdout", "--quiet", "--threads=1", stdin=objects)
            if len(pack) <= MAX_PACK_BYTES:
                snapshot.commits, snapshot.pack = len(listed.split()), pack
                return True
    snapshot.left_out.append(f"the unpushed commits, whose changes are saved as uncommitted ({why or LARGE})")
    return False


def _choose(root: Path, snapshot: Snapshot, paths: list[str]) -> list[str]:
    """When not all fit, tracked files come first, then those near the top: a forgotten build folder comes last."""
    sizes = {path: (root / path).lstat().st_size if os.path.lexists(root / path) else 0 for path in paths}
    untracked = set(_names(git(root, "ls-files", "-z", "--others", "--exclude-standard"))) if paths else set()
    # A patch holds what a file was, too, so deleting a large one is a large change.
    if snapshot.head and (tracked := [path for path in paths if path.isprintable() and path not in untracked]):
        asked = os.fsencode("".join(f"{snapshot.head}:{path}\n" for path in tracked))
        earlier = git(root, "cat-file", "--batch-check=%(objectsize)", stdin=asked).splitlines()
        sizes |= {path: max(sizes[path], int(was)) for path, was in zip(tracked, earlier, strict=True) if was.isdigit()}
    kept: list[str] = []
    room = MAX_PATCH_BYTES
    for path in sorted(paths, key=lambda path: (path in untracked, path.count("/"), sizes[path])):
        file = root / path
        if is_secret_name(path):
            why = SECRET
        elif path in untracked and AGENT_SETTINGS.match(path):
            why = LOCAL
        elif not file.is_symlink() and os.path.lexists(file / ".git"):
            why = "another repository"
        elif sizes[path] > MAX_FILE_BYTES:
            why = LARGE
        elif sizes[path] > room or len(kept) == MAX_FILES:
            why = NO_ROOM
        elif _is_file(root, path) and not file.is_symlink() and not os.access(file, os.R_OK):
            why = "not readable"
        else:
            kept.append(path)
            room -= sizes[path]
            continue
        snapshot.left_out.append(f"{_shown(path)} ({why})")
    return kept


def _make_patch(root: Path, snapshot: Snapshot, paths: list[str]) -> None:
    tree, present = _tree(root, snapshot.head), {path for path in paths if _is_file(root, path)}
    with tempfile.TemporaryDirectory(prefix="onward-") as scratch:
        objects = str(root / (ask(root, "rev-parse", "--git-path", "objects") or ""))
        Path(scratch, "info").mkdir()
        Path(scratch, "info", "alternates").write_bytes(os.fsencode(objects))
        env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_OBJECT_DIRECTORY": scratch}

        def aside(*arguments: str, given: set[str] | None = None) -> bytes:
            plain = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "-c", "core.safecrlf=false")
            stdin = b"".join(os.fsencode(path) + b"\0" for path in given or ())
            return git(root, *plain, "-c", "core.hooksPath=/dev/null", *arguments, stdin=stdin, env=env)

        aside("read-tree", tree)
        if gone := set(paths) - present:
            aside("update-index", "--force-remove", "-z", "--stdin", given=gone)
        aside("update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=present)
        changed = _names(aside("diff-index", "--cached", "-z", "--name-only", tree))
        patch = aside("diff-index", "--cached", "--binary", "--patch", tree)
    kept, room = [], MAX_PATCH_BYTES * 5 // 4  # binary content grows by a quarter
    for path, part in zip(changed, parts_of(patch), strict=True):
        is_opaque = b"\nGIT binary patch\n" in part and path in present and not (root / path).is_symlink()
        if len(part) > room:
            snapshot.left_out.append(f"{_shown(path)} ({LARGE})")
        elif holds_secret((root / path).read_bytes() if is_opaque else part):
            snapshot.left_out.append(f"{_shown(path)} ({SECRET})")
        else:
            kept.append(part)
            room -= len(part)
    snapshot.files, snapshot.patch = len(kept), b"".join(kept)


def parts_of(patch: bytes) -> list[bytes]:
    """One for each file. A file that changed its type has two pieces under the same header."""
    pieces = filter(None, re.split(rb"(?m)^(?=diff --git )", patch))
    return [b"".join(group) for _, group in groupby(pieces, key=lambda piece: piece.partition(b"\n")[0])]


def _is_file(root: Path, path: str) -> bool:
    """As git sees it: a link is a file, and nothing lies beyond one."""
    file = root / path
    return (file.is_symlink() or file.is_file()) and not any((root / up).is_symlink() for up in Path(path).parents[:-1])


def _tree(root: Path, commit: str | None) -> str:
    return commit or git(root, "hash-object", "-t", "tree", "--stdin").decode().strip()


def _names(listed: bytes) -> list[str]:
    return [os.fsdecode(name) for name in listed.split(b"\0") if name]


def _shown(path: str) -> str:
    return path if path.isprintable() else ascii(path)
