"""`onward resolve`, `cancel`, `reopen` and `wake`"""

from typing import TYPE_CHECKING, Any

import click

from onward.cli.connection import found, target_options
from onward.cli.output import echo_json, json_option, printable
from onward.cli.remedies import advice
from onward.cli.work.show import late_result, shortened
from onward.errors import Error
from onward.wire.wording import state_of

if TYPE_CHECKING:
    from onward.wire.views import WorkflowView

reason_option = click.option("--reason", metavar="TEXT", help="Why, for the timeline.")


@click.command()
@click.argument("name")
@click.argument("step")
@click.option("--done", is_flag=True, help="It happened. It will not run again.")
@click.option("--retry", is_flag=True, help="It did not happen. The next holder runs it.")
@click.option("--result", metavar="JSON", help="With --done: what the effect returns from now on.")
@click.option("--force", is_flag=True, help="With --retry: although a late result says that it happened.")
@json_option
@target_options
def resolve(
    target: str | None, name: str, step: str, done: bool, retry: bool, result: str | None, force: bool, as_json: bool
) -> None:
    """Settle an effect in doubt, once you have seen what happened.

    Without --result, --done records the late result if there is one, and null if not.
    """
    from onward.wire.views import RecoveryPackage, WorkflowView

    if done == retry:
        raise click.UsageError("Say what happened: --done if the effect took place, or --retry if it did not.")
    if retry and result is not None:
        raise click.UsageError("--result goes with --done: an effect that did not happen has none.")
    verdict: dict[str, Any] = {"outcome": "done" if done else "not_done"} | (
        {} if result is None else {"result": _json(result)}
    )
    with found(target, name) as (client, workflow):
        doubts = client.call("get_recovery_package", RecoveryPackage, workflow_id=workflow.id).doubts
        doubt = next((each for each in doubts if each.name == step), None)
        if doubt is None and not (done and workflow.hold and workflow.hold.reason == "review"):
            others = ", ".join(repr(each.name) for each in doubts[:10]) or "nothing"
            raise Error(f"No effect named {step!r} is in doubt in {name!r}. In doubt: {others}.")
        if doubt and doubt.has_late_result:
            late = shortened(late_result(client, workflow.id, doubt))
            click.echo(f"Its holder sent a result after it was replaced: {late}", err=True)
            if retry and not force:
                raise Error("Nothing changed: it seems to have happened. Use --done, or add --force to repeat it.")
        verdict["started_at"] = doubt.started_at if doubt else None
        workflow = client.call("resolve_effect", WorkflowView, workflow_id=workflow.id, name=step, **verdict)
    if not as_json:
        click.echo(printable(f"{step!r} " + ("is recorded as done." if done else "will run again.")))
    report(workflow, as_json)


@click.command()
@click.argument("name")
@reason_option
@json_option
@target_options
def cancel(target: str | None, name: str, reason: str | None, as_json: bool) -> None:
    """End work for good. Its holder is told to stop."""
    _change(target, name, as_json, "cancel_workflow", reason=reason or "onward cancel")


@click.command()
@click.argument("name")
@reason_option
@json_option
@target_options
def reopen(target: str | None, name: str, reason: str | None, as_json: bool) -> None:
    """Give a dead letter one more attempt."""
    _change(target, name, as_json, "reopen_workflow", reason=reason)


@click.command()
@click.argument("name")
@json_option
@target_options
def wake(target: str | None, name: str, as_json: bool) -> None:
    """Return paused or held work to the queue."""
    _change(target, name, as_json, "wake_work")


def report(workflow: "WorkflowView", as_json: bool) -> None:
    """Where the work stands after a change."""

    if as_json:
        echo_json(workflow)
        return
    click.echo(printable(f"{workflow.name or workflow.title} ({workflow.id[:8]}): {state_of(workflow)}"))
    for line in advice(workflow):
        click.echo(f"  {line}")


def _change(target: str | None, name: str, as_json: bool, operation: str, **arguments: Any) -> None:
    from onward.wire.views import WorkflowView

    with found(target, name) as (client, workflow):
        report(client.call(operation, WorkflowView, workflow_id=workflow.id, **arguments), as_json)


def _json(text: str) -> Any:
    from msgspec import DecodeError, json

    try:
        return json.decode(text)
    except (DecodeError, RecursionError) as error:
        raise click.UsageError(f"""--result is not JSON ({error}). Quote text twice: --result '"ch_1"'""") from None
