"""A command as a step: its standard output is the result."""

import base64
import fcntl
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import click
from msgspec.json import encode

from onward.cli.output import one_line
from onward.cli.run import variables
from onward.errors import Error, InDoubt
from onward.wire.work import MAX_RESULT_BYTES

BINARY = "stdout_base64"


class Failed(Exception):
    __module__ = "builtins"  # so that the reason which a successor reads does not name this module

    def __init__(self, status: int, output: bytes) -> None:
        super().__init__(f"The command exited with status {status}")
        self.status, self.output = status, output


class NotDone(Failed):
    """It is certain that the command changed nothing."""


def run(command: Sequence[str], key: str | None = None, not_done: Sequence[int] = (), stdin: int | None = None) -> Any:
    environment = os.environ | ({variables.EFFECT_KEY: key} if key else {})
    try:
        process = subprocess.Popen(command, env=environment, stdin=stdin, stdout=subprocess.PIPE, close_fds=False)
    except OSError as error:
        click.echo(one_line(f"onward: cannot run {command[0]!r}: {error.strerror}"), err=True)
        raise NotDone(127 if isinstance(error, FileNotFoundError) else 126, b"") from None
    with process:
        assert process.stdout
        output = process.stdout.read(MAX_RESULT_BYTES + 1)
    if len(output) > MAX_RESULT_BYTES:
        raise Error("The command printed over 32 MiB, so nothing was recorded. Have it write a file.")
    if status := process.returncode:
        raise (NotDone if status in not_done else Failed)(status if status > 0 else 128 - status, output)
    return _result_of(output)


def checker(name: str, script: str) -> Callable[[str], Any]:
    denials = 0

    def check(key: str) -> Any:
        nonlocal denials
        try:
            return run(["/bin/sh", "-c", script], key, stdin=subprocess.DEVNULL)
        except Failed as failure:
            if failure.status != 1:
                message = (
                    f"{name!r} is still in doubt: its check exited with {failure.status}, which is neither 0 nor 1."
                )
                raise InDoubt(message, "EFFECT_IN_DOUBT") from None
        denials += 1
        if denials == 2:
            click.echo(one_line(f"onward: no sign of {name!r} yet. Waiting, in case it is under way."), err=True)
        return None

    return check


def _result_of(output: bytes) -> Any:
    """Text is kept as a JSON string, which any other agent can read."""
    try:
        if len(encode(text := output.decode())) <= MAX_RESULT_BYTES:
            return text
    except UnicodeDecodeError:
        pass
    return {BINARY: base64.b64encode(output).decode()}


def output_of(result: Any) -> bytes:
    """A result that the SDK or a person recorded may be any JSON."""
    match result:
        case None:
            return b""
        case str():
            return result.encode()
        case dict() if list(result) == [BINARY] and isinstance(result[BINARY], str):
            return base64.b64decode(result[BINARY])
    return encode(result) + b"\n"


@contextmanager
def using(name: str) -> Iterator[None]:
    """A name used twice in one run is an error. Each step is a process of its own, so files keep count."""
    folder = os.environ.get(variables.RUN_FOLDER)
    if not (folder and Path(folder).is_dir()):  # the lease was passed on to another machine or container
        yield
        return
    used = Error(f"{name!r} was already used in this run. Give each step a name of its own.", "DUPLICATE_STEP_NAME")
    with Path(folder, sha256(os.fsencode(name)).hexdigest()).open("ab") as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise used from None
        if os.fstat(mark.fileno()).st_size:
            raise used
        yield
        mark.write(b"used")
