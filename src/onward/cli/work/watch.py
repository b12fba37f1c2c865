"""`onward watch`"""

import json
import time
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, takewhile
from typing import TYPE_CHECKING

import click

from onward.cli.connection import connected, every, target_options
from onward.cli.output import json_option, printable
from onward.cli.remedies import advice
from onward.errors import Error

if TYPE_CHECKING:
    from onward.cli.work.timeline import Entry
    from onward.client import Client
    from onward.wire.views import EventView, WorkflowView
    from onward.wire.work import StepView

POLL_SECONDS = 0.25
OUTAGE_SECONDS = 60  # long enough for a server to restart
BACKLOG = 20  # events and steps from before the command began
LOOKS_BACK = 8  # among several servers, an event can be committed after one that is listed as newer
ENDED = ("completed", "cancelled", "dead_letter")


@click.command()
@click.argument("name", required=False)
@json_option
@target_options
def watch(target: str | None, name: str | None, as_json: bool) -> None:
    """Follow all work, or NAME with its steps, as it happens.

    With NAME it ends when the work does, with status 0 only if the work completed. JSON comes one object a line.
    """
    with connected(target, timeout=OUTAGE_SECONDS) as client:
        if name is None:
            _watch_all(client, as_json)
        else:
            _watch_one(client, client.call("find_work", name=name)["id"], as_json)


def _watch_all(client: "Client", as_json: bool) -> None:
    from onward.cli.work.timeline import of_events

    @lru_cache(maxsize=1000)
    def label(workflow_id: str) -> str:
        workflow = _workflow(client, workflow_id)
        return printable(workflow.name or workflow.title)

    for events in _new_events(client, "list_events"):
        for entry in of_events(events):
            _echo(entry if as_json else entry._replace(text=f"{label(entry.workflow_id)}: {entry.text}"), as_json)
        time.sleep(POLL_SECONDS)


def _watch_one(client: "Client", workflow_id: str, as_json: bool) -> None:
    from onward.cli.work.timeline import in_order, of_events, of_step

    events, steps = (
        _new_events(client, "list_workflow_events", workflow_id=workflow_id),
        _new_steps(client, workflow_id),
    )
    advised = None
    while True:
        workflow = _workflow(client, workflow_id)  # first, so that whatever came before its end is printed
        for entry in in_order(of_events(next(events)) + [of_step(workflow_id, step) for step in next(steps)]):
            _echo(entry, as_json)
        if workflow.attention and workflow.attention != advised:
            click.echo("\n  ".join(advice(workflow)), err=True)
        advised = workflow.attention
        if workflow.status in ENDED:
            raise SystemExit(0 if workflow.status == "completed" else 1)
        time.sleep(POLL_SECONDS)


def _new_events(client: "Client", operation: str, **arguments: str) -> Iterator[list["EventView"]]:
    """At each look, the events since the look before, oldest first."""
    from onward.wire.views import EventView

    backlog = list(islice(every(client, operation, EventView, **arguments), BACKLOG))
    yield backlog[::-1]
    newest = deque([backlog[0].id if backlog else None], maxlen=LOOKS_BACK)  # at each of the latest looks
    seen: set[str] = set()
    while True:
        recent = list(takewhile(lambda event: event.id != newest[0], every(client, operation, EventView, **arguments)))
        yield [event for event in reversed(recent) if event.id not in seen]
        seen = {event.id for event in recent}
        newest.append(recent[0].id if recent else newest[-1])


def _new_steps(client: "Client", workflow_id: str) -> Iterator[list["StepView"]]:
    """At each look, the steps that have got a result. An effect gets its number first, and its result later."""
    from onward.wire.work import StepView

    newest = 0
    most: int | None = BACKLOG
    unfinished: list[str] = []
    while True:
        steps = every(client, "list_steps", StepView, workflow_id=workflow_id, newest_first=True, limit=BACKLOG)
        fresh = list(islice(takewhile(lambda step: step.number > newest, steps), most))[::-1]  # noqa: B023
        for name in set(unfinished) - {step.name for step in fresh}:
            try:
                step = client.call("get_step", StepView, workflow_id=workflow_id, name=name)
                fresh += [step] if step.number <= newest else []  # if begun again, the next look lists it
            except Error as error:
                if error.code != "STEP_NOT_FOUND":
                    raise
        newest, most = max([newest, *(step.number for step in fresh)]), None
        unfinished = [step.name for step in fresh if step.state != "done"]
        yield [step for step in fresh if step.state == "done"]


def _workflow(client: "Client", workflow_id: str) -> "WorkflowView":
    from onward.wire.views import WorkflowView

    workflow: WorkflowView = client.call("get_workflow", WorkflowView, workflow_id=workflow_id)
    return workflow


def _echo(entry: "Entry", as_json: bool) -> None:
    click.echo(json.dumps(entry._asdict()) if as_json else entry.line)
