"""For commands that open the database themselves. They need no key, and work whether or not a server runs."""

from typing import Any

import click

database_option = click.option(
    "--database",
    metavar="TARGET",
    help="A SQLite file or a postgresql:// URL. Default: ONWARD_DATABASE, or else a file in ONWARD_HOME.",
)


def call(database: str | None, operation: str, **arguments: Any) -> Any:
    """Runs one operation as the administrator."""
    import uvloop

    from onward.operations.service import open_service
    from onward.settings import Settings

    async def run() -> Any:
        async with open_service(Settings.from_environment(database=database), embedded=True) as service:
            return await service.call(operation, arguments)

    return uvloop.run(run())
