"""The `onward` command, in processes of its own."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import httpx2

from tests.support.agents import Agent
from tests.support.waiting import PATIENCE_SECONDS, eventually

ONWARD = [sys.executable, "-m", "onward"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def environment(**settings):
    return os.environ | {f"ONWARD_{name.upper()}": str(value) for name, value in settings.items()}


def run_onward(*arguments, stdin="", **settings):
    """Run a command to its end. Settings become ONWARD_ variables."""
    return subprocess.run(
        [*ONWARD, *arguments],
        env=environment(**settings),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


class ServerProcess(ExitStack):
    """`onward serve` on a free loopback port. Whatever is left of it is killed at the end."""

    def __init__(self, log, *arguments, port=None, variables=(), **settings):
        super().__init__()
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log, self._settings = log, settings
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [*ONWARD, "serve", "--port", str(self.port), *arguments],
                env=environment(**settings) | dict(variables),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.callback(self.kill)

    @property
    def output(self):
        return self._log.read_text()

    def wait_until_ready(self):
        probe = self.client()

        def is_ready():
            assert self.process.poll() is None, self.output
            with suppress(httpx2.TransportError):
                return probe.get("/ready").is_success

        eventually(is_ready)
        return self

    def agent(self, name, is_admin=False):
        """A new agent, with a key from `onward keys create`."""
        minted = run_onward("keys", "create", name, *["--admin"] * is_admin, **self._settings)
        assert minted.returncode == 0, minted.stderr
        return self.client(minted.stdout.strip(), name)

    def client(self, key=None, name=None):
        """A caller with an existing key, or with none."""
        return self.enter_context(Agent(self.url, key, name))

    def stop(self):
        """Send SIGTERM and return the exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)

    def kill(self):
        """Send SIGKILL to the server and its workers."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
