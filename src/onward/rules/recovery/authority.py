"""Who may write to a workflow.

Each claim raises the workflow's generation, and a write must show the token of the latest claim. The check runs
under the workflow's lock, in the transaction of the write, so no write can slip between a takeover and its fence.
"""

from hmac import compare_digest

from msgspec.structs import replace

from onward.errors import Refusal
from onward.rules.keys import hash_secret
from onward.rules.ledger import Ledger
from onward.rules.recovery.deadlines import changing, find
from onward.rules.recovery.model import FINAL, WRITABLE, Fence, Workflow
from onward.wire.base import stamp


def held(ledger: Ledger, workflow_id: str, token: str | None) -> Workflow:
    """The workflow, ready to change, if the caller may write to it now."""
    workflow = find(ledger, workflow_id)
    authorize(ledger, workflow, token)
    require_writable(workflow)
    return changing(ledger, workflow)


def authorize(ledger: Ledger, workflow: Workflow, token: str | None) -> None:
    if token:
        check_token(ledger, workflow, token)
    elif lease := workflow.lease:
        raise Refusal(
            "NOT_LEASE_HOLDER",
            f"Nothing was saved: {lease.agent_id!r} holds a lease on this work. Its holder must send `lease_token`.",
            held_by_agent_id=lease.agent_id,
            lease_generation=workflow.generation,
        )
    elif workflow.agent not in (None, ledger.caller.agent_id):
        raise Refusal(
            "FORBIDDEN",
            f"Nothing was saved: this work belongs to {workflow.agent!r}. Claim it once it is recoverable.",
            current_agent_id=workflow.agent,
        )


def check_token(ledger: Ledger, workflow: Workflow, token: str) -> None:
    claim, caller = workflow.claim, ledger.caller.agent_id
    if claim is None or not compare_digest(claim.token_hash, hash_secret(token)):
        fence = ledger.get(Fence, workflow.id, hash_secret(token))
        if fence is None:
            raise Refusal("NOT_LEASE_HOLDER", "Nothing was saved: no claim on this work had that token. Check it.")
        _seen_alive(ledger, workflow, fence.generation)
        raise Refusal(
            "FENCING_TOKEN_STALE",
            f"Nothing was saved: this work was claimed again (fence {workflow.generation}; "
            f"yours is {fence.generation}). Stop, and look for other work.",
            your_lease_generation=fence.generation,
            current_lease_generation=workflow.generation,
            current_agent_id=workflow.agent,
        )
    if claim.status != "active":
        _seen_alive(ledger, workflow, workflow.generation)
        raise Refusal(
            "LEASE_EXPIRED",
            f"Nothing was saved: your claim has ended ({claim.release_reason}). Stop, or claim the work again.",
            claim_status=claim.status,
            expired_at=stamp(claim.expires_at),
            lease_generation=workflow.generation,
        )
    if claim.agent_id != caller:
        raise Refusal(
            "NOT_LEASE_HOLDER",
            f"Nothing was saved: that token was granted to {claim.agent_id!r}. Use that agent's key.",
            lease_holder=claim.agent_id,
            you=caller,
        )


def _seen_alive(ledger: Ledger, workflow: Workflow, generation: int) -> None:
    """A replaced holder still speaks, so its effects may still be under way: their settle time starts again."""
    if workflow.status not in FINAL and any(doubt.generation == generation for doubt in workflow.doubts):
        ledger.edit(workflow).doubts = tuple(
            replace(doubt, alive_at=ledger.now) if doubt.generation == generation else doubt
            for doubt in workflow.doubts
        )
        ledger.keep()


def require_writable(workflow: Workflow) -> None:
    if workflow.status not in WRITABLE:
        remedy = "Claim it first." if workflow.status == "recoverable" else "It takes no more writes."
        raise Refusal(
            "INVALID_STATE_TRANSITION",
            f"Nothing was saved: this work is {workflow.status}. {remedy}",
            current_status=workflow.status,
            writable_statuses=sorted(WRITABLE),
        )
