"""Judges the promises from what clients were told and what the API shows afterwards. It uses none of the rules."""

import json
from collections import Counter

from tests.simulation.actors import LEASE_SECONDS, plan_of

NEEDS_THE_FENCE = ("renew_work", "begin_effect")


class Broken(AssertionError):
    """A promise does not hold."""


def require(condition, promise, evidence):
    if not condition:
        raise Broken(f"{promise}: {evidence}")


class Checker:
    def __init__(self):
        self.contested = set()  # names that someone tried to take over on purpose
        self.checkpoints = {}
        self._acknowledged, self._recorded_by = {}, {}
        self._generations, self._latest_generation, self._first_success = {}, Counter(), {}

    def see_batch(self, exchanges):
        """Within one batch any order is fair, so a write is judged only against grants of earlier batches."""
        grants = []
        for message, reply in exchanges:
            pending = message.pending
            require(reply.status != 500, "no request meets a bug", pending.operation)
            if reply.status:
                continue
            request, answer = json.loads(pending.body), json.loads(reply.body)
            if pending.operation in NEEDS_THE_FENCE:
                mine, latest = (
                    self._generations[request["lease_token"]],
                    self._latest_generation[request["workflow_id"]],
                )
                require(mine >= latest, "a replaced holder can write nothing", f"{pending.operation} by fence {mine}")
            if reply.replayed is not None:
                first = self._first_success.setdefault(pending.key, reply.body)
                require(first == reply.body, "a retry takes effect once", f"{pending.operation} answered twice over")
            if (held := answer.get("work") or answer).get("lease_token"):
                grants.append((held["lease_token"], held["workflow"]["id"], held["workflow"]["lease_generation"]))
        for token, workflow_id, generation in grants:
            self._generations[token] = generation
            self._latest_generation[workflow_id] = max(self._latest_generation[workflow_id], generation)

    def see_step_run(self, work, item):
        recorded_by = self._recorded_by.get((work.id, item))
        is_news = recorded_by is None or recorded_by > work.workflow.lease_generation
        require(is_news, "a recorded step never runs again", f"{work.name}, {item}")

    def see_acknowledged(self, work, item, result):
        first = self._acknowledged.setdefault((work.id, item), result)
        require(first == result, "every run gets the same result", f"{work.name}, {item}")
        self._recorded_by.setdefault((work.id, item), work.workflow.lease_generation)

    def see_lease_lost(self, process, work, held_since):
        has_cause = process.troubled_at > held_since - LEASE_SECONDS or work.name in self.contested
        require(has_cause, "a live agent keeps its lease", f"{process.name} lost {work.name}")

    async def check_the_end(self, service, outside):
        workflows = await _all(service, "list_workflows")
        for workflow in workflows:
            require(workflow.status == "completed", "nothing is stranded", f"{workflow.title} is {workflow.status}")
        repeated = [title for title, count in Counter(each.title for each in workflows).items() if count > 1]
        require(not repeated, "a retry takes effect once", f"{repeated} created twice")
        require(max(outside.done.values(), default=0) <= 1, "no effect is repeated", outside.done.most_common(1))

        stored = {}
        for workflow in (each for each in workflows if each.name):
            steps = await _all(service, "list_steps", workflow_id=workflow.id, results=True)
            require({step.name for step in steps} == set(plan_of(workflow.name)), "no step is skipped", workflow.name)
            for step in steps:
                result = stored[workflow.id, step.name] = json.loads(bytes(step.result))
                if step.kind == "effect":
                    require(outside.find(result), "no effect is skipped", f"{workflow.name}, {step.name}")
                else:
                    is_holders = result["generation"] == step.lease_generation
                    require(is_holders, "a replaced holder can write nothing", f"{workflow.name}, {step.name}")
        for place, result in self._acknowledged.items():
            require(stored.get(place) == result, "what was acknowledged is on disk", place)
        for (workflow_id, version), checkpoint_id in self.checkpoints.items():
            checkpoint = await service.call("get_checkpoint", {"workflow_id": workflow_id, "version": version})
            require(checkpoint.id == checkpoint_id, "what was acknowledged is on disk", (workflow_id, version))
        return len(workflows)


async def _all(service, operation, **arguments):
    page = await service.call(operation, arguments | {"limit": 100})
    items = page.items
    while page.has_more:
        page = await service.call(operation, arguments | {"limit": 100, "cursor": page.next_cursor})
        items += page.items
    return items
