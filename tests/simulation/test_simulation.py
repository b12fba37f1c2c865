"""The promises hold in simulation, and the checker notices when the code that keeps one is taken out."""

from dataclasses import replace

import pytest

from onward.operations.table import OPERATIONS
from onward.rules.recovery import steps
from onward.rules.recovery.model import Step
from onward.rules.recovery.views import effect_key
from onward.wire.work import Intent, Recorded
from tests.simulation.checker import Broken
from tests.simulation.run import simulate


def test_the_promises_hold_under_every_kind_of_fault(database, database_kind):
    summary = simulate(database, seed=1, operations=8000 if database_kind == "sqlite" else 1500)
    assert summary.workflows > 30
    assert database_kind != "sqlite" or all(summary.faults.values()), summary.faults


def test_a_seed_replays_exactly(tmp_path):
    first, again, other = (
        simulate(str(tmp_path / name), seed, 1000) for name, seed in zip("abc", (2, 2, 3), strict=True)
    )
    assert first == again != other


def without_the_fence(patch):
    for module in ("authority", "claims"):
        patch.setattr(f"onward.rules.recovery.{module}.check_token", lambda *_: None)


def without_the_idempotency_record(patch):
    patch.setattr("onward.operations.call.remember", lambda *_: None)


def without_the_outage_rule(patch):
    patch.setattr("onward.rules.recovery.deadlines._credit", lambda *_: None)


def without_the_intent_record(patch):
    def begin(ledger, request):
        steps.held(ledger, request.workflow_id, request.lease_token)
        is_done = ledger.get(Step, request.workflow_id, request.name)
        return Intent("done" if is_done else "granted", effect_key(request.workflow_id, request.name))

    def finish(ledger, request):
        return steps.record_step(ledger, request) if request.outcome == "done" else Recorded(0)

    def fence_only(ledger, request, _reply):
        steps.held(ledger, request.workflow_id, request.lease_token)

    patch.setitem(OPERATIONS, "begin_effect", replace(OPERATIONS["begin_effect"], rule=begin, on_replay=fence_only))
    patch.setitem(OPERATIONS, "finish_effect", replace(OPERATIONS["finish_effect"], rule=finish))


@pytest.mark.parametrize(
    ("remove", "promise"),
    [
        (without_the_fence, "a replaced holder can write nothing"),
        (without_the_idempotency_record, "a retry takes effect once"),
        (without_the_outage_rule, "a live agent keeps its lease"),
        (without_the_intent_record, "no effect is repeated"),
    ],
)
def test_the_checker_catches_a_missing_safeguard(tmp_path, monkeypatch, remove, promise):
    remove(monkeypatch)
    with pytest.raises(Broken, match=promise):
        for seed in range(20):
            simulate(str(tmp_path / f"{seed}.db"), seed, 4000)
