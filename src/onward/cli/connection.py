"""How a command reaches work through the SDK: on a server, or embedded in a database, which is the default."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from onward.errors import Error

if TYPE_CHECKING:
    from onward.client import Client
    from onward.wire.views import WorkflowView

Item = TypeVar("Item")

PATIENCE_SECONDS = 10
WEB = ("http://", "https://")

database_option = click.option(
    "--database",
    metavar="TARGET",
    help="A SQLite file or a postgresql:// URL. Default: ONWARD_DATABASE, or else a file in ONWARD_HOME.",
)
scope_option = click.option("--scope", "scope_id", metavar="ID", help="The scope of the work.")


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --url and --database. The command gets `target`, for `connect`; None leaves it to the environment."""

    @click.option("--url", metavar="URL", help="A server, with its key in ONWARD_API_KEY. Default: ONWARD_URL.")
    @database_option
    @wraps(command)
    def with_target(url: str | None, database: str | None, **others: Any) -> None:
        if url is not None and database is not None:
            raise click.UsageError("Give --url or --database, not both.")
        if url is not None and not url.startswith(WEB):
            raise click.UsageError("--url must start with http:// or https://. For a database, use --database.")
        if database is not None and (not database or database.startswith(WEB)):
            raise click.UsageError("--database takes a SQLite file or a postgresql:// URL. For a server, use --url.")
        command(target=url or database, **others)

    return with_target


def connected(target: str | None, *, may_create: bool = False, timeout: float = PATIENCE_SECONDS) -> "Client":
    """A client for a command that holds no work. A mistyped path must not pass for an empty database."""
    from onward.client import connect

    if target and "://" not in target and not may_create and not Path(target).expanduser().exists():
        raise Error(f"There is no database at {target}. Check --database.")
    return connect(target, timeout=timeout, link=False)


@contextmanager
def found(target: str | None, name: str) -> Iterator[tuple["Client", "WorkflowView"]]:
    """The work of that name, or whose id starts so."""
    from onward.wire.views import WorkflowView

    with connected(target) as client:
        yield client, client.call("find_work", WorkflowView, name=name)


def every(client: "Client", operation: str, kind: type[Item], **arguments: Any) -> Iterator[Item]:
    """The items of a list. A page is fetched only when it is reached."""
    from onward.wire.base import Page

    page: Page[Item] = Page([], None, has_more=True)
    while page.has_more:
        page = client.call(operation, Page[kind], cursor=page.next_cursor, **arguments)  # type: ignore[valid-type]
        yield from page.items
