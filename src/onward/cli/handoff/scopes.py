"""`onward scopes`"""

import click

from onward.cli.connection import connected, target_options
from onward.cli.output import echo_json, echo_table, json_option


@click.group()
def scopes() -> None:
    """Create and list scopes, to which keys can be limited."""


@scopes.command()
@click.argument("title")
@click.option("--parent", metavar="ID", help="The scope to put it under.")
@target_options
def create(target: str | None, title: str, parent: str | None) -> None:
    """Print the id of the scope with this title and parent, creating it if this command has not before."""
    from hashlib import sha256

    key = sha256(f"onward scopes create {parent} {title}".encode()).hexdigest()
    with connected(target, may_create=True) as client:
        scope = client.call("create_scope", title=title, summary=title, parent_scope_id=parent, idempotency_key=key)
    click.echo(scope["scope_id"])


@scopes.command("list")
@json_option
@target_options
def list_scopes(target: str | None, as_json: bool) -> None:
    """List the scopes that you may see."""
    with connected(target) as client:
        found = client.call("list_scopes")["items"]
    if as_json:
        echo_json(found)
    else:
        echo_table(
            ("ID", "PARENT", "TITLE"), ((each["scope_id"], each["parent_scope_id"], each["title"]) for each in found)
        )
