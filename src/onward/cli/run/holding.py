"""Holds work while a command runs, and turns the way that the command ends into the way that the work does."""

import asyncio
import os
import shlex
import shutil
import signal
import sys
import sysconfig
import tempfile
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import click

from onward.cli.connection import WEB
from onward.cli.output import one_line
from onward.cli.remedies import advice
from onward.cli.run import variables
from onward.cli.run.program import Program
from onward.cli.run.terminal import Terminal
from onward.client import AsyncClient, AsyncWork
from onward.errors import Error, InDoubt, LeaseLost
from onward.settings import Settings, server_url
from onward.wire.views import RecoveryPackage, WorkflowView
from onward.wire.wording import state_of

INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
INTERRUPTED_SECONDS = 10
LOST_SECONDS = 2  # short, because a successor may be at work already
# Linux starts no program with a variable of over 128 KiB, and a character takes up to four bytes.
VARIABLE_CHARACTERS = 30_000


@dataclass
class Holder:
    target: str | None
    command: Sequence[str]
    brief_characters: int
    terminal: Terminal | None  # None for a worker, whose commands get no input
    interrupt: int = 0
    _interrupted_at: float = 0
    _was_typed: bool = False
    _programs: set[Program] = field(default_factory=set)
    _suspended: set[Program] = field(default_factory=set)

    def run_until_exit(self, main: Coroutine[Any, Any, int]) -> NoReturn:
        """A signal cancels `main`, which passes it on to the commands. A second one kills them."""

        def on_signal(number: int, task: "asyncio.Task[int]") -> None:
            if time.monotonic() > self._interrupted_at + 0.25:  # `timeout` sends each signal twice
                self.interrupt, self._interrupted_at = self.interrupt or number, time.monotonic()
                task.cancel()

        async def interruptible() -> int:
            task = asyncio.create_task(main)
            for number in INTERRUPTS:
                if signal.getsignal(number) is not signal.SIG_IGN:  # as under `nohup`
                    asyncio.get_running_loop().add_signal_handler(number, on_signal, number, task)
            asyncio.get_running_loop().add_signal_handler(signal.SIGTSTP, self._suspend)
            return await task

        with suppress(asyncio.CancelledError):
            status = asyncio.run(interruptible())
        if self.interrupt in (signal.SIGINT, signal.SIGHUP):
            # A script stops at Ctrl-C only if it gets the signal too, and its command dies of it.
            signal.signal(self.interrupt, signal.SIG_DFL)
            os.kill(0 if self._was_typed else os.getpid(), self.interrupt)
        sys.exit(128 + self.interrupt if self.interrupt else status)

    def _suspend(self) -> None:
        """Ctrl-Z. Nothing renews a lease while we are stopped, so no command may go on."""
        self._suspended |= {program for program in self._programs if program.signal(signal.SIGSTOP)}
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)

    async def hold(self, client: AsyncClient, work: AsyncWork) -> int:
        """Returns the status to exit with."""
        try:
            async with work:
                status = await self._run_command(work)
                if status == variables.IN_DOUBT_STATUS and await _has_doubts(client, work):
                    raise InDoubt("An effect is in doubt.", "EFFECT_IN_DOUBT", {"workflow_id": work.id})
                how = f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
                if status:
                    await work.fail(f"{Path(self.command[0]).name} {how}")
        except InDoubt:
            status, how = variables.IN_DOUBT_STATUS, "left an effect in doubt"
        except Error as error:
            if not (isinstance(error, LeaseLost) or error.code == "WORKFLOW_ALREADY_COMPLETED"):
                raise
            if await _was_handed_off(client, work):
                say(work, "is handed off.")
                return 0
            now = await client.call("get_workflow", WorkflowView, workflow_id=work.id)
            if now.status != "completed" or now.lease_generation != work.workflow.lease_generation:
                say(work, f"is no longer held here (now: {state_of(now)}). Its command has ended.")
                return 1
            status = 0  # the command completed the work itself
        except asyncio.CancelledError:
            say(work, "was interrupted, and is free to be resumed.")
            raise
        if status == 0:
            say(work, "is complete.")
            return 0
        say(work, f"is not complete: its command {how}.")
        for line in advice(await client.call("get_workflow", WorkflowView, workflow_id=work.id)):
            click.echo(f"  {line}", err=True)
        return status if status > 0 else 128 - status

    async def _run_command(self, work: AsyncWork) -> int:
        with tempfile.TemporaryDirectory(prefix="onward-run-", ignore_cleanup_errors=True) as folder:
            environment = await self._environment(work, Path(folder))
            await work.confirm()
            program = Program(self.command, environment, folder, has_input=self.terminal is not None)
            self._programs.add(program)
            try:
                await self._see_out(program, work)
            finally:
                self._programs.remove(program)
                program.kill()
                if self.terminal:
                    self.terminal.take_back()
        if self.interrupt or ((task := asyncio.current_task()) and task.cancelling()):
            raise asyncio.CancelledError
        if not work.is_held:
            await work.confirm()  # which raises the reason
        assert program.status is not None
        return program.status

    async def _see_out(self, program: Program, work: AsyncWork) -> None:
        # In a pipeline another program, such as a pager, may need the terminal. Then it is lent only on demand.
        if self.terminal and os.isatty(0) and os.isatty(1):
            self.terminal.lend(program.group)
        program.begin()
        loop, following = asyncio.get_running_loop(), asyncio.create_task(self._follow(program, work))
        work.on_lost(lambda: loop.call_soon_threadsafe(following.cancel))
        try:
            await following
        except (asyncio.CancelledError, LeaseLost):
            await program.end(self.interrupt or signal.SIGTERM, INTERRUPTED_SECONDS if work.is_held else LOST_SECONDS)
        if program.status is not None:
            typed = program.keyboard_signal()
            if typed and self.terminal and not self.interrupt:
                self.interrupt, self._was_typed = typed, self.terminal.is_lent
            await program.outwait_leftovers()

    async def _follow(self, program: Program, work: AsyncWork) -> None:
        """Until the command ends, stop when a terminal stops it, so that the user's shell sees one job."""
        while stop := await program.stopped():
            if stop == signal.SIGSTOP:
                if program not in self._suspended:
                    continue  # whoever sent that will continue it
                await work.confirm()
            elif self.terminal is None:
                say(work, "asked for the terminal, which a worker's commands do not get.")
                program.signal(signal.SIGKILL)
            elif stop == signal.SIGTSTP or not self.terminal.lend(program.group):
                self.terminal.take_back()
                os.killpg(0, stop)
                await asyncio.sleep(0.05)  # We are back; or, with no shell to stop for, were never stopped.
                await work.confirm()
                self.terminal.lend(program.group)
            self._suspended.discard(program)
            program.signal(signal.SIGCONT)

    async def _environment(self, work: AsyncWork, folder: Path) -> dict[str, str]:
        brief = await work.brief(self.brief_characters)
        (folder / "brief.md").write_text(brief, encoding="utf-8")
        environment = os.environ | {
            variables.WORK_ID: work.id,
            variables.WORK_NAME: work.name,
            variables.LEASE_TOKEN: work.lease_token or "",
            variables.OBJECTIVE: work.workflow.objective,
            variables.BRIEF: brief if len(brief) <= VARIABLE_CHARACTERS else await work.brief(VARIABLE_CHARACTERS),
            variables.BRIEF_FILE: str(folder / "brief.md"),
            variables.RUN_FOLDER: str(folder),
            "PATH": _search_path(),
        }
        environment.pop(variables.EFFECT_KEY, None)
        environment.pop("ONWARD_URL", None)
        place = self.target or server_url() or Settings.from_environment().target
        if "://" not in place:
            place = str(Path(place).expanduser().resolve())  # the command may change its folder
        environment["ONWARD_URL" if place.startswith(WEB) else "ONWARD_DATABASE"] = place
        return environment


def require_program(command: Sequence[str]) -> None:
    """Before any work is touched, because a typing mistake must not spend its recovery budget."""
    if not shutil.which(command[0], path=_search_path()):
        raise Error(f"Cannot run {shlex.quote(command[0])}: no executable file has that name. Check it and PATH.")


def _search_path() -> str:
    """A command will want `onward step` even if `onward` was started by its full path."""
    ours = [] if shutil.which("onward") else [sysconfig.get_path("scripts")]
    return os.pathsep.join(os.get_exec_path() + ours)


def say(work: AsyncWork, news: str) -> None:
    with suppress(OSError):  # after a hang-up there is nobody to tell
        click.echo(one_line(f"onward: {work.name!r} {news}"), err=True)


async def _was_handed_off(client: AsyncClient, work: AsyncWork) -> bool:
    handoff = (await client.call("get_work_continuity", workflow_id=work.id, limit=1))["handoff"]
    return bool(handoff and handoff["offer"] and handoff["offer"]["lease_generation"] == work.workflow.lease_generation)


async def _has_doubts(client: AsyncClient, work: AsyncWork) -> bool:
    return bool((await client.call("get_recovery_package", RecoveryPackage, workflow_id=work.id)).doubts)
