"""Requests that schemathesis draws from the served OpenAPI document. ONWARD_TEST_EXAMPLES makes the run longer."""

import os
import socket
from collections import Counter
from types import SimpleNamespace

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from onward.operations.table import OPERATIONS
from tests.support.agents import ok, progress
from tests.support.care import assert_sound
from tests.support.handoffs import Desk, new_scope
from tests.support.waiting import PATIENCE_SECONDS

EXAMPLES = int(os.environ.get("ONWARD_TEST_EXAMPLES", 3))
# Preparing an operation costs far more than its requests, so the quick run takes only some.
CHOSEN = list(OPERATIONS.values())[:: 1 if "ONWARD_TEST_EXAMPLES" in os.environ else 4]
CHECKS = [status_code_conformance, content_type_conformance, response_schema_conformance]
NOT_SET_UP = ("STORAGE_BACKEND_DISABLED", "handoff_generation_unavailable")


@pytest.fixture(autouse=True)
def _no_host_resolves(monkeypatch):
    """Generated artifact URLs lead anywhere. Even a bare address goes through this resolver."""

    def resolve(*_, **__):
        raise socket.gaierror

    monkeypatch.setattr("onward.outside.fetch.socket", SimpleNamespace(**vars(socket) | {"getaddrinfo": resolve}))


@pytest.mark.only_on("postgresql")  # the stricter of the two
@pytest.mark.timeout(120 + 60 * EXAMPLES)
def test_every_answer_is_one_that_the_document_describes(server, database):
    agent = server.agent(os.urandom(8).hex(), is_admin=True)  # no generated request can revoke this one
    api = schemathesis.openapi.from_dict(ok(agent.get("/openapi.json")))
    scope_id, statuses, faults = new_scope(agent), Counter(), {}
    Desk(agent, scope_id).commit()
    with requests.Session() as session:
        session.trust_env = False
        for operation in CHOSEN:
            real = {"scope_id": scope_id, "family": "handoff", "version": 1}
            if "workflow_id" in operation.path_fields:
                real["workflow_id"] = agent.start(initial_checkpoint=progress())["id"]
            described = api[operation.path][operation.method]
            modes = schemathesis.GenerationMode if operation.input.__struct_fields__ else ["positive"]
            for mode in map(schemathesis.GenerationMode, modes):

                def send(case, real=real, name=operation.name):
                    _make_harmless(case, real)
                    key = {"X-API-Key": agent.key, "Authorization": f"Bearer {agent.key}"}
                    response = case.call(server.url, session, key, timeout=PATIENCE_SECONDS, allow_redirects=False)
                    statuses[response.status_code] += 1
                    try:
                        assert response.status_code < 500 or response.json()["error"]["code"] in NOT_SET_UP
                        case.validate_response(response, CHECKS)
                    except (AssertionError, BaseExceptionGroup) as fault:
                        faults.setdefault((name, response.status_code), f"{fault!r:.500} {response.text:.300}")

                _for_examples(described.as_strategy(mode), send)
    print(f"{statuses.total()} requests: {dict(sorted(statuses.items()))}")

    assert not faults, "\n".join(map(str, faults.items()))
    assert_sound(database)


def _make_harmless(case, real):
    """Real ids, so that requests reach the rules, and no waiting."""
    case.path_parameters.update({name: real[name] for name in case.path_parameters.keys() & real.keys()})
    for part in (case.body, case.query):
        if isinstance(part, dict):
            part.pop("wait_seconds", None)
            if part.get("scope_id"):
                part["scope_id"] = real["scope_id"]


def _for_examples(strategy, action):
    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def run(case):
        action(case)

    run()
