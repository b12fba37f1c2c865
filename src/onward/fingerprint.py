"""The live state of a folder: taken where work is handed off, and observed again where it is received."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from onward.errors import Error
from onward.git import ask, changed_paths, root_of
from onward.wire.live_state import MISSING, PRESENT, Probe

GIT = (Probe("git_commit", "HEAD"), Probe("git_changes", "uncommitted"))
ACCESS = {"read": os.R_OK, "write": os.W_OK}


def take(
    folder: Path,
    *,
    git: bool = False,
    files: Sequence[str | os.PathLike[str]] = (),
    commands: Sequence[str] = (),
    permissions: Sequence[str] = (),
) -> list[Probe]:
    """The state of the checkout and the files, then what the work needs, which the sender itself may lack."""
    wanted = [*(GIT if git else ()), *(Probe("file", _relative(folder, file)) for file in files)]
    state = observe(folder, wanted)
    for probe in state:
        if probe.value == MISSING:
            fault = f"There is no file {probe.name!r} in" if probe.kind == "file" else "There is no git checkout at"
            raise Error(f"Not handed off. {fault} {folder.resolve()}. Check the folder.", "NO_FINGERPRINT")
    return [
        *state,
        *(Probe("command", each) for each in commands),
        *(Probe("permission", each) for each in permissions),
    ]


def observe(folder: Path, expected: Sequence[Probe]) -> list[Probe]:
    """What is found here, for each probe that can be checked here. No command that a probe names is run."""
    return [Probe(probe.kind, probe.name, value) for probe in expected if (value := _value(folder, probe))]


def _value(folder: Path, probe: Probe) -> str | None:
    match probe.kind, *probe.name.split(":", 1):
        case "git_commit" | "git_changes", *_:
            if (root := root_of(folder)) is None:
                return MISSING
            return (
                _changes(root)
                if probe.kind == "git_changes"
                else ask(root, "rev-parse", "-q", "--verify", "HEAD") or "none"
            )
        case "file", *_:
            # The name comes from another agent, and the digest goes back to it.
            path = Path(os.path.realpath(folder / probe.name))
            return _digest(path) if path.is_relative_to(folder.resolve()) else None
        case "command", *_:
            is_there = shutil.which(folder.resolve() / probe.name if os.sep in probe.name else probe.name) is not None
        case "permission", "env", variable:
            is_there = bool(os.environ.get(variable))
        case "permission", "read" | "write" as access, name:
            is_there = os.access(folder / name, ACCESS[access])
        case _:
            return None
    return PRESENT if is_there else MISSING


def _relative(folder: Path, file: str | os.PathLike[str]) -> str:
    path, inside = (folder / file).resolve(), folder.resolve()
    if not path.is_relative_to(inside):
        raise Error(f"Not handed off. {file} is outside {inside}, where a receiver looks. Attach it.", "NO_FINGERPRINT")
    return path.relative_to(inside).as_posix()


def _digest(path: Path) -> str:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # reading a pipe would wait for ever
        return MISSING
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _changes(root: Path) -> str:
    """By names and contents alone, so that the same changes in another clone come out the same, staged or not."""
    paths, whole = changed_paths(root), hashlib.sha256()
    for path in paths:
        content = os.readlink(root / path) if (root / path).is_symlink() else _digest(root / path)
        whole.update(os.fsencode(f"{path}\0{content}\0"))
    return f"{len(paths)} changed ({whole.hexdigest()[:32]})" if paths else "none"
