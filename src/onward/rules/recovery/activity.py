"""Running totals for each five minutes, so that charts never read the workflows themselves."""

from typing import Literal

from onward.rules.ledger import Ledger, Row
from onward.rules.recovery.model import Workflow
from onward.wire.base import SECOND
from onward.wire.history import SLOT_MINUTES

SLOT = SLOT_MINUTES * 60 * SECOND


class Tally(Row):
    """An amount to add. The store sums those of a batch, and puts in its own shard."""

    slot: int
    scope_id: str
    name: str
    shard: int
    value: int


def tally(
    ledger: Ledger,
    workflow: Workflow,
    name: Literal["started", "completed", "lost", "recovered", "recovery_micros"],
    amount: int = 1,
) -> None:
    ledger.append(Tally(ledger.now // SLOT, workflow.scope_id, name, 0, amount))
