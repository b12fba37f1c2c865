"""`onward ui`"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from onward.cli.connection import database_option
from onward.errors import Error

if TYPE_CHECKING:
    from onward.wire.admin import Identity


@click.command()
@click.option("--no-browser", is_flag=True, help="Print the link without opening it.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="PORT", help="Default: any free port.")
@database_option
def ui(no_browser: bool, port: int, database: str | None) -> None:
    """Open the dashboard, signed in, by a link that works once.

    With ONWARD_URL and ONWARD_API_KEY, it is that server's. Otherwise this command serves one for the database, on
    this machine alone, until it is stopped.
    """
    import threading
    import webbrowser

    from onward.client import connect
    from onward.settings import server_url
    from onward.wire.admin import Identity

    with connect(database, link=False) as client:
        me = client.call("who_am_i", Identity)
    url = "" if database else server_url().rstrip("/")

    def show(link: str) -> None:
        click.echo(link)
        if not no_browser:  # in a thread, because some browsers return only when they are closed
            threading.Thread(target=webbrowser.open, args=(link,), daemon=not url).start()

    if url:
        show(url + (_ask_for_link(url) if me.authenticated else "/ui"))
    else:
        _serve(database, port, me, show)


def _ask_for_link(url: str) -> str:
    import httpx2

    from onward.settings import is_loopback

    headers = {"Authorization": f"Bearer {os.environ['ONWARD_API_KEY'].strip()}"}
    try:
        response = httpx2.post(f"{url}/ui/links", headers=headers, trust_env=not is_loopback(httpx2.URL(url).host))
        return f"/ui/enter?{httpx2.QueryParams(link=response.raise_for_status().json()['link'])}"
    except httpx2.HTTPError as error:
        raise Error(f"The server gave no link ({error}). Sign in at {url}/ui with your key.") from None


def _serve(database: str | None, port: int, me: "Identity", show: Callable[[str], None]) -> None:
    import uvloop

    from onward.cli.serve.processes import stop_on_signal
    from onward.rules.ledger import Caller
    from onward.server.runner import serving_dashboard
    from onward.settings import Settings

    settings = Settings.from_environment(
        database=database, host="127.0.0.1", port=port, public_base_url="", demo_mode=False, cors_origins=()
    )

    async def serve() -> None:
        stop = stop_on_signal()
        async with serving_dashboard(settings, Caller(me.agent_id, me.is_admin)) as link:
            click.echo("Serving the dashboard until you press Ctrl-C. This link works once:", err=True)
            show(link)
            await stop.wait()

    uvloop.run(serve())
