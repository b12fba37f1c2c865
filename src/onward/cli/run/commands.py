"""`onward run` and `onward worker`"""

from typing import TYPE_CHECKING, Any

import click

from onward.cli.connection import scope_option, target_options
from onward.cli.output import one_line
from onward.cli.work.submit import work_options
from onward.errors import Error

if TYPE_CHECKING:
    from onward.cli.run.holding import Holder

command_argument = click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
lease_option = click.option(
    "--lease", "lease_seconds", metavar="SECONDS", type=int, help="How long a hung holder keeps the work. Default: 30."
)
brief_option = click.option(
    "--brief-characters", metavar="N", type=click.IntRange(1000, 1_000_000), default=10_000, help="Default: 10000."
)


@click.command()
@click.argument("name")
@command_argument
@work_options
@click.option("--wait", metavar="SECONDS", type=click.FloatRange(0), default=0, help="Wait for a holder to let go.")
@click.option("--take-over", is_flag=True, help="Replace a live holder, or lift a pause.")
@lease_option
@brief_option
@target_options
def run(target: str | None, name: str, command: tuple[str, ...], brief_characters: int, **options: Any) -> None:
    """Hold work while any program runs.

    Starts the work NAME, or takes it over if its holder is gone. Exit status 0 completes it, any other fails it, and
    an interrupt releases it. Work that is complete runs nothing.

    COMMAND finds the brief in $ONWARD_BRIEF and $ONWARD_BRIEF_FILE, and records progress with `onward step`.
    """
    from onward.cli.run.holding import Holder, require_program, say
    from onward.cli.run.terminal import Terminal
    from onward.client import connect_async

    async def open_and_hold() -> int:
        async with connect_async(target) as client:
            work = await client.work(name, **options)
            if work.finished:
                say(work, "is complete already, so nothing was run.")
                return 0
            if work.workflow.step_count:
                say(work, f"is resumed. Steps recorded so far: {work.workflow.step_count}.")
            return await holder.hold(client, work)

    require_program(command)
    holder = Holder(target, command, brief_characters, Terminal())
    holder.run_until_exit(open_and_hold())


@click.command()
@command_argument
@click.option("--tag", "tags", metavar="TAG", multiple=True, required=True, help="Work must have every tag given.")
@click.option(
    "-n", "--concurrency", metavar="N", type=click.IntRange(1, 256), default=1, help="Commands at a time. Default: 1."
)
@click.option("--drain", is_flag=True, help="End when nothing waits or runs; with status 1 if any command failed.")
@scope_option
@lease_option
@brief_option
@target_options
def worker(
    target: str | None, command: tuple[str, ...], brief_characters: int, concurrency: int, drain: bool, **wanted: Any
) -> None:
    """Run a program for each piece of waiting work.

    Each is held as by `onward run`, with its name in $ONWARD_WORK_NAME and its objective in $ONWARD_OBJECTIVE.
    """
    from onward.cli.run.holding import Holder, require_program

    require_program(command)
    holder = Holder(target, command, brief_characters, None)
    holder.run_until_exit(_take_work(holder, concurrency, drain, wanted))


async def _take_work(holder: "Holder", concurrency: int, drain: bool, wanted: dict[str, Any]) -> int:
    import asyncio

    from onward.cli.run.holding import say
    from onward.client import AsyncWork, connect_async

    async def hold(work: AsyncWork) -> None:
        say(work, "is taken.")
        try:
            statuses.add(await holder.hold(client, work))
        except (Error, OSError) as error:
            say(work, f"is not complete. {error}")
            statuses.add(1)

    async def take(wait: float) -> AsyncWork | None:
        while True:
            try:
                return await client.take(wait=wait, **wanted)
            except Error as error:
                if error.code not in ("SERVICE_UNAVAILABLE", "RATE_LIMITED"):
                    raise
                click.echo(one_line(f"onward: {error} Still trying."), err=True)

    statuses: set[int] = set()
    running: set[asyncio.Task[None]] = set()
    async with connect_async(holder.target) as client:
        if not drain:
            click.echo(one_line(f"onward: waiting for work tagged {', '.join(wanted['tags'])}."), err=True)
        try:
            while True:
                running = {task for task in running if not task.done()}
                if len(running) >= concurrency:
                    await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                elif work := await take(0 if drain else 60):
                    running.add(asyncio.create_task(hold(work)))
                elif drain and running:
                    await asyncio.wait(running, timeout=1, return_when=asyncio.FIRST_COMPLETED)
                elif drain:
                    return int(any(statuses))
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
