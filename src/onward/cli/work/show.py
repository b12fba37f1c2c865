"""`onward show` and `onward brief`"""

from typing import TYPE_CHECKING, Any

import click

from onward.cli.connection import found, target_options
from onward.cli.output import echo_json, json_option, local_time, printable
from onward.cli.remedies import advice, remedy, resolutions
from onward.wire.wording import state_of

if TYPE_CHECKING:
    from onward.client import Client
    from onward.wire.views import DoubtView, WorkflowView

RESULT_WIDTH = 500


@click.command()
@click.argument("name")
@click.argument("step", required=False)
@click.option(
    "--limit", metavar="N", type=click.IntRange(1, 1000), default=40, show_default=True, help="Lines of timeline."
)
@json_option
@target_options
def show(target: str | None, name: str, step: str | None, limit: int, as_json: bool) -> None:
    """Show the state and timeline of work, or the result of one STEP.

    NAME is the work's name, or the start of its id.
    """
    with found(target, name) as (client, workflow):
        if step is None:
            _show_work(client, workflow, limit, as_json)
            return
        recorded = client.call("get_step", workflow_id=workflow.id, name=step)
        if not as_json and recorded["state"] != "done":
            raise click.ClickException(printable(f"{step!r} has no result. See: ") + remedy("show", workflow.id))
        echo_json(recorded if as_json else recorded["result"])


@click.command()
@click.argument("name")
@click.option(
    "--characters",
    metavar="N",
    type=click.IntRange(1000, 1_000_000),
    default=10_000,
    show_default=True,
    help="At most.",
)
@json_option
@target_options
def brief(target: str | None, name: str, characters: int, as_json: bool) -> None:
    """Print work so far as Markdown, for a model or a person."""
    with found(target, name) as (client, workflow):
        reply = client.call("get_brief", workflow_id=workflow.id, max_characters=characters)
    if as_json:
        echo_json(reply)
    else:
        click.echo("\n".join(map(printable, reply["markdown"].split("\n"))), nl=False)


def late_result(client: "Client", workflow_id: str, doubt: "DoubtView") -> Any:
    return client.call("get_step", workflow_id=workflow_id, name=doubt.name)["result"]


def shortened(result: Any) -> str:
    import json

    text = json.dumps(result, ensure_ascii=False)
    return printable(text if len(text) <= RESULT_WIDTH else text[:RESULT_WIDTH] + " [cut]")


def _show_work(client: "Client", workflow: "WorkflowView", limit: int, as_json: bool) -> None:
    from msgspec.structs import asdict

    from onward.cli.work import timeline
    from onward.wire.base import Page
    from onward.wire.history import Timeline
    from onward.wire.views import RecoveryPackage
    from onward.wire.work import StepView

    package = client.call("get_recovery_package", RecoveryPackage, workflow_id=workflow.id)
    history = client.call("get_timeline", Timeline, workflow_id=workflow.id)
    steps = client.call("list_steps", Page[StepView], workflow_id=workflow.id, limit=limit, newest_first=True)
    entries = timeline.of_events(history.events)
    entries += [timeline.of_step(workflow.id, step) for step in reversed(steps.items)]
    entries += [timeline.of_note(workflow.id, note) for note in package.notes]
    shown = [entry for entry in timeline.in_order(entries) if entry.at >= history.began_at][-limit:]
    has_earlier = history.has_earlier or steps.has_more or len(shown) < len(entries)
    late = {doubt.name: late_result(client, workflow.id, doubt) for doubt in package.doubts if doubt.has_late_result}
    if as_json:
        echo_json(
            {
                "workflow": package.workflow,
                "doubts": [asdict(doubt) | {"late_result": late.get(doubt.name)} for doubt in package.doubts],
                "artifacts": package.artifacts,
                "timeline": [entry._asdict() for entry in shown],
                "has_earlier": has_earlier,
            }
        )
        return
    click.secho(printable(workflow.name or workflow.title), bold=True)
    _echo_attention(package.workflow, [doubt for doubt in package.doubts if not doubt.running], late)
    _echo_facts(package.workflow, [artifact.name for artifact in package.artifacts])
    click.secho("\nTimeline" + (" (the latest part)" if has_earlier else ""), bold=True)
    for entry in shown:
        click.echo(f"  {entry.line}")


def _echo_attention(workflow: "WorkflowView", doubts: list["DoubtView"], late: dict[str, Any]) -> None:
    if workflow.attention:
        click.secho("\nNeeds attention", bold=True)
        if not doubts:
            click.echo("  " + "\n    ".join(advice(workflow)))
    for doubt in doubts:
        click.echo(
            printable(f"  In doubt: {doubt.name!r}, begun by {doubt.agent_id} at {local_time(doubt.started_at)}")
        )
        click.echo(f"    Its key: {printable(doubt.key)}")
        if doubt.error:
            click.echo(f"    Its error: {printable(doubt.error)}")
        if doubt.name in late:
            click.echo(f"    Its holder sent a result after it was replaced: {shortened(late[doubt.name])}")
        if workflow.status != "cancelled":
            click.echo("    " + "\n    ".join(resolutions(workflow.id, doubt.name)))
    if workflow.attention or doubts:
        click.echo()


def _echo_facts(workflow: "WorkflowView", files: list[str]) -> None:
    hold, state = workflow.hold, state_of(workflow)
    if hold:
        state += f" until {local_time(hold.until)}" if hold.until else ""
        state += f" for {', '.join(hold.agent_ids)}" if hold.agent_ids else ""
        state += f" ({hold.note})" if hold.note else ""
    facts = {
        "State": state,
        "Objective": workflow.objective,
        "Id": workflow.id,
        "Agent": workflow.current_agent_id,
        "Steps": workflow.step_count,
        "Recoveries": f"{workflow.recovery_count}, spending {workflow.recoveries_spent} of {workflow.max_recoveries}",
        "Tags": ", ".join(workflow.tags),
        "Files": ", ".join(dict.fromkeys(files)),
    }
    for label, value in facts.items():
        if value not in (None, ""):
            click.echo(printable(f"  {label:12}{value}"))
