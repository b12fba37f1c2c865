"""`onward mcp`, `install`, `hook`, `apply` and `doctor`. A hook passes through here, so imports wait until needed."""

import sys
from pathlib import Path

import click

from onward.cli.connection import connected, target_options
from onward.cli.output import echo_json, json_option, one_line, printable
from onward.coding.hosts import HOSTS, agent_of
from onward.errors import Error
from onward.git import root_of

HOST = click.Choice(list(HOSTS))
resume_option = click.option(
    "--resume-after",
    metavar="MINUTES",
    type=click.IntRange(1, 525_600),
    help="This long after a usage limit, queue the work for `onward worker`. By default it waits for a person.",
)


@click.command()
@click.option(
    "--tools", type=click.Choice(["work", "handoff"]), default="work", help="`handoff` is the protocol's set."
)
@click.option("--host", type=HOST, help="Share work with this coding agent's hooks, and save the checkout.")
@resume_option
def mcp(tools: str, host: str | None, resume_after: int | None) -> None:
    """Serve MCP on standard input and output.

    It uses ONWARD_URL and ONWARD_API_KEY if they are set, and otherwise the database, with no server.
    """
    import asyncio

    from onward.mcp.process import ConversationHolder, ProcessHolder
    from onward.mcp.transports import serve_stdio

    root = root_of(Path.cwd())
    if host and root:
        holder: ProcessHolder = ConversationHolder(agent_of(host), root, host, resume_after)
    else:
        holder = ProcessHolder(agent_of(host), root)
    asyncio.run(serve_stdio(holder, tools))


@click.command(hidden=True, context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
@click.option("--host", default="")
@click.option("--seconds", type=float, help="Give up after this long. Default: just within the installed timeout.")
@resume_option
def hook(host: str, resume_after: int | None, seconds: float | None) -> None:
    """Handle one event of a coding agent, read from standard input. `onward install` sets this up."""
    from onward.coding import hooks

    hooks.run(host, sys.stdin.buffer.read(), resume_after, seconds)


@click.command()
@click.argument("host", type=HOST)
@click.option("--user", "for_user", is_flag=True, help="For all your projects, in place of this one.")
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@click.option("--undo", is_flag=True, help="Remove what was installed.")
@click.option("--command", metavar="COMMAND", help="How to run Onward, such as `onward`. Default: this Python.")
@resume_option
def install(
    host: str, for_user: bool, dry_run: bool, undo: bool, command: str | None, resume_after: int | None
) -> None:
    """Add the MCP server, the skill and the hooks to Claude Code or Codex."""
    import difflib
    import shlex

    from onward.coding import installing

    try:
        # -P keeps the project's own modules from standing in for Python's or ours.
        words = shlex.split(command or "") or [sys.executable, "-P", "-m", "onward"]
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--command") from None
    project = None if for_user else root_of(Path.cwd()) or Path.cwd()
    options = ["--resume-after", str(resume_after)] if resume_after else []
    changes = installing.changes(host, project, None if undo else words, options)
    for change in changes:
        if dry_run:  # with no context, because these files may hold other programs' secrets
            path = str(change.path)
            for line in difflib.unified_diff(change.shown.splitlines(), change.after.splitlines(), path, path, n=0):
                click.echo(printable(line.rstrip("\n").expandtabs(4)))
        else:
            installing.make(change)
            click.echo(printable(f"{'Wrote' if change.after else 'Removed'} {change.path}"))
    if not changes:
        click.echo("Nothing to change.")
    elif not (dry_run or undo):
        click.echo(f"{HOSTS[host].next_steps} `onward doctor` checks the set-up.")


@click.command()
@click.argument("name", required=False)
@click.option("--save", metavar="NAME", help="An earlier conversation's save, in place of the latest.")
@target_options
def apply(name: str | None, save: str | None, target: str | None) -> None:
    """Restore a coding agent's unpushed commits and uncommitted changes in this checkout.

    NAME may be left out if this repository has one piece of open work. Local changes are never overwritten.
    """
    import asyncio

    from onward.coding.briefing import fetch_save, unfinished
    from onward.coding.checkout import repository_tag
    from onward.coding.restoring import restore

    if (root := root_of(Path.cwd())) is None:
        raise Error("This is no git checkout. Run it in a clone of the work's repository.")
    with connected(target) as client:
        if name is None:
            found = asyncio.run(unfinished(client.aio, tag=repository_tag(root)))
            if len(found) != 1:
                names = ", ".join(workflow.name or workflow.id for workflow in found) or "see `onward list`"
                raise Error(f"This repository has {len(found)} pieces of open work. Name one: {names}.")
            name = found[0].id
        content, others = asyncio.run(fetch_save(client.aio, client.call("find_work", name=name)["id"], save))
    click.echo(printable(restore(root, content) + others))


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check the store, git and the coding agents' set-up, and say how to mend each fault."""
    from onward.coding.doctor import Finding, examine

    findings = [
        Finding(result, subject, one_line(message), one_line(remedy))
        for result, subject, message, remedy in examine(Path.cwd())
    ]
    if as_json:
        echo_json([finding._asdict() for finding in findings])
    else:
        for result, subject, message, remedy in findings:
            click.echo(f"{result:<8} {subject}: {message}" + (f"\n{'':<8} {remedy}" if remedy else ""))
    sys.exit(any(finding.result == "fault" for finding in findings))
