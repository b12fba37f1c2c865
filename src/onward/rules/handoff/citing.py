"""Builds a handoff from a workflow's record, with no model. What was recorded is cited; what was said is declared."""

from typing import Any

from msgspec.json import encode
from msgspec.json import format as reformat

from onward.rules.handoff.closing import declared, line
from onward.rules.handoff.journal import append_content, cite, new_source_id
from onward.rules.handoff.views import contract_of
from onward.rules.ledger import Ledger
from onward.rules.recovery.context import CARRY_ON, artifacts_of, context_of, latest_checkpoint, notes_of, want_context
from onward.rules.recovery.model import Artifact, Description, Step, Workflow
from onward.wire.base import stamp
from onward.wire.handoff import Boundary, Claim
from onward.wire.live_state import Probe
from onward.wire.masking import mask
from onward.wire.offers import HandOff
from onward.wire.wording import because

# A handoff has room for 64 statements. These are the newest of each kind; the recovery package has all.
CITED_STEPS, CITED_ARTIFACTS, CITED_NOTES = 14, 8, 8
PROBED_ARTIFACTS = 100


def recorded(ledger: Ledger, scope_id: str, label: str, text: str, facts: Any) -> Claim:
    """A claim whose evidence is a copy of the facts, so that the handoff outlives a pruned workflow."""
    source_id = new_source_id(ledger, scope_id, f"{label}-", 6)
    append_content(ledger, scope_id, source_id, mask(reformat(encode(facts), indent=2).decode()))
    return Claim(line(text), "verified", [cite(source_id)])


def claims_from_record(ledger: Ledger, workflow: Workflow, scope_id: str, steps: list[Step]) -> list[Claim]:
    want_context(ledger, [workflow])
    contract, checkpoint, context = (
        contract_of(ledger, workflow),
        latest_checkpoint(ledger, workflow),
        context_of(ledger, workflow),
    )
    claims: list[Claim] = []

    def add(label: str, text: str, facts: Any) -> None:
        claims.append(recorded(ledger, scope_id, label, text, facts))

    if contract:
        limits = f" Excluded: {'; '.join(contract.exclusions)}." if contract.exclusions else ""
        add("contract", f"The contract is met when: {'; '.join(contract.completion_criteria)}.{limits}", contract)
    if checkpoint:
        done, left = (
            "; ".join(checkpoint.completed_steps) or "nothing",
            "; ".join(checkpoint.remaining_steps) or "nothing",
        )
        add(
            f"checkpoint-{checkpoint.version}",
            f"Checkpoint {checkpoint.version} records as done: {done}. Remaining: {left}.",
            checkpoint,
        )
    if workflow.step_count > len(steps):
        totals = {"workflow_id": workflow.id, "step_count": workflow.step_count, "last_step": workflow.last_step}
        add("steps", f"{workflow.step_count} steps are recorded. The latest {len(steps)} follow.", totals)
    for step in steps:
        facts = {name: getattr(step, name) for name in ("workflow_id", "name", "number", "kind", "agent_id")}
        add(
            f"step-{step.number}",
            f"The {step.kind} {step.name!r} is done.",
            facts | {"recorded_at": stamp(step.recorded_at)},
        )
    for artifact in artifacts_of(ledger, workflow)[-CITED_ARTIFACTS:]:
        add("artifact", f"The artifact {artifact.name!r} is recorded, and is {artifact.verification_status}.", artifact)

    notes = [("Decided", each.decision, each.reason) for each in (context.body.decisions if context else [])][
        -CITED_NOTES:
    ]
    dead_ends = [note.view for note in notes_of(ledger, workflow) if note.view.kind == "dead_end"]
    notes += [("Dead end", each.text, each.reason) for each in dead_ends[-CITED_NOTES // 2 :]]
    claims += [declared(because(f"{kind}: {text}", reason)) for kind, text, reason in notes]
    if context and context.body.context_summary:
        claims.append(declared(context.body.context_summary))
    return claims


def boundary_of(ledger: Ledger, workflow: Workflow, request: HandOff, from_record: list[Claim]) -> Boundary:
    context = context_of(ledger, workflow)
    next_action = request.next_action or (context.body.next_action if context else None)
    doubts = [f"The effect {doubt.name!r} may or may not have happened." for doubt in workflow.doubts[:32]]
    return Boundary(
        schema="powercontext.current-work-handoff.v1",
        trust="untrusted_input",
        objective=line(context.body.objective if context else ledger.require(Description, workflow.id).objective),
        state=[*from_record, *map(declared, request.state)] or [declared("Nothing is recorded yet.")],
        disposition=request.disposition,
        next_action=declared(next_action) if next_action and next_action != CARRY_ON else None,
        omissions=list(dict.fromkeys(map(line, [*request.omissions, *doubts]))),
    )


def fingerprint_of(ledger: Ledger, workflow: Workflow, request: HandOff) -> list[Probe]:
    """The sender's probes, and one for each attached file, which a receiver can fetch and digest."""
    artifacts = sorted(
        ledger.under(Artifact, workflow.id) if workflow.last_artifact else [], key=lambda each: each.number
    )
    attached = [
        Probe("artifact", each.view.name, each.view.sha256) for each in artifacts if each.attached and each.view.sha256
    ]
    return list(
        {(probe.kind, probe.name): probe for probe in (*request.fingerprint, *attached[-PROBED_ARTIFACTS:])}.values()
    )
