"""Unfinished work in a restored backup. Whatever its holders did after the backup was taken is forgotten."""

from msgspec.structs import replace

from onward.rules.ledger import Ledger
from onward.rules.recovery.context import rescore
from onward.rules.recovery.model import WRITABLE, Hold, Workflow
from onward.rules.recovery.transitions import let_go
from onward.wire.base import SECOND, stamp

MIN_SKIPPED_GENERATIONS = 1000


def hold_for_review(ledger: Ledger, workflow: Workflow, taken_at: int) -> None:
    """End its lease and hold it for a person. No event is written, so its history stays the backup's."""
    workflow, now = ledger.edit(workflow), ledger.now
    # Forgotten claims had generations too, which outside systems may have seen as fencing tokens.
    workflow.skipped_generations += MIN_SKIPPED_GENERATIONS + max(0, now - taken_at) // SECOND
    if lease := workflow.lease:
        workflow.claim = replace(lease, status="released", released_at=now, release_reason="restored_from_backup")
    let_go(workflow)
    # Their holders may have been acting until this moment.
    workflow.doubts = tuple(replace(doubt, alive_at=now) for doubt in workflow.doubts)
    if workflow.status == "dead_letter":
        return  # it waits for an admin already
    if workflow.status in WRITABLE:
        workflow.status, workflow.recoverable_at, workflow.resume_spends = "recoverable", now, False
    earlier = workflow.hold  # a pause outlasts the review, and the review of an earlier restore
    if earlier and earlier.reason != "paused":
        earlier = earlier.covers
    workflow.hold = Hold("review", note=f"Restored from a backup taken at {stamp(taken_at)}", covers=earlier)
    workflow.planned = True
    rescore(ledger, workflow)
