"""A PostgreSQL primary with a synchronous standby, for a test to stop, start and promote."""

import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support.postgres import postgres_binaries, unprivileged, unprivileged_folder
from tests.support.processes import free_port
from tests.support.sql import DatabaseError, run_sql
from tests.support.waiting import PATIENCE_SECONDS, eventually

LOGIN = "postgresql://tester:unused@"
CONFIGURATION = """
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
wal_retrieve_retry_interval = 100
"""


class Node:
    def __init__(self, data: Path):
        self.data, self.port, self.process = data, free_port(), None
        self.url = f"{LOGIN}127.0.0.1:{self.port}/postgres"

    def run(self, program, *arguments):
        command = [postgres_binaries() / program, "-D", self.data, *arguments]
        subprocess.run(command, cwd="/", check=True, capture_output=True, timeout=PATIENCE_SECONDS, **unprivileged())

    def start(self):
        command = [postgres_binaries() / "postgres", "-D", self.data, f"--port={self.port}"]
        self.process = subprocess.Popen(command, cwd="/", stderr=subprocess.DEVNULL, **unprivileged())
        eventually(lambda: self.ask("SELECT 1"))

    def stop(self, how=signal.SIGQUIT):
        """SIGQUIT is a crash, from which it recovers by its log. SIGINT is a clean shutdown."""
        if self.process:
            self.process.send_signal(how)
            self.process.wait(PATIENCE_SECONDS)

    def ask(self, sql):
        with suppress(OSError, *DatabaseError):
            return run_sql(self.url, sql, schema=None)


class Cluster(ExitStack):
    def __enter__(self):
        if not postgres_binaries():
            pytest.skip("PostgreSQL is not installed")
        self.folder = self.enter_context(unprivileged_folder())
        return self

    def start_primary(self):
        self.primary = self._node("primary")
        self.primary.run("initdb", "-U", "tester", "--auth=trust", "--no-sync", "--encoding=UTF8", "--wal-segsize=1")
        with (self.primary.data / "postgresql.conf").open("a") as file:
            file.write(CONFIGURATION)
        self.primary.start()

    def start_standby(self):
        self.standby = self._node("standby")
        self.standby.run("pg_basebackup", "-d", self.primary.url, "--write-recovery-conf", "-c", "fast", "--no-sync")
        self.standby.start()
        self.primary.ask("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.primary.ask("SELECT pg_reload_conf()")
        eventually(lambda: self.primary.ask("SELECT sync_state FROM pg_stat_replication") == [("sync",)])

    def promote(self):
        assert self.standby.ask("SELECT pg_promote()") == [(True,)]

    def _node(self, name):
        node = Node(self.folder / name)
        self.callback(node.stop)
        return node
