"""The demo's surroundings: a server, agent processes and a narrator, all gone when it ends."""

import asyncio
import json
import os
import signal
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import click

from onward.errors import Error
from onward.server.runner import Server, serving
from onward.settings import Settings

BEAT_SECONDS = 0.27
PATIENCE_SECONDS = 60
COLOURS = {"ada": "cyan", "bob": "magenta", "onward": "blue"}


class Agent:
    """A process that runs a part from agents.py. It reports each thing that it does, and then waits for a cue."""

    def __init__(self, name: str, process: asyncio.subprocess.Process) -> None:
        self.name, self.process = name, process

    async def next(self, expected: str) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(b"\n")
        report: dict[str, Any] = json.loads(await self.process.stdout.readline() or '{"did": "nothing more"}')
        if report["did"] != expected:
            raise Error(f"The demo went wrong: {self.name} reported {report}, and not {expected!r}.")
        return report

    async def kill(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.wait()


class Stage:
    def __init__(self, folder: Path, server: Server, cleanup: AsyncExitStack) -> None:
        self.folder, self.url, self._service, self._cleanup = folder, server.url, server.service, cleanup
        self._keys: dict[str, str] = {}

    async def call(self, operation: str, **arguments: Any) -> Any:
        return await self._service.call(operation, arguments)

    async def start(self, name: str, part: str) -> Agent:
        if name not in self._keys:
            self._keys[name] = (await self.call("create_api_key", agent_id=name)).api_key
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "onward.cli.demo.agents", part, self.folder),
            env=os.environ | {"ONWARD_URL": self.url, "ONWARD_API_KEY": self._keys[name]},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the demo, which then ends its agents
        )
        self._cleanup.push_async_callback((agent := Agent(name, process)).kill)
        return agent

    async def heading(self, text: str) -> None:
        await _tell("\n" + click.style(text, bold=True), beats=2)

    async def say(self, who: str, text: str, aside: str = "") -> None:
        speaker = click.style(f"{who:8}", fg=COLOURS.get(who, "yellow"))
        await _tell(f"  {speaker}" + (f"{text:34}{click.style(aside, dim=True)}" if aside else text))

    async def alarm(self, text: str) -> None:
        await _tell(f"  {'':8}{click.style(text, fg='red', bold=True)}", beats=2)

    async def check(self, claim: str, holds: bool) -> None:
        if not holds:
            raise Error(f"The demo went wrong. This is not so: {claim}")
        await _tell(f"  {click.style('checked ', fg='green')}{claim}")


async def _tell(line: str, beats: int = 1) -> None:
    click.echo(line)
    if sys.stdout.isatty():  # a person is reading along
        await asyncio.sleep(beats * BEAT_SECONDS)


def perform(story: Callable[[Stage], Awaitable[None]]) -> None:
    async def staged(folder: Path) -> None:
        task = asyncio.current_task()
        assert task
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        settings = Settings(database=str(folder / "onward.db"), port=0)
        async with serving(settings) as server, AsyncExitStack() as cleanup, asyncio.timeout(PATIENCE_SECONDS):
            await story(Stage(folder, server, cleanup))

    for name in [name for name in os.environ if name.startswith(("ONWARD_", "PROMETHEUS_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="onward-demo-") as folder:
        os.environ["ONWARD_HOME"] = folder
        try:
            asyncio.run(staged(Path(folder)))
        except asyncio.CancelledError:
            raise click.Abort from None
        except TimeoutError:
            raise Error(f"The demo did not end within {PATIENCE_SECONDS} s. Is this machine very busy?") from None
