"""Embedded holders' locks. The operating system frees a lock the moment its process dies, and anyone can see that."""

import fcntl
import os
import secrets
import weakref
from collections.abc import Iterator
from pathlib import Path


class HolderLock:
    """Held for as long as this process may hold work. Its `link` goes on every lease that it takes."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.link = f"process-{secrets.token_hex(12)}"
        # Locked before it gets its name, so that no probe finds it free.
        unnamed = folder / f".{self.link}"
        self._file = unnamed.open("xb")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        unnamed.rename(folder / self.link)
        _held.add(self)

    def close(self) -> None:
        """The freed lock stays, as evidence that its holder is gone, until a probe has acted on it."""
        self._file.close()


_held: weakref.WeakSet[HolderLock] = weakref.WeakSet()


def _leave_to_parent() -> None:
    """A forked child shares its parent's locks, and would keep a dead parent looking alive."""
    for lock in _held:
        lock._file.close()


os.register_at_fork(after_in_child=_leave_to_parent)


def freed_locks(folder: Path) -> Iterator[Path]:
    for path in folder.glob("process-*"):
        try:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            continue  # its holder lives, or another probe has cleared it away
        yield path
