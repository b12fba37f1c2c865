"""Two servers, one on each database, with one clock and the same random numbers, so they must answer alike."""

import re
from contextlib import ExitStack
from random import Random
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import quote, urlencode

import msgspec
from websockets.sync.client import connect

from onward.wire.link import PATH as LINK
from onward.wire.link import Answer, Request
from tests.input.generating import to_json
from tests.support.server import Server
from tests.support.waiting import PATIENCE_SECONDS

AGENTS = {"ada": {"is_admin": True}, "bob": {}}
# Drawn by a process, not by a rule.
OWN_TO_A_SERVER = re.compile(rb'"(request_id|uptime_seconds|reaper_last_success)":[^,}]*|127\.0\.0\.1:\d+')


class StillClock:
    now = 1_800_000_000_000_000

    def __call__(self, _database_reading):
        return self.now


class Twin(ExitStack):
    def __init__(self, database, clock, **settings):
        super().__init__()
        self.database, self.random, self.rows_written = database, Random(0), 0
        settings |= {"rate_limit_requests": 0, "sweep_interval_seconds": 3600, "demo_mode": True}
        with patch("onward.engine.committer.os", SimpleNamespace(urandom=self.random.randbytes)):
            self.server = self.enter_context(Server(clock, database=database, **settings))
        self.server.service.committer.observers.append(self._count)
        self.agents = {name: self.server.agent(name, **rights) for name, rights in AGENTS.items()}
        self.browser = self.server.client()
        address = self.server.url.replace("http", "ws") + LINK
        self._links = {
            name: self.enter_context(
                connect(address, additional_headers={"X-API-Key": agent.key}, proxy=None, max_size=None)
            )
            for name, agent in self.agents.items()
        }

    def _count(self, batch):
        self.rows_written += len(batch.changed) + len(batch.appended)

    def settle(self, now):
        """Apply the deadlines that are due, in an order that does not depend on the database."""
        self.random.seed(now)
        due = self.server.service.store.fetch("SELECT id FROM workflows WHERE due_at <= ? ORDER BY id", now)
        for (workflow_id,) in self.server.run(due):
            self.server.call("get_workflow", workflow_id=workflow_id)

    def send(self, way, agent, operation, arguments, idempotency_key):
        """Returns the status and the body."""
        if way == "link":
            request = Request(1, operation.name, to_json(arguments).encode(), idempotency_key)
            self._links[agent].send(msgspec.msgpack.encode([request]))
            [answer] = msgspec.msgpack.decode(self._links[agent].recv(PATIENCE_SECONDS), type=list[Answer])
            return answer.status, answer.body
        rest = dict(arguments)
        path = operation.path.format_map({name: _in_path(rest.pop(name, "content")) for name in operation.path_fields})
        if not operation.takes_body:
            pairs = [(name, _as_text(item)) for name, value in rest.items() for item in _as_list(value)]
            path += "?" + urlencode(pairs)
        body = to_json(rest).encode() if operation.takes_body else None
        headers = {"Idempotency-Key": idempotency_key}
        response = self.agents[agent].request(operation.method, path[:30_000], content=body, headers=headers)
        return response.status_code, response.content


def comparable(body):
    return OWN_TO_A_SERVER.sub(b"", body)


def _as_list(value):
    return value if isinstance(value, list) else [value]


def _as_text(value):
    return value if isinstance(value, str) else to_json(value)


def _in_path(value):
    return quote(_as_text(value), safe="").replace(".", "%2E")
