"""The servers that comparisons run against: all on loopback, and all ended afterwards."""

import multiprocessing
import os
import secrets
import subprocess
import threading
import uuid
import venv
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import click
import httpx2
import psutil

from benchmarks.figures import Rate
from tests.support.postgres import Postgres, postgres_binaries, throwaway_postgres
from tests.support.processes import ServerProcess, free_port
from tests.support.waiting import eventually

RESTATE_VERSION = "1.8.1"
_RESTATE_FOLDER = Path(__file__).parent.parent / ".cache" / f"restate-{RESTATE_VERSION}"
POWERCONTEXT_VERSION = "1.4.1"
_POWERCONTEXT_FOLDER = _RESTATE_FOLDER.with_name(f"powercontext-{POWERCONTEXT_VERSION}")


def in_fresh_process(measure: Callable[..., Rate], *arguments: object, **options: object) -> Rate:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *arguments, **options).result()


@dataclass
class OnwardServer:
    url: str
    port: int
    key: str
    pid: int
    peak_megabytes: float = 0


@contextmanager
def onward_server(scratch: Path, database: str) -> Iterator[OnwardServer]:
    """`onward serve` with default settings, but for the rate limit, which one key would soon reach."""
    with ServerProcess(scratch / "onward.log", database=database, home=scratch, rate_limit_requests=0) as running:
        running.wait_until_ready()
        server = OnwardServer(
            running.url, running.port, running.agent("benchmark", is_admin=True).key, running.process.pid
        )
        process, finished = psutil.Process(running.process.pid), threading.Event()

        def watch_memory() -> None:
            while not finished.wait(0.1):
                server.peak_megabytes = max(server.peak_megabytes, process.memory_info().rss / 1e6)

        watcher = threading.Thread(target=watch_memory)
        watcher.start()
        running.callback(watcher.join)
        running.callback(finished.set)
        yield server


def postgres() -> AbstractContextManager[str]:
    """A new PostgreSQL that syncs every commit. Yields its URL."""
    if not (binaries := postgres_binaries()):
        raise click.ClickException("This comparison needs PostgreSQL installed. Install it, or name other comparisons.")
    return throwaway_postgres(binaries, durable=True)


@contextmanager
def databases(kind: str, scratch: Path) -> Iterator[Callable[[], str]]:
    """Yields a maker of empty databases, "sqlite" or "postgres"."""
    if kind == "sqlite":
        yield lambda: str(scratch / f"{uuid.uuid4().hex}.db")
    else:
        with postgres() as url, ExitStack() as made:
            yield lambda: made.enter_context(Postgres(url).empty_database())


@contextmanager
def restate_server(scratch: Path) -> Iterator[tuple[str, str]]:
    """Yields the ingress and admin URLs. The first use installs Restate with npm."""
    if not (_RESTATE_FOLDER / "node_modules").exists():
        package = f"@restatedev/restate-server@{RESTATE_VERSION}"
        subprocess.run(
            ["npm", "install", "--silent", "--ignore-scripts", "--prefix", _RESTATE_FOLDER, package], check=True
        )
    program = next(_RESTATE_FOLDER.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"))
    ingress, admin = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    settings = {
        "DO_NOT_TRACK": "1",
        "RESTATE_DISABLE_TELEMETRY": "true",
        "RESTATE_BASE_DIR": str(scratch / "restate"),
        "RESTATE_DEFAULT_NUM_PARTITIONS": "2",  # On two cores, quicker than its default of 24.
        "RESTATE_LISTEN_MODE": "tcp",
        "RESTATE_BIND_IP": "127.0.0.1",
        "RESTATE_BIND_PORT": str(free_port()),
        "RESTATE_ADVERTISED_HOST": "127.0.0.1",
        "RESTATE_INGRESS__BIND_ADDRESS": ingress,
        "RESTATE_ADMIN__BIND_ADDRESS": admin,
    }
    with (
        (scratch / "restate.log").open("wb") as log,
        subprocess.Popen([program, "--no-logo"], env=os.environ | settings, stdout=log, stderr=log) as process,
    ):
        try:
            eventually(lambda: _answers(f"http://{admin}/health") and _answers(f"http://{ingress}/restate/health"))
            yield f"http://{ingress}", f"http://{admin}"
        finally:
            process.kill()


@contextmanager
def powercontext_server(scratch: Path) -> Iterator[tuple[str, str]]:
    """Yields its URL and its one key. The first use installs it in an environment of its own."""
    program, port, key = _POWERCONTEXT_FOLDER / "bin" / "powercontext", free_port(), secrets.token_hex()
    if not program.exists():
        venv.create(_POWERCONTEXT_FOLDER, with_pip=True)
        package = f"powercontext[server,cli]=={POWERCONTEXT_VERSION}"
        subprocess.run([program.with_name("pip"), "install", "--quiet", package], check=True)
    command = [program, "server", "run", "--no-env-file", "--host", "127.0.0.1", "--port", str(port)]
    settings = {
        "POWERCONTEXT_HOME": str(scratch / "powercontext"),
        "POWERCONTEXT_SERVER_ACCESS_MODE": "enforced",
        "POWERCONTEXT_SERVER_AUTH_TOKEN": key,
    }
    with (
        (scratch / "powercontext.log").open("wb") as log,
        subprocess.Popen(command, env=os.environ | settings, stdout=log, stderr=log) as process,
    ):
        try:
            eventually(lambda: _answers(f"http://127.0.0.1:{port}/health/ready"))
            yield f"http://127.0.0.1:{port}", key
        finally:
            process.kill()


def _answers(url: str) -> bool:
    with suppress(httpx2.TransportError):
        return httpx2.get(url, trust_env=False).is_success
    return False
