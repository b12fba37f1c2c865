"""`onward list`"""

from datetime import UTC, datetime
from itertools import chain, islice
from typing import TYPE_CHECKING

import click

from onward.cli.connection import connected, every, scope_option, target_options
from onward.cli.output import echo_json, echo_table, json_option, printable
from onward.cli.remedies import advice
from onward.wire.wording import ago, state_of

if TYPE_CHECKING:
    from onward.wire.views import WorkflowView

NAME_WIDTH = 60


@click.command("list")
@click.option("--attention", is_flag=True, help="Only work that needs a person.")
@click.option(
    "--status",
    metavar="STATUS",
    help="Only active, suspected_failed, recoverable, claimed, completed, cancelled or dead_letter work.",
)
@click.option("--tag", metavar="TAG", help="Only work with this tag.")
@click.option("--search", metavar="TEXT", help="Only work with this in its title or objective.")
@scope_option
@click.option("--limit", metavar="N", type=click.IntRange(1, 10**9), default=50, show_default=True, help="At most.")
@json_option
@target_options
def list_work(target: str | None, attention: bool, limit: int, as_json: bool, **filters: str | None) -> None:
    """List work: what needs attention, then the newest."""
    from onward.wire.views import WorkflowView

    with connected(target) as client:
        urgent = every(client, "list_workflows", WorkflowView, needs_attention=True, **filters)
        others = (each for each in every(client, "list_workflows", WorkflowView, **filters) if not each.attention)
        *listed, more = islice(chain(urgent, () if attention else others, [None]), limit + 1)
    workflows = [each for each in listed if each]
    if as_json:
        echo_json(workflows)
    elif workflows:
        _echo(workflows)
    elif attention or any(filters.values()):
        click.echo("No such work.", err=True)
    else:
        click.echo("No work yet. Start some with: onward run NAME -- COMMAND", err=True)
    if more:
        click.echo(f"There is more than these {limit}. Raise --limit, or filter.", err=True)


def _echo(workflows: list["WorkflowView"]) -> None:

    if urgent := [each for each in workflows if each.attention]:
        click.secho("Needs attention", bold=True)
        for each in urgent:
            click.echo(f"  {printable(_name(each))}: " + "\n    ".join(advice(each)))
        click.echo()
    rows = [
        (each.id[:8], _name(each), state_of(each), each.step_count, each.current_agent_id, _age(each), _tags(each))
        for each in workflows
    ]
    echo_table(("ID", "NAME", "STATE", "STEPS", "AGENT", "UPDATED", "TAGS"), rows)


def _name(workflow: "WorkflowView") -> str:
    name = workflow.name or workflow.title
    return name if len(name) <= NAME_WIDTH else name[: NAME_WIDTH - 3] + "..."


def _tags(workflow: "WorkflowView") -> str:
    return ",".join(workflow.tags)


def _age(workflow: "WorkflowView") -> str:
    return ago((datetime.now(UTC) - datetime.fromisoformat(workflow.updated_at)).total_seconds())
