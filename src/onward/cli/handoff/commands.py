"""`onward handoff`: the commands that change a handoff."""

from collections.abc import Callable
from typing import Any

import click

from onward.cli.connection import connected, found, scope_option, target_options
from onward.cli.handoff.views import (
    echo_handoff,
    echo_verdicts,
    folder_option,
    list_handoffs,
    opened,
    revision_option,
    show,
    wait,
)
from onward.cli.output import echo_json, json_option, printable
from onward.cli.run.commands import brief_option, lease_option
from onward.cli.run.step import joined

ASPECTS = ("live_state", "capability", "authorization")


@click.group(commands=[list_handoffs, show, wait])
def handoff() -> None:
    """Hand work to another agent, or answer an offer."""


def _many(name: str, parameter: str, metavar: str, text: str, **more: Any) -> Callable[[Any], Any]:
    return click.option(name, parameter, metavar=metavar, multiple=True, help=f"{text} Repeatable.", **more)


@handoff.command()
@click.argument("name", required=False)
@click.option("--to", metavar="AGENT", help="Default: whoever accepts first.")
@click.option("--next", "next_action", metavar="TEXT", help="What the receiver should do first.")
@_many("--state", "state", "TEXT", "What the record does not show.")
@_many("--omission", "omissions", "TEXT", "What was not done or not checked.")
@click.option("--disposition", type=click.Choice(["continuable", "blocked", "complete"]), default="continuable")
@click.option("--expires", "expires_seconds", metavar="SECONDS", type=float, default=3600, help="Default: 3600.")
@click.option("--git", is_flag=True, help="The receiver must have this commit and these uncommitted changes.")
@_many("--file", "files", "PATH", "The receiver must have this file, as it is now.")
@_many("--command", "commands", "NAME", "The work needs this command.")
@_many("--permission", "permissions", "NEED", "env:NAME, read:PATH, write:PATH, or words to attest to.")
@folder_option
@click.option("--preview", is_flag=True, help="Show the handoff, and write nothing.")
@json_option
@target_options
def send(target: str | None, name: str | None, preview: bool, as_json: bool, **terms: Any) -> None:
    """Hand off the work that `onward run` holds, or the waiting work NAME.

    Under `onward run`, make this the last command: the lease ends with it.
    """
    if name is None:
        with joined() as work:
            view = work.preview_handoff(**terms) if preview else work.hand_off(**terms).view
    elif preview:
        raise click.UsageError("Only a holder can preview. Use it under `onward run`, without NAME.")
    else:
        with found(target, name) as (client, workflow):
            view = client.work(workflow.id).hand_off(**terms).view  # if that fails, closing releases the work
    echo_json(view) if as_json else echo_handoff(view)


@handoff.command()
@click.argument("name")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option(
    "--attest",
    type=click.Choice([*ASPECTS, "all"]),
    multiple=True,
    help="Confirm this on your own word, though it has drifted or was not checked. Repeatable.",
)
@click.option("--message", metavar="TEXT", help="For the sender.")
@revision_option
@folder_option
@lease_option
@brief_option
@target_options
def accept(
    target: str | None,
    name: str,
    command: tuple[str, ...],
    attest: tuple[str, ...],
    revision: int | None,
    lease_seconds: int | None,
    brief_characters: int,
    **how: Any,
) -> None:
    """Check an offer here, and accept it.

    With a COMMAND, take the work too and hold it as `onward run` does. Without one nothing starts, and the work stays
    reserved for you.
    """
    from onward.cli.run.holding import Holder, require_program, say
    from onward.cli.run.terminal import Terminal
    from onward.client import connect_async

    async def take_and_hold() -> int:
        async with connect_async(target) as client:
            offer = await client.handoff(name, revision)
            work = await offer.take(lease_seconds=lease_seconds, **how)
            say(work, f"is taken from {offer.sender}, as of revision {offer.revision}.")
            return await holder.hold(client, work)

    how["attest"] = "all" in attest or attest
    if command:
        require_program(command)
        holder = Holder(target, command, brief_characters, Terminal())
        holder.run_until_exit(take_and_hold())
    with opened(target, name, revision) as offer:
        offer.accept(**how)
        click.echo(printable(f"Accepted revision {offer.revision} of {offer.name!r}. It is reserved for you."))
        echo_verdicts(offer.view.answer.verdicts if offer.view.answer else [])


@handoff.command()
@click.argument("name")
@click.argument("reason")
@revision_option
@folder_option
@target_options
def decline(target: str | None, name: str, reason: str, revision: int | None, folder: str) -> None:
    """Decline an offer, which returns the work to the queue."""
    with opened(target, name, revision) as offer:
        offer.decline(reason, folder=folder)
        click.echo(printable(f"Declined {offer.name!r}. It is back in the queue."))


@handoff.command()
@click.argument("name")
@click.argument("question")
@revision_option
@folder_option
@target_options
def ask(target: str | None, name: str, question: str, revision: int | None, folder: str) -> None:
    """Ask the sender a question."""
    with opened(target, name, revision) as offer:
        offer.ask(question, folder=folder)
        click.echo(printable(f"Asked {offer.sender}. The answer will come to your inbox."))


@handoff.command()
@click.argument("name")
@click.argument("answer")
@revision_option
@target_options
def clarify(target: str | None, name: str, answer: str, revision: int | None) -> None:
    """Answer a question about your offer."""
    with opened(target, name, revision) as offer:
        click.echo(printable(f"Revision {offer.clarify(answer).revision} of {offer.name!r} is on offer."))


@handoff.command()
@click.argument("summary")
@_many("--check", "checks", "NAME=STATUS", "passed, failed, skipped, timed_out, unavailable, cancelled or unknown.")
@click.option("--failed", is_flag=True, help="Fail the work, where the default is to complete it.")
def outcome(summary: str, checks: tuple[str, ...], failed: bool) -> None:
    """End the work that is held here, with the checks that were made."""
    if not all("=" in check for check in checks):
        raise click.UsageError("--check takes NAME=STATUS, such as tests=passed.")
    results: dict[str, Any] = dict(check.rsplit("=", 1) for check in checks)
    with joined() as work:
        (work.fail if failed else work.complete)(summary, checks=results)


@handoff.command()
@click.argument("contract_id", metavar="ID")
@click.option("--objective", metavar="TEXT", required=True, help="What the work is for.")
@_many("--done-when", "done_when", "TEXT", "A criterion of completion.", required=True)
@_many("--exclude", "exclusions", "TEXT", "What is out of scope.")
@scope_option
@target_options
def contract(target: str | None, contract_id: str, **terms: Any) -> None:
    """Record a work contract, for new work to cite with --contract."""
    with connected(target, may_create=True) as client:
        click.echo(printable(client.create_contract(contract_id, **terms)))
