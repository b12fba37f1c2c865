"""`onward serve`"""

from typing import Any

import click

from onward.cli.connection import database_option


@click.command()
@click.option("--host", help="The address to listen on. Default: 127.0.0.1.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="PORT", help="Default: 8000. With 0, any free port.")
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    metavar="N",
    default=1,
    envvar="ONWARD_WORKERS",
    help="Processes that share the port. Default: 1.",
)
@click.option("--log-format", type=click.Choice(["text", "json"]), help="Default: text.")
@database_option
def serve(workers: int, **options: Any) -> None:
    """Serve everything on one port, after migrating the database."""
    from onward.cli.serve.processes import run
    from onward.settings import Settings

    run(Settings.from_environment(**options), workers)
