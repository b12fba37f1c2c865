"""The handoff protocol over plain HTTP, and the bodies that it takes."""

from itertools import count

from tests.support.agents import ok

CONFIRMED = dict.fromkeys(("live_state", "capability", "authorization"), "confirmed")
PATHS = {
    "capture": "/v1/sources/content",
    "contract": "/v1/work/contracts/create",
    "current": "/v1/work/handoffs/prepare-current",
    "acknowledge": "/v1/work/handoffs/acknowledge",
    "outcome": "/v1/work/outcomes/record",
}
_numbers = count()


def fresh(prefix):
    return f"{prefix}-{next(_numbers)}"


def source(source_id):
    return {"name": "content", "source_id": source_id}


def cite(source_id):
    return {"kind": "source", "source_ref": source(source_id)}


def revision(number):
    return {"family": "handoff", "artifact_id": "handoff", "revision": number}


def claim(text, *source_ids):
    return {"text": text, "basis": "verified" if source_ids else "declared", "evidence": list(map(cite, source_ids))}


def contract(**fields):
    return {
        "schema": "powercontext.work-contract.v1",
        "trust": "untrusted_input",
        "objective": "Ship café",
        "facts": [],
        "in_scope": ["parser"],
        "exclusions": [],
        "completion_criteria": ["tests pass"],
        "authorization_notes": [],
        "open_questions": [],
    } | fields


def boundary(**fields):
    return {
        "schema": "powercontext.current-work-handoff.v1",
        "trust": "untrusted_input",
        "objective": "Port billing",
        "state": [claim("Invoices are ported")],
        "disposition": "continuable",
        "next_action": claim("Port refunds"),
        "omissions": [],
    } | fields


def outcome(receipt_id=None, **fields):
    return {
        "schema": "powercontext.task-outcome.v1",
        "trust": "untrusted_observation",
        "objective": "Port billing",
        "status": "succeeded",
        "summary": "Refunds are ported",
        "handoff_receipt_ref": receipt_id and source(receipt_id),
        "observations": [claim("Tests pass")],
        "checks": [],
        "produced_artifacts": [],
        "remaining_work": [],
    } | fields


def new_scope(agent, **fields):
    body = {"title": "Billing", "summary": "Port it", "idempotency_key": fresh("scope")} | fields
    return ok(agent.post("/v1/scopes", json=body), 201)["scope_id"]


class Desk:
    """One agent in one scope. Each method returns the response, unless it says otherwise."""

    def __init__(self, agent, scope_id):
        self.agent, self.scope_id = agent, scope_id

    def send(self, action, **body):
        return self.agent.post(PATHS.get(action) or f"/v1/handoff/{action}", json={"scope_id": self.scope_id} | body)

    def get(self, path, **query):
        return self.agent.get(f"/v1/scopes/{self.scope_id}/{path}", params=query)

    def capture(self, source_id, content="41 passed", **body):
        return self.send("capture", source_id=source_id, content=content, **body)

    def prepare(self, **fields):
        """Returns the prepared handoff."""
        return ok(self.send("current", source_id=fresh("boundary"), handoff=boundary(**fields)))["handoff"]

    def commit(self, **fields):
        """Returns the new revision's number."""
        return ok(self.send("commit", handoff=self.prepare(**fields)))["reference"]["revision"]

    def answer(self, status="accepted", number=1, source_id=None, **body):
        terms = {"receiver_checks": CONFIRMED} if status == "accepted" else {"message": "Which branch?"}
        terms |= {"receiver": self.agent.name, "selection": "exact", "revision": revision(number)} | body
        return self.send("acknowledge", source_id=source_id or fresh("receipt"), status=status, **terms)

    def report(self, receipt_id, source_id=None, **fields):
        return self.send("outcome", source_id=source_id or fresh("outcome"), outcome=outcome(receipt_id, **fields))

    def continuity(self, **query):
        """Returns the body."""
        return ok(self.agent.get(f"/api/v1/scopes/{self.scope_id}/continuity", params=query))

    def states(self, **query):
        view = self.continuity(**query)
        return view["transfer_state"], view["outcome_state"]
