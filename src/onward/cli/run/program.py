"""A command in a process group of its own, which ends with this process however this process ends."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from onward.cli.run import guard

SCRIPT = [sys.executable, "-I", "-S", guard.__file__]
LEFTOVER_SECONDS = 1


class Program:
    """It waits to be told to `begin`. Its guard removes `folder` if this process is killed."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], folder: str, *, has_input: bool) -> None:
        waiting, opening = os.pipe()
        self._gate = os.fdopen(opening, "wb", buffering=0)
        with os.fdopen(waiting, "rb"):
            os.set_inheritable(waiting, True)
            self._process = subprocess.Popen(
                [*SCRIPT, "gate", str(waiting), *command],
                env=environment,
                stdin=None if has_input else subprocess.DEVNULL,
                close_fds=False,  # what the user passed on, such as the file of a `<(...)`, is the command's
                process_group=0,
            )
        self.group = self._process.pid
        self._guard = subprocess.Popen(
            [*SCRIPT, "guard", folder],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=self.group,
        )
        self._waiter = ThreadPoolExecutor(1)
        self._change: asyncio.Future[tuple[int, int]] | None = None

    @property
    def status(self) -> int | None:
        """Its exit status, or minus the signal that killed it. None until it has ended."""
        return self._process.returncode

    def begin(self) -> None:
        assert self._guard.stdout
        with self._gate, suppress(BrokenPipeError):
            self._gate.write(self._guard.stdout.read(1))  # GO, once the guard is ready

    async def stopped(self) -> int | None:
        """Wait until it is stopped, and return the signal that stopped it, or None when it has ended."""
        if self.status is None:
            loop = asyncio.get_running_loop()
            self._change = self._change or loop.run_in_executor(self._waiter, os.waitpid, self.group, os.WUNTRACED)
            _, how = await asyncio.shield(self._change)
            self._change = None
            if os.WIFSTOPPED(how):
                return os.WSTOPSIG(how)
            self._process.returncode = os.waitstatus_to_exitcode(how)
        return None

    def signal(self, number: int) -> bool:
        """False if nobody is left in its group."""
        try:
            os.killpg(self.group, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    async def end(self, number: int, patience: float) -> None:
        """Send a signal, and give the command that long to act on it."""
        self.signal(number)
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                self.signal(signal.SIGCONT)
                while await self.stopped():
                    pass

    def keyboard_signal(self) -> int:
        """The interrupt, quit or hang-up that its group got, or 0. Ask once, when it has ended."""
        assert self._guard.stdin and self._guard.stdout
        with suppress(BrokenPipeError):
            self._guard.stdin.write(guard.GO)
        return int.from_bytes(self._guard.stdout.read(1))

    async def outwait_leftovers(self) -> None:
        """What it started gets a moment to end by itself, as a `tee` will, and another after SIGTERM."""
        for number in (0, signal.SIGTERM) if self.status is not None else ():
            give_up_at, are_left = time.monotonic() + LEFTOVER_SECONDS, self.signal(number)
            while are_left and time.monotonic() < give_up_at:
                await asyncio.sleep(0.01)
                are_left = self.signal(0)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        with self._guard:
            self._guard.kill()
        self._waiter.shutdown()
        self._process.wait()
