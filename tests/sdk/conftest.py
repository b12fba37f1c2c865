import json
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import onward
from tests.support.processes import environment
from tests.support.waiting import PATIENCE_SECONDS

AGENT = Path(__file__).with_name("agent.py")


class Place:
    """Where the SDK connects, in real time: a server, or the database itself."""

    def __init__(self, target, server=None):
        self.target, self.server, self._keys = target, server, {}

    def options(self, agent):
        if self.server is None:
            return {"agent": agent}
        if agent not in self._keys:
            self._keys[agent] = self.server.call("create_api_key", agent_id=agent).api_key
        return {"api_key": self._keys[agent]}


@pytest.fixture
def served(start_server):
    server = start_server(clock=None, min_lease_seconds=1, min_heartbeat_timeout_seconds=1, suspect_grace_seconds=0)
    return Place(server.url, server)


@pytest.fixture(params=["served", "embedded"])
def place(request, database, monkeypatch):
    if request.param == "served":
        return request.getfixturevalue("served")
    monkeypatch.setenv("ONWARD_MIN_LEASE_SECONDS", "1")
    monkeypatch.setenv("ONWARD_MIN_HEARTBEAT_TIMEOUT_SECONDS", "1")
    monkeypatch.setenv("ONWARD_SUSPECT_GRACE_SECONDS", "0")
    return Place(database)


@pytest.fixture
def connect(place):
    with ExitStack() as clients:
        yield lambda agent="ada": clients.enter_context(onward.connect(place.target, **place.options(agent)))


@pytest.fixture
def client(connect):
    return connect()


class AgentProcess(subprocess.Popen):
    """`agent.py` in a process of its own. It prints where it is, and waits there until told to go on."""

    def reached(self):
        return self.stdout.readline().strip()

    def go_on(self):
        print(file=self.stdin, flush=True)

    def kill_now(self):
        self.send_signal(signal.SIGKILL)
        self.wait(PATIENCE_SECONDS)


@pytest.fixture
def outside(tmp_path):
    """An outside system: a file with one line for each thing that was really done."""
    path = tmp_path / "outside.txt"
    path.touch()
    return path


@pytest.fixture
def spawn_agent(outside):
    with ExitStack() as processes:

        def spawn(place, *, agent="ada", target=None, **plan):
            plan |= {"outside": str(outside), "connect": {"target": target or place.target, **place.options(agent)}}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = processes.enter_context(
                AgentProcess([sys.executable, AGENT, json.dumps(plan)], env=environment(), **pipes)
            )
            processes.callback(process.kill)
            return process

        yield spawn
