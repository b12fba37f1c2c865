"""Callers of the HTTP API, and checks on its answers."""

import ssl
from datetime import datetime

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import PATIENCE_SECONDS

API = "/api/v1"
WORKFLOWS = f"{API}/workflows"
QUEUE = f"{API}/recoverable-workflows"
# Building a context is most of the cost of a client, and no test server speaks TLS.
_UNUSED_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def ok(response, status=None):
    """The body of a successful response."""
    assert response.status_code == status if status else response.is_success, response.text
    return response.json()


def refused(response, status, code):
    """The details of an expected error."""
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error["code"] == code, response.text
    return error["details"]


def invalid(response):
    """Where the first fault of a schema error lies, such as ["body", "title"]."""
    violations = refused(response, 422, "SCHEMA_VALIDATION_FAILED")["violations"]
    assert 1 <= len(violations) <= 20
    assert all(violation.keys() >= {"location", "message", "type"} for violation in violations)
    return violations[0]["location"]


def has(actual, **expected):
    """Check some of an object's fields."""
    assert {name: actual[name] for name in expected} == expected


def seconds_between(earlier, later):
    """Rounded, to hide the ticks of the test clock."""
    return round((datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds(), 2)


def path_of(work, rest=""):
    return f"{WORKFLOWS}/{work['id']}/{rest}".rstrip("/")


def progress(**fields):
    """A checkpoint body that scores 100."""
    return {
        "objective": "Compare five grants",
        "completed_steps": ["find"],
        "remaining_steps": ["rank"],
        "decisions": [{"decision": "Skip closed calls", "reason": "Nobody can apply to them"}],
        "next_action": "Rank by deadline",
        "context_summary": "Five open calls were found",
    } | fields


class Agent(httpx2.Client):
    """An HTTP client with a key. `act` returns the response; the other helpers expect success and return its body."""

    def __init__(self, url, key=None, name=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        super().__init__(base_url=url, headers=headers, verify=_UNUSED_TLS, trust_env=False, timeout=PATIENCE_SECONDS)
        self.key = key
        self.name = name

    def act(self, work, action, *, idempotency_key=None, **body):
        headers = {} if idempotency_key is None else {"Idempotency-Key": idempotency_key}
        return self.post(path_of(work, action), json=body, headers=headers)

    def read(self, work, part="", **query):
        return ok(self.get(path_of(work, part), params=query))

    def start(self, **fields):
        body = {"title": "Grants", "objective": "Compare five grants"} | fields
        return ok(self.post(WORKFLOWS, json=body), 201)

    def checkpoint(self, work, **fields):
        if "parent_version" not in fields:
            fields["parent_version"] = self.read(work)["current_checkpoint_version"]
        return ok(self.act(work, "checkpoints", **progress(**fields)), 201)

    def fail(self, work, **fields):
        return ok(self.act(work, "fail", **{"reason": "Out of memory"} | fields), 200)

    def abandon(self, **fields):
        """Start work, record some progress and fail, leaving it for another agent."""
        return self.fail(self.start(**{"initial_checkpoint": progress()} | fields))

    def claim(self, work, **fields):
        """Returns the lease token."""
        return ok(self.act(work, "claims", **fields), 201)["lease_token"]

    def take_over(self, work, **fields):
        """Claim and resume. Returns the lease token."""
        token = self.claim(work, **fields)
        ok(self.act(work, "resume", lease_token=token), 200)
        return token

    def status(self, work):
        return self.read(work)["status"]

    def pages(self, path, **query):
        pages = [ok(self.get(path, params=query))]
        while pages[-1]["has_more"]:
            pages.append(ok(self.get(path, params=query | {"cursor": pages[-1]["next_cursor"]})))
        return pages

    def items(self, path, **query):
        return [item for page in self.pages(path, **query) for item in page["items"]]

    def events(self, work):
        """Oldest first."""
        return self.items(path_of(work, "events"), limit=100)[::-1]

    def story(self, work):
        return [event["event_type"] for event in self.events(work)]

    def event(self, work, event_type):
        """The latest of that type."""
        return [event for event in self.events(work) if event["event_type"] == event_type][-1]

    def metric(self, name, **labels):
        """The sum of the series of that name that have those labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )
