"""A run of generated requests, each sent to every twin, with the faults that it finds."""

import json
from collections import Counter, defaultdict
from itertools import cycle
from os.path import commonprefix

import msgspec

from onward.operations.table import OPERATIONS
from onward.server.dashboard.pages import PAGES, TABS
from onward.wire.base import SECOND
from tests.input.generating import TEXTS, to_json
from tests.input.twins import AGENTS, comparable

# Ways into the states that chance alone would seldom reach. After a colon come arguments, as JSON.
ATTESTED = '{"attested":["live_state","capability","authorization"],"revision":1}'
HEAD = '{"family":"handoff","artifact_id":"handoff"}'
OPENINGS = [
    "create_workflow create_checkpoint register_artifact verify_artifact",
    "create_workflow fail_workflow create_claim resume_workflow",
    'create_workflow:{"max_recoveries":0} fail_workflow reopen_workflow',
    'create_workflow create_checkpoint:{"remaining_steps":[]} complete_workflow',
    "submit_work take_work",
    "open_run write_records",
    "open_work record_step attach_file get_file add_notes",
    "open_work begin_effect",
    'open_work begin_effect:{"name":"pay"} pause_work resolve_effect:{"name":"pay"}',
    'open_work record_step hand_off_work answer_handoff:{"status":"needs_clarification","message":"Why?"}',
    f'open_work hand_off_work:{{"to":null}} take_handoff:{ATTESTED}',
    "create_scope capture_content_source create_work_contract activate_handoff create_api_key",
    f"create_scope handoff_current_work commit_handoff list_artifact_revisions:{HEAD} get_artifact:{HEAD}",
    f'create_scope handoff_current_work commit_handoff get_artifact_revision:{HEAD[:-1]},"revision":1}}',
    "create_scope handoff_current_work commit_handoff acknowledge_handoff",
]
# These record the refusal itself: a rejected write, a failed check, or a late result.
RECORDED_REFUSALS = ("STALE_CHECKPOINT_VERSION", "ARTIFACT_VERIFICATION_FAILED", "FENCING_TOKEN_STALE", "LEASE_EXPIRED")
NOT_OUR_FAULT = ("STORAGE_BACKEND_DISABLED", "inference_unavailable", "INFERENCE_UNAVAILABLE")
ALSO_KNOWN_AS = {
    "next_cursor": ["cursor"],
    "current_checkpoint_version": ["version", "parent_version", "final_checkpoint_version"],
    "version": ["parent_version", "final_checkpoint_version"],
    "scope_id": ["parent_scope_id", "explicit_scope_id", "root_scope_id"],
    "source": ["source_ref", "boundary_source", "handoff_receipt_ref"],
    "reference": ["revision", "artifact_ref", "base"],
    "handoff": ["prepared"],
}


def learn(known, value):
    if isinstance(value, list):
        for item in value[:2]:
            learn(known, item)
    elif isinstance(value, dict):
        for name, item in value.items():
            learn(known, item)
            if item is not None:
                known.update(dict.fromkeys([name, *ALSO_KNOWN_AS.get(name, ())], item))
        if "id" in value:
            known["workflow_id" if "title" in value else "artifact_id" if "uri" in value else "id"] = value["id"]


class Run:
    """Dwells on one piece of work at a time, so that requests get past the checks of ids and tokens."""

    def __init__(self, twins, clock, generator):
        self.twins, self.clock, self.generator, self.random = twins, clock, generator, generator.random
        self.known, self.agent = {"source_type": "content", "family": "handoff"}, "ada"
        self.openings = cycle(OPENINGS)
        self.statuses, self.succeeded, self.faults = Counter(), Counter(), {}

    def turn(self):
        random = self.random
        self.agent = random.choice(("ada", "ada", "bob"))
        self.known |= dict.fromkeys(("name", "idempotency_key"), f"turn {random.random()}")
        for name, _, fixed in (step.partition(":") for step in next(self.openings).split()):
            any(self.send(OPERATIONS[name], json.loads(fixed or "{}")) for _ in range(5))
        # What has seldom succeeded is tried more often.
        operations = list(OPERATIONS.values())
        weights = [(3 if "workflow_id" in each.path else 1) / (3 + self.succeeded[each.name]) for each in operations]
        for operation in random.choices(operations, weights, k=12):
            self.send(operation, {})
        self.browse()
        self.wait(random.choice((1, 1, 40, 4000)) * SECOND)

    def wait(self, microseconds):
        self.clock.now += microseconds
        for twin in self.twins:
            twin.settle(self.clock.now)

    def browse(self):
        """The dashboard must be able to show whatever was stored."""
        random = self.random
        for page in ("/workflows/{workflow_id}", random.choice(list(PAGES))):
            path = "/ui" + page.format_map(defaultdict(str, self.known))
            query = {"tab": random.choice(list(TABS))}
            if random.random() < 0.3:
                query[random.choice(("search", "cursor", "tag", "status", "revision", "source"))] = random.choice(TEXTS)
            if self.twins[0].browser.get(path, params=query).status_code >= 500:
                self.faults.setdefault((page, "crashed"), f"{path} {query}")

    def send(self, operation, fixed):
        random = self.random
        arguments = self.generator.arguments(operation, self.known) | fixed
        if "cursor" in arguments and "cursor" in self.known and random.random() < 0.3:
            arguments["cursor"] = self.generator.forged(self.known["next_cursor"])
        if operation.permission == "operator" and arguments.get("agent_id") in list(AGENTS):
            arguments["agent_id"] = "carol"  # or the run would revoke its own keys
        agent = self.agent if random.random() < 0.9 else random.choice(list(AGENTS))
        way, key = random.choice(("http", "http", "link")), random.choice(("", "", "", f"key {random.randrange(99)}"))
        if len(to_json(arguments)) > 3_000_000:
            way = "http"
        seed, answers = random.random(), []
        for twin in self.twins:
            twin.random.seed(seed)
            twin.rows_written = 0
            answers.append(twin.send(way, agent, operation, arguments, key))
        status, body = answers[0]
        self.statuses[status] += 1
        if fault := self.fault_in(operation, answers):
            same = max(0, len(commonprefix([comparable(body) for _, body in answers])) - 200)  # noqa: RUF071
            shown = [(status, comparable(body)[same:][:400]) for status, body in answers]
            self.faults.setdefault((operation.name, fault), f"{way} {to_json(arguments):.600} -> {shown}")
        elif status < 300:
            self.succeeded[operation.name] += 1
            self.remember(operation, agent, arguments, body)
        if self.twins[0].rows_written:
            self.wait(1)
        return status < 300

    def fault_in(self, operation, answers):
        status, body = answers[0]
        if len({(status, comparable(body)) for status, body in answers}) > 1:
            return "the databases differ"
        if status >= 400:
            code = json.loads(body).get("error", {}).get("code", "")
            if status >= 500 and code not in NOT_OUR_FAULT:
                return code
            if any(twin.rows_written for twin in self.twins) and code not in RECORDED_REFUSALS:
                return f"{code} wrote"
        elif body.startswith(b"{") and operation.output is not bytes and operation.name != "get_handoff_report":
            msgspec.json.decode(body, type=operation.output)  # as the SDK would
        return None

    def remember(self, operation, agent, arguments, body):
        if operation.method == "GET":
            if cursor := operation.output is not bytes and json.loads(body).get("next_cursor"):
                learn(self.known, {"next_cursor": cursor})
        elif body.startswith(b"{"):
            reply = json.loads(body)
            learn(
                self.known,
                [{name: arguments[name] for name in arguments.keys() & {"name", "collection", "source_id"}}, reply],
            )
            if b'"lease_token":"' in body:
                self.agent = agent
            elif operation.name == "create_workflow":
                self.known.pop("lease_token", None)
            if operation.name == "commit_handoff":
                self.known |= reply["reference"] | {"revision": self.random.choice((1, reply["reference"]))}
            if operation.output.__name__ in ("Prepared", "Draft"):
                self.known |= dict.fromkeys(("handoff", "prepared", "draft"), reply)
