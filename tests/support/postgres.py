"""Throwaway PostgreSQL and PgBouncer servers on loopback, from the installed programs."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import asyncpg

from tests.support.processes import free_port
from tests.support.sql import run_sql
from tests.support.waiting import PATIENCE_SECONDS, eventually

_LOOPBACK_ONLY = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "max_connections": 200}
# Tests kill Onward, never the machine, so their PostgreSQL need not wait for the disk.
_UNSYNCED = {"fsync": "off", "full_page_writes": "off", "wal_level": "minimal", "max_wal_senders": 0}


class Postgres:
    def __init__(self, url):
        self.url = url

    @contextmanager
    def empty_database(self, options=""):
        name = f"onward_test_{secrets.token_hex(6)}"
        run_sql(self.url, f"CREATE DATABASE {name} {options}", schema=None)
        try:
            yield urlsplit(self.url)._replace(path=f"/{name}").geturl()
        finally:
            run_sql(self.url, f"DROP DATABASE {name} WITH (FORCE)", schema=None)


def postgres_binaries():
    """The folder that holds initdb, which Debian keeps off the PATH."""
    packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = shutil.which("initdb") or (packaged and packaged[-1])
    return Path(initdb).resolve().parent if initdb else None


def pgbouncer_binary():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


@contextmanager
def throwaway_postgres(binaries, durable=False):
    """Yields the URL of a new server, which is gone afterwards."""
    with unprivileged_folder() as folder:
        password, port = secrets.token_hex(12), free_port()
        (folder / "password").write_text(password)
        # The plain password exchange is many times quicker than SCRAM, and every test opens new connections.
        initdb = [binaries / "initdb", "-D", "data", "-U", "tester", "--pwfile=password", "--auth=password"]
        initdb += ["--no-sync", "--encoding=UTF8", "--locale=C"]
        subprocess.run(initdb, cwd=folder, check=True, stdout=subprocess.DEVNULL, **unprivileged())
        options = [f"--{name}={value}" for name, value in (_LOOPBACK_ONLY | ({} if durable else _UNSYNCED)).items()]
        url = f"postgresql://tester:{password}@127.0.0.1:{port}/postgres"
        with _running([binaries / "postgres", "-D", "data", f"--port={port}", *options], folder, url):
            yield url


@contextmanager
def pgbouncer(url):
    """A pooler in transaction mode, with fewer connections than its clients open. Yields the URL to use."""
    target, port = urlsplit(url), free_port()
    with unprivileged_folder() as folder:
        (folder / "users").write_text(f'"{unquote(target.username)}" "{unquote(target.password or "")}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={target.hostname} port={target.port or 5432}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 3\nmin_pool_size = 3\nserver_round_robin = 1\n"
        )
        pooled = target._replace(netloc=f"{target.netloc.rpartition('@')[0]}@127.0.0.1:{port}").geturl()
        with _running([pgbouncer_binary(), "pgbouncer.ini"], folder, pooled):
            yield pooled


def unprivileged():
    """Neither program will run as root."""
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}


@contextmanager
def unprivileged_folder():
    # pytest's own temporary folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="onward-test-") as folder:
        if account := unprivileged():
            os.chown(folder, account["user"], account["group"])
        yield Path(folder)


@contextmanager
def _running(command, folder, url):
    def answers():
        assert process.poll() is None, (folder / "log").read_text()
        with suppress(OSError, asyncpg.PostgresError):
            return run_sql(url, "SELECT 1", schema=None)

    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, **unprivileged())
    try:
        eventually(answers)
        yield
    finally:
        process.send_signal(signal.SIGQUIT)
        process.wait(PATIENCE_SECONDS)
