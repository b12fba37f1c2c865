"""`onward inbox`, and the commands of `onward handoff` that only look."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING

import click

from onward.cli.connection import connected, every, scope_option, target_options
from onward.cli.output import echo_json, echo_table, json_option, local_time, printable
from onward.wire.wording import spoken

if TYPE_CHECKING:
    from onward.client import Handoff
    from onward.wire.live_state import Verdict
    from onward.wire.offers import HandoffView, Milestone

revision_option = click.option("--revision", metavar="N", type=click.IntRange(1), help="Default: the newest.")
folder_option = click.option(
    "--folder", metavar="DIR", type=click.Path(exists=True, file_okay=False), default=".", help="Of the live state."
)


@contextmanager
def opened(target: str | None, name: str, revision: int | None) -> Iterator["Handoff"]:
    with connected(target) as client:
        yield client.handoff(name, revision)


@click.command()
@click.option("--wait", metavar="SECONDS", type=click.FloatRange(0), default=0, help="Wait for something to come.")
@json_option
@target_options
def inbox(target: str | None, wait: float, as_json: bool) -> None:
    """List offers to you, and questions about your own offers."""
    with connected(target) as client:
        views = [each.view for each in client.inbox(wait=wait)]
    _echo_list(views, as_json, "Your inbox is empty.")


@click.command("list")
@click.option("--limit", metavar="N", type=click.IntRange(1, 10**9), default=50, show_default=True)
@scope_option
@json_option
@target_options
def list_handoffs(target: str | None, limit: int, scope_id: str | None, as_json: bool) -> None:
    """List handoffs, newest first."""
    from onward.wire.offers import HandoffView

    with connected(target) as client:
        views = list(islice(every(client, "list_handoffs", HandoffView, scope_id=scope_id), limit))
    _echo_list(views, as_json, "Nothing was handed off yet.")


@click.command()
@click.argument("name")
@revision_option
@folder_option
@json_option
@target_options
def show(target: str | None, name: str, revision: int | None, folder: str, as_json: bool) -> None:
    """Show a handoff and its history. An open offer is checked here, to show any drift."""
    from onward.wire.offers import Continuity

    with connected(target) as client:
        handoff = client.handoff(name, revision)
        view, timeline, cursor = handoff.view, [], None
        here = handoff.check(folder) if view.offer and view.offer.state == "open" else []
        while True:
            page = client.call("get_work_continuity", Continuity, workflow_id=handoff.id, cursor=cursor)
            timeline += page.timeline
            if not (cursor := page.next_cursor):
                break
    if as_json:
        echo_json({"handoff": view, "here": here, "timeline": timeline})
        return
    echo_handoff(view)
    if here:
        click.secho("\nChecked here", bold=True)
        echo_verdicts(here)
    click.secho("\nHistory", bold=True)
    for milestone in timeline:
        if milestone.kind != "handoff-boundary":
            _echo_milestone(milestone)


def _echo_milestone(milestone: "Milestone") -> None:
    status = spoken(milestone.status or "")
    what = {
        "revision": f"offered revision {milestone.revision}",
        "work-contract": "wrote the contract",
        "task-outcome": f"outcome: {status}",
    }.get(milestone.kind, status)
    said = f" ({milestone.text})" if milestone.text else ""
    click.echo(printable(f"  {local_time(milestone.created_at)}  {milestone.author}: {what}{said}"))
    echo_verdicts(milestone.verdicts, "    ")
    for check in milestone.checks:
        click.echo(printable(f"    {check.name}: {spoken(check.status)}"))


@click.command()
@click.argument("name")
@click.option("--seconds", type=click.FloatRange(0), default=3600, show_default=True, help="At most.")
@json_option
@target_options
def wait(target: str | None, name: str, seconds: float, as_json: bool) -> None:
    """Wait for the answer to an offer. The status is 0 only if it was accepted."""
    with opened(target, name, None) as offer:
        answer = offer.wait(seconds)
    echo_json(offer.view) if as_json else click.echo(printable(f"{offer.name}: {_standing(offer.view)}"))
    raise SystemExit(0 if answer and answer.status == "accepted" else 1)


def _standing(view: "HandoffView") -> str:
    answer, offer = view.answer, view.offer
    if answer is None:
        return "unanswered" + (f", {offer.state}" if offer and offer.state != "open" else "")
    verb = "asks" if answer.status == "needs_clarification" else answer.status
    said = f"{answer.agent_id} {verb}" + (f": {answer.message}" if answer.message else "")
    return f"{said}; outcome: {view.outcome_status}" if view.outcome_status else said


def _echo_list(views: list["HandoffView"], as_json: bool, when_empty: str) -> None:
    if as_json:
        echo_json(views)
    elif not views:
        click.echo(when_empty)
    else:
        rows = [
            (
                view.offer.name if view.offer else view.scope_title,
                view.revision,
                view.sender,
                view.offer and (view.offer.to or "anyone"),
                _standing(view)[:200],
            )
            for view in views
        ]
        echo_table(("NAME", "REVISION", "FROM", "TO", "STANDING"), rows)


def echo_handoff(view: "HandoffView") -> None:
    content, offer = view.content, view.offer
    assert offer is not None
    click.secho(
        printable(f"{offer.name}: revision {view.revision}, from {view.sender} to {offer.to or 'anyone'}"), bold=True
    )
    facts = [
        ("Offer", f"open until {local_time(offer.expires_at)}" if offer.state == "open" else offer.state),
        ("Standing", _standing(view)),
        *([("Warning", "It differs from the boundary that it cites.")] if view.differs_from_boundary else []),
        ("Objective", f"{content.objective} ({content.disposition})"),
        # A statement that cites only the boundary has nothing but the sender's word behind it.
        *(("Cited" if len(each.citations) > 1 else "Declared", each.text) for each in content.state),
        *([("Next", content.next_action.text)] if content.next_action else []),
        *(("Omitted", each.text) for each in content.omissions),
        *(("Expects", f"{spoken(each.kind)} {each.name}: {each.value}") for each in view.fingerprint),
    ]
    for label, text in facts:
        click.echo(printable(f"  {label:11}{text}"))


def echo_verdicts(verdicts: list["Verdict"], indent: str = "  ") -> None:
    for verdict in verdicts:
        click.echo(f"{indent}{verdict.aspect}: {spoken(verdict.result)}")
        for finding in verdict.findings:
            if finding.found != finding.expected:
                click.echo(printable(f"{indent}  {finding}"))
