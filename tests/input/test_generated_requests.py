"""Every operation of the table, with generated input and real ids, over HTTP and the link, on both databases at once.

ONWARD_TEST_REQUESTS and ONWARD_TEST_SEEDS make the run longer.
"""

import os
from random import Random

import pytest

from onward.operations.table import OPERATIONS
from tests.input.generating import Generator
from tests.input.running import Run
from tests.input.twins import StillClock, Twin
from tests.support.care import assert_sound, done
from tests.support.model import ScriptedModel

REQUESTS = int(os.environ.get("ONWARD_TEST_REQUESTS", 1000))
SEEDS = range(int(os.environ.get("ONWARD_TEST_SEEDS", 1)))


@pytest.mark.timeout(120 + REQUESTS // 10)
@pytest.mark.parametrize("seed", SEEDS)
def test_no_request_crashes_hangs_or_half_writes_and_both_databases_answer_alike(postgres, tmp_path, seed, caplog):
    clock = StillClock()
    with ScriptedModel() as model, postgres.empty_database() as url:
        settings = {"model_url": model.url, "artifact_allow_private_networks": True}
        with Twin(str(tmp_path / "onward.db"), clock, **settings) as one, Twin(url, clock, **settings) as other:
            run = Run((one, other), clock, Generator(Random(seed), model.url))
            while run.statuses.total() < REQUESTS:
                run.turn()
        print(dict(sorted(run.statuses.items())), "Never succeeded:", *(OPERATIONS.keys() - run.succeeded.keys()))

        assert not run.faults, "\n\n".join(f"{fault}: {example}" for fault, example in run.faults.items())
        assert [record for record in caplog.records if record.levelname == "ERROR"] == []
        assert len(+run.succeeded) > 0.6 * len(OPERATIONS)
        assert_sound(one.database)
        done("backup", url, tmp_path / "backup")
        done("restore", tmp_path / "restored.db", tmp_path / "backup")
        assert_sound(tmp_path / "restored.db")
