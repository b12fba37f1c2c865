"""Real servers behind one address, real agents, and an audit of what the agents did and were told."""

import itertools
import json
import os
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

import onward
from tests.support.care import assert_sound
from tests.support.processes import ServerProcess, environment
from tests.support.proxy import Proxy
from tests.support.sql import run_sql
from tests.support.waiting import eventually

AGENT = Path(__file__).with_name("agent.py")
LONG = os.environ.get("ONWARD_TEST_LONG") == "1"
ON_BOTH_IF_LONG = pytest.mark.only_on(*["sqlite", "postgresql"] if LONG else ["sqlite"])
LEASE_SECONDS, SETTLE_SECONDS, PARTS = 4, 2, 3
SETTINGS = {"min_lease_seconds": 1, "outage_seconds": 1}


class Line(NamedTuple):
    what: str
    fence: int
    name: str
    value: str
    pid: int


class Balancer(Proxy):
    """Sends each new connection to the next server, whether or not that one is well."""

    def __init__(self, urls):
        super().__init__(urls[0])
        self._targets = itertools.cycle(map(urlsplit, urls))

    async def _relay(self, from_client, to_client):
        self._target = next(self._targets)
        await super()._relay(from_client, to_client)


class Fleet(ExitStack):
    def __init__(self, folder, database, figures):
        super().__init__()
        self.folder, self.database, self.figures = folder, database, figures
        self.servers, self.agents = [], []
        self._numbers = itertools.count()
        (folder / "ledger").mkdir()

    def serve(self, *each):
        """Start a server for each dictionary of options, behind one balancer."""
        with onward.connect(self.database) as client:
            self.key = client.call("create_api_key", agent_id="worker")["api_key"]
        self._options = each or [{}]
        self.servers = [self._start_server(options) for options in self._options]
        for server in self.servers:
            server.wait_until_ready()
        self.balancer = self.enter_context(Balancer([server.url for server in self.servers]))

    def hire(self, remote, embedded=0):
        targets = [self.balancer.url] * remote + [self.database] * embedded
        self.agents += [self._start_agent(target) for target in targets]
        self.wait_for_progress()

    def kill_agent(self, place):
        agent = self.agents[place]
        assert agent.poll() is None, self._output()
        agent.kill()
        agent.wait()
        self.figures["agents killed"] += 1
        self.agents[place] = self._start_agent(agent.target)

    def kill_servers(self, *places):
        for place in places:
            self.servers[place].kill()
            self.figures["servers killed"] += 1

    def restart_servers(self, *places):
        for place in places:
            self.servers[place] = self._start_server(self._options[place], port=self.servers[place].port)
        for place in places:
            self.servers[place].wait_until_ready()

    def wait_for_progress(self):
        """Until every agent has had another write acknowledged."""
        sizes = {path: path.stat().st_size for path in self._ledgers()}

        def has_progressed():
            assert all(agent.poll() is None for agent in self.agents), self._output()
            lines = (line for path in self._ledgers() for line in _read(path, sizes.get(path, 0)))
            return {agent.pid for agent in self.agents} <= {line.pid for line in lines if line.what == "acknowledged"}

        eventually(has_progressed)

    def audit(self, *, may_evict=False):
        """Let the work end, then hold the database against the ledgers."""
        (self.folder / "closed").touch()
        living = {agent.pid for agent in self.agents}

        def has_ended():
            assert all(agent.poll() is None for agent in self.agents), self._output()
            if run_sql(self.database, "SELECT id FROM workflows WHERE status <> 'completed'"):
                return False
            # A live agent that is still inside a job has yet to say how it ended.
            said = Counter(line.what for path in self._ledgers() for line in _read(path) if line.pid in living)
            return said["held"] == said["completed"] + said["evicted"]

        eventually(has_ended, 120)
        with onward.connect(self.database) as client:
            for path in self._ledgers():
                job = client.call("find_work", name=path.name)
                assert job["status"] == "completed"
                steps = client.call("list_steps", workflow_id=job["id"], results=True)["items"]
                lines = _read(path)
                self._audit_job(lines, steps)
                assert may_evict or "evicted" not in (line.what for line in lines), lines
        assert_sound(self.database)
        assert "Traceback" not in self._output(), self._output()

    def _audit_job(self, lines, steps):
        said = defaultdict(list)
        for line in lines:
            said[line.what].append(line)
        stored = {step["name"]: step for step in steps}

        # No duplicate or missing line.
        assert Counter(line.name for line in said["paid"]) == {f"effect-{part}": 1 for part in range(PARTS)}, lines
        # No acknowledged write lost, and no effect's result is other than what the outside system has.
        assert all(stored[line.name]["result"] == line.value for line in said["acknowledged"] + said["paid"]), lines
        # Never two holders: no fence is given twice, and nothing begun under one after a later one was given is kept.
        assert len({line.fence for line in said["held"]}) == len(said["held"]), lines
        fences = [step["lease_generation"] for step in steps]
        assert fences == sorted(fences), steps
        newest = 0
        for line in lines:
            newest = max(newest, line.fence)
            assert not (line.what == "ran" and line.fence < newest and stored[line.name]["result"] == line.value), lines

        self.figures.update(
            {
                "jobs": 1,
                "acknowledged writes": len({line.name for line in said["acknowledged"]}),
                "effects": len(said["paid"]),
                "takeovers": len(said["held"]) - 1,
                "doubts settled": sum(stored[line.name]["lease_generation"] > line.fence for line in said["paid"]),
                "live agents evicted": len(said["evicted"]),
            }
        )

    def _start_server(self, options, port=None):
        log = self.folder / f"{next(self._numbers)}.log"
        return self.enter_context(ServerProcess(log, port=port, **SETTINGS | {"database": self.database} | options))

    def _start_agent(self, target):
        connect = {"target": target, "api_key": self.key}
        plan = {"folder": str(self.folder), "connect": connect, "lease": LEASE_SECONDS, "settle": SETTLE_SECONDS}
        with (self.folder / f"{next(self._numbers)}.log").open("wb") as log:
            command = [sys.executable, AGENT, json.dumps(plan | {"parts": PARTS})]
            agent = subprocess.Popen(command, env=environment(**SETTINGS), stdout=log, stderr=log)
        self.enter_context(agent)
        self.callback(agent.kill)
        agent.target = target
        return agent

    def _ledgers(self):
        return list((self.folder / "ledger").iterdir())

    def _output(self):
        return "".join(path.read_text() for path in self.folder.glob("*.log"))


def _read(path, offset=0):
    if path.stat().st_size == offset:
        return []
    whole_lines = map(str.split, path.read_text()[offset:].split("\n")[:-1])
    return [Line(what, int(fence), name, value, int(pid)) for what, fence, name, value, pid in whole_lines]
