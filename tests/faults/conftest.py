"""The short form of these tests runs with the rest. ONWARD_TEST_LONG=1 repeats each fault and prints the counts."""

from collections import Counter

import pytest

from tests.faults.fleet import Fleet


@pytest.fixture
def figures(request, capsys):
    counts = Counter()
    yield counts
    if request.config.getoption("capture") == "no":
        with capsys.disabled():
            print("\n    " + ", ".join(f"{name}: {count}" for name, count in counts.items()))


@pytest.fixture
def fleet_on(tmp_path, figures):
    """`with fleet_on(database) as fleet`"""
    return lambda database: Fleet(tmp_path, database, figures)


@pytest.fixture
def fleet(fleet_on, database):
    with fleet_on(database) as fleet:
        yield fleet
