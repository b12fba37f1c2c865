"""What the hooks and the MCP server of one conversation know in common: a private file, changed under a lock.

Each hook is a new process, so the lease token lives here between events, and nowhere else.
"""

import fcntl
import os
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

from msgspec import DecodeError, Struct, json

from onward.coding.transcript import Transcript
from onward.settings import home

KEPT_SECONDS = 90 * 86_400


class Holding(Struct):
    workflow_id: str
    generation: int
    token: str | None  # None while the work is paused or lost, and may be held again if nobody else has been
    automatic: bool = False  # a hook opened it because files changed, and the agent has not taken it up
    lent: bool = False  # `onward run` holds and renews the lease


class State(Struct):
    root: str = ""
    since: str | None = None  # the commit at which the work began
    seen: str = ""  # the digest of the last snapshot that needs no saving
    glance: str = ""  # of the checkout, after the last tool call
    save_after: float = 0
    prompt: str = ""
    transcript: Transcript = Transcript()
    in_turn: bool = False
    holding: Holding | None = None
    joined: str = ""  # the digest of the last token that `onward run` lent
    keeper: int = 0  # the MCP server that renews the lease
    news: str = ""  # for the model, at the next event that can carry it

    @property
    def is_kept(self) -> bool:
        try:
            return self.keeper > 0 and os.kill(self.keeper, 0) is None  # type: ignore[func-returns-value]
        except OSError:
            return False


def folder() -> Path:
    path = home() / "conversations"
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.mkdir(mode=0o700, exist_ok=True)
    return path


def key_of(host: str, session_id: str) -> str:
    return f"{host}-{sha256(session_id.encode()).hexdigest()[:12]}"


def lock(key: str) -> BinaryIO:
    """Wait for the conversation's lock. Closing the file frees it, and so does dying."""
    file = (folder() / f"{key}.lock").open("wb")
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


def load(key: str) -> State:
    try:
        return json.decode((folder() / f"{key}.json").read_bytes(), type=State)
    except (FileNotFoundError, DecodeError):
        return State()


def store(key: str, state: State) -> None:
    _replace(f"{key}.json", json.encode(state))


def point_to(host: str, key: str) -> None:
    """A host starts its hooks and its MCP server itself, so their common parent tells the server its conversation."""
    _replace(f"host-{host}-{os.getppid()}", key.encode())


def pointed_to(host: str, host_pid: int, *, after: float) -> str | None:
    with suppress(FileNotFoundError):
        pointer = folder() / f"host-{host}-{host_pid}"
        if pointer.stat().st_mtime > after:  # an older one was left by another process with that id
            return pointer.read_text()
    return None


def forget_old() -> None:
    for path in folder().iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - (86_400 if path.name.startswith("host-") else KEPT_SECONDS):
                path.unlink()


def _replace(name: str, content: bytes) -> None:
    draft = folder() / f".{os.getpid()}"
    with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(content)
    draft.replace(draft.with_name(name))
