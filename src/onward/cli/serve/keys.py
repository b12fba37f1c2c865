"""`onward keys`. It opens the database itself, so it needs no key and no server."""

from typing import TYPE_CHECKING, Any

import click

from onward.cli.connection import database_option
from onward.cli.output import echo_json, echo_table, json_option, printable

if TYPE_CHECKING:
    from onward.wire.admin import KeyView


@click.group()
def keys() -> None:
    """Create, list, rotate and revoke API keys."""


@keys.command()
@click.argument("agent")
@click.option("--admin", "is_admin", is_flag=True, help="May also cancel or reopen any work, and manage keys.")
@click.option("--read-only", is_flag=True, help="May not write.")
@click.option("--scope", "scope_ids", metavar="ID", multiple=True, help="Limit the key to this scope. Repeatable.")
@click.option("--label", help="A note for `keys list`.")
@database_option
def create(agent: str, database: str | None, **rights: Any) -> None:
    """Print a new key for AGENT. It cannot be shown again."""
    click.echo(_call(database, "create_api_key", agent_id=agent, **rights).api_key)


@keys.command("list")
@database_option
@json_option
def list_keys(database: str | None, as_json: bool) -> None:
    """List the keys, without their secrets."""
    found = _call(database, "list_api_keys").items
    if as_json:
        echo_json(found)
    else:
        echo_table(("AGENT", "RIGHTS", "SCOPES", "STATE", "CREATED", "LABEL"), map(_row, found))


@keys.command()
@click.argument("agent")
@click.option(
    "--overlap",
    metavar="SECONDS",
    type=click.IntRange(min=0),
    default=3600,
    show_default=True,
    help="How long the old key goes on working.",
)
@database_option
def rotate(agent: str, overlap: int, database: str | None) -> None:
    """Print a new key for AGENT, with the rights of the old one."""
    click.echo(_call(database, "rotate_api_key", agent_id=agent, overlap_seconds=overlap).api_key)


@keys.command()
@click.argument("agent")
@database_option
def revoke(agent: str, database: str | None) -> None:
    """End AGENT's keys, on every server within a second."""
    _call(database, "revoke_api_key", agent_id=agent)
    click.echo(f"Revoked every key of {printable(agent)}.", err=True)


def _row(key: "KeyView") -> tuple[object, ...]:
    rights = ("admin, " if key.is_admin else "") + ("read" if key.read_only else "read, write")
    state = f"{'ends' if key.live else 'ended'} {key.ends_at[:19]}Z" if key.ends_at else "live"
    return key.agent_id, rights, ", ".join(key.scope_ids) or "all", state, f"{key.created_at[:19]}Z", key.label


def _call(database: str | None, operation: str, **arguments: Any) -> Any:
    """Runs one operation as the administrator."""
    import uvloop

    from onward.operations.service import open_service
    from onward.settings import Settings

    async def run() -> Any:
        async with open_service(Settings.from_environment(database=database), embedded=True) as service:
            return await service.call(operation, arguments)

    return uvloop.run(run())
