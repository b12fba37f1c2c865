"""`onward step` and `onward note`: progress from inside a command that `onward run` holds work for."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from onward.cli.output import one_line
from onward.cli.run import variables
from onward.cli.run.commands import command_argument
from onward.errors import Error, InDoubt

if TYPE_CHECKING:
    from onward.client import Work


@click.command()
@click.argument("name")
@command_argument
@click.option("--effect", is_flag=True, help="It must not happen twice. Its key is in $ONWARD_EFFECT_KEY.")
@click.option(
    "--check",
    metavar="SHELL",
    help="Run when the effect is in doubt. Exit 0: it happened, and the output is its result. Exit 1: it did not.",
)
@click.option("--idempotent", is_flag=True, help="An effect in doubt may simply run again, with the same key.")
@click.option(
    "--not-done",
    metavar="STATUS",
    type=click.IntRange(1, 255),
    multiple=True,
    help="An exit status that means the effect did not happen. Repeatable.",
)
@click.option(
    "--settle",
    metavar="SECONDS",
    type=click.FloatRange(0, 86_400),
    help="How long after an attempt a check's 'it did not' is believed. Default: 30.",
)
def step(
    name: str,
    command: tuple[str, ...],
    effect: bool,
    check: str | None,
    idempotent: bool,
    not_done: tuple[int, ...],
    settle: float | None,
) -> None:
    """Run a command and record its output, or replay that.

    For scripts under `onward run`. A command that fails is not recorded, and its status is passed on. Every option
    makes the step an effect. An effect in doubt exits with 75, which puts the work on hold if the script does too.
    """
    from onward.cli.run import shell_steps
    from onward.wire.work import SETTLE_SECONDS

    if check is not None and not check.strip():
        raise click.UsageError("--check is empty, so it would always say that the effect happened.")
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a script goes on after Ctrl-C unless its command dies of it
    try:
        with joined() as work, shell_steps.using(name):
            if effect or check or idempotent or not_done or settle is not None:
                result = work.effect(
                    name,
                    lambda key: shell_steps.run(command, key, not_done),
                    check=shell_steps.checker(name, check) if check else None,
                    idempotent=idempotent,
                    not_done=shell_steps.NotDone,
                    settle_seconds=SETTLE_SECONDS if settle is None else settle,
                )
            else:
                result = work.step(name, lambda: shell_steps.run(command))
    except shell_steps.Failed as failure:
        click.echo(failure.output, nl=False)
        raise SystemExit(failure.status) from None
    except InDoubt as error:
        click.echo(one_line(f"onward: {error}"), err=True)
        raise SystemExit(variables.IN_DOUBT_STATUS) from None
    click.echo(shell_steps.output_of(result), nl=False)


@click.command()
@click.argument("remark", required=False)
@click.option("--decision", metavar="TEXT", help="What was decided.")
@click.option("--dead-end", metavar="TEXT", help="What was tried in vain.")
@click.option("--reason", metavar="TEXT", help="Goes with the decision or the dead end.")
@click.option("--plan", metavar="STEP", multiple=True, help="A step that is still to do. Repeatable.")
@click.option("--next", "next_action", metavar="TEXT", help="What a successor should do first.")
def note(remark: str | None, plan: tuple[str, ...], **said: Any) -> None:
    """Add to the brief that a successor gets.

    For commands under `onward run`.
    """
    with joined() as work:
        work.note(remark, plan=plan or None, **said)


@contextmanager
def joined() -> Iterator["Work"]:
    from onward.client import connect

    workflow_id, token = os.environ.get(variables.WORK_ID), os.environ.get(variables.LEASE_TOKEN)
    if not (workflow_id and token):
        raise Error("No work is held here. Start the script with: onward run NAME -- SCRIPT")
    with connect(link=False) as client:
        yield client.join(workflow_id, token)
