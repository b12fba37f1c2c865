"""Puts a server together and runs it on one port."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple

import uvicorn
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.websockets import WebSocketClose

from onward.engine.committer import Clock
from onward.errors import Error
from onward.operations.service import Service, open_service
from onward.operations.table import OPERATIONS
from onward.rules.ledger import Caller
from onward.server.connections import HttpConnection, LinkConnection, drop_stalled
from onward.server.dashboard.access import Access
from onward.server.dashboard.app import Dashboard
from onward.server.docs import documentation_pages
from onward.server.gate import Gate
from onward.server.gauges import Gauges
from onward.server.http import Http
from onward.server.link import Links
from onward.server.mcp import mcp_pages
from onward.server.metrics import CONTENT_TYPE, Metrics
from onward.settings import Settings
from onward.wire.link import MAX_FRAME_BYTES

SHUTDOWN_SECONDS = 15


class Server(NamedTuple):
    url: str
    service: Service


class Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to whoever runs `serving`."""
        yield


def listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise Error(
            f"Cannot listen on {settings.host}:{settings.port}: {cause}. Choose another --port or --host."
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def serving(
    settings: Settings, *, clock: Clock | None = None, listener: socket.socket | None = None
) -> AsyncIterator[Server]:
    """Serve until the block ends, then answer what is in flight. Workers pass the `listener` that they share."""
    with listener or listen(settings) as listener:
        async with open_service(settings, clock=clock) as service:
            metrics, gauges = Metrics(), Gauges(service)
            service.committer.observers.append(metrics.observe)
            gate = Gate(service, metrics)
            links = Links(service, gate)

            async def show_metrics(request: Request) -> Response:
                return Response(metrics.render() + await gauges.render(), media_type=CONTENT_TYPE)

            pages = [Route("/metrics", show_metrics), *documentation_pages(settings), *mcp_pages(service, gate)]
            pages += Dashboard(service, gate, Access(service)).routes()
            async with _running(Http(service, gate, metrics, OPERATIONS.values(), pages, links), listener):
                try:
                    yield Server(url_of(listener), service)
                finally:
                    links.stopping = True
                    service.wakeups.close()


@asynccontextmanager
async def serving_dashboard(settings: Settings, owner: Caller) -> AsyncIterator[str]:
    """Serve the dashboard alone, and yield a link that signs `owner` in.

    It is embedded: agents cannot reach it, so it must not judge whether they are alive.
    """
    with listen(settings) as listener:
        async with open_service(settings, embedded=True) as service:
            metrics, access = Metrics(), Access(service, owner)
            gate = Gate(service, metrics)
            pages = Dashboard(service, gate, access).routes()
            async with _running(Http(service, gate, metrics, (), pages, WebSocketClose()), listener):
                yield f"{url_of(listener)}/ui/enter?link={await access.issue('link', access.owner_hash)}"


@asynccontextmanager
async def _running(app: Http, listener: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        http=HttpConnection,
        ws=LinkConnection,
        ws_max_size=MAX_FRAME_BYTES,
        ws_per_message_deflate=False,
        ws_ping_timeout=None,  # a holder too busy to answer a ping is slow, not dead; its lease decides
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    server = Uvicorn(config)
    running = asyncio.create_task(server.serve([listener]))
    watching = asyncio.create_task(drop_stalled(server.server_state.connections))
    try:
        yield
    finally:
        server.should_exit = True
        watching.cancel()
        await running
