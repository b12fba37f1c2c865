"""Facts about a checkout, among them the tag that all checkouts of one repository share."""

import re
from hashlib import sha256
from pathlib import Path

from onward.git import ask

TAG_PREFIX = "repo:"
LONGEST_CHAIN = 5
# The scheme, the user and the port differ between clones of one repository.
URL = re.compile(r"[\w+]+://([^/]*@)?(?P<host>[^/]+?)(:\d+)?/(?P<path>.*)")
SCP_STYLE = re.compile(r"([^/]*@)?(?P<host>[^/:]+):(?P<path>.*)")


def repository_tag(root: Path) -> str:
    """Made from the remote's address, so it is known at once even in a shallow clone or a long history."""
    return TAG_PREFIX + sha256(_address(root).encode(errors="replace")).hexdigest()[:16]


def _address(folder: Path) -> str:
    """A clone of a local clone has that clone's address. A repository with no remote has its own path."""
    for _ in range(LONGEST_CHAIN):
        remotes = (ask(folder, "remote") or "").split()
        url = remotes and ask(folder, "remote", "get-url", "--", "origin" if "origin" in remotes else remotes[0])
        if not url:
            break
        if not url.startswith("file://") and (remote := URL.fullmatch(url) or SCP_STYLE.fullmatch(url)):
            return f"{remote['host']}/{remote['path'].strip('/').removesuffix('.git')}".lower()
        folder = (folder / url.removeprefix("file://")).resolve()
    return str((folder / (ask(folder, "rev-parse", "--git-common-dir") or ".")).resolve())


def commit_of(root: Path, name: str = "HEAD") -> str | None:
    return ask(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")


def branch_of(root: Path) -> str | None:
    return ask(root, "branch", "--show-current") or None
