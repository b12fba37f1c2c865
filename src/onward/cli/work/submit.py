"""`onward submit`"""

from collections.abc import Callable
from typing import Any

import click

from onward.cli.connection import connected, scope_option, target_options
from onward.cli.output import json_option
from onward.cli.work.repair import report

_WORK_OPTIONS = [
    click.option("--objective", metavar="TEXT", help="What the work is for. It opens the brief."),
    click.option("--tag", "tags", metavar="TAG", multiple=True, help="For workers to find it by. Repeatable."),
    click.option("--priority", type=click.Choice(["critical", "high", "normal", "low"]), help="Default: normal."),
    click.option("--max-recoveries", metavar="N", type=int, help="Attempts after losses with no progress. Default: 3."),
    click.option("--progress-timeout", metavar="SECONDS", type=float, help="List it as stalled after this long."),
    click.option("--contract", "contract_id", metavar="ID", help="From `onward handoff contract`."),
    scope_option,
]


def work_options(command: Callable[..., None]) -> Callable[..., None]:
    """What new work is created with, named as the SDK names it."""
    for option in reversed(_WORK_OPTIONS):
        command = option(command)
    return command


@click.command()
@click.argument("name")
@work_options
@json_option
@target_options
def submit(target: str | None, name: str, as_json: bool, **options: Any) -> None:
    """Queue new work for a worker. A NAME that exists is left as it is."""
    with connected(target, may_create=True) as client:
        report(client.submit(name, **options), as_json)
